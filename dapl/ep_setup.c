/* What the consumer chooses about an endpoint: checking it, and dat_ep_modify. */
#include <string.h>

#include "dapl/core.h"
#include "dapl/util/inject.h"

enum { DEFAULT_DEPTH = 16, DEFAULT_SEGMENTS = 4, DEFAULT_READS = 4 };

DAT_EP_ATTR dapl_ep_default_attr(const struct dapl_ia *ia)
{
    const DAT_IA_ATTR *most = &ia->attr;
    const DAT_COUNT depth = DAPL_MIN(DEFAULT_DEPTH, most->max_dto_per_ep);
    const DAT_COUNT segments = DAPL_MIN(DEFAULT_SEGMENTS, most->max_iov_segments_per_dto);
    return (DAT_EP_ATTR){
        .service_type = DAT_SERVICE_TYPE_RC,
        .max_message_size = most->max_message_size,
        .max_rdma_size = most->max_rdma_size,
        .max_recv_dtos = depth,
        .max_request_dtos = depth,
        .max_recv_iov = segments,
        .max_request_iov = segments,
        .max_rdma_read_in = DAPL_MIN(DEFAULT_READS, most->max_rdma_read_per_ep_in),
        .max_rdma_read_out = DAPL_MIN(DEFAULT_READS, most->max_rdma_read_per_ep_out),
        .srq_soft_hw = DAT_HW_DEFAULT,
        .max_rdma_read_iov = DAPL_MIN(segments, most->max_iov_segments_per_rdma_read),
        .max_rdma_write_iov = DAPL_MIN(segments, most->max_iov_segments_per_rdma_write),
    };
}

static bool within(DAT_COUNT value, DAT_COUNT most)
{
    return value >= 0 && value <= most;
}

static bool is_datagram(const DAT_EP_ATTR *attr)
{
    return (int)attr->service_type == DAT_IB_SERVICE_TYPE_UD;
}

static DAT_RETURN check_attr(const struct dapl_ia *ia, const DAT_EP_ATTR *attr)
{
    const DAT_IA_ATTR *most = &ia->attr;
    if (attr->service_type != DAT_SERVICE_TYPE_RC && !is_datagram(attr))
        return DAPL_BAD_ARGUMENT(6);
    if (is_datagram(attr) && !ia->can.datagrams)
        return DAPL_UNSUPPORTED;
    const bool fits =
        within(attr->max_recv_dtos, most->max_dto_per_ep) &&
        within(attr->max_request_dtos, most->max_dto_per_ep) &&
        within(attr->max_recv_iov, most->max_iov_segments_per_dto) &&
        within(attr->max_request_iov, most->max_iov_segments_per_dto) &&
        within(attr->max_rdma_read_in, most->max_rdma_read_per_ep_in) &&
        within(attr->max_rdma_read_out, most->max_rdma_read_per_ep_out) &&
        (!is_datagram(attr) || attr->max_message_size <= ia->can.mtu) &&
        !((attr->recv_completion_flags | attr->request_completion_flags) & ~DAPL_COMPLETION_FLAGS);
    return fits ? DAT_SUCCESS : DAPL_BAD_ARGUMENT(6);
}

/* Programs leave many fields at 0, so those that merely size a queue are taken as a minimum. */
static void round_up(const struct dapl_ia *ia, bool shares, DAT_EP_ATTR *attr)
{
    const DAT_COUNT rdma_segments = DAPL_MAX(attr->max_rdma_read_iov, attr->max_rdma_write_iov);
    if (rdma_segments > attr->max_request_iov && rdma_segments <= ia->attr.max_iov_segments_per_dto)
        attr->max_request_iov = rdma_segments;
    attr->max_request_iov = DAPL_MAX(attr->max_request_iov, 1);
    attr->max_recv_iov = DAPL_MAX(attr->max_recv_iov, 1);
    attr->max_rdma_read_in = DAPL_MAX(attr->max_rdma_read_in, ia->attr.max_rdma_read_per_ep_in > 0);
    attr->max_rdma_read_out =
        DAPL_MAX(attr->max_rdma_read_out, ia->attr.max_rdma_read_per_ep_out > 0);
    if (attr->srq_soft_hw <= 0 || !shares)
        attr->srq_soft_hw = DAT_WATERMARK_INFINITE;
    /* No named attribute means anything here, and the lists are the consumer's memory. */
    attr->ep_transport_specific_count = attr->ep_provider_specific_count = 0;
    attr->ep_transport_specific = attr->ep_provider_specific = NULL;
}

static DAT_RETURN find_dto_evd(struct dapl_ia *ia, DAT_EVD_HANDLE handle, DAT_EVD_FLAGS streams,
                               DAT_RETURN if_bad, struct dapl_evd **evd)
{
    if (handle) {
        *evd = dapl_evd_for(ia, handle, streams);
        return *evd ? DAT_SUCCESS : if_bad;
    }
    if (!ia->discard_evd) {
        const DAT_RETURN status = dapl_evd_new(ia, 1, DAT_EVD_DTO_FLAG, &ia->discard_evd);
        if (status != DAT_SUCCESS)
            return status;
        ia->discard_evd->discards = true;
    }
    *evd = ia->discard_evd;
    return DAT_SUCCESS;
}

DAT_RETURN dapl_ep_check_setup(struct dapl_ia *ia, const DAT_EP_PARAM *wanted,
                               struct dapl_ep_setup *setup)
{
    *setup = (struct dapl_ep_setup){
        .pz = dapl_object_in(ia, wanted->pz_handle, DAPL_KIND_PZ),
        .connect_evd = dapl_evd_for(ia, wanted->connect_evd_handle, DAT_EVD_CONNECTION_FLAG),
        .attr = wanted->ep_attr,
    };
    const struct dapl_srq *srq = dapl_object_in(ia, wanted->srq_handle, DAPL_KIND_SRQ);
    if (wanted->pz_handle && !setup->pz)
        return DAPL_BAD_HANDLE(PZ);
    if (wanted->connect_evd_handle && !setup->connect_evd)
        return DAPL_BAD_HANDLE(EVD_CONN);
    if (wanted->srq_handle && !srq)
        return DAPL_BAD_HANDLE(SRQ);
    if (srq && srq->pz != setup->pz)
        return DAPL_BAD_ARGUMENT(2);
    if (srq)
        setup->attr.max_recv_dtos = setup->attr.max_recv_iov = 0;

    DAT_RETURN status = check_attr(ia, &setup->attr);
    if (status == DAT_SUCCESS)
        status = find_dto_evd(ia, wanted->recv_evd_handle, DAT_EVD_DTO_FLAG,
                              DAPL_BAD_HANDLE(EVD_RECV), &setup->receive_evd);
    if (status == DAT_SUCCESS)
        status =
            find_dto_evd(ia, wanted->request_evd_handle, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG,
                         DAPL_BAD_HANDLE(EVD_REQUEST), &setup->request_evd);
    round_up(ia, srq != NULL, &setup->attr);
    return status;
}

void dapl_ep_adopt_setup(struct dapl_ep *ep, const struct dapl_ep_setup *setup)
{
    dapl_lock(&ep->object.lock);
    ep->pz = setup->pz;
    ep->receive_evd = setup->receive_evd;
    ep->request_evd = setup->request_evd;
    ep->connect_evd = setup->connect_evd;
    ep->attr = setup->attr;
    ep->datagram = is_datagram(&setup->attr);
    dapl_unlock(&ep->object.lock);
}

#define FIELD(bit, member)                                                                         \
    {                                                                                              \
        DAT_EP_FIELD_##bit, offsetof(DAT_EP_PARAM, member), sizeof(((DAT_EP_PARAM *)0)->member)    \
    }
#define ATTR(bit, member) FIELD(EP_ATTR_##bit, ep_attr.member)

static const struct {
    DAT_EP_PARAM_MASK bit;
    size_t offset, size;
} changeable[] = {
    FIELD(PZ_HANDLE, pz_handle),
    FIELD(RECV_EVD_HANDLE, recv_evd_handle),
    FIELD(REQUEST_EVD_HANDLE, request_evd_handle),
    FIELD(CONNECT_EVD_HANDLE, connect_evd_handle),
    ATTR(SERVICE_TYPE, service_type),
    ATTR(MAX_MESSAGE_SIZE, max_message_size),
    ATTR(MAX_RDMA_SIZE, max_rdma_size),
    ATTR(QOS, qos),
    ATTR(RECV_COMPLETION_FLAGS, recv_completion_flags),
    ATTR(REQUEST_COMPLETION_FLAGS, request_completion_flags),
    ATTR(MAX_RECV_DTOS, max_recv_dtos),
    ATTR(MAX_REQUEST_DTOS, max_request_dtos),
    ATTR(MAX_RECV_IOV, max_recv_iov),
    ATTR(MAX_REQUEST_IOV, max_request_iov),
    ATTR(MAX_RDMA_READ_IN, max_rdma_read_in),
    ATTR(MAX_RDMA_READ_OUT, max_rdma_read_out),
    ATTR(SRQ_SOFT_HW, srq_soft_hw),
    ATTR(MAX_RDMA_READ_IOV, max_rdma_read_iov),
    ATTR(MAX_RDMA_WRITE_IOV, max_rdma_write_iov),
};

static DAT_RETURN check_change(struct dapl_ep *ep, const struct dapl_ep_setup *setup)
{
    const uint64_t receives = dapl_queue_outstanding(&ep->receives);
    const bool may_change_type = ep->state == DAPL_EP_UNCONNECTED && !receives;
    if (setup->pz != ep->pz && ep->state != DAPL_EP_UNCONNECTED && ep->state != DAPL_EP_TENTATIVE)
        return dapl_ep_state_error(ep->state);
    if (is_datagram(&setup->attr) != ep->datagram && !may_change_type)
        return dapl_ep_state_error(ep->state);
    /* A datagram EP's QP is at work from the start, and a new one would have another number. */
    if (ep->datagram &&
        (receives || dapl_queue_outstanding(&ep->requests) || !dapl_list_is_empty(&ep->ud_peers)))
        return DAPL_BAD_STATE(EP_NOTREADY);
    if (receives > (uint64_t)setup->attr.max_recv_dtos ||
        (receives && setup->attr.recv_completion_flags != ep->attr.recv_completion_flags))
        return DAPL_BAD_STATE(EP_NOTREADY);
    return DAT_SUCCESS;
}

/* An EP's queues, so that new ones can be tried in their place. */
struct queues {
    struct dapl_queue requests, receives;
    DAT_LMR_TRIPLET *early_segments;
};

static DAT_RETURN copy_receives(const struct dapl_ep *ep, const DAT_EP_ATTR *attr,
                                struct queues *into)
{
    if (dapl_queue_outstanding(&ep->receives) == 0)
        return DAT_SUCCESS;
    into->early_segments =
        dapl_calloc((into->receives.mask + 1) * attr->max_recv_iov, sizeof(DAT_LMR_TRIPLET));
    if (!into->early_segments)
        return DAPL_NO_MEMORY;

    for (uint64_t i = ep->receives.head; i < ep->receives.tail; i++) {
        const struct dapl_dto *old = &ep->receives.slots[i & ep->receives.mask];
        const struct dapl_request held = dapl_ep_held_receive(ep, old);
        if (held.segment_count > attr->max_recv_iov)
            return DAPL_BAD_STATE(EP_NOTREADY);
        const struct dapl_dto *new = dapl_queue_stage(&into->receives, DAPL_OP_RECEIVE, old->cookie,
                                                      old->length, old->flags);
        memcpy(&into->early_segments[new->index * attr->max_recv_iov], held.segments,
               held.segment_count * sizeof(DAT_LMR_TRIPLET));
        into->receives.tail++;
    }
    return DAT_SUCCESS;
}

static void exchange(struct dapl_ep *ep, struct dapl_ep_setup *setup, struct queues *queues)
{
    dapl_ep_drop_qp(ep);
    dapl_ep_detach(ep);
    const struct dapl_ep_setup old_setup = {ep->pz, ep->receive_evd, ep->request_evd,
                                            ep->connect_evd, ep->attr};
    dapl_ep_adopt_setup(ep, setup);
    *setup = old_setup;

    dapl_lock(&ep->object.lock);
    const struct queues old_queues = {ep->requests, ep->receives, ep->early_segments};
    ep->requests = queues->requests;
    ep->receives = queues->receives;
    ep->early_segments = queues->early_segments;
    *queues = old_queues;
    dapl_unlock(&ep->object.lock);
    dapl_ep_attach(ep);
}

static DAT_RETURN rebuild(struct dapl_ep *ep, struct dapl_ep_setup *setup)
{
    struct queues spare = {0};
    if (!dapl_ep_make_queues(ep, &setup->attr, &spare.requests, &spare.receives))
        return DAPL_NO_MEMORY;
    DAT_RETURN status = copy_receives(ep, &setup->attr, &spare);
    if (status == DAT_SUCCESS) {
        exchange(ep, setup, &spare);
        status = ep->pz ? dapl_ep_ensure_qp(ep) : DAT_SUCCESS;
        /* The old QP is gone, but whatever needs one next makes it. */
        if (status != DAT_SUCCESS)
            exchange(ep, setup, &spare);
    }
    free(spare.requests.slots);
    free(spare.receives.slots);
    free(spare.early_segments);
    return status;
}

DAT_RETURN dapl_ep_modify(DAT_EP_HANDLE handle, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM *param)
{
    struct dapl_ep *ep = dapl_object_enter(handle, DAPL_KIND_EP);
    if (!ep)
        return DAPL_BAD_HANDLE(EP);
    struct dapl_ia *ia = ep->object.ia;
    if (!param)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(3));

    DAT_EP_PARAM wanted;
    dapl_ep_describe(ep, &wanted);
    DAT_EP_PARAM_MASK fixed = mask & ~DAT_EP_FIELD_EP_ATTR_ALL;
    for (size_t i = 0; i < DAPL_COUNT_OF(changeable); i++) {
        if (mask & changeable[i].bit)
            memcpy((char *)&wanted + changeable[i].offset,
                   (const char *)param + changeable[i].offset, changeable[i].size);
        fixed &= ~changeable[i].bit;
    }
    if (fixed)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(2));
    if (ep->state > DAPL_EP_TENTATIVE)
        return dapl_ia_leave(ia, dapl_ep_state_error(ep->state));

    struct dapl_ep_setup setup;
    DAT_RETURN status = dapl_ep_check_setup(ia, &wanted, &setup);
    if (status == DAT_SUCCESS)
        status = check_change(ep, &setup);
    if (status == DAT_SUCCESS)
        status = rebuild(ep, &setup);
    if (status == DAT_SUCCESS && (mask & DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW)) {
        ep->soft_watermark = ep->attr.srq_soft_hw;
        dapl_watermark_rewatch(ep);
    }
    return dapl_ia_leave(ia, status);
}
