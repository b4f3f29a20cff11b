// Metric groups and the streamer. As in Intel's driver, a raw report holds running totals, and values are
// reckoned from the report before, even if that was of an earlier stream.
#include "machine.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
enum { LATENCY_NS = 5000000, BY_TIMER = 1, BY_SWITCH = 8, FILLERS = 30, MOST_METRICS = 48 };
typedef enum { STAMP, REASON, TIME, ACTIVE, STALL, HOST_TIME, PER_TICK, CONSTANT } Source;

typedef struct {
    char name[32];
    const char *unit;
    zet_metric_type_t type;
    zet_value_type_t result;
    Source source;
    double factor;
} Metric;

typedef struct {
    uint64_t ticks, reason;
    double active, stall;  // percentages, summed over ticks
} Report;

typedef struct Group {
    const char *name;
    zet_metric_group_sampling_type_flags_t sampling;
    Device *device;
    uint32_t count;
    Metric metrics[MOST_METRICS];
    Report saved;
} Group;

typedef struct Streamer {
    Device *device;
    uint64_t period, capacity, number;  // of the next report
    uint64_t first_ticks;
    Report last;
    bool has_warned;
} Streamer;

static Group groups[MOST_GPUS][MOST_PARTS + 1][5];

static void add(Group *group, const char *name, const char *unit, zet_metric_type_t type, zet_value_type_t result,
                Source source, double factor) {
    Metric *metric = &group->metrics[group->count++];
    *metric = (Metric){"", unit, type, result, source, factor};
    snprintf(metric->name, sizeof metric->name, "%s", name);
}

#define ADD(group, name, unit, type, result, ...) \
    add(group, name, unit, ZET_METRIC_TYPE_##type, ZET_VALUE_TYPE_##result, __VA_ARGS__)

static void make_groups(Device *device, Group *own) {
    const char *names[] = {"ComputeBasic", "ComputeBasic", "RenderBasic", "EuStallSampling", "OnlyForQueries"};
    for (size_t i = 0; i < COUNT(names); i++) {
        bool by_event = i == 0 || i == 4;
        own[i] = (Group){.name = names[i], .device = device};
        own[i].sampling = by_event ? ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_EVENT_BASED
                                   : ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED;
        ADD(&own[i], "GpuTime", "ns", DURATION, UINT64, TIME, 1);
    }
    Group *compute = &own[1], *render = &own[2];
    ADD(compute, "GpuCoreClocks", "cycles", EVENT, UINT64, PER_TICK, 100);
    ADD(compute, "AvgGpuCoreFrequencyMHz", "MHz", EVENT, UINT32, CONSTANT, 1920);
    ADD(compute, "GPU_MEMORY_BYTE_READ", "bytes", THROUGHPUT, UINT64, PER_TICK, 5000 * (device->part + 2));
    ADD(compute, "GPU_MEMORY_BYTE_WRITE_RATE", "GBpS", THROUGHPUT, FLOAT32, CONSTANT, 12.5);
    ADD(compute, "HostTime", "number", RATIO, FLOAT64, HOST_TIME, 1);
    ADD(compute, "OddlyTyped", "number", RATIO, BOOL8, CONSTANT, 1);
    for (Group *group = compute; group <= render; group++) {
        ADD(group, device->gpu ? "EuActive" : "XVE_ACTIVE", "percent", DURATION, FLOAT32, ACTIVE, 1);
        ADD(group, device->gpu ? "EuStall" : "XVE_STALL", "percent", DURATION, FLOAT32, STALL, 1);
    }
    for (int i = 0; i < FILLERS; i++) {
        char name[32];
        snprintf(name, sizeof name, "COUNTER_%d", i);
        if (i % 5) ADD(compute, name, "events", EVENT, UINT64, PER_TICK, i);
        else ADD(compute, name, "percent", DURATION, FLOAT32, ACTIVE, 1.0 / (2 + i / 5));
    }
    ADD(render, "PIXELS", "pixels", EVENT, UINT64, PER_TICK, 2);
    if (setting("oddities", 0)) {
        ADD(render, "ResultUncertainty", "percent", EVENT, UINT64, CONSTANT, 0);
        ADD(render, "PixelsRendered", "fragments", EVENT, UINT64, PER_TICK, 2);
    }
    for (Group *group = own; group < own + COUNT(names); group++) {
        if (group == own + 3) continue;
        ADD(group, "QueryBeginTime", "ns", TIMESTAMP, UINT64, STAMP, 1);
        ADD(group, "ReportReason", "(null)", EVENT, UINT64, REASON, 1);
        ADD(group, "ContextId", "(null)", RAW, UINT64, CONSTANT, 7);
    }
}

static ze_result_t get_groups(zet_device_handle_t handle, uint32_t *count, zet_metric_group_handle_t *handles) {
    Device *device = (Device *)handle;
    REQUIRE(has_metrics);
    MAY_FAIL(zetMetricGroupGet);
    FILE *sysctl = open_in_folder("dev/xe/observation_paranoid", "r");
    int paranoid = sysctl ? fgetc(sysctl) : '0';
    if (sysctl) fclose(sysctl);
    if (paranoid != '0') return ZE_RESULT_ERROR_UNKNOWN;
    Group *own = groups[device->gpu][device->part + 1];
    if (!own->name) make_groups(device, own), record("zetMetricGroupGet");
    return list(count, handles, own, sizeof(Group), COUNT(groups[0][0]));
}

static ze_result_t get_group_properties(zet_metric_group_handle_t handle, zet_metric_group_properties_t *properties) {
    Group *group = (Group *)handle;
    REQUIRE(properties->stype == ZET_STRUCTURE_TYPE_METRIC_GROUP_PROPERTIES && !properties->pNext);
    strcpy(properties->name, group->name);
    properties->samplingType = group->sampling;
    properties->metricCount = group->count;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_metrics(zet_metric_group_handle_t group, uint32_t *count, zet_metric_handle_t *handles) {
    return list(count, handles, ((Group *)group)->metrics, sizeof(Metric), ((Group *)group)->count);
}

static ze_result_t get_metric_properties(zet_metric_handle_t handle, zet_metric_properties_t *properties) {
    Metric *metric = (Metric *)handle;
    REQUIRE(properties->stype == ZET_STRUCTURE_TYPE_METRIC_PROPERTIES && !properties->pNext);
    strcpy(properties->name, metric->name);
    snprintf(properties->description, sizeof properties->description, "The made-up %s.", metric->name);
    strcpy(properties->component, metric->source <= REASON ? "Report Meta Data" : "GPU");
    strcpy(properties->resultUnits, metric->unit);
    properties->metricType = metric->type;
    properties->resultType = metric->result;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t activate(zet_context_handle_t context, zet_device_handle_t handle, uint32_t count,
                            zet_metric_group_handle_t *chosen) {
    Device *device = (Device *)handle;
    REQUIRE(!device->streamer && count <= 1 && !!count == !device->active);
    REQUIRE(!count || ((Group *)chosen[0])->device == device);
    if (count) MAY_FAIL(zetContextActivateMetricGroups);
    device->active = count ? (Group *)chosen[0] : NULL;
    *(int *)context += count ? 1 : -1;
    record("zetContextActivateMetricGroups %s", count ? device->active->name : "none");
    return ZE_RESULT_SUCCESS;
}

static ze_result_t open_streamer(zet_context_handle_t context, zet_device_handle_t handle,
                                 zet_metric_group_handle_t group, zet_metric_streamer_desc_t *asked,
                                 ze_event_handle_t event, zet_metric_streamer_handle_t *made) {
    Device *device = (Device *)handle;
    REQUIRE(context && !event && asked->stype == ZET_STRUCTURE_TYPE_METRIC_STREAMER_DESC && !asked->pNext);
    REQUIRE(device->active == (Group *)group && !device->streamer);
    REQUIRE(device->active->sampling == ZET_METRIC_GROUP_SAMPLING_TYPE_FLAG_TIME_BASED);
    REQUIRE(!part_count(device));  // its reports would need another call to calculate
    MAY_FAIL(zetMetricStreamerOpen);
    if (asked->notifyEveryNReports > setting("most_buffered", 1 << 20)) return ZE_RESULT_ERROR_UNKNOWN;
    uint64_t period = (uint64_t)asked->samplingPeriod * TIMER_HZ / 1000000000;
    record("zetMetricStreamerOpen %d.%d %u", device->gpu, device->part, asked->samplingPeriod);
    if (setting("rounds_period", 0)) {
        period = 1ULL << (63 - __builtin_clzll(period));
        asked->samplingPeriod = (uint32_t)period * (1000000000 / TIMER_HZ);
    }
    Streamer *streamer = device->streamer = malloc(sizeof(Streamer));
    uint64_t now = ticks_at(now_ns(CLOCK_MONOTONIC));
    if (setting("rounds_period", 0)) now -= now % period;  // a report is due whenever one bit of the timer flips
    *streamer = (Streamer){device, period, 2ULL * asked->notifyEveryNReports, 0, now + period, {.ticks = now}, false};
    *made = (zet_metric_streamer_handle_t)streamer;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t close_streamer(zet_metric_streamer_handle_t handle) {
    Streamer *streamer = (Streamer *)handle;
    REQUIRE(streamer->device->streamer == streamer);
    bool has_wrapped = streamer->first_ticks >> 31 != streamer->last.ticks >> 31;
    record("zetMetricStreamerClose%s", has_wrapped ? " after a wrap" : "");
    streamer->device->streamer = NULL;
    free(streamer);
    return ZE_RESULT_SUCCESS;
}

typedef struct {
    long long since_ns;
    double active, stall;
} Activity;

static size_t read_activity(Activity *changes, size_t room) {
    size_t count = 1;
    changes[0] = (Activity){0, 5, 2};
    FILE *file = open_in_folder("activity", "r");
    for (Activity *next; file && count < room; count++) {
        next = &changes[count];
        if (fscanf(file, "%lld %lf %lf", &next->since_ns, &next->active, &next->stall) != 3) break;
    }
    if (file) fclose(file);
    return count;
}

static Report advance(Streamer *streamer, uint64_t ticks, uint64_t reason, const Activity *changes, size_t count) {
    const Activity *now = changes + count - 1;
    while (now->since_ns > host_ns_at(ticks)) now--;
    double passed = (double)(ticks - streamer->last.ticks);
    // The short time before a switch is unlike the rest, so that a mean which ignores lengths is wrong.
    double active = !setting("switches", 0) || streamer->number % 3 ? now->active
                    : reason == BY_SWITCH                           ? 100 * now->active / (double)setting("switch_percent", 25)
                                                                    : 0;
    Report *last = &streamer->last;
    return *last = (Report){ticks, reason, last->active + passed * active, last->stall + passed * now->stall};
}

static ze_result_t read_data(zet_metric_streamer_handle_t handle, uint32_t most, size_t *size, uint8_t *data) {
    Streamer *streamer = (Streamer *)handle;
    REQUIRE(streamer->device->streamer == streamer && most);
    if (!*size) {
        *size = (most < streamer->capacity ? most : streamer->capacity) * sizeof(Report);
        return ZE_RESULT_SUCCESS;
    }
    REQUIRE(data);
    if (streamer->number >= (uint64_t)setting("lost_at", -1)) return ZE_RESULT_ERROR_DEVICE_LOST;
    static _Thread_local Activity changes[4096];
    size_t change_count = read_activity(changes, COUNT(changes)), room = *size / sizeof(Report), count = 0;
    int64_t age = (int64_t)(ticks_at(now_ns(CLOCK_MONOTONIC) - LATENCY_NS) - streamer->first_ticks);
    uint64_t written = age < 0 ? 0 : (uint64_t)age / streamer->period + 1;
    uint64_t drop = (uint64_t)setting("drop", 0), drop_at = (uint64_t)setting("drop_at", -1);
    uint64_t silent_at = (uint64_t)setting("silent_at", -1), switches = (uint64_t)setting("switches", 0);
    bool dropped = setting("false_alarm", 0) && streamer->number > 1000 && !streamer->has_warned;
    if (written > streamer->number + streamer->capacity) streamer->number = written - streamer->capacity, dropped = true;
    while (streamer->number < written && streamer->number < silent_at && count < room) {
        uint64_t due = streamer->first_ticks + streamer->number * streamer->period;
        uint64_t switched = due - streamer->period * (uint64_t)(100 - setting("switch_percent", 25)) / 100;
        if (streamer->number == drop_at) {
            streamer->number += drop, dropped = true;
        } else if (switches && streamer->number % 3 == 0 && streamer->last.ticks < switched) {
            ((Report *)data)[count++] = advance(streamer, switched, BY_SWITCH, changes, change_count);
        } else {
            ((Report *)data)[count++] = advance(streamer, due, BY_TIMER, changes, change_count);
            streamer->number++;
        }
    }
    *size = count * sizeof(Report);
    streamer->has_warned |= dropped;
    return dropped ? ZE_RESULT_WARNING_DROPPED_DATA : ZE_RESULT_SUCCESS;
}

static uint64_t stamp_of(uint64_t ticks) {
    uint64_t ratio = (uint64_t)setting("stamp_ratio", 1), bits = setting("wide_stamps", 0) ? 56 : 32;
    ticks += (uint64_t)setting("stamp_error_ms", 0) * (TIMER_HZ / 1000);
    return (ticks * ratio & ((1ULL << bits) - 1)) * 625 / (TIMER_HZ * ratio / 1600000);
}

static zet_typed_value_t value_of(const Metric *metric, const Report *before, const Report *report) {
    double ticks = (double)(report->ticks - before->ticks), number = metric->factor;
    zet_typed_value_t typed = {metric->result, {.ui64 = 0x7ff4000000000000}};  // a narrow member leaves rubbish
    switch (metric->source) {
    case STAMP: return typed.value.ui64 = stamp_of(report->ticks), typed;
    case REASON: number = (double)report->reason; break;
    case TIME: number = ticks * 1e9 / TIMER_HZ; break;
    case ACTIVE: number *= (report->active - before->active) / ticks; break;
    case STALL: number = (report->stall - before->stall) / ticks; break;
    case HOST_TIME: number = (double)host_ns_at(report->ticks); break;
    case PER_TICK: number *= ticks; break;
    case CONSTANT: break;
    }
    if (metric->result == ZET_VALUE_TYPE_UINT32) typed.value.ui32 = (uint32_t)number;
    if (metric->result == ZET_VALUE_TYPE_UINT64) typed.value.ui64 = (uint64_t)number;
    if (metric->result == ZET_VALUE_TYPE_FLOAT32) typed.value.fp32 = (float)number;
    if (metric->result == ZET_VALUE_TYPE_FLOAT64) typed.value.fp64 = number;
    if (metric->result == ZET_VALUE_TYPE_BOOL8) typed.value.b8 = (ze_bool_t)number;
    return typed;
}

static ze_result_t calculate(zet_metric_group_handle_t handle, zet_metric_group_calculation_type_t type, size_t size,
                             const uint8_t *data, uint32_t *count, zet_typed_value_t *values) {
    Group *group = (Group *)handle;
    REQUIRE(type == ZET_METRIC_GROUP_CALCULATION_TYPE_METRIC_VALUES && size && size % sizeof(Report) == 0);
    uint32_t most = (uint32_t)(size / sizeof(Report)) * group->count;
    if (!*count) return *count = most, ZE_RESULT_SUCCESS;
    REQUIRE(values && *count >= most);
    *count = 0;
    for (const Report *report = (const Report *)data; (const uint8_t *)report < data + size; report++) {
        for (uint32_t i = 0; group->saved.ticks && i < group->count; i++)
            values[(*count)++] = value_of(&group->metrics[i], &group->saved, report);
        group->saved = *report;
    }
    return ZE_RESULT_SUCCESS;
}

TABLE(zetGetContextProcAddrTable, zet_context_dditable_t) {
    table->pfnActivateMetricGroups = activate;
    return ZE_RESULT_SUCCESS;
}

TABLE(zetGetMetricGroupProcAddrTable, zet_metric_group_dditable_t) {
    table->pfnGet = get_groups;
    table->pfnGetProperties = get_group_properties;
    table->pfnCalculateMetricValues = calculate;
    return ZE_RESULT_SUCCESS;
}

TABLE(zetGetMetricProcAddrTable, zet_metric_dditable_t) {
    table->pfnGet = get_metrics;
    table->pfnGetProperties = get_metric_properties;
    return ZE_RESULT_SUCCESS;
}

TABLE(zetGetMetricStreamerProcAddrTable, zet_metric_streamer_dditable_t) {
    table->pfnOpen = open_streamer;
    table->pfnClose = close_streamer;
    table->pfnReadData = read_data;
    return ZE_RESULT_SUCCESS;
}
