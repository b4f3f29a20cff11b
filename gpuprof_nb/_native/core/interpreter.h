/* The Python stack and the region behind a call, read without the GIL.
 *
 * A thread's own frames and context cannot change while it is in a C call, so it may read them, as faulthandler
 * does. `_capture/interpreter.py` finds the offsets, so this needs no headers and suits every Python. */
#pragma once

#include "containers.h"

#define FIELD(object, offset) (*(char **)(void *)((object) + (offset)))

struct interpreter {
    /* None of these changes a reference count or allocates. */
    int (*is_initialized)(void);
    char *(*thread_state)(void);
    char *(*newest_thread)(void *interpreter);
    long long (*integer)(void *number);

    char *main, *none, *code_type, *integer_type, *float_type, *text_type, *region_variable;
    /* Offsets in bytes. Before Python 3.13 the innermost frame is behind a pointer at `state_cframe`; later that is -1. */
    int64_t state_cframe, state_frame, state_context, state_thread;
    int64_t frame_code, frame_previous, frame_instruction, frame_globals;
    int64_t code_file, code_name, code_names, code_constants, code_lines, code_first_line, code_flags, code_instructions;
    int64_t bytes_items, tuple_items, ascii_items, text_items;
    int64_t type_dealloc, type_traverse;
};

extern struct interpreter cpython;
extern _Atomic(void *) main_globals;

/* Once, with the GIL held. */
EXPORT void core_know_interpreter(const struct interpreter *interpreter);
EXPORT void core_know_main(void *globals);

/* A frame's key is this and three texts, each ending in a 0 byte: its file, its function, and four numbers. Those
 * are its instruction's last line, first column and end column, and a digest of a pickled function. */
struct frame {
    int64_t parent, line, first_line, is_in_main;
};

/* The frames of calls to devices. */
EXPORT extern struct keys core_frames;

/* NULL on a thread that Python does not know. */
char *python_thread(void);
/* The number of the innermost frame in `core_frames`, or 0. */
int64_t stack_of(char *thread);
/* The same, quicker for stacks that come again and again. */
int64_t frequent_stack_of(char *thread);
/* The innermost `gp.region`, or MISSING. */
int64_t region_of(char *thread);
EXPORT int64_t core_stack(void);
EXPORT int64_t core_region(void);
