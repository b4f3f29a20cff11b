#include "containers.h"

#include <stdlib.h>

_Atomic uint64_t cache_slots[CACHE_SLOTS];
_Atomic uint32_t generations[GENERATIONS];

bool vector_grow(struct vector *vector, size_t more) {
    size_t capacity = 2 * (vector->size + more);
    char *grown = realloc(vector->bytes, capacity);
    if (grown) *vector = (struct vector){grown, vector->size, capacity};
    return grown;
}

void vector_free(struct vector *vector) {
    free(vector->bytes);
    *vector = (struct vector){0};
}

/* A word at a time: a kernel's name can be thousands of bytes long. */
uint64_t mix_bytes(uint64_t hash, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, size - at < 8 ? size - at : 8);
        hash = mix(hash, word);
    }
    return hash;
}

static size_t home_of(const struct map *map, const void *key) {
    return (size_t)mix(0, (uintptr_t)key) & (map->capacity - 1);
}

/* The key's slot, or the free one that it would take. */
static struct entry *probe(const struct map *map, const void *key) {
    size_t at = home_of(map, key);
    while (map->slots[at].key && map->slots[at].key != key) at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

struct entry *map_find(const struct map *map, const void *key) {
    struct entry *entry = map->count ? probe(map, key) : NULL;
    return entry && entry->key ? entry : NULL;
}

static bool map_grow(struct map *map) {
    struct map grown = {NULL, map->count, map->capacity ? 2 * map->capacity : 64};
    if (!(grown.slots = calloc(grown.capacity, sizeof *grown.slots))) return false;
    for (size_t at = 0; at < map->capacity; at++)
        if (map->slots[at].key) *probe(&grown, map->slots[at].key) = map->slots[at];
    free(map->slots);
    *map = grown;
    return true;
}

struct entry *map_put(struct map *map, const void *key) {
    if (!key) return NULL;
    if (2 * map->count >= map->capacity && !map_grow(map)) return map_find(map, key);
    struct entry *entry = probe(map, key);
    if (!entry->key) {
        *entry = (struct entry){.key = key};
        map->count++;
    }
    return entry;
}

/* Later entries move up into the gap, so that no search stops short of them. */
void map_remove(struct map *map, struct entry *entry) {
    size_t mask = map->capacity - 1, gap = (size_t)(entry - map->slots);
    for (size_t at = (gap + 1) & mask; map->slots[at].key; at = (at + 1) & mask)
        if (((at - home_of(map, map->slots[at].key)) & mask) >= ((at - gap) & mask)) {
            map->slots[gap] = map->slots[at];
            gap = at;
        }
    map->slots[gap].key = NULL;
    map->count--;
}

void map_free(struct map *map) {
    free(map->slots);
    *map = (struct map){0};
}

struct key {
    struct key *same_hash;
    int64_t number;
    size_t size;
    char bytes[];
};

int64_t key_number(struct keys *keys, const void *head, size_t head_size, const char *text, size_t text_size) {
    uint64_t hash = mix_bytes(mix_bytes(0, head, head_size), text, text_size);
    struct entry *entry = map_put(&keys->by_hash, (const void *)(uintptr_t)(hash | 1));
    size_t size = head_size + text_size, count = COUNT(keys->numbered, struct key *);
    struct key *key;
    if (!entry) return 0;
    for (key = entry->pointer; key; key = key->same_hash)
        if (key->size == size && !memcmp(key->bytes, head, head_size) &&
            !memcmp(key->bytes + head_size, text, text_size))
            return key->number;
    if (count == MOST_KEYS || !(key = malloc(sizeof *key + size))) return 0;
    if (!ADD(keys->numbered, key)) {
        free(key);
        return 0;
    }
    *key = (struct key){entry->pointer, (int64_t)count + 1, size};
    memcpy(key->bytes, head, head_size);
    memcpy(key->bytes + head_size, text, text_size);
    entry->pointer = key;
    return key->number;
}

const char *key_bytes(const struct keys *keys, int64_t number, size_t *size) {
    bool is_known = number > 0 && (size_t)number <= COUNT(keys->numbered, struct key *);
    const struct key *key = is_known ? AT(keys->numbered, struct key *, number - 1) : NULL;
    *size = key ? key->size : 0;
    return key ? key->bytes : NULL;
}

void keys_free(struct keys *keys) {
    for (size_t at = 0; at < COUNT(keys->numbered, struct key *); at++) free(AT(keys->numbered, struct key *, at));
    vector_free(&keys->numbered);
    map_free(&keys->by_hash);
}

const char *core_key(const struct keys *keys, int64_t number, size_t *size) {
    core_lock();
    const char *bytes = key_bytes(keys, number, size);
    core_unlock();
    return bytes;
}
