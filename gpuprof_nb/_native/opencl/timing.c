/* Reading the times of finished commands, and letting their events go.
 * The launching thread does most of it, while the events are still in its cache. */
#include "tracer.h"

static const int64_t IDLE_NS = 500000000;

/* On the device's clock. */
struct stamps {
    int64_t queued, start, end;
    cl_int state;
};

static int64_t stamp(const struct driver *driver, cl_event event, cl_uint name) {
    cl_ulong time;
    return ASK(driver, GetEventProfilingInfo, event, name, time) && time <= INT64_MAX ? (int64_t)time : 0;
}

/* A runtime refuses the times of a command that is not complete, so the state seldom needs asking. */
static struct stamps stamps_of(const struct driver *driver, const struct pending *command) {
    cl_event event = command->timer;
    struct stamps stamps = {MISSING, MISSING, stamp(driver, event, CL_PROFILING_COMMAND_END), CL_COMPLETE};
    if (!stamps.end) {
        if (!ASK(driver, GetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS, stamps.state)) stamps.state = -1;
        if (stamps.state != CL_COMPLETE) return (struct stamps){MISSING, MISSING, FAILED, stamps.state};
        stamps.end = stamp(driver, event, CL_PROFILING_COMMAND_END);
    }
    stamps.start = command->is_instant ? stamps.end : stamp(driver, event, CL_PROFILING_COMMAND_START);
    if (!stamps.start || stamps.end < stamps.start) return (struct stamps){MISSING, MISSING, UNSTAMPED, CL_COMPLETE};
    if (command->after_ns != command->before_ns) stamps.queued = stamp(driver, event, CL_PROFILING_COMMAND_QUEUED);
    return stamps;
}

static bool begin_reading(struct queue *queue) {
    core_lock();
    bool is_free = !queue->is_being_read;
    queue->is_being_read = true;
    core_unlock();
    return is_free;
}

/* Holes are closed only when they are half of the list, so that a long list costs no more for each command. */
static void end_reading(struct queue *queue, bool has_holes) {
    core_lock();
    struct pending *all = &AT(queue->pending, struct pending, 0);
    size_t count = COUNT(queue->pending, struct pending), kept = 0;
    while (queue->first_pending < count && !all[queue->first_pending].timer) queue->first_pending++;
    if (has_holes || 2 * queue->first_pending >= count) {
        for (size_t at = queue->first_pending; at < count; at++)
            if (all[at].timer) all[kept++] = all[at];
        queue->pending.size = kept * sizeof *all;
        queue->first_pending = 0;
    }
    queue->is_being_read = false;
    core_unlock();
}

enum how { UP_TO_UNFINISHED, ALL };

/* The command to show as under way: the first that may be running, or else the oldest. */
struct oldest {
    struct pending command;
    bool is_running;
};

/* Reads a stretch of the list. Returns where to go on, or 0. */
static size_t read_some(struct queue *queue, size_t from, enum how how, struct oldest *oldest) {
    const struct driver *driver = queue->driver;
    struct pending commands[READ_AT_ONCE];
    struct stamps stamps[READ_AT_ONCE];
    core_lock();
    from = from > queue->first_pending ? from : queue->first_pending;
    size_t count = COUNT(queue->pending, struct pending) - from, done = 0, to_release = 0;
    count = count < READ_AT_ONCE ? count : READ_AT_ONCE;
    if (count) memcpy(commands, &AT(queue->pending, struct pending, from), count * sizeof *commands);
    core_unlock();

    for (; done < count; done++) {
        if (!commands[done].timer) continue;
        stamps[done] = stamps_of(driver, &commands[done]);
        if (stamps[done].state <= CL_COMPLETE) continue;
        /* GPU drivers may say "submitted" of a command until it is complete. */
        bool is_running = stamps[done].state <= (queue->is_on_cpu ? CL_RUNNING : CL_SUBMITTED);
        if (!oldest->command.timer || is_running > oldest->is_running) *oldest = (struct oldest){commands[done], is_running};
        if (how == UP_TO_UNFINISHED) break;
    }

    cl_event unheld[3 * READ_AT_ONCE];
    core_lock();
    for (size_t at = 0; at < done; at++) {
        struct pending *command = &commands[at];
        const struct stamps *own = &stamps[at];
        if (!command->timer || own->state > CL_COMPLETE) continue;
        if (own->start != MISSING && own->end > queue->last_end) queue->last_end = own->end;
        if (opencl_epoch == command->when)
            LOG(TIMINGS, command->id, queue->device, command->before_ns, command->after_ns, own->queued, own->start,
                own->end);
        AT(queue->pending, struct pending, from + at).timer = NULL;
        /* Kept for good: PoCL's fences go on pointing at a command that has failed. */
        if (own->state < CL_COMPLETE && command->fences[0]) continue;
        if (!command->is_users || end_timer(command->timer, &command->fences[1])) unheld[to_release++] = command->timer;
        for (size_t side = 0; side < 2; side++)
            if (command->fences[side]) unheld[to_release++] = command->fences[side];
    }
    core_unlock();
    for (size_t at = 0; at < to_release; at++) driver->ReleaseEvent(unheld[at]);
    return done == READ_AT_ONCE ? from + done : 0;
}

/* No further than the commands that are there now: a busy thread must not keep this going. */
static struct oldest read_times(struct queue *queue, enum how how) {
    struct oldest oldest = {0};
    core_lock();
    size_t end = COUNT(queue->pending, struct pending);
    core_unlock();
    for (size_t at = 0; (at = read_some(queue, at, how, &oldest)) && at < end;) continue;
    end_reading(queue, how != UP_TO_UNFINISHED);
    return oldest;
}

void read_oldest_times(struct queue *queue) {
    if (begin_reading(queue)) read_times(queue, UP_TO_UNFINISHED);
}

void read_all_times(struct queue *queue) {
    if (!begin_reading(queue)) return;
    struct oldest oldest = read_times(queue, queue->is_unordered ? ALL : UP_TO_UNFINISHED);
    int64_t now = now_ns();
    core_lock();
    if (oldest.command.when == opencl_epoch)
        LOG(UNFINISHED, oldest.command.site, oldest.command.before_ns, queue->is_unordered ? 0 : queue->last_end,
            oldest.is_running);
    /* A shadow keeps the context alive, also after the user has dropped the queue. */
    bool is_dropped = queue->is_released && now - queue->last_used_ns > IDLE_NS;
    core_unlock();
    if (is_dropped) drop_shadow(queue);
}

void read_last_times(struct queue *queue) {
    while (!begin_reading(queue)) sleep_ms(1);
    read_times(queue, ALL);
    drop_shadow(queue);
}
