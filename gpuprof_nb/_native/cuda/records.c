/* One of CUPTI's records, as a row. */
#include <string.h>

#include "collector.h"

enum { MOST_DEVICES = 1024, MOST_THREADS = 4096, MOST_REGISTERS = 1024 };

/* A newer CUPTI may have moved the fields. Its name is only followed where that cannot crash. */
static bool makes_sense(const struct abi_kernel *kernel) {
    int64_t threads = 1;
    for (int axis = 0; axis < 3; axis++) {
        if (kernel->grid[axis] < 1 || kernel->block[axis] < 1 || kernel->block[axis] > MOST_THREADS) return false;
        threads *= kernel->block[axis];
    }
    char first;
    return threads <= MOST_THREADS && kernel->registers <= MOST_REGISTERS &&
           (!kernel->name || read_if_mapped(kernel->name, &first, 1));
}

static void read_kernel(const struct abi_kernel *kernel, struct work *row, struct shape *shape) {
    *row = (struct work){(int64_t)kernel->start, (int64_t)kernel->end, kernel->correlation, 0, kernel->device,
                         kernel->stream, MISSING, kernel->graph, (int64_t)kernel->node, 0, 0, 0};
    shape->registers = kernel->registers;
    shape->shared_bytes = (int32_t)((int64_t)kernel->static_shared + kernel->dynamic_shared);
    memcpy(shape->grid, kernel->grid, sizeof shape->grid);
    memcpy(shape->block, kernel->block, sizeof shape->block);
}

static void read_transfer(const void *record, struct work *row, struct shape *shape) {
    const struct abi_transfer *transfer = record;
    const struct abi_peer_copy *peer = transfer->kind == ABI_PEER_COPY ? record : NULL;
    const struct abi_node *of = peer ? &peer->of : &((const struct abi_local_transfer *)record)->of;
    *row = (struct work){(int64_t)transfer->start, (int64_t)transfer->end, peer ? peer->correlation : transfer->correlation,
                         0, transfer->device, transfer->stream, (int64_t)transfer->bytes, of->graph, (int64_t)of->node, 0, 0, 0};
    if (transfer->kind == ABI_FILL) return;
    shape->direction = transfer->direction;
    shape->source = transfer->source;
    shape->destination = transfer->destination;
}

static bool read_overhead(const struct abi_overhead *lost, struct work *row) {
    *row = (struct work){.start_ns = (int64_t)lost->start, .end_ns = (int64_t)lost->end, .overhead = lost->overhead,
                         .correlation = lost->overhead < ABI_FIRST_CORRELATED_OVERHEAD ? UNKNOWN : (int64_t)lost->correlation,
                         .thread = lost->object == ABI_THREAD ? lost->thread : 0};
    return lost->overhead != 0;
}

static bool is_migration(const struct abi_migration *moved) {
    return moved->kind == ABI_MIGRATION &&
           (moved->counter == ABI_TO_DEVICE || moved->counter == ABI_TO_HOST || moved->counter == ABI_MIGRATED_BETWEEN);
}

/* It has no call and no stream. */
static void read_migration(const struct abi_migration *moved, struct work *row, struct shape *shape) {
    *row = (struct work){.start_ns = (int64_t)moved->start, .end_ns = (int64_t)moved->end, .correlation = UNKNOWN,
                         .device = moved->counter == ABI_TO_HOST ? moved->source : moved->destination,
                         .stream = UNKNOWN, .bytes = (int64_t)moved->bytes};
    shape->direction = moved->counter == ABI_MIGRATED_BETWEEN ? ABI_COPIED_BETWEEN : (int32_t)moved->counter;
}

bool decode_record(const void *record, struct work *row) {
    uint32_t kind = *(const uint32_t *)record;
    struct shape shape = {.kind = (int32_t)kind};
    if (kind == ABI_OVERHEAD) return read_overhead(record, row);
    if (kind == ABI_KERNEL) read_kernel(record, row, &shape);
    else if (kind == ABI_COPY || kind == ABI_FILL || kind == ABI_PEER_COPY) read_transfer(record, row, &shape);
    else if (is_migration(record)) read_migration(record, row, &shape);
    else return false;
    shape.device = (int32_t)row->device;
    shape.stream = (int32_t)row->stream;
    bool is_senseless = is_unknown_version && (row->device >= MOST_DEVICES || (kind == ABI_KERNEL && !makes_sense(record)));

    core_lock();
    if (is_senseless) {
        usage.senseless_records++;
    } else {
        /* After a fatal error CUPTI has freed its names. */
        const char *name = kind == ABI_KERNEL && !usage.fatal_error ? ((const struct abi_kernel *)record)->name : NULL;
        row->shape = key_number(&collector_keys, &shape, sizeof shape, name ? name : "", name ? strlen(name) : 0);
        usage.overwritten_records += !row->shape;
    }
    core_unlock();
    return row->shape != 0;
}
