/* A growing array, a hash map, numbered keys and a cache. All but the cache need their owner's lock. */
#pragma once

#include <string.h>

#include "platform.h"

/* Any type of item, but only one for each vector. */
struct vector {
    char *bytes;
    size_t size, capacity; /* in bytes */
};

bool vector_grow(struct vector *vector, size_t more);
void vector_free(struct vector *vector);

/* False if there is no memory for it. */
static inline bool vector_add(struct vector *vector, const void *item, size_t size) {
    if (vector->capacity - vector->size < size && !vector_grow(vector, size)) return false;
    if (size) memcpy(vector->bytes + vector->size, item, size);
    vector->size += size;
    return true;
}

#define ADD(vector, item) vector_add(&(vector), &(item), sizeof(item))
#define COUNT(vector, type) ((vector).size / sizeof(type))
#define AT(vector, type, index) (((type *)(void *)(vector).bytes)[index])

/* `hash` must be a constant or a result of this function: two small numbers would cancel out. */
static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 32;
}

uint64_t mix_bytes(uint64_t hash, const void *bytes, size_t size);

/* From an address to a few words, whose meaning is the owner's. */
struct entry {
    const void *key;
    void *pointer;
    int64_t numbers[3];
};

struct map {
    struct entry *slots;
    size_t count, capacity;
};

/* An entry moves at the next change to its map. A new one is all 0. NULL if there is none, or no memory. */
struct entry *map_find(const struct map *map, const void *key);
struct entry *map_put(struct map *map, const void *key);
void map_remove(struct map *map, struct entry *entry);
void map_free(struct map *map);

/* Numbers for what repeats from row to row, so that Python decodes each only once. */
struct keys {
    struct vector numbered;
    struct map by_hash;
};

/* Numbers count from 1, and 0 says that there was no room. */
int64_t key_number(struct keys *keys, const void *head, size_t head_size, const char *text, size_t text_size);
const char *key_bytes(const struct keys *keys, int64_t number, size_t *size);
void keys_free(struct keys *keys);
/* For Python. It takes the lock itself. */
EXPORT const char *core_key(const struct keys *keys, int64_t number, size_t *size);

/* Remembers key numbers by a hash of what they followed from, with no lock. It may forget; 0 is a miss. */
enum { CACHE_SLOTS = 1 << 14, MOST_KEYS = (1 << 21) - 1 };
extern _Atomic uint64_t cache_slots[CACHE_SLOTS];

static inline int64_t cache_get(uint64_t hash) {
    uint64_t slot = atomic_load_explicit(&cache_slots[hash % CACHE_SLOTS], memory_order_acquire);
    return (slot ^ hash) > MOST_KEYS ? 0 : (int64_t)(slot & MOST_KEYS);
}

static inline int64_t cache_put(uint64_t hash, int64_t number) {
    uint64_t slot = (hash & ~(uint64_t)MOST_KEYS) | (uint64_t)number;
    atomic_store_explicit(&cache_slots[hash % CACHE_SLOTS], slot, memory_order_release);
    return number;
}

/* Counts how often an address has changed hands, so that a hash of the address can tell its owners apart. */
enum { GENERATIONS = 1 << 12 };
extern _Atomic uint32_t generations[GENERATIONS];

static inline _Atomic uint32_t *generation_of(const void *address) {
    return &generations[((uintptr_t)address >> 4 ^ (uintptr_t)address >> 16) % GENERATIONS];
}
