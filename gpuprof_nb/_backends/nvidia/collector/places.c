/* The user's line behind a driver call, by the rules of callsite.py.
 *
 * A thread's own Python frames cannot change while it is in a C call, so it can read them without the GIL,
 * as faulthandler does. That needs the interpreter's internal headers. */
#ifdef WITH_PYTHON
#define Py_BUILD_CORE_MODULE
#include <Python.h>
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif
#endif

#include "collector.h"

#ifndef WITH_PYTHON

bool collector_know_places(const char *typed, const char *roots, const char *parts) {
    (void)typed, (void)roots, (void)parts;
    return false;
}

int64_t users_line(char scratch[LONGEST_PATH], const char **file) {
    (void)scratch;
    *file = "";
    return 0;
}

#else

/* Lists of texts, each ending in an empty one. Python keeps them alive. */
static const char *typed_prefixes = "", *library_roots = "", *library_parts = "";

bool collector_know_places(const char *typed, const char *roots, const char *parts) {
    typed_prefixes = typed;
    library_roots = roots;
    library_parts = parts;
    return true;
}

static bool starts_with_any(const char *text, const char *list) {
    for (size_t size; (size = strlen(list)); list += size + 1)
        if (!strncmp(text, list, size)) return true;
    return false;
}

static bool is_users(const char *file) {
    if (file[0] == '<') return starts_with_any(file, typed_prefixes);
    for (const char *part = library_parts; *part; part += strlen(part) + 1)
        if (strstr(file, part)) return false;
    return !starts_with_any(file, library_roots);
}

/* Python's own encoder allocates, which needs the GIL. */
static const char *as_utf8(PyObject *text, char scratch[LONGEST_PATH]) {
    if (PyUnicode_IS_ASCII(text)) return PyUnicode_DATA(text);
    static const unsigned char LEADS[] = {0x00, 0xc0, 0xe0, 0xf0};
    size_t size = 0;
    for (Py_ssize_t at = 0; at < PyUnicode_GET_LENGTH(text) && size + 5 <= LONGEST_PATH; at++) {
        Py_UCS4 code = PyUnicode_READ_CHAR(text, at);
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        scratch[size++] = (char)(LEADS[more] | code >> 6 * more);
        while (more--) scratch[size++] = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    scratch[size] = '\0';
    return scratch;
}

#define PICKLED "<dynamic-code>"

/* cloudpickle drops a function's file. The notebook finds it again by this. */
static const char *pickled_name(PyCodeObject *code, char scratch[LONGEST_PATH]) {
    char name[LONGEST_PATH];
    snprintf(scratch, LONGEST_PATH, PICKLED " %d %.900s", code->co_firstlineno, as_utf8(code->co_qualname, name));
    return scratch;
}

static bool is_named(PyCodeObject *code, const char *name) {
    return PyUnicode_IS_ASCII(code->co_name) && !strcmp(PyUnicode_DATA(code->co_name), name);
}

#if PY_VERSION_HEX >= 0x030d0000
#define INNERMOST(state) (state)->current_frame
#define CODE_OF(frame) _PyFrame_GetCode(frame)
#else
#define INNERMOST(state) (state)->cframe->current_frame
#define CODE_OF(frame) (frame)->f_code
#endif

static int64_t line_of(_PyInterpreterFrame *frame) {
    int line = PyCode_Addr2Line(CODE_OF(frame), _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT));
    return line < 0 ? 0 : line;
}

int64_t users_line(char scratch[LONGEST_PATH], const char **file) {
    PyThreadState *state = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    int64_t timed_line = 0, lines_below = 0;
    for (_PyInterpreterFrame *frame = state ? INNERMOST(state) : NULL; frame; frame = frame->previous) {
        /* The interpreter's own frames, which Python hides too. */
        if (frame->owner > FRAME_OWNED_BY_FRAME_OBJECT || _PyFrame_IsIncomplete(frame)) continue;
        PyCodeObject *code = CODE_OF(frame);
        if (is_users(*file = as_utf8(code->co_filename, scratch))) {
            if (!strcmp(*file, PICKLED)) *file = pickled_name(code, scratch);
            return line_of(frame) + lines_below;
        }
        if (timed_line && is_named(code, "run_cell_magic")) {
            lines_below += timed_line;
            timed_line = 0;
        } else if (timed_line && is_named(code, "run_line_magic")) {
            timed_line = 0;
        } else if (!timed_line && starts_with_any(*file, "<timed e\0") && is_named(code, "<module>")) {
            timed_line = line_of(frame);
        }
    }
    *file = "";
    return 0;
}

#endif
