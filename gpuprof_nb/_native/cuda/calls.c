/* The log of driver calls: who made each one, from which line, and when. */
#include <stdlib.h>
#include <string.h>

#include "collector.h"

#ifndef MOST_CALLS
#define MOST_CALLS (1 << 21)
#endif

static _Atomic struct packed_signature {
    _Alignas(8) struct signature signature;
} signatures[MOST_CALLBACKS];

static struct call *rows;
static size_t taken, count, capacity;

static struct {
    int64_t thread; /* 0 where the slot is free */
    struct call call;
} waits[MOST_WAITS];

static _Thread_local void *subscriber_to_end;
static _Thread_local int64_t latest_block;

void calls_reset(const struct signature *known) {
    for (size_t id = 0; known && id < MOST_CALLBACKS; id++) signatures[id] = (struct packed_signature){known[id]};
    free(rows);
    rows = NULL;
    taken = count = capacity = 0;
    memset(waits, 0, sizeof waits);
}

static void append(const struct call *call) {
    if (count == capacity) {
        size_t larger = capacity ? 2 * capacity : 1024;
        struct call *grown = larger <= MOST_CALLS ? realloc(rows, larger * sizeof *grown) : NULL;
        if (!grown) {
            usage.unlogged_calls++;
            return;
        }
        rows = grown;
        capacity = larger;
    }
    rows[count++] = *call;
}

static void move_wait(int64_t from, int64_t to, const struct call *call) {
    for (size_t slot = 0; slot < MOST_WAITS; slot++)
        if (waits[slot].thread == from) {
            waits[slot].thread = to;
            waits[slot].call = *call;
            return;
        }
}

static void *argument(const struct abi_call *data, uint8_t position) {
    return position && data->arguments ? ((void *const *)data->arguments)[position - 1] : NULL;
}

static void read_block(const struct abi_call *data, uint8_t memory, struct call *call) {
    const int64_t *first = argument(data, 1);
    if (memory == FREES || !first) {
        call->address = (int64_t)(uintptr_t)first;
        return;
    }
    call->address = latest_block = *first;
    if (memory == ALLOCATES) call->bytes = (int64_t)(uintptr_t)argument(data, 2);
    else call->bytes = *(const int64_t *)argument(data, 2) * (int64_t)(uintptr_t)argument(data, 4); /* pitch and height */
}

void collector_claim(const void *block) {
    if ((int64_t)(uintptr_t)block != latest_block || !latest_block) return;
    int64_t now = now_ns();
    core_lock();
    if (collecting) append(&(struct call){.role = ROLE_CLAIM, .start_ns = now, .end_ns = now, .address = latest_block});
    core_unlock();
    latest_block = 0;
}

/* Only after a call that succeeded, whose handles are then known to be good. */
static void read_handles(const struct abi_call *data, struct signature signature, struct call *call) {
    void *given = argument(data, signature.context_at), *context = given ? given : data->context;
    void *stream = argument(data, signature.stream_at);
    uint32_t id;
    if (context && cupti.device_id(context, &id) == ABI_SUCCESS) call->device = id;
    call->event = (int64_t)(uintptr_t)argument(data, signature.event_at);
    if (signature.memory) read_block(data, signature.memory, call);
    void *graph = argument(data, signature.graph_at);
    if (graph && cupti.graph_id && cupti.graph_id(graph, &id) == ABI_SUCCESS) call->graph = id;
    if (!signature.stream_at) return;
    if (cupti.stream_id(context, stream, signature.per_thread, &id) == ABI_SUCCESS) {
        call->stream = id;
    } else if (stream && cupti.stream_id(NULL, stream, signature.per_thread, &id) == ABI_SUCCESS) {
        call->stream = id;
        call->device = UNKNOWN; /* it is another context's */
    }
}

static void on_driver_call(const struct abi_call *data, uint32_t id, struct signature signature) {
    int64_t now = now_ns();
    bool entering = data->site == ABI_ENTER;
    if (entering) *data->kept = (uint64_t)now;
    if (entering && !signature.may_block) return;

    int64_t start = (int64_t)*data->kept;
    struct call call = {.role = signature.role, .start_ns = start > 0 && start <= now ? start : now,
                        .end_ns = now, .correlation = data->correlation, .device = UNKNOWN, .stream = UNKNOWN,
                        .function = id};
    if (!entering && !(call.result = *data->result)) read_handles(data, signature, &call);
    struct caller caller = {this_thread(), core_stack()};

    core_lock();
    if (collecting) {
        call.caller = key_number(&collector_keys, &caller, sizeof caller, "", 0);
        if (signature.may_block) move_wait(entering ? 0 : caller.thread, entering ? caller.thread : 0, &call);
        if (!entering) append(&call);
    }
    core_unlock();
}

void collector_on_call(void *unused, uint32_t domain, uint32_t id, const void *data) {
    (void)unused;
    if (domain == ABI_STATE_DOMAIN) { /* only fatal errors are asked for; the code comes first */
        core_lock();
        usage.fatal_error = *(const int *)data;
        core_unlock();
    } else if (subscriber_to_end) {
        if (((const struct abi_call *)data)->site != ABI_ENTER) {
            cupti.unsubscribe(collector_finalize_in_next_call(NULL));
            cupti.finalize();
        }
    } else if (domain == ABI_DRIVER_DOMAIN && id < MOST_CALLBACKS && collecting) {
        struct packed_signature known = signatures[id];
        if (known.signature.role) on_driver_call(data, id, known.signature);
    }
}

/* CUPTI wants to be finalised as a driver call returns. Gives back the request that still stood. */
void *collector_finalize_in_next_call(void *subscriber) {
    void *standing = subscriber_to_end;
    subscriber_to_end = subscriber;
    return standing;
}

size_t collector_take_calls(struct call *into, size_t room) {
    core_lock();
    size_t given = count - taken < room ? count - taken : room;
    if (given) memcpy(into, rows + taken, given * sizeof *rows);
    if ((taken += given) == count) taken = count = 0;
    core_unlock();
    return given;
}

size_t collector_waits(struct call into[MOST_WAITS]) {
    size_t given = 0;
    core_lock();
    for (size_t slot = 0; slot < MOST_WAITS; slot++)
        if (waits[slot].thread) into[given++] = waits[slot].call;
    core_unlock();
    return given;
}
