/* As much of HIP's types as the tracer reads, as they are from ROCm 6 on. */
#pragma once

#include <stddef.h>

enum { NOT_READY = 600, NON_BLOCKING = 1, NO_SYSTEM_FENCE = 0x20000000 };
enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };
enum { ON_HOST, TO_DEVICE, TO_HOST, ON_DEVICE, ANY_WAY, ON_DEVICE_WITHOUT_CORES = 1024 };
enum { HOST_MEMORY = 1, UNIFIED_MEMORY = 11 };

struct dim { unsigned x, y, z; };
struct extent { size_t width, height, depth; };
struct pitched { void *memory; size_t pitch, width, height; };
struct location { int type, id; };
/* Both kinds begin like this. */
struct config { struct dim grid, block; size_t shared_bytes; void *stream; };

struct end { void *array; size_t place[3]; struct pitched memory; };
struct copy_3d { struct end from, to; struct extent extent; int kind; };
struct peer_3d { struct end from; int from_device; struct end to; int to_device; struct extent extent; };
struct driver_2d { struct { size_t place[2]; int type; void *memory[3]; size_t pitch; } from, to; size_t width, height; };
struct driver_3d { struct { size_t place[4]; int type; void *memory[3]; size_t pitch, height; } from, to; struct extent extent; };

/* What the tracer keeps of a call's arguments. */
struct arguments {
    void *handle, *stream, *event, **made;
    struct dim grid, block;
    struct extent extent;
    int kind;
    const size_t *pitch;
    const struct pitched *made_pitched;
    const struct config *config;
    const struct copy_3d *copy_3d;
    const struct peer_3d *peer_3d;
    const struct driver_2d *driver_2d;
    const struct driver_3d *driver_3d;
};

/* Parameters: a type, and what goes before the argument to keep it. */
#define POINTER (void *, (void))
#define BYTE (unsigned char, (void))
#define SHORT (unsigned short, (void))
#define INT (int, (void))
#define SIZE (size_t, (void))
#define PITCHED (struct pitched, (void))
#define LOCATION (struct location, (void))
#define HANDLE (void *, kept->handle =)
#define STREAM (void *, kept->stream =)
#define EVENT (void *, kept->event =)
#define GRID (struct dim, kept->grid =)
#define BLOCK (struct dim, kept->block =)
#define GRID_XYZ (unsigned, kept->grid.x =), (unsigned, kept->grid.y =), (unsigned, kept->grid.z =)
#define BLOCK_XYZ (unsigned, kept->block.x =), (unsigned, kept->block.y =), (unsigned, kept->block.z =)
#define EXTENT (struct extent, kept->extent =)
#define WIDTH (size_t, kept->extent.width =)
#define HEIGHT (size_t, kept->extent.height =)
#define KIND (int, kept->kind =)
#define MADE (void **, kept->made =)
#define PITCH (size_t *, kept->pitch =)
#define MADE_PITCHED (struct pitched *, kept->made_pitched =)
#define CONFIG (const struct config *, kept->config =)
#define COPY_3D (const struct copy_3d *, kept->copy_3d =)
#define PEER_3D (const struct peer_3d *, kept->peer_3d =)
#define DRIVER_2D (const struct driver_2d *, kept->driver_2d =)
#define DRIVER_3D (const struct driver_3d *, kept->driver_3d =)

/* `act(name, type, keep)` for each parameter, with commas between. */
#define EACH_PARAMETER(act, ...) JOIN(EACH_, COUNT_OF(__VA_ARGS__))(act, __VA_ARGS__)
#define COUNT_OF(...) TWELFTH(__VA_ARGS__ __VA_OPT__(,) 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, )
#define TWELFTH(a, b, c, d, e, f, g, h, i, j, k, count, ...) count
#define JOIN(first, second) JOINED(first, second)
#define JOINED(first, second) first##second
#define OPEN(...) __VA_ARGS__
#define APPLY(act, ...) act(__VA_ARGS__)
#define EACH_0(act, ...)
#define EACH_1(act, one) APPLY(act, a, OPEN one)
#define EACH_2(act, one, ...) APPLY(act, b, OPEN one), EACH_1(act, __VA_ARGS__)
#define EACH_3(act, one, ...) APPLY(act, c, OPEN one), EACH_2(act, __VA_ARGS__)
#define EACH_4(act, one, ...) APPLY(act, d, OPEN one), EACH_3(act, __VA_ARGS__)
#define EACH_5(act, one, ...) APPLY(act, e, OPEN one), EACH_4(act, __VA_ARGS__)
#define EACH_6(act, one, ...) APPLY(act, f, OPEN one), EACH_5(act, __VA_ARGS__)
#define EACH_7(act, one, ...) APPLY(act, g, OPEN one), EACH_6(act, __VA_ARGS__)
#define EACH_8(act, one, ...) APPLY(act, h, OPEN one), EACH_7(act, __VA_ARGS__)
#define EACH_9(act, one, ...) APPLY(act, i, OPEN one), EACH_8(act, __VA_ARGS__)
#define EACH_10(act, one, ...) APPLY(act, j, OPEN one), EACH_9(act, __VA_ARGS__)
#define EACH_11(act, one, ...) APPLY(act, k, OPEN one), EACH_10(act, __VA_ARGS__)
