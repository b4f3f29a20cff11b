#include "interpreter.h"

#define FIELD(object, offset) (*(char **)(void *)((object) + (offset)))
#define TYPE_OF(object) FIELD((char *)(object), sizeof(void *))

struct keys core_frames;
static struct interpreter python;
static atomic_bool is_known;
static _Atomic(void *) main_globals;
static void (*free_code)(void *code);

/* A notebook frees code all the time, and the next code object often gets the same address. */
static void on_free_code(void *code) {
    ++*generation_of(code);
    free_code(code);
}

void core_know_interpreter(const struct interpreter *interpreter) {
    python = *interpreter;
    void (**slot)(void *) = (void *)(python.code_type + python.type_dealloc);
    free_code = *slot;
    *slot = on_free_code;
    is_known = true;
}

void core_know_main(void *globals) { main_globals = globals; }

char *python_thread(void) { return is_known && python.is_initialized() ? python.thread_state() : NULL; }

static char *innermost_frame(char *thread) {
    return FIELD(python.state_cframe < 0 ? thread : FIELD(thread, python.state_cframe), python.state_frame);
}

/* NULL for the interpreter's own frames, which Python hides too. From 3.14 the low bits are flags. */
static char *code_of(char *frame) {
    char *code = (char *)((uintptr_t)FIELD(frame, python.frame_code) & ~(uintptr_t)3);
    return code && TYPE_OF(code) == python.code_type ? code : NULL;
}

static uint64_t position_of(char *frame, char *code) {
    uint64_t generation = atomic_load_explicit(generation_of(code), memory_order_relaxed);
    return (uintptr_t)FIELD(frame, python.frame_instruction) ^ generation * 0xff51afd7ed558ccdu;
}

/* As UTF-8. Python's own encoder allocates, which needs the GIL. */
static bool add_text(struct vector *into, void *text) {
    static const unsigned char LEADS[] = {0x00, 0xc0, 0xe0, 0xf0};
    for (ptrdiff_t at = 0, length = python.text_length(text); at < length; at++) {
        uint32_t code = python.character(text, at);
        unsigned char bytes[4];
        size_t size = 0;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        bytes[size++] = (unsigned char)(LEADS[more] | code >> 6 * more);
        while (more--) bytes[size++] = (unsigned char)(0x80 | (code >> 6 * more & 0x3f));
        if (code && !vector_add(into, bytes, size)) return false;
    }
    return vector_add(into, "", 1);
}

static int64_t number_frame(char *frame, char *code, int64_t parent) {
    int offset = (int)(FIELD(frame, python.frame_instruction) - code - python.code_instructions);
    struct frame head = {parent, python.line_at(code, offset), python.line_at(code, -1),
                         FIELD(frame, python.frame_globals) == main_globals};
    struct vector texts = {0};
    bool fits = add_text(&texts, FIELD(code, python.code_file)) && add_text(&texts, FIELD(code, python.code_name));
    /* They help to find the source of a function that has no file, such as a pickled one. */
    if (fits && texts.bytes[0] == '<') {
        void *names = FIELD(code, python.code_names);
        for (ptrdiff_t at = 0; fits && at < python.tuple_size(names); at++)
            fits = add_text(&texts, python.tuple_item(names, at));
    }
    core_lock();
    int64_t number = fits ? key_number(&core_frames, &head, sizeof head, texts.bytes, texts.size) : 0;
    core_unlock();
    vector_free(&texts);
    return number;
}

/* From the outermost frame inwards, so that only the frames that are new cost anything. */
static int64_t number_stack(char *thread) {
    struct vector frames = {0};
    bool fits = true;
    for (char *frame = innermost_frame(thread); frame && fits; frame = FIELD(frame, python.frame_previous))
        fits = !code_of(frame) || ADD(frames, frame);
    int64_t number = 0;
    for (size_t at = COUNT(frames, char *); fits && at--; fits = number) {
        char *frame = AT(frames, char *, at), *code = code_of(frame);
        uint64_t hash = mix(mix((uintptr_t)&core_frames, (uint64_t)number), position_of(frame, code));
        int64_t cached = cache_get(hash);
        number = cached ? cached : cache_put(hash, number_frame(frame, code, number));
    }
    vector_free(&frames);
    return number;
}

int64_t stack_of(char *thread) {
    if (!thread) return 0;
    uint64_t hash = 0;
    for (char *frame = innermost_frame(thread), *code; frame; frame = FIELD(frame, python.frame_previous))
        if ((code = code_of(frame))) hash = mix(hash, position_of(frame, code));
    int64_t cached = cache_get(hash);
    return cached ? cached : cache_put(hash, number_stack(thread));
}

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
    if (object == python.region_variable && before && TYPE_OF(before) == python.integer_type) {
        search->region = python.integer(before);
        return 1;
    }
    const char *type_name = FIELD(TYPE_OF(object), 3 * sizeof(void *));
    return !strncmp(type_name, "hamt", 4) && look_inside(object, search);
}

static int look_inside(void *object, struct search *search) {
    int (**traverse)(void *, visitor, void *) = (void *)(TYPE_OF(object) + python.type_traverse);
    return *traverse && (*traverse)(object, look_at, search);
}

int64_t region_of(char *thread) {
    struct search search = {NULL, MISSING};
    char *context = thread ? FIELD(thread, python.state_context) : NULL;
    if (context) look_inside(context, &search);
    return search.region;
}

int64_t core_stack(void) { return stack_of(python_thread()); }

int64_t core_region(void) { return region_of(python_thread()); }
