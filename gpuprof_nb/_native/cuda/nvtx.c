/* This library as NVTX's tool: each library's copy of NVTX loads it once, and then reports its ranges here.
 * `_capture/nvtx/ranges.py` mirrors the rows. */
#include <stdlib.h>
#include <wchar.h>

#include "../core/interpreter.h"
#include "nvtx_abi.h"

#ifdef __linux__
#include <dlfcn.h>
#endif

enum { DEEPEST = 128, LONGEST = 1024, MOST_BYTES = 64 << 20, NOT_PUSHED = -1, DEPARTURE = 0 };

struct text {
    int32_t type; /* NV_ASCII or NV_WIDE */
    const void *bytes;
};

/* Its name's bytes follow it. */
struct row {
    int64_t time_ns, type, thread, id, parent, size;
};

struct range {
    int64_t id, domain, region; /* the `gp.region` that it began in */
};

static struct keys handles; /* for good: libraries keep their domains and strings */
static struct vector rows, taken;
static int64_t lost;
static atomic_bool is_on;
static _Atomic int64_t next_id = (int64_t)1 << 39; /* far from those of `gp.region` */
/* Also between profiles, so that a pop always meets its own push. */
static _Thread_local struct range ranges[DEEPEST];
static _Thread_local size_t depth, too_deep;

static size_t size_of(struct text text) {
    size_t count = 0;
    if (!text.bytes) return 0;
    if (text.type == NV_WIDE) {
        while (count < LONGEST && ((const wchar_t *)text.bytes)[count]) count++;
        return count * sizeof(wchar_t);
    }
    while (count < LONGEST && ((const char *)text.bytes)[count]) count++;
    return count;
}

static void add_row(struct row row, struct text text) {
    size_t size = text.type == NV_REGISTERED ? 0 : size_of(text);
    core_lock();
    if (text.type == NV_REGISTERED) {
        const char *key = key_bytes(&handles, (int64_t)(uintptr_t)text.bytes, &size);
        text = key ? (struct text){*key, key + 1} : (struct text){NV_ASCII, NULL};
        size = key ? size - 1 : 0;
    }
    row.type = text.type, row.size = (int64_t)size;
    size_t before = rows.size;
    if (is_on && !(before < MOST_BYTES && ADD(rows, row) && vector_add(&rows, text.bytes, size))) rows.size = before, lost++;
    core_unlock();
}

/* What a new region or range of this thread lies in, given the innermost `gp.region`. */
EXPORT int64_t nvtx_parent(int64_t region) {
    return depth && ranges[depth - 1].region == region ? ranges[depth - 1].id : region;
}

static struct range arrive(int64_t domain, struct text text) {
    struct range range = {next_id++, domain, is_on ? core_region() : MISSING};
    if (is_on) add_row((struct row){now_ns(), 0, this_thread(), range.id, nvtx_parent(range.region), 0}, text);
    return range;
}

static void depart(int64_t id) {
    if (is_on) add_row((struct row){.time_ns = now_ns(), .id = id}, (struct text){DEPARTURE, NULL});
}

static void remove_range(size_t at) {
    memmove(ranges + at, ranges + at + 1, (--depth - at) * sizeof *ranges);
}

/* A range that another thread has ended is still here, so those give way. */
static bool make_room(void) {
    for (size_t at = 0; depth == DEEPEST && at < depth; at++)
        if (ranges[at].domain == NOT_PUSHED) remove_range(at);
    return depth < DEEPEST;
}

static void mark(struct text text) { depart(arrive(NOT_PUSHED, text).id); }

static uint64_t start(struct text text) {
    struct range range = arrive(NOT_PUSHED, text);
    if (make_room()) ranges[depth++] = range;
    return (uint64_t)range.id;
}

static void end(uint64_t id) {
    depart((int64_t)id);
    for (size_t at = depth; at--;)
        if (ranges[at].id == (int64_t)id) return remove_range(at);
}

/* These give what NVTX does with no tool, so that no program sees a difference. */
static int push(const void *domain, struct text text) {
    if (too_deep || !make_room()) {
        too_deep++;
        core_lock();
        lost += is_on;
        core_unlock();
    } else {
        struct range range = arrive((int64_t)(uintptr_t)domain, text);
        ranges[depth++] = range;
    }
    return NV_UNTRACKED;
}

static int domain_pop(const void *domain) {
    if (too_deep) return too_deep--, NV_UNTRACKED;
    for (size_t at = depth; at--;)
        if (ranges[at].domain == (int64_t)(uintptr_t)domain) {
            end((uint64_t)ranges[at].id);
            break;
        }
    return NV_UNTRACKED;
}

static void *handle_of(struct text text) {
    char type = (char)text.type;
    core_lock();
    int64_t number = key_number(&handles, &type, 1, text.bytes ? text.bytes : "", size_of(text));
    core_unlock();
    return (void *)(uintptr_t)number;
}

static struct text ascii(const char *bytes) { return (struct text){NV_ASCII, bytes}; }
static struct text wide(const wchar_t *bytes) { return (struct text){NV_WIDE, bytes}; }

static struct text of_event(const struct nv_event *event) {
    bool has_name = event && event->size >= sizeof *event && event->message_type >= NV_ASCII && event->message_type <= NV_REGISTERED;
    return has_name ? (struct text){event->message_type, event->message} : ascii(NULL);
}

static void mark_ex(const struct nv_event *event) { mark(of_event(event)); }
static void mark_a(const char *name) { mark(ascii(name)); }
static void mark_w(const wchar_t *name) { mark(wide(name)); }
static uint64_t start_ex(const struct nv_event *event) { return start(of_event(event)); }
static uint64_t start_a(const char *name) { return start(ascii(name)); }
static uint64_t start_w(const wchar_t *name) { return start(wide(name)); }
static int push_ex(const struct nv_event *event) { return push(NULL, of_event(event)); }
static int push_a(const char *name) { return push(NULL, ascii(name)); }
static int push_w(const wchar_t *name) { return push(NULL, wide(name)); }
static int pop(void) { return domain_pop(NULL); }
static void domain_mark(const void *domain, const struct nv_event *event) { (void)domain, mark_ex(event); }
static uint64_t domain_start(const void *domain, const struct nv_event *event) { return (void)domain, start_ex(event); }
static void domain_end(const void *domain, uint64_t id) { (void)domain, end(id); }
static int domain_push(const void *domain, const struct nv_event *event) { return push(domain, of_event(event)); }
static void *register_a(const void *domain, const char *name) { return (void)domain, handle_of(ascii(name)); }
static void *register_w(const void *domain, const wchar_t *name) { return (void)domain, handle_of(wide(name)); }
static void *create_a(const char *name) { return handle_of(ascii(name)); }
static void *create_w(const wchar_t *name) { return handle_of(wide(name)); }

typedef const void *(*exports)(uint32_t id);

/* Nsight, started from a process of ours, may have inherited our place. */
static void *other_tool(const char *entry) {
#ifdef __linux__
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *library = path && *path ? dlopen(path, RTLD_LAZY) : NULL;
    return library ? dlsym(library, entry) : NULL;
#else
    return (void)entry, NULL;
#endif
}

EXPORT int InitializeInjectionNvtx2(exports export_of) {
    int (*other)(exports) = (int (*)(exports))other_tool(__func__);
    if (other && other != InitializeInjectionNvtx2) return other(export_of);
#define HOOK(module, id, function) {module, id, (nv_function)function}
    const struct {
        int module;
        unsigned id;
        nv_function function;
    } hooks[] = {
        HOOK(NV_CORE, NV_MARK_EX, mark_ex), HOOK(NV_CORE, NV_MARK_A, mark_a), HOOK(NV_CORE, NV_MARK_W, mark_w),
        HOOK(NV_CORE, NV_START_EX, start_ex), HOOK(NV_CORE, NV_START_A, start_a), HOOK(NV_CORE, NV_START_W, start_w),
        HOOK(NV_CORE, NV_PUSH_EX, push_ex), HOOK(NV_CORE, NV_PUSH_A, push_a), HOOK(NV_CORE, NV_PUSH_W, push_w),
        HOOK(NV_CORE, NV_END, end), HOOK(NV_CORE, NV_POP, pop), HOOK(NV_CORE2, NV_DOMAIN_MARK, domain_mark),
        HOOK(NV_CORE2, NV_DOMAIN_START, domain_start), HOOK(NV_CORE2, NV_DOMAIN_END, domain_end),
        HOOK(NV_CORE2, NV_DOMAIN_PUSH, domain_push), HOOK(NV_CORE2, NV_DOMAIN_POP, domain_pop),
        HOOK(NV_CORE2, NV_REGISTER_A, register_a), HOOK(NV_CORE2, NV_REGISTER_W, register_w),
        HOOK(NV_CORE2, NV_CREATE_A, create_a), HOOK(NV_CORE2, NV_CREATE_W, create_w),
    };
    const struct nv_callbacks *callbacks = export_of(NV_CALLBACKS);
    for (size_t at = 0; callbacks && at < sizeof hooks / sizeof *hooks; at++) {
        nv_function **table;
        unsigned count;
        if (callbacks->table_of(hooks[at].module, &table, &count) && hooks[at].id < count && table[hooks[at].id])
            *table[hooks[at].id] = hooks[at].function;
    }
    return callbacks != NULL;
}

static void in_forked_child(void) { is_on = false; }

EXPORT void nvtx_listen(bool wanted) {
    core_lock();
    on_fork(in_forked_child);
    if ((is_on = wanted)) rows.size = 0, lost = 0;
    core_unlock();
}

/* The rows since the last call, which are valid until the next. */
EXPORT const char *nvtx_take(size_t *size, int64_t *lost_count) {
    core_lock();
    vector_free(&taken);
    taken = rows, *lost_count = lost;
    rows = (struct vector){0}, lost = 0;
    core_unlock();
    *size = taken.size;
    return taken.bytes;
}
