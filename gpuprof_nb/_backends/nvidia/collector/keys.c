/* Numbers for repeated callers and shapes, so that Python decodes each only once. */
#include <stdlib.h>
#include <string.h>

#include "collector.h"

enum { BUCKETS = 1 << 14, MOST_KEYS = (1 << 21) - 1 };

struct key {
    struct key *next;
    uint64_t hash;
    int64_t number;
    size_t size;
    char bytes[];
};

static struct key *buckets[BUCKETS];
static struct key **numbered;
static size_t count, capacity;

void keys_reset(void) {
    while (count) free(numbered[--count]);
    free(numbered);
    numbered = NULL;
    capacity = 0;
    memset(buckets, 0, sizeof buckets);
}

/* A word at a time: a kernel's name can be thousands of bytes long. */
static uint64_t mix(uint64_t hash, const char *bytes, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, size - at < 8 ? size - at : 8);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
        hash ^= hash >> 32;
    }
    return hash;
}

static bool make_room(void) {
    if (count < capacity) return count < MOST_KEYS;
    size_t larger = capacity ? 2 * capacity : 256;
    struct key **grown = realloc(numbered, larger * sizeof *grown);
    if (!grown) return false;
    numbered = grown;
    capacity = larger;
    return true;
}

int64_t key_number(const void *head, size_t head_size, const char *text) {
    size_t text_size = strlen(text), size = head_size + text_size;
    uint64_t hash = mix(mix(0, head, head_size), text, text_size);
    struct key **bucket = &buckets[hash % BUCKETS], *key;
    for (key = *bucket; key; key = key->next)
        if (key->hash == hash && key->size == size && !memcmp(key->bytes, head, head_size) &&
            !memcmp(key->bytes + head_size, text, text_size))
            return key->number;
    if (!make_room() || !(key = malloc(sizeof *key + size))) return 0;
    *key = (struct key){*bucket, hash, (int64_t)count + 1, size};
    memcpy(key->bytes, head, head_size);
    memcpy(key->bytes + head_size, text, text_size);
    *bucket = numbered[count++] = key;
    return key->number;
}

const char *collector_key(int64_t number, size_t *size) {
    pthread_mutex_lock(&lock);
    const struct key *key = number > 0 && (size_t)number <= count ? numbered[number - 1] : NULL;
    pthread_mutex_unlock(&lock);
    *size = key ? key->size : 0;
    return key ? key->bytes : NULL;
}
