/* PyTorch's operators, through the callbacks of `at::RecordFunction`. See `_frameworks/torch/operators.py`.
 *
 * Any number of observers can have such callbacks, so this shares nothing with torch.profiler or with CUPTI.
 * Inputs are only read, in place: no tensor gains a reference, and none of a subclass's code runs. */
#include "../core/interpreter.h"

enum scope { FUNCTION, BACKWARD_FUNCTION, USER_SCOPE = 7, SCOPES = 10 };
enum { MOST_WORDS = 256, INLINE_SIZES = 5, MOST_VALUES = 8 };
/* In a key, each input is one of these or a tensor's dtype, then a count, then that many numbers. */
enum { OTHER = -1, SCALAR = -2, SCALAR_LIST = -3, TENSOR_LIST = -4 };

/* `at::RecordFunctionCallback`. The start callback's first argument is where x86-64 returns its `unique_ptr`. */
struct callback {
    void **(*start)(void **context, char *call);
    void (*end)(char *call, void *context);
    double probability;
    bool scopes[SCOPES], needs_inputs, spare[93]; /* what a later PyTorch adds is off */
};

/* `c10::IValue` */
struct value {
    union {
        int64_t integer;
        bool truth;
        char *object;
    };
    uint32_t tag;
};

static struct torch {
    uint64_t (*add)(struct callback callback);
    void (*remove)(uint64_t handle);
    const char *(*name)(char *call);
    /* Offsets in bytes, and the tags of values. `layout.py` finds them. */
    int64_t call_thread, call_sequence, call_inputs, call_forward_thread, tensor_sizes, tensor_dtype, list_items;
    int64_t tensor_tag, double_tag, int_tag, bool_tag, list_tag;
} torch;

struct row {
    int64_t thread, stack, key, start_ns, end_ns;
    /* Autograd numbers each thread's nodes in sequence. Backward work names the thread that made its node. */
    int64_t sequence, own_thread, forward_thread;
    int64_t is_collective;
};

EXPORT struct keys torch_keys;
static struct map open_calls;
static struct vector rows, taken;
static _Atomic int64_t room, full_ns;

#define NUMBER(object, offset) (*(int64_t *)(void *)((object) + (offset)))

static bool is_whole(const struct value *value) { return value->tag == torch.int_tag || value->tag == torch.bool_tag; }

/* Writes at most `MOST_VALUES` numbers, unless it is a tensor. It gives their count, or -1 if there is no room. */
static int64_t describe(const struct value *input, bool wants_values, int64_t *kind, int64_t *numbers, int64_t most) {
    const struct value *items = input, *end = input + 1;
    if (most < MOST_VALUES) return -1;
    if (input->tag == torch.tensor_tag) {
        char *sizes = input->object + torch.tensor_sizes;
        int64_t count = NUMBER(sizes, 0);
        if (count > most) return -1;
        memcpy(numbers, count > INLINE_SIZES ? FIELD(sizes, 8) : sizes + 8, (size_t)count * sizeof *numbers);
        *kind = *(uint16_t *)(void *)(input->object + torch.tensor_dtype);
        return count;
    }
    *kind = is_whole(input) || input->tag == torch.double_tag ? SCALAR : OTHER;
    if (input->tag == torch.list_tag) {
        items = (void *)FIELD(input->object, torch.list_items);
        end = (void *)FIELD(input->object, torch.list_items + 8);
        *kind = items < end && items->tag == torch.tensor_tag ? TENSOR_LIST : SCALAR_LIST;
    }
    int64_t count = 0;
    for (; wants_values && items < end && count < MOST_VALUES && is_whole(items); items++)
        numbers[count++] = items->tag == torch.bool_tag ? items->truth : items->integer;
    return count;
}

/* A key is a count of words, those words, and the name. */
static void begin(char *call, const char *name, int64_t *words) {
    int64_t stack = stack_of(python_thread());
    core_lock();
    int64_t key = key_number(&torch_keys, words, (size_t)(1 + *words) * sizeof *words, name, strlen(name));
    struct entry *entry = key ? map_put(&open_calls, call) : NULL;
    if (entry) *entry = (struct entry){call, (void *)(intptr_t)this_thread(), {stack, key, now_ns()}};
    core_unlock();
}

static void **begin_operator(void **context, char *call) {
    *context = NULL;
    int64_t left = room--, words[MOST_WORDS], size = 1;
    if (!left) full_ns = now_ns();
    if (left <= 0) return context;
    const char *name = torch.name(call);
    /* Only a convolution's work depends on numbers such as its stride. */
    bool wants_values = !strncmp(name, "aten::convolution", 17);
    const struct value *inputs = (void *)FIELD(call, torch.call_inputs);
    for (int64_t at = 0; at < NUMBER(call, torch.call_inputs + 8); at++) {
        int64_t count = describe(inputs + at, wants_values, words + size, words + size + 2, MOST_WORDS - size - 2);
        if (count < 0) break;
        words[size + 1] = count;
        size += 2 + count;
    }
    *words = size - 1;
    begin(call, name, words);
    return context;
}

static void **begin_collective(void **context, char *call) {
    *context = NULL;
    const char *name = torch.name(call);
    if (!strncmp(name, "gloo:", 5) || !strncmp(name, "mpi:", 4)) begin(call, name, &(int64_t){0});
    return context;
}

/* A collective may end on another thread than it began on. */
static void end(char *call, bool is_collective) {
    int64_t end_ns = now_ns();
    core_lock();
    struct entry *entry = map_find(&open_calls, call);
    if (entry) {
        struct row row = {(intptr_t)entry->pointer, entry->numbers[0], entry->numbers[1], entry->numbers[2], end_ns,
                          NUMBER(call, torch.call_sequence), NUMBER(call, torch.call_thread),
                          NUMBER(call, torch.call_forward_thread), is_collective};
        ADD(rows, row);
        map_remove(&open_calls, entry);
    }
    core_unlock();
}

static void end_operator(char *call, void *context) { (void)context, end(call, false); }

static void end_collective(char *call, void *context) { (void)context, end(call, true); }

/* It also forgets all that was recorded. */
EXPORT void torch_know_layout(const struct torch *known) {
    core_lock();
    torch = *known;
    keys_free(&torch_keys);
    map_free(&open_calls);
    vector_free(&rows);
    vector_free(&taken);
    core_unlock();
}

/* It gives a handle for `torch_unobserve`. */
EXPORT uint64_t torch_observe(bool operators) {
    struct callback callback = {operators ? begin_operator : begin_collective,
                                operators ? end_operator : end_collective, 1, {0}, operators, {0}};
    callback.scopes[FUNCTION] = callback.scopes[BACKWARD_FUNCTION] = operators;
    callback.scopes[USER_SCOPE] = !operators;
    return torch.add(callback);
}

/* For `layout.py`, which looks at the inputs of a call of its own. */
EXPORT uint64_t torch_probe(uint64_t (*add)(struct callback), void **(*start)(void **, char *)) {
    return add((struct callback){start, NULL, 1, {[USER_SCOPE] = true}, true, {0}});
}

EXPORT void torch_unobserve(uint64_t handle) { torch.remove(handle); }

/* For this many more operators. */
EXPORT void torch_make_room(int64_t count) {
    room = count;
    full_ns = 0;
}

/* When the room ran out, or 0. */
EXPORT int64_t torch_full_ns(void) { return full_ns; }

/* The rows so far, which last until the next call. */
EXPORT const char *torch_take(size_t *size) {
    core_lock();
    vector_free(&taken);
    taken = rows;
    rows = (struct vector){0};
    core_unlock();
    *size = taken.size;
    return taken.bytes;
}
