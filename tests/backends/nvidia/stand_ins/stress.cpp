// The collector under racing threads, for the sanitisers. Prints what it launched, and what it accounted for.
#include <thread>

#include "tool.h"

extern "C" {
struct Rows {
    int64_t fields[14 * 8192];
};
void collector_start(const void *functions, const void *signatures, bool is_unknown);
void collector_stop();
void collector_usage(int64_t usage[7]);
void collector_on_call(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *);
void collector_on_request(uint8_t **, size_t *, size_t *);
void collector_on_complete(CUcontext, uint32_t, uint8_t *, size_t, size_t);
size_t collector_take_calls(Rows *, size_t);
size_t collector_take_work(Rows *, size_t);
size_t collector_waits(Rows *);
int64_t collector_oldest_lent_ns();
extern char collector_keys[];
const char *core_key(const void *, int64_t, size_t *);
}

static void launch(CUcontext context, int count) {
    CUstream stream;
    CUfunction function;
    uint64_t nanoseconds = 100;
    void *values[] = {&nanoseconds};
    cuCtxSetCurrent(context);
    cuStreamCreate(&stream, 0);
    cuModuleGetFunction(&function, nullptr, ("kernel" + std::to_string(stream->id)).c_str());
    for (int at = 0; at < count; at++) {
        cuLaunchKernel(function, 1 + at % 500, 1, 1, 32, 1, 1, 0, stream, values, nullptr);
        if (at % 100 == 99) cuStreamSynchronize(stream);
    }
}

int main() {
    constexpr int THREADS = 4, LAUNCHES = 5000;
    void *functions[] = {(void *)cuptiActivityGetNextRecord, (void *)cuptiGetDeviceId, (void *)cuptiGetStreamIdEx,
                         (void *)cuptiUnsubscribe, (void *)cuptiFinalize, nullptr};
    static uint8_t signatures[2048][8];
    signatures[CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel][0] = 1;
    memcpy(signatures[CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize], "\x09\x01\x00\x01\x00", 6);
    static Rows rows;
    CUcontext context;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);

    enum { READ, STALLED, CUT_SHORT };
    for (int mode : {READ, STALLED, CUT_SHORT, READ}) {
        CUpti_SubscriberHandle handle;
        cuptiSubscribe(&handle, collector_on_call, nullptr);
        collector_start(functions, signatures, mode == STALLED);
        cuptiActivityRegisterCallbacks(collector_on_request, collector_on_complete);
        for (int id : {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize})
            cuptiEnableCallback(1, handle, CUPTI_CB_DOMAIN_DRIVER_API, id);
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);

        std::atomic<int> running = THREADS;
        std::vector<std::thread> threads;
        for (int at = 0; at < THREADS; at++) threads.emplace_back([&] { launch(context, LAUNCHES), running--; });
        size_t calls = 0, work = 0, size;
        auto read = [&](uint32_t flag) {
            cuptiActivityFlushAll(flag);
            collector_oldest_lent_ns();
            collector_waits(&rows);
            while (size_t count = collector_take_work(&rows, 8192)) {
                work += count;
                if (!core_key(collector_keys, rows.fields[3], &size)) abort();
            }
            while (size_t count = collector_take_calls(&rows, 8192)) calls += count;
        };
        while (mode != STALLED && running && !(mode == CUT_SHORT && work)) read(0);
        if (mode == CUT_SHORT) collector_stop();
        for (auto &thread : threads) thread.join();
        read(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
        int64_t usage[7];
        collector_usage(usage);
        if (mode != CUT_SHORT)
            printf("%d %zu %ld %d %zu %ld\n", THREADS * LAUNCHES, work, usage[2], THREADS * LAUNCHES / 100 * 101, calls, usage[4]);
        cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
        cuptiUnsubscribe(handle);
        cuptiFinalize();
        collector_stop();
    }
}
