// A made-up Level Zero driver, for the real loader to load. It proves calls and layouts, never values.
//
// STAND_IN holds its settings, as ";name=value;name=value". A function's name makes it give that status.
//   gpus, parts        how many GPUs there are (1), and how many sub-devices the first has (0)
//   integrated         the first GPU has no memory of its own. The second is of an older generation.
//   uuid, part_uuid    in hexadecimal: of the first GPU, and of its last sub-device
//   stamp_ratio        how much faster the reports' counter runs than the device's timer (1)
//   wide_stamps        both have 56 bits or more, and have run for years
//   stamp_error_ms     the reports' counter is not in step with the timer
//   wrap_ms, drift_ppm when they wrap, from their first reading; and how much too fast they are
//   foreign_host_time  the host's time comes from some other clock
//   late_host_time     now and then the host's time is read 3 ms after the device's, as can happen with i915
//   rounds_period      the period becomes a power of two of ticks, as in Intel's driver
//   most_buffered      the largest notifyEveryNReports that it takes
//   switches           a switch of context writes a report within every third period
//   switch_percent     how far into that period (25)
//   drop, drop_at      it loses so many reports, from this one on
//   false_alarm        it warns once of a loss that leaves no gap
//   lost_at, silent_at from this report on the device is lost, or writes no more
//   oddities           RenderBasic has two more metrics, described as Metrics Discovery describes them
//   no_libraries       it cannot start with metrics on
//   no_power_domains   it refuses the extension of a power sensor's properties, as 23.43 does for upstream i915
//   whole_joules       it counts the energy of a 15 W card in those, as Arc A's telemetry does
//   no_sysman_uuid     zesInit's devices have none, as in 23.17
//   no_legacy_sysman   ZES_ENABLE_SYSMAN does nothing, as with xe
//   no_zes_init, hidden_memory, unknown_clock, energy_wraps
// STAND_IN_FOLDER has `log`, to which it writes what was done and what was wrong, and may have `activity`:
// lines of a time on the host's clock and the percentages of active and stalled units from then on.
// If its `dev/xe/observation_paranoid` is not 0, the driver refuses to list its groups.
#pragma once
#include <level_zero/ze_ddi.h>
#include <level_zero/zes_ddi.h>
#include <level_zero/zet_ddi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_GPUS = 2, MOST_PARTS = 2, TIMER_HZ = 19200000 };

typedef struct Device {
    int gpu, part;  // -1 for a whole GPU
    bool by_zes_init;
    struct Group *active;
    struct Streamer *streamer;
} Device;

extern bool has_core, has_metrics, has_zes_init, has_legacy_sysman;

long long setting(const char *name, long long otherwise);
FILE *open_in_folder(const char *name, const char *mode);
void record(const char *format, ...) __attribute__((format(printf, 1, 2)));
int64_t now_ns(clockid_t clock);
uint64_t ticks_at(int64_t host_ns);  // not wrapped
int64_t host_ns_at(uint64_t ticks);
int part_count(const Device *device);
void fill_uuid(const Device *device, ze_device_uuid_t *uuid);
// Level Zero's two-step listing: the count, then handles to items that lie `size` bytes apart.
ze_result_t list(uint32_t *count, void *handles, const void *items, size_t size, uint32_t available);

#define REQUIRE(condition)                                       \
    if (!(condition)) {                                          \
        record("WRONG: %s needs %s", __func__, #condition);      \
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;                 \
    }
#define MAY_FAIL(name) \
    if (setting(#name, 0)) return (ze_result_t)setting(#name, 0)
#define TABLE(function, type) \
    ZE_DLLEXPORT ze_result_t function(ze_api_version_t version __attribute__((unused)), type *table)
