/* The user's queues. One that is made during a profile gets profiling switched on, and answers as if it had not. */
#include <stdio.h>
#include <stdlib.h>

#include "tracer.h"

static struct map queues, devices;
static struct vector active;

int64_t device_number(const struct driver *driver, cl_device_id handle) {
    core_lock();
    const struct entry *known = map_find(&devices, handle);
    int64_t number = known ? known->numbers[0] : 0;
    core_unlock();
    if (number) return number;
    /* Asked now, since a part of a device may be gone before Python hears of it. */
    struct device device = {.handle = (int64_t)(uintptr_t)handle};
    char name[512] = "", platform_name[512] = "", names[sizeof name + sizeof platform_name];
    cl_platform_id platform;
    cl_bitfield type;
    size_t size = 0;
    device.is_cpu = ASK(driver, GetDeviceInfo, handle, CL_DEVICE_TYPE, type) && type & CL_DEVICE_TYPE_CPU;
    driver->GetDeviceInfo(handle, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    if (ASK(driver, GetDeviceInfo, handle, CL_DEVICE_PLATFORM, platform))
        driver->GetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof platform_name - 1, platform_name, NULL);
    char *extensions = driver->GetDeviceInfo(handle, CL_DEVICE_EXTENSIONS, 0, NULL, &size) ? NULL : calloc(size + 1, 1);
    if (extensions && !driver->GetDeviceInfo(handle, CL_DEVICE_EXTENSIONS, size, extensions, NULL) &&
        strstr(extensions, "cl_khr_device_uuid"))
        driver->GetDeviceInfo(handle, CL_DEVICE_UUID_KHR, sizeof device.uuid, device.uuid, NULL);
    free(extensions);
    snprintf(names, sizeof names, "%s\n%s", name, platform_name);
    core_lock();
    struct entry *entry = map_put(&devices, handle);
    number = key_number(&core_devices, &device, sizeof device, names, strlen(names));
    if (entry) entry->numbers[0] = number;
    core_unlock();
    return number;
}

struct queue *find_queue(cl_command_queue handle) {
    const struct entry *entry = map_find(&queues, handle);
    return entry ? entry->pointer : NULL;
}

static void free_if_unused(struct queue *queue) {
    if (!queue->is_replaced || queue->is_active || queue->calls) return;
    vector_free(&queue->asked);
    vector_free(&queue->tail);
    vector_free(&queue->pending);
    free(queue);
}

static void retire(struct queue *queue) {
    queue->is_replaced = queue->is_released = true;
    free_if_unused(queue);
}

/* A new queue may have the address of one that is gone. */
static void forget(cl_command_queue handle) {
    core_lock();
    struct entry *entry = map_find(&queues, handle);
    if (entry) {
        retire(entry->pointer);
        map_remove(&queues, entry);
    }
    core_unlock();
}

/* `asked` is NULL unless the queue is promoted. */
static bool learn(const struct driver *driver, cl_command_queue handle, const struct vector *asked) {
    cl_context context;
    cl_device_id device;
    cl_bitfield flags, type;
    if (!ASK(driver, GetCommandQueueInfo, handle, CL_QUEUE_PROPERTIES, flags) ||
        !ASK(driver, GetCommandQueueInfo, handle, CL_QUEUE_CONTEXT, context) ||
        !ASK(driver, GetCommandQueueInfo, handle, CL_QUEUE_DEVICE, device))
        return false;
    struct queue *queue = malloc(sizeof *queue);
    if (!queue) return false;
    *queue = (struct queue){
        .driver = driver,
        .handle = handle,
        .context = context,
        .device_id = device,
        .flags = flags,
        .device = device_number(driver, device),
        .is_on_cpu = ASK(driver, GetDeviceInfo, device, CL_DEVICE_TYPE, type) && type & CL_DEVICE_TYPE_CPU,
        .is_unordered = flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
        .has_profiling = flags & CL_QUEUE_PROFILING_ENABLE,
        .references = asked != NULL,
    };
    if (asked) vector_add(&queue->asked, asked->bytes, asked->size);
    core_lock();
    struct entry *entry = map_put(&queues, handle);
    /* An extension can make a queue unseen, at the address of one that is gone. */
    struct queue *known = entry ? entry->pointer : NULL;
    if (known && (known->flags != flags || known->context != context || known->device_id != device)) {
        retire(known);
        known = NULL;
    }
    if (known) known->is_released = false;
    if (entry && !known) entry->pointer = queue;
    queue->is_replaced = !entry || entry->pointer != queue;
    free_if_unused(queue);
    core_unlock();
    return entry;
}

struct queue *enter_queue(const struct driver *driver, cl_command_queue handle, int64_t when, int64_t *number) {
    static int64_t numbered_in, next_number;
    core_lock();
    struct queue *queue = find_queue(handle);
    if (!queue || queue->is_released) {
        core_unlock();
        return learn(driver, handle, NULL) ? enter_queue(driver, handle, when, number) : NULL;
    }
    if (opencl_epoch != when) {
        core_unlock();
        return NULL;
    }
    if (queue->epoch != when) {
        next_number = numbered_in == when ? next_number : 0;
        queue->epoch = numbered_in = when;
        queue->number = next_number++;
        queue->barrier = MISSING;
        queue->tail.size = 0;
    }
    *number = queue->number;
    queue->calls++;
    core_unlock();
    return queue;
}

void leave_queue(struct queue *queue) {
    queue->calls--;
    free_if_unused(queue);
}

void activate(struct queue *queue) {
    if (!queue->is_active) queue->is_active = ADD(active, queue);
}

void forget_active_queues(void) {
    for (size_t at = 0; at < COUNT(active, struct queue *); at++) {
        struct queue *queue = AT(active, struct queue *, at);
        queue->is_active = queue->is_being_read = queue->is_flushing = false;
        queue->pending.size = queue->first_pending = 0;
        queue->shadow = (struct shadow){0};
    }
    active.size = 0;
}

void each_active_queue(void (*act)(struct queue *queue)) {
    struct vector entered = {0};
    size_t kept = 0;
    core_lock();
    for (size_t at = 0; at < COUNT(active, struct queue *); at++) {
        struct queue *queue = AT(active, struct queue *, at);
        if ((queue->is_active = queue->pending.size || queue->shadow.queue)) {
            AT(active, struct queue *, kept++) = queue;
            queue->calls += ADD(entered, queue);
        } else {
            free_if_unused(queue);
        }
    }
    active.size = kept * sizeof(struct queue *);
    for (size_t at = 0; at < COUNT(entered, struct queue *); at++) {
        core_unlock();
        act(AT(entered, struct queue *, at));
        core_lock();
        leave_queue(AT(entered, struct queue *, at));
    }
    core_unlock();
    vector_free(&entered);
}

/* Some runtimes start nothing until a flush. A release is one too, and may have been the queue's last. */
void flush_if_alive(struct queue *queue) {
    core_lock();
    bool flushes = !queue->is_released && !queue->is_flushing && queue->pending.size;
    queue->is_flushing |= flushes;
    core_unlock();
    if (!flushes) return;
    queue->driver->Flush(queue->handle);
    core_lock();
    queue->is_flushing = false;
    core_unlock();
}

static void count_references(cl_command_queue handle, int64_t change) {
    core_lock();
    struct queue *queue = find_queue(handle);
    if (queue && queue->references) queue->references += change;
    core_unlock();
}

cl_int on_RetainCommandQueue(cl_command_queue handle) {
    count_references(handle, 1);
    return driver_of(handle)->RetainCommandQueue(handle);
}

cl_int on_ReleaseCommandQueue(cl_command_queue handle) {
    count_references(handle, -1);
    for (bool is_flushing = true; is_flushing;) {
        core_lock();
        struct queue *queue = find_queue(handle);
        if (queue) queue->is_released = true;
        is_flushing = queue && queue->is_flushing;
        core_unlock();
        if (is_flushing) sleep_ms(1);
    }
    return driver_of(handle)->ReleaseCommandQueue(handle);
}

static bool promotes(const struct driver *driver, cl_bitfield flags) {
    return IS_TRACING(opencl_epoch) && driver->is_hooked && !(flags & (CL_QUEUE_PROFILING_ENABLE | CL_QUEUE_ON_DEVICE));
}

/* False if it could not be disguised. The caller then makes the queue that was asked for. */
static bool is_disguised(const struct driver *driver, cl_command_queue promoted, const struct vector *asked) {
    if (!promoted) return false;
    forget(promoted);
    if (learn(driver, promoted, asked)) return true;
    driver->ReleaseCommandQueue(promoted);
    return false;
}

cl_command_queue on_CreateCommandQueue(cl_context context, cl_device_id device, cl_bitfield flags, cl_int *error) {
    const struct driver *driver = driver_of(context);
    cl_command_queue queue = NULL;
    if (promotes(driver, flags))
        queue = driver->CreateCommandQueue(context, device, flags | CL_QUEUE_PROFILING_ENABLE, error);
    if (!is_disguised(driver, queue, &(struct vector){0}))
        forget(queue = driver->CreateCommandQueue(context, device, flags, error));
    return queue;
}

cl_command_queue on_CreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                     const cl_ulong *properties, cl_int *error) {
    const struct driver *driver = driver_of(context);
    struct vector wanted = {0};
    cl_ulong flags = 0;
    size_t count = 0;
    bool fits = true;
    for (; properties && properties[count]; count += 2)
        if (properties[count] == CL_QUEUE_PROPERTIES && !flags)
            flags = properties[count + 1];
        else
            fits &= vector_add(&wanted, &properties[count], 2 * sizeof *properties);
    cl_ulong last[] = {CL_QUEUE_PROPERTIES, flags | CL_QUEUE_PROFILING_ENABLE, 0};
    cl_command_queue queue = NULL;
    if (promotes(driver, flags) && fits && ADD(wanted, last))
        queue = driver->CreateCommandQueueWithProperties(context, device, &AT(wanted, cl_ulong, 0), error);
    vector_free(&wanted);
    struct vector asked = {(char *)properties, properties ? (count + 1) * sizeof *properties : 0, 0};
    if (!is_disguised(driver, queue, &asked))
        forget(queue = driver->CreateCommandQueueWithProperties(context, device, properties, error));
    return queue;
}

bool is_promoted(cl_command_queue handle) {
    core_lock();
    const struct queue *queue = find_queue(handle);
    bool is = queue && queue->references;
    core_unlock();
    return is;
}

cl_int on_GetCommandQueueInfo(cl_command_queue handle, QUESTION) {
    const struct driver *driver = driver_of(handle);
    if ((name != CL_QUEUE_PROPERTIES && name != CL_QUEUE_PROPERTIES_ARRAY) || !is_promoted(handle))
        return driver->GetCommandQueueInfo(handle, name, room, answer, size);
    size_t unused;
    cl_int status = name == CL_QUEUE_PROPERTIES ? driver->GetCommandQueueInfo(handle, name, room, answer, size)
                                                : driver->GetCommandQueueInfo(handle, name, 0, NULL, &unused);
    if (status) return status;
    if (name == CL_QUEUE_PROPERTIES) {
        if (answer) *(cl_bitfield *)answer &= ~(cl_bitfield)CL_QUEUE_PROFILING_ENABLE;
        return CL_SUCCESS;
    }
    core_lock();
    struct vector asked = find_queue(handle)->asked;
    core_unlock();
    if (answer && room < asked.size) return CL_INVALID_VALUE;
    if (answer && asked.size) memcpy(answer, asked.bytes, asked.size);
    if (size) *size = asked.size;
    return CL_SUCCESS;
}
