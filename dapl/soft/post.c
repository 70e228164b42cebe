/* Posting: keeps a record of each operation, and picks the way in which a request leaves. */
#include "dapl/soft/shm.h"

enum {
    BURST_MIN = 4, /* requests outstanding before this one */
    GATHERED_BYTES_MAX = 1024,
    GATHERED_MAX_SHM = 16,
    GATHERED_MAX_TCP = 32,
};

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
        [DAPL_OP_MARKER] = {SOFT_WRITE, 0},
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
    const struct dapl_queue *queue = qp->ep->requests;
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

int dapl_tp_post_request(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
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
int dapl_tp_post_bind(struct dapl_qp *qp, struct dapl_dto *dto, const struct dapl_bind *bind,
                      DAT_RMR_CONTEXT *key)
{
    *key = soft_window_bind(qp->ep, bind);
    return dapl_tp_post_request(qp, dto,
                                &(struct dapl_request){.op = DAPL_OP_BIND, .flags = bind->flags});
}

int dapl_tp_post_receive(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    const size_t index = qp->in.posted++ & qp->in.mask;
    soft_work_fill(
        &qp->in.receives[index], dto, request,
        &qp->segments[(qp->out.mask + 1) * qp->request_segments + index * qp->receive_segments]);
    if (unlikely(qp->in.intake == SOFT_STARVED))
        soft_qp_transmit(qp);
    return 0;
}
