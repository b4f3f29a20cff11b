/* The user's devices and streams, found at their first use, and the turns that threads take on them. */
#include <stdlib.h>

#include "tracer.h"

enum { NUMBER, FOLLOWS_NULL };
enum { OUT_OF_MEMORY = 2, INVALID_HANDLE = 400, SPIN_NS = 20000 };

/* Needs the lock. */
static struct gpu *gpu_at(struct trace *trace, int ordinal) {
    struct gpu *gpu = trace->newest_gpu;
    while (gpu && gpu->ordinal != ordinal) gpu = gpu->earlier;
    if (gpu && (!gpu->is_gone || trace->has_stopped)) return gpu;
    if (!(gpu = calloc(1, sizeof *gpu))) return NULL;
    gpu->earlier = trace->newest_gpu;
    gpu->ordinal = ordinal;
    gpu->is_gone = trace->has_stopped;
    gpu->pool.id = trace->resets * MOST_DEVICES + ordinal;
    return trace->newest_gpu = gpu;
}

int hip_current_gpu(struct trace *trace, struct gpu **gpu) {
    int ordinal = 0, status = trace->device_count == 1 ? 0 : trace->hip.hipGetDevice(&ordinal);
    if (status) return status;
    core_lock();
    *gpu = gpu_at(trace, ordinal);
    core_unlock();
    return *gpu ? 0 : OUT_OF_MEMORY;
}

/* Needs the lock. With a `gpu`, it adds a stream that is not known. */
static bool look_up(struct trace *trace, struct map *map, const void *key, struct gpu *gpu, struct hip_queue *queue) {
    struct entry *entry = map_find(map, key);
    if (!entry || ((struct gpu *)entry->pointer)->is_gone) {
        if (!gpu || !(entry = map_put(map, key))) return false;
        *entry = (struct entry){key, gpu, {[NUMBER] = ++trace->queues, [FOLLOWS_NULL] = queue->follows_null}};
    }
    *queue = (struct hip_queue){entry->pointer, queue->stream, entry->numbers[NUMBER], entry->numbers[FOLLOWS_NULL]};
    return true;
}

static int find_by_handle(struct trace *trace, struct hip_queue *queue) {
    core_lock();
    bool is_known = look_up(trace, &trace->streams, queue->stream, NULL, queue);
    core_unlock();
    if (is_known) return 0;
    unsigned flags = 0;
    int ordinal = trace->hip.hipGetStreamDeviceId(queue->stream);
    int status = ordinal < 0 ? INVALID_HANDLE : trace->hip.hipStreamGetFlags(queue->stream, &flags);
    if (status) return status;
    queue->follows_null = !(flags & NON_BLOCKING);
    core_lock();
    is_known = look_up(trace, &trace->streams, queue->stream, gpu_at(trace, ordinal), queue);
    core_unlock();
    return is_known ? 0 : OUT_OF_MEMORY;
}

int hip_find_queue(struct trace *trace, void *stream, struct hip_queue *queue) {
    /* The null stream cannot be captured, and asking about it fails while another one is. */
    if ((uintptr_t)stream <= LEGACY_STREAM) return hip_current_gpu(trace, &queue->gpu);
    int capture = 0, status = trace->hip.hipStreamIsCapturing(stream, &capture);
    if (status || capture) return status;
    queue->stream = stream;
    if ((uintptr_t)stream != PER_THREAD_STREAM) return find_by_handle(trace, queue);
    struct gpu *gpu;
    if ((status = hip_current_gpu(trace, &gpu))) return status;
    queue->follows_null = true;
    core_lock();
    bool is_known = look_up(trace, &gpu->own_streams, (void *)(uintptr_t)this_thread(), gpu, queue);
    core_unlock();
    return is_known ? 0 : OUT_OF_MEMORY;
}

/* HIP may give its handle to the next stream. */
void hip_forget_stream(struct trace *trace, void *stream) {
    core_lock();
    struct entry *entry = map_find(&trace->streams, stream);
    if (entry) {
        const struct gpu *gpu = entry->pointer;
        hip_log(trace, &(struct call_row){.role = DESTROY_STREAM, .gpu = gpu->pool.id, .queue = entry->numbers[NUMBER]});
        map_remove(&trace->streams, entry);
    }
    core_unlock();
}

void hip_list(struct hip_call *call) {
    struct hip_call **link = &call->trace->under_way;
    while (*link && *link != call) link = &(*link)->next;
    *link = call;
    call->is_listed = true;
}

void hip_unlist(struct hip_call *call) {
    struct hip_call **link = &call->trace->under_way;
    while (*link && *link != call) link = &(*link)->next;
    if (*link) *link = call->next;
    call->is_listed = false;
}

/* A device's null stream and its blocking streams wait for each other's work too. */
static bool is_in_the_way(const struct hip_call *other, const struct hip_call *call) {
    const struct hip_queue *one = &call->queue, *its = &other->queue;
    return other != call && other->wants_turn && one->gpu == its->gpu &&
           (one->number == its->number || (!one->number && its->follows_null) || (!its->number && one->follows_null));
}

/* Needs the lock. A call that does not block is not made to wait for one that does. */
static bool must_wait(const struct hip_call *call) {
    bool is_earlier = true, waits = false;
    for (const struct hip_call *other = call->trace->under_way; other; other = other->next) {
        is_earlier &= other != call;
        if (!is_in_the_way(other, call)) continue;
        if (other->has_turn && (other->is_overdue || (other->may_block && !call->may_block))) return false;
        waits |= is_earlier || other->has_turn;
    }
    return waits;
}

/* A pair of events must have only its own command between them. A thread waits only briefly for that, since the one
 * ahead may be blocked in HIP on something that this one has yet to do. Then it cuts in, and neither is timed. */
void hip_take_turn(struct hip_call *call) {
    int64_t since_ns = 0, waited_ns = 0;
    core_lock();
    call->wants_turn = true;
    hip_list(call);
    while (must_wait(call) && waited_ns < call->trace->settings.patience_ns) {
        core_unlock();
        if (!since_ns) since_ns = now_ns();
        if (waited_ns > SPIN_NS) sleep_ns(SPIN_NS);
        waited_ns = now_ns() - since_ns;
        core_lock();
    }
    for (struct hip_call *other = call->trace->under_way; other; other = other->next)
        if (other->has_turn && is_in_the_way(other, call)) {
            other->is_overdue |= waited_ns >= call->trace->settings.patience_ns;
            other->is_mixed = call->is_mixed = true;
        }
    call->has_turn = true;
    core_unlock();
}
