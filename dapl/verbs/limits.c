/* What an adapter advertises. Programs hand these figures back, so each must be one that works. */
#include "dapl/verbs/objects.h"

/* As in ibv_device_attr.vendor_id, where some drivers put a PCI id and others an IEEE one. */
enum { INTEL = 0x8086, MELLANOX = 0x02c9, MELLANOX_PCI = 0x15b3, SOFT_ROCE = 0xffffff };

static enum ibv_mtu choose_mtu(enum ibv_mtu active, int64_t cap)
{
    enum ibv_mtu mtu = active;
    while (cap != DAPL_AUTOMATIC && mtu > IBV_MTU_256 && (128 << mtu) > cap)
        mtu--;
    return mtu;
}

/*
 * Whether a flush tells the requests that succeeded unreported from the rest. That shows only when
 * a connection fails, so no trial can find it. InfiniBand requires it. bnxt_re, irdma and cxgb4
 * flush from the last reported one, so on any adapter that is not known, all are reported.
 */
static bool flushes_exactly(const struct dapl_device *device)
{
    const uint32_t vendor = device->attr.vendor_id;
    return !device->is_iwarp &&
           (device->port_attr.link_layer == IBV_LINK_LAYER_INFINIBAND || vendor == MELLANOX ||
            vendor == MELLANOX_PCI || vendor == SOFT_ROCE);
}

/* Where reads are split, it leaves room for their further parts. */
static int advertised_depth(const struct dapl_device *device, int segments)
{
    const int depth = device->found.depth - DAPL_VERBS_SPARE_REQUESTS;
    return dapl_verbs_splits_reads(device)
               ? DAPL_MAX(depth - DAPL_VERBS_MOST_EXTRAS, depth / segments)
               : depth;
}

void dapl_verbs_derive_limits(struct dapl_ia *ia)
{
    struct dapl_device *device = ia->device;
    const struct ibv_device_attr *has = &device->attr;
    const struct dapl_verbs_trial *found = &device->found;
    const bool is_iwarp = device->is_iwarp;
    const int segments = found->segments;
    const int64_t cap = ia->settings.max_work_requests == DAPL_AUTOMATIC
                            ? INT32_MAX
                            : ia->settings.max_work_requests;
    /* Connection messages carry a read depth in one byte, where librdmacm reserves 255. */
    const int reads_in = DAPL_MIN(has->max_qp_rd_atom, UINT8_MAX - 1);
    const int reads_out = DAPL_MIN(has->max_qp_init_rd_atom, UINT8_MAX - 1);

    device->mtu = choose_mtu(device->port_attr.active_mtu, ia->settings.ib_mtu);
    /*
     * Before rdma-core 44, irdma sends an inline request's first segment alone and reports success,
     * which a trial with no peer cannot show. Its RoCE side is known by its vendor.
     */
    device->gathers_inline = !is_iwarp && has->vendor_id != INTEL;

    struct dapl_abilities *can = &ia->can;
    can->mtu = 128u << device->mtu;
    can->max_srq_segments = DAPL_MIN(has->max_srq_sge, DAPL_VERBS_MAX_SEGMENTS);
    can->atomics = has->atomic_cap != IBV_ATOMIC_NONE;
    can->immediate_data = !is_iwarp;
    can->reads_need_remote_write = is_iwarp;
    can->pz_windows = found->pz_windows;
    can->ep_windows = found->ep_windows;
    /* A queue with few segments may be deeper than the advertised one, which has them all. */
    can->max_depth = (int)DAPL_MIN(has->max_qp_wr - DAPL_VERBS_SPARE_REQUESTS, cap);
    can->end_overtakes_acks = !is_iwarp;
    can->no_half_close = can->local_completions = is_iwarp;
    can->skips_completions = flushes_exactly(device);

    DAT_IA_ATTR *attr = &ia->attr;
    attr->hardware_version_major = has->hw_ver;
    attr->max_eps = attr->max_ep_per_srq = has->max_qp;
    attr->max_dto_per_ep = (int)DAPL_MIN(advertised_depth(device, segments), cap);
    attr->max_rdma_read_per_ep_in = reads_in;
    attr->max_rdma_read_per_ep_out = reads_out;
    attr->max_rdma_read_in = attr->max_rdma_read_out = DAPL_MAX(has->max_res_rd_atom, reads_in);
    attr->max_rdma_read_per_ep_in_guaranteed = attr->max_rdma_read_per_ep_out_guaranteed = DAT_TRUE;
    attr->max_evds = has->max_cq;
    attr->max_evd_qlen = has->max_cqe;
    attr->max_iov_segments_per_dto = attr->max_iov_segments_per_rdma_write = segments;
    attr->max_iov_segments_per_rdma_read =
        dapl_verbs_splits_reads(device) ? segments : DAPL_MIN(has->max_sge_rd, segments);
    attr->max_lmrs = has->max_mr;
    attr->max_lmr_block_size = (DAT_SEG_LENGTH)DAPL_MIN(has->max_mr_size, UINT32_MAX);
    attr->max_lmr_virtual_address = attr->max_rmr_target_address = UINTPTR_MAX;
    attr->max_pzs = has->max_pd;
    attr->max_message_size = attr->max_rdma_size = device->port_attr.max_msg_sz;
    /* mlx4 does not count its windows, which share a table with the regions. */
    if (can->pz_windows || can->ep_windows)
        attr->max_rmrs = has->max_mw > 0 ? has->max_mw : has->max_mr;
    if (found->has_srqs) {
        attr->max_srqs = has->max_srq;
        attr->max_recv_per_srq = DAPL_MIN(has->max_srq_wr - 1, has->max_cqe / 2);
    }
}
