/* A queue pair's life: making it, joining it to a link, stopping it and freeing it. */
#include "dapl/soft/qp.h"

#include "dapl/soft/shm.h"
#include "dapl/util/inject.h"

enum { REPLIES_NEEDED_AT_FIRST = 4 };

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

DAT_RETURN dapl_tp_qp_create(const struct dapl_ep_view *ep, struct dapl_qp **result)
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
    qp->keys = (struct soft_keyring){.regions = device->regions,
                                     .salt = device->key_salt,
                                     .group = UINT64_C(1) << group,
                                     .pd = ep->pd,
                                     .ep = ep};
    qp->out.replies_needed = REPLIES_NEEDED_AT_FIRST;
    soft_progress_add(qp);

    const DAT_RETURN opened = ep->datagram ? soft_datagram_open(qp) : DAT_SUCCESS;
    if (opened != DAT_SUCCESS) {
        free_qp(qp);
        return opened;
    }
    dapl_list_append(&device->groups[group], &qp->group_link);
    *result = qp;
    return DAT_SUCCESS;
}

void soft_qp_attach(struct dapl_qp *qp, struct soft_link *link)
{
    soft_qp_lock(qp);
    qp->link = link;
    qp->shm = soft_shm_of(link);
    soft_qp_unlock(qp);
}

void soft_qp_start(struct dapl_qp *qp, struct soft_conn *conn)
{
    qp->conn = conn;
    soft_qp_lock(qp);
    qp->state = SOFT_QP_RUNNING;
    soft_qp_unlock(qp);
}

void soft_qp_finish(struct dapl_qp *qp)
{
    soft_qp_lock(qp);
    qp->out.owes_finish = true;
    soft_qp_transmit(qp);
    soft_qp_unlock(qp);
}

static void stop(struct dapl_qp *qp)
{
    qp->state = SOFT_QP_STOPPED;
    qp->express = false;
    qp->out.burst_max = 0;
}

DAPL_COLD void soft_qp_tell(struct dapl_qp *qp, enum soft_news news)
{
    if (qp->state != SOFT_QP_RUNNING)
        return;
    if (news != SOFT_NEWS_FINISH)
        stop(qp);
    qp->news |= news;
    dapl_task_defer(&qp->device->ia->loop, &qp->task);
}

void soft_qp_fail(struct dapl_qp *qp)
{
    stop(qp);
    qp->link->goodbye.flags = SOFT_BROKEN;
    dapl_ep_signal(qp->ep, DAPL_SIGNAL_FAILED);
}

void soft_qp_revoke(struct dapl_qp *qp, uint32_t key)
{
    qp->source_key.length = qp->sink_key.length = 0;
    if (qp->link && qp->link->ops->revoke)
        qp->link->ops->revoke(qp, key);
}

static void return_link(struct dapl_qp *qp)
{
    struct soft_link *link = qp->link;
    if (link->ops->seal)
        link->ops->seal(qp);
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

void dapl_tp_qp_error(struct dapl_qp *qp)
{
    soft_qp_unseat(qp);
    soft_qp_lock(qp);
    soft_burst_end(qp);
    /* A last look, so that what the peer has acknowledged is not reported as flushed. */
    if (qp->state == SOFT_QP_RUNNING && qp->out.done != qp->out.next)
        qp->link->ops->receive(qp);
    stop(qp);
    qp->news = 0;
    if (qp->ep->datagram)
        soft_datagram_close(qp);
    else if (qp->link)
        return_link(qp);
    if (qp->in.receive) {
        qp->in.receive->outcome.status = DAT_DTO_ERR_FLUSHED;
        soft_cq_mail(qp->receive_cq, qp->in.receive);
        qp->in.receive = NULL;
    }
    soft_qp_unlock(qp);
}

bool dapl_tp_qp_is_quiet(const struct dapl_qp *qp)
{
    (void)qp;
    return true;
}

void dapl_tp_qp_destroy(struct dapl_qp *qp)
{
    if (qp->srq)
        soft_srq_forget(qp);
    soft_progress_remove(qp);
    if (qp->ep->datagram)
        soft_datagram_close(qp);
    soft_cq_purge(qp->request_cq, qp->ep);
    soft_cq_purge(qp->receive_cq, qp->ep);
    dapl_list_remove(&qp->group_link);
    free_qp(qp);
}
