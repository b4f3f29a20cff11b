/* For the sanitizers: threads launch while profiles start and stop, and a journal is overdue. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "library.c"

void opencl_start(bool hooks_tables), opencl_close(void), opencl_stop(void), core_log_seal(void);
const int64_t *core_log_take(size_t *size);
void core_journal_keep(int file, int64_t origin_ns, int64_t written_ns, const char *libraries, size_t size);
void core_journal_drop(int file);

enum { THREADS = 3, COMMANDS = 1, TIMINGS = 4, LOST = 8 };
static cl_command_queue older[2];
static cl_mem shared;
static atomic_int launched;
static atomic_bool is_over;
static int64_t commands, timings, lost;

static void *keep_working(void *unused) {
    cl_kernel kernel = clCreateKernel(program, "count", NULL);
    CHECK(!clSetKernelArg(kernel, 0, sizeof shared, &shared));
    for (int round = 0; !is_over; round++) {
        for (int at = 0; at < 50; at++, launched++) CHECK(!clEnqueueTask(older[0], kernel, 0, NULL, NULL));
        work(20 + round % 3 * 60);
        work_on(older[round % 2], 15);
    }
    CHECK(!clReleaseKernel(kernel));
    return unused;
}

static void take(void) {
    size_t size;
    core_log_seal();
    for (const int64_t *chunk; (chunk = core_log_take(&size));) {
        commands += chunk[COMMANDS] / 5;
        timings += chunk[TIMINGS] / 7;
        if (chunk[LOST]) lost += chunk[size / sizeof *chunk - 2];
    }
}

int main(void) {
    pthread_t threads[THREADS];
    FILE *journal = tmpfile();
    int counted = 0;
    set_up();
    shared = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof counted, &counted, NULL);
    for (int at = 0; at < 2; at++) work_on(older[at] = new_queue(at), 7);
    for (int at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, keep_working, NULL);
    for (int profile = 0; profile < 80; profile++) {
        opencl_start(true);
        core_journal_keep(fileno(journal), 0, 0, "", 0);
        for (int pass = 0; pass < (profile ? profile % 5 : 400); pass++) usleep(2000), take();
        if (profile % 2) opencl_close();
        core_journal_drop(fileno(journal));
        opencl_stop();
        if (profile % 3) usleep(1000);
    }
    is_over = true;
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    CHECK(!clEnqueueReadBuffer(older[0], shared, CL_TRUE, 0, sizeof counted, &counted, 0, NULL, NULL));
    CHECK(counted == launched);
    printf("%d %d\n", commands > 0, lseek(fileno(journal), 0, SEEK_END) > 0);

    commands = timings = 0;
    opencl_start(true);
    work(100);
    work_on(older[0], 100);
    take();
    opencl_stop();
    printf("%lld %lld\n", (long long)commands, (long long)timings);

    commands = timings = lost = 0;
    opencl_start(true);
    work(5000); /* more than the log holds */
    take();
    opencl_stop();
    printf("%d %lld %d\n", lost > 0, (long long)(commands + lost), commands == timings);
}
