/* What an adapter advertises. Programs hand these figures back, so each must be one that works. */
#include "dapl/verbs/objects.h"

/* Shadows cost memory for every slot, and MPIs ask for as many as are advertised. */
enum { DEEPEST_QUEUE = 16384 };

static enum ibv_mtu choose_mtu(enum ibv_mtu active, int64_t cap)
{
    enum ibv_mtu mtu = active;
    while (cap != DAPL_AUTOMATIC && mtu > IBV_MTU_256 && (128 << mtu) > cap)
        mtu--;
    return mtu;
}

void dapl_verbs_derive_limits(struct dapl_ia *ia, bool is_iwarp)
{
    struct dapl_device *device = ia->device;
    const struct ibv_device_attr *has = &device->attr;
    int depth = DAPL_MIN(has->max_qp_wr - DAPL_VERBS_SPARE_REQUESTS, DEEPEST_QUEUE);
    depth = DAPL_MIN(depth, (has->max_cqe - DAPL_MARKER_SLOTS) / 2);
    if (ia->settings.max_work_requests != DAPL_AUTOMATIC)
        depth = (int)DAPL_MIN(depth, ia->settings.max_work_requests);
    const int segments = DAPL_MIN(has->max_sge, DAPL_VERBS_MAX_SEGMENTS);
    /* Connection messages carry a read depth in one byte, where librdmacm reserves 255. */
    const int reads_in = DAPL_MIN(has->max_qp_rd_atom, UINT8_MAX - 1);
    const int reads_out = DAPL_MIN(has->max_qp_init_rd_atom, UINT8_MAX - 1);

    device->mtu = choose_mtu(device->port_attr.active_mtu, ia->settings.ib_mtu);
    device->max_inline = (uint32_t)ia->settings.max_inline;

    struct dapl_abilities *can = &ia->can;
    can->mtu = 128u << device->mtu;
    can->max_srq_segments = DAPL_MIN(has->max_srq_sge, DAPL_VERBS_MAX_SEGMENTS);
    can->atomics = has->atomic_cap != IBV_ATOMIC_NONE;
    can->immediate_data = !is_iwarp;
    can->reads_need_remote_write = is_iwarp;
    can->pz_windows = has->max_mw > 0 && (has->device_cap_flags & IBV_DEVICE_MEM_WINDOW);
    can->ep_windows =
        has->max_mw > 0 &&
        (has->device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B));
    can->end_overtakes_acks = !is_iwarp;
    can->skips_completions = true;

    DAT_IA_ATTR *attr = &ia->attr;
    attr->hardware_version_major = has->hw_ver;
    attr->max_eps = attr->max_ep_per_srq = has->max_qp;
    attr->max_dto_per_ep = depth;
    attr->max_rdma_read_per_ep_in = reads_in;
    attr->max_rdma_read_per_ep_out = reads_out;
    attr->max_rdma_read_in = attr->max_rdma_read_out = DAPL_MAX(has->max_res_rd_atom, reads_in);
    attr->max_rdma_read_per_ep_in_guaranteed = attr->max_rdma_read_per_ep_out_guaranteed = DAT_TRUE;
    attr->max_evds = has->max_cq;
    attr->max_evd_qlen = has->max_cqe;
    attr->max_iov_segments_per_dto = attr->max_iov_segments_per_rdma_write = segments;
    attr->max_iov_segments_per_rdma_read =
        has->max_sge_rd > 0 ? DAPL_MIN(has->max_sge_rd, segments) : 1;
    attr->max_lmrs = has->max_mr;
    attr->max_lmr_block_size = (DAT_SEG_LENGTH)DAPL_MIN(has->max_mr_size, UINT32_MAX);
    attr->max_lmr_virtual_address = attr->max_rmr_target_address = UINTPTR_MAX;
    attr->max_pzs = has->max_pd;
    attr->max_message_size = attr->max_rdma_size = device->port_attr.max_msg_sz;
    attr->max_rmrs = can->pz_windows || can->ep_windows ? has->max_mw : 0;
    attr->max_srqs = has->max_srq;
    attr->max_recv_per_srq = DAPL_MIN(has->max_srq_wr - 1, has->max_cqe / 2);
}
