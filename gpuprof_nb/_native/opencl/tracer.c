/* Starting and stopping, call sites, and program builds. */
#include "tracer.h"

#include <stdlib.h>

#include "../core/libraries.h"

_Atomic int64_t opencl_epoch, epoch_began_ns;

static char *kernel_name(const struct driver *driver, cl_kernel kernel) {
    size_t size = 0;
    char *name = driver->GetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, 0, NULL, &size) ? NULL : calloc(size + 1, 1);
    if (name) driver->GetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, size, name, NULL);
    return name;
}

int64_t site_number(int64_t when, const struct site *site, const char *name, const struct driver *driver,
                    cl_kernel kernel) {
    uint64_t hash = mix(mix(mix(0, (uint64_t)when), (uintptr_t)name), (uintptr_t)kernel);
    _Static_assert(sizeof *site % 16 == 0, "pairs of words");
    /* Two chains, which the processor works on at once. */
    uint64_t words[sizeof *site / sizeof(uint64_t)], other = mix(1, kernel ? *generation_of(kernel) : 0);
    memcpy(words, site, sizeof words);
    for (size_t at = 0; at < sizeof words / sizeof *words; at += 2) {
        hash = mix(hash, words[at]);
        other = mix(other + 1, words[at + 1]);
    }
    hash = mix(hash, other);
    int64_t number = cache_get(hash);
    if (number) return number;
    char *asked = kernel ? kernel_name(driver, kernel) : NULL;
    const char *text = asked ? asked : name ? name : "";
    core_lock();
    if (opencl_epoch == when) number = key_number(&core_sites, site, sizeof *site, text, strlen(text));
    core_unlock();
    free(asked);
    return cache_put(hash, number);
}

int64_t site_here(int64_t when, int64_t device) {
    struct site site = {.thread = this_thread(), .stack = core_stack(), .kind = NO_KIND, .device = device};
    return site_number(when, &site, NULL, NULL, NULL);
}

/* Its address may soon be another kernel's. */
cl_int on_ReleaseKernel(cl_kernel kernel) {
    ++*generation_of(kernel);
    return driver_of(kernel)->ReleaseKernel(kernel);
}

static void log_build(int64_t when, int64_t start_ns) {
    if (!IS_TRACING(when)) return;
    int64_t end_ns = now_ns(), site = site_here(when, 0);
    core_lock();
    if (opencl_epoch == when) LOG(COMPILATIONS, site, start_ns, end_ns);
    core_unlock();
}

cl_int on_BuildProgram(cl_program program, DEVICES, const char *options, ON_BUILT) {
    int64_t when = opencl_epoch, start_ns = now_ns();
    cl_int status = driver_of(program)->BuildProgram(program, device_count, devices, options, notify, data);
    log_build(when, start_ns);
    return status;
}

cl_int on_CompileProgram(cl_program program, DEVICES, const char *options, cl_uint header_count,
                         const cl_program *headers, const char **header_names, ON_BUILT) {
    int64_t when = opencl_epoch, start_ns = now_ns();
    cl_int status = driver_of(program)->CompileProgram(program, device_count, devices, options, header_count, headers,
                                                       header_names, notify, data);
    log_build(when, start_ns);
    return status;
}

cl_program on_LinkProgram(cl_context context, DEVICES, const char *options, cl_uint part_count, const cl_program *parts,
                          ON_BUILT, cl_int *error) {
    int64_t when = opencl_epoch, start_ns = now_ns();
    cl_program program =
        driver_of(context)->LinkProgram(context, device_count, devices, options, part_count, parts, notify, data, error);
    log_build(when, start_ns);
    return program;
}

static void gather(void) {
    between_forks(find_drivers);
    each_active_queue(read_all_times);
    core_lock();
    log_waits_under_way();
    core_unlock();
}

static void end_epoch(void) {
    epoch_began_ns = now_ns();
    opencl_epoch += IS_TRACING(opencl_epoch);
    forget_waits();
    forget_mappings();
    log_reset(NULL);
}

/* The parent's objects are not the child's to use, or to release. */
static void in_forked_child(void) {
    end_epoch();
    forget_active_queues();
}

void opencl_start(bool hooks_tables) {
    watch_drivers(hooks_tables);
    core_lock();
    on_fork(in_forked_child);
    end_epoch();
    log_reset(gather);
    opencl_epoch++;
    core_unlock();
}

void opencl_close(void) {
    each_active_queue(flush_if_alive);
    core_lock();
    end_all_polls();
    core_unlock();
}

void opencl_stop(void) {
    watch_drivers(false);
    core_lock();
    end_epoch();
    core_unlock();
    each_active_queue(read_last_times);
}
