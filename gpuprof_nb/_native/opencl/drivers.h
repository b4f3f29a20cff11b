/* Each OpenCL object starts with a pointer to its driver's table of functions. Every loader calls through it,
 * so a hook there sees every library. The hooks stay for good, and pass calls straight on between profiles. */
#pragma once

#include "../core/log.h"
#include "types.h"

#define CALL(slot, returns, name, ...)
#define HOOK(slot, returns, name, ...) returns on_##name(__VA_ARGS__);
#include "functions.h"
#undef HOOK
#undef CALL

/* The driver's own functions. Those that its version of OpenCL lacks are NULL. */
struct driver {
#define CALL(slot, returns, name, ...) returns (*name)(__VA_ARGS__);
#define HOOK CALL
#include "functions.h"
#undef HOOK
#undef CALL
    void **table; /* NULL where one library's imports are hooked instead */
    void *mark;   /* one of the table's pointers that is not hooked, by which a copy of it is known too */
    atomic_bool is_hooked;
};

/* Only for an object that has reached a hook. */
const struct driver *driver_of(const void *object);

/* Counts the starts and stops of tracing, so it is odd while tracing. It changes under the lock. */
EXPORT extern _Atomic int64_t opencl_epoch;
extern _Atomic int64_t epoch_began_ns;
#define IS_TRACING(when) ((when) & 1)

#define ASK(driver, function, object, name, into) (!(driver)->function(object, name, sizeof(into), &(into), NULL))

void watch_drivers(bool is_on);
void find_drivers(void);
/* Where there are no tables: hooks what one library imports. `address_of` gives each function, or NULL. */
EXPORT bool opencl_hook_imports(void *in_library, void *(*address_of)(const char *name));
/* The reasons why work may be unseen, as lines: a letter for the kind, then a name. */
EXPORT size_t opencl_blind_spots(char *into, size_t room);
EXPORT size_t opencl_driver_count(void);
