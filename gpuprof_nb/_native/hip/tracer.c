/* Starting and stopping, loading the runtime, and the rows on their way to Python. */
#include "tracer.h"

#include <stdlib.h>

/* Rows pile up while a C call holds the GIL. Past this many, commands are counted as lost. */
#ifndef MOST_CALLS
#define MOST_CALLS (1 << 21)
#endif

enum { WAIT_AFTER = 2, LAUNCH_BLOCKING_FROM = 601 };

struct keys hip_sites;
static struct trace *current;
static struct vector taken;
static _Thread_local bool is_loading;

struct trace *hip_enter(void) {
    core_lock();
    struct trace *trace = current;
    if (trace) trace->users++;
    core_unlock();
    return trace;
}

void hip_leave(struct trace *trace) {
    core_lock();
    bool is_last = !--trace->users;
    core_unlock();
    if (!is_last) return;
    for (struct gpu *gpu; (gpu = trace->newest_gpu); free(gpu)) {
        trace->newest_gpu = gpu->earlier;
        map_free(&gpu->own_streams);
        vector_free(&gpu->timers);
    }
    for (size_t table = 0; table < HIP_TABLES; table++) vector_free(&trace->tables[table]);
    vector_free(&trace->unread);
    vector_free(&trace->pending);
    map_free(&trace->streams);
    map_free(&trace->graph_numbers);
    free(trace);
}

void hip_aside(void *(*run)(void *), void *argument) {
    uintptr_t thread;
    if (start_thread(&thread, run, argument))
        join_thread(thread);
    else
        run(argument);
}

void *hip_release_gil(const struct trace *trace) {
    const struct settings *python = &trace->settings;
    void *own = python->own_state();
    return own && own == python->running_state() ? python->release_gil() : NULL;
}

bool hip_log(struct trace *trace, const struct call_row *row) {
    struct vector *rows = &trace->tables[CALL_ROWS];
    return COUNT(*rows, struct call_row) < MOST_CALLS && ADD(*rows, *row);
}

int64_t hip_site(const struct trace *trace, const struct site *site, const char *name) {
    return trace->has_stopped ? 0 : key_number(&hip_sites, site, sizeof *site, name, strlen(name));
}

/* It calls Python, so not on the user's thread, where a Ctrl-C would be lost in it. */
static void *find_functions(void *argument) {
    static const char *const NAMES[] = {
#define OWN(returns, name, ...) #name,
#define HOOK(...)
#include "functions.h"
    };
    struct trace *trace = argument;
    void *addresses[sizeof NAMES / sizeof *NAMES];
    is_loading = true;
    if (trace->settings.load(sizeof NAMES / sizeof *NAMES, NAMES, addresses)) memcpy(&trace->hip, addresses, sizeof addresses);
    is_loading = false;
    return NULL;
}

static int setting(const char *name) {
    const char *text = getenv(name);
    return text ? atoi(text) : 0;
}

static bool load(struct trace *trace) {
    if (cpython.is_initialized && !cpython.is_initialized()) return false; /* it would never give a new thread the GIL */
    hip_aside(find_functions, trace);
    if (!trace->hip.hipGetDeviceCount) return false;
    int status = trace->hip.hipGetDeviceCount(&trace->device_count);
    if (!status && trace->hip.hipRuntimeGetVersion(&trace->version)) trace->version = 0;
    trace->version /= 100000;
    trace->copies_block = setting("AMD_SERIALIZE_COPY") & WAIT_AFTER;
    trace->kernels_block = setting("AMD_SERIALIZE_KERNEL") & WAIT_AFTER ||
                           (setting("HIP_LAUNCH_BLOCKING") & 1 && trace->version >= LAUNCH_BLOCKING_FROM);
    core_lock();
    if (status) hip_log(trace, &(struct call_row){.role = NO_START, .detail = status});
    core_unlock();
    return !status;
}

bool hip_is_ready(struct trace *trace) {
    if (trace->state < READY && !is_loading) { /* a finaliser may call HIP from inside the loading */
        void *python = hip_release_gil(trace);
        __typeof__(+trace->state) unloaded = UNLOADED;
        if (atomic_compare_exchange_strong(&trace->state, &unloaded, LOADING)) trace->state = load(trace) ? READY : UNUSABLE;
        while (trace->state == LOADING) sleep_ms(1);
        if (python) trace->settings.take_gil(python);
    }
    return trace->state == READY;
}

/* The parent's events are not the child's to destroy. */
static void in_forked_child(void) {
    hip_redirect(false);
    current = NULL;
}

bool hip_start(const struct settings *settings) {
    struct trace *trace = calloc(1, sizeof *trace);
    if (!trace) return false;
    trace->settings = *settings;
    trace->users = 1;
    core_lock();
    on_fork(in_forked_child);
    keys_free(&hip_sites);
    current = trace;
    core_unlock();
    return true;
}

void hip_stop(void) {
    core_lock();
    struct trace *trace = current;
    struct gpu *newest = trace ? trace->newest_gpu : NULL;
    current = NULL;
    if (trace) trace->has_stopped = true;
    for (struct gpu *gpu = newest; gpu; gpu = gpu->earlier) gpu->is_gone = true;
    keys_free(&hip_sites);
    vector_free(&taken);
    core_unlock();
    if (newest) hip_aside(hip_read_times, trace);
    if (trace) hip_leave(trace);
}

void hip_read(void) {
    struct trace *trace = hip_enter();
    if (!trace) return;
    hip_read_times(trace);
    hip_leave(trace);
}

const void *hip_take(enum hip_table table, size_t *size) {
    core_lock();
    taken.size = 0;
    if (current) {
        struct vector *rows = &current->tables[table], full;
        for (const struct hip_call *call = current->under_way; call && table == WAITING_ROWS; call = call->next)
            if (call->is_waiting) ADD(*rows, call->row);
        for (struct gpu *gpu = current->newest_gpu; gpu && table == POOL_ROWS; gpu = gpu->earlier) {
            gpu->pool.available = (int64_t)COUNT(gpu->timers, struct timer);
            if (!gpu->is_gone) ADD(*rows, gpu->pool);
        }
        full = *rows;
        *rows = taken;
        taken = full;
    }
    *size = taken.size;
    core_unlock();
    return taken.bytes;
}

int64_t hip_take_lost(void) {
    core_lock();
    int64_t lost = current ? current->lost : 0;
    if (current) current->lost = 0;
    core_unlock();
    return lost;
}
