#include "log.h"

#include <stdlib.h>

/* Rows pile up while a C call holds the GIL. Past this many bytes they are counted as lost. */
#ifndef MOST_LOGGED
#define MOST_LOGGED ((size_t)1 << 30)
#endif

const int64_t TABLE_COLUMNS[TABLES] = {5, 4, 2, 7, 3, 3, 4, 2};

struct keys core_sites, core_devices;
static struct vector tables[TABLES], chunks;
static size_t logged;
static int64_t next_id, lost[2], last_sealed_ns, taken_ns, passed_ns, journalled_ns = INT64_MAX;
static bool had_unfinished;
static _Atomic(void (*)(void)) gather_rows;

bool log_row(enum table table, const int64_t *row) {
    size_t size = (size_t)TABLE_COLUMNS[table] * sizeof *row;
    /* The commands that are here already still get their times. */
    bool has_room = logged < MOST_LOGGED || table == LOST || (table == TIMINGS && logged / 2 < MOST_LOGGED);
    if (!has_room || !vector_add(&tables[table], row, size)) return false;
    logged += size;
    return true;
}

int64_t log_with_id(enum table table, int64_t *row) {
    row[0] = next_id;
    if (row[1] && log_row(table, row)) return next_id++;
    lost[table]++;
    return MISSING;
}

static void free_oldest(size_t count) {
    if (!count) return;
    for (size_t at = 0; at < count; at++) {
        struct chunk *chunk = AT(chunks, struct chunk *, at);
        logged -= chunk_size(chunk) - sizeof *chunk;
        free(chunk);
    }
    chunks.size -= count * sizeof(struct chunk *);
    memmove(chunks.bytes, &AT(chunks, struct chunk *, count), chunks.size);
}

static size_t count_up_to(int64_t time_ns) {
    size_t count = 0;
    while (count < COUNT(chunks, struct chunk *) && AT(chunks, struct chunk *, count)->sealed_ns <= time_ns) count++;
    return count;
}

void log_reset(void (*gather)(void)) {
    free_oldest(COUNT(chunks, struct chunk *));
    for (size_t table = 0; table < TABLES; table++) vector_free(&tables[table]);
    keys_free(&core_sites);
    logged = 0;
    lost[COMMANDS] = lost[WAITS] = 0;
    had_unfinished = false;
    gather_rows = gather;
}

const struct chunk *log_chunk_after(int64_t time_ns) {
    size_t at = count_up_to(time_ns);
    return at < COUNT(chunks, struct chunk *) ? AT(chunks, struct chunk *, at) : NULL;
}

void log_keep_after(int64_t time_ns) {
    journalled_ns = time_ns;
    free_oldest(count_up_to(passed_ns < journalled_ns ? passed_ns : journalled_ns));
}

static void seal(void) {
    if (lost[COMMANDS] || lost[WAITS]) LOG(LOST, lost[COMMANDS], lost[WAITS]);
    lost[COMMANDS] = lost[WAITS] = 0;
    size_t size = 0;
    for (size_t table = 0; table < TABLES; table++) size += tables[table].size;
    struct chunk *chunk = size || had_unfinished ? malloc(sizeof *chunk + size) : NULL;
    if (!chunk || !ADD(chunks, chunk)) {
        free(chunk);
        return;
    }
    int64_t now = now_ns(), *words = chunk->words;
    chunk->sealed_ns = last_sealed_ns = now > last_sealed_ns ? now : last_sealed_ns + 1;
    had_unfinished = tables[UNFINISHED].size;
    for (size_t table = 0; table < TABLES; table++) {
        if (tables[table].size) memcpy(words, tables[table].bytes, tables[table].size);
        words += chunk->sizes[table] = (int64_t)COUNT(tables[table], int64_t);
        tables[table].size = 0;
    }
}

void core_log_seal(void) {
    void (*gather)(void) = gather_rows;
    if (gather) gather();
    core_lock();
    seal();
    core_unlock();
}

const struct chunk *core_log_take(size_t *size) {
    core_lock();
    passed_ns = taken_ns;
    log_keep_after(journalled_ns);
    const struct chunk *chunk = log_chunk_after(taken_ns);
    if (chunk) taken_ns = chunk->sealed_ns;
    *size = chunk ? chunk_size(chunk) : 0;
    core_unlock();
    return chunk;
}
