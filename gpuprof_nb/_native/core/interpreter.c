#include "frames.h"

#define TYPE_OF(object) FIELD((char *)(object), sizeof(void *))

struct keys core_frames;
struct interpreter cpython;
static atomic_bool is_known;
_Atomic(void *) main_globals;
static void (*free_code)(void *code);
static _Atomic uint64_t codes_freed;

/* A notebook frees code all the time, and the next code object often gets the same address. */
static void on_free_code(void *code) {
    ++codes_freed;
    ++*generation_of(code);
    free_code(code);
    ++*generation_of(code); /* the sampler may have read it meanwhile */
}

void core_know_interpreter(const struct interpreter *interpreter) {
    cpython = *interpreter;
    void (**slot)(void *) = (void *)(cpython.code_type + cpython.type_dealloc);
    free_code = *slot;
    *slot = on_free_code;
    is_known = true;
}

void core_know_main(void *globals) { main_globals = globals; }

char *python_thread(void) { return is_known && cpython.is_initialized() ? cpython.thread_state() : NULL; }

static char *innermost_frame(char *thread) {
    return FIELD(cpython.state_cframe < 0 ? thread : FIELD(thread, cpython.state_cframe), cpython.state_frame);
}

int64_t stack_of(char *thread) {
    static const struct tree TREE = {&core_frames, 0, MOST_KEYS, read_directly};
    if (!thread) return 0;
    uint64_t hash = (uintptr_t)&TREE;
    for (char *frame = innermost_frame(thread); frame; frame = FIELD(frame, cpython.frame_previous)) {
        struct step step = step_of(frame);
        if (is_shown(step)) hash = mix_step(hash, step);
    }
    int64_t number = cache_get(hash);
    if (number) return number;
    struct vector steps = {0};
    bool fits = true;
    for (char *frame = innermost_frame(thread); frame && fits; frame = FIELD(frame, cpython.frame_previous)) {
        struct step step = step_of(frame);
        fits = !is_shown(step) || ADD(steps, step);
    }
    if (fits) number = cache_put(hash, number_stack(&TREE, &steps));
    vector_free(&steps);
    return number;
}

/* Until any code is freed, an instruction's address says all there is about it. */
int64_t frequent_stack_of(char *thread) {
    if (!thread) return 0;
    uint64_t hash = mix((uintptr_t)&codes_freed, codes_freed);
    int64_t instruction = cpython.frame_instruction, previous = cpython.frame_previous;
    for (char *frame = innermost_frame(thread); frame; frame = FIELD(frame, previous))
        hash = ((hash << 23 | hash >> 41) ^ (uintptr_t)FIELD(frame, instruction)) * 0x9e3779b97f4a7c15u;
    int64_t number = cache_get(hash = mix(hash, 0));
    return number ? number : cache_put(hash, stack_of(thread));
}

typedef int (*visitor)(void *object, void *argument);

struct search {
    void *last_seen;
    int64_t region;
};

static int look_inside(void *object, struct search *search);

/* A context is a tree of nodes that never change. Each shows its entries backwards: a value, then its variable. */
static int look_at(void *object, void *argument) {
    struct search *search = argument;
    void *before = search->last_seen;
    search->last_seen = object;
    if (object == cpython.region_variable && before && TYPE_OF(before) == cpython.integer_type) {
        search->region = cpython.integer(before);
        return 1;
    }
    const char *type_name = FIELD(TYPE_OF(object), 3 * sizeof(void *));
    return !strncmp(type_name, "hamt", 4) && look_inside(object, search);
}

static int look_inside(void *object, struct search *search) {
    int (**traverse)(void *, visitor, void *) = (void *)(TYPE_OF(object) + cpython.type_traverse);
    return *traverse && (*traverse)(object, look_at, search);
}

int64_t region_of(char *thread) {
    struct search search = {NULL, MISSING};
    char *context = thread ? FIELD(thread, cpython.state_context) : NULL;
    if (context) look_inside(context, &search);
    return search.region;
}

int64_t core_stack(void) { return stack_of(python_thread()); }

int64_t core_region(void) { return region_of(python_thread()); }
