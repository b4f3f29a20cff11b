/* The few fields of CUPTI's structs that the collector reads, so that it builds without NVIDIA's headers.
 * They lie at these offsets in every version that cupti.py knows; the tests check that. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { ABI_SUCCESS = 0, ABI_NO_MORE_RECORDS = 12 };
enum { ABI_COPY = 1, ABI_FILL = 2, ABI_KERNEL = 10, ABI_OVERHEAD = 17, ABI_PEER_COPY = 22, ABI_MIGRATION = 25 };
enum { ABI_TO_DEVICE = 1, ABI_TO_HOST = 2, ABI_MIGRATED_BETWEEN = 8, ABI_COPIED_BETWEEN = 10, ABI_THREAD = 2 };
enum { ABI_FIRST_CORRELATED_OVERHEAD = 4 << 16 }; /* the older kinds' records may end before `correlation` */
enum { ABI_DRIVER_DOMAIN = 1, ABI_STATE_DOMAIN = 6 };
enum { ABI_ENTER = 0 };

struct abi_kernel {
    uint32_t kind;
    uint16_t unread_cache, registers;
    uint8_t unread_partition[8];
    uint64_t start, end, unread_completed;
    uint32_t device, unread_context, stream;
    int32_t grid[3], block[3];
    int32_t static_shared, dynamic_shared;
    uint8_t unread_local[8];
    uint32_t correlation;
    int64_t unread_grid;
    const char *name;
    uint8_t unread_launch[32];
    uint64_t node;
    uint32_t unread_limit, graph;
};

/* A copy, or a fill, whose second word is its value. */
struct abi_transfer {
    uint32_t kind;
    uint8_t direction, source, destination, unread_flags;
    uint64_t bytes, start, end;
    uint32_t device, unread_context, stream, correlation;
};

struct abi_node {
    uint64_t node;
    uint32_t graph;
};

struct abi_local_transfer {
    struct abi_transfer transfer;
    uint8_t unread[16];
    struct abi_node of;
};

struct abi_peer_copy {
    struct abi_transfer transfer; /* but for `correlation` */
    uint32_t unread_peers[3], correlation;
    const void *unread;
    struct abi_node of;
};

struct abi_overhead {
    uint32_t kind, overhead, object, unread_process, thread, unread_stream;
    uint64_t start, end;
    uint32_t correlation;
};

struct abi_migration {
    uint32_t kind, counter;
    uint64_t bytes, start, end, unread_address;
    uint32_t source, destination;
};

struct abi_call {
    uint32_t site;
    const char *unread_function;
    const void *arguments;
    const int *result;
    const char *unread_symbol;
    void *context;
    uint32_t unread_context;
    uint64_t *kept; /* from the entry to the exit */
    uint32_t correlation;
};

struct abi_functions {
    int (*next_record)(uint8_t *buffer, size_t size, void **record);
    int (*device_id)(void *context, uint32_t *device);
    int (*stream_id)(void *context, void *stream, uint8_t per_thread, uint32_t *id);
    int (*unsubscribe)(void *subscriber);
    int (*finalize)(void);
    int (*graph_id)(void *graph, uint32_t *id); /* NULL before CUDA 12.3 */
};
