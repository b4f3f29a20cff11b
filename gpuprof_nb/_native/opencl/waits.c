/* The calls in which the host waits for the device. */
#include <stdlib.h>

#include "tracer.h"

/* Status polls by one thread from one line, with no work and no other traced call between them, are one wait. */
struct polls {
    int64_t site, start_ns, end_ns, cpu_ns;
    size_t outstanding;
    struct map events;
};
enum { ID, HAS_ENDED };
enum { LEAST_WORK_NS = 1000000 };

static struct host_wait *under_way;
static struct map polls_by_thread;

void list_wait(struct host_wait *wait) {
    wait->next = under_way;
    under_way = wait;
}

void unlist_wait(struct host_wait *wait) {
    struct host_wait **link = &under_way;
    while (*link && *link != wait) link = &(*link)->next;
    if (*link) *link = wait->next;
}

void log_waits_under_way(void) {
    for (const struct host_wait *wait = under_way; wait; wait = wait->next) {
        const struct queue *queue = wait->queue;
        LOG(UNFINISHED, wait->site, wait->since_ns, 0, true);
        /* A blocking command has no record until it returns, but the device may be at work on it. */
        if (queue && (queue->is_unordered || !queue->pending.size))
            LOG(UNFINISHED, wait->command_site, wait->since_ns, queue->is_unordered ? 0 : queue->last_end, true);
    }
}

void log_wait(int64_t site, int64_t start_ns, int64_t end_ns, const int64_t *awaited, size_t count) {
    int64_t id = LOG_WITH_ID(WAITS, site, start_ns, end_ns);
    for (size_t at = 0; at < count; at++)
        if (awaited[at] != MISSING) LOG(DEPENDENCIES, id, awaited[at]);
}

void end_polls_of(int64_t thread) {
    struct entry *entry = map_find(&polls_by_thread, (void *)(uintptr_t)thread);
    if (!entry) return;
    struct polls *polls = entry->pointer;
    struct vector ended = {0};
    map_remove(&polls_by_thread, entry);
    for (const struct entry *one = polls->events.slots; one && one < polls->events.slots + polls->events.capacity; one++)
        if (one->key && one->numbers[HAS_ENDED]) ADD(ended, one->numbers[ID]);
    log_wait(polls->site, polls->start_ns, polls->end_ns, (void *)ended.bytes, COUNT(ended, int64_t));
    vector_free(&ended);
    map_free(&polls->events);
    free(polls);
}

void end_all_polls(void) {
    for (size_t at = 0; polls_by_thread.count; at = (at + 1) % polls_by_thread.capacity)
        end_polls_of((int64_t)(uintptr_t)polls_by_thread.slots[at].key);
}

void forget_waits(void) {
    end_all_polls();
    under_way = NULL;
}

static struct polls *polls_at(int64_t thread, int64_t site, int64_t start_ns, int64_t cpu_ns) {
    struct entry *entry = map_find(&polls_by_thread, (void *)(uintptr_t)thread);
    struct polls *polls = entry ? entry->pointer : NULL;
    if (polls && polls->site == site && cpu_ns - polls->cpu_ns < LEAST_WORK_NS) return polls;
    end_polls_of(thread);
    polls = malloc(sizeof *polls);
    if (polls && (entry = map_put(&polls_by_thread, (void *)(uintptr_t)thread))) {
        *polls = (struct polls){.site = site, .start_ns = start_ns};
        return entry->pointer = polls;
    }
    free(polls);
    return NULL;
}

void note_poll(cl_event event, int64_t start_ns, bool has_ended) {
    int64_t when = opencl_epoch, end_ns = now_ns(), thread = this_thread(), site = site_here(when, 0);
    int64_t cpu_ns = thread_cpu_ns(this_system_id());
    core_lock();
    struct polls *polls = opencl_epoch == when && IS_TRACING(when) ? polls_at(thread, site, start_ns, cpu_ns) : NULL;
    if (polls) {
        struct entry *entry = map_find(&polls->events, event);
        polls->outstanding -= entry && !entry->numbers[HAS_ENDED];
        if ((entry = map_put(&polls->events, event))) {
            *entry = (struct entry){event, NULL, {[ID] = id_of(event), [HAS_ENDED] = has_ended}};
            polls->outstanding += !has_ended;
        }
        polls->end_ns = end_ns;
        polls->cpu_ns = cpu_ns;
        if (!polls->outstanding) end_polls_of(thread);
    }
    core_unlock();
}

static void end_wait(int64_t when, struct host_wait *wait, struct vector *awaited) {
    int64_t end_ns = now_ns();
    core_lock();
    unlist_wait(wait);
    if (opencl_epoch == when) {
        end_polls_of(this_thread());
        log_wait(wait->site, wait->since_ns, end_ns, (void *)awaited->bytes, COUNT(*awaited, int64_t));
    }
    core_unlock();
    vector_free(awaited);
}

cl_int on_Finish(cl_command_queue handle) {
    const struct driver *driver = driver_of(handle);
    int64_t when = opencl_epoch;
    if (!IS_TRACING(when)) return driver->Finish(handle);
    struct host_wait wait = {.site = site_here(when, 0), .since_ns = now_ns()};
    struct vector awaited = {0};
    core_lock();
    /* It covers what was enqueued before it began, not what other threads add meanwhile. */
    struct queue *queue = find_queue(handle);
    if (queue && queue->epoch == when) {
        vector_add(&awaited, queue->tail.bytes, queue->tail.size);
        if (queue->is_unordered) queue->tail.size = 0;
    }
    if (opencl_epoch == when) list_wait(&wait);
    core_unlock();
    cl_int status = driver->Finish(handle);
    end_wait(when, &wait, &awaited);
    return status;
}

cl_int on_WaitForEvents(cl_uint count, const cl_event *events) {
    const struct driver *driver = driver_of(count && events ? events[0] : NULL);
    int64_t when = opencl_epoch;
    if (!IS_TRACING(when) || !events) return driver->WaitForEvents(count, events);
    struct host_wait wait = {.site = site_here(when, 0), .since_ns = now_ns()};
    struct vector awaited = {0};
    core_lock();
    /* pyopencl waits once more for a host copy when its event is dropped. */
    bool is_logged = !mark_awaited(count, events) && opencl_epoch == when;
    for (cl_uint at = 0; is_logged && at < count; at++) ADD(awaited, (int64_t){id_of(events[at])});
    if (is_logged) list_wait(&wait);
    core_unlock();
    cl_int status = driver->WaitForEvents(count, events);
    if (is_logged) end_wait(when, &wait, &awaited);
    return status;
}
