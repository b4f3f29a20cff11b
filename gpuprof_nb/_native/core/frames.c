#include "frames.h"

#include <stdio.h>

enum { MOST_CODE_HEAD = 256, MOST_TEXT = 4096, MOST_ITEMS = 1 << 24, RESUMABLE = 0x20 | 0x80 | 0x200 };

struct object {
    uint64_t references;
    char *type;
    size_t size;
};

bool read_directly(const void *address, void *into, size_t size) {
    memcpy(into, address, size);
    return true;
}

static bool add_from(reader read, struct vector *into, const char *address, size_t size) {
    if (!size) return true;
    if (into->capacity - into->size < size && !vector_grow(into, size)) return false;
    into->size += size;
    return read(address, into->bytes + into->size - size, size);
}

/* Those of a bytes object or a tuple. */
static bool add_items(reader read, struct vector *into, const char *object, int64_t offset, size_t item_size) {
    struct object head;
    return read(object, &head, sizeof head) && head.size < MOST_ITEMS &&
           add_from(read, into, object + offset, head.size * item_size);
}

/* As UTF-8. */
static bool add_text(reader read, struct vector *into, const char *text) {
    static const unsigned char LEADS[] = {0x00, 0xc0, 0xe0, 0xf0};
    struct {
        struct object object;
        int64_t hash;
        uint32_t state;
    } head;
    if (!read(text, &head, sizeof head)) return false;
    size_t width = head.state >> 2 & 7, length = head.object.size < MOST_TEXT ? head.object.size : MOST_TEXT;
    bool is_inline = head.state & 32, is_ascii = head.state & 64;
    const char *items = text + (is_inline && is_ascii ? cpython.ascii_items : cpython.text_items);
    struct vector copy = {0};
    bool fits = (width == 1 || width == 2 || width == 4) && (is_inline || read(items, &items, sizeof items)) &&
                add_from(read, &copy, items, length * width);
    for (size_t at = 0; fits && at < length; at++) {
        uint32_t code = 0;
        memcpy(&code, copy.bytes + at * width, width);
        unsigned char bytes[4];
        size_t size = 0;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        bytes[size++] = (unsigned char)(LEADS[more] | code >> 6 * more);
        while (more--) bytes[size++] = (unsigned char)(0x80 | (code >> 6 * more & 0x3f));
        fits = !code || vector_add(into, bytes, size);
    }
    vector_free(&copy);
    return fits && vector_add(into, "", 1);
}

static int64_t digest_of(reader read, char *code) {
    struct vector items = {0}, values = {0};
    bool fits = add_items(read, &items, FIELD(code, cpython.code_names), cpython.tuple_items, sizeof(char *)) &&
                add_items(read, &items, FIELD(code, cpython.code_constants), cpython.tuple_items, sizeof(char *));
    for (size_t at = 0; fits && at < COUNT(items, char *); at++) {
        char *item = AT(items, char *, at), *type = NULL;
        fits = read(item + offsetof(struct object, type), &type, sizeof type);
        if (type == cpython.text_type) fits = add_text(read, &values, item);
        /* A float's value, or an integer's length and lowest digit. */
        size_t size = type == cpython.float_type ? 8 : type == cpython.integer_type ? 12 : 0;
        fits = fits && add_from(read, &values, item + offsetof(struct object, size), size);
    }
    uint64_t digest = fits ? mix_bytes(0, values.bytes, values.size) >> 32 : 0;
    vector_free(&items);
    vector_free(&values);
    return (int64_t)digest;
}

int64_t core_digest(char *code) { return digest_of(read_directly, code); }

struct span {
    int64_t line, end_line, column, end_column;
};

static int64_t next_byte(const struct vector *table, size_t *at) {
    return *at < table->size ? (unsigned char)table->bytes[(*at)++] : 0;
}

static int64_t next_number(const struct vector *table, size_t *at) {
    int64_t number = 0, byte = 64;
    for (int shift = 0; byte & 64 && shift < 36; shift += 6) number |= ((byte = next_byte(table, at)) & 63) << shift;
    return number;
}

/* CPython describes this table in InternalDocs/code_objects.md. An instruction with no line gets the one before. */
static struct span span_at(const struct vector *table, int64_t first_line, int64_t instruction) {
    enum { ONE_LINE = 10, NO_COLUMNS = 13, LONG = 14 };
    struct span span = {first_line, first_line, -1, -1};
    for (size_t at = 0; instruction >= 0 && at < table->size;) {
        int64_t first = next_byte(table, &at), form = first >> 3 & 15;
        instruction -= (first & 7) + 1;
        if (form == NO_COLUMNS || form == LONG) {
            int64_t change = next_number(table, &at);
            span.line += change & 1 ? -(change >> 1) : change >> 1;
        } else if (form >= ONE_LINE && form < NO_COLUMNS) {
            span.line += form - ONE_LINE;
        }
        span = (struct span){span.line, span.line, -1, -1};
        if (form == LONG) {
            span.end_line += next_number(table, &at);
            span.column = next_number(table, &at) - 1;
            span.end_column = next_number(table, &at) - 1;
        } else if (form < ONE_LINE) {
            int64_t both = next_byte(table, &at);
            span.column = form << 3 | both >> 4;
            span.end_column = span.column + (both & 15);
        } else if (form < NO_COLUMNS) {
            span.column = next_byte(table, &at);
            span.end_column = next_byte(table, &at);
        }
    }
    return span;
}

/* A freed object counts no references, or has its allocator's pointer there. The top 16 bits may be flags. */
static bool copy_code(reader read, struct step step, char *into) {
    struct object head;
    if (cpython.code_instructions > MOST_CODE_HEAD || !read(step.code, into, (size_t)cpython.code_instructions)) return false;
    memcpy(&head, into, sizeof head);
    /* A frame that has yet to begin may point just before its first instruction. */
    uintptr_t offset = (uintptr_t)step.instruction + 2 - (uintptr_t)step.code - (uintptr_t)cpython.code_instructions;
    return head.type == cpython.code_type && (uint32_t)head.references && !(uint16_t)(head.references >> 32) &&
           offset / 2 <= head.size && *generation_of(step.code) == step.generation;
}

/* Needs the lock. */
static int64_t add_frame(const struct tree *tree, const struct frame *head, const char *texts, size_t size) {
    bool has_room = COUNT(tree->keys->numbered, void *) < tree->most_frames;
    return has_room ? key_number(tree->keys, head, sizeof *head, texts, size) : 0;
}

static int64_t read_frame(const struct tree *tree, struct step step, int64_t parent) {
    _Alignas(8) char code[MOST_CODE_HEAD], again[MOST_CODE_HEAD];
    reader read = tree->read;
    int32_t first_line, flags;
    if (!copy_code(read, step, code)) return 0;
    memcpy(&first_line, code + cpython.code_first_line, sizeof first_line);
    memcpy(&flags, code + cpython.code_flags, sizeof flags);
    /* Another thread's generator that has yielded since, and so lost its caller. */
    if (!parent && flags & RESUMABLE && read != read_directly) return 0;

    struct vector texts = {0}, table = {0};
    int64_t number = 0;
    if (add_text(read, &texts, FIELD(code, cpython.code_file)) && add_text(read, &texts, FIELD(code, cpython.code_name)) &&
        add_items(read, &table, FIELD(code, cpython.code_lines), cpython.bytes_items, 1)) {
        struct span span = span_at(&table, first_line, (step.instruction - step.code - cpython.code_instructions) / 2);
        struct frame head = {parent, span.line, first_line, step.globals == main_globals};
        char numbers[96];
        int size = snprintf(numbers, sizeof numbers, "%lld %lld %lld %lld", (long long)span.end_line, (long long)span.column,
                            (long long)span.end_column, (long long)(strcmp(texts.bytes, "<dynamic-code>") ? 0 : digest_of(read, code)));
        /* If the code is still the same, then so was all that it holds. */
        bool is_whole = vector_add(&texts, numbers, (size_t)size + 1) && copy_code(read, step, again) &&
                        !memcmp(code + cpython.code_first_line, again + cpython.code_first_line,
                                (size_t)(cpython.code_lines - cpython.code_first_line) + sizeof(char *));
        core_lock();
        if (is_whole) number = add_frame(tree, &head, texts.bytes, texts.size);
        core_unlock();
    }
    vector_free(&texts);
    vector_free(&table);
    return number;
}

/* Reading code takes a dozen system calls, so an instruction that is known under another caller is copied. */
static int64_t number_frame(const struct tree *tree, struct step step, int64_t parent) {
    uint64_t hash = mix_step(mix(~tree->salt, (uintptr_t)step.globals), step);
    int64_t number = parent ? cache_get(hash) : 0;
    if (!number) return cache_put(hash, read_frame(tree, step, parent));
    struct frame head;
    size_t size;
    core_lock();
    const char *key = key_bytes(tree->keys, number, &size);
    if (key) memcpy(&head, key, sizeof head);
    head.parent = parent;
    number = key ? add_frame(tree, &head, key + sizeof head, size - sizeof head) : 0;
    core_unlock();
    return number;
}

/* From the outermost frame inwards, so that only the frames that are new cost anything. */
int64_t number_stack(const struct tree *tree, const struct vector *steps) {
    int64_t number = 0;
    for (size_t at = COUNT(*steps, struct step); at--;) {
        struct step step = AT(*steps, struct step, at);
        uint64_t hash = mix_step(mix(tree->salt, (uint64_t)number), step);
        int64_t cached = cache_get(hash);
        if (!(number = cached ? cached : cache_put(hash, number_frame(tree, step, number)))) break;
    }
    return number;
}
