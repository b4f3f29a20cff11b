/* The collector's shared state, and its lifecycle. */
#include "collector.h"

#include <time.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
struct abi_functions cupti;
struct usage usage;
atomic_bool active;

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t now_ns(void) { return read_clock(CLOCK_MONOTONIC); /* Python's perf_counter */ }

/* CUPTI's usual clock, since this callback cannot be taken back. */
uint64_t collector_timestamp(void) { return (uint64_t)read_clock(CLOCK_REALTIME); }

static void before_fork(void) { pthread_mutex_lock(&lock); }

static void in_parent(void) { pthread_mutex_unlock(&lock); }

static void in_child(void) {
    active = false;
    pthread_mutex_unlock(&lock);
}

static void reset(const struct signature *signatures) {
    calls_reset(signatures);
    buffers_reset();
    keys_reset();
}

void collector_start(const struct abi_functions *functions, const struct signature *signatures) {
    /* Once: a process has one libcupti, and a late callback may be reading these. */
    if (!cupti.next_record) {
        cupti = *functions;
        pthread_atfork(before_fork, in_parent, in_child);
    }
    pthread_mutex_lock(&lock);
    reset(signatures);
    usage = (struct usage){0};
    active = true;
    pthread_mutex_unlock(&lock);
}

void collector_stop(void) {
    pthread_mutex_lock(&lock);
    active = false;
    reset(NULL);
    pthread_mutex_unlock(&lock);
}

void collector_usage(struct usage *into) {
    pthread_mutex_lock(&lock);
    *into = usage;
    pthread_mutex_unlock(&lock);
}
