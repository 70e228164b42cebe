/* Queue pairs: making them, moving them between states, and destroying them. */
#include <errno.h>

#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"
#include "dapl/verbs/siw.h"

/* Operations of each queue that a new QP's hardware CQs have room for. */
enum { FIRST_ROOM = 16 };

/* Always enough for one read, and for a queue full of them unless that is very deep. */
static uint32_t count_extras(const struct dapl_ep_view *ep)
{
    const struct dapl_device *device = ep->pd->device;
    if (ep->datagram || !dapl_verbs_splits_reads(device))
        return 0;
    const int for_one = ep->request_segments - 1;
    const int left = device->found.depth - ep->request_depth - DAPL_VERBS_SPARE_REQUESTS;
    const int for_all =
        DAPL_MIN(for_one * ep->request_depth, DAPL_MIN(left, DAPL_VERBS_MOST_EXTRAS));
    return DAPL_MAX(for_one, for_all);
}

/* Two queues on one EVD share a hardware CQ, which keeps the device's order. */
static bool join_hw_cqs(struct dapl_qp *qp)
{
    const struct dapl_ep_view *ep = qp->ep;
    qp->requests.overhead = DAPL_VERBS_SPARE_REQUESTS + qp->extra_count;
    qp->requests.most = ep->request_depth + qp->requests.overhead;
    qp->receives.most = ep->srq ? 0 : ep->receive_depth;

    struct dapl_hw_cq *hw = ep->srq ? dapl_verbs_srq_hw_cq(ep->srq, ep->receive_cq) : NULL;
    const bool together = !hw && ep->receive_cq == ep->request_cq;
    if (!hw)
        hw =
            dapl_verbs_choose_hw_cq(ep->receive_cq, (ep->srq ? ep->srq->depth : qp->receives.most) +
                                                        (together ? qp->requests.most : 0));
    if (!hw)
        return false;
    dapl_verbs_share_join(&qp->receives, hw);
    if (ep->srq && !dapl_verbs_srq_join(ep->srq, hw))
        return false;
    qp->srq = ep->srq;

    if (!together && !(hw = dapl_verbs_choose_hw_cq(ep->request_cq, qp->requests.most)))
        return false;
    dapl_verbs_share_join(&qp->requests, hw);
    return dapl_verbs_share_reserve(&qp->requests, qp->requests.overhead + FIRST_ROOM) &&
           dapl_verbs_share_reserve(&qp->receives, FIRST_ROOM);
}

uint32_t dapl_tp_qp_room(struct dapl_qp *qp, bool is_receive, uint32_t wanted)
{
    dapl_assert_locked(qp->ep->lock);
    struct dapl_verbs_share *share = is_receive ? &qp->receives : &qp->requests;
    if (wanted + share->overhead > share->reserved)
        dapl_verbs_share_reserve(share, 2 * wanted + share->overhead);
    return share->reserved - share->overhead;
}

/* Inline data widens every work request, and some adapters limit a queue's size in bytes. */
static bool create(struct dapl_qp *qp)
{
    const struct dapl_ep_view *ep = qp->ep;
    const struct dapl_device *device = qp->pd->device;
    if (dapl_inject_fails("ibv_create_qp"))
        return false;
    for (uint32_t wanted = device->found.max_inline;; wanted = wanted > 32 ? wanted / 2 : 0) {
        struct ibv_qp_init_attr attr = {
            .qp_context = qp,
            .qp_type = ep->datagram ? IBV_QPT_UD : IBV_QPT_RC,
            .send_cq = qp->requests.hw->verbs,
            .recv_cq = qp->receives.hw->verbs,
            .srq = ep->srq ? ep->srq->verbs : NULL,
            .cap =
                {
                    .max_send_wr = qp->requests.most,
                    .max_send_sge = ep->request_segments,
                    .max_recv_wr = ep->srq ? 0 : DAPL_MAX(ep->receive_depth, 1),
                    .max_recv_sge = ep->srq ? 0 : ep->receive_segments,
                    .max_inline_data = wanted,
                },
        };
        errno = 0;
        qp->verbs = ibv_create_qp(qp->pd->verbs, &attr);
        qp->max_inline = DAPL_MIN(wanted, attr.cap.max_inline_data);
        if (qp->verbs || wanted == 0)
            return qp->verbs != NULL;
    }
}

static int modify(const struct dapl_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    static const char *const states[] = {
        [IBV_QPS_INIT] = "INIT", [IBV_QPS_RTR] = "RTR", [IBV_QPS_RTS] = "RTS"};
    const int error = errno =
        dapl_verbs_errno(DAPL_TRY(ENOMEM, ibv_modify_qp, qp->verbs, attr, IBV_QP_STATE | mask));
    if (error)
        dapl_verbs_refused(qp->pd->device, "ibv_modify_qp", DAT_RESOURCE_TEP,
                           "to move a queue pair to %s", states[attr->qp_state]);
    return error;
}

static bool initialise(const struct dapl_qp *qp)
{
    const struct dapl_device *device = qp->pd->device;
    const bool datagram = qp->ep->datagram;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = device->pkey_index,
        .port_num = device->port,
        .qkey = DAPL_VERBS_QKEY,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                           (device->ia->can.atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0),
    };
    int error =
        modify(qp, &attr,
               IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
    if (!error && datagram)
        error = modify(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, 0);
    if (!error && datagram)
        error = modify(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_SQ_PSN);
    return !error;
}

/* Lists its one or two CQs, and counts them. */
static int list_cqs(const struct dapl_qp *qp, struct dapl_cq *cqs[2])
{
    cqs[0] = qp->requests.hw->cq;
    cqs[1] = qp->receives.hw->cq;
    return cqs[0] == cqs[1] ? 1 : 2;
}

static bool enrol(struct dapl_qp *qp)
{
    struct dapl_cq *cqs[2];
    const int count = list_cqs(qp, cqs);
    bool has_room = true;
    for (int i = 0; i < count && has_room; i++) {
        dapl_lock(cqs[i]->lock);
        has_room = dapl_map_reserve(&cqs[i]->qps);
        dapl_unlock(cqs[i]->lock);
    }
    qp->number = qp->verbs->qp_num;
    for (int i = 0; i < count && has_room; i++) {
        dapl_lock(cqs[i]->lock);
        dapl_map_put(&cqs[i]->qps, qp->number, qp);
        dapl_unlock(cqs[i]->lock);
    }
    return has_room;
}

static struct dapl_verbs_prepared prepare(enum ibv_wr_opcode opcode)
{
    struct dapl_verbs_prepared prepared = {.gathered.opcode = opcode};
    for (int is_signalled = 0; is_signalled < 2; is_signalled++)
        for (int is_inline = 0; is_inline < 2; is_inline++)
            prepared.single[is_signalled][is_inline] =
                (struct ibv_send_wr){.num_sge = 1,
                                     .opcode = opcode,
                                     .send_flags = (is_signalled ? IBV_SEND_SIGNALED : 0) |
                                                   (is_inline ? IBV_SEND_INLINE : 0)};
    return prepared;
}

static DAT_RETURN build(struct dapl_qp *qp)
{
    const struct dapl_ep_view *ep = qp->ep;
    const struct dapl_device *device = qp->pd->device;
    qp->extra_count = count_extras(ep);
    if (!join_hw_cqs(qp))
        return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEVD);
    if (!create(qp))
        return dapl_verbs_refused(
            device, "ibv_create_qp", DAT_RESOURCE_TEP,
            "a queue pair of %d requests and %d receives, of %d and %d segments (the adapter's "
            "limit is %d of %d segments, on %d endpoints)",
            ep->request_depth, ep->receive_depth, ep->request_segments, ep->receive_segments,
            ep->ia->attr.max_dto_per_ep, device->found.segments, device->attr.max_qp);
    if (!initialise(qp))
        return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEP);

    qp->max_gathered_inline = device->gathers_inline ? qp->max_inline : 0;
    qp->max_read_segments = DAPL_MAX(device->attr.max_sge_rd, 1);
    qp->post_send = device->context->ops.post_send;
    qp->post_recv = device->context->ops.post_recv;
    qp->receive.num_sge = 1;
    qp->send = prepare(IBV_WR_SEND);
    qp->write = prepare(IBV_WR_RDMA_WRITE);
    return enrol(qp) ? DAT_SUCCESS : DAPL_NO_MEMORY;
}

/* What is left once the device's QP has gone. It leaves the device's count to the caller. */
static void dispose(struct dapl_qp *qp)
{
    if (qp->srq)
        dapl_verbs_srq_leave(qp->srq, qp->receives.hw);
    dapl_verbs_share_leave(&qp->requests);
    dapl_verbs_share_leave(&qp->receives);
    dapl_tp_pd_destroy(qp->pd);
    free(qp->extra_users);
    free(qp);
}

DAT_RETURN dapl_tp_qp_create(const struct dapl_ep_view *ep, struct dapl_qp **result)
{
    struct dapl_qp *qp = dapl_calloc(1, sizeof(*qp));
    if (!qp)
        return DAPL_NO_MEMORY;
    qp->ep = ep;
    qp->pd = ep->pd;
    qp->pd->holders++;
    const DAT_RETURN status = build(qp);
    if (status == DAT_SUCCESS) {
        qp->pd->device->users++;
        *result = qp;
        return DAT_SUCCESS;
    }
    if (qp->verbs) {
        qp->verbs->qp_context = NULL;
        DAPL_VERBS_CHECK(qp->pd->device, ibv_destroy_qp, qp->verbs);
    }
    dispose(qp);
    return status;
}

int dapl_verbs_connect(const struct dapl_ep_view *ep, const struct dapl_verbs_path *path)
{
    const struct dapl_settings *settings = &ep->ia->settings;
    struct dapl_device *device = ep->ia->device;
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
    ep->qp->peer_number = path->remote_qpn;
    ep->qp->cannot_read = path->reads_out == 0;
    device->retry_time =
        DAPL_MAX(device->retry_time, dapl_verbs_retry_time(settings, attr.timeout));

    int error = modify(ep->qp, &attr,
                       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    attr.qp_state = IBV_QPS_RTS;
    if (!error)
        error = modify(ep->qp, &attr,
                       IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC);
    return error;
}

void dapl_tp_qp_describe(const struct dapl_qp *qp, struct dapl_qp_description *description)
{
    description->path = qp->ep->datagram ? "UD" : qp->pd->device->is_iwarp ? "iWARP" : "RC";
    description->number = qp->number;
    description->peer_number = qp->peer_number;
}

void dapl_tp_qp_error(struct dapl_qp *qp)
{
    qp->stopped = true;
    if (qp->is_held)
        return;
    const bool was_connected = qp->verbs->state != IBV_QPS_INIT;
    const int error =
        ibv_modify_qp(qp->verbs, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    dapl_verbs_check(qp->pd->device, "ibv_modify_qp", error);
    qp->last_wqe_reached |= error || !was_connected;
}

bool dapl_tp_qp_is_quiet(const struct dapl_qp *qp)
{
    return !qp->srq || qp->last_wqe_reached || qp->pd->device->omits_last_wqe;
}

/* If the driver refuses, the QP stays an orphan, and keeps what it uses until the device closes. */
static bool destroy(struct dapl_qp *qp)
{
    struct dapl_device *device = qp->pd->device;
    qp->verbs->qp_context = NULL;
    dapl_siw_forget(qp->verbs);
    if (DAPL_VERBS_CHECK(device, ibv_destroy_qp, qp->verbs))
        return true;
    qp->verbs->qp_context = qp;
    dapl_list_append(&device->stuck_qps, &qp->stuck_link);
    return false;
}

void dapl_verbs_drop_stuck_qps(struct dapl_device *device)
{
    dapl_list_each (struct dapl_qp, qp, &device->stuck_qps, stuck_link) {
        ibv_destroy_qp(qp->verbs);
        dispose(qp);
    }
}

void dapl_tp_qp_destroy(struct dapl_qp *qp)
{
    if (qp->on_destroy)
        qp->on_destroy(qp);
    struct dapl_device *device = qp->pd->device;
    struct dapl_cq *cqs[2];
    const bool is_gone = !qp->is_held && destroy(qp);
    for (int i = list_cqs(qp, cqs); i--;) {
        struct dapl_cq *cq = cqs[i];
        dapl_assert_locked(cq->lock);
        cq->retired_number = qp->number;
        cq->retired_ep = qp->ep;
        if (is_gone) {
            dapl_map_remove(&cq->qps, qp->number);
        } else {
            cq->orphans++;
            cq->single_polls = 0;
        }
    }
    qp->ep = NULL;
    if (!qp->is_held)
        dapl_verbs_device_put(device);
    if (is_gone)
        dispose(qp);
}

void dapl_verbs_qp_hold(struct dapl_qp *qp)
{
    qp->is_held = true;
}

/* Its last completions have to be dropped before another QP is given its number. */
static void forget_orphan(struct dapl_cq *cq, uint32_t number)
{
    dapl_evd_collect(cq->evd);
    dapl_lock(cq->lock);
    dapl_map_remove(&cq->qps, number);
    cq->orphans--;
    dapl_unlock(cq->lock);
}

void dapl_verbs_qp_release(struct dapl_qp *qp)
{
    qp->is_held = false;
    if (qp->ep)
        return;
    struct dapl_device *device = qp->pd->device;
    if (destroy(qp)) {
        struct dapl_cq *cqs[2];
        for (int i = list_cqs(qp, cqs); i--;)
            if (cqs[i]->evd)
                forget_orphan(cqs[i], qp->number);
        dispose(qp);
    }
    dapl_verbs_device_put(device);
}
