/* Stand-ins for the two ways in which ICD 2 lets a call miss the dispatch table. */
#include <stdint.h>
#include <string.h>

#ifdef BYPASSED /* a loader that keeps a table of its own */
int clGetPlatformInfo(void) { return -30; }

#else /* a driver that leaves its table empty, but for the tag */
static uint64_t table[149] = {[0] = 0x4F50454E434C3331, [31] = 0x4F50454E434C3331};
static void *platform[2] = {table};

static int list_platforms(unsigned room, void **platforms, unsigned *count) {
    if (room) platforms[0] = platform;
    if (count) *count = 1;
    return 0;
}

void *clGetExtensionFunctionAddress(const char *name) {
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : (void *)list_platforms;
}
#endif
