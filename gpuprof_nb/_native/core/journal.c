/* Python writes a journal, but cannot while a C call holds the GIL. When it is overdue, this thread appends what
 * it has missed, as entries that `_formats/journal/tail.py` reads. Their layout is part of the journal's format. */
#include "log.h"

/* All that was sealed before `written_ns` is in the file. Frames whose files start with one of `libraries`, which
 * end in a 0 byte each, are not the user's. */
EXPORT void core_journal_keep(int file, int64_t origin_ns, int64_t written_ns, const char *libraries, size_t size);
EXPORT void core_journal_drop(int file);

#ifdef _WIN32

void core_journal_keep(int file, int64_t origin_ns, int64_t written_ns, const char *libraries, size_t size) {
    (void)file, (void)origin_ns, (void)written_ns, (void)libraries, (void)size;
}

void core_journal_drop(int file) { (void)file; }

#else
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum item { CHUNK, SITE, DEVICE, FRAME };
static const char SIGNATURE[] = "native log\n";
enum { HEADER_SIZE = 12 }; /* the size and the checksum of what follows */
static const int64_t TICK_NS = 100000000, OVERDUE_NS = 500000000;

struct journal {
    int file;
    int64_t origin_ns, written_ns, heard_ns;
};

/* `mutex` guards these, and is taken before the core's lock. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct vector journals, library_roots;
static uintptr_t writer;
static uintptr_t shift; /* a writer works for as long as this is the number that it was started with */

struct draft {
    struct vector bytes;
    struct map written;
    bool fits;
};

static void add(struct draft *draft, const void *bytes, size_t size) {
    draft->fits &= vector_add(&draft->bytes, bytes, size);
}

static void add_head(struct draft *draft, enum item item, int64_t number, size_t size) {
    add(draft, (int64_t[]){item, number, (int64_t)size}, 3 * sizeof(int64_t));
}

/* NULL if this entry has it already. */
static const char *new_key(struct draft *draft, enum item item, const struct keys *keys, int64_t number, size_t *size) {
    const void *name = (const void *)(uintptr_t)(4 * number + item);
    if (!number || map_find(&draft->written, name)) return NULL;
    draft->fits &= map_put(&draft->written, name) != NULL;
    return key_bytes(keys, number, size);
}

static bool is_in_library(const char *file) {
    for (size_t at = 0; at < library_roots.size; at += strlen(library_roots.bytes + at) + 1)
        if (!strncmp(file, library_roots.bytes + at, strlen(library_roots.bytes + at))) return true;
    return false;
}

/* People send journals to others, so folders go unnamed. */
static void add_stack(struct draft *draft, int64_t number) {
    size_t size;
    struct frame frame;
    for (const char *key; (key = new_key(draft, FRAME, &core_frames, number, &size)); number = frame.parent) {
        memcpy(&frame, key, sizeof frame);
        const char *path = key + sizeof frame, *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
        const char *file = is_in_library(path) ? "<library>" : name;
        const char *function = path + strlen(path) + 1;
        add_head(draft, FRAME, number, sizeof frame + strlen(file) + strlen(function) + 2);
        add(draft, &frame, sizeof frame);
        add(draft, file, strlen(file) + 1);
        add(draft, function, strlen(function) + 1);
    }
}

static const char *add_key(struct draft *draft, enum item item, const struct keys *keys, int64_t number) {
    size_t size;
    const char *key = new_key(draft, item, keys, number, &size);
    if (key) add_head(draft, item, number, size);
    if (key) add(draft, key, size);
    return key;
}

static void add_chunk(struct draft *draft, const struct chunk *chunk) {
    static const int SITE_COLUMNS[TABLES] = {1, 1, -1, -1, 0, 0, 0, -1};
    const int64_t *row = chunk->words;
    for (size_t table = 0; table < TABLES; table++)
        for (const int64_t *end = row + chunk->sizes[table]; row < end; row += TABLE_COLUMNS[table]) {
            if (table == TIMINGS) add_key(draft, DEVICE, &core_devices, row[1]);
            const char *key = SITE_COLUMNS[table] < 0 ? NULL : add_key(draft, SITE, &core_sites, row[SITE_COLUMNS[table]]);
            struct site site;
            if (!key) continue;
            memcpy(&site, key, sizeof site);
            add_key(draft, DEVICE, &core_devices, site.device);
            add_stack(draft, site.stack);
        }
    add_head(draft, CHUNK, 0, chunk_size(chunk));
    add(draft, chunk, chunk_size(chunk));
}

/* zlib's. */
static uint32_t crc32_of(const char *bytes, size_t size) {
    uint32_t table[256], crc = UINT32_MAX;
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320 : 0);
    }
    for (size_t at = 0; at < size; at++) crc = table[(crc ^ (unsigned char)bytes[at]) & 0xff] ^ crc >> 8;
    return ~crc;
}

static void append_to(struct journal *journal, int64_t as_of_ns) {
    struct draft draft = {.fits = true};
    int64_t written_ns = journal->written_ns;
    add(&draft, (char[HEADER_SIZE]){0}, HEADER_SIZE);
    add(&draft, SIGNATURE, strlen(SIGNATURE));
    add(&draft, (int64_t[]){journal->origin_ns, as_of_ns}, 2 * sizeof(int64_t));
    core_lock();
    for (const struct chunk *chunk; (chunk = log_chunk_after(written_ns)); written_ns = chunk->sealed_ns)
        add_chunk(&draft, chunk);
    core_unlock();
    if (draft.fits) {
        uint64_t size = draft.bytes.size - HEADER_SIZE;
        uint32_t checksum = crc32_of(draft.bytes.bytes + HEADER_SIZE, size);
        memcpy(draft.bytes.bytes, &size, sizeof size);
        memcpy(draft.bytes.bytes + sizeof size, &checksum, sizeof checksum);
        /* One call, on a file that is open for appending, so it cannot mix with an entry of Python's. */
        ssize_t done = write(journal->file, draft.bytes.bytes, draft.bytes.size);
        if (done == (ssize_t)draft.bytes.size) {
            journal->written_ns = written_ns;
        } else { /* the disk is full: take back what would hide all later entries, and leave it to Python */
            journal->heard_ns = INT64_MAX;
            if (done > 0) done = ftruncate(journal->file, lseek(journal->file, 0, SEEK_CUR) - done);
        }
    }
    vector_free(&draft.bytes);
    map_free(&draft.written);
}

#define EACH_JOURNAL(journal) \
    for (struct journal *journal = (void *)journals.bytes; journal && (char *)journal < journals.bytes + journals.size; journal++)

static void keep_what_is_unwritten(void) {
    int64_t oldest_ns = INT64_MAX;
    EACH_JOURNAL(journal) if (journal->written_ns < oldest_ns) oldest_ns = journal->written_ns;
    core_lock();
    log_keep_after(oldest_ns);
    core_unlock();
}

static void *write_when_overdue(void *own_shift) {
    pthread_mutex_lock(&mutex);
    while (shift == (uintptr_t)own_shift) {
        int64_t now = now_ns();
        EACH_JOURNAL(journal) {
            if (now - OVERDUE_NS < journal->heard_ns) continue;
            core_log_seal();
            append_to(journal, now);
            keep_what_is_unwritten();
        }
        int64_t due = wall_ns() + TICK_NS;
        pthread_cond_timedwait(&changed, &mutex, &(struct timespec){due / 1000000000, due % 1000000000});
    }
    pthread_mutex_unlock(&mutex);
    return NULL;
}

static void in_forked_child(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    journals = library_roots = (struct vector){0};
    log_keep_after(INT64_MAX);
}

static bool start_writer(void) {
    core_lock();
    on_fork(in_forked_child);
    core_unlock();
    return start_thread(&writer, write_when_overdue, (void *)shift);
}

void core_journal_keep(int file, int64_t origin_ns, int64_t written_ns, const char *libraries, size_t size) {
    struct journal fresh = {file, origin_ns, written_ns, now_ns()}, *known = NULL;
    pthread_mutex_lock(&mutex);
    library_roots.size = 0;
    vector_add(&library_roots, libraries, size);
    EACH_JOURNAL(journal) if (journal->file == file) known = journal;
    if (known)
        *known = fresh;
    else if (ADD(journals, fresh) && journals.size == sizeof fresh && !start_writer())
        journals.size = 0;
    keep_what_is_unwritten();
    pthread_mutex_unlock(&mutex);
}

void core_journal_drop(int file) {
    bool was_last = false;
    pthread_mutex_lock(&mutex);
    EACH_JOURNAL(journal)
        if (journal->file == file) {
            *journal = AT(journals, struct journal, COUNT(journals, struct journal) - 1);
            was_last = !(journals.size -= sizeof *journal);
        }
    keep_what_is_unwritten();
    uintptr_t ending = writer;
    shift += was_last;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    if (was_last) join_thread(ending);
}

#endif
