/* Carries out the frames that a link has received. Nothing in them is trusted. */
#include "dapl/soft/qp.h"

#include "dapl/soft/shm.h"

struct soft_work *soft_take_receive(struct dapl_qp *qp)
{
    if (qp->srq)
        return soft_srq_take(qp);
    return qp->in.taken == qp->in.posted ? NULL : &qp->in.receives[qp->in.taken++ & qp->in.mask];
}

void soft_inbound_resume(struct dapl_qp *qp)
{
    if (qp->srq ? !soft_srq_has_buffer(qp) : qp->in.taken == qp->in.posted)
        return;
    qp->in.intake = SOFT_RESUMING;
    qp->out.owes_resume = true;
}

/* The connection breaks once the earlier reads have been answered: see soft_outbound_run. */
void soft_inbound_fault(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status, uint32_t request)
{
    qp->in.intake = SOFT_FAULTED;
    qp->in.fault = status;
    qp->in.faulty_request = request;
    qp->in.head.type = 0;
    if (qp->in.sink == &qp->in.request)
        qp->in.sink = NULL;
}

static void refuse(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status)
{
    soft_inbound_fault(qp, status, qp->in.executed);
}

static void complete_receive(struct dapl_qp *qp)
{
    struct soft_work *receive = qp->in.receive;
    qp->in.receive = NULL;
    soft_qp_complete(qp, qp->receive_cq, receive);
}

static void fail_receive(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status)
{
    qp->in.receive->outcome.status = status;
    complete_receive(qp);
    refuse(qp, DAT_DTO_ERR_REMOTE_RESPONDER);
}

/* A key of the sink was wrong, or has died since the transfer began. */
static void lose_sink(struct dapl_qp *qp)
{
    if (qp->in.sink == &qp->in.response)
        soft_outbound_fail(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
    else if (qp->in.head.type == SOFT_SEND)
        fail_receive(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
    else
        refuse(qp, DAT_DTO_ERR_REMOTE_ACCESS);
    qp->in.sink = NULL;
}

static struct soft_response *add_response(struct dapl_qp *qp)
{
    struct soft_outbound *out = &qp->out;
    struct soft_response *response =
        &out->responses[(out->first_response + out->response_count++) % SOFT_READS_MAX];
    *response = (struct soft_response){.number = qp->in.executed};
    return response;
}

static void execute_atomic(struct dapl_qp *qp)
{
    const struct soft_frame *head = &qp->in.head;
    if (!soft_key_find(&qp->keys, head->key, head->address, sizeof(uint64_t),
                       DAT_IB_MEM_PRIV_REMOTE_ATOMIC)) {
        refuse(qp, DAT_DTO_ERR_REMOTE_ACCESS);
        return;
    }
    if (head->address % sizeof(uint64_t)) {
        refuse(qp, DAT_DTO_ERR_REMOTE_RESPONDER);
        return;
    }
    _Atomic uint64_t *word = soft_pointer(head->address);
    struct soft_response *response = add_response(qp);
    response->source = (DAT_LMR_TRIPLET){(uintptr_t)&response->original, sizeof(uint64_t), 0};
    response->original = qp->in.operands[0];
    if (head->type == SOFT_FETCH_ADD)
        response->original = atomic_fetch_add(word, qp->in.operands[0]);
    else
        atomic_compare_exchange_strong(word, &response->original, qp->in.operands[1]);
}

/* Only this QP can use the window, so nobody else has to be waited for. */
static void invalidate(struct dapl_qp *qp)
{
    struct soft_region *window = soft_key_find_window(&qp->keys, qp->in.head.key);
    if (window)
        atomic_store(&window->key, 0);
    soft_qp_revoke(qp, qp->in.head.key);
    qp->in.receive->outcome.arrival = DAPL_ARRIVED_INVALIDATING;
    qp->in.receive->outcome.value = qp->in.head.key;
}

static void end_request(struct dapl_qp *qp)
{
    struct soft_inbound *in = &qp->in;
    if (in->receive) {
        in->receive->outcome.length = in->head.total;
        in->receive->solicited = in->head.flags & SOFT_SOLICITED;
        if (in->head.type == SOFT_WRITE) {
            in->receive->outcome.arrival = DAPL_ARRIVED_IMMEDIATE;
            in->receive->outcome.value = in->head.value;
        } else if (in->head.flags & SOFT_INVALIDATE) {
            invalidate(qp);
        }
        complete_receive(qp);
    } else if (in->head.type == SOFT_FETCH_ADD || in->head.type == SOFT_COMPARE_SWAP) {
        execute_atomic(qp);
        if (in->intake == SOFT_FAULTED)
            return;
    }
    in->head.type = 0;
    in->executed++;
    qp->out.visits_since_arrival = 0;
}

static void end_frame(struct dapl_qp *qp)
{
    const struct soft_span *sink = qp->in.sink;
    qp->in.sink = NULL;
    if (!sink || sink->offset < sink->total)
        return;
    if (sink == &qp->in.request)
        end_request(qp);
    else
        soft_outbound_answered(qp);
}

/* An empty transfer needs no key, as on InfiniBand. */
static bool may_access(struct dapl_qp *qp, const struct soft_frame *frame, uint32_t rights)
{
    if (!frame->total)
        return true;
    const struct soft_region *region =
        soft_key_find(&qp->keys, frame->key, frame->address, frame->total, rights);
    if (!region)
        refuse(qp, DAT_DTO_ERR_REMOTE_ACCESS);
    else if (qp->shm)
        soft_cma_grant(qp->shm, region, frame->key);
    return region;
}

static void begin_send(struct dapl_qp *qp, const struct soft_frame *frame)
{
    struct soft_inbound *in = &qp->in;
    struct soft_pieces pieces;
    in->request =
        (struct soft_span){in->receive->segments, 0, frame->total, DAT_MEM_PRIV_LOCAL_WRITE_FLAG};
    if (frame->total > in->receive->length)
        fail_receive(qp, DAT_DTO_ERR_LOCAL_LENGTH);
    else if (!soft_span_map(&qp->keys, &in->request, frame->total, &pieces))
        fail_receive(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
    else if ((frame->flags & SOFT_INVALIDATE) && !soft_key_find_window(&qp->keys, frame->key))
        refuse(qp, DAT_DTO_ERR_REMOTE_ACCESS);
}

/* Sets in->request to where the payload goes, unless the request is refused. */
static void begin_request(struct dapl_qp *qp, const struct soft_frame *frame)
{
    struct soft_inbound *in = &qp->in;
    in->head = *frame;
    in->target = (DAT_LMR_TRIPLET){frame->address, frame->total, frame->key};
    if (frame->type == SOFT_SEND) {
        begin_send(qp, frame);
    } else if (frame->type == SOFT_WRITE) {
        in->request =
            (struct soft_span){&in->target, 0, frame->total, DAT_MEM_PRIV_REMOTE_WRITE_FLAG};
        may_access(qp, frame, DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
    } else if (frame->type == SOFT_READ) {
        in->request = (struct soft_span){0};
        if (may_access(qp, frame, DAT_MEM_PRIV_REMOTE_READ_FLAG)) {
            struct soft_response *response = add_response(qp);
            response->source = in->target;
            response->rights = DAT_MEM_PRIV_REMOTE_READ_FLAG;
        }
    } else {
        in->target = (DAT_LMR_TRIPLET){(uintptr_t)in->operands, sizeof(in->operands), 0};
        in->request = (struct soft_span){&in->target, 0, sizeof(in->operands), 0};
    }
}

static void choose_sink(struct dapl_qp *qp, struct soft_span *sink)
{
    if (qp->in.left > sink->total - sink->offset)
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
    else
        qp->in.sink = sink;
}

/*
 * A request that finds no receive may wait in the link only while a poller is sure to come back to
 * it, and nothing that we need can be behind it. Otherwise it is dropped, with all that follow it.
 */
static bool take_request(struct dapl_qp *qp, const struct soft_frame *frame)
{
    struct soft_inbound *in = &qp->in;
    if (in->intake == SOFT_RESUMING && (frame->flags & SOFT_RESTART))
        in->intake = SOFT_TAKING;
    if (in->intake != SOFT_TAKING)
        return true;
    if ((frame->type == SOFT_MORE) != (in->head.type != 0) ||
        (soft_wants_response(frame->type) && qp->out.response_count == SOFT_READS_MAX)) {
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
        return true;
    }

    if (frame->type == SOFT_SEND || (frame->type == SOFT_WRITE && frame->flags & SOFT_IMMEDIATE)) {
        in->receive = soft_take_receive(qp);
        if (!in->receive) {
            if (!qp->armed && qp->out.done == qp->out.posted)
                return false;
            in->intake = SOFT_STARVED;
            return true;
        }
    }
    if (frame->type != SOFT_MORE)
        begin_request(qp, frame);
    if (in->intake == SOFT_TAKING)
        choose_sink(qp, &in->request);
    return true;
}

static void take_response(struct dapl_qp *qp)
{
    /* Its acknowledgement has completed all that came before the read. */
    if (qp->out.done == qp->out.acked) {
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
        return;
    }
    const struct soft_work *work = &soft_request_at(qp, qp->out.done)->work;
    qp->in.response.segments = work->segments;
    qp->in.response.total = work->length;
    qp->in.response.rights = DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
    choose_sink(qp, &qp->in.response);
}

static void take_notice(struct dapl_qp *qp, const struct soft_frame *frame)
{
    if (frame->size || frame->type < SOFT_ACK || frame->type > SOFT_GOODBYE) {
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
    } else if (frame->type == SOFT_RESUME) {
        soft_outbound_rewind(qp);
    } else if (frame->type == SOFT_FINISH) {
        soft_qp_tell(qp, SOFT_NEWS_FINISH);
    } else if (frame->type == SOFT_GOODBYE) {
        soft_outbound_refused(qp, frame->key, frame->value);
        soft_qp_tell(qp, frame->flags & SOFT_BROKEN ? SOFT_NEWS_FAULT : SOFT_NEWS_GOODBYE);
    }
}

bool soft_inbound_frame(struct dapl_qp *qp, const struct soft_frame *frame)
{
    qp->in.left = frame->size;
    qp->in.sink = NULL;
    soft_outbound_acknowledged(qp, frame->ack);
    if (frame->size > SOFT_FRAME_MAX)
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
    if (qp->state != SOFT_QP_RUNNING)
        return true;

    if (frame->type >= SOFT_SEND && frame->type <= SOFT_MORE) {
        if (!take_request(qp, frame)) {
            qp->in.left = 0;
            return false;
        }
    } else if (frame->type == SOFT_RESPONSE) {
        take_response(qp);
    } else {
        take_notice(qp, frame);
    }
    soft_bump(&qp->traffic);
    if (!frame->size)
        end_frame(qp);
    return true;
}

void soft_inbound_bytes(struct dapl_qp *qp, const void *bytes, uint32_t length)
{
    if (qp->in.sink && !soft_span_store(&qp->keys, qp->in.sink, bytes, length))
        lose_sink(qp);
    qp->in.left -= length;
    if (!qp->in.left)
        end_frame(qp);
}

uint32_t soft_inbound_place(struct dapl_qp *qp, struct soft_pieces *pieces)
{
    pieces->count = 0;
    if (!qp->in.sink || !qp->in.left)
        return 0;
    if (soft_span_map(&qp->keys, qp->in.sink, qp->in.left - 1, pieces))
        return qp->in.left - 1;
    pieces->count = 0;
    lose_sink(qp);
    return 0;
}

void soft_inbound_placed(struct dapl_qp *qp, uint32_t length)
{
    if (qp->in.sink)
        qp->in.sink->offset += length;
    qp->in.left -= length;
}
