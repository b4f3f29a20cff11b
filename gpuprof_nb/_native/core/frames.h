/* Numbering Python's frames in a tree, by function and line.
 *
 * Objects are read by copying their bytes and never through Python, so with a reader that cannot crash, they may be
 * freed at any moment. */
#pragma once

#include "interpreter.h"

typedef bool (*reader)(const void *address, void *into, size_t size);

struct tree {
    struct keys *keys;
    uint64_t salt; /* keeps its numbers apart from other trees' in the cache */
    size_t most_frames;
    reader read;
};

/* What one of the interpreter's frames was doing. */
struct step {
    char *code, *instruction, *globals;
    uint32_t generation; /* of the code's address */
};

/* From a frame or a copy of one. From Python 3.14 the low bits of the code's address are flags. */
static inline struct step step_of(char *frame) {
    char *code = (char *)((uintptr_t)FIELD(frame, cpython.frame_code) & ~(uintptr_t)3);
    return (struct step){code, FIELD(frame, cpython.frame_instruction), FIELD(frame, cpython.frame_globals),
                         atomic_load_explicit(generation_of(code), memory_order_acquire)};
}

/* The interpreter's own frames have no code, and Python hides them too. */
static inline bool is_shown(struct step step) { return step.code && step.code != cpython.none; }

static inline uint64_t mix_step(uint64_t hash, struct step step) {
    return mix(hash, (uintptr_t)step.instruction ^ step.generation * 0xff51afd7ed558ccdu);
}

/* The number of the first of these steps, which is the innermost. 0 if they are no whole stack, or there is no room. */
int64_t number_stack(const struct tree *tree, const struct vector *steps);

bool read_directly(const void *address, void *into, size_t size);
/* Of the names and the plain constants of a live code object. It is the same in every process. */
EXPORT int64_t core_digest(char *code);
