/*
 * What every DAT handle points to. Objects come from slabs that are never returned to the system,
 * so a stale handle still points at a header, and gives DAT_INVALID_HANDLE.
 */
#ifndef DAPL_OBJECT_H
#define DAPL_OBJECT_H

#include <netinet/in.h>
#include <stdint.h>

#include <dat2/udat.h>

#include <dat2/dat_ib_extensions.h>
#include <dat2/dat_registry.h>

#include "dapl/util/clock.h"
#include "dapl/util/list.h"
#include "dapl/util/lock.h"

#define DAPL_ERROR(type, subtype)                                                                  \
    ((DAT_RETURN)(DAT_CLASS_ERROR | (DAT_RETURN)(type) | (DAT_RETURN)(subtype)))
#define DAPL_NO_MEMORY DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY)
#define DAPL_NO_DEVICE_RESOURCE DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_DEVICE)
#define DAPL_QUEUE_IS_FULL DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEP)
#define DAPL_INTERRUPTED DAPL_ERROR(DAT_INTERRUPTED_CALL, DAT_SUB_INTERRUPTED)
#define DAPL_UNSUPPORTED DAPL_ERROR(DAT_MODEL_NOT_SUPPORTED, DAT_NO_SUBTYPE)
#define DAPL_BAD_ARGUMENT(n) DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG##n)
#define DAPL_BAD_HANDLE(what) DAPL_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_##what)
#define DAPL_BAD_STATE(what) DAPL_ERROR(DAT_INVALID_STATE, DAT_INVALID_STATE_##what)

static inline uint64_t dapl_deadline(DAT_TIMEOUT timeout)
{
    return timeout == DAT_TIMEOUT_INFINITE ? DAPL_NEVER : dapl_now() + timeout * DAPL_USEC;
}

/* In the order in which an abrupt close of the IA destroys them. */
enum dapl_kind {
    DAPL_KIND_CR,
    DAPL_KIND_RSP,
    DAPL_KIND_PSP,
    DAPL_KIND_CSP,
    DAPL_KIND_EP,
    DAPL_KIND_RMR,
    DAPL_KIND_SRQ,
    DAPL_KIND_LMR,
    DAPL_KIND_PZ,
    DAPL_KIND_EVD,
    DAPL_KIND_CNO,
    DAPL_KIND_UD_PEER,
    DAPL_KIND_IA,
    DAPL_KINDS,
};

/* A tag is the address of one of these, so that another provider's handle cannot pass for ours. */
extern const char dapl_tags[DAPL_KINDS];

/* What freed objects dispatch through, since a name's table goes when its last IA closes. */
extern const DAT_PROVIDER dapl_nameless_table;

struct dapl_ia;

struct dapl_object {
    const DAT_PROVIDER *provider; /* first, because libdat2 dispatches through it */
    const char *_Atomic tag;      /* its kind's while the object lives, and NULL after */
    struct dapl_lock lock;        /* the data path's lock of an EP, EVD, SRQ or CNO */
    struct dapl_ia *ia;
    struct dapl_list link; /* in the IA's list of its kind, or else in the slab */
    _Atomic uint64_t context;
};

DAPL_INLINE bool dapl_object_is(const struct dapl_object *object, enum dapl_kind kind)
{
    return likely(atomic_load_explicit(&object->tag, memory_order_acquire) == &dapl_tags[kind]);
}

/* The object behind any value that a consumer may pass, or NULL. */
static inline void *dapl_object_from(DAT_HANDLE handle, enum dapl_kind kind)
{
    /* Linux maps nothing this low, and IA handles are integers below it. */
    enum { LOWEST_POINTER = 65536 };
    const uintptr_t address = (uintptr_t)handle;
    if (address < LOWEST_POINTER || address % DAPL_CACHE_LINE)
        return NULL;
    return dapl_object_is(handle, kind) ? handle : NULL;
}

/* The same, if it also belongs to this IA. */
static inline void *dapl_object_in(const struct dapl_ia *ia, DAT_HANDLE handle, enum dapl_kind kind)
{
    struct dapl_object *object = dapl_object_from(handle, kind);
    return object && object->ia == ia ? object : NULL;
}

#endif
