/* hip-python's Python functions reach HIP through C functions of another of its modules, and keep a pointer to each.
 * The hooks replace those pointers. So they see hip-python's calls under any name, and no other library's. */
#include "../core/libraries.h"
#include "tracer.h"

enum {
#define OWN(...)
#define HOOK(role, name, ...) AT_##name,
#include "functions.h"
    HOOKS
};

static void *originals[HOOKS], **slots[HOOKS];

#define DECLARE(name, type, keep) type name
#define KEEP(name, type, keep) keep name
#define PASS(name, type, keep) name
#define OWN(...)
#define HOOK(its_role, name, ...) \
    static int on_##name(EACH_PARAMETER(DECLARE, __VA_ARGS__)) { \
        struct hip_call call = {.role = its_role, .function = #name, .is_async = strstr(#name, "Async"), \
                                .is_per_thread = strstr(#name, "_spt"), .given = {.extent = {1, 1, 1}, .kind = ANY_WAY}}; \
        __VA_OPT__(struct arguments *kept = &call.given; (void)kept, EACH_PARAMETER(KEEP, __VA_ARGS__);) \
        hip_begin(&call); \
        return hip_end(&call, ((__typeof__(&on_##name))originals[AT_##name])(EACH_PARAMETER(PASS, __VA_ARGS__))); \
    }
#include "functions.h"

static const struct {
    const char *name;
    int parameters;
    void *hook;
} FUNCTIONS[HOOKS] = {
#define OWN(...)
#define HOOK(role, name, ...) {#name, COUNT_OF(__VA_ARGS__), (void *)on_##name},
#include "functions.h"
};

static uintptr_t lowest, highest;

static void note_if_original(void **slot) {
    for (size_t at = 0; (uintptr_t)*slot >= lowest && (uintptr_t)*slot <= highest && at < HOOKS; at++)
        if (*slot == originals[at] && !slots[at]) slots[at] = slot;
}

void hip_attach(void *in_library, void *(*address_of)(const char *name, int parameters)) {
    lowest = UINTPTR_MAX, highest = 0;
    for (size_t at = 0; at < HOOKS; at++) {
        if (originals[at] || !(originals[at] = address_of(FUNCTIONS[at].name, FUNCTIONS[at].parameters))) continue;
        if ((uintptr_t)originals[at] < lowest) lowest = (uintptr_t)originals[at];
        if ((uintptr_t)originals[at] > highest) highest = (uintptr_t)originals[at];
    }
    if (highest) each_variable(in_library, note_if_original);
}

bool hip_is_hooked(const char *name) {
    for (size_t at = 0; at < HOOKS; at++)
        if (!strcmp(name, FUNCTIONS[at].name)) return slots[at];
    return false;
}

void hip_redirect(bool is_on) {
    for (size_t at = 0; at < HOOKS; at++)
        if (slots[at]) __atomic_store_n(slots[at], is_on ? FUNCTIONS[at].hook : originals[at], __ATOMIC_RELEASE);
}
