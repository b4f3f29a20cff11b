// Devices, contexts and timers.
#include <stdarg.h>
#include <unistd.h>

#include "machine.h"

bool has_core, has_metrics, has_zes_init, has_legacy_sysman;
static Device gpus[MOST_GPUS], parts[MOST_PARTS], shown[MOST_GPUS + MOST_PARTS];
static int driver, contexts, shown_count;
static bool is_masked;

static const char *setting_text(const char *name) {
    char key[80];
    snprintf(key, sizeof key, ";%s=", name);
    const char *found = getenv("STAND_IN") ? strstr(getenv("STAND_IN"), key) : NULL;
    return found ? found + strlen(key) : NULL;
}

long long setting(const char *name, long long otherwise) {
    return setting_text(name) ? strtoll(setting_text(name), NULL, 0) : otherwise;
}

FILE *open_in_folder(const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_FOLDER"), name);
    return fopen(path, mode);
}

void record(const char *format, ...) {
    FILE *log = open_in_folder("log", "a");
    va_list arguments;
    va_start(arguments, format);
    fprintf(log, "%d ", getpid());
    vfprintf(log, format, arguments);
    fputc('\n', log);
    va_end(arguments);
    fclose(log);
}

int64_t now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int64_t epoch_ns;
static uint64_t epoch_ticks;
static double ticks_per_ns;

uint64_t ticks_at(int64_t host_ns) {
    if (!epoch_ns) {
        epoch_ns = host_ns;
        epoch_ticks = (1ULL << (setting("wide_stamps", 0) ? 52 : 36)) - setting("wrap_ms", 9000000) * (TIMER_HZ / 1000);
        ticks_per_ns = TIMER_HZ * 1e-9 * (1 + 1e-6 * (double)setting("drift_ppm", 0));
    }
    return epoch_ticks + (uint64_t)(int64_t)((double)(host_ns - epoch_ns) * ticks_per_ns);
}

int64_t host_ns_at(uint64_t ticks) { return epoch_ns + (int64_t)((double)(int64_t)(ticks - epoch_ticks) / ticks_per_ns); }

int part_count(const Device *device) { return device->gpu == 0 && device->part < 0 ? (int)setting("parts", 0) : 0; }

void fill_uuid(const Device *device, ze_device_uuid_t *uuid) {
    *uuid = (ze_device_uuid_t){{0x86, 0x80, (uint8_t)device->gpu, [15] = (uint8_t)(device->part + 1)}};
    bool is_last = device->part == setting("parts", 0) - 1;
    const char *given = device->part < 0 ? setting_text("uuid") : is_last ? setting_text("part_uuid") : NULL;
    for (int i = 0; given && device->gpu == 0 && i < 16; i++) sscanf(given + 2 * i, "%2hhx", &uuid->id[i]);
}

ze_result_t list(uint32_t *count, void *handles, const void *items, size_t size, uint32_t available) {
    REQUIRE(count && (handles || !*count));
    if (!*count) handles = NULL;
    if (!*count || *count > available) *count = available;
    for (uint32_t i = 0; handles && i < *count; i++) ((const void **)handles)[i] = (const char *)items + i * size;
    return ZE_RESULT_SUCCESS;
}

static bool is_on(const char *variable) { return getenv(variable) && !strcmp(getenv(variable), "1"); }

// A mask of one entry, such as "1" or "0.1". A single sub-device is shown as a GPU, with its own UUID.
static void apply_mask(const char *mask) {
    int gpu = 0, part = -1;
    sscanf(mask, "%d.%d", &gpu, &part);
    is_masked = true;
    if (gpu < setting("gpus", 1)) shown[shown_count++] = (Device){.gpu = gpu, .part = part};
}

static ze_result_t init(ze_init_flags_t flags) {
    REQUIRE(flags == ZE_INIT_FLAG_GPU_ONLY);
    if (setting("crash", 0)) _exit(9);
    MAY_FAIL(zeInit);
    if (is_on("ZET_ENABLE_METRICS") && setting("no_libraries", 0)) return ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE;
    if (has_core) return ZE_RESULT_SUCCESS;
    has_core = true;
    has_metrics = is_on("ZET_ENABLE_METRICS");
    has_legacy_sysman = is_on("ZES_ENABLE_SYSMAN");
    REQUIRE(!(has_legacy_sysman && has_zes_init));
    for (int i = 0; i < MOST_GPUS; i++) gpus[i] = (Device){.gpu = i, .part = -1};
    for (int i = 0; i < MOST_PARTS; i++) parts[i] = (Device){.gpu = 0, .part = i};
    if (getenv("ZE_AFFINITY_MASK")) apply_mask(getenv("ZE_AFFINITY_MASK"));
    puts("a driver's chatter");
    fflush(stdout);
    record("zeInit");
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_drivers(uint32_t *count, ze_driver_handle_t *handles) {
    REQUIRE(has_core);
    return list(count, handles, &driver, 0, 1);
}

static ze_result_t get_driver_properties(ze_driver_handle_t handle, ze_driver_properties_t *properties) {
    REQUIRE((void *)handle == &driver && properties->stype == ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
    properties->driverVersion = 0x1031234;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_devices(ze_driver_handle_t handle, uint32_t *count, ze_device_handle_t *handles) {
    REQUIRE((void *)handle == &driver);
    if (is_masked) return list(count, handles, shown, sizeof(Device), (uint32_t)shown_count);
    return list(count, handles, gpus, sizeof(Device), (uint32_t)setting("gpus", 1));
}

static ze_result_t get_parts(ze_device_handle_t device, uint32_t *count, ze_device_handle_t *handles) {
    return list(count, handles, parts, sizeof(Device), (uint32_t)part_count((Device *)device));
}

static ze_result_t get_properties(ze_device_handle_t handle, ze_device_properties_t *properties) {
    Device *device = (Device *)handle;
    bool in_ticks = properties->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2, wide = setting("wide_stamps", 0);
    REQUIRE((in_ticks || properties->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES) && !properties->pNext);
    *properties = (ze_device_properties_t){
        .stype = properties->stype,
        .type = ZE_DEVICE_TYPE_GPU,
        .vendorId = 0x8086,
        .flags = (device->part >= 0 ? ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE : 0) |
                 (device->gpu == 0 && setting("integrated", 0) ? ZE_DEVICE_PROPERTY_FLAG_INTEGRATED : 0),
        .subdeviceId = device->part < 0 ? 0 : (uint32_t)device->part,
        .timerResolution = in_ticks ? TIMER_HZ : 1000000000 / TIMER_HZ,
        .timestampValidBits = wide ? 64 : 36,
        .kernelTimestampValidBits = wide ? 64 : 32,
    };
    fill_uuid(device, &properties->uuid);
    snprintf(properties->name, sizeof properties->name, "Stand-in %d", device->gpu);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_timestamps(ze_device_handle_t device, uint64_t *host, uint64_t *ticks) {
    REQUIRE(device && host && ticks);
    int64_t before, raw, after;
    do {  // so that only `late_host_time` parts the two
        before = now_ns(CLOCK_MONOTONIC), raw = now_ns(CLOCK_MONOTONIC_RAW), after = now_ns(CLOCK_MONOTONIC);
    } while (after - before > 5000);
    static unsigned calls;
    if (setting("late_host_time", 0) && ++calls % 4 == 0) usleep(3000), raw = now_ns(CLOCK_MONOTONIC_RAW);
    *host = (uint64_t)(setting("foreign_host_time", 0) ? now_ns(CLOCK_REALTIME) : raw);
    *ticks = ticks_at(before) & (setting("wide_stamps", 0) ? ~0ULL : (1ULL << 36) - 1);
    if (!setting("foreign_host_time", 0)) usleep(300);  // the call takes much longer than that reading
    return ZE_RESULT_SUCCESS;
}

static ze_result_t create_context(ze_driver_handle_t handle, const ze_context_desc_t *asked, ze_context_handle_t *made) {
    REQUIRE((void *)handle == &driver && asked->stype == ZE_STRUCTURE_TYPE_CONTEXT_DESC && !asked->flags);
    *made = calloc(1, sizeof(int));  // how many devices it has a group active on
    contexts++;
    record("zeContextCreate");
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_context(ze_context_handle_t context) {
    REQUIRE(contexts-- > 0 && *(int *)context == 0);
    free(context);
    record("zeContextDestroy");
    return ZE_RESULT_SUCCESS;
}

TABLE(zeGetGlobalProcAddrTable, ze_global_dditable_t) {
    table->pfnInit = init;
    return ZE_RESULT_SUCCESS;
}

TABLE(zeGetDriverProcAddrTable, ze_driver_dditable_t) {
    table->pfnGet = get_drivers;
    table->pfnGetProperties = get_driver_properties;
    return ZE_RESULT_SUCCESS;
}

TABLE(zeGetDeviceProcAddrTable, ze_device_dditable_t) {
    table->pfnGet = get_devices;
    table->pfnGetSubDevices = get_parts;
    table->pfnGetProperties = get_properties;
    table->pfnGetGlobalTimestamps = get_timestamps;
    return ZE_RESULT_SUCCESS;
}

TABLE(zeGetContextProcAddrTable, ze_context_dditable_t) {
    table->pfnCreate = create_context;
    table->pfnDestroy = destroy_context;
    return ZE_RESULT_SUCCESS;
}
