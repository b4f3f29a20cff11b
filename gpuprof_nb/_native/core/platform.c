#define _GNU_SOURCE
#include "platform.h"

#include <time.h>

#ifdef _WIN32
#include <windows.h>

static SRWLOCK lock = SRWLOCK_INIT;

void core_lock(void) { AcquireSRWLockExclusive(&lock); }

void core_unlock(void) { ReleaseSRWLockExclusive(&lock); }

void on_fork(void (*forget)(void)) { (void)forget; }

int64_t now_ns(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * 1000000000 + ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

int64_t wall_ns(void) {
    FILETIME now; /* in steps of 100 ns since 1601 */
    GetSystemTimePreciseAsFileTime(&now);
    return (((int64_t)now.dwHighDateTime << 32 | now.dwLowDateTime) - 116444736000000000) * 100;
}

int64_t this_thread(void) { return GetCurrentThreadId(); }

void sleep_ms(int milliseconds) { Sleep((DWORD)milliseconds); }

#else
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*after_fork[8])(void);

void core_lock(void) { pthread_mutex_lock(&lock); }

void core_unlock(void) { pthread_mutex_unlock(&lock); }

static void in_child(void) {
    for (size_t at = 0; after_fork[at]; at++) after_fork[at]();
    core_unlock();
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(core_lock, core_unlock, in_child); }

void on_fork(void (*forget)(void)) {
    size_t at = 0;
    while (after_fork[at] && after_fork[at] != forget) at++;
    after_fork[at] = forget;
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#ifdef __APPLE__
int64_t now_ns(void) { return read_clock(CLOCK_UPTIME_RAW); }
#else
int64_t now_ns(void) { return read_clock(CLOCK_MONOTONIC); }
#endif

int64_t wall_ns(void) { return read_clock(CLOCK_REALTIME); }

int64_t this_thread(void) { return (int64_t)(uintptr_t)pthread_self(); }

void sleep_ms(int milliseconds) {
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}

#endif

#ifdef __linux__
#include <link.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

bool read_if_mapped(const void *address, void *into, size_t size) {
    struct iovec here = {into, size}, there = {(void *)address, size};
    return process_vm_readv(getpid(), &here, 1, &there, 1, 0) == (ssize_t)size;
}

/* The protection that its library asked for, or 0 for an address that is in none. */
static int in_library(struct dl_phdr_info *library, size_t size, void *slot) {
    (void)size;
    uintptr_t offset = (uintptr_t)slot - library->dlpi_addr, page_mask = ~((uintptr_t)getpagesize() - 1);
    int protection = 0;
    for (const ElfW(Phdr) *part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++) {
        uintptr_t end = part->p_vaddr + part->p_memsz;
        if (part->p_type == PT_GNU_RELRO && offset >= (part->p_vaddr & page_mask) && offset < (end & page_mask))
            return PROT_READ;
        if (part->p_type == PT_LOAD && offset >= part->p_vaddr && offset < end)
            protection = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) | (part->p_flags & PF_X ? PROT_EXEC : 0);
    }
    return protection;
}

bool replace_pointer(void **slot, void *value) {
    size_t page_size = (size_t)getpagesize();
    void *page = (void *)((uintptr_t)slot & ~(page_size - 1));
    int protection = dl_iterate_phdr(in_library, slot);
    core_lock(); /* or one thread could protect the page again while another writes to it */
    bool is_open = !mprotect(page, page_size, protection | PROT_READ | PROT_WRITE);
    if (is_open) __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    if (is_open && protection) mprotect(page, page_size, protection);
    core_unlock();
    return is_open;
}

#elif defined(_WIN32)

bool read_if_mapped(const void *address, void *into, size_t size) {
    return ReadProcessMemory(GetCurrentProcess(), address, into, size, NULL);
}

bool replace_pointer(void **slot, void *value) {
    DWORD before;
    if (!VirtualProtect(slot, sizeof *slot, PAGE_READWRITE, &before)) return false;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    VirtualProtect(slot, sizeof *slot, before, &before);
    return true;
}

#else
#include <mach/mach.h>

bool read_if_mapped(const void *address, void *into, size_t size) {
    vm_size_t got = 0;
    return !vm_read_overwrite(mach_task_self(), (vm_address_t)address, size, (vm_address_t)into, &got) && got == size;
}

bool replace_pointer(void **slot, void *value) {
    vm_prot_t writable = VM_PROT_READ | VM_PROT_WRITE | VM_PROT_COPY;
    if (vm_protect(mach_task_self(), (vm_address_t)slot, sizeof *slot, false, writable)) return false;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    return true;
}

#endif
