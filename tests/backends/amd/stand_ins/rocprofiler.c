/* A stand-in for rocprofiler-sdk's device counting, and for the runtime's hsa_init.
 *
 * RELEASE is 4, 5, 6 or 100, for 0.4 to 1.0. Each has only its own names, signatures and status numbers.
 * FIVE_ARGUMENTS makes 0.5 that of ROCm 6.3.3, which samples with the arguments of 0.6.
 * A call out of order aborts. ROCP_STAND_IN names a file of `;name=number` settings, read anew each time,
 * and events are appended to that name with `.log`.
 *
 * Totals rise by a fixed step with each sample, so no value depends on timing.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define REQUIRE(condition) \
    if (!(condition)) fprintf(stderr, "stand-in: not %s\n", #condition), abort()

#if RELEASE < 5
#define rocprofiler_configure_device_counting_service rocprofiler_configure_agent_profile_counting_service
#define rocprofiler_sample_device_counting_service rocprofiler_sample_agent_profile_counting_service
#endif
#if RELEASE < 100
#define rocprofiler_create_counter_config rocprofiler_create_profile_config
#endif

enum { SHIFT = RELEASE >= 5, INSTANCES = 40, MOST_GPUS = 4 };
enum {
    BUFFER_NOT_FOUND = 3,
    CONTEXT_ERROR = 9,
    CONFIGURATION_LOCKED = 15 + SHIFT,
    OUT_OF_RESOURCES = 28 + SHIFT,
    EXCEEDS_HW_LIMIT = 37 + SHIFT,
    AGENT_ARCH_NOT_SUPPORTED = 39,
    PERMISSION_DENIED = 40
};

typedef struct {
    uint64_t handle;
} Id;
typedef union {
    uint64_t value;
    void *pointer;
} UserData;
typedef struct {
    uint64_t size;
    Id id;
    int type;
    uint32_t cpu_cores_count, simd_count, unread[11], cu_count, array_count, banks, arrays, cu_per_array;
    uint32_t simd_per_cu, scratch_slots, gfx_target_version;
    uint16_t vendor_id, device_id;
    uint32_t location_id, domain, drm_render_minor, later_fields[40];
} Agent;
typedef struct {
    Id id;
    const char *name, *description, *block, *expression;
    uint8_t is_constant : 1, is_derived : 1;
} CounterInfo;
typedef struct {
    uint64_t id;
    double value;
    uint64_t dispatch;
    UserData user_data;
#if RELEASE >= 5
    Id agent;
#endif
} Record;
typedef struct {
    uint32_t category, kind;
    void *payload;
} Header;
typedef struct {
    size_t size;
    int (*initialize)(void *, void *);
    void (*finalize)(void *);
    void *data;
} Tool;
typedef void OnStart(Id, Id, int (*)(Id, Id), void *);
typedef void OnRecords(Id, Id, Header **, size_t, void *, uint64_t);

/* Instance 0 rises by `first` with each sample, and each of the others by `rest`. */
static const struct {
    const char *name, *block, *expression;
    double first, rest;
} counters[] = {
    {"GRBM_COUNT", "GRBM", "", 2000, 2000},
    {"GRBM_GUI_ACTIVE", "GRBM", "", 1000, 800},
    {"SQ_WAVES", "SQ", "", 11, 1},
    {"SQ_WAVE_CYCLES", "SQ", "", 500, 500},
    {"SQ_ACTIVE_INST_VALU", "SQ", "", 75, 75},
    {"SQ_VALU_MFMA_BUSY_CYCLES", "SQ", "", 0, 0},
    {"SQ_INSTS_VALU", "SQ", "", 7, 7},
    {"TA_TA_BUSY", "TA", "", 600, 100},
    {"TCC_READ", "TCC", "", 64, 64},
    {"TCC_READ_SHORT", "TCC", "", 32, 32},
    {"TCC_WRITE", "TCC", "", 16, 16},
    {"TCC_HIT", "TCC", "", 9, 9},
    {"TCC_MISS", "TCC", "", 1, 1},
    {"simd_count", "", "", 0, 0},
    {"CU_NUM", "", "simd_count/simd_per_cu", 0, 0},
    {"TCC_READ_sum", "", "reduce(TCC_READ,sum)", 0, 0},
#if RELEASE < 6
    {"GPU_UTIL", "", "100*GRBM_GUI_ACTIVE/GRBM_COUNT", 0, 0},
    {"VALUBusy", "", "100*SQ_ACTIVE_INST_VALU*4/simd_count/GRBM_GUI_ACTIVE", 0, 0},
#else
    {"GPU_UTIL", "", "100*reduce(GRBM_GUI_ACTIVE,max)/reduce(GRBM_COUNT,max)", 0, 0},
    {"VALUBusy", "", "100*reduce(SQ_ACTIVE_INST_VALU,sum)/CU_NUM/reduce(GRBM_GUI_ACTIVE,max)", 0, 0},
#endif
    {"OccupancyPercent", "", "400*reduce(SQ_WAVE_CYCLES,sum)/reduce(GRBM_GUI_ACTIVE,max)/CU_NUM/32", 0, 0},
    {"MfmaUtil", "", "reduce(SQ_VALU_MFMA_BUSY_CYCLES,sum)/(reduce(GRBM_GUI_ACTIVE,max)*simd_count)*100", 0, 0},
    {"MemUnitBusy", "", "100*reduce(TA_TA_BUSY,max)/reduce(GRBM_GUI_ACTIVE,max)", 0, 0},
    {"FETCH_SIZE", "", "(TCC_READ_sum*64-reduce(TCC_READ_SHORT,sum)*32)/1024", 0, 0},
    {"WRITE_SIZE", "", "reduce(TCC_WRITE,sum)*64/1024", 0, 0},
    {"L2CacheHit", "", "100*reduce(TCC_HIT,sum)/(reduce(TCC_HIT,sum)+reduce(TCC_MISS,sum))", 0, 0},
};

static struct Context {
    uint64_t agent, chosen;
    OnStart *on_start;
    OnRecords *on_records;
    int started;
    double totals[COUNT(counters)][INSTANCES];
    Record records[COUNT(counters) * INSTANCES];
    size_t filled;
} contexts[MOST_GPUS];
static size_t context_count;
static int configuring, configured, runtime_started;

static long setting(const char *name, long otherwise) {
    char text[1024] = "", key[64];
    FILE *file = fopen(getenv("ROCP_STAND_IN"), "r");
    REQUIRE(file && fgets(text, sizeof text, file));
    fclose(file);
    snprintf(key, sizeof key, ";%s=", name);
    const char *found = strstr(text, key);
    return found ? atol(found + strlen(key)) : otherwise;
}

static void note(const char *event, long number) {
    char path[4096];
    snprintf(path, sizeof path, "%s.log", getenv("ROCP_STAND_IN"));
    FILE *file = fopen(path, "a");
    fprintf(file, "%s %ld\n", event, number);
    fclose(file);
}

/* The setting of this name is a status to return, -1 to abort or -2 to hang. */
static int fault(const char *name) {
    long how = setting(name, 0);
    if (how) note(name, how);
    if (how == -1) fprintf(stderr, "F0101 Could not set agent to be profiled\n    @ 0x1 abort\n"), abort();
    while (how == -2) pause();
    return (int)how;
}

static struct Context *context_of(Id id) {
    REQUIRE(id.handle - SHIFT < context_count);
    return &contexts[id.handle - SHIFT];
}

int rocprofiler_get_version(uint32_t *major, uint32_t *minor, uint32_t *patch) {
    *major = (uint32_t)setting("major", RELEASE / 100), *minor = RELEASE % 100, *patch = 0;
    return 0;
}

const char *rocprofiler_get_status_name(int status) {
#define NAME(name) \
    if (status == name) return "ROCPROFILER_STATUS_ERROR_" #name
    NAME(BUFFER_NOT_FOUND);
    NAME(CONTEXT_ERROR);
    NAME(CONFIGURATION_LOCKED);
    NAME(OUT_OF_RESOURCES);
    NAME(EXCEEDS_HW_LIMIT);
    NAME(AGENT_ARCH_NOT_SUPPORTED);
    NAME(PERMISSION_DENIED);
    return NULL;
}

int rocprofiler_force_configure(Tool *(*configure)(uint32_t, const char *, uint32_t, void *)) {
    if (configured || runtime_started || getenv("ROCP_TOOL_LIBRARIES")) return CONFIGURATION_LOCKED;
    note("process", getpid());
    puts("a library may print");
    fflush(stdout);
    uint64_t client[3] = {0};
    Tool *tool = configure(RELEASE, "stand-in", 0, client);
    REQUIRE(tool->size == sizeof(Tool));
    configuring = 1;
    tool->initialize(NULL, tool->data);
    configuring = 0, configured = 1;
    return 0;
}

int hsa_init(void) {
    REQUIRE(configured);
    runtime_started = 1;
    return fault("hsa_init");
}

int rocprofiler_query_available_agents(int version, int (*keep)(int, const void **, size_t, void *), size_t size,
                                       void *data) {
    REQUIRE(version == 1 && size <= sizeof(Agent));
    static Agent agents[1 + MOST_GPUS];
    const void *pointers[COUNT(agents)];
    for (uint32_t n = 0; n < COUNT(agents); n++) { /* the first is a CPU, with a GPU's minor as a trap */
        agents[n] = (Agent){.size = sizeof(Agent), .id = {500 + n}, .type = n ? 2 : 1, .simd_count = 40};
        agents[n].simd_per_cu = 4, agents[n].drm_render_minor = n ? 127 + n : 128;
        agents[n].gfx_target_version = (uint32_t)setting("chip", 90010);
        pointers[n] = &agents[n];
    }
    return keep(version, pointers, COUNT(agents), data);
}

int rocprofiler_create_context(Id *id) {
    REQUIRE(configuring && id->handle == 0 && context_count < MOST_GPUS);
    id->handle = context_count++ + SHIFT;
    return 0;
}

int rocprofiler_create_buffer(Id context, size_t size, size_t watermark, int policy, OnRecords *on_records,
                              void *data, Id *buffer) {
    REQUIRE(configuring && size >= sizeof contexts->records && watermark <= size && policy == 2 && !data);
    context_of(context)->on_records = on_records;
    buffer->handle = context.handle + 700;
    return 0;
}

int rocprofiler_flush_buffer(Id buffer) {
    Id id = {buffer.handle - 700};
    struct Context *context = context_of(id);
    static Header headers[1 + COUNT(contexts->records)], *pointers[COUNT(headers)];
    for (size_t n = 0; n <= context->filled; n++) { /* the first is of another kind */
        headers[n] = n ? (Header){3, 2, &context->records[n - 1]} : (Header){3, 1, NULL};
        pointers[n] = &headers[n];
    }
    context->on_records(id, buffer, pointers, context->filled + 1, NULL, 0);
    return 0;
}

int rocprofiler_configure_device_counting_service(Id context, Id buffer, Id agent, OnStart *on_start, void *data) {
    REQUIRE(configuring && agent.handle > 500 && !data);
    if (RELEASE < 6 && buffer.handle != context.handle + 700) return BUFFER_NOT_FOUND;
    note("locked", (long)agent.handle - 501);
    if (setting("unlocked", 0) >> (agent.handle - 501) & 1) /* a bit for each agent */
        fprintf(stderr, "W0101 ioctl.cpp:68] Device %ld could not be locked for profiling due to lack of permissions "
                        "(capability SYS_PERFMON). PMC Counters may be inaccurate\n", (long)agent.handle);
    context_of(context)->agent = agent.handle, context_of(context)->on_start = on_start;
    return fault("configure");
}

/* As in some releases, a counter's id holds its agent, but not the id that a record gives for it. */
int rocprofiler_iterate_agent_supported_counters(Id agent, int (*keep)(Id, Id *, size_t, void *), void *data) {
    if (setting("unknown_gpu", -1) == (long)agent.handle - 501) return AGENT_ARCH_NOT_SUPPORTED;
    Id ids[COUNT(counters)];
    for (size_t n = 0; n < COUNT(ids); n++) ids[n].handle = agent.handle << 32 | n;
    return keep(agent, ids, COUNT(ids), data);
}

int rocprofiler_query_counter_info(Id id, int version, void *info) {
    size_t n = id.handle & 0xffff;
    REQUIRE(version == 1 && n < COUNT(counters));
    *(CounterInfo *)info = (CounterInfo){id, counters[n].name, "", counters[n].block, counters[n].expression, 0, 0};
    return 0;
}

int rocprofiler_query_record_counter_id(uint64_t record, Id *id) {
    id->handle = record >> 48;
    return 0;
}

/* A config's id has a bit for each counter. The L2 cache counts four things at a time. */
int rocprofiler_create_counter_config(Id agent, Id *ids, size_t count, Id *config) {
    REQUIRE(runtime_started && count && config->handle == 0);
    uint64_t chosen = 0;
    int of_cache = 0;
    for (size_t n = 0; n < count; n++) {
        size_t counter = ids[n].handle & 0xffff;
        REQUIRE(ids[n].handle >> 32 == agent.handle && *counters[counter].block);
        chosen |= 1ull << counter;
        of_cache += !strcmp(counters[counter].block, "TCC");
    }
    if (of_cache > 4) return EXCEEDS_HW_LIMIT;
    config->handle = chosen;
    return 0;
}

static int set_config(Id context, Id config) {
    context_of(context)->chosen = config.handle;
    return 0;
}

int rocprofiler_start_context(Id id) {
    struct Context *context = context_of(id);
    REQUIRE(runtime_started && !context->started);
    context->on_start(id, (Id){context->agent}, set_config, NULL);
    REQUIRE(context->chosen);
    context->started = 1;
    memset(context->totals, 0, sizeof context->totals);
    return fault("start");
}

int rocprofiler_stop_context(Id id) {
    REQUIRE(context_of(id)->started && getenv("ROCPROFILER_DEVICE_LOCK_AT_START"));
    context_of(id)->started = 0;
    note("stopped", (long)context_of(id)->agent - 501);
    return 0;
}

/* `load` multiplies all but GRBM's steps, `dead` makes GRBM's zero too, and GPU n starts n + 1 times the waves.
 * `resets` sets every total to zero at every so many samples. */
static int advance(struct Context *context) {
    REQUIRE(context->started);
    static long samples;
    note("sampled", 0);
    long resets = setting("resets", 0), is_narrow = setting("chip", 0) >= 110000;
    double load = (double)setting("load", 1), alive = !setting("dead", 0);
    if (resets && ++samples % resets == 0) alive = 0;
    context->filled = 0;
    for (uint64_t n = 0; n < COUNT(counters); n++)
        for (uint64_t instance = 0; context->chosen >> n & 1 && instance < INSTANCES; instance++) {
            double step = instance ? counters[n].rest : counters[n].first;
            if (strcmp(counters[n].block, "GRBM")) step *= load;
            if (!strcmp(counters[n].name, "SQ_WAVES")) step *= (double)(context->agent - 500);
            double *total = &context->totals[n][instance];
            *total = (*total + step) * alive;
            if (is_narrow && !strcmp(counters[n].block, "SQ") && *total > UINT32_MAX) *total = UINT32_MAX;
            context->records[context->filled++] = (Record){.id = n << 48 | instance, .value = *total};
        }
    return setting("only_gpu", (long)context->agent - 501) == (long)context->agent - 501 ? fault("sample") : 0;
}

#if RELEASE < 6 && !defined(FIVE_ARGUMENTS)
int rocprofiler_sample_device_counting_service(Id id, UserData data, int flags) {
    REQUIRE(flags == 0 && !data.value);
    return advance(context_of(id));
}
#else
int rocprofiler_sample_device_counting_service(Id id, UserData data, int flags, Record *records, size_t *count) {
    REQUIRE(flags == 0 && !data.value);
    struct Context *context = context_of(id);
    int status = advance(context);
    if (status) return status;
    if (RELEASE < 6) { /* the records go to the buffer, and anything else here would be written through */
        REQUIRE(!records && !count);
        return 0;
    }
    size_t room = *count;
    *count = context->filled;
    if (room < context->filled) return OUT_OF_RESOURCES;
    memcpy(records, context->records, context->filled * sizeof *records);
    return 0;
}
#endif
