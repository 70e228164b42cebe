#include "dapl/soft/qp/protocol.h"

#include "dapl/soft/qp/direct.h"
#include "dapl/soft/qp/receives.h"
#include "dapl/soft/qp/requester.h"
#include "dapl/soft/qp/responder.h"

static void end_frame(struct dapl_qp *qp)
{
    const struct soft_span *sink = qp->arrival.sink;
    qp->arrival.sink = NULL;
    if (!sink || sink->offset < sink->total || qp->state != SOFT_QP_RUNNING)
        return;
    if (sink == &qp->in.request)
        soft_responder_end(qp);
    else
        soft_requester_answered(qp);
}

static uint32_t take_payload(struct dapl_qp *qp)
{
    struct soft_arrival *arrival = &qp->arrival;
    struct soft_pieces pieces;
    if (arrival->sink && !soft_span_map(&qp->keys, arrival->sink, arrival->left, &pieces)) {
        if (arrival->sink == &qp->in.request)
            soft_responder_lose_sink(qp);
        else
            soft_requester_fail(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
        arrival->sink = NULL;
    }
    const int32_t count =
        qp->link->ops->read(qp->link, arrival->sink ? &pieces : NULL, arrival->left);
    if (count < 0) {
        soft_qp_tell(qp, SOFT_NEWS_LOST);
        return 0;
    }
    if (arrival->sink)
        arrival->sink->offset += count;
    arrival->left -= count;
    if (!arrival->left)
        end_frame(qp);
    return count;
}

/* A frame that is neither a request nor a response. Returns how many bytes it made us copy. */
static uint32_t take_notice(struct dapl_qp *qp, const struct soft_frame *frame)
{
    switch (frame->size ? 0 : frame->type) {
    case SOFT_ACK:
        break;
    case SOFT_WAIT:
        qp->out.paused = true;
        qp->out.cautious_sends = SOFT_CAUTIOUS_SENDS;
        break;
    case SOFT_RESUME:
        soft_requester_resume(qp, frame->value);
        break;
    case SOFT_HELP:
        return soft_direct_help(qp);
    case SOFT_FINISH:
        soft_qp_tell(qp, SOFT_NEWS_FINISH);
        break;
    case SOFT_GOODBYE:
        soft_requester_refused(qp, frame->key, frame->value);
        soft_qp_tell(qp, frame->flags & SOFT_BROKEN ? SOFT_NEWS_FAULT : SOFT_NEWS_GOODBYE);
        break;
    default:
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
    }
    return 0;
}

static uint32_t take_frame(struct dapl_qp *qp)
{
    struct soft_arrival *arrival = &qp->arrival;
    const struct soft_frame *frame = &arrival->frame;
    const enum soft_input input =
        arrival->is_deferred ? SOFT_INPUT_FRAME : qp->link->ops->next(qp->link, &arrival->frame);
    if (input == SOFT_INPUT_NONE)
        return 0;
    if (input != SOFT_INPUT_FRAME || !soft_requester_take_ack(qp, frame->ack, NULL)) {
        soft_qp_tell(qp, input == SOFT_INPUT_END ? SOFT_NEWS_LOST : SOFT_NEWS_GARBAGE);
        return 0;
    }

    if ((frame->type >= SOFT_SEND && frame->type <= SOFT_MORE) || frame->type == SOFT_ASK) {
        arrival->is_deferred = !soft_responder_begin(qp, frame);
        if (arrival->is_deferred)
            return 0;
    } else if (frame->type != SOFT_RESPONSE) {
        return SOFT_FRAME_COST + take_notice(qp, frame);
    } else if (!(arrival->sink = soft_requester_response_sink(qp))) {
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
    }
    if (arrival->sink && frame->size > arrival->sink->total - arrival->sink->offset)
        soft_qp_tell(qp, SOFT_NEWS_GARBAGE);
    arrival->left = frame->size;
    if (!arrival->left)
        end_frame(qp);
    return SOFT_FRAME_COST;
}

uint32_t soft_protocol_receive(struct dapl_qp *qp)
{
    uint32_t spent = 0;
    for (uint32_t cost = 1; cost && qp->state == SOFT_QP_RUNNING; spent += cost) {
        if (spent >= SOFT_BYTES_PER_TURN && qp->arrival.left != 1) {
            qp->unfinished = true;
            break;
        }
        cost = qp->arrival.left ? take_payload(qp) : take_frame(qp);
    }
    if (spent)
        soft_qp_note_traffic(qp);
    soft_receives_show(qp);
    return spent;
}

static uint32_t put_frames(struct dapl_qp *qp)
{
    uint32_t spent = 0;
    for (uint32_t cost = 1; cost && qp->state == SOFT_QP_RUNNING; spent += cost) {
        if (spent >= SOFT_BYTES_PER_TURN) {
            qp->unfinished |= qp->out.next != qp->out.posted || qp->in.response_count;
            break;
        }
        cost = soft_responder_step(qp);
        cost += soft_requester_step(qp);
    }
    return spent;
}

uint32_t soft_protocol_transmit(struct dapl_qp *qp)
{
    const uint32_t spent = put_frames(qp);
    if (qp->state != SOFT_QP_RUNNING)
        return spent;
    if (qp->out.owes_finish)
        qp->out.owes_finish = !soft_qp_put_header(qp, (struct soft_frame){.type = SOFT_FINISH});
    if (soft_responder_ack_is_due(qp))
        soft_qp_put_header(qp, (struct soft_frame){.type = SOFT_ACK});
    if (qp->link->ops->flush(qp->link))
        qp->unfinished = true;
    if (unlikely(qp->in.intake == SOFT_FAULTED) && !qp->in.response_count)
        soft_qp_fail(qp);
    return spent;
}
