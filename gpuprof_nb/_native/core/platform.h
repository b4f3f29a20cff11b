/* What differs between operating systems. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

/* NA in an int64 column, as in `_model/records.py`. */
#define MISSING INT64_MIN

/* One lock for all shared state. Nothing calls a driver while it holds it: drivers call back under their own. */
void core_lock(void);
void core_unlock(void);
/* Needs the lock. In a forked child, `forget` runs with the lock held. */
void on_fork(void (*forget)(void));

int64_t now_ns(void);      /* as `time.perf_counter_ns()` */
int64_t wall_ns(void);     /* as `time.time_ns()` */
int64_t this_thread(void); /* as `threading.get_ident()` */
void sleep_ms(int milliseconds);
void sleep_ns(int64_t nanoseconds);
/* The CPU time of one of this process's threads, by the system's id for it. -1 where the system cannot tell. */
int64_t thread_cpu_ns(int64_t system_id);
int64_t this_system_id(void);
/* For a thread that works in short bursts: asks to run as soon as it wakes, with no more than its share of a core. */
void ask_to_wake_promptly(void);

/* A thread that takes no signals, which are for the user's threads. False if the system refuses. */
bool start_thread(uintptr_t *thread, void *(*run)(void *), void *argument);
void join_thread(uintptr_t thread);

/* False, and no crash, where nothing is mapped or the system cannot tell. */
EXPORT bool read_if_mapped(const void *address, void *into, size_t size);
/* Replaces a pointer, also in a read-only page. False if the system refuses. */
bool replace_pointer(void **slot, void *value);
