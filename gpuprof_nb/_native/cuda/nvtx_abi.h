/* What a tool needs of NVTX, so that this builds without NVIDIA's headers. The tests compare it with them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { NV_CALLBACKS = 1, NV_CORE = 1, NV_CORE2 = 5, NV_UNTRACKED = -2 };
enum { NV_ASCII = 1, NV_WIDE, NV_REGISTERED };
enum { NV_MARK_EX = 1, NV_MARK_A, NV_MARK_W, NV_START_EX, NV_START_A, NV_START_W, NV_END, NV_PUSH_EX, NV_PUSH_A, NV_PUSH_W, NV_POP };
enum { NV_DOMAIN_MARK = 1, NV_DOMAIN_START, NV_DOMAIN_END, NV_DOMAIN_PUSH, NV_DOMAIN_POP };
enum { NV_REGISTER_A = 10, NV_REGISTER_W, NV_CREATE_A, NV_CREATE_W };

struct nv_event {
    uint16_t unread_version, size;
    uint32_t unread_looks[5];
    uint64_t unread_payload;
    int32_t message_type;
    const void *message;
};

typedef void (*nv_function)(void);

struct nv_callbacks {
    size_t size;
    int (*table_of)(int module, nv_function ***table, unsigned *count);
};
