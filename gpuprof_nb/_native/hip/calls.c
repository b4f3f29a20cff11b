/* What happens before and after each of the user's calls. A command is timed by an event on either side of it. */
#include "tracer.h"

enum { LEAST_BLOCK_NS = 100000 };

static bool is_command(enum role role) { return role <= MEMSET; }

static bool is_wait(enum role role) {
    return role == WAIT_FOR_STREAM || role == WAIT_FOR_DEVICE || role == WAIT_FOR_EVENT || role == FREE;
}

static struct site site_here(void) { return (struct site){.thread = this_thread(), .stack = core_stack(), .kind = NO_KIND}; }

/* False where the call is none of the tracer's business, as in a capture. */
static bool find_place(struct hip_call *call) {
    struct trace *trace = call->trace;
    struct arguments *given = &call->given;
    if (given->config) given->stream = given->config->stream, given->grid = given->config->grid, given->block = given->config->block;
    if (call->is_per_thread && (uintptr_t)given->stream <= LEGACY_STREAM) given->stream = (void *)PER_THREAD_STREAM;
    if (call->role <= FREE_ON_STREAM)
        call->refusal = hip_find_queue(trace, given->stream, &call->queue);
    else if (call->role <= RESET || (call->role == FREE && trace->device_count == 1))
        call->refusal = hip_current_gpu(trace, &call->queue.gpu);
    const struct hip_queue *queue = &call->queue;
    call->row = (struct call_row){.role = call->role, .gpu = queue->gpu ? queue->gpu->pool.id : MISSING, .queue = queue->number,
                                  .follows_null = queue->follows_null, .handle = (int64_t)(uintptr_t)(given->event ? given->event : given->handle)};
    return queue->gpu || call->role > RESET;
}

/* It shows in the live view for as long as it lasts. */
static void begin_wait(struct hip_call *call) {
    struct site site = site_here();
    core_lock();
    call->row.site = hip_site(call->trace, &site, "");
    call->is_waiting = true;
    hip_list(call);
    if (!is_command(call->role)) hip_log(call->trace, &call->row);
    core_unlock();
}

static void record(struct hip_call *call, void *event) {
    int status = call->time.why_untimed ? 0 : call->trace->hip.hipEventRecord(event, call->queue.stream);
    if (!status) return;
    /* Most likely another library destroyed the stream, and its handle is now on another device. */
    call->time = (struct time_row){.why_untimed = REFUSED, .status = status};
    hip_forget_stream(call->trace, call->queue.stream);
}

static void begin_command(struct hip_call *call) {
    /* A record waits when the stream is full, and the stream may be waiting for Python code. */
    call->python = hip_release_gil(call->trace);
    call->may_block = call->role >= MEMCPY && !call->is_async;
    hip_take_timer(call);
    hip_take_turn(call);
    call->row.before_ns = now_ns();
    record(call, call->timer.first);
    call->row.called_ns = now_ns();
    if (call->may_block && call->role == MEMCPY) begin_wait(call);
}

static void end_command(struct hip_call *call) {
    const struct arguments *given = &call->given;
    struct trace *trace = call->trace;
    struct call_row row = call->row; /* the live view may be reading the call's own */
    struct work work;
    row.returned_ns = now_ns();
    record(call, call->timer.second);
    int64_t marked_ns = call->role >= MEMCPY || trace->kernels_block ? now_ns() : row.returned_ns;
    hip_describe(call, &work);
    /* A call about as slow as the records around it was held up, as they were. */
    int64_t first_ns = row.called_ns - row.before_ns, second_ns = marked_ns - row.returned_ns;
    int64_t call_ns = row.returned_ns - row.called_ns;
    if (work.blocks == MAYBE && (call_ns <= LEAST_BLOCK_NS || call_ns <= 2 * first_ns || call_ns <= 2 * second_ns)) work.blocks = NEVER;
    if (work.blocks != NEVER) row.returned_ns = marked_ns; /* so that a command that blocked has ended by then */
    char *python = python_thread();
    struct site site = {this_thread(), stack_of(python), work.kind, row.gpu, row.queue, 0, 0, 0, {0}, {0}};
    if (call->role <= LAUNCH_BY_STUB) {
        const unsigned grid[] = {given->grid.x, given->grid.y, given->grid.z}, block[] = {given->block.x, given->block.y, given->block.z};
        site.dimensions = 3, site.has_local = true;
        for (size_t axis = 0; axis < 3; axis++) site.global[axis] = grid[axis] * (site.local[axis] = block[axis]);
    }
    row.region = region_of(python), row.bytes = work.bytes, row.detail = work.blocks;

    core_lock();
    hip_unlist(call);
    call->row.handle = row.handle = trace->commands++;
    if ((row.site = hip_site(trace, &site, work.name)) && hip_log(trace, &row))
        hip_await_times(call);
    else
        trace->lost++;
    row.role = RECORD_EVENT, row.handle = (int64_t)(uintptr_t)given->event;
    if (given->event) hip_log(trace, &row);
    core_unlock();
}

/* Before the call, since another thread may be given the same handle as soon as it is free. */
static void forget(struct hip_call *call) {
    struct trace *trace = call->trace;
    if (call->role == DESTROY_STREAM) hip_forget_stream(trace, call->given.stream);
    core_lock();
    struct entry *graph = call->role == DESTROY_GRAPH ? map_find(&trace->graph_numbers, call->given.handle) : NULL;
    if (graph) map_remove(&trace->graph_numbers, graph);
    if (call->role == RESET) call->queue.gpu->is_gone = true;
    trace->resets += call->role == RESET;
    if (call->role == RESET || call->role == DESTROY_EVENT) hip_log(trace, &call->row);
    core_unlock();
    if (call->role == RESET) hip_aside(hip_read_times, trace);
}

/* False if nothing is left to do after the call. */
static bool begin(struct hip_call *call) {
    enum role role = call->role;
    if ((role == FREE || role == FREE_ON_STREAM) && !call->given.handle) return false;
    /* hiprtc works without a device, and must not start one. */
    if ((role != COMPILE && !hip_is_ready(call->trace)) || !find_place(call)) return call->refusal;
    if (is_command(role)) return begin_command(call), true;
    call->row.called_ns = now_ns();
    if (role == RESET || role >= DESTROY_STREAM) return forget(call), false;
    if (role == FOLLOW_EVENT) hip_take_turn(call); /* between another thread's events, it would be timed with them */
    if (is_wait(role)) begin_wait(call);
    return true;
}

void hip_begin(struct hip_call *call) {
    if (!(call->trace = hip_enter()) || begin(call)) return;
    hip_leave(call->trace);
    call->trace = NULL;
}

static void end_other(struct hip_call *call, int status) {
    const struct arguments *given = &call->given;
    struct trace *trace = call->trace;
    struct call_row row = call->row;
    bool is_early = (row.role == POLL_STREAM || row.role == POLL_EVENT) && status == NOT_READY;
    if (status && !is_early && row.role != COMPILE) return;
    row.returned_ns = is_early ? 0 : now_ns();
    if (row.role == ALLOCATE || row.role == ALLOCATE_ON_STREAM) {
        const struct pitched *made = given->made_pitched;
        if (!(row.handle = (int64_t)(uintptr_t)(made ? made->memory : given->made ? *given->made : NULL))) return;
        size_t width = made ? made->pitch : given->pitch ? *given->pitch : given->extent.width;
        row.bytes = (int64_t)(width * given->extent.height * given->extent.depth);
    }
    bool has_site = row.site || row.role == RECORD_EVENT || row.role == FOLLOW_EVENT || row.role == FREE_ON_STREAM;
    struct site site = has_site ? (struct site){0} : site_here();
    core_lock();
    if (call->is_listed) hip_unlist(call);
    if (!has_site) row.site = hip_site(trace, &site, "");
    /* A loop of polls needs only its first. */
    size_t count = COUNT(trace->tables[CALL_ROWS], struct call_row);
    const struct call_row *last = is_early && count ? &AT(trace->tables[CALL_ROWS], struct call_row, count - 1) : NULL;
    if (!last || last->returned_ns || memcmp(last, &row, offsetof(struct call_row, called_ns))) hip_log(trace, &row);
    core_unlock();
}

int hip_end(struct hip_call *call, int status) {
    struct trace *trace = call->trace;
    if (!trace) return status;
    if (!call->refusal && !is_command(call->role)) end_other(call, status);
    if (!call->refusal && is_command(call->role) && !status) end_command(call);
    if (call->is_listed || call->refusal) {
        core_lock();
        hip_unlist(call);
        if (call->refusal && !status) hip_log(trace, &(struct call_row){.role = NO_QUEUE, .detail = call->refusal});
        trace->lost += call->refusal && !status && is_command(call->role);
        core_unlock();
    }
    hip_return_timer(call);
    void (*take_gil)(void *) = trace->settings.take_gil;
    hip_leave(trace);
    if (call->python) take_gil(call->python);
    return status;
}
