/* What the hooks on HIP share. Unless a function says that it needs the lock, it takes the lock itself.
 * `_backends/amd/hip/log.py` mirrors the enums and the rows.
 *
 * HIP keeps each thread's last error for `hipGetLastError`. So on the user's threads the tracer makes no call that it
 * expects to fail, and none at all after one of the user's has failed. */
#pragma once

#include "../core/log.h"
#include "types.h"

enum role {
    LAUNCH, LAUNCH_BY_STUB, LAUNCH_GRAPH, HOST_FUNCTION, MEMCPY, MEMCPY_BATCH, PREFETCH, MEMSET, /* commands */
    WAIT_FOR_STREAM, POLL_STREAM, RECORD_EVENT, FOLLOW_EVENT, ALLOCATE_ON_STREAM, FREE_ON_STREAM, /* also on a stream */
    WAIT_FOR_DEVICE, ALLOCATE, RESET, /* on the current device */
    WAIT_FOR_EVENT, POLL_EVENT, FREE, COMPILE, DESTROY_STREAM, DESTROY_EVENT, DESTROY_GRAPH,
    NO_QUEUE, NO_START, /* only in rows, with HIP's status */
};

/* Whether a call returns only once its command has ended. The environment may ask for that too late. */
enum blocks { NEVER, MAYBE, ALWAYS, SERIALISED };
enum why_untimed { TIMED, TOO_MANY, NO_EVENTS, REFUSED, MIXED, UNREADABLE, CUT_SHORT };
enum hip_table { CALL_ROWS, TIME_ROWS, WAITING_ROWS, POOL_ROWS, HIP_TABLES };

/* A command's handle is its number. A wait has one row as it begins, with no `returned_ns`, and one as it ends. */
struct call_row {
    int64_t role, site, gpu, queue, follows_null, handle, bytes, region, detail, before_ns, called_ns, returned_ns;
};

/* On a scale of the device's own. It had not ended at `running_ns`, on the host's clock. */
struct time_row {
    int64_t number, why_untimed, status, start, end, running_ns;
};

/* The events before and after a command. */
struct timer {
    void *first, *second;
    bool was_used;
};

/* A device, from its first use until it is reset. */
struct gpu {
    struct gpu *earlier;
    int ordinal;
    atomic_bool is_gone;
    /* These need the lock. */
    struct map own_streams; /* by thread */
    struct vector timers;
    struct { int64_t id, size, available, reused, released, batches; } pool;
    /* The reader's: the last timer that it read, and when its first event passed. */
    struct timer anchor;
    double anchor_ns;
};
/* A `pool.id` is the ordinal and a multiple of this. */
enum { MOST_DEVICES = 1024 };

struct hip_queue {
    struct gpu *gpu;
    void *stream;
    int64_t number; /* 0 is the null stream */
    bool follows_null;
};

struct runtime {
#define OWN(returns, name, ...) returns (*name)(__VA_ARGS__);
#define HOOK(...)
#include "functions.h"
};

struct settings {
    /* Loads the runtime, and gives the address for each name. */
    bool (*load)(size_t count, const char *const *names, void **addresses);
    /* Python's. */
    void *(*own_state)(void), *(*running_state)(void), *(*release_gil)(void), (*take_gil)(void *state);
    int64_t most_timers, patience_ns;
};

/* All of one run of the tracer. It lasts until the calls that began in it have returned. */
struct trace {
    struct settings settings;
    _Atomic enum { UNLOADED, LOADING, READY, UNUSABLE } state;
    /* These never change once it is ready. */
    struct runtime hip;
    int device_count, version;
    bool kernels_block, copies_block;
    /* These need the lock. */
    bool has_stopped, is_being_read;
    int64_t users, commands, queues, graphs, resets, lost;
    struct gpu *newest_gpu;
    struct map streams, graph_numbers;
    struct hip_call *under_way; /* the oldest first */
    struct vector tables[HIP_TABLES], unread;
    /* The reader's. */
    struct vector pending;
};

struct hip_call {
    enum role role;
    const char *function;
    bool is_async, is_per_thread;
    struct arguments given;

    struct trace *trace;
    void *python; /* the thread's state, if the tracer has let go of the GIL for it */
    struct hip_queue queue;
    struct call_row row;
    struct timer timer;
    struct time_row time;
    int refusal; /* why it has no queue */
    bool is_listed;
    /* These need the lock. */
    struct hip_call *next;
    bool wants_turn, has_turn, may_block, is_overdue, is_mixed, is_waiting;
};

/* calls.c */
void hip_begin(struct hip_call *call);
int hip_end(struct hip_call *call, int status);

/* work.c: what a call that succeeded has asked for. */
struct work {
    const char *name;
    enum kind kind;
    enum blocks blocks;
    int64_t bytes;
    char made_name[32];
};
void hip_describe(struct hip_call *call, struct work *work);

/* streams.c. Those that give a status give 0 for success. */
int hip_current_gpu(struct trace *trace, struct gpu **gpu);
/* `queue->gpu` stays NULL for a stream that is being captured. */
int hip_find_queue(struct trace *trace, void *stream, struct hip_queue *queue);
void hip_forget_stream(struct trace *trace, void *stream);
void hip_take_turn(struct hip_call *call);
/* These need the lock. */
void hip_list(struct hip_call *call);
void hip_unlist(struct hip_call *call);

/* timers.c */
void hip_take_timer(struct hip_call *call);
void hip_return_timer(struct hip_call *call);
/* Needs the lock. The reader takes the timer, or else the command is logged as untimed. */
void hip_await_times(struct hip_call *call);
/* Also destroys the events of devices that are gone. It suits `hip_aside`. */
void *hip_read_times(void *trace);

/* tracer.c */
EXPORT extern struct keys hip_sites;
/* NULL while tracing is off. */
struct trace *hip_enter(void);
void hip_leave(struct trace *trace);
/* Only for a call that is about to initialise HIP anyway. */
bool hip_is_ready(struct trace *trace);
/* Runs it on another thread, whose last error is nobody's concern. */
void hip_aside(void *(*run)(void *), void *argument);
/* What to give to `take_gil`, or NULL if the thread did not have it. */
void *hip_release_gil(const struct trace *trace);
/* These need the lock. */
bool hip_log(struct trace *trace, const struct call_row *row);
int64_t hip_site(const struct trace *trace, const struct site *site, const char *name);

EXPORT bool hip_start(const struct settings *settings);
EXPORT void hip_stop(void);
/* Reads the times of the commands that have ended. */
EXPORT void hip_read(void);
/* For one thread at a time. The rows are valid until the next call. */
EXPORT const void *hip_take(enum hip_table table, size_t *size);
EXPORT int64_t hip_take_lost(void);

/* hooks.c */
/* Hooks the library's pointers to the functions that `address_of` knows. */
EXPORT void hip_attach(void *in_library, void *(*address_of)(const char *name, int parameters));
EXPORT bool hip_is_hooked(const char *name);
EXPORT void hip_redirect(bool is_on);
