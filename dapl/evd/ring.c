#include "dapl/evd/ring.h"

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/util/futex.h"
#include "dapl/util/inject.h"
#include "dapl/util/log.h"

/* Programs ask for tiny queues and rely on losing nothing, so the ring may outgrow its length. */
enum { GRACE_EVENTS = 65536 };

static DAT_EVENT *slot(const struct dapl_evd *evd, uint32_t position)
{
    return &evd->ring[(evd->first + position) & (evd->capacity - 1)];
}

bool dapl_evd_reserve(struct dapl_evd *evd, uint32_t needed)
{
    dapl_assert_locked(&evd->object.lock);
    if (needed <= evd->capacity)
        return true;
    uint32_t capacity = 1;
    while (capacity < needed)
        capacity *= 2;
    DAT_EVENT *ring = dapl_calloc(capacity, sizeof(*ring));
    if (!ring)
        return false;
    for (uint32_t i = 0; i < evd->count; i++)
        ring[(evd->first + i) & (capacity - 1)] = *slot(evd, i);
    free(evd->ring);
    evd->ring = ring;
    evd->capacity = capacity;
    return true;
}

void dapl_evd_wake(struct dapl_evd *evd)
{
    dapl_assert_locked(&evd->object.lock);
    if (evd->waiter == DAPL_WAITER_IN_POLL) {
        dapl_eventfd_set(evd->wake_fd);
        evd->wake_fd_is_set = true;
    } else if (evd->waiter == DAPL_WAITER_ON_FUTEX) {
        atomic_fetch_add(&evd->wake_futex, 1);
        dapl_loop_wake(&evd->object.ia->loop, &evd->wake_futex);
    } else {
        return;
    }
    evd->counters[DCNT_EVD_WAIT_NOTIFY]++;
    evd->waiter = DAPL_WAITER_AWAKE;
}

static DAPL_COLD void overflow(struct dapl_evd *evd)
{
    if (evd->overflowed)
        return;
    evd->overflowed = true;
    dapl_error("%s: an EVD of length %u has overflowed and is losing events; dequeue them sooner",
               evd->object.ia->name, evd->length);
    dapl_task_defer(&evd->object.ia->loop, &evd->overflow_task);
}

static bool make_room(struct dapl_evd *evd)
{
    return evd->count < evd->length + evd->depth + GRACE_EVENTS &&
           dapl_evd_reserve(evd, evd->count + 1);
}

void dapl_evd_push(struct dapl_evd *evd, const DAT_EVENT *event, enum dapl_yield yield)
{
    dapl_assert_locked(&evd->object.lock);
    struct dapl_buffer_count *buffers =
        yield == DAPL_YIELD_SHARED_BUFFER ? event->evd_handle : NULL;
    if (evd->discards || !make_room(evd)) {
        if (buffers)
            dapl_buffer_count_drop(buffers);
        if (!evd->discards)
            overflow(evd);
        return;
    }
    DAT_EVENT *kept = slot(evd, evd->count++);
    *kept = *event;
    kept->evd_handle = buffers;
    dapl_evd_update_short_path(evd);

    if (evd->waiter) {
        evd->notified |= yield != DAPL_YIELD_QUIET_EVENT;
        if (evd->notified && evd->count >= evd->threshold)
            dapl_evd_wake(evd);
    } else if (yield != DAPL_YIELD_QUIET_EVENT && evd->cno && evd->enabled) {
        dapl_cno_notify(evd->cno, &evd->trigger);
    }
}

void dapl_evd_pop(struct dapl_evd *evd, DAT_EVENT *event)
{
    dapl_assert_locked(&evd->object.lock);
    *event = *slot(evd, 0);
    if (event->evd_handle)
        dapl_buffer_count_drop(event->evd_handle);
    event->evd_handle = evd;
    evd->first++;
    if (--evd->count == 0) {
        dapl_evd_update_short_path(evd);
        evd->overflowed = false;
    }
}

void dapl_evd_disown(struct dapl_evd *evd, struct dapl_buffer_count *buffers)
{
    dapl_lock(&evd->object.lock);
    for (uint32_t i = 0; i < evd->count && buffers->own; i++) {
        if (slot(evd, i)->evd_handle == buffers) {
            slot(evd, i)->evd_handle = NULL;
            dapl_buffer_count_drop(buffers);
        }
    }
    dapl_unlock(&evd->object.lock);
}

DAPL_NOINLINE void dapl_evd_reap(struct dapl_evd *evd)
{
    dapl_assert_locked(&evd->object.lock);
    /* The bound takes in all that was there at the start, however fast other threads post. */
    for (uint64_t left = evd->cq ? 4 * evd->depth + 64 : 0; left > 0; left--) {
        DAT_EVENT event = {0};
        const enum dapl_yield yield = dapl_tp_cq_poll(evd->cq, &event);
        if (yield == DAPL_YIELD_NOTHING)
            break;
        dapl_evd_push(evd, &event, yield);
    }
}

void dapl_evd_collect(struct dapl_evd *evd)
{
    dapl_lock(&evd->object.lock);
    dapl_evd_reap(evd);
    dapl_unlock(&evd->object.lock);
}

bool dapl_evd_make_room(struct dapl_evd *evd)
{
    dapl_lock(&evd->object.lock);
    const bool has_room = make_room(evd);
    dapl_unlock(&evd->object.lock);
    return has_room;
}

uint64_t dapl_evd_post(struct dapl_evd *evd, const DAT_EVENT *event)
{
    dapl_lock(&evd->object.lock);
    dapl_evd_push(evd, event, DAPL_YIELD_EVENT);
    const uint64_t end = evd->first + evd->count;
    dapl_unlock(&evd->object.lock);
    return end;
}

DAT_RETURN dapl_evd_post_se(DAT_EVD_HANDLE handle, const DAT_EVENT *event)
{
    struct dapl_evd *evd = dapl_object_lock(handle, DAPL_KIND_EVD);
    if (!evd)
        return dapl_bad_handle(DAPL_KIND_EVD);
    if (!(evd->flags & DAT_EVD_SOFTWARE_FLAG))
        return dapl_object_unlock(&evd->object, dapl_bad_handle(DAPL_KIND_EVD));
    if (!event || event->event_number != DAT_SOFTWARE_EVENT)
        return dapl_object_unlock(&evd->object, DAPL_BAD_ARGUMENT(2));
    if (evd->count >= evd->length)
        return dapl_object_unlock(&evd->object, DAPL_ERROR(DAT_QUEUE_FULL, DAT_NO_SUBTYPE));
    if (!dapl_evd_reserve(evd, evd->count + 1))
        return dapl_object_unlock(&evd->object, DAPL_NO_MEMORY);

    const DAT_EVENT copy = {.event_number = DAT_SOFTWARE_EVENT,
                            .event_data.software_event_data =
                                event->event_data.software_event_data};
    dapl_evd_push(evd, &copy, DAPL_YIELD_EVENT);
    return dapl_object_unlock(&evd->object, DAT_SUCCESS);
}
