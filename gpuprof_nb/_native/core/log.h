/* The records of a tracer in C, on their way to Python and to journals. `_capture/native_log.py` mirrors this.
 *
 * Rows gather in tables. Sealing them makes a chunk, which lives until each of its readers has passed it. */
#pragma once

#include "interpreter.h"

enum table { COMMANDS, WAITS, DEPENDENCIES, TIMINGS, COMPILATIONS, ALLOCATIONS, UNFINISHED, LOST, TABLES };
enum { MOST_COLUMNS = 7 };
extern const int64_t TABLE_COLUMNS[TABLES];

enum kind { NO_KIND = -1, KERNEL, COPY, FILL, MAP, OTHER };
/* In place of a command's end, where its start is MISSING. */
enum untimed { FAILED, UNSTAMPED, NO_TIMER };

/* All that repeats from one call to the next. Its key goes on with the command's name. */
struct site {
    int64_t thread, stack, kind, device, queue, queue_flags, dimensions, has_local, global[3], local[3];
};

/* Its key goes on with its name. */
struct device {
    int64_t handle, is_cpu;
    unsigned char uuid[16];
};

struct chunk {
    int64_t sealed_ns, sizes[TABLES]; /* in words */
    int64_t words[];
};

static inline size_t chunk_size(const struct chunk *chunk) {
    size_t size = sizeof *chunk;
    for (size_t table = 0; table < TABLES; table++) size += (size_t)chunk->sizes[table] * sizeof(int64_t);
    return size;
}

EXPORT extern struct keys core_sites, core_devices;

/* All of these need the lock. */
bool log_row(enum table table, const int64_t *row);
#define LOG(table, ...) log_row(table, (const int64_t[MOST_COLUMNS]){__VA_ARGS__})
/* For a command or a wait. Returns its id, which is never given twice, or MISSING if it is counted as lost. */
int64_t log_with_id(enum table table, int64_t *row);
#define LOG_WITH_ID(table, site, ...) log_with_id(table, (int64_t[MOST_COLUMNS]){0, site, __VA_ARGS__})
/* Forgets all rows, chunks and sites. `gather` logs what the tracer holds back, and is called without the lock. */
void log_reset(void (*gather)(void));
/* The oldest chunk that was sealed after this time, or NULL. */
const struct chunk *log_chunk_after(int64_t time_ns);
/* No journal needs the chunks up to this time. */
void log_keep_after(int64_t time_ns);

/* These take the lock. */
EXPORT void core_log_seal(void);
/* Python's next chunk, or NULL. It is valid until the next call. */
EXPORT const struct chunk *core_log_take(size_t *size);
