/* The pool of buffers that CUPTI fills with records. */
#include <stdlib.h>

#include "collector.h"

#ifndef MOST_FULL
#define MOST_FULL 1024
#endif

enum { SMALLEST = 4 << 10, LARGEST = 256 << 10, MOST_SPARE = 32 };
enum { MOST_RECORDS = LARGEST / offsetof(struct abi_overhead, correlation) };
static const int64_t TOO_QUICK_NS = 10000000, TOO_SLOW_NS = 80000000;

struct buffer {
    struct buffer *next;
    int64_t lent_ns;
    size_t valid;
    _Alignas(16) uint8_t bytes[LARGEST];
};

struct queue {
    struct buffer *first, *last;
    size_t count;
};

static struct queue spare, lent, full;
static size_t offered;
static int64_t last_request_ns;

static void push(struct queue *queue, struct buffer *buffer) {
    buffer->next = NULL;
    *(queue->last ? &queue->last->next : &queue->first) = buffer;
    queue->last = buffer;
    queue->count++;
}

/* The buffer with these bytes, or the first one for NULL. */
static struct buffer *pull(struct queue *queue, const uint8_t *bytes) {
    struct buffer *previous = NULL, *buffer = queue->first;
    for (; buffer && bytes && buffer->bytes != bytes; buffer = buffer->next) previous = buffer;
    if (!buffer) return NULL;
    *(previous ? &previous->next : &queue->first) = buffer->next;
    if (queue->last == buffer) queue->last = previous;
    queue->count--;
    return buffer;
}

static void release(struct buffer *buffer) {
    if (collecting && spare.count < MOST_SPARE) push(&spare, buffer);
    else free(buffer);
}

void buffers_reset(void) {
    while (spare.first) free(pull(&spare, NULL));
    while (full.first) free(pull(&full, NULL));
    /* CUPTI may yet write to those that it holds. They only stop counting for this run. */
    for (struct buffer *buffer = lent.first; buffer; buffer = buffer->next) buffer->lent_ns = INT64_MAX;
    offered = SMALLEST;
    last_request_ns = 0;
}

/* CUPTI keeps a buffer until all its work has ended, so a large one would hold the live view back. */
static size_t size_for_this_pace(int64_t now) {
    if (now - last_request_ns < TOO_QUICK_NS && offered < LARGEST) offered *= 2;
    for (int64_t took = now - last_request_ns; took > TOO_SLOW_NS && offered > SMALLEST; took /= 2) offered /= 2;
    last_request_ns = now;
    return offered;
}

void collector_on_request(uint8_t **bytes, size_t *size, size_t *most_records) {
    core_lock();
    struct buffer *buffer = pull(&spare, NULL);
    if (buffer) usage.reused++;
    else if ((buffer = malloc(sizeof *buffer))) usage.buffers++;
    *bytes = NULL;
    *size = *most_records = 0;
    if (buffer) {
        buffer->lent_ns = now_ns();
        push(&lent, buffer);
        *bytes = buffer->bytes;
        *size = size_for_this_pace(buffer->lent_ns);
    }
    core_unlock();
}

static int64_t count_records(struct buffer *buffer) {
    int64_t count = 0;
    for (void *record = NULL; cupti.next_record(buffer->bytes, buffer->valid, &record) == ABI_SUCCESS;)
        count += *(const uint32_t *)record != ABI_OVERHEAD;
    return count;
}

/* With no reader, the oldest records give way. A request is never refused: CUPTI's count of what that
 * loses is less sure than ours. */
void collector_on_complete(void *context, uint32_t stream, uint8_t *bytes, size_t size, size_t valid) {
    (void)context, (void)stream, (void)size;
    core_lock();
    struct buffer *buffer = bytes ? pull(&lent, bytes) : NULL; /* none, for another profiler's */
    if (buffer && (!collecting || !valid || buffer->lent_ns == INT64_MAX)) {
        release(buffer);
    } else if (buffer) {
        buffer->valid = valid;
        push(&full, buffer);
    }
    struct buffer *oldest = full.count > MOST_FULL ? pull(&full, NULL) : NULL;
    core_unlock();
    if (!oldest) return;
    int64_t lost = count_records(oldest);
    core_lock();
    usage.overwritten_records += lost;
    release(oldest);
    core_unlock();
}

int64_t collector_oldest_lent_ns(void) {
    int64_t oldest = INT64_MAX;
    core_lock();
    for (struct buffer *buffer = lent.first; buffer && oldest == INT64_MAX; buffer = buffer->next)
        oldest = buffer->lent_ns;
    core_unlock();
    return oldest;
}

size_t collector_take_work(struct work *rows, size_t capacity) {
    size_t count = 0;
    while (capacity - count >= MOST_RECORDS) {
        core_lock();
        struct buffer *buffer = pull(&full, NULL);
        core_unlock();
        if (!buffer) break;
        void *record = NULL;
        int status;
        while ((status = cupti.next_record(buffer->bytes, buffer->valid, &record)) == ABI_SUCCESS && count < capacity)
            count += decode_record(record, rows + count);
        core_lock();
        usage.unreadable_buffers += status != ABI_NO_MORE_RECORDS;
        release(buffer);
        core_unlock();
    }
    return count;
}
