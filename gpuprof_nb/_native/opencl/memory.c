/* Buffers, images and shared virtual memory: those that are made or used during a profile, until they are freed. */
#include <stdlib.h>

#include "tracer.h"

/* An entry outlasts the profile, so that a buffer gets only one callback. */
static struct map memories, mappings;
enum { COUNTED_IN, SITE, BYTES };

static int64_t device_of(const struct driver *driver, cl_context context) {
    size_t size = 0;
    cl_device_id *devices = driver->GetContextInfo(context, CL_CONTEXT_DEVICES, 0, NULL, &size) ? NULL : malloc(size);
    bool is_known = devices && size && !driver->GetContextInfo(context, CL_CONTEXT_DEVICES, size, devices, NULL);
    int64_t number = is_known ? device_number(driver, devices[0]) : 0;
    free(devices);
    return number;
}

/* Whether it is new to us. */
static bool count(const struct driver *driver, int64_t when, cl_context context, const void *memory, size_t size) {
    int64_t site = site_here(when, device_of(driver, context));
    core_lock();
    struct entry *entry = opencl_epoch == when ? map_put(&memories, memory) : NULL;
    bool is_new = entry && !entry->numbers[COUNTED_IN];
    if (entry && entry->numbers[COUNTED_IN] != when) {
        *entry = (struct entry){memory, NULL, {[COUNTED_IN] = when, [SITE] = site, [BYTES] = (int64_t)size}};
        LOG(ALLOCATIONS, site, now_ns(), (int64_t)size);
    }
    core_unlock();
    return is_new;
}

void note_free(const void *memory) {
    ++*generation_of(memory);
    core_lock();
    struct entry *entry = map_find(&memories, memory);
    if (entry && entry->numbers[COUNTED_IN] == opencl_epoch)
        LOG(ALLOCATIONS, entry->numbers[SITE], now_ns(), -entry->numbers[BYTES]);
    if (entry) map_remove(&memories, entry);
    core_unlock();
}

static void on_destroyed(cl_mem buffer, void *unused) { (void)unused, note_free(buffer); }

static uint64_t hash_of(const void *buffer, int64_t when) {
    return mix(mix(mix((uintptr_t)&memories, (uint64_t)when), (uintptr_t)buffer), *generation_of(buffer));
}

static void count_buffer(const struct driver *driver, cl_mem buffer, int64_t when) {
    cl_mem whole;
    cl_context context;
    size_t size;
    if (!driver->SetMemObjectDestructorCallback) return;
    /* A part keeps all of its parent alive. */
    while (ASK(driver, GetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT, whole) && whole) buffer = whole;
    if (ASK(driver, GetMemObjectInfo, buffer, CL_MEM_SIZE, size) &&
        ASK(driver, GetMemObjectInfo, buffer, CL_MEM_CONTEXT, context) && count(driver, when, context, buffer, size))
        driver->SetMemObjectDestructorCallback(buffer, on_destroyed, NULL);
}

void adopt_buffer(const struct driver *driver, cl_mem buffer) {
    int64_t when = opencl_epoch;
    uint64_t hash = hash_of(buffer, when);
    if (!buffer || !IS_TRACING(when) || cache_get(hash)) return;
    count_buffer(driver, buffer, when);
    cache_put(hash, 1);
}

/* An argument as wide as a pointer may be a buffer, a number or a sampler. */
static bool is_buffer(const struct driver *driver, cl_kernel kernel, cl_mem maybe) {
    void **table;
    cl_context own, kernels;
    cl_uint type;
    uintptr_t address = (uintptr_t)maybe;
    return address > 0xffff && !(address % sizeof(void *)) && !(address >> 56) && driver->table &&
           read_if_mapped(maybe, &table, sizeof table) && table == driver->table &&
           ASK(driver, GetMemObjectInfo, maybe, CL_MEM_TYPE, type) && type >= CL_MEM_OBJECT_BUFFER &&
           type <= CL_MEM_OBJECT_PIPE && ASK(driver, GetMemObjectInfo, maybe, CL_MEM_CONTEXT, own) &&
           ASK(driver, GetKernelInfo, kernel, CL_KERNEL_CONTEXT, kernels) && own == kernels;
}

cl_int on_SetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    const struct driver *driver = driver_of(kernel);
    cl_int status = driver->SetKernelArg(kernel, index, size, value);
    int64_t when = opencl_epoch;
    cl_mem maybe;
    if (status || !IS_TRACING(when) || size != sizeof maybe || !value) return status;
    memcpy(&maybe, value, sizeof maybe);
    uint64_t hash = hash_of(maybe, when);
    if (cache_get(hash)) return status;
    if (is_buffer(driver, kernel, maybe)) count_buffer(driver, maybe, when);
    cache_put(hash, 1);
    return status;
}

static cl_mem made(cl_context context, cl_mem buffer) {
    int64_t when = opencl_epoch;
    if (buffer && IS_TRACING(when)) {
        count_buffer(driver_of(context), buffer, when);
        cache_put(hash_of(buffer, when), 1);
    }
    return buffer;
}

/* On some runtimes, an event that we hold keeps its command's buffers alive after the user has released them. */
static const struct driver *with_room(cl_context context) {
    if (IS_TRACING(opencl_epoch)) each_active_queue(read_oldest_times);
    return driver_of(context);
}

#define MAKE(name, ...) return made(context, with_room(context)->name(context, __VA_ARGS__, error))

cl_mem on_CreateBuffer(cl_context context, cl_bitfield flags, size_t size, void *host, cl_int *error) {
    MAKE(CreateBuffer, flags, size, host);
}

cl_mem on_CreateBufferWithProperties(cl_context context, const cl_ulong *properties, cl_bitfield flags, size_t size,
                                     void *host, cl_int *error) {
    MAKE(CreateBufferWithProperties, properties, flags, size, host);
}

cl_mem on_CreateImage2D(cl_context context, cl_bitfield flags, const cl_image_format *format, size_t width,
                        size_t height, size_t row, void *host, cl_int *error) {
    MAKE(CreateImage2D, flags, format, width, height, row, host);
}

cl_mem on_CreateImage3D(cl_context context, cl_bitfield flags, const cl_image_format *format, size_t width,
                        size_t height, size_t depth, size_t row, size_t slice, void *host, cl_int *error) {
    MAKE(CreateImage3D, flags, format, width, height, depth, row, slice, host);
}

cl_mem on_CreateImage(cl_context context, cl_bitfield flags, const cl_image_format *format, const cl_image_desc *shape,
                      void *host, cl_int *error) {
    MAKE(CreateImage, flags, format, shape, host);
}

cl_mem on_CreateImageWithProperties(cl_context context, const cl_ulong *properties, cl_bitfield flags,
                                    const cl_image_format *format, const cl_image_desc *shape, void *host,
                                    cl_int *error) {
    MAKE(CreateImageWithProperties, properties, flags, format, shape, host);
}

cl_mem on_CreatePipe(cl_context context, cl_bitfield flags, cl_uint packet_size, cl_uint packets,
                     const intptr_t *properties, cl_int *error) {
    MAKE(CreatePipe, flags, packet_size, packets, properties);
}

void *on_SVMAlloc(cl_context context, cl_bitfield flags, size_t size, unsigned alignment) {
    const struct driver *driver = with_room(context);
    void *pointer = driver->SVMAlloc(context, flags, size, alignment);
    int64_t when = opencl_epoch;
    if (pointer && IS_TRACING(when)) count(driver, when, context, pointer, size);
    return pointer;
}

void on_SVMFree(cl_context context, void *pointer) {
    note_free(pointer);
    driver_of(context)->SVMFree(context, pointer);
}

int64_t note_map(const void *host, int64_t bytes) {
    core_lock();
    struct entry *entry = IS_TRACING(opencl_epoch) ? map_put(&mappings, host) : NULL;
    if (entry) entry->numbers[BYTES] = bytes;
    core_unlock();
    return bytes;
}

int64_t note_unmap(const void *host) {
    core_lock();
    struct entry *entry = map_find(&mappings, host);
    int64_t bytes = entry ? entry->numbers[BYTES] : MISSING;
    if (entry) map_remove(&mappings, entry);
    core_unlock();
    return bytes;
}

void forget_mappings(void) { map_free(&mappings); }
