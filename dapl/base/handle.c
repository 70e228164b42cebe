#include "dapl/base/handle.h"

#include <string.h>

#include "dapl/base/entry.h"
#include "dapl/util/inject.h"
#include "dapl/util/process_lock.h"

/* A handle stays recognisably stale until this many others of its kind have been freed. */
enum { QUARANTINE = 64 };

const char dapl_tags[DAPL_KINDS] = {0};

static struct slab {
    struct dapl_list spare;
    size_t count;
} slabs[DAPL_KINDS];

/* A child leaves its parent's objects alone: their locks may be held by threads that it lacks. */
static void empty_slabs(void)
{
    for (struct slab *slab = slabs; slab < slabs + DAPL_KINDS; slab++) {
        dapl_list_init(&slab->spare);
        slab->count = 0;
    }
}

static struct dapl_process_lock slab_lock = {.rank = DAPL_RANK_PROCESS, .reset = empty_slabs};

#define NOT_A_HANDLE DAPL_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE1)
#define UNCOUNTED .created = DCNT_IA_ALL_COUNTERS
#define COUNTED(name) .created = DCNT_IA_##name##_CREATE, .freed = DCNT_IA_##name##_FREE
#define KIND(name, ...)                                                                            \
    [DAPL_KIND_##name] = {DAT_HANDLE_TYPE_##name, DAPL_BAD_HANDLE(name), __VA_ARGS__}

static const struct {
    DAT_HANDLE_TYPE type;
    DAT_RETURN bad_handle;
    DAT_IA_COUNTERS created, freed;
    enum dapl_lock_rank rank;
} kinds[DAPL_KINDS] = {
    KIND(CR, UNCOUNTED),
    KIND(RSP, COUNTED(RSP)),
    KIND(PSP, COUNTED(PSP)),
    KIND(CSP, UNCOUNTED),
    KIND(EP, COUNTED(EP), .rank = DAPL_RANK_EP),
    KIND(RMR, COUNTED(RMR)),
    KIND(SRQ, COUNTED(SRQ), .rank = DAPL_RANK_SRQ),
    KIND(LMR, COUNTED(LMR)),
    KIND(PZ, COUNTED(PZ)),
    KIND(CNO, UNCOUNTED, .rank = DAPL_RANK_CNO),
    KIND(IA, UNCOUNTED),
    [DAPL_KIND_EVD] = {DAT_HANDLE_TYPE_EVD, NOT_A_HANDLE, COUNTED(EVD), .rank = DAPL_RANK_EVD},
    [DAPL_KIND_UD_PEER] = {DAT_HANDLE_TYPE_EXTENSION_BASE, NOT_A_HANDLE, UNCOUNTED},
};

DAT_RETURN dapl_bad_handle(enum dapl_kind kind)
{
    return kinds[kind].bad_handle;
}

static struct dapl_object *take_oldest(struct slab *slab)
{
    struct dapl_object *object = NULL;
    dapl_process_lock(&slab_lock);
    if (slab->count > QUARANTINE) {
        slab->count--;
        object = dapl_container_of(dapl_list_shift(&slab->spare), struct dapl_object, link);
    }
    dapl_process_unlock(&slab_lock);
    return object;
}

void *dapl_object_new(struct dapl_ia *ia, enum dapl_kind kind, size_t size)
{
    if (dapl_inject_fails("aligned_alloc"))
        return NULL;
    struct dapl_object *object = take_oldest(&slabs[kind]);
    if (!object) {
        /* Whole lines, so that threads on different objects share none. */
        object =
            aligned_alloc(DAPL_CACHE_LINE, (size + DAPL_CACHE_LINE - 1) & -(size_t)DAPL_CACHE_LINE);
        if (!object)
            return NULL;
        memset(object, 0, sizeof(*object));
        object->lock.rank = (int8_t)kinds[kind].rank;
    }
    /* The lock is left alone: a caller with a stale handle may be holding it. */
    memset(object + 1, 0, size - sizeof(*object));
    object->context = 0;
    object->provider = &dapl_nameless_table;
    object->ia = ia;
    return object;
}

void dapl_object_publish(struct dapl_object *object, enum dapl_kind kind)
{
    dapl_assert_ia_locked(object->ia);
    if (kinds[kind].created != DCNT_IA_ALL_COUNTERS)
        dapl_count(object->ia, kinds[kind].created);
    object->provider = object->ia->table;
    dapl_list_append(&object->ia->objects[kind], &object->link);
    atomic_store_explicit(&object->tag, &dapl_tags[kind], memory_order_release);
}

void dapl_object_retire(struct dapl_object *object)
{
    dapl_assert_ia_locked(object->ia);
    const enum dapl_kind kind = atomic_exchange(&object->tag, NULL) - dapl_tags;
    if (kinds[kind].created != DCNT_IA_ALL_COUNTERS)
        dapl_count(object->ia, kinds[kind].freed);
    dapl_list_remove(&object->link);
    __atomic_store_n(&object->provider, &dapl_nameless_table, __ATOMIC_RELAXED);
}

void dapl_object_reinstate(struct dapl_object *object, enum dapl_kind kind)
{
    dapl_object_publish(object, kind);
    object->ia->counters[kinds[kind].created]--;
    object->ia->counters[kinds[kind].freed]--;
}

void dapl_object_recycle(struct dapl_object *object, enum dapl_kind kind)
{
    struct slab *slab = &slabs[kind];
    dapl_lock_forget(&object->lock);
    dapl_process_lock(&slab_lock);
    slab->count++;
    dapl_list_append(&slab->spare, &object->link);
    dapl_process_unlock(&slab_lock);
}

DAT_RETURN dapl_object_conclude(struct dapl_object *object, enum dapl_kind kind, DAT_RETURN status,
                                DAT_HANDLE *handle)
{
    if (status == DAT_SUCCESS) {
        dapl_object_publish(object, kind);
        *handle = object;
    } else {
        dapl_object_recycle(object, kind);
    }
    return status;
}

void *dapl_object_enter(DAT_HANDLE handle, enum dapl_kind kind)
{
    struct dapl_object *object = dapl_object_from(handle, kind);
    if (!object)
        return NULL;
    struct dapl_ia *ia = object->ia;
    dapl_ia_lock(ia);
    if (dapl_object_in(ia, handle, kind))
        return object;
    dapl_ia_unlock(ia);
    return NULL;
}

void *dapl_object_lock(DAT_HANDLE handle, enum dapl_kind kind)
{
    struct dapl_object *object = dapl_object_from(handle, kind);
    if (!object)
        return NULL;
    dapl_lock(&object->lock);
    if (dapl_object_is(object, kind))
        return object;
    dapl_unlock(&object->lock);
    return NULL;
}

DAT_RETURN dapl_object_free(DAT_HANDLE handle, enum dapl_kind kind,
                            void (*destroy)(struct dapl_object *))
{
    struct dapl_object *object = dapl_object_enter(handle, kind);
    if (!object)
        return dapl_bad_handle(kind);
    struct dapl_ia *ia = object->ia;
    destroy(object);
    return dapl_ia_leave(ia, DAT_SUCCESS);
}

/* The kind of a handle that the consumer may hold, or DAPL_KINDS. */
static enum dapl_kind kind_of(DAT_HANDLE handle)
{
    enum dapl_kind kind = 0;
    while (kind < DAPL_KINDS && (kind == DAPL_KIND_UD_PEER || !dapl_object_from(handle, kind)))
        kind++;
    return kind;
}

DAT_RETURN dapl_set_consumer_context(DAT_HANDLE handle, DAT_CONTEXT context)
{
    if (kind_of(handle) == DAPL_KINDS)
        return NOT_A_HANDLE;
    ((struct dapl_object *)handle)->context = context.as_64;
    return DAT_SUCCESS;
}

DAT_RETURN dapl_get_consumer_context(DAT_HANDLE handle, DAT_CONTEXT *context)
{
    if (kind_of(handle) == DAPL_KINDS)
        return NOT_A_HANDLE;
    if (!context)
        return DAPL_BAD_ARGUMENT(2);
    context->as_64 = ((struct dapl_object *)handle)->context;
    return DAT_SUCCESS;
}

DAT_RETURN dapl_get_handle_type(DAT_HANDLE handle, DAT_HANDLE_TYPE *type)
{
    const enum dapl_kind kind = kind_of(handle);
    if (kind == DAPL_KINDS)
        return NOT_A_HANDLE;
    if (!type)
        return DAPL_BAD_ARGUMENT(2);
    *type = kinds[kind].type;
    return DAT_SUCCESS;
}
