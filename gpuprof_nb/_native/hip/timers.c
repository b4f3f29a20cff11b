/* The events around commands: each device's pool of them, and reading them once they have passed.
 *
 * HIP gives only the time between two events, as 24 bits of milliseconds. So each command's start is measured from the
 * one before, and each device keeps the newest as its anchor. */
#include <stdlib.h>

#include "tracer.h"

enum { TIMERS_A_BATCH = 32, NO_SYSTEM_FENCE_FROM = 506 };

struct pending {
    struct gpu *gpu;
    int64_t queue, number, running_ns;
    struct timer timer;
};

static void destroy(const struct runtime *hip, struct timer timer) {
    if (timer.first) hip->hipEventDestroy(timer.first);
    if (timer.second) hip->hipEventDestroy(timer.second);
}

/* Events belong to the current device. Without the flag, each record writes the GPU's caches back and empties them. */
static int create(const struct trace *trace, const struct gpu *gpu, struct timer *timers, int64_t *count) {
    const struct runtime *hip = &trace->hip;
    unsigned flags = trace->version >= NO_SYSTEM_FENCE_FROM ? NO_SYSTEM_FENCE : 0;
    int current = gpu->ordinal, status = trace->device_count == 1 ? 0 : hip->hipGetDevice(&current);
    if (!status && current != gpu->ordinal) status = hip->hipSetDevice(gpu->ordinal);
    int64_t made = 0;
    while (!status && made < *count) {
        struct timer timer = {0};
        if ((status = hip->hipEventCreateWithFlags(&timer.first, flags))) break;
        if ((status = hip->hipEventCreateWithFlags(&timer.second, flags)))
            hip->hipEventDestroy(timer.first);
        else
            timers[made++] = timer;
    }
    if (current != gpu->ordinal) hip->hipSetDevice(current);
    *count = made;
    return status;
}

/* Needs the lock. If it is not taken back, the caller destroys it. */
static bool take_back(struct gpu *gpu, struct timer timer) {
    bool is_kept = !gpu->is_gone && ADD(gpu->timers, timer);
    gpu->pool.released += timer.was_used;
    gpu->pool.size -= !is_kept;
    return is_kept;
}

static void grow(struct hip_call *call, int64_t wanted) {
    struct gpu *gpu = call->queue.gpu;
    struct timer timers[TIMERS_A_BATCH];
    int64_t count = wanted;
    int status = create(call->trace, gpu, timers, &count);
    if (!count) call->time = (struct time_row){.why_untimed = NO_EVENTS, .status = status};
    if (count) call->timer = timers[count - 1];
    core_lock();
    gpu->pool.size -= wanted - count;
    gpu->pool.batches++;
    int64_t kept = 0;
    while (kept < count - 1 && take_back(gpu, timers[kept])) kept++;
    core_unlock();
    while (kept < count - 1) destroy(&call->trace->hip, timers[kept++]);
}

void hip_take_timer(struct hip_call *call) {
    struct gpu *gpu = call->queue.gpu;
    int64_t wanted = 0;
    core_lock();
    if (gpu->is_gone) {
        call->time.why_untimed = CUT_SHORT;
    } else if (gpu->timers.size) {
        gpu->timers.size -= sizeof(struct timer);
        call->timer = AT(gpu->timers, struct timer, COUNT(gpu->timers, struct timer));
        gpu->pool.reused += call->timer.was_used;
    } else {
        wanted = call->trace->settings.most_timers - gpu->pool.size;
        gpu->pool.size += wanted = wanted < TIMERS_A_BATCH ? wanted : TIMERS_A_BATCH;
        if (!wanted) call->time.why_untimed = TOO_MANY;
    }
    core_unlock();
    if (wanted) grow(call, wanted);
    call->timer.was_used = true;
}

static void *destroy_timer_of(void *argument) {
    const struct hip_call *call = argument;
    destroy(&call->trace->hip, call->timer);
    return NULL;
}

void hip_return_timer(struct hip_call *call) {
    if (!call->timer.first) return;
    core_lock();
    bool is_kept = take_back(call->queue.gpu, call->timer);
    core_unlock();
    if (!is_kept) hip_aside(destroy_timer_of, call);
}

void hip_await_times(struct hip_call *call) {
    struct pending command = {call->queue.gpu, call->queue.number, call->row.handle, 0, call->timer};
    struct time_row *time = &call->time;
    if (!time->why_untimed && call->is_mixed) time->why_untimed = MIXED;
    if (!time->why_untimed && (command.gpu->is_gone || !ADD(call->trace->unread, command))) time->why_untimed = CUT_SHORT;
    time->number = command.number;
    if (time->why_untimed)
        ADD(call->trace->tables[TIME_ROWS], *time);
    else
        call->timer = (struct timer){0};
}

static int by_queue(const void *first, const void *second) {
    const struct pending *one = first, *other = second;
    int64_t difference = one->gpu->pool.id - other->gpu->pool.id;
    if (!difference) difference = one->queue != other->queue ? one->queue - other->queue : one->number - other->number;
    return (difference > 0) - (difference < 0);
}

static int64_t rounded(double number) { return (int64_t)(number < 0 ? number - 0.5 : number + 0.5); }

/* This is how events are polled too. `hipEventQuery` would invalidate a capture on any thread, and reads the event's
 * stream even if that has been destroyed. On success, the command's timer and the anchor change places. */
static int read_one(const struct runtime *hip, struct pending *command, struct time_row *time) {
    struct gpu *gpu = command->gpu;
    struct timer timer = command->timer;
    float length_ms, hop_ms = 0;
    int status = hip->hipEventElapsedTime(&length_ms, timer.first, timer.second);
    if (!status && gpu->anchor.first) status = hip->hipEventElapsedTime(&hop_ms, gpu->anchor.first, timer.first);
    if (status) return status;
    time->start = rounded(gpu->anchor_ns += 1e6 * hop_ms);
    time->end = time->start + (length_ms > 0 ? rounded(1e6 * length_ms) : 0);
    command->timer = gpu->anchor;
    gpu->anchor = timer;
    return 0;
}

/* One queue after another, so that most hops are short. What has no times yet stays pending. */
static void read_pending(struct trace *trace, struct vector *times, struct vector *spent) {
    struct pending *all = (void *)trace->pending.bytes, unfinished = {0};
    size_t count = COUNT(trace->pending, struct pending), kept = 0, sorted = 1;
    int64_t asked_ns = now_ns();
    while (sorted < count && by_queue(&all[sorted - 1], &all[sorted]) < 0) sorted++;
    if (sorted < count) qsort(all, count, sizeof *all, by_queue);
    for (size_t at = 0; at < count; at++) {
        struct pending command = all[at];
        struct time_row time = {.number = command.number, .running_ns = command.running_ns};
        bool is_behind = command.gpu == unfinished.gpu && command.queue == unfinished.queue;
        int status = is_behind ? NOT_READY : read_one(&trace->hip, &command, &time);
        if (status == NOT_READY) unfinished = command;
        if (status == NOT_READY && !command.gpu->is_gone) {
            command.running_ns = is_behind ? command.running_ns : asked_ns;
            all[kept++] = command;
            continue;
        }
        time.status = status;
        time.why_untimed = !status ? TIMED : status == NOT_READY ? CUT_SHORT : UNREADABLE;
        ADD(*times, time);
        if (command.timer.first && !ADD(*spent, command)) destroy(&trace->hip, command.timer);
    }
    trace->pending.size = kept * sizeof *all;
}

static void destroy_pool(const struct runtime *hip, struct gpu *gpu) {
    core_lock();
    struct vector timers = gpu->timers;
    gpu->timers = (struct vector){0};
    core_unlock();
    for (size_t at = 0; at < COUNT(timers, struct timer); at++) destroy(hip, AT(timers, struct timer, at));
    destroy(hip, gpu->anchor);
    gpu->anchor = (struct timer){0};
    vector_free(&timers);
}

void *hip_read_times(void *argument) {
    struct trace *trace = argument;
    struct vector times = {0}, spent = {0}, gone = {0};
    for (core_lock(); trace->is_being_read; core_lock()) {
        core_unlock();
        sleep_ms(1);
    }
    trace->is_being_read = true;
    if (vector_add(&trace->pending, trace->unread.bytes, trace->unread.size)) trace->unread.size = 0;
    /* Not those that go meanwhile, whose commands may still need their anchor. */
    for (struct gpu *gpu = trace->newest_gpu; gpu; gpu = gpu->earlier)
        if (gpu->is_gone) ADD(gone, gpu);
    core_unlock();

    read_pending(trace, &times, &spent);
    struct pending *all = (void *)spent.bytes;
    size_t unwanted = 0;
    core_lock();
    vector_add(&trace->tables[TIME_ROWS], times.bytes, times.size);
    for (size_t at = 0; at < COUNT(spent, struct pending); at++)
        if (!take_back(all[at].gpu, all[at].timer)) all[unwanted++] = all[at];
    core_unlock();
    for (size_t at = 0; at < unwanted; at++) destroy(&trace->hip, all[at].timer);
    for (size_t at = 0; at < COUNT(gone, struct gpu *); at++) destroy_pool(&trace->hip, AT(gone, struct gpu *, at));

    core_lock();
    trace->is_being_read = false;
    core_unlock();
    vector_free(&times);
    vector_free(&spent);
    vector_free(&gone);
    return NULL;
}
