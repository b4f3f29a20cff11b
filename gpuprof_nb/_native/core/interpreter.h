/* The Python stack and the region behind a call, read without the GIL.
 *
 * A thread's own frames and context cannot change while it is in a C call, so it may read them, as faulthandler
 * does. `_capture/interpreter.py` finds the offsets, so this needs no headers and suits every Python. */
#pragma once

#include "containers.h"

typedef int (*visitor)(void *object, void *argument);

struct interpreter {
    /* None of these changes a reference count or allocates. */
    int (*is_initialized)(void);
    char *(*thread_state)(void);
    int (*line_at)(void *code, int offset);
    ptrdiff_t (*text_length)(void *text);
    uint32_t (*character)(void *text, ptrdiff_t index);
    ptrdiff_t (*tuple_size)(void *tuple);
    void *(*tuple_item)(void *tuple, ptrdiff_t index);
    long long (*integer)(void *number);

    char *code_type, *integer_type, *region_variable;
    /* Offsets in bytes. Before Python 3.13 the innermost frame is behind a pointer at `state_cframe`; later that is -1. */
    int64_t state_cframe, state_frame, state_context;
    int64_t frame_code, frame_previous, frame_instruction, frame_globals;
    int64_t code_file, code_name, code_names, code_instructions;
    int64_t type_dealloc, type_traverse;
};

/* A frame's key is this, then its file, its function and the names that it uses, each ending in a 0 byte. */
struct frame {
    int64_t parent, line, first_line, is_in_main;
};

EXPORT extern struct keys core_frames;

/* Once, with the GIL held. */
EXPORT void core_know_interpreter(const struct interpreter *interpreter);
EXPORT void core_know_main(void *globals);

/* NULL on a thread that Python does not know. */
char *python_thread(void);
/* The number of the innermost frame in `core_frames`, or 0. */
int64_t stack_of(char *thread);
/* The innermost `gp.region`, or MISSING. */
int64_t region_of(char *thread);
EXPORT int64_t core_stack(void);
EXPORT int64_t core_region(void);
