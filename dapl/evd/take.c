/*
 * Taking events off an EVD: dat_evd_dequeue and dat_evd_wait. DAT_QUEUE_EMPTY and
 * DAT_TIMEOUT_EXPIRED are returned bare, because programs compare them with ==.
 */
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/evd/lifecycle.h"
#include "dapl/evd/ring.h"
#include "dapl/util/futex.h"
#include "dapl/util/inject.h"

DAPL_INLINE DAT_RETURN hand_out(struct dapl_evd *evd, DAT_EVENT *event)
{
    evd->polled++;
    event->evd_handle = evd;
    return DAT_SUCCESS;
}

DAPL_INLINE DAT_RETURN take_from_cq(struct dapl_evd *evd, DAT_EVENT *event)
{
    const enum dapl_yield yield = dapl_tp_cq_poll(evd->cq, event);
    if (yield == DAPL_YIELD_NOTHING) {
        evd->missed++;
        return DAT_QUEUE_EMPTY;
    }
    if (unlikely(yield == DAPL_YIELD_SHARED_BUFFER))
        dapl_buffer_count_drop(event->evd_handle);
    return hand_out(evd, event);
}

/* Nothing would ever take the processor from a poller that runs in real time. */
static void let_progress_thread_run(struct dapl_ia *ia)
{
    const bool is_real_time = dapl_loop_lend_priority(&ia->loop);
    if (ia->can.note_empty_polls)
        ia->can.note_empty_polls();
    else if (is_real_time)
        sched_yield();
}

static DAT_RETURN take(struct dapl_evd *evd, DAT_EVENT *event)
{
    if (!dapl_object_is(&evd->object, DAPL_KIND_EVD))
        return dapl_bad_handle(DAPL_KIND_EVD);
    if (!event)
        return DAPL_BAD_ARGUMENT(2);
    if (dapl_evd_update_short_path(evd))
        return take_from_cq(evd, event);
    if (evd->waiter)
        return DAPL_BAD_STATE(EVD_WAITER);
    /* A watermark has to see every buffer that has been taken, before any is given up. */
    if (evd->watchers)
        dapl_evd_reap(evd);
    if (evd->count == 0) {
        if (++evd->found_empty % 32 == 0 && !evd->cq)
            let_progress_thread_run(evd->object.ia);
        return DAT_QUEUE_EMPTY;
    }
    evd->popped++;
    dapl_evd_pop(evd, event);
    return DAT_SUCCESS;
}

static DAPL_NOINLINE DAPL_HOT DAT_RETURN dequeue_long(struct dapl_evd *evd, DAT_EVENT *event)
{
    dapl_lock(&evd->object.lock);
    return dapl_object_unlock(&evd->object, take(evd, event));
}

static DAPL_NOINLINE DAPL_HOT DAT_RETURN poll_and_unlock(struct dapl_evd *evd, DAT_EVENT *event)
{
    return dapl_object_unlock(&evd->object, take_from_cq(evd, event));
}

DAPL_HOT DAT_RETURN dapl_evd_dequeue(DAT_EVD_HANDLE handle, DAT_EVENT *event)
{
    struct dapl_evd *evd = handle;
    if (unlikely(!event) || !dapl_lock_short_path(&evd->object.lock, DAPL_RANK_EVD))
        return dequeue_long(evd, event);
    if (!dapl_tp_cq_take_pays)
        return dapl_object_unlock(&evd->object, take_from_cq(evd, event));
    if (!dapl_tp_cq_take(evd->cq, event))
        return poll_and_unlock(evd, event);
    return dapl_object_unlock(&evd->object, hand_out(evd, event));
}

static bool wait_is_over(const struct dapl_evd *evd)
{
    return evd->destroyed || evd->evicted || (evd->notified && evd->count >= evd->threshold);
}

/* A sleep and its wake-up cost more than many a message, so a transport may ask for this first. */
static void spin(struct dapl_evd *evd, uint64_t deadline)
{
    const uint64_t duration = evd->object.ia->can.wait_spin;
    if (!evd->cq || !duration || dapl_evd_wants_solicited_only(evd))
        return;
    const uint64_t give_up = dapl_now() + duration;
    while (!wait_is_over(evd) && dapl_now() < DAPL_MIN(give_up, deadline)) {
        dapl_unlock(&evd->object.lock);
        dapl_cpu_relax();
        dapl_lock(&evd->object.lock);
        dapl_evd_reap(evd);
    }
}

/* If the EVD was destroyed under its waiter, releases it, lock and all, and returns false. */
static bool end_wait(struct dapl_evd *evd)
{
    evd->waiter = DAPL_NO_WAITER;
    dapl_evd_update_short_path(evd);
    if (!evd->destroyed)
        return true;
    dapl_unlock(&evd->object.lock);
    dapl_evd_release(evd);
    return false;
}

static void end_cancelled_wait(void *argument)
{
    struct dapl_evd *evd = argument;
    dapl_lock(&evd->object.lock);
    if (end_wait(evd))
        dapl_unlock(&evd->object.lock);
}

/* False if a signal handler cut it short. */
static bool poll_until(struct pollfd sources[2], uint64_t deadline)
{
    const bool is_timed = deadline != DAPL_NEVER;
    const uint64_t now = is_timed ? dapl_now() : 0;
    const struct timespec timeout = dapl_timespec(deadline > now ? deadline - now : 0);
    return ppoll(sources, 2, is_timed ? &timeout : NULL, NULL) >= 0 || errno != EINTR;
}

/* On the two descriptors, or if there are none, on the futex. */
static DAT_RETURN sleep_unlocked(struct dapl_evd *evd, struct pollfd *sources, uint64_t deadline)
{
    const unsigned seen = atomic_load(&evd->wake_futex);
    bool undisturbed;
    evd->waiter = sources ? DAPL_WAITER_IN_POLL : DAPL_WAITER_ON_FUTEX;
    dapl_unlock(&evd->object.lock);
    pthread_cleanup_push(end_cancelled_wait, evd);
    undisturbed = sources ? poll_until(sources, deadline)
                          : dapl_futex_wait_or_cancel(&evd->wake_futex, seen, deadline);
    pthread_cleanup_pop(false);
    dapl_lock(&evd->object.lock);
    evd->waiter = DAPL_WAITER_AWAKE;
    return undisturbed ? DAT_SUCCESS : DAPL_INTERRUPTED;
}

/* The waiter sleeps on the CQ itself, so that a completion costs one wake-up and not two. */
static DAT_RETURN sleep_on_cq(struct dapl_evd *evd, uint64_t deadline, bool *cq_is_gone)
{
    if (evd->wake_fd < 0 &&
        (evd->wake_fd = DAPL_TRY(-1, eventfd, 0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return DAPL_NO_MEMORY;
    dapl_tp_cq_arm(evd->cq, dapl_evd_wants_solicited_only(evd));
    dapl_evd_reap(evd);
    if (wait_is_over(evd))
        return DAT_SUCCESS;

    struct pollfd sources[] = {{dapl_tp_cq_fd(evd->cq), POLLIN, 0}, {evd->wake_fd, POLLIN, 0}};
    const DAT_RETURN status = sleep_unlocked(evd, sources, deadline);

    if (evd->wake_fd_is_set) {
        dapl_eventfd_clear(evd->wake_fd);
        evd->wake_fd_is_set = false;
    }
    if (sources[0].revents && evd->cq) {
        *cq_is_gone = sources[0].revents & (POLLERR | POLLHUP | POLLNVAL);
        dapl_tp_cq_acknowledge(evd->cq);
        if (evd->watched)
            dapl_tp_cq_arm(evd->cq, dapl_evd_wants_solicited_only(evd));
        dapl_evd_reap(evd);
    }
    return status;
}

static DAT_RETURN block(struct dapl_evd *evd, DAT_TIMEOUT timeout)
{
    const uint64_t deadline = dapl_deadline(timeout);
    evd->notified = evd->evicted = false;
    evd->counters[DCNT_EVD_WAIT_BLOCKED]++;
    dapl_loop_lend_priority(&evd->object.ia->loop);
    spin(evd, deadline);

    DAT_RETURN status = DAT_SUCCESS;
    bool cq_is_gone = false;
    while (!wait_is_over(evd)) {
        if (status != DAT_SUCCESS)
            return status;
        if (deadline != DAPL_NEVER && dapl_now() >= deadline) {
            dapl_evd_reap(evd);
            return DAT_TIMEOUT_EXPIRED;
        }
        status = evd->cq && !cq_is_gone ? sleep_on_cq(evd, deadline, &cq_is_gone)
                                        : sleep_unlocked(evd, NULL, deadline);
    }
    return evd->evicted ? DAPL_BAD_STATE(EVD_UNWAITABLE) : DAT_SUCCESS;
}

static DAT_RETURN check_wait(const struct dapl_evd *evd, DAT_COUNT threshold,
                             const DAT_EVENT *event)
{
    if (threshold < 1 || (uint32_t)threshold > evd->length)
        return DAPL_BAD_ARGUMENT(3);
    if (!event)
        return DAPL_BAD_ARGUMENT(4);
    if (!evd->waitable)
        return DAPL_BAD_STATE(EVD_UNWAITABLE);
    return evd->waiter ? DAPL_BAD_STATE(EVD_WAITER) : DAT_SUCCESS;
}

DAT_RETURN dapl_evd_wait(DAT_EVD_HANDLE handle, DAT_TIMEOUT timeout, DAT_COUNT threshold,
                         DAT_EVENT *event, DAT_COUNT *remaining)
{
    if (timeout)
        pthread_testcancel(); /* a short wait, or a lucky one, never sleeps */
    struct dapl_evd *evd = dapl_object_lock(handle, DAPL_KIND_EVD);
    if (!evd)
        return dapl_bad_handle(DAPL_KIND_EVD);
    DAT_RETURN status = remaining ? check_wait(evd, threshold, event) : DAPL_BAD_ARGUMENT(5);
    if (status != DAT_SUCCESS)
        return dapl_object_unlock(&evd->object, status);

    evd->counters[DCNT_EVD_WAIT]++;
    evd->waiter = DAPL_WAITER_AWAKE;
    dapl_evd_update_short_path(evd);
    evd->threshold = (uint32_t)threshold;
    dapl_evd_reap(evd);
    if (evd->count < evd->threshold)
        status = timeout ? block(evd, timeout) : DAT_TIMEOUT_EXPIRED;
    if (!end_wait(evd))
        return DAPL_ERROR(DAT_ABORT, DAT_NO_SUBTYPE);
    if (status == DAT_SUCCESS)
        dapl_evd_pop(evd, event);
    *remaining = (DAT_COUNT)evd->count;
    return dapl_object_unlock(&evd->object, status);
}
