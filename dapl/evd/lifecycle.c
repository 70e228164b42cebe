#include "dapl/evd/lifecycle.h"

#include <stdlib.h>
#include <unistd.h>

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/evd/async.h"
#include "dapl/evd/ring.h"
#include "dapl/evd/watch.h"

#define COMPLETION_STREAMS (DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG)
#define ALL_STREAMS (DAT_EVD_DEFAULT_FLAG | DAT_EVD_SOFTWARE_FLAG | DAT_EVD_EXTENSION_BASE)

/* A ring starts at its length, within these bounds, so that most never have to grow. */
enum { SMALLEST_RING = 8, LARGEST_FIRST_RING = 1024 };

static void report_overflow(struct dapl_task *task)
{
    struct dapl_evd *evd = dapl_container_of(task, struct dapl_evd, overflow_task);
    dapl_async_post(evd->object.ia, DAT_ASYNC_ERROR_EVD_OVERFLOW, evd, DAT_EVD_OVERFLOW_ERROR);
}

static DAT_RETURN create_cq(struct dapl_evd *evd)
{
    const DAT_RETURN status =
        dapl_tp_cq_create(evd->object.ia, evd, &evd->object.lock, evd->length, &evd->cq);
    if (status != DAT_SUCCESS)
        return status;
    if (!dapl_evd_start_watch(evd)) {
        dapl_tp_cq_destroy(evd->cq);
        return DAPL_NO_MEMORY;
    }
    dapl_evd_update_short_path(evd);
    return DAT_SUCCESS;
}

DAT_RETURN dapl_evd_new(struct dapl_ia *ia, DAT_COUNT length, DAT_EVD_FLAGS flags,
                        struct dapl_evd **result)
{
    struct dapl_evd *evd = dapl_object_new(ia, DAPL_KIND_EVD, sizeof(*evd));
    if (!evd)
        return DAPL_NO_MEMORY;
    evd->length = (uint32_t)length;
    evd->flags = flags;
    evd->enabled = evd->waitable = true;
    evd->wake_fd = -1;
    evd->trigger.evd = evd;
    evd->overflow_task.run = report_overflow;

    dapl_lock(&evd->object.lock);
    DAT_RETURN status =
        dapl_evd_reserve(evd, DAPL_MAX(SMALLEST_RING, DAPL_MIN(length, LARGEST_FIRST_RING)))
            ? DAT_SUCCESS
            : DAPL_NO_MEMORY;
    if (status == DAT_SUCCESS && (flags & COMPLETION_STREAMS))
        status = create_cq(evd);
    dapl_unlock(&evd->object.lock);
    if (status != DAT_SUCCESS) {
        dapl_evd_release(evd);
        return status;
    }
    dapl_object_publish(&evd->object, DAPL_KIND_EVD);
    *result = evd;
    return DAT_SUCCESS;
}

static void set_cno(struct dapl_evd *evd, struct dapl_cno *cno)
{
    dapl_lock(&evd->object.lock);
    if (cno != evd->cno) {
        if (evd->cno)
            dapl_cno_detach(evd->cno, &evd->trigger);
        if (cno)
            dapl_cno_attach(cno);
        evd->cno = cno;
        dapl_evd_update_watch(evd);
    }
    dapl_unlock(&evd->object.lock);
}

DAT_RETURN dapl_evd_create(DAT_IA_HANDLE ia_handle, DAT_COUNT length, DAT_CNO_HANDLE cno,
                           DAT_EVD_FLAGS flags, DAT_EVD_HANDLE *handle)
{
    struct dapl_ia *ia = dapl_object_enter(ia_handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    if (length < 1 || !dapl_ia_allows(ia, "an EVD's length", length, ia->attr.max_evd_qlen))
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(2));
    if (cno && !dapl_object_in(ia, cno, DAPL_KIND_CNO))
        return dapl_ia_leave(ia, DAPL_BAD_HANDLE(CNO));
    if (!flags || (flags & ~ALL_STREAMS))
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(4));
    if (!handle)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(5));

    struct dapl_evd *evd;
    const DAT_RETURN status = dapl_evd_new(ia, length, flags, &evd);
    if (status != DAT_SUCCESS)
        return dapl_ia_leave(ia, status);
    set_cno(evd, cno);
    if (flags & DAT_EVD_ASYNC_FLAG)
        dapl_async_adopt(evd);
    *handle = evd;
    return dapl_ia_leave(ia, DAT_SUCCESS);
}

DAT_RETURN dapl_evd_modify_cno(DAT_EVD_HANDLE handle, DAT_CNO_HANDLE cno)
{
    struct dapl_evd *evd = dapl_object_enter(handle, DAPL_KIND_EVD);
    if (!evd)
        return dapl_bad_handle(DAPL_KIND_EVD);
    if (cno && !dapl_object_in(evd->object.ia, cno, DAPL_KIND_CNO))
        return dapl_ia_leave(evd->object.ia, DAPL_BAD_HANDLE(CNO));
    set_cno(evd, cno);
    return dapl_ia_leave(evd->object.ia, DAT_SUCCESS);
}

static DAT_RETURN set_enabled(DAT_EVD_HANDLE handle, bool enabled)
{
    struct dapl_evd *evd = dapl_object_enter(handle, DAPL_KIND_EVD);
    if (!evd)
        return dapl_bad_handle(DAPL_KIND_EVD);
    dapl_lock(&evd->object.lock);
    evd->enabled = enabled;
    dapl_evd_update_watch(evd);
    dapl_unlock(&evd->object.lock);
    return dapl_ia_leave(evd->object.ia, DAT_SUCCESS);
}

DAT_RETURN dapl_evd_enable(DAT_EVD_HANDLE handle)
{
    return set_enabled(handle, true);
}

DAT_RETURN dapl_evd_disable(DAT_EVD_HANDLE handle)
{
    return set_enabled(handle, false);
}

static DAT_RETURN set_waitable(DAT_EVD_HANDLE handle, bool waitable)
{
    struct dapl_evd *evd = dapl_object_lock(handle, DAPL_KIND_EVD);
    if (!evd)
        return dapl_bad_handle(DAPL_KIND_EVD);
    evd->waitable = waitable;
    if (!waitable) {
        evd->evicted = true;
        dapl_evd_wake(evd);
    }
    return dapl_object_unlock(&evd->object, DAT_SUCCESS);
}

DAT_RETURN dapl_evd_set_unwaitable(DAT_EVD_HANDLE handle)
{
    return set_waitable(handle, false);
}

DAT_RETURN dapl_evd_clear_unwaitable(DAT_EVD_HANDLE handle)
{
    return set_waitable(handle, true);
}

DAT_RETURN dapl_evd_query(DAT_EVD_HANDLE handle, DAT_EVD_PARAM_MASK mask, DAT_EVD_PARAM *param)
{
    (void)mask;
    struct dapl_evd *evd = dapl_object_from(handle, DAPL_KIND_EVD);
    DAT_IA_HANDLE ia = evd ? dapl_ia_handle(evd->object.ia) : NULL;
    if (!evd || !dapl_object_lock(handle, DAPL_KIND_EVD))
        return dapl_bad_handle(DAPL_KIND_EVD);
    if (!param)
        return dapl_object_unlock(&evd->object, DAPL_BAD_ARGUMENT(3));
    *param = (DAT_EVD_PARAM){
        .ia_handle = ia,
        .evd_qlen = (DAT_COUNT)evd->length,
        .evd_state = (evd->enabled ? DAT_EVD_STATE_ENABLED : DAT_EVD_STATE_DISABLED) |
                     (evd->waitable ? DAT_EVD_STATE_WAITABLE : DAT_EVD_STATE_UNWAITABLE),
        .cno_handle = evd->cno,
        .evd_flags = evd->flags,
    };
    return dapl_object_unlock(&evd->object, DAT_SUCCESS);
}

/* The ring and the CQ are sized by need, so the length is only a promise to the consumer. */
DAT_RETURN dapl_evd_resize(DAT_EVD_HANDLE handle, DAT_COUNT length)
{
    struct dapl_evd *evd = dapl_object_lock(handle, DAPL_KIND_EVD);
    if (!evd)
        return dapl_bad_handle(DAPL_KIND_EVD);
    if (length < 1 || !dapl_ia_allows(evd->object.ia, "an EVD's length", length,
                                      evd->object.ia->attr.max_evd_qlen))
        return dapl_object_unlock(&evd->object, DAPL_BAD_ARGUMENT(2));
    dapl_evd_reap(evd);
    if (evd->count > (uint32_t)length)
        return dapl_object_unlock(&evd->object, DAPL_BAD_STATE(EVD_IN_USE));
    if (evd->waiter && evd->threshold > (uint32_t)length)
        return dapl_object_unlock(&evd->object, DAPL_BAD_STATE(EVD_WAITER));
    evd->length = (uint32_t)length;
    return dapl_object_unlock(&evd->object, DAT_SUCCESS);
}

void dapl_evd_release(struct dapl_evd *evd)
{
    DAPL_HOLD_OFF_CANCEL();
    if (evd->wake_fd >= 0)
        close(evd->wake_fd);
    free(evd->ring);
    dapl_object_recycle(&evd->object, DAPL_KIND_EVD);
}

void dapl_evd_destroy(struct dapl_object *object)
{
    struct dapl_evd *evd = (struct dapl_evd *)object;
    struct dapl_ia *ia = object->ia;
    dapl_object_retire(object);
    if (evd->flags & DAT_EVD_ASYNC_FLAG)
        dapl_async_forget(evd);

    dapl_lock(&object->lock);
    dapl_task_cancel(&ia->loop, &evd->overflow_task);
    if (evd->cno)
        dapl_cno_detach(evd->cno, &evd->trigger);
    evd->cno = NULL;
    dapl_watch_remove(&ia->loop, &evd->watch);
    if (evd->cq)
        dapl_tp_cq_destroy(evd->cq);
    evd->cq = NULL;
    dapl_evd_update_short_path(evd);
    /* A waiter has yet to wake up on this memory, so it is the one to release it. */
    const bool has_waiter = evd->waiter != DAPL_NO_WAITER;
    evd->destroyed = true;
    dapl_evd_wake(evd);
    dapl_unlock(&object->lock);
    if (!has_waiter)
        dapl_evd_release(evd);
}

DAT_RETURN dapl_evd_free(DAT_EVD_HANDLE handle)
{
    struct dapl_evd *evd = dapl_object_enter(handle, DAPL_KIND_EVD);
    if (!evd)
        return dapl_bad_handle(DAPL_KIND_EVD);
    struct dapl_ia *ia = evd->object.ia;
    if (evd->users)
        return dapl_ia_leave(ia, DAPL_BAD_STATE(EVD_IN_USE));
    if ((evd->flags & DAT_EVD_ASYNC_FLAG) &&
        ((ia->owns_async_evd && dapl_async_handle(ia) == evd) || dapl_async_is_shared(evd)))
        return dapl_ia_leave(ia, DAPL_BAD_STATE(EVD_ASYNC));
    dapl_evd_destroy(&evd->object);
    return dapl_ia_leave(ia, DAT_SUCCESS);
}
