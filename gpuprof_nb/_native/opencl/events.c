/* The user gets the command's own event. Where it is from a promoted queue or a shadow, it hides that. */
#include "tracer.h"

/* An entry's pointer is the fence of a shadow's command. It is on the user's queue, and keeps that alive. */
static struct map events;
enum { ID, REFERENCES, FLAGS };

bool know_event(cl_event event, int64_t id, int64_t flags, cl_event fence) {
    struct entry *entry = map_put(&events, event);
    if (entry) *entry = (struct entry){event, fence, {[ID] = id, [REFERENCES] = 1, [FLAGS] = flags}};
    return entry;
}

int64_t id_of(cl_event event) {
    const struct entry *entry = map_find(&events, event);
    return entry ? entry->numbers[ID] : MISSING;
}

bool mark_awaited(cl_uint count, const cl_event *awaited) {
    bool is_repeat = true;
    for (cl_uint at = 0; at < count; at++) {
        struct entry *entry = map_find(&events, awaited[at]);
        is_repeat &= entry && entry->numbers[FLAGS] & IS_AWAITED && entry->numbers[FLAGS] & IS_HOST_COPY;
        if (entry) entry->numbers[FLAGS] |= IS_AWAITED;
    }
    return is_repeat;
}

bool end_timer(cl_event event, cl_event *fence) {
    struct entry *entry = map_find(&events, event);
    if (!entry) return false;
    entry->numbers[FLAGS] &= ~IS_TIMER;
    if (entry->numbers[REFERENCES]) return false;
    *fence = entry->pointer;
    map_remove(&events, entry);
    return true;
}

cl_int on_RetainEvent(cl_event event) {
    core_lock();
    struct entry *entry = map_find(&events, event);
    /* In a callback, an event can be retained after its last release, which we may still be putting off. */
    bool is_put_off = entry && !entry->numbers[REFERENCES]++;
    core_unlock();
    return is_put_off ? CL_SUCCESS : driver_of(event)->RetainEvent(event);
}

cl_int on_ReleaseEvent(cl_event event) {
    const struct driver *driver = driver_of(event);
    cl_event fence = NULL;
    bool is_put_off = false;
    core_lock();
    struct entry *entry = map_find(&events, event);
    if (entry && !--entry->numbers[REFERENCES] && !(is_put_off = entry->numbers[FLAGS] & IS_TIMER)) {
        fence = entry->pointer;
        map_remove(&events, entry);
    }
    core_unlock();
    if (fence) driver->ReleaseEvent(fence);
    return is_put_off ? CL_SUCCESS : driver->ReleaseEvent(event);
}

/* All 0 for an event that was not traced. */
static struct entry entry_of(cl_event event) {
    core_lock();
    const struct entry *found = map_find(&events, event);
    struct entry entry = found ? *found : (struct entry){0};
    core_unlock();
    return entry;
}

cl_int on_GetEventInfo(cl_event event, QUESTION) {
    const struct driver *driver = driver_of(event);
    bool is_poll = name == CL_EVENT_COMMAND_EXECUTION_STATUS && answer && IS_TRACING(opencl_epoch);
    int64_t start_ns = is_poll ? now_ns() : 0;
    cl_event fence = name == CL_EVENT_COMMAND_QUEUE ? entry_of(event).pointer : NULL;
    cl_int status = driver->GetEventInfo(fence ? fence : event, name, room, answer, size);
    if (is_poll && !status) note_poll(event, start_ns, *(cl_int *)answer <= CL_COMPLETE);
    return status;
}

cl_int on_GetEventProfilingInfo(cl_event event, QUESTION) {
    const struct driver *driver = driver_of(event);
    cl_command_queue queue;
    struct entry known = entry_of(event);
    if (known.pointer || known.numbers[FLAGS] & IS_PROMOTED ||
        (!known.key && ASK(driver, GetEventInfo, event, CL_EVENT_COMMAND_QUEUE, queue) && is_promoted(queue)))
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    return driver->GetEventProfilingInfo(event, name, room, answer, size);
}
