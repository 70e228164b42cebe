/*
 * Work requests. These functions are folded into the core's, where the operation is a constant, so
 * each post keeps only its own case. The consumer's segment list goes to the device as it is.
 */
#include <errno.h>

#include "dapl/verbs/objects.h"

_Static_assert(sizeof(DAT_LMR_TRIPLET) == sizeof(struct ibv_sge) &&
                   offsetof(DAT_LMR_TRIPLET, segment_length) == offsetof(struct ibv_sge, length) &&
                   offsetof(DAT_LMR_TRIPLET, lmr_context) == offsetof(struct ibv_sge, lkey),
               "a triplet is a scatter/gather entry");

/* Some adapters take a length of 0 for 2 GiB, and others check its key. */
static int drop_empty_segments(const struct dapl_request *request, struct ibv_sge *kept)
{
    int count = 0;
    for (int i = 0; i < request->segment_count; i++) {
        const DAT_LMR_TRIPLET *segment = &request->segments[i];
        if (segment->segment_length)
            kept[count++] = (struct ibv_sge){segment->virtual_address, segment->segment_length,
                                             segment->lmr_context};
    }
    return count;
}

DAPL_INLINE void set_segments(const struct dapl_request *request, struct ibv_sge *scratch,
                              struct ibv_sge **list, int *count)
{
    *list = request->has_empty_segments ? scratch : (struct ibv_sge *)request->segments;
    *count = request->has_empty_segments ? drop_empty_segments(request, scratch)
                                         : request->segment_count;
}

DAPL_INLINE void describe_receive(struct ibv_recv_wr *wr, struct dapl_dto *dto,
                                  const struct dapl_request *request, struct ibv_sge *scratch)
{
    wr->wr_id = (uintptr_t)dto;
    wr->next = NULL;
    set_segments(request, scratch, &wr->sg_list, &wr->num_sge);
}

DAPL_INLINE bool has_one_segment(const struct dapl_request *request)
{
    return request->segment_count == 1 && !request->has_empty_segments;
}

int dapl_tp_post_receive(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    if (has_one_segment(request)) {
        qp->receive.wr_id = (uintptr_t)dto;
        qp->receive.sg_list = (struct ibv_sge *)request->segments;
        return ibv_post_recv(qp->verbs, &qp->receive, &qp->refused.receive);
    }
    struct ibv_sge scratch[DAPL_VERBS_MAX_SEGMENTS];
    struct ibv_recv_wr wr, *refused;
    describe_receive(&wr, dto, request, scratch);
    return ibv_post_recv(qp->verbs, &wr, &refused);
}

int dapl_tp_srq_post(struct dapl_shared_queue *queue, struct dapl_dto *dto,
                     const struct dapl_request *request)
{
    struct ibv_sge scratch[DAPL_VERBS_MAX_SEGMENTS];
    struct ibv_recv_wr wr, *refused;
    describe_receive(&wr, dto, request, scratch);
    return ibv_post_srq_recv(queue->verbs, &wr, &refused);
}

DAPL_INLINE void set_target(struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
                            const struct dapl_request *request)
{
    wr->opcode = opcode;
    wr->wr.rdma.remote_addr = request->remote_address;
    wr->wr.rdma.rkey = request->remote_key;
}

/* Sets only what the opcode uses: clearing all 128 bytes would double the cost of a post. */
DAPL_INLINE void set_operation(struct ibv_send_wr *wr, const struct dapl_request *request)
{
    switch (request->op) {
    case DAPL_OP_WRITE:
    case DAPL_OP_MARKER:
        set_target(wr, IBV_WR_RDMA_WRITE, request);
        break;
    case DAPL_OP_READ:
        set_target(wr, IBV_WR_RDMA_READ, request);
        break;
    case DAPL_OP_WRITE_IMMEDIATE:
        set_target(wr, IBV_WR_RDMA_WRITE_WITH_IMM, request);
        wr->imm_data = request->immediate;
        break;
    case DAPL_OP_SEND_INVALIDATE:
        wr->opcode = IBV_WR_SEND_WITH_INV;
        wr->invalidate_rkey = request->remote_key;
        break;
    case DAPL_OP_FETCH_ADD:
    case DAPL_OP_COMPARE_SWAP:
        wr->opcode = request->op == DAPL_OP_FETCH_ADD ? IBV_WR_ATOMIC_FETCH_AND_ADD
                                                      : IBV_WR_ATOMIC_CMP_AND_SWP;
        wr->wr.atomic.remote_addr = request->remote_address;
        wr->wr.atomic.rkey = request->remote_key;
        wr->wr.atomic.compare_add = request->operand;
        wr->wr.atomic.swap = request->swap;
        break;
    case DAPL_OP_SEND_DATAGRAM:
        wr->opcode = IBV_WR_SEND;
        wr->wr.ud.ah = (struct ibv_ah *)request->ah;
        wr->wr.ud.remote_qpn = request->remote_qpn;
        wr->wr.ud.remote_qkey = DAPL_VERBS_QKEY;
        break;
    default:
        wr->opcode = IBV_WR_SEND;
        break;
    }
}

DAPL_INLINE unsigned fence_for(DAT_COMPLETION_FLAGS flags)
{
    return flags & (DAT_COMPLETION_BARRIER_FENCE_FLAG | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG)
               ? IBV_SEND_FENCE
               : 0;
}

DAPL_INLINE int post_prepared(struct dapl_qp *qp, struct ibv_send_wr *wr, struct dapl_dto *dto,
                              const struct dapl_request *request)
{
    wr->wr_id = (uintptr_t)dto;
    wr->sg_list = (struct ibv_sge *)request->segments;
    return ibv_post_send(qp->verbs, wr, &qp->refused.request);
}

int dapl_tp_post_request(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    const enum dapl_op op = request->op;
    if (op == DAPL_OP_SEND && !request->flags && has_one_segment(request))
        return likely(dto->length <= qp->max_inline)
                   ? post_prepared(qp, &qp->inline_send, dto, request)
                   : post_prepared(qp, &qp->send, dto, request);
    const bool fetches =
        op == DAPL_OP_READ || op == DAPL_OP_FETCH_ADD || op == DAPL_OP_COMPARE_SWAP;
    if (fetches && unlikely(qp->cannot_read))
        return EOPNOTSUPP;
    /* Inline data is copied now, but a fenced request may carry what a read has yet to fetch. */
    const bool may_inline = !fetches && !fence_for(request->flags);

    struct ibv_sge scratch[DAPL_VERBS_MAX_SEGMENTS];
    struct ibv_send_wr wr, *refused;
    wr.wr_id = (uintptr_t)dto;
    wr.next = NULL;
    wr.send_flags =
        (dto->flags & DAPL_DTO_UNREPORTED ? 0 : IBV_SEND_SIGNALED) |
        (may_inline && dto->length <= qp->max_inline ? IBV_SEND_INLINE : 0) |
        (!fetches && op != DAPL_OP_WRITE && (request->flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG)
             ? IBV_SEND_SOLICITED
             : 0) |
        (op == DAPL_OP_SEND_DATAGRAM ? 0 : fence_for(request->flags));
    set_segments(request, scratch, &wr.sg_list, &wr.num_sge);
    set_operation(&wr, request);
    return ibv_post_send(qp->verbs, &wr, &refused);
}

static int bind_for_pz(struct ibv_qp *qp, struct ibv_mw *mw, const struct ibv_send_wr *wr)
{
    struct ibv_mw_bind bind = {
        .wr_id = wr->wr_id, .send_flags = wr->send_flags, .bind_info = wr->bind_mw.bind_info};
    return ibv_bind_mw(qp, mw, &bind);
}

/* Such a window must be invalidated before it is bound again, which is also how it is unbound. */
static int bind_for_ep(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_send_wr *bind,
                       bool is_bound)
{
    const bool binds = bind->bind_mw.bind_info.length > 0;
    struct ibv_send_wr *refused,
        unbind = {
            .wr_id = binds ? (uintptr_t)&dapl_verbs_no_dto : bind->wr_id,
            .next = binds ? bind : NULL,
            .opcode = IBV_WR_LOCAL_INV,
            .send_flags = binds ? bind->send_flags & IBV_SEND_FENCE : bind->send_flags,
            .invalidate_rkey = mw->rkey,
        };
    bind->bind_mw.mw = mw;
    bind->bind_mw.rkey = ibv_inc_rkey(mw->rkey);
    const int error = ibv_post_send(qp, is_bound ? &unbind : bind, &refused);
    if (!error && binds)
        mw->rkey = bind->bind_mw.rkey;
    return error;
}

int dapl_tp_post_bind(struct dapl_qp *qp, struct dapl_dto *dto, const struct dapl_bind *bind,
                      DAT_RMR_CONTEXT *key)
{
    /* With nothing to do, it still has to complete in its turn. */
    if (!bind->mr && !bind->old_mr)
        return dapl_tp_post_request(
            qp, dto, &(struct dapl_request){.op = DAPL_OP_MARKER, .flags = bind->flags});

    struct ibv_mw *mw = (struct ibv_mw *)bind->mw;
    struct ibv_send_wr wr = {
        .wr_id = (uintptr_t)dto,
        .opcode = IBV_WR_BIND_MW,
        .send_flags = IBV_SEND_SIGNALED | fence_for(bind->flags),
        .bind_mw.bind_info =
            {
                .mr = (struct ibv_mr *)(bind->mr ? bind->mr : bind->old_mr),
                .addr = bind->range.virtual_address,
                .length = bind->range.segment_length,
                .mw_access_flags = dapl_verbs_remote_access(bind->privileges),
            },
    };
    const int error = mw->type == IBV_MW_TYPE_1
                          ? bind_for_pz(qp->verbs, mw, &wr)
                          : bind_for_ep(qp->verbs, mw, &wr, bind->old_mr != NULL);
    *key = mw->rkey;
    return error;
}
