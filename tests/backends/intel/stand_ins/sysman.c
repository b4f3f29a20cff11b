// Sysman. Each kind of sensor has a decoy that comes first.
#include "machine.h"

typedef struct {
    int gpu, part, kind;
} Sensor;

enum { POWER, CLOCK, MEMORY, TEMPERATURE, KINDS, MEMORY_POWER_DOMAIN = 4 };
static Sensor sensors[MOST_GPUS][KINDS][3 + MOST_PARTS * 2];
static Device managed[MOST_GPUS];
static int driver;

ZE_DLLEXPORT ze_result_t stand_in_zes_init(uint32_t flags) {
    REQUIRE(flags == 0 && !has_legacy_sysman);
    if (setting("no_zes_init", 0)) return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    // In another order than the core's.
    for (int i = 0, count = (int)setting("gpus", 1); i < count; i++)
        managed[i] = (Device){.gpu = count - 1 - i, .part = -1, .by_zes_init = true};
    if (!has_zes_init) record("zesInit");
    has_zes_init = true;
    return ZE_RESULT_SUCCESS;
}

ZE_DLLEXPORT ze_result_t stand_in_zes_drivers(uint32_t *count, zes_driver_handle_t *handles) {
    REQUIRE(has_zes_init);
    return list(count, handles, &driver, 0, 1);
}

ZE_DLLEXPORT ze_result_t stand_in_zes_devices(zes_driver_handle_t handle, uint32_t *count, zes_device_handle_t *handles) {
    REQUIRE((void *)handle == &driver);
    return list(count, handles, managed, sizeof(Device), (uint32_t)setting("gpus", 1));
}

static ze_result_t get_properties(zes_device_handle_t device, zes_device_properties_t *properties) {
    REQUIRE(properties->stype == ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES && !properties->pNext);
    if (!setting("no_sysman_uuid", 0)) fill_uuid((Device *)device, &properties->core.uuid);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t list_sensors(zes_device_handle_t handle, uint32_t *count, void *handles, int what) {
    Device *device = (Device *)handle;
    REQUIRE(device->part < 0 && (device->by_zes_init || has_legacy_sysman));
    if (!device->by_zes_init && setting("no_legacy_sysman", 0)) return ZE_RESULT_ERROR_UNINITIALIZED;
    Sensor *own = sensors[device->gpu][what];
    uint32_t found = 0;
    int parts = part_count(device);
    if (what == POWER && !setting("no_power_domains", 0)) {
        own[found++] = (Sensor){device->gpu, -1, MEMORY_POWER_DOMAIN};
        own[found++] = (Sensor){device->gpu, -1, ZES_POWER_DOMAIN_PACKAGE};
    }
    if (what == POWER) own[found++] = (Sensor){device->gpu, -1, ZES_POWER_DOMAIN_CARD};
    const int decoys[] = {0, ZES_FREQ_DOMAIN_MEMORY, ZES_MEM_LOC_SYSTEM, ZES_TEMP_SENSORS_GLOBAL};
    const int real[] = {0, ZES_FREQ_DOMAIN_GPU, ZES_MEM_LOC_DEVICE, ZES_TEMP_SENSORS_GPU};
    for (int part = parts ? 0 : -1; what != POWER && part < parts; part++) {
        own[found++] = (Sensor){device->gpu, part, decoys[what]};
        own[found++] = (Sensor){device->gpu, part, real[what]};
    }
    return list(count, handles, own, sizeof(Sensor), found);
}

#define DESCRIBE(name)                                                       \
    Sensor *sensor = (Sensor *)handle;                                       \
    REQUIRE(properties->stype == ZES_STRUCTURE_TYPE_##name##_PROPERTIES);    \
    properties->onSubdevice = sensor->part >= 0;                             \
    properties->subdeviceId = sensor->part < 0 ? 0 : (uint32_t)sensor->part

// What tells one device's readings from another's.
static int place(const Sensor *sensor) { return 10 * sensor->gpu + sensor->part + 1; }

static ze_result_t list_power(zes_device_handle_t device, uint32_t *count, zes_pwr_handle_t *handles) {
    return list_sensors(device, count, handles, POWER);
}

static ze_result_t describe_power(zes_pwr_handle_t handle, zes_power_properties_t *properties) {
    DESCRIBE(POWER);
    zes_power_ext_properties_t *more = properties->pNext;
    if (setting("no_power_domains", 0)) return more ? ZE_RESULT_ERROR_UNSUPPORTED_FEATURE : ZE_RESULT_SUCCESS;
    REQUIRE(more && more->stype == ZES_STRUCTURE_TYPE_POWER_EXT_PROPERTIES && !more->pNext);
    more->domain = (zes_power_domain_t)sensor->kind;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t read_energy(zes_pwr_handle_t handle, zes_power_energy_counter_t *counter) {
    Sensor *sensor = (Sensor *)handle;
    if (sensor->kind == ZES_POWER_DOMAIN_CARD) MAY_FAIL(zesPowerGetEnergyCounter);
    uint64_t watts = sensor->kind == ZES_POWER_DOMAIN_CARD ? 150 : sensor->kind == ZES_POWER_DOMAIN_PACKAGE ? 120 : 9;
    counter->timestamp = (uint64_t)now_ns(CLOCK_MONOTONIC) / 1000;
    counter->energy = (watts + (uint64_t)place(sensor)) * counter->timestamp;
    if (setting("whole_joules", 0)) counter->energy = 15 * counter->timestamp / 1000000 * 1000000;
    static uint64_t reads, lowered;
    if (setting("energy_wraps", 0) && ++reads == 4) lowered = counter->energy - 1;
    counter->energy -= lowered;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t list_clocks(zes_device_handle_t device, uint32_t *count, zes_freq_handle_t *handles) {
    return list_sensors(device, count, handles, CLOCK);
}

static ze_result_t describe_clock(zes_freq_handle_t handle, zes_freq_properties_t *properties) {
    DESCRIBE(FREQ);
    properties->type = (zes_freq_domain_t)sensor->kind;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t read_clock(zes_freq_handle_t handle, zes_freq_state_t *state) {
    Sensor *sensor = (Sensor *)handle;
    REQUIRE(state->stype == ZES_STRUCTURE_TYPE_FREQ_STATE && !state->pNext);
    state->request = 2400;
    state->actual = setting("unknown_clock", 0) ? -1 : sensor->kind == ZES_FREQ_DOMAIN_GPU ? 1900 + place(sensor) : 800;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t list_memory(zes_device_handle_t device, uint32_t *count, zes_mem_handle_t *handles) {
    return list_sensors(device, count, handles, MEMORY);
}

static ze_result_t describe_memory(zes_mem_handle_t handle, zes_mem_properties_t *properties) {
    DESCRIBE(MEM);
    properties->location = (zes_mem_loc_t)sensor->kind;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t read_memory(zes_mem_handle_t handle, zes_mem_state_t *state) {
    Sensor *sensor = (Sensor *)handle;
    REQUIRE(state->stype == ZES_STRUCTURE_TYPE_MEM_STATE && !state->pNext);
    uint64_t used = sensor->kind == ZES_MEM_LOC_DEVICE ? 5000000000ULL + (uint64_t)place(sensor) : 1;
    state->size = 1ULL << 34;
    state->free = state->size - (setting("hidden_memory", 0) ? 0 : used);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t list_thermometers(zes_device_handle_t device, uint32_t *count, zes_temp_handle_t *handles) {
    MAY_FAIL(zesDeviceEnumTemperatureSensors);
    return list_sensors(device, count, handles, TEMPERATURE);
}

static ze_result_t describe_thermometer(zes_temp_handle_t handle, zes_temp_properties_t *properties) {
    DESCRIBE(TEMP);
    properties->type = (zes_temp_sensors_t)sensor->kind;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t read_temperature(zes_temp_handle_t handle, double *celsius) {
    Sensor *sensor = (Sensor *)handle;
    MAY_FAIL(zesTemperatureGetState);
    *celsius = sensor->kind == ZES_TEMP_SENSORS_GPU ? 60 + place(sensor) : 99;
    return ZE_RESULT_SUCCESS;
}

#ifdef HEADERS_HAVE_ZES_INIT
TABLE(zesGetGlobalProcAddrTable, zes_global_dditable_t) {
    table->pfnInit = stand_in_zes_init;
    return ZE_RESULT_SUCCESS;
}

TABLE(zesGetDriverProcAddrTable, zes_driver_dditable_t) {
    table->pfnGet = stand_in_zes_drivers;
    return ZE_RESULT_SUCCESS;
}
#endif

TABLE(zesGetDeviceProcAddrTable, zes_device_dditable_t) {
#ifdef HEADERS_HAVE_ZES_INIT
    table->pfnGet = stand_in_zes_devices;
#endif
    table->pfnGetProperties = get_properties;
    table->pfnEnumPowerDomains = list_power;
    table->pfnEnumFrequencyDomains = list_clocks;
    table->pfnEnumMemoryModules = list_memory;
    table->pfnEnumTemperatureSensors = list_thermometers;
    return ZE_RESULT_SUCCESS;
}

TABLE(zesGetPowerProcAddrTable, zes_power_dditable_t) {
    table->pfnGetProperties = describe_power;
    table->pfnGetEnergyCounter = read_energy;
    return ZE_RESULT_SUCCESS;
}

TABLE(zesGetFrequencyProcAddrTable, zes_frequency_dditable_t) {
    table->pfnGetProperties = describe_clock;
    table->pfnGetState = read_clock;
    return ZE_RESULT_SUCCESS;
}

TABLE(zesGetMemoryProcAddrTable, zes_memory_dditable_t) {
    table->pfnGetProperties = describe_memory;
    table->pfnGetState = read_memory;
    return ZE_RESULT_SUCCESS;
}

TABLE(zesGetTemperatureProcAddrTable, zes_temperature_dditable_t) {
    table->pfnGetProperties = describe_thermometer;
    table->pfnGetState = read_temperature;
    return ZE_RESULT_SUCCESS;
}
