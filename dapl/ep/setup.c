#include "dapl/ep/setup.h"

#include "dapl/evd/lifecycle.h"
#include "dapl/evd/ring.h"
#include "dapl/evd/watch.h"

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

bool dapl_attr_is_datagram(const DAT_EP_ATTR *attr)
{
    return (int)attr->service_type == DAT_IB_SERVICE_TYPE_UD;
}

static DAT_RETURN check_attr(const struct dapl_ia *ia, const DAT_EP_ATTR *attr)
{
    const DAT_IA_ATTR *most = &ia->attr;
    if (attr->service_type != DAT_SERVICE_TYPE_RC && !dapl_attr_is_datagram(attr))
        return DAPL_BAD_ARGUMENT(6);
    if (dapl_attr_is_datagram(attr) && !ia->can.datagrams)
        return DAPL_UNSUPPORTED;
    if ((attr->recv_completion_flags | attr->request_completion_flags) & ~DAPL_COMPLETION_FLAGS)
        return DAPL_BAD_ARGUMENT(6);
    const int depth = DAPL_MAX(ia->can.max_depth, most->max_dto_per_ep);
#define WITHIN(field, limit) dapl_ia_allows(ia, "an endpoint's " #field, attr->field, limit)
    const bool fits = WITHIN(max_recv_dtos, depth) && WITHIN(max_request_dtos, depth) &&
                      WITHIN(max_recv_iov, most->max_iov_segments_per_dto) &&
                      WITHIN(max_request_iov, most->max_iov_segments_per_dto) &&
                      WITHIN(max_rdma_read_in, most->max_rdma_read_per_ep_in) &&
                      WITHIN(max_rdma_read_out, most->max_rdma_read_per_ep_out) &&
                      (!dapl_attr_is_datagram(attr) || WITHIN(max_message_size, ia->can.mtu));
#undef WITHIN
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
    struct dapl_srq *srq = dapl_object_in(ia, wanted->srq_handle, DAPL_KIND_SRQ);
    if (wanted->pz_handle && !setup->pz)
        return DAPL_BAD_HANDLE(PZ);
    if (wanted->connect_evd_handle && !setup->connect_evd)
        return DAPL_BAD_HANDLE(EVD_CONN);
    if (wanted->srq_handle && !srq)
        return DAPL_BAD_HANDLE(SRQ);
    if (srq && srq->pz != setup->pz)
        return DAPL_BAD_ARGUMENT(2);
    if (srq && !dapl_map_reserve(&srq->evds))
        return DAPL_NO_MEMORY;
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

static void count_as_user(struct dapl_ep *ep, int sign)
{
    const bool solicited = ep->attr.recv_completion_flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG;
    dapl_evd_account(ep->receive_evd, sign, sign * solicited,
                     sign * (int64_t)ep->attr.max_recv_dtos);
    dapl_evd_account(ep->request_evd, sign, 0,
                     sign * (int64_t)(ep->attr.max_request_dtos + DAPL_MARKER_SLOTS));
    if (ep->srq)
        dapl_srq_count_ep(ep->srq, ep->receive_evd, sign);

    ep->receive_evd->users += sign;
    ep->request_evd->users += sign;
    if (ep->connect_evd)
        ep->connect_evd->users += sign;
    if (ep->pz)
        ep->pz->users += sign;
}

/* Taking a buffer shows only as a completion, so somebody has to reap them as they come. */
void dapl_ep_watch_receives(struct dapl_ep *ep)
{
    const bool is_marked = ep->soft_watermark >= 0 || ep->hard_watermark >= 0;
    const bool is_unread = ep->receive_evd == ep->object.ia->discard_evd;
    dapl_evd_watch(ep->receive_evd, &ep->watching_receives, ep->srq && (is_marked || is_unread));
}

void dapl_ep_attach(struct dapl_ep *ep, const struct dapl_ep_setup *setup)
{
    dapl_lock(&ep->object.lock);
    ep->pz = setup->pz;
    ep->receive_evd = setup->receive_evd;
    ep->request_evd = setup->request_evd;
    ep->connect_evd = setup->connect_evd;
    ep->attr = setup->attr;
    ep->view.datagram = dapl_attr_is_datagram(&setup->attr);
    dapl_ep_update(ep);
    dapl_unlock(&ep->object.lock);
    count_as_user(ep, 1);
    dapl_ep_watch_receives(ep);
}

void dapl_ep_detach(struct dapl_ep *ep)
{
    dapl_evd_watch(ep->receive_evd, &ep->watching_receives, false);
    dapl_evd_disown(ep->receive_evd, &ep->buffers);
    count_as_user(ep, -1);
    ep->end_event = 0;
}

static DAT_EVD_HANDLE shown(struct dapl_evd *evd)
{
    return evd == evd->object.ia->discard_evd ? DAT_HANDLE_NULL : evd;
}

void dapl_ep_describe(struct dapl_ep *ep, DAT_EP_PARAM *param)
{
    struct dapl_ia *ia = ep->object.ia;
    *param = (DAT_EP_PARAM){
        .ia_handle = dapl_ia_handle(ia),
        .ep_state = dapl_ep_public_state(ep->state),
        .comm = {ia->address.any.sa_family, ep->view.datagram ? SOCK_DGRAM : SOCK_STREAM,
                 ep->view.datagram ? IPPROTO_UDP : IPPROTO_TCP},
        .local_ia_address_ptr = &ia->address.any,
        .local_port_qual = ep->local_qualifier,
        .remote_ia_address_ptr = &ep->peer.host.any,
        .remote_port_qual = ep->peer.qualifier,
        .pz_handle = ep->pz,
        .recv_evd_handle = shown(ep->receive_evd),
        .request_evd_handle = shown(ep->request_evd),
        .connect_evd_handle = ep->connect_evd,
        .srq_handle = ep->srq,
        .ep_attr = ep->attr,
    };
}
