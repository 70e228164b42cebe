#include "dapl/soft/qp/progress.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "dapl/soft/link/view.h"
#include "dapl/soft/qp/datagram.h"
#include "dapl/soft/qp/protocol.h"
#include "dapl/soft/qp/yield.h"
#include "dapl/util/inject.h"

#define IDLE_TIME (300 * DAPL_MSEC)
/* A post waits this long for a peer that polls to make room. */
#define POST_PATIENCE (20 * DAPL_USEC)
/* A consumer that left work waiting goes without a lease for about ten times as long. */
#define REFUSAL_AFTER_REMINDER (250 * DAPL_USEC)
#define REFUSAL_AFTER_EXPIRY (10 * SOFT_LEASE_TIME)

enum { POST_BYTES_MAX = 8 << 20 }; /* the progress thread moves the rest */
enum { SOCKETS_PER_TURN = 64, CATCH_UP_TURNS = 64 };

static unsigned wanted_attention(const struct dapl_qp *qp)
{
    const bool has_backlog = soft_protocol_has_backlog(qp);
    if (qp->polled)
        return SOFT_LISTED | SOFT_POLLED |
               (has_backlog && qp->left_by_post ? SOFT_WAKE_FOR_NEWS : 0);
    if (!qp->listed)
        return SOFT_WAKE;
    const bool has_sleeper =
        (soft_cq_flags(qp->request_cq) | soft_cq_flags(qp->receive_cq)) & SOFT_CQ_ARMED;
    return SOFT_LISTED | (has_backlog || has_sleeper ? SOFT_WAKE : SOFT_WAKE_FOR_WORK);
}

static bool is_steady(const struct dapl_qp *qp)
{
    return qp->shm && qp->listed && !qp->unfinished && !qp->left_by_post &&
           !soft_protocol_has_backlog(qp) && !qp->out.paused && !qp->out.restart &&
           !qp->out.cautious_sends && qp->in.intake == SOFT_TAKING && !qp->in.head.type &&
           !qp->arrival.left && !qp->arrival.is_deferred;
}

/* Ends a turn. True if another has to follow, for what came before we asked to be woken. */
static bool hand_over(struct dapl_qp *qp)
{
    if (qp->state != SOFT_QP_RUNNING)
        return false;
    if (qp->helps_until && (qp->polled || dapl_now() >= qp->helps_until))
        qp->helps_until = 0;
    qp->left_by_post &= qp->unfinished || soft_protocol_has_backlog(qp);
    qp->steady = is_steady(qp);
    qp->small_max = qp->steady ? DAPL_MIN(qp->ring_max, SOFT_SHORT_INLINE_MAX) : 0;
    atomic_store_explicit(&qp->is_unwatched, qp->polled || qp->unfinished || qp->helps_until,
                          memory_order_relaxed);
    struct soft_link *link = qp->link;
    unsigned wanted = wanted_attention(qp);
    if (qp->helps_until || (qp->unfinished && (!qp->polled || qp->left_by_post))) {
        soft_qp_defer(qp);
        if (qp->shm)
            wanted &= ~SOFT_WAKE;
    }
    if (qp->shm && wanted == link->attention)
        return false;
    const bool asks_more = wanted & ~link->attention & SOFT_WAKE;
    link->attention = wanted;
    if (!link->ops->attend(link))
        soft_qp_fail(qp);
    return qp->shm && asks_more;
}

static uint32_t move(struct dapl_qp *qp)
{
    qp->unfinished = false;
    if (qp->state != SOFT_QP_RUNNING)
        return 0;
    if (qp->ep->datagram)
        return soft_datagram_receive(qp);
    const uint32_t cost = soft_protocol_receive(qp);
    return cost + soft_protocol_transmit(qp);
}

DAPL_NOINLINE uint32_t soft_progress_turn(struct dapl_qp *qp)
{
    uint32_t cost = 0;
    do
        cost += move(qp);
    while (hand_over(qp));
    return cost;
}

static bool peer_polls(const struct dapl_qp *qp)
{
    return qp->shm && qp->state == SOFT_QP_RUNNING &&
           (soft_shm_peer_attention(qp->shm) & SOFT_POLLED);
}

void soft_progress_remind(struct dapl_qp *qp)
{
    if (qp->out.done != qp->out.next && !qp->out.paused && peer_polls(qp))
        soft_shm_remind(qp->shm);
}

/* A long copy keeps a poller from its polls. */
static void renew_leases(struct dapl_qp *qp, uint64_t now)
{
    if (soft_lease_is_held(&qp->request_cq->lease))
        soft_lease_keep(qp->device, &qp->request_cq->lease, now);
    if (soft_lease_is_held(&qp->receive_cq->lease))
        soft_lease_keep(qp->device, &qp->receive_cq->lease, now);
}

/* Never 0. */
static uint64_t position_of(const struct soft_requester *out)
{
    return ~((uint64_t)out->next << 32 | out->offset);
}

/* A backlog would have the peer wake our progress thread, so a post stays while things move. */
static void send_all(struct dapl_qp *qp)
{
    const struct soft_requester *out = &qp->out;
    uint64_t deadline = 0, position = 0;
    uint32_t spent = soft_protocol_transmit(qp);
    while (out->next != out->posted && spent < POST_BYTES_MAX &&
           (qp->unfinished || peer_polls(qp)) && position_of(out) != qp->stalled_at) {
        const uint64_t now = dapl_now();
        if (position_of(out) != position)
            deadline = now + POST_PATIENCE;
        else if (now > deadline)
            qp->stalled_at = position;
        position = position_of(out);
        renew_leases(qp, now);
        spent += move(qp);
    }
    if (spent > SOFT_CHUNK_MAX)
        renew_leases(qp, dapl_now());
}

DAPL_NOINLINE void soft_progress_post(struct dapl_qp *qp)
{
    /* What a poll has left unfinished is for the next poll, not for the progress thread. */
    const bool was_unfinished = qp->unfinished;
    qp->unfinished = false;
    send_all(qp);
    qp->left_by_post |= qp->unfinished || soft_protocol_has_backlog(qp);
    qp->unfinished |= was_unfinished;
    if (hand_over(qp))
        soft_progress_turn(qp);
}

void soft_progress_await_stores(void)
{
    for (const uint64_t end = dapl_now() + SOFT_STORE_TIME; dapl_now() < end;)
        dapl_cpu_relax();
}

/* A turn in place of a poller that has gone. True if it had left the peer's requests waiting. */
static bool stand_in(struct dapl_qp *qp)
{
    const uint32_t executed = qp->in.executed;
    qp->idle_polls = SOFT_OVERDUE;
    soft_progress_turn(qp);
    return executed != qp->in.executed;
}

/* The CQ's lease has ended. Returns how many QPs had work waiting. */
static unsigned take_over(struct dapl_device *device, const struct dapl_cq *cq, bool has_expired)
{
    unsigned late = 0;
    for (int pass = 0; pass < 2; pass++) {
        dapl_list_each (struct dapl_qp, qp, &device->listed, listed_link) {
            if (qp->request_cq != cq && qp->receive_cq != cq)
                continue;
            dapl_lock(qp->lock);
            const bool was_polled = qp->polled;
            qp->polled = false;
            if ((was_polled || qp->shm) && stand_in(qp) && was_polled && has_expired) {
                qp->counters.late++;
                late++;
            }
            dapl_unlock(qp->lock);
        }
        if (pass == 0)
            soft_progress_await_stores();
    }
    return late;
}

static void leases_expired(struct dapl_watch *watch, uint32_t events)
{
    (void)events;
    struct dapl_device *device = dapl_container_of(watch, struct soft_lease_timer, watch)->device;
    for (struct soft_lease *lease; (lease = soft_lease_take_expired(device));)
        if (take_over(device, dapl_container_of(lease, struct dapl_cq, lease), true))
            soft_lease_refuse(device, lease, REFUSAL_AFTER_EXPIRY);
}

static void withdraw_lease(struct dapl_device *device, struct dapl_cq *cq)
{
    soft_lease_refuse(device, &cq->lease, REFUSAL_AFTER_REMINDER);
    if (soft_lease_give_up(device, &cq->lease))
        take_over(device, cq, false);
}

static void unlist(struct dapl_qp *qp)
{
    dapl_list_remove(&qp->listed_link);
    dapl_lock(qp->lock);
    const bool was_polled = qp->polled;
    qp->listed = qp->polled = false;
    uint32_t cost = soft_progress_turn(qp);
    if (was_polled) {
        soft_progress_await_stores();
        cost += soft_progress_turn(qp);
    }
    if (qp->state == SOFT_QP_RUNNING && !cost && qp->link->ops->trim)
        qp->link->ops->trim(qp->link);
    if (qp->shm)
        soft_views_drop(qp->shm);
    dapl_unlock(qp->lock);
}

static void unlist_idle(struct dapl_timer *timer)
{
    struct dapl_device *device = dapl_container_of(timer, struct dapl_device, idle_timer);
    dapl_list_each (struct dapl_qp, qp, &device->listed, listed_link)
        if (!atomic_exchange_explicit(&qp->was_active, false, memory_order_relaxed))
            unlist(qp);
    if (!dapl_list_is_empty(&device->listed))
        dapl_timer_start(&device->ia->loop, timer, dapl_now() + IDLE_TIME);
}

static void list(struct dapl_qp *qp)
{
    struct dapl_device *device = qp->device;
    atomic_store_explicit(&qp->was_active, true, memory_order_relaxed);
    if (qp->listed)
        return;
    qp->listed = true;
    soft_cq_join(qp->request_cq, &qp->members[0]);
    if (qp->receive_cq != qp->request_cq)
        soft_cq_join(qp->receive_cq, &qp->members[1]);
    if (dapl_list_is_empty(&device->listed))
        dapl_timer_start(&device->ia->loop, &device->idle_timer, dapl_now() + IDLE_TIME);
    dapl_list_append(&device->listed, &qp->listed_link);
}

void soft_progress_attend(struct dapl_qp *qp, uint32_t events)
{
    bool poller_has_gone = false;
    soft_note_progress_turn();
    dapl_lock(qp->lock);
    if (qp->state == SOFT_QP_RUNNING) {
        list(qp);
        const bool reminded = qp->shm && events && soft_shm_read_socket(qp->shm);
        if (qp->shm && qp->shm->hung_up)
            qp->polled = false;
        if (reminded && qp->polled)
            poller_has_gone = stand_in(qp);
        else
            soft_progress_turn(qp);
    }
    dapl_unlock(qp->lock);
    if (poller_has_gone) {
        withdraw_lease(qp->device, qp->request_cq);
        withdraw_lease(qp->device, qp->receive_cq);
    }
}

/* News waits for this task, since the connection manager may free QPs when it hears it. */
static void run_task(struct dapl_task *task)
{
    struct dapl_qp *qp = dapl_container_of(task, struct dapl_qp, task);
    soft_progress_attend(qp, 0);
    dapl_lock(qp->lock);
    const unsigned news = qp->news;
    qp->news = 0;
    dapl_unlock(qp->lock);
    if (news)
        qp->owner->hear(qp->owner, news);
}

void soft_progress_init(struct dapl_qp *qp)
{
    qp->members[0].qp = qp->members[1].qp = qp;
    qp->members[0].lock = qp->members[1].lock = qp->lock;
    qp->task.run = run_task;
}

static int attend_sockets(struct dapl_device *device)
{
    struct epoll_event ready[SOCKETS_PER_TURN];
    const int count = epoll_wait(device->sockets.fd, ready, SOCKETS_PER_TURN, 0);
    for (int i = 0; i < count; i++)
        soft_progress_attend(ready[i].data.ptr, ready[i].events);
    return count;
}

static void sockets_ready(struct dapl_watch *watch, uint32_t events)
{
    (void)events;
    attend_sockets(dapl_container_of(watch, struct dapl_device, sockets));
}

void soft_progress_catch_up(struct dapl_device *device)
{
    for (int i = 0; i < CATCH_UP_TURNS && attend_sockets(device) == SOCKETS_PER_TURN; i++)
        continue;
    dapl_list_each (struct dapl_qp, qp, &device->listed, listed_link) {
        if (!qp->is_unwatched)
            continue;
        dapl_lock(qp->lock);
        for (int i = 0; i < CATCH_UP_TURNS && soft_progress_turn(qp) && qp->unfinished; i++)
            continue;
        dapl_unlock(qp->lock);
    }
}

static bool watch_descriptor(struct dapl_device *device, struct dapl_watch *watch, int fd)
{
    if (fd < 0)
        return false;
    const int error = dapl_watch_add(&device->ia->loop, watch, fd, EPOLLIN);
    if (error) {
        close(fd);
        errno = error;
    }
    return !error;
}

static void close_descriptor(struct dapl_device *device, struct dapl_watch *watch)
{
    if (!watch->id)
        return;
    dapl_watch_remove(&device->ia->loop, watch);
    close(watch->fd);
}

static bool open_lease_timer(struct dapl_device *device, struct soft_lease_timer *timer)
{
    timer->device = device;
    timer->watch.ready = leases_expired;
    return watch_descriptor(device, &timer->watch,
                            DAPL_TRY(-1, timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC));
}

bool soft_progress_open(struct dapl_device *device)
{
    dapl_list_init(&device->listed);
    dapl_list_init(&device->leases);
    device->idle_timer.expired = unlist_idle;
    device->sockets.ready = sockets_ready;
    return watch_descriptor(device, &device->sockets, DAPL_TRY(-1, epoll_create1, EPOLL_CLOEXEC)) &&
           open_lease_timer(device, &device->lease_timers[0]) &&
           open_lease_timer(device, &device->lease_timers[1]);
}

void soft_progress_close(struct dapl_device *device)
{
    dapl_timer_stop(&device->ia->loop, &device->idle_timer);
    close_descriptor(device, &device->sockets);
    close_descriptor(device, &device->lease_timers[0].watch);
    close_descriptor(device, &device->lease_timers[1].watch);
}
