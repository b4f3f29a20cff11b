// A made-up machine, shared by the stand-ins for NVIDIA's libraries. They prove calls, not values.
//
// STAND_IN holds settings as `name=number;`. One named after a function is the error that it returns, and
// `name=number@n` holds only from its n-th use.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <map>
#include <mutex>
#include <string>
#include <vector>

static inline long setting(const std::string &name, long otherwise = 0) {
    const char *all = getenv("STAND_IN"), *found = all ? strstr(all, (";" + name + "=").c_str()) : nullptr;
    if (!found) return otherwise;
    long value = 0, from = 0;
    sscanf(found + name.size() + 2, "%ld@%ld", &value, &from);
    static std::mutex lock;
    static std::map<std::string, long> uses;
    std::lock_guard held(lock);
    return ++uses[name] >= from ? value : otherwise;
}

#define MAY_FAIL(Status) \
    if (long code = setting(__func__)) return static_cast<Status>(code)

static inline uint64_t realtime_ns() {
    timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

struct Gpu {
    int board, instance;  // -1 for a whole board

    unsigned char uuid_byte() const { return 0x10 * (board + 1) + instance + 1; }
};

// The last board has `mig` instances in the slots 0, 2 and so on.
static inline std::vector<Gpu> machine_gpus() {
    std::vector<Gpu> gpus;
    for (int board = 0, boards = setting("boards", 1); board < boards; board++) {
        int instances = board == boards - 1 ? setting("mig") : 0;
        if (!instances) gpus.push_back({board, -1});
        for (int instance = 0; instance < instances; instance++) gpus.push_back({board, 2 * instance});
    }
    return gpus;
}

// What the sampler process sees of the user's work, through a file.
struct Shared {
    std::atomic<uint64_t> allocated, streamed;
};

static inline Shared &shared() {
    static Shared *state = [] {
        const char *path = getenv("STAND_IN_STATE");
        int file = path ? open(path, O_RDWR | O_CREAT, 0600) : -1;
        if (file < 0 || ftruncate(file, sizeof(Shared))) return new Shared{};
        return static_cast<Shared *>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    }();
    return *state;
}
