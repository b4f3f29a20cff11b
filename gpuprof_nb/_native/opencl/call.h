/* One call that enqueues a command. The hook passes the caller's own arguments on, but for those in here. */
#pragma once

#include "tracer.h"

enum role { WORK, HOST_COPY, INSTANT, MARKER, BARRIER };

struct call {
    /* From the hook. */
    const char *name;
    enum kind kind;
    enum role role;
    cl_kernel kernel;
    cl_uint dimensions;
    const size_t *global, *local;

    /* From the hook, and for the driver. They differ only for a shadow, or if the caller wants no event. */
    cl_command_queue queue;
    cl_bool blocks;
    cl_uint count;
    const cl_event *after;
    cl_event *event;

    const struct driver *driver;
    struct queue *traced; /* NULL if the call is only passed on */
    struct {
        cl_bool blocks;
        cl_uint count;
        const cl_event *after;
        cl_event *event;
    } asked;
    int64_t when, queue_number, before_ns;
    struct host_wait wait;
    struct shadow shadow;
    _Atomic int *side;
    cl_event own_event, fence, few[4], *list;
};

void begin_call(struct call *call);
/* Returns the status for the caller. */
cl_int end_call(struct call *call, cl_int status, int64_t bytes);
