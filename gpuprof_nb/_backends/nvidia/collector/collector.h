/* Takes CUPTI's callbacks, on CUDA's own threads and the user's, and never takes the GIL.
 * `collector/__init__.py` mirrors the structs here. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "cupti_abi.h"

#define EXPORT __attribute__((visibility("default")))

enum { MOST_CALLBACKS = 2048, MOST_WAITS = 64, UNKNOWN = -1 };

/* How to read one driver function. Positions count its leading pointer arguments from 1; 0 is none. */
struct signature {
    uint8_t role, may_block, per_thread, stream_at, event_at, context_at;
};

struct call {
    int64_t role, start_ns, end_ns, correlation, caller, device, stream, event, result;
};

struct work {
    int64_t start_ns, end_ns, correlation, shape, device, stream, bytes;
};

/* What repeats from row to row is kept once, as one of these and a text after it. */
struct caller {
    uint64_t thread;
    int64_t line;
};

struct shape {
    int32_t kind, device, stream, direction, source, destination, grid[3], block[3];
};

struct usage {
    int64_t buffers, reused, overwritten_records, unreadable_buffers, unlogged_calls, fatal_error;
};

/* collector.c. Nothing calls CUPTI while it holds `lock`, since CUPTI calls back under locks of its own. */
extern pthread_mutex_t lock;
extern struct abi_functions cupti;
extern struct usage usage;
extern atomic_bool active;
int64_t now_ns(void);
EXPORT uint64_t collector_timestamp(void);
EXPORT void collector_start(const struct abi_functions *functions, const struct signature *signatures);
EXPORT void collector_stop(void);
EXPORT void collector_usage(struct usage *into);

/* calls.c */
void calls_reset(const struct signature *signatures);
EXPORT void collector_on_call(void *unused, uint32_t domain, uint32_t id, const void *data);
EXPORT size_t collector_take_calls(struct call *rows, size_t capacity);
EXPORT size_t collector_waits(struct call rows[MOST_WAITS]);
EXPORT void *collector_finalize_in_next_call(void *subscriber);

/* buffers.c */
void buffers_reset(void);
EXPORT void collector_on_request(uint8_t **bytes, size_t *size, size_t *most_records);
EXPORT void collector_on_complete(void *context, uint32_t stream, uint8_t *bytes, size_t size, size_t valid);
EXPORT int64_t collector_oldest_lent_ns(void);
EXPORT size_t collector_take_work(struct work *rows, size_t capacity);

/* keys.c; the first two need `lock`. A key's number counts from 1, and 0 says that there was no room. */
void keys_reset(void);
int64_t key_number(const void *head, size_t head_size, const char *text);
EXPORT const char *collector_key(int64_t number, size_t *size);

/* places.c */
enum { LONGEST_PATH = 4096 };
int64_t users_line(char scratch[LONGEST_PATH], const char **file);
EXPORT bool collector_know_places(const char *typed, const char *roots, const char *parts);
