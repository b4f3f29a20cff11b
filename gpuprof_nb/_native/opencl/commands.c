/* The hooks that enqueue a command: what each is called, and how many bytes it moves. */
#include "call.h"

#define BEGIN(...)                                                                               \
    struct call call = {.queue = queue, .count = count, .after = after, .event = event, __VA_ARGS__}; \
    begin_call(&call)
#define PASS_ON(function, ...) call.driver->function(call.queue, __VA_ARGS__, call.count, call.after, call.event)
/* `bytes` is evaluated only once the driver has accepted the arguments. */
#define END(result, bytes) \
    cl_int status = result; \
    return end_call(&call, status, call.traced && !status ? (int64_t)(bytes) : MISSING)
#define USING(buffer, bytes) (adopt_buffer(call.driver, buffer), (bytes))

#define TO_HOST .name = "copy to host", .kind = COPY, .role = HOST_COPY, .blocks = blocks
#define TO_DEVICE .name = "copy to device", .kind = COPY, .role = HOST_COPY, .blocks = blocks
#define ON_DEVICE .name = "copy on device", .kind = COPY
#define A_FILL .name = "fill", .kind = FILL
#define A_MAP .name = "map", .kind = MAP, .blocks = blocks
#define AN_UNMAP .name = "unmap", .kind = MAP
#define A_MARKER .name = "marker", .kind = OTHER, .role = MARKER
#define A_BARRIER .name = "barrier", .kind = OTHER, .role = BARRIER
#define THE_RECTANGLE origin, other_origin, region, row, slice, other_row, other_slice

static int64_t volume(const size_t *region) { return (int64_t)(region[0] * region[1] * region[2]); }

static int64_t pixel_bytes(const struct call *call, cl_mem image, const size_t *region) {
    size_t each;
    adopt_buffer(call->driver, image);
    return ASK(call->driver, GetImageInfo, image, CL_IMAGE_ELEMENT_SIZE, each) ? volume(region) * (int64_t)each : MISSING;
}

cl_int on_EnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                               const size_t *global, const size_t *local, EVENTS) {
    BEGIN(.kind = KERNEL, .kernel = kernel, .dimensions = dimensions, .global = global, .local = local);
    END(PASS_ON(EnqueueNDRangeKernel, kernel, dimensions, offset, global, local), MISSING);
}

cl_int on_EnqueueTask(cl_command_queue queue, cl_kernel kernel, EVENTS) {
    static const size_t ONE = 1;
    BEGIN(.kind = KERNEL, .kernel = kernel, .dimensions = 1, .global = &ONE, .local = &ONE);
    END(PASS_ON(EnqueueTask, kernel), MISSING);
}

cl_int on_EnqueueNativeKernel(cl_command_queue queue, void (*function)(void *), void *arguments, size_t size,
                              cl_uint buffer_count, const cl_mem *buffers, const void **places, EVENTS) {
    BEGIN(.name = "native kernel", .kind = KERNEL);
    END(PASS_ON(EnqueueNativeKernel, function, arguments, size, buffer_count, buffers, places), MISSING);
}

cl_int on_EnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                            void *host, EVENTS) {
    BEGIN(TO_HOST);
    END(PASS_ON(EnqueueReadBuffer, buffer, call.blocks, offset, size, host), USING(buffer, size));
}

cl_int on_EnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                             const void *host, EVENTS) {
    BEGIN(TO_DEVICE);
    END(PASS_ON(EnqueueWriteBuffer, buffer, call.blocks, offset, size, host), USING(buffer, size));
}

cl_int on_EnqueueCopyBuffer(cl_command_queue queue, cl_mem source, cl_mem target, size_t from, size_t to, size_t size,
                            EVENTS) {
    BEGIN(ON_DEVICE);
    END(PASS_ON(EnqueueCopyBuffer, source, target, from, to, size), USING(source, USING(target, size)));
}

cl_int on_EnqueueReadBufferRect(cl_command_queue queue, cl_mem buffer, cl_bool blocks, RECTANGLE, void *host, EVENTS) {
    BEGIN(TO_HOST);
    END(PASS_ON(EnqueueReadBufferRect, buffer, call.blocks, THE_RECTANGLE, host), USING(buffer, volume(region)));
}

cl_int on_EnqueueWriteBufferRect(cl_command_queue queue, cl_mem buffer, cl_bool blocks, RECTANGLE, const void *host,
                                 EVENTS) {
    BEGIN(TO_DEVICE);
    END(PASS_ON(EnqueueWriteBufferRect, buffer, call.blocks, THE_RECTANGLE, host), USING(buffer, volume(region)));
}

cl_int on_EnqueueCopyBufferRect(cl_command_queue queue, cl_mem source, cl_mem target, RECTANGLE, EVENTS) {
    BEGIN(ON_DEVICE);
    END(PASS_ON(EnqueueCopyBufferRect, source, target, THE_RECTANGLE), USING(source, USING(target, volume(region))));
}

cl_int on_EnqueueReadImage(cl_command_queue queue, cl_mem image, cl_bool blocks, PIXELS, size_t row, size_t slice,
                           void *host, EVENTS) {
    BEGIN(TO_HOST);
    END(PASS_ON(EnqueueReadImage, image, call.blocks, origin, region, row, slice, host),
        pixel_bytes(&call, image, region));
}

cl_int on_EnqueueWriteImage(cl_command_queue queue, cl_mem image, cl_bool blocks, PIXELS, size_t row, size_t slice,
                            const void *host, EVENTS) {
    BEGIN(TO_DEVICE);
    END(PASS_ON(EnqueueWriteImage, image, call.blocks, origin, region, row, slice, host),
        pixel_bytes(&call, image, region));
}

cl_int on_EnqueueCopyImage(cl_command_queue queue, cl_mem image, cl_mem target, const size_t *from, PIXELS, EVENTS) {
    BEGIN(ON_DEVICE);
    END(PASS_ON(EnqueueCopyImage, image, target, from, origin, region), USING(target, pixel_bytes(&call, image, region)));
}

cl_int on_EnqueueCopyImageToBuffer(cl_command_queue queue, cl_mem image, cl_mem buffer, PIXELS, size_t offset, EVENTS) {
    BEGIN(ON_DEVICE);
    END(PASS_ON(EnqueueCopyImageToBuffer, image, buffer, origin, region, offset),
        USING(buffer, pixel_bytes(&call, image, region)));
}

cl_int on_EnqueueCopyBufferToImage(cl_command_queue queue, cl_mem buffer, cl_mem image, size_t offset, PIXELS, EVENTS) {
    BEGIN(ON_DEVICE);
    END(PASS_ON(EnqueueCopyBufferToImage, buffer, image, offset, origin, region),
        USING(buffer, pixel_bytes(&call, image, region)));
}

cl_int on_EnqueueFillBuffer(cl_command_queue queue, cl_mem buffer, const void *pattern, size_t pattern_size,
                            size_t offset, size_t size, EVENTS) {
    BEGIN(A_FILL);
    END(PASS_ON(EnqueueFillBuffer, buffer, pattern, pattern_size, offset, size), USING(buffer, size));
}

cl_int on_EnqueueFillImage(cl_command_queue queue, cl_mem image, const void *colour, PIXELS, EVENTS) {
    BEGIN(A_FILL);
    END(PASS_ON(EnqueueFillImage, image, colour, origin, region), pixel_bytes(&call, image, region));
}

static void *end_map(struct call *call, void *host, cl_int status, int64_t bytes, cl_int *error) {
    status = end_call(call, status, status ? MISSING : note_map(host, bytes));
    if (error) *error = status;
    return status ? NULL : host;
}

void *on_EnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_bitfield flags, size_t offset,
                          size_t size, EVENTS, cl_int *error) {
    BEGIN(A_MAP);
    cl_int status = CL_SUCCESS;
    void *host = call.driver->EnqueueMapBuffer(call.queue, buffer, call.blocks, flags, offset, size, call.count,
                                               call.after, call.event, &status);
    return end_map(&call, host, status, status ? MISSING : USING(buffer, (int64_t)size), error);
}

void *on_EnqueueMapImage(cl_command_queue queue, cl_mem image, cl_bool blocks, cl_bitfield flags, PIXELS, size_t *row,
                         size_t *slice, EVENTS, cl_int *error) {
    BEGIN(A_MAP);
    cl_int status = CL_SUCCESS;
    void *host = call.driver->EnqueueMapImage(call.queue, image, call.blocks, flags, origin, region, row, slice,
                                              call.count, call.after, call.event, &status);
    return end_map(&call, host, status, status || !call.traced ? MISSING : pixel_bytes(&call, image, region), error);
}

cl_int on_EnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void *host, EVENTS) {
    BEGIN(AN_UNMAP);
    END(PASS_ON(EnqueueUnmapMemObject, buffer, host), USING(buffer, note_unmap(host)));
}

cl_int on_EnqueueMigrateMemObjects(cl_command_queue queue, cl_uint buffer_count, const cl_mem *buffers,
                                   cl_bitfield flags, EVENTS) {
    BEGIN(.name = "migrate", .kind = OTHER);
    END(PASS_ON(EnqueueMigrateMemObjects, buffer_count, buffers, flags), MISSING);
}

cl_int on_EnqueueSVMMemcpy(cl_command_queue queue, cl_bool blocks, void *target, const void *source, size_t size,
                           EVENTS) {
    BEGIN(.name = "copy SVM", .kind = COPY, .role = HOST_COPY, .blocks = blocks);
    END(PASS_ON(EnqueueSVMMemcpy, call.blocks, target, source, size), size);
}

cl_int on_EnqueueSVMMemFill(cl_command_queue queue, void *target, const void *pattern, size_t pattern_size, size_t size,
                            EVENTS) {
    BEGIN(A_FILL);
    END(PASS_ON(EnqueueSVMMemFill, target, pattern, pattern_size, size), size);
}

cl_int on_EnqueueSVMMap(cl_command_queue queue, cl_bool blocks, cl_bitfield flags, void *host, size_t size, EVENTS) {
    BEGIN(A_MAP);
    END(PASS_ON(EnqueueSVMMap, call.blocks, flags, host, size), note_map(host, (int64_t)size));
}

cl_int on_EnqueueSVMUnmap(cl_command_queue queue, void *host, EVENTS) {
    BEGIN(AN_UNMAP);
    END(PASS_ON(EnqueueSVMUnmap, host), note_unmap(host));
}

cl_int on_EnqueueSVMMigrateMem(cl_command_queue queue, cl_uint pointer_count, const void **pointers,
                               const size_t *sizes, cl_bitfield flags, EVENTS) {
    BEGIN(.name = "migrate", .kind = OTHER);
    END(PASS_ON(EnqueueSVMMigrateMem, pointer_count, pointers, sizes, flags), MISSING);
}

/* An instant, so that the caller's own function is told the caller's own queue. */
cl_int on_EnqueueSVMFree(cl_command_queue queue, cl_uint pointer_count, void **pointers,
                         void (*release)(cl_command_queue, cl_uint, void **, void *), void *data, EVENTS) {
    BEGIN(.name = "free SVM", .kind = OTHER, .role = INSTANT);
    /* First, since the address may be in use again before the call returns. */
    for (cl_uint at = 0; pointers && !release && at < pointer_count; at++) note_free(pointers[at]);
    END(PASS_ON(EnqueueSVMFree, pointer_count, pointers, release, data), MISSING);
}

cl_int on_EnqueueAcquireGLObjects(cl_command_queue queue, cl_uint buffer_count, const cl_mem *buffers, EVENTS) {
    BEGIN(.name = "acquire from OpenGL", .kind = OTHER, .role = INSTANT);
    END(PASS_ON(EnqueueAcquireGLObjects, buffer_count, buffers), MISSING);
}

cl_int on_EnqueueReleaseGLObjects(cl_command_queue queue, cl_uint buffer_count, const cl_mem *buffers, EVENTS) {
    BEGIN(.name = "release to OpenGL", .kind = OTHER, .role = INSTANT);
    END(PASS_ON(EnqueueReleaseGLObjects, buffer_count, buffers), MISSING);
}

cl_int on_EnqueueMarkerWithWaitList(cl_command_queue queue, EVENTS) {
    BEGIN(A_MARKER);
    END(call.driver->EnqueueMarkerWithWaitList(queue, count, after, call.event), MISSING);
}

cl_int on_EnqueueBarrierWithWaitList(cl_command_queue queue, EVENTS) {
    BEGIN(A_BARRIER);
    END(call.driver->EnqueueBarrierWithWaitList(queue, count, after, call.event), MISSING);
}

cl_int on_EnqueueMarker(cl_command_queue queue, cl_event *event) {
    if (!event) return driver_of(queue)->EnqueueMarker(queue, event);
    struct call call = {.queue = queue, .event = event, A_MARKER};
    begin_call(&call);
    END(call.driver->EnqueueMarker(queue, event), MISSING);
}

/* OpenCL 1.1's barriers give no event, so a marker of ours follows them. */
static cl_int then_marker(struct call *call, cl_int status) {
    if (call->traced && !status && call->driver->EnqueueMarker(call->queue, call->event)) *call->event = NULL;
    return end_call(call, status, MISSING);
}

cl_int on_EnqueueWaitForEvents(cl_command_queue queue, cl_uint count, const cl_event *after) {
    struct call call = {.queue = queue, .count = count, .after = after, A_BARRIER};
    begin_call(&call);
    return then_marker(&call, call.driver->EnqueueWaitForEvents(queue, count, after));
}

cl_int on_EnqueueBarrier(cl_command_queue queue) {
    struct call call = {.queue = queue, A_BARRIER};
    begin_call(&call);
    return then_marker(&call, call.driver->EnqueueBarrier(queue));
}
