/* Turns posted requests, and what we owe the peer, into frames; and completes the requests. */
#include "dapl/soft/qp.h"

#include "dapl/soft/shm.h"

enum {
    BYTES_PER_TURN = 1 << 20, /* so that nobody keeps the EP's lock for long */
    FRAME_COST = 256,
    VISITS_BEFORE_ACK = 16,
    REPLIES_NEEDED_MAX = 128,
};

static void complete_oldest(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status)
{
    struct soft_work *work = &soft_request_at(qp, qp->out.done++)->work;
    work->outcome.status = status;
    soft_qp_complete(qp, qp->request_cq, work);
}

static void complete_acknowledged(struct dapl_qp *qp)
{
    struct soft_outbound *out = &qp->out;
    while (out->done != out->acked &&
           !soft_wants_response(soft_request_at(qp, out->done)->work.type))
        complete_oldest(qp, DAT_DTO_SUCCESS);
}

DAPL_NOINLINE void soft_outbound_acknowledged(struct dapl_qp *qp, uint32_t ack)
{
    struct soft_outbound *out = &qp->out;
    const uint32_t more = ack + out->skew - out->acked;
    if ((int32_t)more <= 0 || qp->state != SOFT_QP_RUNNING)
        return;
    if (more > out->next - out->acked) {
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
        return;
    }
    out->acked += more;
    soft_bump(&qp->traffic);
    complete_acknowledged(qp);
}

void soft_outbound_answered(struct dapl_qp *qp)
{
    qp->in.response.offset = 0;
    qp->out.reads--;
    complete_oldest(qp, DAT_DTO_SUCCESS);
    complete_acknowledged(qp);
}

void soft_outbound_rewind(struct dapl_qp *qp)
{
    struct soft_outbound *out = &qp->out;
    while (out->next != out->acked)
        out->reads -= soft_wants_response(soft_request_at(qp, --out->next)->work.type);
    out->offset = 0;
    out->framed = false;
    out->restart = true;
}

void soft_outbound_refused(struct dapl_qp *qp, uint32_t number, uint32_t status)
{
    struct soft_outbound *out = &qp->out;
    const uint32_t position = number + out->skew;
    if ((status != DAT_DTO_ERR_REMOTE_ACCESS && status != DAT_DTO_ERR_REMOTE_RESPONDER) ||
        position - out->done >= out->posted - out->done)
        return;
    while (out->done != position)
        complete_oldest(qp, DAT_DTO_ERR_FLUSHED);
    complete_oldest(qp, status);
}

void soft_outbound_fail(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status)
{
    complete_oldest(qp, status);
    soft_qp_fail(qp);
}

/*
 * Every frame carries the acknowledgement, so a consumer that keeps replying at once needs none
 * of its own. When it fails to, the peer has waited, and it takes longer to be trusted again.
 */
bool soft_ack_is_due(struct dapl_qp *qp)
{
    struct soft_outbound *out = &qp->out;
    if (out->ack_sent == qp->in.executed)
        return false;
    if (out->replies < out->replies_needed)
        return true;
    if (!qp->armed && !qp->stranded && out->visits_since_arrival < VISITS_BEFORE_ACK &&
        qp->in.executed - out->ack_sent <= 2)
        return false;
    if (qp->stranded && out->replies_needed < REPLIES_NEEDED_MAX)
        out->replies_needed *= 2;
    out->replies = 0;
    return true;
}

void soft_count_reply(struct soft_outbound *out)
{
    if (out->visits_since_arrival < VISITS_BEFORE_ACK && out->replies < out->replies_needed)
        out->replies++;
    out->visits_since_arrival = VISITS_BEFORE_ACK;
}

static bool put(struct dapl_qp *qp, struct soft_frame *frame, const struct soft_pieces *payload)
{
    frame->ack = qp->in.executed;
    if (!qp->link->ops->put(qp, frame, payload))
        return false;
    qp->out.ack_sent = frame->ack;
    soft_bump(&qp->traffic);
    return true;
}

void soft_put_notice(struct dapl_qp *qp, bool *owed, enum soft_frame_type type)
{
    static const struct soft_pieces nothing;
    if (*owed && put(qp, &(struct soft_frame){.type = type}, &nothing))
        *owed = false;
}

/* This and the next three return what they cost, or 0 if they could do nothing. */
static uint32_t put_response(struct dapl_qp *qp)
{
    struct soft_outbound *out = &qp->out;
    if (!out->response_count)
        return 0;
    struct soft_response *response = &out->responses[out->first_response];
    const struct soft_span span = {&response->source, response->offset,
                                   response->source.segment_length, response->rights};
    struct soft_frame frame = {.type = SOFT_RESPONSE,
                               .size = DAPL_MIN(span.total - span.offset, SOFT_FRAME_MAX)};
    struct soft_pieces payload;
    if (!soft_span_map(&qp->keys, &span, frame.size, &payload)) {
        soft_inbound_fault(qp, DAT_DTO_ERR_REMOTE_ACCESS, response->number);
        out->response_count = 0;
        return 0;
    }
    if (!put(qp, &frame, &payload))
        return 0;
    response->offset += frame.size;
    if (response->offset == span.total) {
        out->first_response = (out->first_response + 1) % SOFT_READS_MAX;
        out->response_count--;
    }
    return FRAME_COST + frame.size;
}

/* Ends the next request without the peer. Completions keep their order, so it may have to wait. */
static uint32_t settle(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status)
{
    struct soft_outbound *out = &qp->out;
    if (out->done != out->next)
        return 0;
    out->acked = ++out->next;
    out->skew++;
    out->offset = 0;
    if (status == DAT_DTO_SUCCESS)
        complete_oldest(qp, status);
    else
        soft_outbound_fail(qp, status);
    return FRAME_COST;
}

static uint32_t put_request_frame(struct dapl_qp *qp, const struct soft_request *request)
{
    struct soft_outbound *out = &qp->out;
    const struct soft_work *work = &request->work;
    const DAT_LMR_TRIPLET operands = {(uintptr_t)request->operands, sizeof(request->operands), 0};
    struct soft_span span = {work->segments, out->offset, work->length,
                             DAT_MEM_PRIV_LOCAL_READ_FLAG};
    struct soft_pieces payload;
    if (soft_wants_response(work->type)) {
        if (out->reads == SOFT_READS_MAX)
            return 0;
        if (work->type != SOFT_READ && work->length != sizeof(uint64_t))
            return settle(qp, DAT_DTO_ERR_LOCAL_LENGTH);
        span.rights = DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
        if (!soft_span_map(&qp->keys, &span, span.total, &payload))
            return settle(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
        span = (struct soft_span){&operands, 0,
                                  work->type == SOFT_READ ? 0 : operands.segment_length, 0};
    }
    if (!soft_span_map(&qp->keys, &span, span.total - span.offset, &payload))
        return settle(qp, DAT_DTO_ERR_LOCAL_PROTECTION);

    struct soft_frame frame = {.type = out->framed ? SOFT_MORE : work->type,
                               .flags = work->flags | (out->restart ? SOFT_RESTART : 0),
                               .size = DAPL_MIN(span.total - span.offset, SOFT_FRAME_MAX),
                               .total = work->length};
    /* A plain send has not set these. */
    if (work->type != SOFT_SEND || (work->flags & SOFT_INVALIDATE)) {
        frame.address = request->address;
        frame.key = request->key;
        frame.value = request->value;
    }
    if (!put(qp, &frame, &payload))
        return 0;
    out->restart = false;
    out->offset += frame.size;
    out->framed = out->offset < span.total;
    if (!out->framed) {
        out->offset = 0;
        out->next++;
        out->reads += soft_wants_response(work->type);
        soft_count_reply(out);
    }
    return FRAME_COST + frame.size;
}

static uint32_t advance_request(struct dapl_qp *qp)
{
    struct soft_outbound *out = &qp->out;
    if (out->next == out->posted)
        return 0;
    const struct soft_request *request = soft_request_at(qp, out->next);
    if (!request->work.type)
        return settle(qp, DAT_DTO_SUCCESS);
    if (request->work.fenced && out->reads)
        return 0;

    if (qp->shm && !out->framed && !out->restart) {
        const uint32_t before = out->offset;
        switch (soft_direct_try(qp, request)) {
        case SOFT_DIRECT_WAIT:
            return 0;
        case SOFT_DIRECT_MOVED:
            /* A small one is over at once, so it is no reason to keep the tick going. */
            if (!qp->armed || request->work.length > SOFT_RING_BEST_MAX)
                soft_bump(&qp->traffic);
            const uint32_t cost = FRAME_COST + out->offset - before;
            if (out->offset == request->work.length)
                settle(qp, DAT_DTO_SUCCESS);
            return cost;
        case SOFT_DIRECT_NO:
            out->offset = 0;
        }
    }
    return qp->state == SOFT_QP_RUNNING ? put_request_frame(qp, request) : 0;
}

void soft_outbound_run(struct dapl_qp *qp)
{
    struct soft_outbound *out = &qp->out;
    soft_burst_end(qp);
    out->gathered = 0;
    if (unlikely(qp->in.intake == SOFT_STARVED))
        soft_inbound_resume(qp);
    soft_put_notice(qp, &out->owes_resume, SOFT_RESUME);

    for (uint32_t spent = 0; out->response_count || out->next != out->posted;) {
        if (spent >= BYTES_PER_TURN) {
            qp->unfinished = true;
            break;
        }
        uint32_t cost = put_response(qp);
        cost += qp->state == SOFT_QP_RUNNING ? advance_request(qp) : 0;
        if (qp->state != SOFT_QP_RUNNING)
            return;
        if (!cost)
            break;
        spent += cost;
    }

    soft_put_notice(qp, &out->owes_finish, SOFT_FINISH);
    if (unlikely(qp->in.intake == SOFT_FAULTED) && !out->response_count)
        soft_qp_fail(qp);
}
