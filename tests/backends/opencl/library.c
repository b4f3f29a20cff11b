/* A C library that uses OpenCL by itself, with the calls that pyopencl never makes. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static cl_program program;

void set_up(void) {
    const char *source = "kernel void count(global int *a) { a[0]++; }";
    CHECK(!clGetPlatformIDs(1, &platform, NULL) && !clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(!clBuildProgram(program, 0, NULL, "", NULL, NULL));
}

cl_command_queue new_queue(int is_unordered) {
    return clCreateCommandQueue(context, device, is_unordered ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0, NULL);
}

/* Launches `times` kernels, one after the other, and checks all that a caller can see. */
void work_on(cl_command_queue queue, int times) {
    int counted = 0;
    size_t one = 1;
    cl_command_queue_properties flags;
    cl_kernel kernel = clCreateKernel(program, "count", NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof counted, &counted, NULL);
    CHECK(!clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    CHECK(!clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
    CHECK(!(flags & CL_QUEUE_PROFILING_ENABLE));
    for (int at = 0; at < times; at++) {
        cl_event event;
        cl_command_queue own;
        cl_ulong time;
        cl_int state = CL_QUEUED;
        if (at % 7 == 6) {
            CHECK(!clEnqueueTask(queue, kernel, 0, NULL, &event) && !clRetainEvent(event) && !clReleaseEvent(event));
            CHECK(!clFlush(queue));
            if (at % 2) CHECK(!clWaitForEvents(1, &event));
            while (state) CHECK(!clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL));
            CHECK(!clGetEventInfo(event, CL_EVENT_COMMAND_QUEUE, sizeof own, &own, NULL) && own == queue);
            CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL) ==
                  CL_PROFILING_INFO_NOT_AVAILABLE);
            CHECK(!clReleaseEvent(event));
        } else {
            CHECK(!clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, 0, NULL, NULL));
        }
        if (flags) CHECK(!clEnqueueBarrierWithWaitList(queue, 0, NULL, NULL));
    }
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 0, NULL, &one, &one, 0, NULL, NULL) == CL_INVALID_WORK_DIMENSION);
    CHECK(!clEnqueueBarrierWithWaitList(queue, 0, NULL, NULL));
    CHECK(!clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof counted, &counted, 0, NULL, NULL));
    CHECK(counted == times && !clFinish(queue) && !clReleaseMemObject(buffer) && !clReleaseKernel(kernel));
}

void work(int times) {
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    work_on(queue, times);
    CHECK(!clReleaseCommandQueue(queue));
}

static void *on_own_thread(void *times) { return work(*(int *)times), NULL; }

void work_on_another_thread(int times) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, on_own_thread, &times) && !pthread_join(thread, NULL));
}

void work_as_in_opencl_1_1(cl_command_queue queue) {
    cl_event marker;
    CHECK(!clEnqueueMarker(queue, &marker) && !clEnqueueWaitForEvents(queue, 1, &marker) && !clEnqueueBarrier(queue));
    CHECK(!clReleaseEvent(marker) && !clFinish(queue));
}

/* As in a driver from before OpenCL 1.2. */
void remove_barriers_with_wait_lists(void) {
    void **slot = *(void ***)platform + 106;
    CHECK(!mprotect((void *)((uintptr_t)slot & -(uintptr_t)getpagesize()), 1, PROT_READ | PROT_WRITE));
    *slot = NULL;
}

/* An extension makes these without the dispatch table, and often at the address of a queue that is gone. */
int extensions_queue_has_times(void) {
    cl_command_queue (*make)(cl_context, cl_device_id, const cl_ulong *, cl_int *) =
        clGetExtensionFunctionAddressForPlatform(platform, "clCreateCommandQueueWithPropertiesKHR");
    cl_command_queue queue = make(context, device, (cl_ulong[]){CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0}, NULL);
    cl_event event;
    cl_ulong time;
    CHECK(!clEnqueueMarkerWithWaitList(queue, 0, NULL, &event) && !clFinish(queue));
    cl_int status = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL);
    CHECK(!clReleaseEvent(event) && !clReleaseCommandQueue(queue));
    return !status;
}

void drop_queue(cl_command_queue queue) { CHECK(!clReleaseCommandQueue(queue)); }

int has_extension(const char *function) { return clGetExtensionFunctionAddressForPlatform(platform, function) != NULL; }
