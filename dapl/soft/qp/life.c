#include "dapl/soft/qp/life.h"

#include <inttypes.h>
#include <stdio.h>

#include "dapl/soft/link/cross_memory.h"
#include "dapl/soft/qp/datagram.h"
#include "dapl/soft/qp/progress.h"
#include "dapl/soft/qp/protocol.h"
#include "dapl/soft/qp/requester.h"
#include "dapl/soft/qp/srq.h"
#include "dapl/util/inject.h"
#include "dapl/util/log.h"

enum { RING_ALWAYS_BEST_MAX = 64 << 10 };

static void free_qp(struct dapl_qp *qp)
{
    free(qp->out.requests);
    free(qp->in.receives);
    free(qp->segments);
    free(qp);
}

static struct dapl_qp *allocate_qp(const struct dapl_ep_view *ep)
{
    struct dapl_qp *qp = dapl_calloc(1, sizeof(*qp));
    if (!qp)
        return NULL;
    const size_t requests = ep->requests->mask + 1, receives = ep->srq ? 1 : ep->receives->mask + 1;
    qp->out.mask = (uint32_t)requests - 1;
    qp->in.mask = (uint32_t)receives - 1;
    qp->request_segments = DAPL_MAX(ep->request_segments, 1);
    qp->receive_segments = DAPL_MAX(ep->receive_segments, 1);
    /* Not zeroed, so that what is never used takes no memory. */
    qp->out.requests = dapl_realloc(NULL, requests, sizeof(*qp->out.requests));
    qp->in.receives = dapl_realloc(NULL, receives, sizeof(*qp->in.receives));
    qp->segments =
        dapl_realloc(NULL, requests * qp->request_segments + receives * qp->receive_segments,
                     sizeof(*qp->segments));
    if (qp->out.requests && qp->in.receives && qp->segments)
        return qp;
    free_qp(qp);
    return NULL;
}

DAT_RETURN dapl_tp_qp_create(const struct dapl_ep_view *ep, struct dapl_qp **made)
{
    struct dapl_device *device = ep->ia->device;
    struct dapl_qp *qp = allocate_qp(ep);
    if (!qp)
        return DAPL_NO_MEMORY;
    const unsigned group = device->next_group++ % SOFT_QP_GROUPS;
    qp->ep = ep;
    qp->lock = ep->lock;
    qp->device = device;
    qp->request_cq = ep->request_cq;
    qp->receive_cq = ep->receive_cq;
    qp->srq = ep->srq;
    const int64_t ring_max = ep->ia->settings.soft_ring_max;
    qp->ring_max = ring_max == DAPL_AUTOMATIC ? RING_ALWAYS_BEST_MAX : (uint32_t)ring_max;
    qp->keys = (struct soft_keyring){.regions = device->regions,
                                     .salt = device->key_salt,
                                     .group = UINT64_C(1) << group,
                                     .pd = ep->pd,
                                     .ep = ep};
    soft_progress_init(qp);

    const DAT_RETURN opened = ep->datagram ? soft_datagram_open(qp) : DAT_SUCCESS;
    if (opened != DAT_SUCCESS) {
        free_qp(qp);
        return opened;
    }
    dapl_list_append(&device->groups[group], &qp->group_link);
    *made = qp;
    return DAT_SUCCESS;
}

void soft_qp_attach(struct dapl_qp *qp, struct soft_link *link)
{
    dapl_lock(qp->lock);
    link->epoll_fd = qp->device->sockets.fd;
    link->owner = qp;
    qp->link = link;
    dapl_unlock(qp->lock);
}

void soft_qp_start(struct dapl_qp *qp, struct soft_qp_owner *owner, uint8_t flags)
{
    qp->owner = owner;
    dapl_lock(qp->lock);
    qp->shm = soft_shm_of(qp->link);
    /* Many senders can empty an SRQ at once, and over TCP a whole window would be sent twice. */
    qp->out.cautious_sends = !qp->shm && (flags & SOFT_GREETS_SRQ) ? SOFT_CAUTIOUS_SENDS : 0;
    qp->state = SOFT_QP_RUNNING;
    dapl_unlock(qp->lock);
    soft_progress_attend(qp, 0);
}

void soft_qp_finish(struct dapl_qp *qp)
{
    dapl_lock(qp->lock);
    qp->out.owes_finish = qp->left_by_post = true;
    soft_progress_turn(qp);
    dapl_unlock(qp->lock);
}

/* So that what the peer has acknowledged, or has placed by itself, is not reported as flushed. */
static void take_last_look(struct dapl_qp *qp)
{
    if (qp->shm)
        soft_cross_revoke_all(qp->shm);
    qp->polled = false;
    if (qp->shm || qp->out.done != qp->out.next)
        soft_protocol_receive(qp);
}

static void return_link(struct dapl_qp *qp)
{
    struct soft_link *link = qp->link;
    if (link->ops->release_memory)
        link->ops->release_memory(link);
    link->goodbye.type = SOFT_GOODBYE;
    link->goodbye.ack = qp->in.executed;
    if (qp->in.intake == SOFT_FAULTED) {
        link->goodbye.flags = SOFT_BROKEN;
        link->goodbye.key = qp->in.faulty_request;
        link->goodbye.value = qp->in.fault;
    }
    qp->link = NULL;
    qp->shm = NULL;
}

static void flush_receive(struct dapl_qp *qp, struct soft_work **receive)
{
    if (!*receive)
        return;
    (*receive)->status = DAT_DTO_ERR_FLUSHED;
    soft_cq_deliver(qp->receive_cq, *receive);
    *receive = NULL;
}

static void trace_counters(const struct dapl_qp *qp)
{
    struct dapl_qp_description description;
    char text[512] = "";
    dapl_tp_qp_describe(qp, &description);
    for (size_t i = 0, used = 0; description.counters[i].name; i++)
        used += snprintf(text + used, sizeof(text) - used, " %s %" PRIu64,
                         description.counters[i].name, description.counters[i].value);
    dapl_log_line("EP %" PRIu64 " over %s:%s", qp->ep->number, description.path, text);
}

void dapl_tp_qp_error(struct dapl_qp *qp)
{
    dapl_list_remove(&qp->listed_link);
    dapl_lock(qp->lock);
    if (qp->state == SOFT_QP_RUNNING && !qp->ep->datagram)
        take_last_look(qp);
    if (dapl_log_enabled(DAPL_LOG_UTIL) && qp->link && qp->owner)
        trace_counters(qp);
    soft_qp_stop(qp);
    qp->news = 0;
    if (qp->ep->datagram)
        soft_datagram_close(qp);
    else if (qp->link)
        return_link(qp);
    flush_receive(qp, &qp->in.receive);
    flush_receive(qp, &qp->in.reserved);
    dapl_unlock(qp->lock);
}

/* Flushes are never late here, and completions take no room. */
bool dapl_tp_qp_is_quiet(const struct dapl_qp *qp)
{
    (void)qp;
    return true;
}

void dapl_tp_qp_await_quiet(struct dapl_qp *qp)
{
    (void)qp;
}

uint32_t dapl_tp_qp_room(struct dapl_qp *qp, bool is_receive, uint32_t wanted)
{
    (void)qp;
    (void)is_receive;
    (void)wanted;
    return UINT32_MAX;
}

void dapl_tp_qp_destroy(struct dapl_qp *qp)
{
    if (qp->srq)
        soft_srq_forget(qp);
    if (qp->ep->datagram)
        soft_datagram_close(qp);
    dapl_task_cancel(&qp->device->ia->loop, &qp->task);
    dapl_list_remove(&qp->listed_link);
    dapl_list_remove(&qp->group_link);
    soft_cq_leave(qp->request_cq, &qp->members[0]);
    soft_cq_leave(qp->receive_cq, &qp->members[1]);
    soft_cq_purge(qp->request_cq, qp->ep);
    soft_cq_purge(qp->receive_cq, qp->ep);
    free_qp(qp);
}

static const char *path_of(const struct dapl_qp *qp)
{
    if (qp->ep->datagram)
        return "UDP";
    if (qp->shm)
        return qp->shm->peer_thread ? "shared memory, cross-memory attach" : "shared memory";
    return qp->link && qp->state != SOFT_QP_WAITING ? "TCP" : NULL;
}

/* The link changes only under the IA's lock. The rest is read without the EP's. */
__attribute__((no_sanitize("thread"))) void
dapl_tp_qp_describe(const struct dapl_qp *qp, struct dapl_qp_description *description)
{
    const struct soft_counters *counters = &qp->counters;
    *description = (struct dapl_qp_description){
        .path = path_of(qp),
        .peer_pid = qp->shm ? qp->shm->peer : 0,
        .knows_progress = true,
        .requests_in_flight = qp->out.posted - qp->out.done,
        .send_waits = qp->out.paused,
        .message_waits = qp->in.intake == SOFT_STARVED || qp->arrival.is_deferred,
        .counters = {{"short_path", counters->short_path},
                     {"framed", counters->framed},
                     {"direct", counters->direct},
                     {"stored", counters->stored},
                     {"helped", counters->helped},
                     {"wake_ups", qp->shm ? qp->shm->wake_ups : 0},
                     {"asks", counters->asks},
                     {"resent", counters->resent},
                     {"late", counters->late}}};
}
