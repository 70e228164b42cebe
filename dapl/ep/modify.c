/* dat_ep_modify, which gives an endpoint new queues and a new QP, and keeps its receives. */
#include <string.h>

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/ep/completion/queues.h"
#include "dapl/ep/setup.h"
#include "dapl/util/inject.h"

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
    if (setup->pz != ep->pz && !dapl_ep_is(ep, DAPL_EP_MAY_CHANGE_PZ))
        return dapl_ep_state_error(ep->state);
    if (dapl_attr_is_datagram(&setup->attr) != ep->view.datagram && !may_change_type)
        return dapl_ep_state_error(ep->state);
    /* A datagram EP's QP is at work from the start, and a new one would have another number. */
    if (ep->view.datagram &&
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
        const struct dapl_request early = dapl_ep_early_receive(ep, old);
        if (early.segment_count > attr->max_recv_iov)
            return DAPL_BAD_STATE(EP_NOTREADY);
        const struct dapl_dto *new = dapl_queue_stage(&into->receives, DAPL_OP_RECEIVE, old->cookie,
                                                      old->length, old->flags);
        memcpy(&into->early_segments[new->index * attr->max_recv_iov], early.segments,
               early.segment_count * sizeof(DAT_LMR_TRIPLET));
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

    dapl_lock(&ep->object.lock);
    const struct queues old_queues = {ep->requests, ep->receives, ep->early_segments};
    queues->receives.arrivals = ep->receives.arrivals;
    queues->receives.arrived_bytes = ep->receives.arrived_bytes;
    ep->requests = queues->requests;
    ep->receives = queues->receives;
    ep->early_segments = queues->early_segments;
    *queues = old_queues;
    dapl_unlock(&ep->object.lock);
    dapl_ep_attach(ep, setup);
    *setup = old_setup;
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
    if (!dapl_ep_is(ep, DAPL_EP_MAY_MODIFY))
        return dapl_ia_leave(ia, dapl_ep_state_error(ep->state));

    struct dapl_ep_setup setup;
    DAT_RETURN status = dapl_ep_check_setup(ia, &wanted, &setup);
    if (status == DAT_SUCCESS)
        status = check_change(ep, &setup);
    if (status == DAT_SUCCESS)
        status = rebuild(ep, &setup);
    if (status == DAT_SUCCESS && (mask & DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW)) {
        ep->soft_watermark = ep->attr.srq_soft_hw;
        dapl_ep_watch_receives(ep);
    }
    return dapl_ia_leave(ia, status);
}
