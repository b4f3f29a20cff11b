/* Waiting for all work, whichever library enqueued it. OpenCL has no call for that, and no list of queues. */
#include "tracer.h"

_Atomic int opencl_finishers;
static struct vector used; /* each is retained, since its library may let go of it with work in flight */

void note_use(cl_command_queue handle) {
    bool is_known = false;
    core_lock();
    for (size_t at = 0; at < COUNT(used, cl_command_queue); at++) is_known |= AT(used, cl_command_queue, at) == handle;
    core_unlock();
    if (is_known || on_RetainCommandQueue(handle)) return;
    core_lock();
    bool is_kept = ADD(used, handle);
    core_unlock();
    if (!is_kept) on_ReleaseCommandQueue(handle);
}

static struct vector take_used(void) {
    core_lock();
    struct vector taken = used;
    used = (struct vector){0};
    core_unlock();
    return taken;
}

void opencl_keep_queues(int change) {
    if ((opencl_finishers += change)) return;
    struct vector taken = take_used();
    for (size_t at = 0; at < COUNT(taken, cl_command_queue); at++) on_ReleaseCommandQueue(AT(taken, cl_command_queue, at));
    vector_free(&taken);
}

cl_int opencl_finish_queues(void) {
    struct vector taken = take_used();
    size_t count = COUNT(taken, cl_command_queue);
    cl_int failure = CL_SUCCESS;
    /* One queue's work may wait for another's, which need not start before a flush. */
    for (size_t at = 1; at < count; at++) driver_of(AT(taken, cl_command_queue, at))->Flush(AT(taken, cl_command_queue, at));
    for (size_t at = 0; at < count; at++) {
        cl_int status = on_Finish(AT(taken, cl_command_queue, at));
        failure = failure ? failure : status;
        on_ReleaseCommandQueue(AT(taken, cl_command_queue, at));
    }
    vector_free(&taken);
    return failure;
}
