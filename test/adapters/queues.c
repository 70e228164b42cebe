/* Making, changing and destroying queue pairs and shared receive queues. */
#include "test/adapters/model.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { SOFT_ROCE_INLINE = 512, SIW_INLINE = 80 };

static void *refuse(int error)
{
    if (error != ERRNO_UNTOUCHED)
        errno = error ? error : EINVAL;
    return NULL;
}

static bool grant(const struct device *device, enum ibv_qp_type type, struct ibv_qp_cap *cap)
{
    const uint32_t depth = device->attr.max_qp_wr, segments = device->attr.max_sge;
    if (family->ignores_inline)
        cap->max_inline_data = 0;
    if (cap->max_send_sge > segments || cap->max_recv_sge > segments ||
        cap->max_inline_data > family->inline_size)
        return false;
    if (family->size_send_queue) /* mlx5 takes 32,768 receives whatever depth it reports */
        return cap->max_recv_wr <= 32768 && family->size_send_queue(type, cap);
    return cap->max_send_wr <= depth && cap->max_recv_wr <= depth;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    struct device *device = record_of(pd->context);
    struct ibv_qp_cap granted = attr->cap;
    if (attr->srq)
        granted.max_recv_wr = granted.max_recv_sge = 0;
    if (!grant(device, attr->qp_type, &granted))
        return refuse(family->oversize_qp_error);

    struct ibv_qp_init_attr real = *attr;
    real.cap = granted;
    if (wire_is_slow())
        real.cap.max_send_wr *= 2;
    real.cap.max_inline_data =
        MIN(granted.max_inline_data, family->fabric == IWARP ? SIW_INLINE : SOFT_ROCE_INLINE);
    const uint32_t real_inline_size = real.cap.max_inline_data;
    struct ibv_qp *verbs = REAL(ibv_create_qp)(pd, &real);
    if (!verbs)
        return NULL;

    attr->cap = granted;
    struct qp *qp = model_allocate(sizeof *qp);
    *qp = (struct qp){
        .verbs = verbs,
        .device = device,
        .sends = {.capacity = granted.max_send_wr, .segments = granted.max_send_sge, .sender = qp},
        .receives = {.capacity = granted.max_recv_wr, .segments = granted.max_recv_sge},
        .inline_size = granted.max_inline_data,
        .real_inline_size = real_inline_size,
    };
    const char *scatters = getenv("MLX5_SCATTER_TO_CQE");
    if (attr->qp_type == IBV_QPT_RC && !(scatters && strcmp(scatters, "0") == 0))
        qp->receives.scatter_to_cqe = family->scatter_to_cqe;
    LOCKED();
    record_add(verbs, 0, qp);
    if (attr->qp_type == IBV_QPT_UD)
        record_add(device, verbs->qp_num, qp);
    return verbs;
}

/* An end that is in another partition than the path's has its packets dropped. */
static int choose_path(const struct qp *qp, struct ibv_qp_attr *attr)
{
    bool leads_nowhere;
    const int error = path_to_real(qp->device, &attr->ah_attr, &leads_nowhere);
    if (family->fabric == INFINIBAND && attr->dest_qp_num == qp_number_from_cm &&
        qp->pkey_index != IPOIB_PKEY_INDEX)
        leads_nowhere = true;
    qp_number_from_cm = 0;
    if (!error && leads_nowhere) {
        path_to_nowhere(qp->device, &attr->ah_attr);
        attr->dest_qp_num = NOBODY;
    }
    return error;
}

static int translate(struct qp *qp, struct ibv_qp_attr *attr, int mask)
{
    const struct ibv_device_attr *limits = &qp->device->attr;
    if (((mask & IBV_QP_MAX_DEST_RD_ATOMIC) && attr->max_dest_rd_atomic > limits->max_qp_rd_atom) ||
        ((mask & IBV_QP_MAX_QP_RD_ATOMIC) && attr->max_rd_atomic > limits->max_qp_init_rd_atom))
        return EINVAL;
    if ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_INIT && qp->was_initialised &&
        qp->verbs->state == IBV_QPS_RESET && family->no_return_from_reset)
        return EINVAL;
    if ((mask & IBV_QP_PKEY_INDEX) && family->fabric == INFINIBAND) {
        if (attr->pkey_index > IPOIB_PKEY_INDEX)
            return EINVAL;
        qp->pkey_index = attr->pkey_index;
        attr->pkey_index = 0;
    }
    if ((mask & IBV_QP_PATH_MTU) && family->opa_path_mtu && attr->path_mtu <= (int)OPA_MTU_10240)
        attr->path_mtu = MIN(attr->path_mtu, IBV_MTU_4096);
    return mask & IBV_QP_AV ? choose_path(qp, attr) : 0;
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask)
{
    struct qp *qp = record_of(verbs);
    struct ibv_qp_attr real = *attr;
    int error = translate(qp, &real, mask);
    if (error)
        return errno = error;
    error = REAL(ibv_modify_qp)(verbs, &real, mask);
    if (error || !(mask & IBV_QP_STATE))
        return error;

    LOCKED();
    qp->was_initialised |= attr->qp_state == IBV_QPS_INIT;
    if (attr->qp_state == IBV_QPS_ERR)
        qp_fail(qp);
    if (attr->qp_state == IBV_QPS_RESET)
        qp_purge(qp);
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *verbs)
{
    struct qp *qp = record_of(verbs);
    struct ibv_qp remains = *verbs;
    {
        /* The real one goes before this can take the lock again, and its address may be reused. */
        LOCKED();
        qp->verbs = &remains;
        wire_reset(qp);
    }
    const int error = REAL(ibv_destroy_qp)(verbs);
    LOCKED();
    qp->verbs = error ? verbs : &remains;
    if (error)
        return error;
    qp_purge(qp);
    record_remove(qp->device, remains.qp_num);
    if (record_find(verbs, 0) == qp)
        record_remove(verbs, 0);
    free(qp);
    return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
    const struct device *device = record_of(pd->context);
    const struct ibv_srq_attr asked = init->attr;
    if (!family->srq_depth)
        return refuse(EOPNOTSUPP);
    if (asked.max_wr > (uint32_t)family->srq_depth ||
        asked.max_sge > (uint32_t)device->attr.max_srq_sge)
        return refuse(EINVAL);
    struct ibv_srq *verbs = REAL(ibv_create_srq)(pd, init);
    if (!verbs)
        return NULL;

    /* Both devices round the depth up to a power of two, as the drivers do. */
    const uint32_t depth = MIN(init->attr.max_wr, (uint32_t)family->srq_depth);
    const bool doubles = family->srq_reports_double && 2 * depth < (uint32_t)family->srq_depth;
    init->attr.max_wr = depth;
    struct srq *srq = model_allocate(sizeof *srq);
    *srq = (struct srq){.receives = {.capacity = depth, .segments = init->attr.max_sge},
                        .reported_depth = doubles ? 2 * depth + 1 : depth};
    LOCKED();
    record_add(verbs, 0, srq);
    return verbs;
}

int ibv_query_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr)
{
    const struct srq *srq = record_of(verbs);
    const int error = REAL(ibv_query_srq)(verbs, attr);
    attr->max_wr = srq->reported_depth;
    return error;
}

int ibv_modify_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr, int mask)
{
    const uint32_t depth = attr->max_wr;
    if ((mask & IBV_SRQ_MAX_WR) && (!family->resizes_srq || depth > (uint32_t)family->srq_depth))
        return errno = EINVAL;
    LOCKED();
    struct srq *srq = record_find(verbs, 0);
    const int error = REAL(ibv_modify_srq)(verbs, attr, mask);
    if (!error && (mask & IBV_SRQ_MAX_WR))
        srq->receives.capacity = srq->reported_depth = depth;
    return error;
}

int ibv_destroy_srq(struct ibv_srq *verbs)
{
    struct srq *srq = record_of(verbs);
    const int error = REAL(ibv_destroy_srq)(verbs);
    if (error)
        return error;
    LOCKED();
    queue_clear(&srq->receives);
    if (record_find(verbs, 0) == srq)
        record_remove(verbs, 0);
    free(srq);
    return 0;
}
