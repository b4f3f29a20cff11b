/* Threads that use the stand-in through the hooks, while the tracer starts and stops. It runs under the sanitizers. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "hip/tracer.h"

enum { THREADS = 4, PROFILES = 40 };
extern long long stand_in_live_events;

/* As in hip-python, another library keeps a pointer to each function. */
extern void *_Atomic pointers[];
#define FUNCTIONS(act) \
    act(hipModuleLaunchKernel) act(hipMemcpy) act(hipMemsetAsync) act(hipStreamSynchronize) act(hipStreamQuery) \
    act(hipStreamDestroy) act(hipEventRecord) act(hipStreamWaitEvent) act(hipEventDestroy) act(hipMalloc) act(hipFree) \
    act(hipGraphLaunch) act(hipGraphExecDestroy) act(hipDeviceReset)
#define PLACE_OF(name) AT_##name,
enum { FUNCTIONS(PLACE_OF) };
#define THROUGH(name) ((__typeof__(&name))(void *)pointers[AT_##name])

static hipFunction_t kernel;
static hipStream_t shared;
static atomic_bool is_over;
static _Atomic long rounds;

static void must(bool holds) {
    if (!holds) abort();
}

static void *address_of(const char *name, int parameters) {
    (void)parameters;
#define IF_NAMED(function) if (!strcmp(name, #function)) return pointers[AT_##function] = dlsym(RTLD_DEFAULT, name);
    FUNCTIONS(IF_NAMED)
    return NULL;
}

static bool load(size_t count, const char *const *names, void **addresses) {
    for (size_t at = 0; at < count; at++) addresses[at] = dlsym(RTLD_DEFAULT, names[at]);
    return true;
}

static void *no_python(void) { return NULL; }

static void launch(hipStream_t stream, unsigned block, hipError_t expected) {
    must(THROUGH(hipModuleLaunchKernel)(kernel, 1, 1, 1, block, 1, 1, 0, stream, NULL, NULL) == expected);
}

static void *work(void *number) {
    must(!hipSetDevice((int)((uintptr_t)number % 2)));
    for (char host[8] = ""; !is_over; rounds++) {
        hipStream_t own;
        hipEvent_t event;
        void *memory;
        must(!hipStreamCreate(&own) && !hipEventCreate(&event) && !THROUGH(hipMalloc)(&memory, sizeof host));
        hipStream_t streams[] = {NULL, own, shared, hipStreamPerThread};
        for (size_t at = 0; at < 16; at++) launch(streams[at % 4], 1, hipSuccess);
        launch(own, 2048, hipErrorInvalidValue);
        must(!THROUGH(hipEventRecord)(event, own) && !THROUGH(hipStreamWaitEvent)(shared, event, 0));
        must(!THROUGH(hipMemsetAsync)(memory, 0, sizeof host, own) && !THROUGH(hipGraphLaunch)((hipGraphExec_t)1, own));
        must(!THROUGH(hipMemcpy)(host, memory, sizeof host, hipMemcpyDeviceToHost));
        while (THROUGH(hipStreamQuery)(own)) continue;
        must(!THROUGH(hipStreamSynchronize)(shared) && !THROUGH(hipGraphExecDestroy)((hipGraphExec_t)1));
        must(!THROUGH(hipFree)(memory) && !THROUGH(hipEventDestroy)(event) && !THROUGH(hipStreamDestroy)(own));
    }
    return NULL;
}

static void start(int64_t most_timers) {
    must(hip_start(&(struct settings){load, no_python, no_python, NULL, NULL, most_timers, 100000}));
    hip_redirect(true);
}

static void stop(void) {
    hip_redirect(false);
    hip_stop();
}

static size_t take(enum hip_table table, size_t row_size) {
    size_t size;
    hip_take(table, &size);
    return size / row_size;
}

int main(void) {
    must(!hipModuleGetFunction(&kernel, NULL, "k") && !hipStreamCreate(&shared));
    hip_attach((void *)pointers, address_of);
    pthread_t threads[THREADS];
    for (uintptr_t at = 0; at < THREADS; at++) must(!pthread_create(&threads[at], NULL, work, (void *)at));
    for (int profile = 0; profile < PROFILES; profile++) {
        start(profile % 2 ? 40 : 4096);
        for (long until = rounds + 2 * THREADS; rounds < until; sleep_ns(100000)) {
            hip_read();
            for (enum hip_table table = 0; table < HIP_TABLES; table++) take(table, 1);
        }
        stop();
    }
    is_over = true;
    for (size_t at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    printf("%lld events after the threads\n", stand_in_live_events);

    start(8192);
    for (int at = 0; at < 5000; at++) launch(NULL, 1, hipSuccess);
    must(!THROUGH(hipDeviceReset)()); /* the stand-in ends the process if an event is left */
    size_t logged = take(CALL_ROWS, sizeof(struct call_row)), timed = take(TIME_ROWS, sizeof(struct time_row));
    printf("%zu logged, %zu timed, %lld lost\n", logged, timed, (long long)hip_take_lost());
    launch(NULL, 1, hipSuccess);
    stop();
    printf("%lld events\n", stand_in_live_events);
}
