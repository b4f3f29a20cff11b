/* What PyTorch's allocators hold, by the stack that asked for it. `_frameworks/torch/memory.py` reads this.
 *
 * Each allocator reports every block to torch.profiler, whether or not that runs. We listen in on those calls.
 * A step makes hundreds of them, so only sums are kept: what is alive now, and what was at the peak. */
#include <time.h>

#include "../core/interpreter.h"
#include "../core/libraries.h"
#include "../cuda/collector.h"

enum { SAMPLE_NS = 10000000, CPU = 0 };
/* The rows that Python takes. Each has this, a device, and three numbers. */
enum row {
    SAMPLE, /* the end of a period, and the most that was allocated and reserved in it */
    GAP,    /* the same, where the skipped blocks were too much to leave out */
    PEAK,   /* the highest point since the last take: its time, allocated and reserved */
    NOW,
    STACK, /* a number in `struct device`'s `stacks`, and its bytes at the peak and now */
};

struct level {
    int64_t time_ns, allocated, reserved;
};

/* `at_peak` is filled in at the first change after a peak. Until then, what was alive at the peak still is. */
struct held {
    int64_t bytes, at_peak, peak_count;
};

struct device {
    int64_t id; /* a `c10::Device`: a byte for its type, then one for its index */
    struct level now, peak, sample;
    int64_t peak_count, last_stack;
    bool has_changed;
    struct vector stacks; /* by twice the stack's number, plus 1 if it is borrowed from another thread */
    struct map blocks;
};
enum { BYTES, HOLDER };

static struct vector devices, rows, taken;
static atomic_bool is_on, is_locked;

/* On the CPU, a small block takes little longer to compute than to follow. So while there is no new peak, only so
 * many are followed in a period. A GPU's blocks are all followed. */
enum { SMALL_BYTES = 64000, MOST_SMALL = 4000, PERIOD_NS = 500000000, BUCKETS = 1 << 12 };
static struct {
    int64_t since_ns, count, highest;
} small;

/* For all of the above. It is held for nanoseconds, and a mutex would cost a step more than the work does. */
static void lock(void) {
    for (int tries = 0; atomic_exchange_explicit(&is_locked, true, memory_order_acquire); tries++)
        if (tries > 1000) sleep_ns(1000);
}

static void unlock(void) { atomic_store_explicit(&is_locked, false, memory_order_release); }

/* These are used without the lock. Skipped bytes are only a hint, so threads may lose each other's. */
static atomic_bool is_skipping;
static _Atomic int64_t skipped_bytes;
static _Atomic uint32_t followed[BUCKETS]; /* blocks, by a hash of their address */
#define GET(name) atomic_load_explicit(&(name), memory_order_relaxed)
#define SET(name, value) atomic_store_explicit(&(name), value, memory_order_relaxed)
#define FOLLOWED(block) followed[mix(0, (uintptr_t)(block)) % BUCKETS]

static void follow_small_blocks(int64_t time_ns) {
    small.since_ns = time_ns;
    small.count = 0;
    SET(is_skipping, false);
}

/* The time of the system's last tick, which is a few times quicker to read. */
static int64_t rough_ns(void) {
#ifdef CLOCK_MONOTONIC_COARSE
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
#else
    return now_ns();
#endif
}

static void add_row(enum row kind, const struct device *device, struct level numbers) {
    int64_t row[] = {kind, device->id, numbers.time_ns, numbers.allocated, numbers.reserved};
    ADD(rows, row);
}

/* `empty_cache()` reports nothing, so what is reserved is known only in a period that has a report. */
static void sample_until(struct device *device, int64_t time_ns) {
    if (device->sample.time_ns > time_ns) return;
    int64_t skipped = device->id == CPU ? atomic_exchange(&skipped_bytes, 0) : 0;
    while (device->sample.time_ns <= time_ns) {
        add_row(skipped * 100 > device->sample.allocated ? GAP : SAMPLE, device, device->sample);
        device->sample = (struct level){device->sample.time_ns + SAMPLE_NS, device->now.allocated, MISSING};
    }
}

static void mark_peak(struct device *device) {
    device->peak = device->now;
    device->peak.time_ns = now_ns();
    device->peak_count++;
}

static struct device *device_with(int64_t id, int64_t allocated, int64_t reserved) {
    for (size_t at = 0; at < COUNT(devices, struct device); at++)
        if (AT(devices, struct device, at).id == id) return &AT(devices, struct device, at);
    struct device device = {.id = id, .now = {0, allocated, reserved}, .sample = {now_ns() + SAMPLE_NS, allocated, reserved}};
    mark_peak(&device);
    return ADD(devices, device) ? &AT(devices, struct device, COUNT(devices, struct device) - 1) : NULL;
}

static void change(struct device *device, int64_t holder, int64_t bytes) {
    struct held *held = &AT(device->stacks, struct held, holder);
    if (held->peak_count != device->peak_count) *held = (struct held){held->bytes, held->bytes, device->peak_count};
    held->bytes += bytes;
    if (device->id == CPU) device->now.allocated += bytes; /* its allocator keeps no total */
}

static void add_block(struct device *device, const void *block, int64_t bytes, int64_t stack) {
    /* On a GPU, the backward pass runs on threads that have no frames, while its caller waits. */
    static _Thread_local bool is_autograds;
    if (device->id != CPU && !(is_autograds |= !stack)) device->last_stack = stack;
    int64_t holder = stack ? 2 * stack : 2 * device->last_stack + 1;
    while (COUNT(device->stacks, struct held) <= (size_t)holder)
        if (!ADD(device->stacks, (struct held){0})) return;
    struct entry *entry = map_put(&device->blocks, block);
    if (!entry) return;
    if (entry->numbers[BYTES])
        change(device, entry->numbers[HOLDER], -entry->numbers[BYTES]); /* it was freed unseen */
    else
        SET(FOLLOWED(block), GET(FOLLOWED(block)) + 1);
    entry->numbers[BYTES] = bytes;
    entry->numbers[HOLDER] = holder;
    change(device, holder, bytes);
}

static void remove_block(struct device *device, const void *block) {
    struct entry *entry = map_find(&device->blocks, block);
    if (!entry) return;
    change(device, entry->numbers[HOLDER], -entry->numbers[BYTES]);
    map_remove(&device->blocks, entry);
    SET(FOLLOWED(block), GET(FOLLOWED(block)) - 1);
}

static void ration(const struct device *cpu, int64_t bytes, int64_t time_ns) {
    bool is_peak = cpu->now.allocated > small.highest;
    if (is_peak) small.highest = cpu->now.allocated;
    if (is_peak || time_ns - small.since_ns > PERIOD_NS) follow_small_blocks(time_ns);
    if (bytes > 0 && bytes < SMALL_BYTES && ++small.count >= MOST_SMALL) SET(is_skipping, true);
}

/* `bytes` is negative for a release, and the totals are those after it. */
static void report(int64_t id, const void *block, int64_t bytes, int64_t allocated, int64_t reserved) {
    if (!is_on || !bytes) return;
    int64_t stack = bytes > 0 ? frequent_stack_of(python_thread()) : 0, time_ns = rough_ns();
    lock();
    struct device *device = is_on ? device_with(id, id == CPU ? 0 : allocated - bytes, reserved) : NULL;
    if (device) {
        sample_until(device, time_ns);
        if (bytes > 0)
            add_block(device, block, bytes, stack);
        else
            remove_block(device, block);
        if (id == CPU)
            ration(device, bytes, time_ns);
        else
            device->now = (struct level){0, allocated, reserved};
        if (device->now.allocated > device->peak.allocated) mark_peak(device);
        if (device->now.allocated > device->sample.allocated) device->sample.allocated = device->now.allocated;
        if (reserved > device->sample.reserved) device->sample.reserved = reserved;
        device->has_changed = true;
    }
    unlock();
}

static void (*cpu_new)(void *reporter, void *block, size_t bytes);
static void (*cpu_delete)(void *reporter, void *block);
static void (*report_usage)(void *block, int64_t bytes, size_t allocated, size_t reserved, uint32_t device);

static void on_cpu_new(void *reporter, void *block, size_t bytes) {
    if (bytes < SMALL_BYTES && GET(is_skipping))
        SET(skipped_bytes, GET(skipped_bytes) + (int64_t)bytes);
    else
        report(CPU, block, (int64_t)bytes, 0, MISSING);
    cpu_new(reporter, block, bytes);
}

static void on_cpu_delete(void *reporter, void *block) {
    if (GET(FOLLOWED(block))) report(CPU, block, -1, 0, MISSING);
    cpu_delete(reporter, block);
}

/* The CPU's blocks come here too, but only while torch.profiler asks for them. */
static void on_report_usage(void *block, int64_t bytes, size_t allocated, size_t reserved, uint32_t device) {
    if ((uint8_t)device != CPU && bytes > 0 && is_on) collector_claim(block);
    if ((uint8_t)device != CPU) report((uint16_t)device, block, bytes, (int64_t)allocated, (int64_t)reserved);
    report_usage(block, bytes, allocated, reserved, device);
}

/* A C++ name spells out its arguments, so a version of PyTorch that changes them is left alone. */
static bool redirect(bool to_us) {
    const struct {
        const char *name;
        void *hook, *original;
    } hooks[] = {
        {"_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv", on_cpu_delete, &cpu_delete},
        {"_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm", on_cpu_new, &cpu_new},
        {"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", on_report_usage, &report_usage},
    };
    bool has_all = true;
    for (size_t at = 0; at < sizeof hooks / sizeof *hooks; at++)
        has_all &= redirect_calls("/libc10", hooks[at].name, to_us ? hooks[at].hook : NULL, hooks[at].original);
    return has_all;
}

/* Another thread may have been changing them, so they are not freed. */
static void forget_in_child(void) {
    devices = rows = (struct vector){0};
    is_on = is_locked = false;
}

EXPORT void tensors_stop(void) {
    redirect(false);
    lock();
    is_on = false;
    for (size_t at = 0; at < COUNT(devices, struct device); at++) {
        vector_free(&AT(devices, struct device, at).stacks);
        map_free(&AT(devices, struct device, at).blocks);
    }
    vector_free(&devices);
    vector_free(&rows);
    unlock();
}

/* False if PyTorch's libraries are not as we know them. */
EXPORT bool tensors_start(void) {
    core_lock();
    on_fork(forget_in_child);
    core_unlock();
    for (size_t at = 0; at < BUCKETS; at++) SET(followed[at], 0);
    small.highest = skipped_bytes = 0;
    follow_small_blocks(0);
    if (!(is_on = redirect(true))) tensors_stop();
    return is_on;
}

/* The rows since the last call, which are valid until the next. Only a device that has changed tells of its stacks,
 * unless `is_whole`. Then its unfinished sample comes too. */
EXPORT const char *tensors_take(bool is_whole, size_t *size) {
    lock();
    for (size_t at = 0; at < COUNT(devices, struct device); at++) {
        struct device *device = &AT(devices, struct device, at);
        sample_until(device, rough_ns());
        device->now.time_ns = now_ns();
        if (is_whole) {
            sample_until(device, device->now.time_ns);
            device->sample.time_ns = device->now.time_ns;
            sample_until(device, device->now.time_ns);
        }
        if (device->id == CPU) {
            if (is_whole) small.highest = -1; /* a new session has a peak of its own */
            ration(device, 0, rough_ns());
        }
        if (device->has_changed) add_row(PEAK, device, device->peak);
        if (is_whole) add_row(NOW, device, device->now);
        for (size_t holder = 0; (device->has_changed || is_whole) && holder < COUNT(device->stacks, struct held); holder++) {
            struct held held = AT(device->stacks, struct held, holder);
            int64_t at_peak = held.peak_count == device->peak_count ? held.at_peak : held.bytes;
            if (at_peak || held.bytes) add_row(STACK, device, (struct level){(int64_t)holder, at_peak, held.bytes});
        }
        device->has_changed = false;
        mark_peak(device);
    }
    vector_free(&taken);
    taken = rows;
    rows = (struct vector){0};
    unlock();
    *size = taken.size;
    return taken.bytes;
}
