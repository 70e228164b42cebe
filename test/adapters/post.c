/* Posting work. A slot of a queue is free again only when a completion for it has been polled. */
#include "test/adapters/model.h"

#include <errno.h>
#include <string.h>

static int refusal(int error)
{
    return family->negative_post_errors ? -error : error;
}

/* The kernel moves an iWARP QP, and qp->state does not follow. */
static bool is_closing(const struct qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    const enum ibv_qp_state known = qp->verbs->state;
    const int error = REAL(ibv_query_qp)(qp->verbs, &attr, IBV_QP_STATE, &init);
    qp->verbs->state = known;
    return error || attr.qp_state > IBV_QPS_RTS;
}

static int check_room(const struct queue *queue, int segment_count)
{
    if (queue->count >= queue->capacity)
        return ENOMEM;
    if ((uint32_t)segment_count > queue->segments)
        return family->too_many_segments_error ? family->too_many_segments_error : EINVAL;
    return 0;
}

static uint64_t length_of(const struct ibv_send_wr *wr)
{
    uint64_t length = 0;
    for (int i = 0; i < wr->num_sge; i++)
        length += wr->sg_list[i].length;
    return length;
}

static bool is_atomic(const struct ibv_send_wr *wr)
{
    return wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

static bool keys_allow(const struct qp *qp, const struct ibv_send_wr *wr, unsigned access)
{
    for (int i = 0; i < wr->num_sge; i++)
        if (wr->sg_list[i].length && !key_allows(qp->verbs->pd, &wr->sg_list[i], access))
            return false;
    return true;
}

static int check_window(const struct ibv_mw_bind_info *bind)
{
    return family->window_size && bind->length > family->window_size ? EOPNOTSUPP : 0;
}

static int check_request(const struct qp *qp, const struct ibv_send_wr *wr)
{
    const bool reads = wr->opcode == IBV_WR_RDMA_READ;
    const int error = check_room(&qp->sends, wr->num_sge);
    if (error)
        return error;
    if ((reads && wr->num_sge > qp->device->attr.max_sge_rd) ||
        (is_atomic(wr) && family->no_atomics))
        return EINVAL;
    if (family->checks_keys_at_post &&
        !keys_allow(qp, wr, reads || is_atomic(wr) ? IBV_ACCESS_LOCAL_WRITE : 0))
        return EINVAL;
    if ((wr->send_flags & IBV_SEND_INLINE) && !family->ignores_inline &&
        length_of(wr) > qp->inline_size)
        return ENOMEM;
    return wr->opcode == IBV_WR_BIND_MW ? check_window(&wr->bind_mw.bind_info) : 0;
}

/* `first` is room for a segment that replaces the program's. */
static void distort(const struct qp *qp, struct ibv_send_wr *wr, struct ibv_sge *first)
{
    if ((wr->send_flags & IBV_SEND_INLINE) && family->inline_takes_first_segment) {
        *first = wr->sg_list[0];
        wr->sg_list = first;
        wr->num_sge = 1;
    }
    if (!length_of(wr) || length_of(wr) > qp->real_inline_size)
        wr->send_flags &= ~IBV_SEND_INLINE;
    if (family->fences_only_sends && wr->opcode != IBV_WR_SEND)
        wr->send_flags &= ~IBV_SEND_FENCE;
    if (family->read_sink_needs_remote_write && wr->opcode == IBV_WR_RDMA_READ &&
        !keys_allow(qp, wr, IBV_ACCESS_REMOTE_WRITE)) {
        *first = wr->sg_list[0];
        first->lkey = ~first->lkey;
        wr->sg_list = first;
    }
    if (qp->verbs->qp_type == IBV_QPT_UD && record_find(wr->wr.ud.ah, 0))
        wr->wr.ud.remote_qpn = NOBODY;
}

static int post_request(struct qp *qp, const struct ibv_send_wr *wr)
{
    int error =
        family->refuses_posts_once_closing && is_closing(qp) ? EINVAL : check_request(qp, wr);
    if (error)
        return refusal(error);
    struct work *work = work_add(&qp->sends, wr->wr_id, 0);
    work->is_signalled = wr->send_flags & IBV_SEND_SIGNALED;
    if (qp->has_failed && family->flushes_from_last_signalled && family->fabric == IWARP) {
        qp_fail(qp); /* siw would refuse it */
        return 0;
    }
    struct ibv_sge first;
    struct ibv_send_wr real = *wr, *refused;
    real.wr_id = work->number;
    real.next = NULL;
    distort(qp, &real, &first);
    wire_send(qp);
    if (wire_is_slow() && keys_allow(qp, &real, 0))
        wire_hold(qp, &real, length_of(&real));
    error = qp->device->real.post_send(qp->verbs, &real, &refused);
    /* siw has queued it, and will flush it. */
    if (error == ENOTCONN || (error == -1 && errno == ENOTCONN))
        return 0;
    if (error)
        work_drop(work);
    return error > 0 ? refusal(error) : error;
}

int model_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    LOCKED();
    int error = 0;
    for (struct qp *qp = record_find(verbs, 0); wr && !error; wr = wr->next)
        if ((error = post_request(qp, wr)))
            *refused = wr;
    return error;
}

int model_bind_mw(struct ibv_qp *verbs, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
    LOCKED();
    struct qp *qp = record_find(verbs, 0);
    int error = check_room(&qp->sends, 0);
    if (error || (error = check_window(&bind->bind_info)))
        return error;
    struct work *work = work_add(&qp->sends, bind->wr_id, 0);
    struct ibv_mw_bind real = *bind;
    real.wr_id = work->number;
    error = qp->device->real.bind_mw(verbs, mw, &real);
    if (error)
        work_drop(work);
    return error;
}

/* To the SRQ if there is one, and otherwise to the QP. */
static int post_receive(struct queue *queue, struct ibv_pd *pd, struct ibv_qp *qp,
                        struct ibv_srq *srq, const struct ibv_recv_wr *wr)
{
    const struct device *device = record_find(pd->context, 0);
    int error = check_room(queue, wr->num_sge);
    if (error)
        return refusal(error);
    struct work *work = work_add(queue, wr->wr_id, wr->num_sge);
    for (int i = 0; i < wr->num_sge; i++) {
        work->segments[i] = wr->sg_list[i];
        if (!wr->sg_list[i].length && family->empty_receive_segment_is_2_gib)
            work->segments[i].length = 1u << 31;
    }
    struct ibv_recv_wr real = {work->number, NULL, work->segments, wr->num_sge}, *refused;
    struct ibv_sge completion_entry;
    /* The device goes by the size of the message, which is known here only if the buffer is small.
     */
    if (wr->num_sge == 1 && wr->sg_list->length && wr->sg_list->length <= queue->scatter_to_cqe &&
        key_allows(pd, wr->sg_list, IBV_ACCESS_LOCAL_WRITE)) {
        work->scattered = buffer_make(pd, wr->sg_list->length);
        completion_entry = whole_of(work->scattered);
        real.sg_list = &completion_entry;
    }
    error = srq ? device->real.post_srq_recv(srq, &real, &refused)
                : device->real.post_recv(qp, &real, &refused);
    if (error)
        work_drop(work);
    return error > 0 ? refusal(error) : error;
}

int model_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    LOCKED();
    struct qp *qp = record_find(verbs, 0);
    if (family->refuses_posts_once_closing && is_closing(qp)) {
        *refused = wr;
        return refusal(EINVAL);
    }
    int error = 0;
    for (; wr && !error; wr = wr->next)
        if ((error = post_receive(&qp->receives, verbs->pd, verbs, NULL, wr)))
            *refused = wr;
    return error;
}

int model_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    LOCKED();
    int error = 0;
    for (struct srq *srq = record_find(verbs, 0); wr && !error; wr = wr->next)
        if ((error = post_receive(&srq->receives, verbs->pd, NULL, verbs, wr)))
            *refused = wr;
    return error;
}
