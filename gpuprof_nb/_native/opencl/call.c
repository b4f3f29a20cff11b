#include "call.h"

#include <stdlib.h>

enum { SAMPLE_PERIOD_NS = 50000, LONGEST_TURN_NS = 500000000, SIDES = 256 };

static bool is_instant(const struct call *call) { return call->role >= INSTANT; }

static int64_t command_site(const struct call *call, int64_t thread, int64_t stack) {
    const struct queue *queue = call->traced;
    int64_t flags = queue->is_unordered | !queue->has_profiling << 1; /* as `log_decoder.py` reads them */
    struct site site = {thread, stack, call->kind, queue->device, call->queue_number, flags, 0, 0, {0}, {0}};
    site.dimensions = call->global && call->dimensions <= 3 ? call->dimensions : 0;
    site.has_local = call->local != NULL;
    for (int64_t at = 0; at < site.dimensions; at++) {
        site.global[at] = (int64_t)call->global[at];
        site.local[at] = call->local ? (int64_t)call->local[at] : 0;
    }
    return site_number(call->when, &site, call->name, call->driver, call->kernel);
}

/* The command goes to the shadow, after a fence. It must not block, or the second fence would come too late. */
static void divert(struct call *call) {
    bool is_short = call->count < sizeof call->few / sizeof *call->few;
    call->list = is_short ? call->few : malloc(((size_t)call->count + 1) * sizeof(cl_event));
    if (!call->list || !(call->fence = fence_before(call->traced, call->shadow))) return;
    if (call->count) memcpy(call->list, call->after, call->count * sizeof(cl_event));
    call->list[call->count++] = call->fence;
    call->after = call->list;
    call->queue = call->shadow.queue;
    call->blocks = false;
}

/* As tracing starts or stops, one thread's call may be passed on while another's is diverted. Between the fences
 * the two commands would run at once, so the later call waits. Not for long: the earlier may be a blocking one,
 * whose command is in the queue by then. False if the epoch has changed. */
static bool take_side(struct call *call, bool diverts) {
    static _Atomic int under_way[SIDES][2];
    _Atomic int *both = under_way[mix(0, (uintptr_t)call->queue) % SIDES];
    ++*(call->side = &both[diverts]);
    while (both[!diverts] && opencl_epoch == call->when && now_ns() < epoch_began_ns + LONGEST_TURN_NS) sleep_ms(0);
    return opencl_epoch == call->when;
}

static void leave_side(struct call *call) {
    if (call->side) --*call->side;
    call->side = NULL;
}

/* False if the epoch has changed. */
static bool choose_way(struct call *call) {
    call->when = opencl_epoch;
    if (!IS_TRACING(call->when)) return take_side(call, false);
    if (!call->driver->is_hooked || (call->count && !call->after)) return true;
    call->traced = enter_queue(call->driver, call->queue, call->when, &call->queue_number);
    if (!call->traced) return opencl_epoch == call->when;
    if (call->traced->has_profiling || !find_shadow(call->traced, &call->shadow) || take_side(call, true)) return true;
    core_lock();
    leave_queue(call->traced);
    core_unlock();
    call->traced = NULL;
    call->shadow = (struct shadow){0};
    return false;
}

void begin_call(struct call *call) {
    call->driver = driver_of(call->queue);
    if (opencl_finishers) note_use(call->queue);
    while (!choose_way(call)) leave_side(call);
    if (!call->traced) return;
    call->asked.blocks = call->blocks;
    call->asked.count = call->count;
    call->asked.after = call->after;
    call->asked.event = call->event;
    if (!call->event) call->event = &call->own_event;
    call->before_ns = now_ns();
    if (call->blocks) {
        call->wait = (struct host_wait){NULL, site_here(call->when, 0), call->before_ns, call->traced,
                                   command_site(call, this_thread(), core_stack())};
        core_lock();
        if (opencl_epoch == call->when) list_wait(&call->wait);
        core_unlock();
    }
    if (call->shadow.queue && !call->count == !call->after && !is_instant(call)) divert(call);
}

/* A command that does no work stays on the user's queue. A marker on the shadow tells when it completed. */
static cl_event echo(const struct call *call, cl_event event) {
    const struct driver *driver = call->driver;
    cl_event marker;
    if (driver->EnqueueMarkerWithWaitList(call->shadow.queue, 1, &event, &marker)) return NULL;
    driver->Flush(call->queue);
    driver->Flush(call->shadow.queue);
    return marker;
}

/* Needs the lock. An in-order queue's own order is left to the analyses. */
static void log_order(const struct call *call, int64_t id) {
    struct queue *queue = call->traced;
    for (cl_uint at = 0; at < call->asked.count; at++) {
        int64_t earlier = id_of(call->asked.after[at]);
        if (earlier != MISSING) LOG(DEPENDENCIES, id, earlier);
    }
    bool follows_all = !queue->is_unordered || (call->role >= MARKER && !call->asked.count);
    if (queue->is_unordered && queue->barrier != MISSING) LOG(DEPENDENCIES, id, queue->barrier);
    for (size_t at = 0; queue->is_unordered && follows_all && at < COUNT(queue->tail, int64_t); at++)
        LOG(DEPENDENCIES, id, AT(queue->tail, int64_t, at));
    if (follows_all) queue->tail.size = 0;
    if (call->role == BARRIER) queue->barrier = id;
    ADD(queue->tail, id);
}

/* Needs the lock. Returns whether the timer is now in the queue's care. */
static bool log_command(const struct call *call, struct pending *command, int64_t bytes, int64_t region) {
    struct queue *queue = call->traced;
    command->id = LOG_WITH_ID(COMMANDS, command->site, command->before_ns, bytes, region);
    if (command->id == MISSING) return false;
    log_order(call, command->id);
    queue->last_used_ns = command->before_ns;
    activate(queue);
    if (command->timer && ADD(queue->pending, *command)) return true;
    LOG(TIMINGS, command->id, queue->device, command->before_ns, command->after_ns, MISSING, MISSING, NO_TIMER);
    return false;
}

static cl_int record(struct call *call, int64_t bytes) {
    const struct driver *driver = call->driver;
    struct queue *queue = call->traced;
    cl_event event = *call->event, fence = call->fence ? fence_after(queue, call->shadow, event) : NULL;
    leave_side(call);
    struct pending command = {.id = MISSING, .when = call->when, .before_ns = call->before_ns, .is_instant = is_instant(call)};
    if (queue->has_profiling || call->fence)
        command.timer = event;
    else if (call->shadow.queue && command.is_instant && event)
        command.timer = echo(call, event);
    command.is_users = call->asked.event && command.timer == event;
    command.fences[0] = call->fence;
    command.fences[1] = command.is_users ? NULL : fence;
    /* The clock is fitted to a few commands, for which it is read a second time. */
    bool is_sample = command.before_ns - atomic_load_explicit(&queue->sampled_ns, memory_order_relaxed) > SAMPLE_PERIOD_NS;
    command.after_ns = is_sample ? queue->sampled_ns = now_ns() : command.before_ns;
    cl_int status = call->asked.blocks && call->fence ? driver->WaitForEvents(1, &event) : CL_SUCCESS;
    int64_t end_ns = call->asked.blocks ? now_ns() : 0, thread = this_thread();
    char *python = python_thread();
    int64_t region = region_of(python);
    command.site = command_site(call, thread, stack_of(python));

    core_lock();
    bool is_held = false, is_current = opencl_epoch == call->when;
    if (is_current) end_polls_of(thread);
    if (is_current) is_held = log_command(call, &command, bytes, region);
    if (is_current && call->asked.blocks) log_wait(call->wait.site, call->before_ns, end_ns, &command.id, 1);
    int64_t flags = (is_held && command.is_users ? IS_TIMER : 0) | (call->role == HOST_COPY ? IS_HOST_COPY : 0) |
                    (call->asked.blocks ? IS_AWAITED : 0) | (queue->references ? IS_PROMOTED : 0);
    bool is_known = call->asked.event && know_event(event, command.id, flags, fence);
    if (call->asked.blocks) unlist_wait(&call->wait);
    bool is_due = is_held && ++queue->launches % READ_AT_ONCE == 0;
    if (!is_due) leave_queue(queue);
    core_unlock();

    if (is_held) call->fence = NULL;
    if (fence && !is_known && !is_held) driver->ReleaseEvent(fence);
    if (command.timer && command.timer != event && !is_held) driver->ReleaseEvent(command.timer);
    if (event && !call->asked.event && !(is_held && command.timer == event)) driver->ReleaseEvent(event);
    if (is_due) {
        read_oldest_times(queue);
        core_lock();
        leave_queue(queue);
        core_unlock();
    }
    return status;
}

cl_int end_call(struct call *call, cl_int status, int64_t bytes) {
    if (!call->traced || status) leave_side(call);
    if (!call->traced) return status;
    if (status) {
        core_lock();
        unlist_wait(&call->wait);
        leave_queue(call->traced);
        core_unlock();
    } else {
        status = record(call, bytes);
    }
    if (call->fence) call->driver->ReleaseEvent(call->fence);
    if (call->list && call->list != call->few) free(call->list);
    return status;
}
