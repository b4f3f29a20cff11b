/* What the hooks share. Unless a function says that it needs the lock, it takes the lock itself. */
#pragma once

#include "drivers.h"

/* A command whose times are yet to be read. */
struct pending {
    int64_t id, when, site, before_ns, after_ns; /* the host's clock around the call, if it was read twice */
    cl_event timer; /* NULL once they are read */
    /* Held until then, since PoCL crashes if a command fails while nobody holds its event. */
    cl_event fences[2];
    bool is_instant, is_users;
};

/* A profiling queue beside one that was made without profiling. */
struct shadow {
    cl_command_queue queue;
    cl_mem scratch; /* for the fences of an out-of-order queue */
};

struct queue {
    /* These never change. */
    const struct driver *driver;
    cl_command_queue handle;
    cl_context context;
    cl_device_id device_id;
    cl_bitfield flags;
    int64_t device;
    bool is_on_cpu, is_unordered, has_profiling;
    struct vector asked; /* the user's list of properties, if it is promoted */

    _Atomic int64_t sampled_ns;

    /* These need the lock. */
    int64_t epoch, number, last_used_ns, last_end;
    int64_t references; /* the user's to a promoted queue, which is one that got profiling unasked; else 0 */
    int64_t barrier;    /* out of order: the newest one */
    struct vector tail; /* the ids that a finish would wait for */
    struct vector pending;
    size_t first_pending, calls, launches;
    struct shadow shadow;
    bool is_active, is_replaced, is_released, is_flushing, is_being_read;
};

/* queues.c. Each of these is matched by a `leave_queue`, which needs the lock. NULL where there is no such queue. */
struct queue *enter_queue(const struct driver *driver, cl_command_queue handle, int64_t when, int64_t *number);
void leave_queue(struct queue *queue);
/* Enters each queue that holds events or a shadow, for as long as `act` runs without the lock. */
void each_active_queue(void (*act)(struct queue *queue));
void flush_if_alive(struct queue *queue);
bool is_promoted(cl_command_queue handle);
int64_t device_number(const struct driver *driver, cl_device_id device);
/* These need the lock. */
struct queue *find_queue(cl_command_queue handle);
void activate(struct queue *queue);
void forget_active_queues(void);

/* shadows.c */
bool find_shadow(struct queue *queue, struct shadow *shadow);
void drop_shadow(struct queue *queue);
/* An event that completes when a command enqueued now on the user's queue could start. */
cl_event fence_before(const struct queue *queue, struct shadow shadow);
/* Makes the user's queue wait for a command of the shadow. */
cl_event fence_after(const struct queue *queue, struct shadow shadow, cl_event command);

/* events.c: the events of traced commands, while the user or the tracer holds them. These need the lock. */
enum { IS_TIMER = 1, IS_HOST_COPY = 2, IS_AWAITED = 4, IS_PROMOTED = 8 };
bool know_event(cl_event event, int64_t id, int64_t flags, cl_event fence);
int64_t id_of(cl_event event);
/* Whether these are host copies that have been waited for before. From now on they are. */
bool mark_awaited(cl_uint count, const cl_event *events);
/* Whether the caller must release it and its fence: the user's last release of a timer is put off until now. */
bool end_timer(cl_event event, cl_event *fence);

/* timing.c */
enum { READ_AT_ONCE = 64 };
void read_oldest_times(struct queue *queue);
void read_all_times(struct queue *queue);
/* What has not finished is let go of in a later profile. */
void read_last_times(struct queue *queue);

/* waits.c. A wait is listed while it lasts, on its thread's stack. These need the lock. */
struct host_wait {
    struct host_wait *next;
    int64_t site, since_ns;
    const struct queue *queue; /* with `command_site`, for a blocking command */
    int64_t command_site;
};
void list_wait(struct host_wait *wait);
void unlist_wait(struct host_wait *wait);
void log_wait(int64_t site, int64_t start_ns, int64_t end_ns, const int64_t *awaited, size_t count);
void log_waits_under_way(void);
void end_polls_of(int64_t thread);
void end_all_polls(void);
void forget_waits(void);
/* Takes the lock. */
void note_poll(cl_event event, int64_t start_ns, bool has_ended);

/* finishing.c. While there is a finisher, each queue that gets a command is kept until the next finish. */
extern _Atomic int opencl_finishers;
void note_use(cl_command_queue handle);
EXPORT void opencl_keep_queues(int change);
EXPORT cl_int opencl_finish_queues(void);

/* memory.c */
void adopt_buffer(const struct driver *driver, cl_mem buffer);
void note_free(const void *memory);
int64_t note_map(const void *host, int64_t bytes);
int64_t note_unmap(const void *host);
void forget_mappings(void); /* needs the lock */

/* tracer.c */
/* The number of a site that is just this thread and its stack, and a device if that is not 0. */
int64_t site_here(int64_t when, int64_t device);
/* `name` may be NULL for a kernel. */
int64_t site_number(int64_t when, const struct site *site, const char *name, const struct driver *driver,
                    cl_kernel kernel);
EXPORT void opencl_start(bool hooks_tables);
EXPORT void opencl_stop(void);
/* A session is closing: runs of polls end, and commands that wait for a flush get one. */
EXPORT void opencl_close(void);
