/* OpenCL's functions, with their slots in a driver's dispatch table.
 * Whoever includes this defines HOOK, for those that we replace, and CALL, for those that we only use. */
#define QUESTION cl_uint name, size_t room, void *answer, size_t *size
#define EVENTS cl_uint count, const cl_event *after, cl_event *event
#define ON_BUILT void (*notify)(cl_program, void *), void *data
#define DEVICES cl_uint device_count, const cl_device_id *devices
#define RECTANGLE const size_t *origin, const size_t *other_origin, const size_t *region, size_t row, size_t slice, \
                  size_t other_row, size_t other_slice
#define PIXELS const size_t *origin, const size_t *region

HOOK(1, cl_int, GetPlatformInfo, cl_platform_id platform, QUESTION)
CALL(3, cl_int, GetDeviceInfo, cl_device_id device, QUESTION)
CALL(8, cl_int, GetContextInfo, cl_context context, QUESTION)
HOOK(107, void *, GetExtensionFunctionAddressForPlatform, cl_platform_id platform, const char *name)

HOOK(9, cl_command_queue, CreateCommandQueue, cl_context context, cl_device_id device, cl_bitfield flags, cl_int *error)
HOOK(123, cl_command_queue, CreateCommandQueueWithProperties, cl_context context, cl_device_id device,
     const cl_ulong *properties, cl_int *error)
HOOK(10, cl_int, RetainCommandQueue, cl_command_queue queue)
HOOK(11, cl_int, ReleaseCommandQueue, cl_command_queue queue)
HOOK(12, cl_int, GetCommandQueueInfo, cl_command_queue queue, QUESTION)
CALL(46, cl_int, Flush, cl_command_queue queue)
HOOK(47, cl_int, Finish, cl_command_queue queue)

HOOK(41, cl_int, WaitForEvents, cl_uint count, const cl_event *events)
HOOK(42, cl_int, GetEventInfo, cl_event event, QUESTION)
HOOK(43, cl_int, RetainEvent, cl_event event)
HOOK(44, cl_int, ReleaseEvent, cl_event event)
HOOK(45, cl_int, GetEventProfilingInfo, cl_event event, QUESTION)

HOOK(14, cl_mem, CreateBuffer, cl_context context, cl_bitfield flags, size_t size, void *host, cl_int *error)
HOOK(146, cl_mem, CreateBufferWithProperties, cl_context context, const cl_ulong *properties, cl_bitfield flags,
     size_t size, void *host, cl_int *error)
HOOK(15, cl_mem, CreateImage2D, cl_context context, cl_bitfield flags, const cl_image_format *format, size_t width,
     size_t height, size_t row, void *host, cl_int *error)
HOOK(16, cl_mem, CreateImage3D, cl_context context, cl_bitfield flags, const cl_image_format *format, size_t width,
     size_t height, size_t depth, size_t row, size_t slice, void *host, cl_int *error)
HOOK(96, cl_mem, CreateImage, cl_context context, cl_bitfield flags, const cl_image_format *format,
     const cl_image_desc *shape, void *host, cl_int *error)
HOOK(147, cl_mem, CreateImageWithProperties, cl_context context, const cl_ulong *properties, cl_bitfield flags,
     const cl_image_format *format, const cl_image_desc *shape, void *host, cl_int *error)
HOOK(124, cl_mem, CreatePipe, cl_context context, cl_bitfield flags, cl_uint packet_size, cl_uint packets,
     const intptr_t *properties, cl_int *error)
CALL(18, cl_int, ReleaseMemObject, cl_mem buffer)
CALL(20, cl_int, GetMemObjectInfo, cl_mem buffer, QUESTION)
CALL(21, cl_int, GetImageInfo, cl_mem image, QUESTION)
CALL(83, cl_int, SetMemObjectDestructorCallback, cl_mem buffer, void (*notify)(cl_mem, void *), void *data)
HOOK(126, void *, SVMAlloc, cl_context context, cl_bitfield flags, size_t size, unsigned alignment)
HOOK(127, void, SVMFree, cl_context context, void *pointer)

HOOK(30, cl_int, BuildProgram, cl_program program, DEVICES, const char *options, ON_BUILT)
HOOK(98, cl_int, CompileProgram, cl_program program, DEVICES, const char *options, cl_uint header_count,
     const cl_program *headers, const char **header_names, ON_BUILT)
HOOK(99, cl_program, LinkProgram, cl_context context, DEVICES, const char *options, cl_uint part_count,
     const cl_program *parts, ON_BUILT, cl_int *error)
HOOK(37, cl_int, ReleaseKernel, cl_kernel kernel)
HOOK(38, cl_int, SetKernelArg, cl_kernel kernel, cl_uint index, size_t size, const void *value)
CALL(39, cl_int, GetKernelInfo, cl_kernel kernel, QUESTION)

HOOK(59, cl_int, EnqueueNDRangeKernel, cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
     const size_t *offset, const size_t *global, const size_t *local, EVENTS)
HOOK(60, cl_int, EnqueueTask, cl_command_queue queue, cl_kernel kernel, EVENTS)
HOOK(61, cl_int, EnqueueNativeKernel, cl_command_queue queue, void (*function)(void *), void *arguments, size_t size,
     cl_uint buffer_count, const cl_mem *buffers, const void **places, EVENTS)
HOOK(48, cl_int, EnqueueReadBuffer, cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
     void *host, EVENTS)
HOOK(49, cl_int, EnqueueWriteBuffer, cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
     const void *host, EVENTS)
HOOK(50, cl_int, EnqueueCopyBuffer, cl_command_queue queue, cl_mem source, cl_mem target, size_t from, size_t to,
     size_t size, EVENTS)
HOOK(86, cl_int, EnqueueReadBufferRect, cl_command_queue queue, cl_mem buffer, cl_bool blocks, RECTANGLE, void *host,
     EVENTS)
HOOK(87, cl_int, EnqueueWriteBufferRect, cl_command_queue queue, cl_mem buffer, cl_bool blocks, RECTANGLE,
     const void *host, EVENTS)
HOOK(88, cl_int, EnqueueCopyBufferRect, cl_command_queue queue, cl_mem source, cl_mem target, RECTANGLE, EVENTS)
HOOK(51, cl_int, EnqueueReadImage, cl_command_queue queue, cl_mem image, cl_bool blocks, PIXELS, size_t row,
     size_t slice, void *host, EVENTS)
HOOK(52, cl_int, EnqueueWriteImage, cl_command_queue queue, cl_mem image, cl_bool blocks, PIXELS, size_t row,
     size_t slice, const void *host, EVENTS)
HOOK(53, cl_int, EnqueueCopyImage, cl_command_queue queue, cl_mem image, cl_mem target, const size_t *from, PIXELS,
     EVENTS)
HOOK(54, cl_int, EnqueueCopyImageToBuffer, cl_command_queue queue, cl_mem image, cl_mem buffer, PIXELS, size_t offset,
     EVENTS)
HOOK(55, cl_int, EnqueueCopyBufferToImage, cl_command_queue queue, cl_mem buffer, cl_mem image, size_t offset, PIXELS,
     EVENTS)
HOOK(102, cl_int, EnqueueFillBuffer, cl_command_queue queue, cl_mem buffer, const void *pattern, size_t pattern_size,
     size_t offset, size_t size, EVENTS)
HOOK(103, cl_int, EnqueueFillImage, cl_command_queue queue, cl_mem image, const void *colour, PIXELS, EVENTS)
HOOK(56, void *, EnqueueMapBuffer, cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_bitfield flags,
     size_t offset, size_t size, EVENTS, cl_int *error)
HOOK(57, void *, EnqueueMapImage, cl_command_queue queue, cl_mem image, cl_bool blocks, cl_bitfield flags, PIXELS,
     size_t *row, size_t *slice, EVENTS, cl_int *error)
HOOK(58, cl_int, EnqueueUnmapMemObject, cl_command_queue queue, cl_mem buffer, void *host, EVENTS)
HOOK(104, cl_int, EnqueueMigrateMemObjects, cl_command_queue queue, cl_uint buffer_count, const cl_mem *buffers,
     cl_bitfield flags, EVENTS)
HOOK(129, cl_int, EnqueueSVMMemcpy, cl_command_queue queue, cl_bool blocks, void *target, const void *source,
     size_t size, EVENTS)
HOOK(130, cl_int, EnqueueSVMMemFill, cl_command_queue queue, void *target, const void *pattern, size_t pattern_size,
     size_t size, EVENTS)
HOOK(131, cl_int, EnqueueSVMMap, cl_command_queue queue, cl_bool blocks, cl_bitfield flags, void *host, size_t size,
     EVENTS)
HOOK(132, cl_int, EnqueueSVMUnmap, cl_command_queue queue, void *host, EVENTS)
HOOK(139, cl_int, EnqueueSVMMigrateMem, cl_command_queue queue, cl_uint pointer_count, const void **pointers,
     const size_t *sizes, cl_bitfield flags, EVENTS)
HOOK(128, cl_int, EnqueueSVMFree, cl_command_queue queue, cl_uint pointer_count, void **pointers,
     void (*release)(cl_command_queue, cl_uint, void **, void *), void *data, EVENTS)
HOOK(72, cl_int, EnqueueAcquireGLObjects, cl_command_queue queue, cl_uint buffer_count, const cl_mem *buffers, EVENTS)
HOOK(73, cl_int, EnqueueReleaseGLObjects, cl_command_queue queue, cl_uint buffer_count, const cl_mem *buffers, EVENTS)
HOOK(105, cl_int, EnqueueMarkerWithWaitList, cl_command_queue queue, EVENTS)
HOOK(106, cl_int, EnqueueBarrierWithWaitList, cl_command_queue queue, EVENTS)
HOOK(62, cl_int, EnqueueMarker, cl_command_queue queue, cl_event *event)
HOOK(63, cl_int, EnqueueWaitForEvents, cl_command_queue queue, cl_uint count, const cl_event *after)
HOOK(64, cl_int, EnqueueBarrier, cl_command_queue queue)
