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

/* `Sleep` takes steps of 16 ms. */
void sleep_ns(int64_t nanoseconds) {
    enum { HIGH_RESOLUTION = 2 };
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    if (timer && SetWaitableTimer(timer, &(LARGE_INTEGER){.QuadPart = -nanoseconds / 100}, 0, NULL, NULL, FALSE))
        WaitForSingleObject(timer, INFINITE);
    else
        Sleep((DWORD)(nanoseconds / 1000000));
    if (timer) CloseHandle(timer);
}

bool start_thread(uintptr_t *thread, void *(*run)(void *), void *argument) {
    return (*thread = (uintptr_t)CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(uintptr_t)run, argument, 0, NULL));
}

void join_thread(uintptr_t thread) {
    WaitForSingleObject((HANDLE)thread, INFINITE);
    CloseHandle((HANDLE)thread);
}

#else
#include <pthread.h>
#include <signal.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*after_fork[16])(void);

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

void sleep_ns(int64_t nanoseconds) {
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

bool start_thread(uintptr_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all, before;
    pthread_t started;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = !pthread_create(&started, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) *thread = (uintptr_t)started;
    return has_started;
}

void join_thread(uintptr_t thread) { pthread_join((pthread_t)thread, NULL); }

#endif

void sleep_ms(int milliseconds) { sleep_ns(milliseconds * (int64_t)1000000); }

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>

/* `pthread_getcpuclockid` makes the same id, but reads the memory of a thread that may have ended. */
int64_t thread_cpu_ns(int64_t system_id) {
    struct timespec used;
    if (!system_id || clock_gettime((clockid_t)(~(uint64_t)system_id << 3 | 6), &used)) return -1;
    return (int64_t)used.tv_sec * 1000000000 + used.tv_nsec;
}

int64_t this_system_id(void) { return syscall(SYS_gettid); }

/* From Linux 6.12, a thread with a shorter time slice goes first. Earlier kernels ignore it. */
void ask_to_wake_promptly(void) {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice_ns, deadline_ns, period_ns;
    } own = {0};
    if (syscall(SYS_sched_getattr, 0, &own, sizeof own, 0) || own.policy != SCHED_OTHER) return;
    own.slice_ns = 100000;
    syscall(SYS_sched_setattr, 0, &own, 0);
}

#else

int64_t thread_cpu_ns(int64_t system_id) { return (void)system_id, -1; }

int64_t this_system_id(void) { return 0; }

void ask_to_wake_promptly(void) {}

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
