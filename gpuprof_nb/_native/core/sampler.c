/* A thread that samples the stack of every Python thread, without the GIL. `_capture/host_sampler.py` drives it.
 *
 * The threads run on meanwhile, so all their memory is read with `read_if_mapped`, and nothing in it is trusted. */
#include <stdlib.h>

#include "frames.h"

struct sample {
    int64_t time_ns, thread, stack;
};

EXPORT extern struct keys core_sampled_frames;
/* False if the system refuses. Starting forgets the frames of the run before. */
EXPORT bool core_sampler_start(int64_t period_ns, size_t most_frames);
EXPORT void core_sampler_stop(void);
/* The threads to leave out, as `threading.get_ident` names them. */
EXPORT void core_sampler_skip(const int64_t *threads, size_t count);
/* The new samples, which are valid until the next call. */
EXPORT const struct sample *core_sampler_take(size_t *size);
/* What it has cost since it started, or -1. */
EXPORT int64_t core_sampler_cpu_ns(void);

enum { PAGE = 4096, PAGES = 4, STATE_SIZE = 256, FRAME_SIZE = 72, TRIES = 4 };
/* A torn read can make a list endless. And Python takes no samples while a C call holds the GIL. */
enum { MOST_THREADS = 1 << 14, MOST_DEPTH = 1 << 14, MOST_WAITING_BYTES = 1 << 26 };
enum { TICKS_A_CENSUS = 32 };

/* The start of a thread's state, in every Python. */
struct links {
    char *previous, *next, *interpreter;
};

struct thread {
    char *state;
    int64_t id, system_id;
    int64_t cpu_ns, stack; /* at its last sample */
};

struct keys core_sampled_frames;
/* The core's lock guards these. */
static struct vector waiting, taken, skipped;
static int64_t own_system_id;

static struct tree tree = {&core_sampled_frames, 0, 0, read_if_mapped};
static int64_t period;
static uintptr_t sampler;
static atomic_bool is_running;

/* What the sampler's thread keeps for itself. */
struct work {
    struct vector threads, steps, samples, skipped;
    char *newest;
    bool knows_idleness;
    /* Frames lie side by side, so one read of a page serves many. */
    size_t pages_read;
    uintptr_t page_addresses[PAGES];
    char pages[PAGES][PAGE];
};

static bool peek(struct work *work, const char *address, void *into, size_t size) {
    uintptr_t offset = (uintptr_t)address % PAGE, page = (uintptr_t)address - offset;
    if (offset + size > PAGE) return read_if_mapped(address, into, size);
    size_t at = 0, held = work->pages_read < PAGES ? work->pages_read : PAGES;
    while (at < held && work->page_addresses[at] != page) at++;
    if (at == held) {
        work->page_addresses[at = work->pages_read++ % PAGES] = page;
        if (!read_if_mapped((void *)page, work->pages[at], PAGE)) return false;
    }
    memcpy(into, work->pages[at] + offset, size);
    return true;
}

/* False unless it is a thread's state. */
static bool read_state(char *state, char *into, struct thread *thread) {
    unsigned long ids[2];
    if (!read_if_mapped(state, into, STATE_SIZE)) return false;
    memcpy(ids, into + cpython.state_thread, sizeof ids);
    *thread = (struct thread){state, (int64_t)ids[0], (int64_t)ids[1], -1, 0};
    return FIELD(into, offsetof(struct links, interpreter)) == cpython.main;
}

/* 0 if it is in no Python code, and -1 if it changed too much while it was read. */
static int64_t read_stack(struct work *work, char *state) {
    _Alignas(8) char copy[FRAME_SIZE];
    char *frame = NULL;
    work->pages_read = work->steps.size = 0;
    if (cpython.state_cframe < 0)
        frame = FIELD(state, cpython.state_frame);
    else if (!read_if_mapped((void *)((uintptr_t)FIELD(state, cpython.state_cframe) + (uintptr_t)cpython.state_frame), &frame,
                             sizeof frame))
        return -1;
    for (size_t depth = 0; frame; frame = FIELD(copy, cpython.frame_previous)) {
        if (++depth > MOST_DEPTH || !peek(work, frame, copy, sizeof copy)) return -1;
        struct step step = step_of(copy);
        if (!step.code || (is_shown(step) && !ADD(work->steps, step))) return -1;
    }
    int64_t number = number_stack(&tree, &work->steps);
    return number || !work->steps.size ? number : -1;
}

/* False if it is no longer the thread that it was. */
static bool look_at(struct work *work, struct thread *thread) {
    int64_t cpu_ns = work->knows_idleness ? thread_cpu_ns(thread->system_id) : -1;
    if (cpu_ns >= 0 && cpu_ns == thread->cpu_ns) return true; /* it has not run, so it is where it was */
    thread->stack = -1;
    for (int tries = 0; thread->stack <= 0 && tries < TRIES; tries++) {
        _Alignas(8) char state[STATE_SIZE];
        struct thread now;
        if (!read_state(thread->state, state, &now) || now.id != thread->id || now.system_id != thread->system_id) return false;
        thread->stack = read_stack(work, state);
    }
    thread->cpu_ns = cpu_ns;
    return true;
}

/* The list is newest first, and keeps its order. */
static void take_census(struct work *work) {
    struct vector before = work->threads;
    _Alignas(8) char copy[STATE_SIZE];
    struct thread thread;
    size_t from = 0;
    work->threads = (struct vector){0};
    char *state = work->newest = cpython.newest_thread(cpython.main);
    for (; state && COUNT(work->threads, thread) < MOST_THREADS; state = FIELD(copy, offsetof(struct links, next))) {
        if (!read_state(state, copy, &thread)) break;
        for (size_t at = from; at < COUNT(before, thread); at++)
            if (!memcmp(&AT(before, struct thread, at), &thread, offsetof(struct thread, cpu_ns))) {
                thread = AT(before, struct thread, from = at);
                break;
            }
        if (!ADD(work->threads, thread)) break;
    }
    if (state) work->newest = NULL; /* it changed meanwhile, so look again */
    vector_free(&before);
}

static bool is_skipped(const struct work *work, int64_t id) {
    for (size_t at = 0; at < COUNT(work->skipped, id); at++)
        if (AT(work->skipped, int64_t, at) == id) return true;
    return false;
}

static void tick(struct work *work, bool is_census_due) {
    if (is_census_due || work->newest != cpython.newest_thread(cpython.main)) take_census(work);
    int64_t time_ns = now_ns();
    for (size_t at = 0; at < COUNT(work->threads, struct thread); at++) {
        struct thread *thread = &AT(work->threads, struct thread, at);
        if (is_skipped(work, thread->id)) continue;
        if (!look_at(work, thread)) work->newest = NULL;
        struct sample sample = {time_ns, thread->id, thread->stack};
        if (sample.stack > 0) ADD(work->samples, sample);
    }
    core_lock();
    work->skipped.size = 0;
    vector_add(&work->skipped, skipped.bytes, skipped.size);
    for (size_t at = 0; at < COUNT(work->samples, struct sample) && waiting.size < MOST_WAITING_BYTES; at++)
        if (!is_skipped(work, AT(work->samples, struct sample, at).thread)) ADD(waiting, AT(work->samples, struct sample, at));
    work->samples.size = 0;
    core_unlock();
}

static void *run(void *argument) {
    struct work *work = argument;
    int64_t system_id = this_system_id(), began_ns = thread_cpu_ns(system_id), first_ns = thread_cpu_ns(system_id);
    /* Some sandboxes count CPU time in steps of 10 ms, and then a busy thread can look idle. */
    work->knows_idleness = began_ns < first_ns && first_ns < thread_cpu_ns(system_id);
    ask_to_wake_promptly(); /* or on a busy core it would mostly run when the user's thread sleeps */
    core_lock();
    own_system_id = system_id;
    core_unlock();
    /* With a fixed period, a loop of that length would always be seen at one place. */
    for (uint64_t ticks = 0, random = (uint64_t)now_ns(); is_running; random = mix(random, ++ticks)) {
        tick(work, ticks % TICKS_A_CENSUS == 0);
        sleep_ns(period / 2 + (int64_t)(random % (uint64_t)period));
    }
    vector_free(&work->threads);
    vector_free(&work->steps);
    vector_free(&work->samples);
    vector_free(&work->skipped);
    free(work);
    return NULL;
}

static void in_forked_child(void) { is_running = false; }

bool core_sampler_start(int64_t period_ns, size_t most_frames) {
    char *probe;
    struct work *work = read_if_mapped(&cpython.main, &probe, sizeof probe) ? calloc(1, sizeof *work) : NULL;
    core_lock();
    on_fork(in_forked_child);
    keys_free(&core_sampled_frames);
    waiting.size = 0;
    own_system_id = 0;
    core_unlock();
    tree.salt = mix(tree.salt, (uintptr_t)&tree);
    tree.most_frames = most_frames;
    period = period_ns;
    is_running = true;
    if (work && start_thread(&sampler, run, work)) return true;
    free(work);
    return is_running = false;
}

void core_sampler_stop(void) {
    if (atomic_exchange(&is_running, false)) join_thread(sampler);
}

void core_sampler_skip(const int64_t *threads, size_t count) {
    core_lock();
    skipped.size = 0;
    vector_add(&skipped, threads, count * sizeof *threads);
    core_unlock();
}

const struct sample *core_sampler_take(size_t *size) {
    vector_free(&taken);
    core_lock();
    taken = waiting;
    waiting = (struct vector){0};
    core_unlock();
    *size = taken.size;
    return (void *)taken.bytes;
}

int64_t core_sampler_cpu_ns(void) {
    core_lock();
    int64_t system_id = own_system_id;
    core_unlock();
    return thread_cpu_ns(system_id);
}
