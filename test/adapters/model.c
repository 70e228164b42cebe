/* The lock, the records, and the way to the real functions. */
#include "test/adapters/model.h"

#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct filed {
    const void *owner;
    uint64_t number;
    void *record;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *entries;

void model_abort(const char *why)
{
    fprintf(stderr, "model of %s: %s\n", family->name, why);
    abort();
}

/* A provider's libraries are not in the global scope, where RTLD_NEXT would look. */
void *real_function(const char *name)
{
    const char *library = strstr(name, "ibv_")    ? "libibverbs.so.1"
                          : strstr(name, "rdma_") ? "librdmacm.so.1"
                                                  : "libc.so.6";
    void *handle = dlopen(library, RTLD_LAZY), *function = handle ? dlsym(handle, name) : NULL;
    if (!function)
        model_abort(dlerror());
    return function;
}

/* The guest's devices post with a system call, where a thread could be cancelled. */
int model_lock(void)
{
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&lock);
    return cancel_state;
}

void model_unlock(const int *cancel_state)
{
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(*cancel_state, NULL);
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void survive_forks(void)
{
    pthread_atfork(before_fork, after_fork, after_fork);
}

void *model_allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        model_abort("out of memory");
    return memory;
}

static int compare(const void *left, const void *right)
{
    const struct filed *a = left, *b = right;
    if (a->owner != b->owner)
        return (uintptr_t)a->owner < (uintptr_t)b->owner ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

void record_add(const void *owner, uint64_t number, void *record)
{
    record_remove(owner, number);
    struct filed *entry = model_allocate(sizeof *entry);
    *entry = (struct filed){owner, number, record};
    if (!tsearch(entry, &entries, compare))
        model_abort("out of memory");
}

static struct filed *find(const void *owner, uint64_t number)
{
    struct filed **found = tfind(&(struct filed){owner, number, NULL}, &entries, compare);
    return found ? *found : NULL;
}

void *record_find(const void *owner, uint64_t number)
{
    const struct filed *entry = find(owner, number);
    return entry ? entry->record : NULL;
}

void *record_remove(const void *owner, uint64_t number)
{
    struct filed *entry = find(owner, number);
    if (!entry)
        return NULL;
    void *record = entry->record;
    tdelete(entry, &entries, compare);
    free(entry);
    return record;
}

void *record_of(const void *object)
{
    LOCKED();
    return record_find(object, 0);
}

uint64_t power_of_two(uint64_t least)
{
    uint64_t power = 1;
    while (power < least)
        power *= 2;
    return power;
}

uint64_t nanoseconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}
