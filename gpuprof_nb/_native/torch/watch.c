/* Hearing of the calls of a Python function. See `_frameworks/torch/watch.py`.
 *
 * Only the pointer through which C calls the function is replaced. So Python sees the same object with the same code,
 * and no frame of ours is on the stack while it runs. Everything here runs with the GIL held. */
#include "../core/interpreter.h"

typedef void *(*vectorcall)(void *function, void *const *arguments, size_t count, void *keywords);

enum { MOST_WATCHES = 16, TYPE_VECTORCALL_OFFSET = 56 };

static struct python {
    vectorcall call;
    void (*retain)(void *object), (*release)(void *object); /* which may be NULL */
    void *(*integer)(long long value);
    int (*set_attribute)(void *object, void *name, void *value);
    void (*take_error)(void **type, void **value, void **traceback);
    void (*restore_error)(void *type, void *value, void *traceback);
    void *none, *yes, *end_name, *failed_name;
    void *set_compiler; /* torch.compile's switch for this thread, which returns its earlier state */
} python;

/* A slot keeps its function, since another thread may be in the middle of a call when the watch ends. */
static struct watch {
    void *function, *listener;
    vectorcall original;
    bool is_outermost_only;
} watches[MOST_WATCHES];

static bool hears_inner_calls;
static _Thread_local int depth;

static vectorcall *slot_of(char *function) {
    return (void *)(function + *(int64_t *)(void *)(FIELD(function, sizeof(void *)) + TYPE_VECTORCALL_OFFSET));
}

/* With the compiler off, or it would compile the listener. */
static void *tell(void *listener, void *argument) {
    void *compiler = python.call(python.set_compiler, &python.none, 1, NULL), *error[3];
    if (!compiler) return NULL;
    python.retain(listener); /* another thread may end the watch meanwhile */
    void *told[] = {argument, python.integer(stack_of(python_thread())), python.integer(now_ns())};
    void *record = told[1] && told[2] ? python.call(listener, told, 3, NULL) : NULL;
    python.release(told[1]);
    python.release(told[2]);
    python.release(listener);
    if (compiler != python.none) {
        python.take_error(error, error + 1, error + 2);
        python.release(python.call(python.set_compiler, &compiler, 1, NULL));
        python.restore_error(error[0], error[1], error[2]);
    }
    python.release(compiler);
    return record;
}

static void stamp(void *record, bool has_failed) {
    void *error[3];
    python.take_error(error, error + 1, error + 2);
    void *now = python.integer(now_ns());
    if (has_failed) python.set_attribute(record, python.failed_name, python.yes);
    if (now) python.set_attribute(record, python.end_name, now);
    python.release(now);
    python.restore_error(error[0], error[1], error[2]);
}

static void *watched(void *function, void *const *arguments, size_t count, void *keywords) {
    struct watch *watch = watches;
    while (watch->function != function) watch++;
    bool has_argument = count << 1; /* the top bit is a flag */
    if (!watch->listener || (watch->is_outermost_only && depth && !hears_inner_calls))
        return watch->original(function, arguments, count, keywords);
    void *record = tell(watch->listener, has_argument ? arguments[0] : python.none);
    if (!record) return NULL;
    depth += watch->is_outermost_only;
    void *result = watch->original(function, arguments, count, keywords);
    depth -= watch->is_outermost_only;
    if (record != python.none) stamp(record, !result);
    python.release(record);
    return result;
}

EXPORT void torch_know_python(const struct python *known) { python = *known; }

EXPORT void torch_hear_inner_calls(bool is_on) { hears_inner_calls = is_on; }

/* A NULL listener ends the watch. The caller keeps both objects alive. False if there is no room. */
EXPORT bool torch_watch(void *function, void *listener, bool is_outermost_only) {
    struct watch *watch = watches;
    while (watch->function && watch->function != function)
        if (++watch == watches + MOST_WATCHES) return false;
    vectorcall *slot = slot_of(function), original = *slot == watched ? watch->original : *slot;
    *watch = (struct watch){function, listener, original, is_outermost_only};
    *slot = listener ? watched : original;
    return true;
}
