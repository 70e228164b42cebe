/* Posting: keeps a record of each operation, and sets a request on its way. */
#include "dapl/soft/qp/datagram.h"
#include "dapl/soft/qp/progress.h"
#include "dapl/soft/qp/receives.h"
#include "dapl/soft/qp/regions.h"
#include "dapl/soft/qp/short_path.h"

DAPL_INLINE struct soft_request *record(struct dapl_qp *qp, struct dapl_dto *dto,
                                        const struct dapl_request *request)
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
        [DAPL_OP_SEND_DATAGRAM] = {0, 0},
        [DAPL_OP_BIND] = {0, 0},
        [DAPL_OP_MARKER] = {SOFT_WRITE, 0},
    };
    const size_t index = qp->out.posted++ & qp->out.mask;
    struct soft_request *slot = &qp->out.requests[index];
    soft_work_fill(&slot->work, dto, request, &qp->segments[index * qp->request_segments]);
    slot->type = frames[request->op].type;
    slot->flags = frames[request->op].flags |
                  (request->flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG ? SOFT_SOLICITED : 0);
    slot->fenced = request->flags & DAT_COMPLETION_BARRIER_FENCE_FLAG;
    slot->address = request->remote_address;
    slot->key = request->remote_key;
    if (request->op > DAPL_OP_RECEIVE) {
        slot->work.value = request->immediate;
        slot->operands[0] = request->operand;
        slot->operands[1] = request->swap;
    }
    return slot;
}

/* The short path, for any request that it can take. */
DAPL_INLINE bool send_shortly(struct dapl_qp *qp, struct soft_request *request)
{
    const DAT_LMR_TRIPLET segment = request->work.first;
    if (!qp->steady || (request->type != SOFT_SEND && request->type != SOFT_WRITE) ||
        request->flags || request->fenced || !segment.segment_length ||
        !soft_work_is_contiguous(&request->work))
        return false;
    soft_key_learn(&qp->keys, &qp->source_key, segment.lmr_context, segment.virtual_address,
                   segment.segment_length, DAT_MEM_PRIV_LOCAL_READ_FLAG);
    if (!soft_direct_is_better(qp, request->type, segment.segment_length))
        return soft_short_post(qp, request->type, segment, request);
    if (request->type != SOFT_WRITE ||
        !soft_short_store(qp, segment, request->address, request->key))
        return false;
    soft_cq_deliver(qp->request_cq, &request->work);
    return true;
}

static DAPL_NOINLINE DAPL_HOT void send_at_length(struct dapl_qp *qp, struct soft_request *request)
{
    if (!send_shortly(qp, request) && qp->state == SOFT_QP_RUNNING)
        soft_progress_post(qp);
}

/* For a plain request. It is out of line, to leave send_small its registers. */
static DAPL_NOINLINE DAPL_HOT void send_medium(struct dapl_qp *qp, struct soft_request *request)
{
    const DAT_LMR_TRIPLET segment = request->work.first;
    DAPL_ASSUME(request->type == SOFT_SEND || request->type == SOFT_WRITE);
    if (unlikely(!qp->steady || segment.segment_length <= SOFT_SHORT_INLINE_MAX ||
                 segment.segment_length > qp->ring_max ||
                 !(soft_shm_peer_attention(qp->shm) & SOFT_POLLED) ||
                 !soft_short_post(qp, request->type, segment, request)))
        send_at_length(qp, request);
}

DAPL_INLINE bool is_plain(const struct dapl_request *request)
{
    return request->segment_count == 1 && request->op <= DAPL_OP_WRITE &&
           !(request->flags &
             (DAT_COMPLETION_SOLICITED_WAIT_FLAG | DAT_COMPLETION_BARRIER_FENCE_FLAG));
}

/* The short path with its constants folded, for a plain request that fits one slot. */
DAPL_INLINE bool send_small(struct dapl_qp *qp, const struct dapl_request *request,
                            const struct soft_request *recorded)
{
    const DAT_LMR_TRIPLET segment = recorded->work.first;
    DAPL_ASSUME(qp->small_max <= SOFT_SHORT_INLINE_MAX);
    return likely(segment.segment_length - 1 < qp->small_max) &&
           likely(soft_shm_peer_attention(qp->shm) & SOFT_POLLED) &&
           soft_short_post(qp, request->op == DAPL_OP_SEND ? SOFT_SHORT_SEND : SOFT_SHORT_WRITE,
                           segment, recorded);
}

int dapl_tp_post_request(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    struct soft_request *recorded = record(qp, dto, request);
    if (request->op == DAPL_OP_SEND_DATAGRAM)
        soft_datagram_send(qp, recorded, request->ah, request->remote_qpn);
    else if (unlikely(!is_plain(request)))
        send_at_length(qp, recorded);
    else if (unlikely(!send_small(qp, request, recorded)))
        send_medium(qp, recorded);
    return 0;
}

/* The window changes at once. Only the completion waits for its turn, and holds back the rest. */
int dapl_tp_post_bind(struct dapl_qp *qp, struct dapl_dto *dto, const struct dapl_bind *bind,
                      DAT_RMR_CONTEXT *key)
{
    *key = soft_window_bind(qp->ep, bind);
    return dapl_tp_post_request(qp, dto,
                                &(struct dapl_request){.op = DAPL_OP_BIND, .flags = bind->flags});
}

static DAPL_NOINLINE void announce_receive(struct dapl_qp *qp)
{
    qp->has_consumer = true;
    if (qp->in.intake == SOFT_STARVED)
        soft_progress_turn(qp);
    else
        soft_receives_show(qp);
}

int dapl_tp_post_receive(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    const size_t index = qp->in.posted++ & qp->in.mask;
    soft_work_fill(
        &qp->in.receives[index], dto, request,
        &qp->segments[(qp->out.mask + 1) * qp->request_segments + index * qp->receive_segments]);
    if (unlikely(qp->in.intake == SOFT_STARVED || !qp->polled || dto->length > qp->ring_max))
        announce_receive(qp);
    return 0;
}
