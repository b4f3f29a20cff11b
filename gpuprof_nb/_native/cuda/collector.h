/* Takes CUPTI's callbacks, on CUDA's own threads and the user's, and never takes the GIL.
 * `_backends/nvidia/collector.py` mirrors the structs here. */
#pragma once

#include "../core/interpreter.h"
#include "cupti_abi.h"

enum { MOST_CALLBACKS = 2048, MOST_WAITS = 64, UNKNOWN = -1 };

/* How to read one driver function. Positions count its leading pointer arguments from 1; 0 is none. */
struct signature {
    uint8_t role, may_block, per_thread, stream_at, event_at, context_at, graph_at, memory;
};

/* A signature's `memory`: a block's address comes first, or else where to put it and then its size. */
enum { FREES = 1, ALLOCATES, ALLOCATES_PITCHED };
enum { ROLE_CLAIM = 19 };

struct call {
    int64_t role, start_ns, end_ns, correlation, caller, device, stream, event, graph, result;
    int64_t function, address, bytes, id; /* `id` is for Python to fill, as in `work` */
};

/* A command, or else time that the host lost in the driver, where `overhead` is CUPTI's kind for it. */
struct work {
    int64_t start_ns, end_ns, correlation, shape, device, stream, bytes, graph, node, overhead, thread, id;
};

/* What repeats from row to row is kept once, as a key: one of these, and a kernel's name. */
struct caller {
    int64_t thread, stack;
};

struct shape {
    int32_t kind, device, stream, direction, source, destination, registers, shared_bytes, grid[3], block[3];
};

struct usage {
    int64_t buffers, reused, overwritten_records, unreadable_buffers, unlogged_calls, fatal_error, senseless_records;
};

/* collector.c */
EXPORT extern struct keys collector_keys;
extern struct abi_functions cupti;
extern struct usage usage;
extern atomic_bool collecting, is_unknown_version;
EXPORT uint64_t collector_timestamp(void);
EXPORT void collector_start(const struct abi_functions *functions, const struct signature *signatures, bool is_unknown);
EXPORT void collector_stop(void);
EXPORT void collector_usage(struct usage *into);

/* calls.c */
void calls_reset(const struct signature *signatures);
EXPORT void collector_on_call(void *unused, uint32_t domain, uint32_t id, const void *data);
EXPORT size_t collector_take_calls(struct call *rows, size_t capacity);
EXPORT size_t collector_waits(struct call rows[MOST_WAITS]);
/* PyTorch has put a tensor here. If this thread has just had that block from the driver, it is PyTorch's to count. */
void collector_claim(const void *block);
EXPORT void *collector_finalize_in_next_call(void *subscriber);

/* records.c. False for a record that gives no row. */
bool decode_record(const void *record, struct work *row);

/* buffers.c */
void buffers_reset(void);
EXPORT void collector_on_request(uint8_t **bytes, size_t *size, size_t *most_records);
EXPORT void collector_on_complete(void *context, uint32_t stream, uint8_t *bytes, size_t size, size_t valid);
EXPORT int64_t collector_oldest_lent_ns(void);
EXPORT size_t collector_take_work(struct work *rows, size_t capacity);
