/* Profiling cannot be switched on for a queue that exists. Its commands run on a second queue instead,
 * and fences on the user's queue keep each in its place, also among commands that we do not see. */
#include "tracer.h"

static void release(const struct driver *driver, struct shadow shadow) {
    if (shadow.queue) driver->ReleaseCommandQueue(shadow.queue);
    if (shadow.scratch) driver->ReleaseMemObject(shadow.scratch);
}

static struct shadow make(const struct queue *queue) {
    const struct driver *driver = queue->driver;
    struct shadow shadow = {0};
    cl_context context = queue->context;
    cl_int error;
    if (!driver->EnqueueBarrierWithWaitList || !driver->EnqueueMarkerWithWaitList || !driver->EnqueueFillBuffer)
        return shadow;
    if (queue->is_unordered && !(shadow.scratch = driver->CreateBuffer(context, CL_MEM_READ_WRITE, 1, NULL, &error)))
        return shadow;
    cl_bitfield order = queue->is_unordered ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0;
    shadow.queue = driver->CreateCommandQueue(context, queue->device_id, CL_QUEUE_PROFILING_ENABLE | order, &error);
    return shadow;
}

bool find_shadow(struct queue *queue, struct shadow *shadow) {
    core_lock();
    *shadow = queue->shadow;
    core_unlock();
    if (shadow->queue) return true;
    struct shadow made = make(queue);
    core_lock();
    bool is_kept = made.queue && !queue->shadow.queue;
    if (is_kept) queue->shadow = made;
    activate(queue);
    *shadow = queue->shadow;
    core_unlock();
    if (!is_kept) release(queue->driver, made);
    return shadow->queue;
}

/* Some runtimes block in the release of a queue until its work is done, which may be never. */
void drop_shadow(struct queue *queue) {
    struct shadow shadow = {0};
    core_lock();
    if (queue->calls == 1 && !queue->pending.size) {
        shadow = queue->shadow;
        queue->shadow = (struct shadow){0};
    }
    core_unlock();
    release(queue->driver, shadow);
}

/* Out of order, runtimes disagree on what a marker waits for. A fill waits for barriers alone. */
static cl_int touch(const struct queue *queue, struct shadow shadow, EVENTS) {
    return queue->driver->EnqueueFillBuffer(queue->handle, shadow.scratch, "", 1, 0, 1, count, after, event);
}

cl_event fence_before(const struct queue *queue, struct shadow shadow) {
    cl_event fence;
    cl_int status = queue->is_unordered ? touch(queue, shadow, 0, NULL, &fence)
                                        : queue->driver->EnqueueMarkerWithWaitList(queue->handle, 0, NULL, &fence);
    return status ? NULL : fence;
}

cl_event fence_after(const struct queue *queue, struct shadow shadow, cl_event command) {
    const struct driver *driver = queue->driver;
    cl_event fence;
    cl_int status = queue->is_unordered ? touch(queue, shadow, 1, &command, &fence)
                                        : driver->EnqueueBarrierWithWaitList(queue->handle, 1, &command, &fence);
    /* An event that another queue waits for must be flushed. */
    driver->Flush(shadow.queue);
    driver->Flush(queue->handle);
    if (status) driver->WaitForEvents(1, &command); /* the only way left to keep the order */
    return status ? NULL : fence;
}
