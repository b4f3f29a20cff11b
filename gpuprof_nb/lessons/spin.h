/* Bounded spin-waits between work-groups: a mutex, a ticket condition variable and a queue of tasks.
 *
 * OpenCL C 1.2, with 32-bit atomics only. One work item of each group is its worker: the items of a GPU's
 * group may run in lockstep, so one that spun could keep its own neighbour from ever unlocking.
 *
 * OpenCL does not promise that another group will start, or go on. So a wait has a patience, in spins, and
 * when that runs out it counts a stall and RETURNS FROM THE FUNCTION THAT IT IS IN, without its mutex.
 * Names that end in an underscore are private.
 */
#ifndef SPIN_H
#define SPIN_H

#define SPIN_LINE 8192u /* how many tickets of one condition can wait at once */
#define SPIN_LAST_TICKET_ 0x7fffffffu
#define SPIN_BATCH_ 1024u /* spins are added up in private, so that counting is not what a wait costs */

/* Zeroed memory is an unlocked mutex, and a condition with no waiter. */
typedef struct {
    uint locked;
} spin_mutex;

typedef struct {
    uint issued, served;  /* the last ticket that was taken, and the last that a notify has passed */
    uint line[SPIN_LINE]; /* at ticket % SPIN_LINE: the ticket, for as long as it waits */
} spin_condition;

/* The host fills in the first line and reads the second. */
typedef struct {
    uint tasks, patience, yield_every;
    uint finished, waits, yields, stalls, spins_high, spins_low;
    uint next_task;
    spin_mutex mutex;
    spin_condition condition;
} spin_state;

typedef struct {
    global spin_state *state;
    uint patience, yield_every;
    uint depth;     /* tasks that this worker has begun and not ended */
    uint uncounted; /* spins not yet added to the state */
    bool stalled;   /* in its innermost task */
} spin_worker;

/* ---- Memory that groups share ---- */

/* OpenCL 1.2's own fence need only order memory within a group, so take a device-wide one where there is one. */
static inline void spin_fence_(void) {
#if defined(__NV_CL_C_VERSION) || defined(__NVPTX__)
    __asm__ volatile("membar.gl;" ::: "memory");
#elif defined(__AMDGCN__)
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
#elif __OPENCL_C_VERSION__ == 200 || \
    (defined(__opencl_c_atomic_order_seq_cst) && defined(__opencl_c_atomic_scope_device))
    atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_seq_cst, memory_scope_device);
#elif defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#else
    mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
}

/* An atomic, since a plain read may come from this compute unit's cache for ever. */
static inline uint spin_load(volatile global uint *word) {
    uint value = atomic_or(word, 0u);
    spin_fence_();
    return value;
}

/* Whoever loads this value also sees what was written before it. */
static inline void spin_store(volatile global uint *word, uint value) {
    spin_fence_();
    atomic_xchg(word, value);
}

static inline bool spin_replace_(volatile global uint *word, uint expected, uint value) {
    spin_fence_();
    bool replaced = atomic_cmpxchg(word, expected, value) == expected;
    spin_fence_();
    return replaced;
}

/* ---- Workers and tasks ---- */

/* True for the one work item of each group that may use the rest of this header. */
static inline bool spin_start(spin_worker *me, global spin_state *state) {
    me->state = state;
    me->patience = state->patience;
    me->yield_every = state->yield_every;
    me->depth = me->uncounted = 0;
    me->stalled = false;
    return get_local_id(0) == 0 && get_local_id(1) == 0 && get_local_id(2) == 0;
}

/* Tasks begin in order, whichever group starts first. A stall closes the queue, so that stalls do not add up. */
static inline bool spin_begin_task(spin_worker *me, uint *task) {
    global spin_state *state = me->state;
    if (spin_load(&state->stalls) || spin_load(&state->next_task) >= state->tasks) return false;
    *task = atomic_inc(&state->next_task);
    if (*task >= state->tasks) return false;
    if (me->depth++) atomic_inc(&state->yields);
    return true;
}

static inline void spin_end_task(spin_worker *me) {
    if (!me->stalled) atomic_inc(&me->state->finished);
    me->stalled = false;
    me->depth--;
}

/* What a waiting task does every `yield_every` spins. Redefine it to begin, run and end a queued task.
 * OpenCL C has no recursion, so that must be another function than the one that waits. */
#define SPIN_YIELD(me) ((void)0)

/* ---- Counting and bounding spins ---- */

static inline void spin_count_(spin_worker *me) {
    if (me->uncounted && atomic_add(&me->state->spins_low, me->uncounted) > UINT_MAX - me->uncounted)
        atomic_inc(&me->state->spins_high);
    me->uncounted = 0;
}

/* One more spin of a wait that has made `spins`; false when its patience has run out. */
static inline bool spin_again_(spin_worker *me, uint *spins) {
    if (*spins >= me->patience) return false;
    if ((*spins)++ == 0) atomic_inc(&me->state->waits);
    if (++me->uncounted == SPIN_BATCH_) spin_count_(me);
    return true;
}

static inline bool spin_yield_is_due_(const spin_worker *me, uint spins) {
    return me->yield_every && spins % me->yield_every == 0;
}

static inline void spin_stall_(spin_worker *me) {
    spin_count_(me);
    atomic_inc(&me->state->stalls);
    spin_fence_();
    me->stalled = true;
}

#define SPIN_STALL_(me)  \
    do {                 \
        spin_stall_(me); \
        return;          \
    } while (0)

/* Spin until `predicate` holds. It must read shared memory with spin_load. */
#define SPIN_UNTIL(me, predicate)                               \
    do {                                                        \
        uint spins_ = 0;                                        \
        while (!(predicate)) {                                  \
            if (!spin_again_(me, &spins_)) SPIN_STALL_(me);     \
            if (spin_yield_is_due_(me, spins_)) SPIN_YIELD(me); \
        }                                                       \
        spin_count_(me);                                        \
    } while (0)

/* ---- The mutex ---- */

static inline bool spin_try_lock(global spin_mutex *mutex) { return spin_replace_(&mutex->locked, 0u, 1u); }

static inline void spin_unlock(global spin_mutex *mutex) { spin_store(&mutex->locked, 0u); }

/* It never yields: the holder has begun already, so no queued task can help. */
static inline bool spin_lock_(spin_worker *me, global spin_mutex *mutex, uint *spins) {
    while (!spin_try_lock(mutex))
        if (!spin_again_(me, spins)) return false;
    spin_count_(me);
    return true;
}

#define SPIN_LOCK(me, mutex)                                  \
    do {                                                      \
        uint spins_ = 0;                                      \
        if (!spin_lock_(me, mutex, &spins_)) SPIN_STALL_(me); \
    } while (0)

/* ---- The condition variable. Nothing in it takes a lock, so a notify never waits. ---- */

/* Of a notify and a waiter that gives up, exactly one takes the ticket out: so no notify is swallowed. */
static inline bool spin_leave_line_(global spin_condition *condition, uint ticket) {
    return spin_replace_(&condition->line[ticket % SPIN_LINE], ticket, 0u);
}

static inline bool spin_in_line_(global spin_condition *condition, uint ticket) {
    return spin_load(&condition->line[ticket % SPIN_LINE]) == ticket;
}

/* 0 when the line is full, or the tickets have run out. */
static inline uint spin_take_ticket_(global spin_condition *condition) {
    for (uint tries = 0; tries < SPIN_LINE && spin_load(&condition->issued) < SPIN_LAST_TICKET_; tries++) {
        uint ticket = atomic_inc(&condition->issued) + 1;
        if (!spin_replace_(&condition->line[ticket % SPIN_LINE], 0u, ticket)) continue;
        /* A notify may have passed the place while it was still empty. Then take a new ticket. */
        if (spin_load(&condition->served) < ticket || !spin_leave_line_(condition, ticket)) return ticket;
    }
    return 0;
}

/* Whether this woke the ticket's waiter. */
static inline bool spin_serve_(global spin_condition *condition, uint ticket) {
    bool woke = spin_leave_line_(condition, ticket);
    atomic_max(&condition->served, ticket); /* not a store: racing notifies would move it backwards */
    /* Look again, for a waiter that took its place before it could see the new count. */
    return woke || spin_leave_line_(condition, ticket);
}

/* Wake the oldest waiter. With none it does nothing, and returns false. */
static inline bool spin_notify_one(global spin_condition *condition) {
    for (uint ticket = spin_load(&condition->served) + 1; ticket <= spin_load(&condition->issued); ticket++)
        if (spin_serve_(condition, ticket)) return true;
    return false;
}

/* Wake all that wait now. Returns how many of them this call woke. */
static inline uint spin_notify_all(global spin_condition *condition) {
    spin_fence_();
    uint woken = 0, last = spin_load(&condition->issued);
    for (uint ticket = spin_load(&condition->served) + 1; ticket <= last; ticket++)
        woken += spin_serve_(condition, ticket);
    return woken;
}

/* The ticket is taken before the unlock, so that a notify in between is not lost. */
#define SPIN_SLEEP_(me, condition, mutex, spins)                                         \
    do {                                                                                 \
        uint ticket_ = spin_take_ticket_(condition);                                     \
        spin_unlock(mutex);                                                              \
        if (!ticket_) SPIN_STALL_(me);                                                   \
        do {                                                                             \
            if (!spin_again_(me, &spins)) {                                              \
                if (spin_leave_line_(condition, ticket_)) SPIN_STALL_(me);               \
            } else if (spin_yield_is_due_(me, spins)) {                                  \
                SPIN_YIELD(me);                                                          \
            }                                                                            \
        } while (spin_in_line_(condition, ticket_));                                     \
        if (!spin_lock_(me, mutex, &spins)) {                                            \
            spin_notify_one(condition); /* it cannot use its notify, so it passes it on */ \
            SPIN_STALL_(me);                                                             \
        }                                                                                \
    } while (0)

/* With the mutex held: let go of it, wait for a notify, and take it again. */
#define SPIN_WAIT(me, condition, mutex)            \
    do {                                           \
        uint spins_ = 0;                           \
        SPIN_SLEEP_(me, condition, mutex, spins_); \
    } while (0)

/* The same, until `predicate` holds. All rounds share one patience, so useless notifies cannot keep it alive. */
#define SPIN_WAIT_UNTIL(me, condition, mutex, predicate) \
    do {                                                 \
        uint spins_ = 0;                                 \
        while (!(predicate)) {                           \
            if (spins_ >= (me)->patience) {              \
                spin_unlock(mutex);                      \
                SPIN_STALL_(me);                         \
            }                                            \
            SPIN_SLEEP_(me, condition, mutex, spins_);   \
        }                                                \
    } while (0)

#endif
