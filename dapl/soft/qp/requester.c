#include "dapl/soft/qp/requester.h"

#include "dapl/soft/qp/direct.h"

enum { UNASKED_MAX = 4096 }; /* bytes that cost less to send twice than to ask about */
enum { OWED_MAX = 64 };      /* requests that one ACK may do for */

static void complete_oldest(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status)
{
    struct soft_work *work = &soft_request_at(qp, qp->out.done++)->work;
    work->status = status;
    soft_qp_complete(qp, qp->request_cq, work);
}

void soft_requester_fail(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status)
{
    complete_oldest(qp, status);
    soft_qp_fail(qp);
}

/* The response's own acknowledgement has completed all that came before the read. */
struct soft_span *soft_requester_response_sink(struct dapl_qp *qp)
{
    struct soft_requester *out = &qp->out;
    if (out->done == out->acked)
        return NULL;
    const struct soft_work *work = &soft_request_at(qp, out->done)->work;
    out->response = soft_span_of(work, out->response.offset, DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
    return &out->response;
}

void soft_requester_answered(struct dapl_qp *qp)
{
    qp->out.response.offset = 0;
    qp->out.reads--;
    complete_oldest(qp, DAT_DTO_SUCCESS);
    soft_requester_complete_acknowledged(qp, NULL);
}

void soft_requester_resume(struct dapl_qp *qp, uint32_t receives)
{
    struct soft_requester *out = &qp->out;
    qp->counters.resent += out->next - out->acked + out->framed;
    while (out->next != out->acked) {
        const struct soft_request *request = soft_request_at(qp, --out->next);
        out->reads -= soft_wants_response(request->type);
        out->receives_used -= soft_takes_receive(request->type, request->flags);
    }
    out->offset = 0;
    out->framed = out->paused = false;
    out->restart = true;
    out->receives_promised = out->receives_used + receives;
}

void soft_requester_refused(struct dapl_qp *qp, uint32_t number, uint32_t status)
{
    struct soft_requester *out = &qp->out;
    const uint32_t position = number + out->skew;
    if ((status != DAT_DTO_ERR_REMOTE_ACCESS && status != DAT_DTO_ERR_REMOTE_RESPONDER) ||
        position - out->done >= out->posted - out->done)
        return;
    while (out->done != position)
        complete_oldest(qp, DAT_DTO_ERR_FLUSHED);
    complete_oldest(qp, status);
}

/* Ends the next request without the peer. Completions keep their order, so it may have to wait. */
static uint32_t complete_alone(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status)
{
    struct soft_requester *out = &qp->out;
    if (out->done != out->next)
        return 0;
    out->acked = ++out->next;
    out->skew++;
    out->offset = 0;
    if (status == DAT_DTO_SUCCESS)
        complete_oldest(qp, status);
    else
        soft_requester_fail(qp, status);
    return SOFT_FRAME_COST;
}

/* `span` is the payload, of which it sends the next part. */
static uint32_t put_frame(struct dapl_qp *qp, const struct soft_request *request,
                          const struct soft_span *span, uint8_t flags)
{
    struct soft_requester *out = &qp->out;
    struct soft_pieces payload;
    if (!soft_span_map(&qp->keys, span, span->total - span->offset, &payload))
        return complete_alone(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
    const uint64_t depth = qp->shm ? 0 : dapl_queue_outstanding(qp->ep->requests);
    struct soft_frame frame = {.type = out->framed ? SOFT_MORE : request->type,
                               .flags = request->flags | flags | (out->restart ? SOFT_RESTART : 0),
                               .may_owe =
                                   depth < SOFT_STREAM_DEPTH ? 0 : DAPL_MIN(depth / 2, OWED_MAX),
                               .size = DAPL_MIN(span->total - span->offset, SOFT_FRAME_MAX),
                               .total = request->work.dto->length,
                               .address = request->address,
                               .key = request->key,
                               .value = request->flags & SOFT_IMMEDIATE ? request->work.value : 0};
    if (!soft_qp_put(qp, &frame, &payload))
        return 0;
    out->restart = false;
    out->framed = span->offset + frame.size < span->total;
    out->offset = out->framed ? span->offset + frame.size : 0;
    if (!out->framed) {
        soft_requester_count_sent(out, request->type, request->flags);
        out->cautious_sends -= out->cautious_sends != 0;
        qp->counters.framed += !(flags & SOFT_PLACED);
    }
    return SOFT_FRAME_COST + frame.size;
}

static uint32_t send_in_frames(struct dapl_qp *qp, const struct soft_request *request)
{
    const struct soft_work *work = &request->work;
    struct soft_span span =
        soft_span_of(work, qp->out.framed ? qp->out.offset : 0, DAT_MEM_PRIV_LOCAL_READ_FLAG);
    if (!soft_wants_response(request->type))
        return put_frame(qp, request, &span, 0);

    if (qp->out.reads == SOFT_READS_MAX)
        return 0;
    if (request->type != SOFT_READ && work->dto->length != sizeof(uint64_t))
        return complete_alone(qp, DAT_DTO_ERR_LOCAL_LENGTH);
    struct soft_pieces sink;
    span.rights = DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
    if (!soft_span_map(&qp->keys, &span, span.total, &sink))
        return complete_alone(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
    const DAT_LMR_TRIPLET operands = {(uintptr_t)request->operands, sizeof(request->operands), 0};
    span = (struct soft_span){&operands, 0,
                              request->type == SOFT_READ ? 0 : operands.segment_length, 0};
    return put_frame(qp, request, &span, 0);
}

static uint32_t ask_for_receive(struct dapl_qp *qp)
{
    qp->out.paused = soft_qp_put_header(qp, (struct soft_frame){.type = SOFT_ASK});
    qp->counters.asks += qp->out.paused;
    return 0;
}

static bool may_lack_receive(const struct soft_requester *out, const struct soft_request *request)
{
    return soft_takes_receive(request->type, request->flags) &&
           out->receives_used >= out->receives_promised;
}

static void end_direct(struct dapl_qp *qp, const struct soft_request *request,
                       const struct soft_cross_copy *copy)
{
    qp->counters.direct++;
    if (!soft_takes_receive(request->type, request->flags))
        complete_alone(qp, DAT_DTO_SUCCESS);
    else if (put_frame(qp, request, &(struct soft_span){0}, SOFT_PLACED) &&
             soft_direct_is_certain(qp, copy))
        soft_requester_take_ack(qp, qp->out.next - qp->out.skew, NULL);
}

/* If there is no room, the next step copies it. */
static void send_last_byte(struct dapl_qp *qp, const struct soft_request *request)
{
    const struct soft_span rest =
        soft_span_of(&request->work, qp->out.offset, DAT_MEM_PRIV_LOCAL_READ_FLAG);
    qp->counters.direct += put_frame(qp, request, &rest, SOFT_PLACED) != 0;
}

/* It must not pass what is still in the ring. Only a long one is worth waiting for. */
static uint32_t send_directly(struct dapl_qp *qp, const struct soft_request *request)
{
    struct soft_requester *out = &qp->out;
    const bool is_long = request->work.dto->length > SOFT_CHUNK_MAX;
    uint32_t ack;
    if (out->done != out->next && soft_shm_take_ack(qp->shm, &ack))
        soft_requester_take_ack(qp, ack, NULL);
    if (out->done != out->next)
        return is_long ? 0 : send_in_frames(qp, request);

    struct soft_cross_copy copy;
    const enum soft_direct result = soft_direct_move(qp, request, &copy);
    if (result == SOFT_DIRECT_NO_RECEIVE && is_long && may_lack_receive(out, request))
        return ask_for_receive(qp);
    if (result == SOFT_DIRECT_NO_RECEIVE || result == SOFT_DIRECT_REFUSED)
        return send_in_frames(qp, request);
    out->offset += copy.length;
    if (out->offset == request->work.dto->length)
        end_direct(qp, request, &copy);
    else if (result == SOFT_DIRECT_LEFT_LAST_BYTE)
        send_last_byte(qp, request);
    return SOFT_FRAME_COST + copy.length;
}

static uint32_t advance(struct dapl_qp *qp, const struct soft_request *request)
{
    struct soft_requester *out = &qp->out;
    const uint32_t length = request->work.dto->length;
    if (!request->type)
        return complete_alone(qp, DAT_DTO_SUCCESS);
    if (out->framed)
        return send_in_frames(qp, request);
    if (request->fenced && out->reads)
        return 0;
    if (out->cautious_sends && may_lack_receive(out, request) && !out->offset &&
        (length > UNASKED_MAX || out->done != out->next))
        return ask_for_receive(qp);

    const bool can_be_direct =
        qp->shm && length && request->type <= SOFT_READ && !(request->flags & SOFT_INVALIDATE);
    return can_be_direct && (out->offset || soft_direct_is_better(qp, request->type, length))
               ? send_directly(qp, request)
               : send_in_frames(qp, request);
}

uint32_t soft_requester_step(struct dapl_qp *qp)
{
    const uint32_t position = qp->out.next;
    if (position == qp->out.posted || qp->out.paused)
        return 0;
    const struct soft_request *request = soft_request_at(qp, position);
    const uint32_t length = request->work.dto->length;
    if (length <= qp->ring_max)
        return advance(qp, request);

    const uint64_t direct = qp->counters.direct;
    soft_direct_choose(qp, request);
    const uint32_t cost = advance(qp, request);
    if (qp->out.next != position)
        soft_direct_note_time(qp, direct == qp->counters.direct, length);
    return cost;
}
