/* The collector's shared state, and its lifecycle. */
#include "collector.h"

struct keys collector_keys;
struct abi_functions cupti;
struct usage usage;
atomic_bool collecting, is_unknown_version;

/* Only to replace a clock that another profiler left: a callback cannot be taken back. */
uint64_t collector_timestamp(void) { return (uint64_t)wall_ns(); }

static void in_forked_child(void) { collecting = false; }

static void reset(const struct signature *signatures) {
    calls_reset(signatures);
    buffers_reset();
    keys_free(&collector_keys);
}

void collector_start(const struct abi_functions *functions, const struct signature *signatures, bool is_unknown) {
    /* Once: a process has one libcupti, and a late callback may be reading these. */
    if (!cupti.next_record) cupti = *functions;
    core_lock();
    on_fork(in_forked_child);
    reset(signatures);
    usage = (struct usage){0};
    is_unknown_version = is_unknown;
    collecting = true;
    core_unlock();
}

void collector_stop(void) {
    core_lock();
    collecting = false;
    reset(NULL);
    core_unlock();
}

void collector_usage(struct usage *into) {
    core_lock();
    *into = usage;
    core_unlock();
}
