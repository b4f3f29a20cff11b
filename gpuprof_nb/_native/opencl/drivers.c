#include "drivers.h"

#include <stdio.h>
#include <stdlib.h>

#include "../core/libraries.h"

enum { MOST_DRIVERS = 32, MOST_PLATFORMS = 64, MARK_SLOT = 3, LAUNCH_SLOT = 59, PROBE = 0x67707570 };
/* With this in the two slots, an ICD 2 loader ignores the table and keeps one of its own. */
static const size_t ICD2_SLOTS[] = {0, 31};
static const uint64_t ICD2_TAG = 0x4F50454E434C3331;

static const struct function {
    const char *name;
    size_t slot, field;
    void *hook;
} FUNCTIONS[] = {
#define CALL(slot, returns, name, ...) {"cl" #name, slot, offsetof(struct driver, name), NULL},
#define HOOK(slot, returns, name, ...) {"cl" #name, slot, offsetof(struct driver, name), (void *)on_##name},
#include "functions.h"
};
#define EACH_FUNCTION(function) \
    for (const struct function *function = FUNCTIONS; function < (&FUNCTIONS)[1]; function++)
#define ORIGINAL(driver, function) ((void **)(void *)((char *)(driver) + (function)->field))

static struct driver drivers[MOST_DRIVERS];
static _Atomic size_t driver_count;
static _Atomic(struct driver *) imported;
static atomic_bool is_watching;

/* What is known of each driver's library. It needs the lock. */
static struct library {
    const char *path;
    cl_platform_id platform;
    bool is_asked, is_unreached;
    int64_t late_in; /* the epoch in which it was found only after it had been loaded */
} libraries[MOST_DRIVERS];
static size_t library_count;
static char extension[64];

const struct driver *driver_of(const void *object) {
    if (imported) return imported;
    const struct driver *driver = drivers;
    void **table = *(void **const *)object;
    while (driver + 1 < drivers + driver_count && driver->table != table) driver++;
    if (driver->table == table) return driver;
    while (driver > drivers && driver->mark != table[MARK_SLOT]) driver--;
    return driver;
}

/* A table ends with the last function of the driver's version of OpenCL. */
static size_t slots_in(cl_platform_id platform, void **table) {
    static const struct { int version; size_t slots; } ENDS[] = {
        {30, 149}, {22, 146}, {21, 144}, {20, 137}, {12, 123}, {11, 93}, {0, 81}};
    char text[1024] = "";
    __typeof__(drivers->GetPlatformInfo) ask = table[1];
    ask(platform, CL_PLATFORM_VERSION, sizeof text - 1, text, NULL);
    int version = strncmp(text, "OpenCL ", 7) ? 0 : 10 * (text[7] - '0') + text[9] - '0';
    size_t at = 0;
    while (ENDS[at].version && version < ENDS[at].version) at++;
    return ENDS[at].slots;
}

static bool hook_table(cl_platform_id platform) {
    void **table = *(void ***)(void *)platform;
    if (!table || !table[1] || !table[LAUNCH_SLOT]) return false; /* an ICD 2 driver need not fill it */
    size_t slots = slots_in(platform, table);
    core_lock();
    bool is_known = table[1] == (void *)on_GetPlatformInfo;
    for (size_t at = 0; at < driver_count; at++) is_known |= drivers[at].table == table;
    struct driver *driver = is_known || driver_count == MOST_DRIVERS ? NULL : &drivers[driver_count];
    if (driver) {
        EACH_FUNCTION(function) *ORIGINAL(driver, function) = function->slot < slots ? table[function->slot] : NULL;
        driver->table = table;
        driver->mark = table[MARK_SLOT];
        driver_count++;
    }
    core_unlock();
    if (!driver) return is_known;
    bool is_whole = true;
    EACH_FUNCTION(function)
        if (function->hook && *ORIGINAL(driver, function))
            is_whole &= replace_pointer(&table[function->slot], function->hook);
    for (size_t at = 0; at < 2; at++)
        if ((uintptr_t)table[ICD2_SLOTS[at]] == ICD2_TAG) is_whole &= replace_pointer(&table[ICD2_SLOTS[at]], NULL);
    return driver->is_hooked = is_whole;
}

static const char *base_name(const char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }

/* Loaders define the same functions as drivers do. Asking one would make it load its drivers. */
static bool is_loader(const char *path) { return !strncmp(base_name(path), "libOpenCL", 9); }

static void attach(void *handle, bool is_late) {
    static _Thread_local bool is_attaching; /* a driver may look itself up as it starts */
    if (is_attaching) return;
    void *(*address_of)(const char *) = find_symbol(handle, "clGetExtensionFunctionAddress");
    const char *path = address_of ? pin_library_at((void *)address_of) : "";
    if (!*path || is_loader(path)) return;
    core_lock();
    struct library *library = libraries;
    while (library < libraries + library_count && library->path != path) library++;
    bool is_new = library == libraries + library_count && library_count < MOST_DRIVERS;
    if (is_new) libraries[library_count++] = (struct library){.path = path, .late_in = is_late ? opencl_epoch : 0};
    if (!is_late && library < libraries + library_count) library->late_in = 0;
    /* Also while another thread is at it: a loader must not go on before the hooks are in. */
    bool is_due = library < libraries + library_count && !library->is_asked;
    core_unlock();
    if (!is_due) return;
    is_attaching = true;
    cl_int (*list)(cl_uint, cl_platform_id *, cl_uint *) = address_of("clIcdGetPlatformIDsKHR");
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    if (!list || list(0, NULL, &count) || count > MOST_PLATFORMS || (count && list(count, platforms, NULL))) count = 0;
    bool is_hooked = true;
    for (cl_uint at = 0; at < count; at++) is_hooked &= hook_table(platforms[at]);
    is_attaching = false;
    core_lock();
    library->is_asked = true;
    library->platform = count ? platforms[0] : NULL;
    library->is_unreached |= !is_hooked;
    core_unlock();
}

static void attach_early(void *handle, const char *path) { (void)path, attach(handle, false); }

static void attach_late(void *handle, const char *path) { (void)path, attach(handle, true); }

/* A loader asks a driver for this before anything else. */
static void on_lookup(void *handle, const char *symbol) {
    if (!strcmp(symbol, "clGetExtensionFunctionAddress")) attach(handle, false);
}

cl_int on_GetPlatformInfo(cl_platform_id platform, QUESTION) {
    if (name == PROBE) return PROBE;
    return driver_of(platform)->GetPlatformInfo(platform, name, room, answer, size);
}

static void probe_through(void *loader, const char *path) {
    __typeof__(drivers->GetPlatformInfo) ask = is_loader(path) ? find_symbol(loader, "clGetPlatformInfo") : NULL;
    core_lock();
    for (struct library *library = libraries; ask && library < libraries + library_count; library++) {
        cl_platform_id platform = library->is_unreached ? NULL : library->platform;
        core_unlock();
        bool is_unreached = platform && ask(platform, PROBE, 0, NULL, NULL) != PROBE;
        core_lock();
        library->is_unreached |= is_unreached;
    }
    core_unlock();
}

void watch_drivers(bool is_on) {
    if (atomic_exchange(&is_watching, is_on) == is_on) return;
    watch_lookups(is_on ? on_lookup : NULL);
    if (is_on) each_library_with("clGetExtensionFunctionAddress", attach_early);
}

/* For a driver whose loading went unnoticed, and for a loader that goes round the hooks. */
void find_drivers(void) {
    static _Atomic uint64_t searched;
    uint64_t loaded = libraries_loaded();
    if (!is_watching || atomic_exchange(&searched, loaded) == loaded) return;
    each_library_with("clGetExtensionFunctionAddress", attach_late);
    each_library_with("clGetPlatformInfo", probe_through);
}

static void hook_import(void **slot) {
    EACH_FUNCTION(function)
        if (function->hook && *slot && *slot == *ORIGINAL(imported, function) && replace_pointer(slot, function->hook))
            imported->is_hooked |= function->slot == LAUNCH_SLOT;
}

bool opencl_hook_imports(void *in_library, void *(*address_of)(const char *name)) {
    if (!driver_count) {
        EACH_FUNCTION(function) *ORIGINAL(drivers, function) = address_of(function->name);
        imported = &drivers[driver_count++];
        each_import(in_library, hook_import);
    }
    return imported && imported->is_hooked;
}

void *on_GetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name) {
    const struct driver *driver = driver_of(platform);
    void *address = driver->GetExtensionFunctionAddressForPlatform(platform, name);
    if (address && !strncmp(name, "clEnqueue", 9)) {
        core_lock();
        snprintf(extension, sizeof extension, "%s", name);
        core_unlock();
    }
    return address;
}

size_t opencl_blind_spots(char *into, size_t room) {
    size_t size = 0;
    core_lock();
    if (*extension) size += (size_t)snprintf(into, room, "e%s\n", extension);
    for (const struct library *library = libraries; library < libraries + library_count && size < room; library++)
        if (library->is_unreached || (library->platform && library->late_in == opencl_epoch))
            size += (size_t)snprintf(into + size, room - size, "%c%s\n", library->is_unreached ? 'u' : 'l',
                                     base_name(library->path));
    core_unlock();
    return size < room ? size : room;
}

size_t opencl_driver_count(void) { return driver_count; }
