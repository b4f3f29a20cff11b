#define _GNU_SOURCE
#include "libraries.h"

#include "containers.h"

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>

/* A library's dynamic section. */
struct tables {
    uintptr_t base;
    const ElfW(Sym) *symbols;
    const char *names;
    const uint32_t *gnu_hash, *hash;
    const ElfW(Rela) *relocations[2];
    size_t counts[2];
};

static struct tables tables_of(uintptr_t base, const ElfW(Dyn) *entry) {
    struct tables tables = {.base = base};
    size_t relative = 0;
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        /* glibc has added the base to most libraries' addresses, and musl to none. */
        const void *address = (const void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < base ? base : 0));
        switch (entry->d_tag) {
            case DT_SYMTAB: tables.symbols = address; break;
            case DT_STRTAB: tables.names = address; break;
            case DT_GNU_HASH: tables.gnu_hash = address; break;
            case DT_HASH: tables.hash = address; break;
            case DT_JMPREL: tables.relocations[0] = address; break;
            case DT_RELA: tables.relocations[1] = address; break;
            case DT_PLTRELSZ: tables.counts[0] = entry->d_un.d_val / sizeof(ElfW(Rela)); break;
            case DT_RELASZ: tables.counts[1] = entry->d_un.d_val / sizeof(ElfW(Rela)); break;
            case DT_RELACOUNT: relative = entry->d_un.d_val; break;
        }
    }
    if (relative) { /* they come first, name no symbol, and can be millions */
        tables.relocations[1] += relative;
        tables.counts[1] -= relative;
    }
    return tables;
}

static struct tables tables_in(const struct dl_phdr_info *library) {
    const ElfW(Dyn) *dynamic = NULL;
    for (size_t at = 0; at < library->dlpi_phnum; at++)
        if (library->dlpi_phdr[at].p_type == PT_DYNAMIC)
            dynamic = (const void *)(library->dlpi_addr + library->dlpi_phdr[at].p_vaddr);
    return tables_of(library->dlpi_addr, dynamic);
}

static bool is_named(const struct tables *tables, size_t index, const char *name, bool defined) {
    const ElfW(Sym) *symbol = &tables->symbols[index];
    return (symbol->st_shndx != SHN_UNDEF) == defined && !strcmp(tables->names + symbol->st_name, name);
}

static bool defines(const struct tables *tables, const char *name) {
    if (!tables->gnu_hash) {
        for (size_t index = 1; tables->hash && index < tables->hash[1]; index++)
            if (is_named(tables, index, name, true)) return true;
        return false;
    }
    uint32_t hash = 5381, bucket_count = tables->gnu_hash[0], first = tables->gnu_hash[1];
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
    const uint32_t *buckets = tables->gnu_hash + 4 + tables->gnu_hash[2] * (sizeof(ElfW(Addr)) / sizeof(uint32_t));
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index && index >= first; index++) {
        if (is_named(tables, index, name, true)) return true;
        if (buckets[bucket_count + index - first] & 1) break;
    }
    return false;
}

/* Whether a library has slots through which it calls `name`. With `to`, they are pointed there. */
static bool redirect_slots(const struct tables *tables, const char *name, bool own_too, void *to) {
    bool has_any = false;
    for (size_t list = 0; list < 2; list++)
        for (size_t at = 0; at < tables->counts[list]; at++) {
            const ElfW(Rela) *relocation = &tables->relocations[list][at];
            size_t index = ELF64_R_SYM(relocation->r_info);
            if (!index || relocation->r_addend) continue;
            if (!is_named(tables, index, name, false) && !(own_too && is_named(tables, index, name, true))) continue;
            has_any = true;
            if (to) replace_pointer((void **)(tables->base + relocation->r_offset), to);
        }
    return has_any;
}

/* Opening a library waits until another thread has finished loading it. Touching it sooner would crash. */
static void each_of(struct vector *paths, void (*act)(void *library, const char *path)) {
    for (size_t at = 0; at < paths->size; at += strlen(paths->bytes + at) + 1) {
        const char *path = paths->bytes + at;
        void *library = dlopen(*path ? path : NULL, RTLD_LAZY | RTLD_NOLOAD);
        if (library) act(library, path);
    }
    vector_free(paths);
}

struct search {
    const char *symbol;
    struct vector paths;
};

static int note_if_defining(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    struct tables tables = tables_in(library);
    if (defines(&tables, search->symbol))
        vector_add(&search->paths, library->dlpi_name, strlen(library->dlpi_name) + 1);
    return 0;
}

void each_library_with(const char *symbol, void (*found)(void *library, const char *path)) {
    struct search search = {.symbol = symbol};
    dl_iterate_phdr(note_if_defining, &search);
    each_of(&search.paths, found);
}

static int note_if_in_path(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    if (strstr(library->dlpi_name, search->symbol))
        vector_add(&search->paths, library->dlpi_name, strlen(library->dlpi_name) + 1);
    return 0;
}

bool redirect_calls(const char *in_path, const char *name, void *to, void **original) {
    struct search search = {.symbol = in_path};
    bool has_any = false;
    dl_iterate_phdr(note_if_in_path, &search);
    for (size_t at = 0; at < search.paths.size; at += strlen(search.paths.bytes + at) + 1) {
        struct link_map *loaded;
        void *library = dlopen(search.paths.bytes + at, RTLD_LAZY | RTLD_NOLOAD);
        void *function = library ? dlsym(library, name) : NULL;
        if (!function || dlinfo(library, RTLD_DI_LINKMAP, &loaded)) continue;
        struct tables tables = tables_of(loaded->l_addr, loaded->l_ld);
        if (!*original) *original = function;
        if (*original == function) has_any |= redirect_slots(&tables, name, true, to ? to : function);
    }
    vector_free(&search.paths);
    return has_any;
}

static int note_count(struct dl_phdr_info *library, size_t size, void *count) {
    (void)size;
    *(uint64_t *)count = library->dlpi_adds;
    return 1;
}

uint64_t libraries_loaded(void) {
    uint64_t count = 0;
    dl_iterate_phdr(note_count, &count);
    return count;
}

static _Atomic int forks, searches;

/* Not for ever: the search may be waiting for the thread that forks. */
static void before_fork(void) {
    forks++;
    for (int tries = 0; searches && tries < 1000; tries++) sleep_ms(1);
}

static void in_parent(void) { forks--; }

static void in_child(void) { forks = searches = 0; }

static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }

void between_forks(void (*search)(void)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    searches++;
    if (!forks) search();
    searches--;
}

static _Atomic(void (*)(void *, const char *)) lookup_listener;
static _Atomic uint64_t followed_up_to;
/* By a library's headers: whether it calls `dlsym`, and whether those calls come to us. It needs the lock. */
static struct map known;
enum { CALLS_DLSYM, IS_FOLLOWED };
static uint64_t known_unloads;

static void follow_new_libraries(void);

/* `dlsym` looks at its caller's address, to know where RTLD_NEXT and RTLD_DEFAULT start. A jump keeps that. */
static void *on_dlsym(void *library, const char *symbol) {
    void (*listener)(void *, const char *) = lookup_listener;
    if (listener && library != RTLD_NEXT && library != RTLD_DEFAULT) {
        follow_new_libraries();
        listener(library, symbol);
    }
#ifdef __clang__
    __attribute__((musttail))
#endif
    return dlsym(library, symbol);
}

static int note_if_changing(struct dl_phdr_info *library, size_t size, void *paths) {
    (void)size;
    struct tables tables = tables_in(library);
    bool follows = lookup_listener;
    core_lock();
    if (known_unloads != library->dlpi_subs) map_free(&known); /* an address may be another library's now */
    known_unloads = library->dlpi_subs;
    bool is_new = !map_find(&known, library->dlpi_phdr);
    struct entry *entry = map_put(&known, library->dlpi_phdr);
    if (entry && is_new)
        entry->numbers[CALLS_DLSYM] = !defines(&tables, "core_key") && redirect_slots(&tables, "dlsym", false, NULL);
    if (entry && entry->numbers[CALLS_DLSYM] && (is_new || entry->numbers[IS_FOLLOWED] != follows)) {
        entry->numbers[IS_FOLLOWED] = follows;
        vector_add(paths, library->dlpi_name, strlen(library->dlpi_name) + 1);
    }
    core_unlock();
    return 0;
}

static void redirect(void *library, const char *path) {
    (void)path;
    struct link_map *loaded;
    if (!dlinfo(library, RTLD_DI_LINKMAP, &loaded)) {
        struct tables tables = tables_of(loaded->l_addr, loaded->l_ld);
        redirect_slots(&tables, "dlsym", false, lookup_listener ? (void *)on_dlsym : (void *)dlsym);
    }
    dlclose(library);
}

static void redirect_all(void) {
    struct vector paths = {0};
    followed_up_to = libraries_loaded();
    dl_iterate_phdr(note_if_changing, &paths);
    each_of(&paths, redirect);
}

/* A new library is asked for a symbol before it runs, so it is followed before it can load others. */
__attribute__((noinline)) static void follow_new_libraries(void) {
    if (followed_up_to != libraries_loaded()) redirect_all();
}

void watch_lookups(void (*listener)(void *library, const char *symbol)) {
    lookup_listener = listener;
    redirect_all();
}

void *find_symbol(void *library, const char *symbol) { return dlsym(library, symbol); }

const char *pin_library_at(void *address) {
    Dl_info found;
    return dladdr(address, &found) && dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD) ? found.dli_fname : "";
}

void each_import(void *address, void (*act)(void **slot)) {
    Dl_info found;
    struct link_map *loaded;
    void *library = dladdr(address, &found) ? dlopen(found.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &loaded)) return;
    struct tables tables = tables_of(loaded->l_addr, loaded->l_ld);
    for (size_t list = 0; list < 2; list++)
        for (size_t at = 0; at < tables.counts[list]; at++) {
            const ElfW(Rela) *relocation = &tables.relocations[list][at];
            size_t index = ELF64_R_SYM(relocation->r_info);
            if (index && tables.symbols[index].st_shndx == SHN_UNDEF) act((void **)(tables.base + relocation->r_offset));
        }
}

struct visit {
    uintptr_t address;
    void (*act)(void **slot);
};

static int visit_variables(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    const struct visit *visit = argument;
    const ElfW(Phdr) *first = library->dlpi_phdr, *last = first + library->dlpi_phnum, *part;
    uintptr_t base = library->dlpi_addr, fixed = 0, fixed_size = 0;
    bool is_its = false;
    for (part = first; part < last; part++) {
        is_its |= part->p_type == PT_LOAD && visit->address - base - part->p_vaddr < part->p_memsz;
        if (part->p_type == PT_GNU_RELRO) fixed = part->p_vaddr, fixed_size = part->p_memsz;
    }
    for (part = first; is_its && part < last; part++) {
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_W)) continue;
        for (uintptr_t at = (part->p_vaddr + 7) & ~(uintptr_t)7; at + 8 <= part->p_vaddr + part->p_memsz; at += 8)
            if (at - fixed >= fixed_size) visit->act((void **)(base + at));
    }
    return is_its;
}

void each_variable(void *address, void (*act)(void **slot)) {
    dl_iterate_phdr(visit_variables, &(struct visit){(uintptr_t)address, act});
}

#else

#ifdef _WIN32
#include <windows.h>

void each_import(void *address, void (*act)(void **slot)) {
    HMODULE library;
    if (!GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, address, &library)) return;
    char *base = (char *)library;
    const IMAGE_NT_HEADERS *headers = (void *)(base + ((IMAGE_DOS_HEADER *)library)->e_lfanew);
    IMAGE_DATA_DIRECTORY imports = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IAT];
    for (size_t at = 0; at < imports.Size / sizeof(void *); at++) act((void **)(void *)(base + imports.VirtualAddress) + at);
}

void each_variable(void *address, void (*act)(void **slot)) {
    HMODULE library;
    if (!GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, address, &library)) return;
    char *base = (char *)library;
    IMAGE_NT_HEADERS *headers = (void *)(base + ((IMAGE_DOS_HEADER *)library)->e_lfanew);
    const IMAGE_SECTION_HEADER *sections = IMAGE_FIRST_SECTION(headers);
    for (const IMAGE_SECTION_HEADER *one = sections; one < sections + headers->FileHeader.NumberOfSections; one++)
        for (size_t at = 0; one->Characteristics & IMAGE_SCN_MEM_WRITE && at < one->Misc.VirtualSize / sizeof(void *); at++)
            act((void **)(void *)(base + one->VirtualAddress) + at);
}

#else
#include <dlfcn.h>
#include <mach-o/getsect.h>

void each_import(void *address, void (*act)(void **slot)) {
    static const char *const SECTIONS[][2] = {{"__DATA_CONST", "__got"}, {"__DATA", "__got"}, {"__DATA", "__la_symbol_ptr"}};
    Dl_info found;
    if (!dladdr(address, &found)) return;
    for (size_t section = 0; section < sizeof SECTIONS / sizeof *SECTIONS; section++) {
        unsigned long size = 0;
        void **slots = (void *)getsectiondata(found.dli_fbase, SECTIONS[section][0], SECTIONS[section][1], &size);
        for (size_t at = 0; slots && at < size / sizeof *slots; at++) act(&slots[at]);
    }
}

void each_variable(void *address, void (*act)(void **slot)) { (void)address, (void)act; }

#endif

void each_library_with(const char *symbol, void (*found)(void *library, const char *path)) {
    (void)symbol, (void)found;
}

bool redirect_calls(const char *in_path, const char *name, void *to, void **original) {
    (void)in_path, (void)name, (void)to, (void)original;
    return false;
}

uint64_t libraries_loaded(void) { return 0; }

void between_forks(void (*search)(void)) { search(); }

void watch_lookups(void (*listener)(void *library, const char *symbol)) { (void)listener; }

void *find_symbol(void *library, const char *symbol) {
    (void)library, (void)symbol;
    return NULL;
}

const char *pin_library_at(void *address) {
    (void)address;
    return "";
}

#endif
