/*
 * Work requests. These functions are folded into the core's, where the operation is a constant, so
 * each post keeps only its own case. The consumer's segment list goes to the device as it is.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

_Static_assert(sizeof(DAT_LMR_TRIPLET) == sizeof(struct ibv_sge) &&
                   offsetof(DAT_LMR_TRIPLET, segment_length) == offsetof(struct ibv_sge, length) &&
                   offsetof(DAT_LMR_TRIPLET, lmr_context) == offsetof(struct ibv_sge, lkey),
               "a triplet is a scatter/gather entry");

/* For requests of no bytes. To cxgb4, key 0 is invalid and key 1 marks a read of the driver's own.
 */
enum { EMPTY_KEY = 2 };
static const struct ibv_sge empty_segment = {.lkey = EMPTY_KEY};

/* cxgb4 refuses every post from the moment the peer's FIN arrives, with the error for a bad one. */
static bool has_ended(const struct dapl_qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr unused;
    if (ibv_query_qp(qp->verbs, &attr, IBV_QP_STATE, &unused) != 0)
        return true;
    /* An iWARP QP whose stream has closed in good order reads as INIT again. */
    return attr.qp_state > IBV_QPS_RTS || (attr.qp_state < IBV_QPS_RTR && qp->pd->device->is_iwarp);
}

/* A driver's result as transport.h wants it. */
static DAPL_COLD int refusal(const struct dapl_qp *qp, const char *call, int result)
{
    const int error = dapl_verbs_errno(result);
    DAPL_HOLD_OFF_CANCEL();
    if (error == ENOTCONN || has_ended(qp))
        return ENOTCONN;
    dapl_error("%s ep %" PRIu64 ": %s refused an operation: %s", qp->ep->ia->name, qp->ep->number,
               call, strerror(error));
    return error;
}

DAPL_INLINE int check(const struct dapl_qp *qp, const struct dapl_request *request,
                      const char *call, int result)
{
    return unlikely(result) ? refusal(request && request->ep ? request->ep->qp : qp, call, result)
                            : 0;
}

DAPL_INLINE int post_send(struct dapl_qp *qp, struct ibv_send_wr *wr,
                          const struct dapl_request *request)
{
    return check(qp, request, "ibv_post_send", qp->post_send(qp->verbs, wr, &qp->refused.request));
}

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
    /* cxgb4 and irdma read the first even if there is none. */
    if (*count == 0)
        *list = (struct ibv_sge *)&empty_segment;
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

/* siw refuses a receive with no segments, and takes one that is empty. */
static bool pad_receive(struct ibv_recv_wr *wr, int result)
{
    if (wr->num_sge || dapl_verbs_errno(result) != EINVAL)
        return false;
    wr->num_sge = 1;
    return true;
}

static DAPL_NOINLINE int post_any_receive(struct dapl_qp *qp, struct dapl_dto *dto,
                                          const DAT_LMR_TRIPLET *segments, int count)
{
    const struct dapl_request request = {
        .segments = segments, .segment_count = count, .has_empty_segments = true};
    struct ibv_sge scratch[DAPL_VERBS_MAX_SEGMENTS];
    struct ibv_recv_wr wr, *refused;
    describe_receive(&wr, dto, &request, scratch);
    int result;
    do
        result = ibv_post_recv(qp->verbs, &wr, &refused);
    while (unlikely(result) && pad_receive(&wr, result));
    return check(qp, NULL, "ibv_post_recv", result);
}

int dapl_tp_post_receive(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    if (!has_one_segment(request))
        return post_any_receive(qp, dto, request->segments, request->segment_count);
    qp->receive.wr_id = (uintptr_t)dto;
    qp->receive.sg_list = (struct ibv_sge *)request->segments;
    return check(qp, request, "ibv_post_recv",
                 qp->post_recv(qp->verbs, &qp->receive, &qp->refused.receive));
}

int dapl_tp_srq_post(struct dapl_shared_queue *queue, struct dapl_dto *dto,
                     const struct dapl_request *request)
{
    struct ibv_sge scratch[DAPL_VERBS_MAX_SEGMENTS];
    struct ibv_recv_wr wr, *refused;
    describe_receive(&wr, dto, request, scratch);
    int result;
    do
        result = ibv_post_srq_recv(queue->verbs, &wr, &refused);
    while (unlikely(result) && pad_receive(&wr, result));
    if (likely(!result))
        return 0;
    const int error = dapl_verbs_errno(result);
    dapl_verbs_check(queue->pd->device, "ibv_post_srq_recv", error);
    return error;
}

DAPL_INLINE void set_target(struct ibv_send_wr *wr, enum ibv_wr_opcode opcode,
                            const struct dapl_request *request)
{
    wr->opcode = opcode;
    wr->wr.rdma.remote_addr = request->remote_address;
    wr->wr.rdma.rkey = request->remote_key;
}

/* Sets only what the opcode uses: clearing all 128 bytes would double the cost of a post. */
DAPL_INLINE void set_operation(struct ibv_send_wr *wr, enum dapl_op op,
                               const struct dapl_request *request)
{
    switch (op) {
    case DAPL_OP_WRITE:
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
        wr->opcode =
            op == DAPL_OP_FETCH_ADD ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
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

DAPL_INLINE bool fits_inline(const struct dapl_qp *qp, const struct dapl_dto *dto,
                             const struct dapl_request *request)
{
    return dto->length <= (request->segment_count == 1 ? qp->max_inline : qp->max_gathered_inline);
}

DAPL_INLINE unsigned signal_for(const struct dapl_dto *dto)
{
    return dto->flags & DAPL_DTO_UNREPORTED ? 0 : IBV_SEND_SIGNALED;
}

DAPL_INLINE int fill_and_post(struct dapl_qp *qp, struct ibv_send_wr *wr, struct dapl_dto *dto,
                              const struct dapl_request *request)
{
    wr->wr_id = (uintptr_t)dto;
    wr->sg_list = (struct ibv_sge *)request->segments;
    if (request->op == DAPL_OP_WRITE) {
        wr->wr.rdma.remote_addr = request->remote_address;
        wr->wr.rdma.rkey = request->remote_key;
    }
    return post_send(qp, wr, request);
}

DAPL_INLINE int post_prepared(struct dapl_qp *qp, struct dapl_verbs_prepared *prepared,
                              struct dapl_dto *dto, const struct dapl_request *request)
{
    const bool is_inline = fits_inline(qp, dto, request);
    if (request->segment_count == 1) {
        struct ibv_send_wr *single = prepared->single[signal_for(dto) != 0];
        return likely(is_inline) ? fill_and_post(qp, &single[true], dto, request)
                                 : fill_and_post(qp, &single[false], dto, request);
    }
    prepared->gathered.num_sge = request->segment_count;
    prepared->gathered.send_flags = signal_for(dto) | IBV_SEND_INLINE;
    if (unlikely(!is_inline))
        prepared->gathered.send_flags = signal_for(dto);
    return fill_and_post(qp, &prepared->gathered, dto, request);
}

/* False if earlier reads are still using the send queue's extra entries. */
static bool take_extras(struct dapl_qp *qp, const struct dapl_dto *dto, uint32_t count)
{
    if (!qp->extra_users && !(qp->extra_users = dapl_calloc(qp->extra_count, sizeof(uint64_t))))
        return false;
    if (qp->extra_users[(qp->next_extra + count - 1) % qp->extra_count] > dto->queue->head)
        return false;
    for (; count > 0; count--) {
        qp->extra_users[qp->next_extra] = dto->end;
        qp->next_extra = (qp->next_extra + 1) % qp->extra_count;
    }
    return true;
}

/* One read for each segment. All are signalled, so that the shadow can count them off. */
static DAPL_NOINLINE int post_split_read(struct dapl_qp *qp, struct dapl_dto *dto,
                                         const struct ibv_send_wr *whole)
{
    const int count = whole->num_sge;
    if (!qp->extra_count) {
        dapl_error("%s: an RDMA read has %d segments, and the adapter's limit is %d",
                   qp->ep->ia->name, count, qp->max_read_segments);
        return EINVAL;
    }
    if (!take_extras(qp, dto, count - 1))
        return ENOMEM;
    dto->flags |= DAPL_DTO_SPLIT;
    dto->parts_left = (uint16_t)count;
    dto->parts_status = DAT_DTO_SUCCESS;

    struct ibv_send_wr parts[DAPL_VERBS_MAX_SEGMENTS];
    uint64_t source = whole->wr.rdma.remote_addr;
    for (int i = 0; i < count; source += whole->sg_list[i++].length)
        parts[i] = (struct ibv_send_wr){
            .wr_id = whole->wr_id,
            .next = i + 1 < count ? &parts[i + 1] : NULL,
            .sg_list = &whole->sg_list[i],
            .num_sge = 1,
            .opcode = IBV_WR_RDMA_READ,
            .send_flags = IBV_SEND_SIGNALED | (i == 0 ? whole->send_flags : 0),
            .wr.rdma = {source, whole->wr.rdma.rkey},
        };
    const int error = post_send(qp, parts, NULL);
    if (!error || error == ENOTCONN || qp->refused.request == parts)
        return error;
    /* Some parts are on their way, so it cannot be taken back. */
    dapl_ep_signal(qp->ep, DAPL_SIGNAL_FAILED);
    return 0;
}

/* iWARP's drivers take a read's sink from the first segment, whatever the count. */
static DAPL_NOINLINE int post_empty(struct dapl_qp *qp, struct ibv_send_wr *wr)
{
    const bool is_read = wr->opcode == IBV_WR_RDMA_READ;
    wr->send_flags &= ~IBV_SEND_INLINE;
    wr->num_sge = is_read && qp->pd->device->is_iwarp;
    if ((is_read || wr->opcode == IBV_WR_RDMA_WRITE) && wr->wr.rdma.rkey == 0)
        wr->wr.rdma.rkey = EMPTY_KEY;
    return post_send(qp, wr, NULL);
}

int dapl_tp_post_request(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    enum dapl_op op = request->op;
    if ((op == DAPL_OP_SEND || op == DAPL_OP_WRITE) && !request->flags && request->segment_count &&
        !request->has_empty_segments)
        return post_prepared(qp, op == DAPL_OP_SEND ? &qp->send : &qp->write, dto, request);
    /* Where a write completes before it arrives, only a read shows that all before it has. */
    if (op == DAPL_OP_MARKER) {
        op = qp->ep->ia->can.local_completions && !qp->cannot_read ? DAPL_OP_READ : DAPL_OP_WRITE;
        qp->has_sent_marker = true;
    }
    const bool fetches =
        op == DAPL_OP_READ || op == DAPL_OP_FETCH_ADD || op == DAPL_OP_COMPARE_SWAP;
    if (fetches && unlikely(qp->cannot_read))
        return EOPNOTSUPP;
    /* Inline data is copied now, but a fenced request may carry what a read has yet to fetch. */
    const bool may_inline = !fetches && !fence_for(request->flags);

    struct ibv_sge scratch[DAPL_VERBS_MAX_SEGMENTS];
    struct ibv_send_wr wr;
    wr.wr_id = (uintptr_t)dto;
    wr.next = NULL;
    wr.send_flags =
        signal_for(dto) | (may_inline && fits_inline(qp, dto, request) ? IBV_SEND_INLINE : 0) |
        (!fetches && op != DAPL_OP_WRITE && (request->flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG)
             ? IBV_SEND_SOLICITED
             : 0) |
        (op == DAPL_OP_SEND_DATAGRAM ? 0 : fence_for(request->flags));
    set_segments(request, scratch, &wr.sg_list, &wr.num_sge);
    set_operation(&wr, op, request);
    if (unlikely(wr.num_sge == 0))
        return post_empty(qp, &wr);
    if (op == DAPL_OP_READ && unlikely(wr.num_sge > qp->max_read_segments))
        return post_split_read(qp, dto, &wr);
    return post_send(qp, &wr, request);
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
    if (!error)
        return 0;
    if (dapl_verbs_errno(error) != EOPNOTSUPP)
        return refusal(qp, "ibv_bind_mw", error);
    dapl_error("%s: ibv_bind_mw refused a window of %" PRIu32 " bytes; the limit of mlx5 is 2 GiB",
               qp->ep->ia->name, bind->range.segment_length);
    return EOPNOTSUPP;
}
