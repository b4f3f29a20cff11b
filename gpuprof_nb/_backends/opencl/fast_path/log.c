/* Launches that repeat an earlier one: enqueued, logged and timed without running any Python.
 *
 * The GIL guards the log. Any call into Python may let another thread in, so none comes between reading
 * the log's counts and writing them.
 */
#include "fast_path.h"

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MISSING INT64_MIN
#define MOST_ROWS 16384
#define MOST_DIMENSIONS 3
/* Events are read and released while they are still in the processor's cache. */
#define READ_EVERY 32
#define LIKELY_RUNNING 8

enum { PROFILING_QUEUED = 0x1280, PROFILING_START = 0x1282, PROFILING_END = 0x1283 };
/* Positions: in a launch's arguments; in Log's; in an entry of `recent`. */
enum { QUEUE, KERNEL, OUTER, INNER, OFFSET, WAIT_FOR, IN_GROUPS, ALLOW_EMPTY, ARGUMENTS };
enum { RECENT, SLOWLY, NORMALISED, ADOPT_EVENT, REGION, SINK, HANDLER, DRIVER, PARTS };
enum { SITE, PLAN };

/* As _DRIVER in __init__.py. */
typedef struct {
    int32_t (*get_stamp)(void *, uint32_t, size_t, void *, size_t *);
    int32_t (*retain)(void *), (*release)(void *), (*flush)(void *);
    int32_t (*marker)(void *, uint32_t, void *const *, void **),
        (*barrier)(void *, uint32_t, void *const *, void **);
    int32_t (*enqueue)(void *, void *, uint32_t, const size_t *, const size_t *, const size_t *, uint32_t,
                       void *const *, void **);
} Driver;

typedef struct {
    size_t rank, along[MOST_DIMENSIONS];
} Sizes;

/* As `plan` in __init__.py packs it. */
typedef struct {
    void *user, *shadow, *kernel;
    Sizes outer, inner;
} Plan;

/* As LOGGED in stamps.py. `event` is a retained handle until the stamps are read, and then 0. */
typedef struct {
    int64_t site, address, before, after, region, start, end, queued, event;
} Row;

typedef struct {
    void *queue, *kernel, *code;
    int64_t instruction, thread, in_groups;
    Sizes outer, inner;
} Key;

typedef struct {
    PyObject_HEAD
    PyObject *parts;
    Driver cl;
    Row *rows;
    Py_ssize_t count, stamped;
    bool closed;
} Log;

static PyObject *part(Log *log, int which) { return PyTuple_GET_ITEM(log->parts, which); }

/* Takes the reference, which may be NULL. */
static bool take_integer(PyObject *number, int64_t *value) {
    if (!number) return false;
    *value = PyLong_AsLongLong(number);
    Py_DECREF(number);
    return *value != -1 || !PyErr_Occurred();
}

/* The clock of time.perf_counter_ns. */
static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int64_t stamp(Log *log, const Row *row, uint32_t which) {
    int64_t value = 0;
    return log->cl.get_stamp((void *)(intptr_t)row->event, which, sizeof value, &value, NULL) ? 0 : value;
}

/* A runtime refuses the stamps of a command that is not complete, so no status need be asked. */
static void read_stamps(Log *log, Py_ssize_t end) {
    for (Py_ssize_t first = log->stamped; log->stamped < end; log->stamped++) {
        Row *row = &log->rows[log->stamped];
        if (!(row->end = stamp(log, row, PROFILING_END))) return;
        row->start = stamp(log, row, PROFILING_START);
        row->queued = (log->stamped - first) % READ_EVERY ? MISSING : stamp(log, row, PROFILING_QUEUED);
        log->cl.release((void *)(intptr_t)row->event);
        row->event = 0;
    }
}

static bool read_sizes(PyObject *given, Sizes *sizes) {
    if (given == Py_None) return true;
    if (!PyTuple_CheckExact(given) && !PyList_CheckExact(given)) return false;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(given); i++) {
        int64_t size;
        if (i == MOST_DIMENSIONS || !take_integer(Py_NewRef(PySequence_Fast_GET_ITEM(given, i)), &size) ||
            size < 0) {
            PyErr_Clear(); /* pyopencl has its own error for that */
            return false;
        }
        sizes->along[sizes->rank++] = (size_t)size;
    }
    return sizes->rank > 0; /* () is not None */
}

/* NULL for a launch that has no plain repeat, and on an error. */
static PyObject *key_of(PyObject *const *args, PyFrameObject *caller) {
    if (!caller || args[WAIT_FOR] != Py_None) return NULL;
    if (!PyBool_Check(args[IN_GROUPS]) || !PyBool_Check(args[ALLOW_EMPTY])) return NULL;
    PyCodeObject *code = PyFrame_GetCode(caller);
    Key key = {.queue = args[QUEUE], .kernel = args[KERNEL], .code = code};
    Py_DECREF(code);
    key.instruction = PyFrame_GetLasti(caller);
    key.thread = (int64_t)PyThread_get_thread_ident();
    key.in_groups = args[IN_GROUPS] == Py_True;
    if (!read_sizes(args[OUTER], &key.outer) || !read_sizes(args[INNER], &key.inner)) return NULL;
    return PyBytes_FromStringAndSize((const char *)&key, sizeof key);
}

static const size_t *or_null(const Sizes *sizes) { return sizes->rank ? sizes->along : NULL; }

static int32_t enqueue(const Driver *cl, const Plan *plan, const Sizes *offset, void *marker, void **event) {
    return cl->enqueue(marker ? plan->shadow : plan->user, plan->kernel, (uint32_t)plan->outer.rank,
                       or_null(offset), plan->outer.along, or_null(&plan->inner), marker != NULL,
                       marker ? &marker : NULL, event);
}

/* With a shadow, as Shadow.run. NULL with no error set where nothing was launched: pyopencl then tries, and
 * says what is wrong. */
static PyObject *repeat(Log *log, PyObject *given_offset, PyObject *earlier) {
    const Driver *cl = &log->cl;
    const Plan *plan = (const Plan *)PyBytes_AS_STRING(PyTuple_GET_ITEM(earlier, PLAN));
    Row row = {.site = PyLong_AsLongLong(PyTuple_GET_ITEM(earlier, SITE))};
    Sizes offset = {0};
    void *marker = NULL, *event, *given = NULL;
    if (given_offset != Py_None && !(read_sizes(given_offset, &offset) && offset.rank == plan->outer.rank))
        return NULL;
    if (!take_integer(PyObject_CallNoArgs(part(log, REGION)), &row.region)) return NULL;
    if (log->closed || log->count == MOST_ROWS) return NULL;

    row.before = now();
    if (plan->shadow && cl->marker(plan->user, 0, NULL, &marker)) return NULL;
    int32_t failed = enqueue(cl, plan, &offset, marker, &event);
    row.after = now();
    if (marker) cl->release(marker);
    if (failed) return NULL;
    failed = plan->shadow ? cl->barrier(plan->user, 1, &event, &given) : cl->retain(given = event);
    row.event = (intptr_t)event;
    row.address = (intptr_t)given;
    log->rows[log->count++] = row;
    if (log->count % READ_EVERY == 0) read_stamps(log, log->count - LIKELY_RUNNING);

    if (plan->shadow) {
        Py_BEGIN_ALLOW_THREADS
        cl->flush(plan->shadow);
        cl->flush(plan->user);
        Py_END_ALLOW_THREADS
    }
    if (failed) return PyErr_Format(PyExc_MemoryError, "OpenCL gave status %d for a launch's event", failed);
    PyObject *adopted[] = {PyLong_FromVoidPtr(given), Py_False};
    PyObject *result = adopted[0] ? PyObject_Vectorcall(part(log, ADOPT_EVENT), adopted, 2, NULL) : NULL;
    Py_XDECREF(adopted[0]);
    return result;
}

static PyObject *launch_slowly(Log *log, PyObject *const *args, PyObject *key, PyFrameObject *caller) {
    PyObject *all = PyTuple_New(ARGUMENTS);
    if (!all) return NULL;
    for (int i = 0; i < ARGUMENTS; i++) PyTuple_SET_ITEM(all, i, Py_NewRef(args[i]));
    if (!key) return PyObject_CallFunction(part(log, SLOWLY), "NO", all, Py_None);
    return PyObject_CallFunction(part(log, SLOWLY), "N(OO)", all, key, caller);
}

/* The user's frame is the second one out: the first is a kernel's invoker, or the normalising wrapper. */
static PyObject *log_launch(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    Log *log = (Log *)self;
    if (count != ARGUMENTS || names)
        return PyObject_Vectorcall(part(log, NORMALISED), args, (size_t)count, names);
    PyFrameObject *inner = PyEval_GetFrame(), *caller = inner ? PyFrame_GetBack(inner) : NULL;
    PyObject *key = key_of(args, caller), *result = NULL;
    PyObject *earlier = key ? Py_XNewRef(PyDict_GetItemWithError(part(log, RECENT), key)) : NULL;
    if (earlier) result = repeat(log, args[OFFSET], earlier);
    if (!result && !PyErr_Occurred()) result = launch_slowly(log, args, key, caller);
    Py_XDECREF(earlier);
    Py_XDECREF(key);
    Py_XDECREF(caller);
    return result;
}

/* Only an address's newest owner can still be named, so most need not be remembered. */
static void clear_reused_addresses(Log *log) {
    int64_t seen[1021] = {0};
    for (Py_ssize_t i = log->count - 1; i >= 0; i--) {
        Row *row = &log->rows[i];
        int64_t *slot = &seen[(uint64_t)row->address % Py_ARRAY_LENGTH(seen)];
        if (*slot == row->address)
            row->address = 0;
        else
            *slot = row->address;
    }
}

/* It calls the sink itself, so that no interrupt can come while the rows are in neither place. */
static PyObject *log_hand_over(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Log *log = (Log *)self;
    if (!log->count) Py_RETURN_NONE;
    read_stamps(log, log->count);
    clear_reused_addresses(log);
    PyObject *rows = PyBytes_FromStringAndSize((const char *)log->rows, log->count * (Py_ssize_t)sizeof(Row));
    if (!rows) return NULL;
    log->count = log->stamped = 0;
    return PyObject_CallFunction(part(log, SINK), "((ON))", part(log, HANDLER), rows);
}

static PyObject *log_close(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Log *log = (Log *)self;
    log->closed = true;
    while (log->count > log->stamped) log->cl.release((void *)(intptr_t)log->rows[--log->count].event);
    log->count = log->stamped = 0;
    Py_RETURN_NONE;
}

static PyObject *log_new(PyTypeObject *type, PyObject *parts, PyObject *Py_UNUSED(keywords)) {
    if (PyTuple_GET_SIZE(parts) != PARTS)
        return PyErr_Format(PyExc_TypeError, "Log takes %d arguments", PARTS);
    PyObject *driver = PyTuple_GET_ITEM(parts, DRIVER);
    if (!PyBytes_Check(driver) || PyBytes_GET_SIZE(driver) != sizeof(Driver))
        return PyErr_Format(PyExc_TypeError, "Log needs the driver's functions");
    Log *log = (Log *)type->tp_alloc(type, 0);
    if (!log) return NULL;
    log->parts = Py_NewRef(parts);
    memcpy(&log->cl, PyBytes_AS_STRING(driver), sizeof(Driver));
    if ((log->rows = PyMem_RawMalloc(MOST_ROWS * sizeof(Row)))) return (PyObject *)log;
    Py_DECREF(log);
    return PyErr_NoMemory();
}

static int log_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Log *)self)->parts);
    return 0;
}

/* It leaves the driver alone, which a forked child must not call. */
static void log_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_CLEAR(((Log *)self)->parts);
    PyMem_RawFree(((Log *)self)->rows);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"launch", (PyCFunction)(void (*)(void))log_launch, METH_FASTCALL | METH_KEYWORDS, NULL},
    {"hand_over", log_hand_over, METH_NOARGS, NULL},
    {"close", log_close, METH_NOARGS, NULL},
    {0},
};

PyTypeObject log_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "gpuprof_nb._fast_path.Log",
    .tp_basicsize = sizeof(Log),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = log_new,
    .tp_dealloc = log_dealloc,
    .tp_traverse = log_traverse,
    .tp_methods = methods,
};
