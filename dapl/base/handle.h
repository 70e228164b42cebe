/* The life of an object, and entering it through its handle. */
#ifndef DAPL_BASE_HANDLE_H
#define DAPL_BASE_HANDLE_H

#include "dapl/base/ia.h"

/* A zeroed object that is not yet valid as a handle. Each kind has one size. */
void *dapl_object_new(struct dapl_ia *ia, enum dapl_kind kind, size_t size);
/* Make it a valid handle on the IA's list, and undo that. Both need the IA's lock. */
void dapl_object_publish(struct dapl_object *object, enum dapl_kind kind);
void dapl_object_retire(struct dapl_object *object);
void dapl_object_reinstate(struct dapl_object *object, enum dapl_kind kind); /* its free failed */
/* Returns an object that is retired, or was never published, to its slab. */
void dapl_object_recycle(struct dapl_object *object, enum dapl_kind kind);

/* Ends a create: on success publishes the object and stores its handle, or else recycles it. */
DAT_RETURN dapl_object_conclude(struct dapl_object *object, enum dapl_kind kind, DAT_RETURN status,
                                DAT_HANDLE *handle);

/* The object behind a handle, with its IA locked unless the result is NULL. */
void *dapl_object_enter(DAT_HANDLE handle, enum dapl_kind kind);

/* The same, with its own lock held instead. */
void *dapl_object_lock(DAT_HANDLE handle, enum dapl_kind kind);

static inline DAT_RETURN dapl_object_unlock(struct dapl_object *object, DAT_RETURN result)
{
    dapl_unlock(&object->lock);
    return result;
}

/* The whole of a dat_*_free that no state forbids. */
DAT_RETURN dapl_object_free(DAT_HANDLE handle, enum dapl_kind kind,
                            void (*destroy)(struct dapl_object *));

/* The DAT_INVALID_HANDLE result that names this kind. */
DAT_RETURN dapl_bad_handle(enum dapl_kind kind);

#endif
