/* A command's name, size and manner, from the arguments of a call that succeeded, whose pointers can be followed. */
#include <stdio.h>

#include "tracer.h"

static int64_t bytes_of(struct extent extent) { return (int64_t)(extent.width * extent.height * extent.depth); }

static int way_between(bool from_host, bool to_host) {
    return from_host ? (to_host ? ON_HOST : TO_DEVICE) : (to_host ? TO_HOST : ON_DEVICE);
}

static int way_between_types(int from, int to) {
    return from == UNIFIED_MEMORY || to == UNIFIED_MEMORY ? ANY_WAY : way_between(from == HOST_MEMORY, to == HOST_MEMORY);
}

static void describe_copy(const struct hip_call *call, struct work *work) {
    static const char *const NAMES[] = {"copy on host", "copy to device", "copy to host", "copy on device"};
    const struct arguments *given = &call->given;
    const char *to = strstr(call->function, "to"); /* as in HtoD */
    int way = to ? way_between(to[-1] == 'H', to[2] == 'H') : given->kind;
    work->bytes = bytes_of(given->extent);
    /* With an array at either end, a 3D copy's width is in its elements. */
    if (given->copy_3d) {
        way = given->copy_3d->kind;
        work->bytes = given->copy_3d->from.array || given->copy_3d->to.array ? MISSING : bytes_of(given->copy_3d->extent);
    } else if (given->peer_3d) {
        work->bytes = given->peer_3d->from.array || given->peer_3d->to.array ? MISSING : bytes_of(given->peer_3d->extent);
    } else if (given->driver_2d) {
        way = way_between_types(given->driver_2d->from.type, given->driver_2d->to.type);
        work->bytes = (int64_t)(given->driver_2d->width * given->driver_2d->height);
    } else if (given->driver_3d) {
        way = way_between_types(given->driver_3d->from.type, given->driver_3d->to.type);
        work->bytes = bytes_of(given->driver_3d->extent);
    }
    if (way == ON_DEVICE_WITHOUT_CORES) way = ON_DEVICE;
    if (way >= ON_HOST && way <= ON_DEVICE) work->name = NAMES[way];
    if (strstr(call->function, "Peer")) way = ON_DEVICE, work->name = "copy between devices";
    if (call->is_async && way == ON_DEVICE) work->blocks = NEVER;
    if (!call->is_async && (way == TO_DEVICE || way == TO_HOST)) work->blocks = ALWAYS;
}

static long long graph_number(struct trace *trace, const void *graph) {
    core_lock();
    struct entry *entry = map_put(&trace->graph_numbers, graph);
    if (entry && !entry->numbers[0]) entry->numbers[0] = ++trace->graphs;
    long long number = entry ? entry->numbers[0] : 0;
    core_unlock();
    return number;
}

void hip_describe(struct hip_call *call, struct work *work) {
    const struct runtime *hip = &call->trace->hip;
    void *handle = call->given.handle;
    *work = (struct work){.name = work->made_name, .kind = KERNEL, .blocks = NEVER, .bytes = MISSING};
    if (call->role <= LAUNCH_BY_STUB) { /* asked each time, since another library may unload its module */
        const char *name = call->role == LAUNCH ? hip->hipKernelNameRef(handle) : hip->hipKernelNameRefByPtr(handle, NULL);
        if (name && *name)
            work->name = name;
        else
            snprintf(work->made_name, sizeof work->made_name, "kernel at 0x%llx", (unsigned long long)(uintptr_t)handle);
    } else if (call->role == LAUNCH_GRAPH) {
        snprintf(work->made_name, sizeof work->made_name, "graph %lld", graph_number(call->trace, handle));
    } else if (call->role == HOST_FUNCTION) {
        work->name = "host function", work->kind = OTHER;
    } else if (call->role == MEMSET) {
        int64_t item = strstr(call->function, "D32") ? 4 : strstr(call->function, "D16") ? 2 : 1;
        *work = (struct work){"fill", FILL, call->is_async ? NEVER : MAYBE, item * bytes_of(call->given.extent), ""};
    } else { /* how much of a prefetch's range moves is not known */
        *work = (struct work){call->role == PREFETCH ? "prefetch" : "copy", COPY, MAYBE, MISSING, ""};
        if (call->role == MEMCPY) describe_copy(call, work);
    }
    bool is_serialised = work->kind == KERNEL ? call->trace->kernels_block : work->kind != OTHER && call->trace->copies_block;
    if (is_serialised && work->blocks != ALWAYS) work->blocks = SERIALISED;
}
