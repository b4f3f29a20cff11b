/* The shared libraries of this process, and noticing new ones.
 * Outside Linux, all but `each_import` and `each_variable` find nothing. */
#pragma once

#include "platform.h"

/* Calls `found` with a handle for each library that itself defines `symbol`. The library then stays loaded. */
void each_library_with(const char *symbol, void (*found)(void *library, const char *path));
/* Points the calls of `name` at `to`, or with NULL back at the `original`, in each library that has this text in its
 * path. Those libraries then stay loaded. False if there are no such calls. */
bool redirect_calls(const char *in_path, const char *name, void *to, void **original);
/* It changes whenever a library is loaded. */
uint64_t libraries_loaded(void);

/* For a thread of ours. It runs `search` unless a fork is under way, and holds the next fork back meanwhile:
 * a child would inherit the lock on the list of libraries, and hang when it loads one. */
void between_forks(void (*search)(void));

/* From now on `listener` hears of every `dlsym` on a library's handle, just before it happens. NULL ends that. */
void watch_lookups(void (*listener)(void *library, const char *symbol));
void *find_symbol(void *library, const char *symbol);
/* Keeps the library that holds this address loaded for good, and gives its path. */
const char *pin_library_at(void *address);
/* Calls `act` for each pointer through which the library that holds this address calls other libraries. */
void each_import(void *address, void (*act)(void **slot));
/* Calls `act` for each word that the library that holds this address can write to. On macOS it finds none. */
void each_variable(void *address, void (*act)(void **slot));
