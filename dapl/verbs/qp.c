/* Queue pairs and shared receive queues: making them, and moving them between states. */
#include <errno.h>

#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

static struct ibv_qp *create(const struct dapl_ep_view *ep, uint32_t *max_inline)
{
    struct dapl_device *device = ep->ia->device;
    for (uint32_t wanted = device->max_inline;; wanted = wanted > 32 ? wanted / 2 : 0) {
        struct ibv_qp_init_attr attr = {
            .qp_context = (void *)ep,
            .qp_type = ep->datagram ? IBV_QPT_UD : IBV_QPT_RC,
            .send_cq = ep->request_cq->verbs,
            .recv_cq = ep->receive_cq->verbs,
            .srq = ep->srq ? ep->srq->verbs : NULL,
            .cap =
                {
                    .max_send_wr = ep->request_depth + DAPL_VERBS_SPARE_REQUESTS,
                    .max_send_sge = ep->request_segments,
                    .max_recv_wr = ep->srq ? 0 : DAPL_MAX(ep->receive_depth, 1),
                    .max_recv_sge = ep->srq ? 0 : ep->receive_segments,
                    .max_inline_data = wanted,
                },
        };
        struct ibv_qp *qp = DAPL_TRY(NULL, ibv_create_qp, ep->pd->verbs, &attr);
        *max_inline = wanted;
        /* A device shows its limit on inline data only by refusing more. */
        if (qp || errno != EINVAL || wanted == 0)
            return qp;
    }
}

static int modify(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    return DAPL_TRY(ENOMEM, ibv_modify_qp, qp, attr, IBV_QP_STATE | mask);
}

static int initialise(const struct dapl_ep_view *ep, struct ibv_qp *qp)
{
    const struct dapl_ia *ia = ep->ia;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = ia->device->pkey_index,
        .port_num = ia->device->port,
        .qkey = DAPL_VERBS_QKEY,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                           (ia->can.atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0),
    };
    int error = modify(qp, &attr,
                       IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                           (ep->datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
    if (!error && ep->datagram)
        error = modify(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, 0);
    if (!error && ep->datagram)
        error = modify(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_SQ_PSN);
    return error;
}

DAT_RETURN dapl_tp_qp_create(const struct dapl_ep_view *ep, struct dapl_qp **result)
{
    struct dapl_qp *qp = dapl_calloc(1, sizeof(*qp));
    if (!qp)
        return DAPL_NO_MEMORY;
    qp->ep = ep;
    qp->receive.num_sge = 1;
    qp->inline_send = qp->send =
        (struct ibv_send_wr){.num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    qp->inline_send.send_flags |= IBV_SEND_INLINE;
    qp->verbs = create(ep, &qp->max_inline);
    if (qp->verbs && (errno = initialise(ep, qp->verbs)) == 0 &&
        (!ep->srq || dapl_verbs_cq_enrol(ep, qp->verbs->qp_num))) {
        *result = qp;
        return DAT_SUCCESS;
    }
    const DAT_RETURN status = dapl_verbs_shortage(ep->ia, "a queue pair", DAT_RESOURCE_TEP);
    if (qp->verbs)
        ibv_destroy_qp(qp->verbs);
    free(qp);
    return status;
}

int dapl_verbs_connect(const struct dapl_ep_view *ep, const struct dapl_verbs_path *path)
{
    const struct dapl_settings *settings = &ep->ia->settings;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = path->ah,
        .path_mtu = path->mtu,
        .dest_qp_num = path->remote_qpn,
        .rq_psn = path->remote_psn,
        .sq_psn = path->local_psn,
        .max_dest_rd_atomic = path->reads_in,
        .max_rd_atomic = path->reads_out,
        .min_rnr_timer = (uint8_t)settings->rnr_timer,
        .rnr_retry = (uint8_t)settings->rnr_retry,
        .retry_cnt = (uint8_t)settings->ack_retry,
        .timeout =
            settings->ack_timer == DAPL_AUTOMATIC ? path->ack_timer : (uint8_t)settings->ack_timer,
    };
    if (settings->ib_sl != DAPL_AUTOMATIC)
        attr.ah_attr.sl = (uint8_t)settings->ib_sl;
    ep->qp->cannot_read = path->reads_out == 0;

    int error = modify(ep->qp->verbs, &attr,
                       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    attr.qp_state = IBV_QPS_RTS;
    if (!error)
        error = modify(ep->qp->verbs, &attr,
                       IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC);
    return error;
}

void dapl_tp_qp_error(struct dapl_qp *qp)
{
    const bool was_connected = qp->verbs->state != IBV_QPS_INIT;
    const int error =
        ibv_modify_qp(qp->verbs, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    qp->stopped = true;
    qp->last_wqe_reached |= error || !was_connected;
}

bool dapl_tp_qp_is_quiet(const struct dapl_qp *qp)
{
    return !qp->ep->srq || qp->last_wqe_reached;
}

void dapl_tp_qp_destroy(struct dapl_qp *qp)
{
    if (qp->ep->srq)
        dapl_verbs_cq_retire(qp->ep->receive_cq, qp->verbs->qp_num);
    /* On a removed device this fails, and the QP lives on with no EP. */
    qp->verbs->qp_context = NULL;
    ibv_destroy_qp(qp->verbs);
    free(qp);
}

DAT_RETURN dapl_tp_srq_create(struct dapl_pd *pd, struct dapl_srq *srq, struct dapl_lock *srq_lock,
                              int depth, int max_segments, struct dapl_shared_queue **result)
{
    (void)srq_lock;
    struct dapl_shared_queue *queue = dapl_calloc(1, sizeof(*queue));
    if (!queue)
        return DAPL_NO_MEMORY;
    struct ibv_srq_init_attr attr = {.srq_context = srq,
                                     .attr = {.max_wr = depth, .max_sge = max_segments}};
    queue->ia = pd->ia;
    queue->verbs = DAPL_TRY(NULL, ibv_create_srq, pd->verbs, &attr);
    if (queue->verbs) {
        *result = queue;
        return DAT_SUCCESS;
    }
    const DAT_RETURN status =
        dapl_verbs_shortage(pd->ia, "a shared receive queue", DAT_RESOURCE_SRQ);
    free(queue);
    return status;
}

void dapl_tp_srq_destroy(struct dapl_shared_queue *queue)
{
    ibv_destroy_srq(queue->verbs);
    free(queue);
}

DAT_RETURN dapl_tp_srq_resize(struct dapl_shared_queue *queue, int depth)
{
    struct ibv_srq_attr attr;
    if (ibv_query_srq(queue->verbs, &attr) == 0 && attr.max_wr >= (uint32_t)depth)
        return DAT_SUCCESS;
    if (!(queue->ia->device->attr.device_cap_flags & IBV_DEVICE_SRQ_RESIZE))
        return DAPL_UNSUPPORTED;
    attr.max_wr = depth;
    errno = DAPL_TRY(ENOMEM, ibv_modify_srq, queue->verbs, &attr, IBV_SRQ_MAX_WR);
    return errno ? dapl_verbs_shortage(queue->ia, "a larger shared receive queue", DAT_RESOURCE_SRQ)
                 : DAT_SUCCESS;
}

DAT_RETURN dapl_tp_srq_arm(struct dapl_shared_queue *queue, int low_watermark)
{
    struct ibv_srq_attr attr = {.srq_limit = low_watermark};
    const int error = DAPL_TRY(ENOMEM, ibv_modify_srq, queue->verbs, &attr, IBV_SRQ_LIMIT);
    if (error == EOPNOTSUPP)
        return DAPL_UNSUPPORTED;
    return error ? DAPL_NO_DEVICE_RESOURCE : DAT_SUCCESS;
}
