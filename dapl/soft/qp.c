#include "dapl/soft/qp.h"

#include "dapl/soft/shm.h"
#include "dapl/util/inject.h"

enum {
    REPLIES_NEEDED_AT_FIRST = 4,
    BURST_MIN = 4, /* requests outstanding */
    GATHERED_BYTES_MAX = 1024,
    GATHERED_MAX_SHM = 16,
    GATHERED_MAX_TCP = 32,
};

static void free_qp(struct dapl_qp *qp)
{
    free(qp->out.requests);
    free(qp->in.receives);
    free(qp->segments);
    free(qp);
}

static struct dapl_qp *allocate_qp(const struct dapl_ep *ep)
{
    struct dapl_qp *qp = dapl_calloc(1, sizeof(*qp));
    if (!qp)
        return NULL;
    const size_t requests = ep->requests.mask + 1, receives = ep->srq ? 1 : ep->receives.mask + 1;
    qp->out.mask = (uint32_t)requests - 1;
    qp->in.mask = (uint32_t)receives - 1;
    qp->request_segments = DAPL_MAX(ep->attr.max_request_iov, 1);
    qp->receive_segments = DAPL_MAX(ep->attr.max_recv_iov, 1);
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

DAT_RETURN dapl_tp_qp_create(struct dapl_ep *ep, struct dapl_qp **result)
{
    struct dapl_device *device = ep->object.ia->device;
    struct dapl_qp *qp = allocate_qp(ep);
    if (!qp)
        return DAPL_NO_MEMORY;
    const unsigned group = device->next_group++ % SOFT_QP_GROUPS;
    qp->ep = ep;
    qp->device = device;
    qp->request_cq = ep->request_evd->cq;
    qp->receive_cq = ep->receive_evd->cq;
    qp->srq = ep->srq ? ep->srq->queue : NULL;
    qp->keys = (struct soft_keyring){.regions = device->regions,
                                     .salt = device->key_salt,
                                     .group = UINT64_C(1) << group,
                                     .pz = ep->pz,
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

void dapl_tp_qp_error(struct dapl_ep *ep)
{
    struct dapl_qp *qp = ep->qp;
    soft_qp_unseat(qp);
    soft_qp_lock(qp);
    soft_burst_end(qp);
    /* A last look, so that what the peer has acknowledged is not reported as flushed. */
    if (qp->state == SOFT_QP_RUNNING && qp->out.done != qp->out.next)
        qp->link->ops->receive(qp);
    stop(qp);
    qp->news = 0;
    if (ep->datagram)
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

bool dapl_tp_qp_is_quiet(const struct dapl_ep *ep)
{
    (void)ep;
    return true;
}

void dapl_tp_qp_destroy(struct dapl_ep *ep)
{
    struct dapl_qp *qp = ep->qp;
    if (qp->srq)
        soft_srq_forget(qp);
    soft_progress_remove(qp);
    if (ep->datagram)
        soft_datagram_close(qp);
    soft_cq_purge(qp->request_cq, ep);
    soft_cq_purge(qp->receive_cq, ep);
    dapl_list_remove(&qp->group_link);
    free_qp(qp);
}

void soft_work_fill(struct soft_work *work, struct dapl_dto *dto,
                    const struct dapl_request *request, DAT_LMR_TRIPLET *room)
{
    work->dto = dto;
    work->length = dto->length;
    work->outcome.status = DAT_DTO_SUCCESS;
    work->outcome.length = work->outcome.value = 0;
    work->outcome.arrival = DAPL_ARRIVED_PLAIN;
    work->solicited = false;
    if (request->segment_count <= 1) {
        work->first = request->segment_count ? request->segments[0] : (DAT_LMR_TRIPLET){0};
        work->segments = &work->first;
        return;
    }
    work->segments = room;
    room->segment_length = 0;
    for (int i = 0; i < request->segment_count; i++)
        if (request->segments[i].segment_length)
            *room++ = request->segments[i];
    work->first = work->segments[0];
}

static void describe(struct soft_request *slot, const struct dapl_request *request)
{
    static const struct {
        uint8_t type, flags;
    } frames[] = {
        [DAPL_OP_SEND] = {SOFT_SEND, 0},
        [DAPL_OP_WRITE] = {SOFT_WRITE, 0},
        [DAPL_OP_READ] = {SOFT_READ, 0},
        [DAPL_OP_SEND_INVALIDATE] = {SOFT_SEND, SOFT_INVALIDATE},
        [DAPL_OP_WRITE_IMMEDIATE] = {SOFT_WRITE, SOFT_IMMEDIATE},
        [DAPL_OP_FETCH_ADD] = {SOFT_FETCH_ADD, 0},
        [DAPL_OP_COMPARE_SWAP] = {SOFT_COMPARE_SWAP, 0},
        [DAPL_OP_BIND] = {0, 0},
    };
    slot->work.type = frames[request->op].type;
    slot->work.flags = frames[request->op].flags |
                       (request->flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG ? SOFT_SOLICITED : 0);
    slot->work.fenced = request->flags & DAT_COMPLETION_BARRIER_FENCE_FLAG;
    if (request->op == DAPL_OP_SEND) /* which uses none of the rest */
        return;
    slot->address = request->remote_address;
    slot->key = request->remote_key;
    slot->value = request->immediate;
    slot->operands[0] = request->operand;
    slot->operands[1] = request->swap;
}

/*
 * Several small frames cost little more than one: a system call, or the wait for a cache line. So
 * in the midst of a burst, by a consumer that polls, they wait for company or for its next poll.
 */
static bool may_gather(struct dapl_qp *qp, uint32_t length)
{
    struct soft_outbound *out = &qp->out;
    const struct dapl_queue *queue = &qp->ep->requests;
    if (queue->tail - soft_load(&queue->head) <= BURST_MIN || qp->armed ||
        length > GATHERED_BYTES_MAX ||
        out->gathered + 1 >= (qp->shm ? GATHERED_MAX_SHM : GATHERED_MAX_TCP))
        return false;
    if (likely(!out->gather_ban))
        return true;
    out->gather_ban--;
    return false;
}

static struct soft_work *record(struct dapl_qp *qp, struct dapl_dto *dto,
                                const struct dapl_request *request)
{
    const size_t index = qp->out.posted++ & qp->out.mask;
    struct soft_request *slot = &qp->out.requests[index];
    soft_work_fill(&slot->work, dto, request, &qp->segments[index * qp->request_segments]);
    if (request->op != DAPL_OP_SEND_DATAGRAM)
        describe(slot, request);
    return &slot->work;
}

static DAPL_NOINLINE DAPL_HOT void post_at_length(struct dapl_qp *qp, struct dapl_dto *dto,
                                                  const struct dapl_request *request)
{
    soft_burst_end(qp);
    struct soft_work *work = record(qp, dto, request);
    if (request->op == DAPL_OP_SEND_DATAGRAM)
        soft_datagram_send(qp, work, request);
    else if (may_gather(qp, work->length))
        qp->out.gathered++;
    else
        soft_qp_transmit(qp);
}

DAPL_INLINE struct dapl_request send_of(const DAT_LMR_TRIPLET *segment)
{
    return (struct dapl_request){.op = DAPL_OP_SEND, .segment_count = 1, .segments = segment};
}

static bool send_by_express(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment)
{
    const uint32_t length = segment->segment_length;
    if (unlikely(qp->out.burst_max))
        soft_burst_end(qp);
    if (length > SOFT_RING_CHUNK || !soft_express_may_send(qp, segment))
        return false;
    if (length > SOFT_INLINE_MAX)
        return soft_express_send_by_ring(qp, segment);
    if (may_gather(qp, length))
        soft_burst_begin(qp, segment);
    else
        soft_express_send(qp, segment);
    return true;
}

/* These two build the request out of line, so that a burst's posts keep theirs in registers. */
static DAPL_NOINLINE void post_send_at_length(struct dapl_qp *qp, struct dapl_dto *dto,
                                              const DAT_LMR_TRIPLET *segment)
{
    const struct dapl_request request = send_of(segment);
    post_at_length(qp, dto, &request);
}

static DAPL_NOINLINE DAPL_HOT void post_outside_burst(struct dapl_qp *qp, struct dapl_dto *dto,
                                                      const DAT_LMR_TRIPLET *segment)
{
    /* The peer may be waiting, so the frame goes first and our own record after. */
    if (!send_by_express(qp, segment)) {
        post_send_at_length(qp, dto, segment);
        return;
    }
    const struct dapl_request request = send_of(segment);
    record(qp, dto, &request);
}

int dapl_tp_post_request(struct dapl_ep *ep, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    struct dapl_qp *qp = ep->qp;
    if (request->op != DAPL_OP_SEND || request->segment_count != 1 ||
        (request->flags & (DAT_COMPLETION_SOLICITED_WAIT_FLAG | DAT_COMPLETION_BARRIER_FENCE_FLAG)))
        post_at_length(qp, dto, request);
    else if (dto->length <= SOFT_INLINE_MAX && soft_burst_extend(qp, request->segments))
        record(qp, dto, request);
    else
        post_outside_burst(qp, dto, request->segments);
    return 0;
}

/* The window changes at once. Only the completion waits for its turn, and holds back the rest. */
int dapl_tp_post_bind(struct dapl_ep *ep, struct dapl_dto *dto, struct dapl_binding *binding,
                      DAT_COMPLETION_FLAGS flags)
{
    soft_window_bind(ep, dto->rmr, binding);
    return dapl_tp_post_request(ep, dto,
                                &(struct dapl_request){.op = DAPL_OP_BIND, .flags = flags});
}

int dapl_tp_post_receive(struct dapl_ep *ep, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    struct dapl_qp *qp = ep->qp;
    const size_t index = qp->in.posted++ & qp->in.mask;
    soft_work_fill(
        &qp->in.receives[index], dto, request,
        &qp->segments[(qp->out.mask + 1) * qp->request_segments + index * qp->receive_segments]);
    if (unlikely(qp->in.intake == SOFT_STARVED))
        soft_qp_transmit(qp);
    return 0;
}
