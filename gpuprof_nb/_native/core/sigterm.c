/* Delaying a death by SIGTERM until a child process has sent what it recorded. `_session/children/agent.py` drives it.
 *
 * A handler in Python would show in `signal.getsignal`, and would never run while the main thread is stuck in a C call. */
#include "platform.h"

struct python {
    int (*add_pending_call)(int (*call)(void *), void *argument);
    void (*release_import_lock)(void);
    void *(*release_gil)(void);
};

/* Call it only where Python has no handler for the signal. The caller counts as sending. */
EXPORT void core_sigterm_catch(const struct python *functions);
/* Sleeps, and returns early with true if the signal has come. */
EXPORT bool core_sigterm_await(int64_t nanoseconds);
/* This thread is sending records until it next sleeps, so it gets more time and is not held still. */
EXPORT void core_sigterm_sending(void);
/* The process dies here if the signal has come. */
EXPORT void core_sigterm_release(void);

#ifdef __linux__
#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The first is for a process in which a C call keeps the GIL from the thread that would send. */
static const int64_t PATIENCE_NS = 900000000, PATIENCE_WHILE_SENDING_NS = 9900000000;

static struct python python;
static _Atomic pid_t catcher; /* a fork inherits the handler, but not the thread that it would wake */
static _Atomic int has_come;
static _Atomic int64_t came_ns, sender;
static _Thread_local bool is_sending; /* two threads may set out to, and either may get the lock */

static void die(void) {
    signal(SIGTERM, SIG_DFL);
    kill(getpid(), SIGTERM);
}

/* The program must do nothing more, as if it were dead already. */
static int hold_main_thread(void *unused) {
    (void)unused;
    if (catcher != getpid() || is_sending) return 0;
    python.release_import_lock();
    python.release_gil();
    for (;;) pause();
}

static void repeat_each_second(void) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGTERM};
    int timer;
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) ||
        syscall(SYS_timer_settime, timer, 0, &(struct itimerspec){{1, 0}, {1, 0}}, NULL))
        die();
}

static void on_sigterm(int number) {
    (void)number;
    int error = errno;
    int64_t never = 0;
    if (catcher != getpid()) {
        die();
    } else if (atomic_compare_exchange_strong(&came_ns, &never, now_ns())) {
        repeat_each_second();
        has_come = 1;
        syscall(SYS_futex, &has_come, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
        python.add_pending_call(hold_main_thread, NULL);
    } else if (now_ns() - came_ns > (sender ? PATIENCE_WHILE_SENDING_NS : PATIENCE_NS)) {
        die();
    }
    errno = error;
}

void core_sigterm_catch(const struct python *functions) {
    struct sigaction before, ours = {.sa_handler = on_sigterm, .sa_flags = SA_RESTART | SA_NODEFER};
    python = *functions;
    came_ns = has_come = 0;
    core_sigterm_sending();
    catcher = getpid();
    sigaction(SIGTERM, NULL, &before);
    /* LLVM, inside many OpenCL runtimes, has a one-shot handler that only passes the signal on. */
    if (before.sa_handler == SIG_DFL || (unsigned)before.sa_flags & SA_RESETHAND) sigaction(SIGTERM, &ours, NULL);
}

bool core_sigterm_await(int64_t nanoseconds) {
    struct timespec longest = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    int64_t self = this_thread();
    is_sending = false;
    if (!has_come) atomic_compare_exchange_strong(&sender, &self, 0);
    syscall(SYS_futex, &has_come, FUTEX_WAIT_PRIVATE, 0, &longest, NULL, 0);
    return has_come;
}

void core_sigterm_sending(void) {
    is_sending = true;
    sender = this_thread();
}

void core_sigterm_release(void) {
    struct sigaction now;
    if (atomic_exchange(&catcher, 0) == getpid() && came_ns) die();
    sigaction(SIGTERM, NULL, &now);
    if (now.sa_handler == on_sigterm) signal(SIGTERM, SIG_DFL);
    came_ns = has_come = 0;
}

#else

void core_sigterm_catch(const struct python *functions) { (void)functions; }

bool core_sigterm_await(int64_t nanoseconds) { return sleep_ns(nanoseconds), false; }

void core_sigterm_sending(void) {}

void core_sigterm_release(void) {}

#endif
