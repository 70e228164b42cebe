/*
 * Who drives a QP. An idle one is *armed*: news wakes the progress thread, and polls never look at
 * it. That thread then *seats* it in its CQs, where polls find it, and *watches* it on a tick. A
 * steady poller disarms it, which saves the wake-ups. If the poller goes to sleep it arms the QP
 * again; if it just stops, the tick does. A QP that stays quiet loses its seats, then the tick.
 *
 * A peer on shared memory does not pay for a fence between storing a frame and reading `armed`, so
 * it can miss the very moment of arming. Every arming is therefore followed by a later tick.
 */
#include "dapl/soft/qp.h"

#include "dapl/soft/shm.h"

/* A tick takes the processor from a poller, so it slows down while there is nothing to do. */
#define TICK_MIN DAPL_MSEC
#define TICK_MAX (16 * DAPL_MSEC)
#define QUIET_TIME_POLLED (100 * DAPL_MSEC)
#define QUIET_TIME_UNPOLLED (2 * DAPL_MSEC)
#define TIDY_PERIOD (250 * DAPL_MSEC)

enum {
    VISITS_TO_DISARM_MIN = 32,
    VISITS_TO_DISARM_MAX = 4096,
    TRAFFIC_TO_FORGIVE = 1024,
    TRAFFIC_BETWEEN_NUDGES = 64,
    GATHER_BAN = 65536,   /* posts that go at once, after one was left waiting */
    WAKE_UP_COST = 16,    /* in visits: a poller that is always beaten to the news makes few */
    FULL_VISIT_COST = 24, /* in visits by the short path */
};

static unsigned glance(const atomic_uint *counter)
{
    return atomic_load_explicit(counter, memory_order_relaxed);
}

DAPL_NOINLINE void soft_qp_transmit(struct dapl_qp *qp)
{
    if (qp->state != SOFT_QP_RUNNING)
        return;
    soft_outbound_run(qp);
    if (qp->state != SOFT_QP_RUNNING)
        return;
    qp->link->ops->flush(qp);
    qp->express = soft_express_is_possible(qp);
    if (unlikely(qp->unfinished) && qp->armed)
        dapl_task_defer(&qp->device->ia->loop, &qp->task);
}

static void serve(struct dapl_qp *qp)
{
    if (qp->state != SOFT_QP_RUNNING)
        return;
    qp->unfinished = false;
    if (qp->stranded && qp->out.gathered)
        qp->out.gather_ban = GATHER_BAN;
    soft_burst_end(qp);
    qp->link->ops->receive(qp);
    if (!qp->ep->datagram)
        soft_qp_transmit(qp);
}

static void set_armed(struct dapl_qp *qp, bool armed)
{
    if (qp->armed != armed) {
        qp->armed_visits = 0;
        qp->traffic_at_change = glance(&qp->traffic);
    }
    qp->armed = armed;
    qp->express = false;
    if (qp->state == SOFT_QP_RUNNING)
        qp->link->ops->arm(qp);
}

/* A consumer that polls a little and then leaves work waiting has to poll longer next time. */
static void take_over(struct dapl_qp *qp)
{
    const unsigned traffic = glance(&qp->traffic), polled_traffic = traffic - qp->traffic_at_change;
    qp->stranded = !qp->armed;
    set_armed(qp, true);
    serve(qp);
    if (qp->stranded && polled_traffic >= TRAFFIC_TO_FORGIVE)
        qp->visits_to_disarm = VISITS_TO_DISARM_MIN;
    else if (qp->stranded && traffic != glance(&qp->traffic))
        qp->visits_to_disarm = DAPL_MIN(2 * qp->visits_to_disarm, VISITS_TO_DISARM_MAX);
    qp->stranded = false;
}

/* Somebody who sleeps on the other CQ would be slow to wake once this poller has stopped. */
static void consider_disarming(struct dapl_qp *qp)
{
    const bool sleeper =
        (soft_cq_alerts(qp->request_cq) | soft_cq_alerts(qp->receive_cq)) & SOFT_CQ_ARMED;
    qp->armed_visits += qp->woken_since_visit ? WAKE_UP_COST : 1;
    qp->woken_since_visit = false;
    if (qp->armed_visits >= (sleeper ? VISITS_TO_DISARM_MAX : qp->visits_to_disarm))
        set_armed(qp, false);
}

static DAPL_NOINLINE void visit_in_full(struct dapl_qp *qp, struct dapl_cq *cq)
{
    if (qp->armed)
        consider_disarming(qp);
    qp->polling = cq;
    serve(qp);
    qp->polling = NULL;
    cq->idleness += FULL_VISIT_COST;
}

void soft_qp_visit(struct soft_seat *seat, struct dapl_cq *cq)
{
    struct dapl_qp *qp = seat->qp;
    struct dapl_lock *lock = qp->lock;
    soft_bump(&seat->visits);
    dapl_lock(lock);
    qp->out.visits_since_arrival++;
    if (!qp->express || !soft_express_poll(qp, cq))
        visit_in_full(qp, cq);
    dapl_unlock(lock);
}

void soft_qp_leave(struct dapl_qp *qp)
{
    soft_qp_lock(qp);
    qp->armed_visits = 0;
    if (!qp->armed) {
        set_armed(qp, true);
        serve(qp);
    }
    if (qp->shm && qp->state == SOFT_QP_RUNNING)
        soft_shm_nudge(qp);
    soft_qp_unlock(qp);
}

static void move_seat(struct soft_seat *seat, struct dapl_cq *cq, bool seated)
{
    dapl_lock(cq->lock);
    cq->reply_line = NULL;
    if (seated)
        dapl_list_append(&cq->seats, &seat->link);
    else
        dapl_list_remove(&seat->link);
    dapl_unlock(cq->lock);
}

static void set_seated(struct dapl_qp *qp, bool seated)
{
    if (qp->seated == seated)
        return;
    qp->seated = seated;
    move_seat(&qp->seats[0], qp->request_cq, seated);
    if (qp->receive_cq != qp->request_cq)
        move_seat(&qp->seats[1], qp->receive_cq, seated);
}

void soft_qp_unseat(struct dapl_qp *qp)
{
    set_seated(qp, false);
    dapl_list_remove(&qp->watch_link);
}

static void enlist(struct dapl_qp *qp, struct dapl_list *list, struct dapl_timer *timer,
                   uint64_t period)
{
    dapl_list_remove(&qp->watch_link);
    dapl_list_append(list, &qp->watch_link);
    if (!dapl_heap_holds(&timer->node))
        dapl_timer_start(&qp->device->ia->loop, timer, dapl_now() + period);
}

static void hasten_tick(struct dapl_device *device)
{
    if (device->tick_period > 2 * TICK_MIN)
        dapl_timer_stop(&device->ia->loop, &device->tick);
    device->tick_period = TICK_MIN;
}

/* One nudge may only mean that this thread, woken by an old bell, had the poller's processor. */
static bool was_just_nudged(struct dapl_qp *qp)
{
    const unsigned traffic_since = glance(&qp->traffic) - qp->traffic_at_nudge;
    qp->traffic_at_nudge += traffic_since;
    return traffic_since < TRAFFIC_BETWEEN_NUDGES;
}

void soft_qp_attend(struct dapl_qp *qp, uint32_t events)
{
    soft_qp_lock(qp);
    const bool nudged =
        qp->state == SOFT_QP_RUNNING && qp->shm && events && soft_shm_woken(qp->shm);
    qp->woken_since_visit = qp->armed;
    if (qp->armed || (nudged && was_just_nudged(qp))) {
        take_over(qp);
    } else {
        qp->stranded = nudged;
        serve(qp);
        qp->stranded = false;
    }
    const bool running = qp->state == SOFT_QP_RUNNING;
    const unsigned news = qp->news;
    qp->news = 0;
    soft_qp_unlock(qp);

    qp->quiet_time = 0;
    if (running && !qp->seated) {
        set_seated(qp, true);
        hasten_tick(qp->device);
        enlist(qp, &qp->device->watched, &qp->device->tick, TICK_MIN);
    }
    if (news)
        soft_conn_hear(qp->conn, news);
}

static void run_task(struct dapl_task *task)
{
    soft_qp_attend(dapl_container_of(task, struct dapl_qp, task), 0);
}

/* Returns whether all is well, and then takes no lock: the poller would have to wait for it. */
static bool check(struct dapl_qp *qp, uint64_t elapsed)
{
    const unsigned visits = glance(&qp->seats[0].visits) + glance(&qp->seats[1].visits);
    const unsigned traffic = glance(&qp->traffic);
    const bool polled = visits != qp->seen_visits, was_seated = qp->seated;
    qp->quiet_time = traffic == qp->seen_traffic ? qp->quiet_time + elapsed : 0;
    qp->seen_visits = visits;
    qp->seen_traffic = traffic;

    if (qp->quiet_time >= (polled ? QUIET_TIME_POLLED : QUIET_TIME_UNPOLLED))
        set_seated(qp, false);
    if (polled && qp->seated)
        return true;
    soft_qp_lock(qp);
    take_over(qp);
    soft_qp_unlock(qp);
    if (!was_seated)
        enlist(qp, &qp->device->resting, &qp->device->tidy, TIDY_PERIOD);
    return false;
}

static void tick(struct dapl_timer *timer)
{
    struct dapl_device *device = dapl_container_of(timer, struct dapl_device, tick);
    const uint64_t period = device->tick_period;
    bool all_is_well = true;
    dapl_list_each (struct dapl_qp, qp, &device->watched, watch_link)
        all_is_well &= check(qp, period);
    device->tick_period = all_is_well ? DAPL_MIN(period + period / 8, TICK_MAX) : TICK_MIN;
    if (!dapl_list_is_empty(&device->watched))
        dapl_timer_start(&device->ia->loop, timer, dapl_now() + device->tick_period);
}

static void tidy(struct dapl_timer *timer)
{
    struct dapl_device *device = dapl_container_of(timer, struct dapl_device, tidy);
    dapl_list_each (struct dapl_qp, qp, &device->resting, watch_link) {
        dapl_list_remove(&qp->watch_link);
        soft_qp_lock(qp);
        if (qp->state == SOFT_QP_RUNNING && qp->link->ops->rest)
            qp->link->ops->rest(qp);
        soft_qp_unlock(qp);
    }
}

void soft_progress_add(struct dapl_qp *qp)
{
    qp->armed = true;
    qp->visits_to_disarm = VISITS_TO_DISARM_MIN;
    qp->seats[0].qp = qp->seats[1].qp = qp;
    qp->task.run = run_task;
}

void soft_progress_remove(struct dapl_qp *qp)
{
    dapl_list_remove(&qp->seats[0].link);
    dapl_list_remove(&qp->seats[1].link);
    dapl_list_remove(&qp->watch_link);
    dapl_task_cancel(&qp->device->ia->loop, &qp->task);
}

void soft_progress_open(struct dapl_device *device)
{
    dapl_list_init(&device->watched);
    dapl_list_init(&device->resting);
    device->tick.expired = tick;
    device->tidy.expired = tidy;
}

void soft_progress_close(struct dapl_device *device)
{
    dapl_timer_stop(&device->ia->loop, &device->tick);
    dapl_timer_stop(&device->ia->loop, &device->tidy);
}
