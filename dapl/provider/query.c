#include "dapl/provider/query.h"

#include <stdio.h>
#include <string.h>

#include "dapl/base/entry.h"
#include "dapl/cm.h"
#include "dapl/evd/async.h"
#include "dapl/provider/names.h"

static void add_flag(struct dapl_ia *ia, const char *name, bool value)
{
    dapl_ia_add_attr(ia, name, "%s", value ? "TRUE" : "FALSE");
}

void dapl_ia_finish_attrs(struct dapl_ia *ia)
{
    ia->attr.ia_address_ptr = &ia->address.any;
    ia->attr.extension_supported = DAT_EXTENSION_IB;
    ia->attr.extension_version = DAT_IB_EXTENSION_VERSION;

    dapl_ia_add_attr(ia, "DAT_IB_PROVIDER_NAME", "%s", dapl_cm_name);
    dapl_ia_add_attr(ia, "DAT_IB_CONNECTIVITY_MODE", "DIRECT");
    dapl_ia_add_attr(ia, "DAT_IB_TRANSPORT_MTU", "%u", ia->can.mtu);
    add_flag(ia, "DAT_IB_RDMA_READ", ia->attr.max_rdma_read_per_ep_out > 0);
    add_flag(ia, "DAT_EXTENSION_INTERFACE", true);
    add_flag(ia, DAT_IB_ATTR_FETCH_AND_ADD, ia->can.atomics);
    add_flag(ia, DAT_IB_ATTR_CMP_AND_SWAP, ia->can.atomics);
    add_flag(ia, DAT_IB_ATTR_IMMED_DATA, ia->can.immediate_data);
    add_flag(ia, DAT_IB_ATTR_UD, ia->can.datagrams);
    add_flag(ia, DAT_IB_ATTR_COUNTERS, true);
}

static DAT_RMR_SCOPE rmr_scope(const struct dapl_abilities *can)
{
    if (can->pz_windows && can->ep_windows)
        return DAT_RMR_SCOPE_ANY;
    return can->ep_windows ? DAT_RMR_SCOPE_EP : DAT_RMR_SCOPE_PZ;
}

static void describe_provider(struct dapl_ia *ia, DAT_PROVIDER_ATTR *result)
{
    const struct dapl_provider *provider = ia->table->extension;
    const bool has_srq = ia->attr.max_srqs > 0;
#define ALL_STREAMS {DAT_TRUE, DAT_TRUE, DAT_TRUE, DAT_TRUE, DAT_TRUE, DAT_TRUE}
    DAT_PROVIDER_ATTR attr = {
        .provider_version_major = DAPL_PROVIDER_MAJOR,
        .provider_version_minor = DAPL_PROVIDER_MINOR,
        /* Upstream's libdat2 finds the dat.conf entry again by these three. */
        .dapl_version_major = provider->info.dapl_version_major,
        .dapl_version_minor = provider->info.dapl_version_minor,
        .is_thread_safe = provider->info.is_thread_safe,
        .lmr_mem_types_supported = DAT_MEM_TYPE_LMR | DAT_MEM_TYPE_SHARED_VIRTUAL,
        .iov_ownership_on_return = DAT_IOV_CONSUMER,
        .dat_qos_supported = DAT_QOS_BEST_EFFORT,
        .completion_flags_supported = DAPL_COMPLETION_FLAGS,
        .max_private_data_size = ia->can.max_connect_data,
        .ep_creator = DAT_PSP_CREATES_EP_IFASKED,
        .pz_support = DAT_PZ_UNIQUE,
        .optimal_buffer_alignment = DAT_OPTIMAL_ALIGNMENT,
        .evd_stream_merging_supported = {ALL_STREAMS, ALL_STREAMS, ALL_STREAMS, ALL_STREAMS,
                                         ALL_STREAMS, ALL_STREAMS},
        .srq_supported = has_srq,
        /* One bit in each hexadecimal digit: the low, soft and hard marks; then the two counts. */
        .srq_watermarks_supported = has_srq ? 0x111 : 0,
        .srq_info_supported = has_srq ? 0x11 : 0,
        .ep_recv_info_supported = 0x11,
        .rmr_scope_supported = rmr_scope(&ia->can),
        .rdma_write_for_rdma_read_req = ia->can.reads_need_remote_write,
        .num_provider_specific_attr = ia->named_count,
        .provider_specific_attr = ia->named,
    };
    snprintf(attr.provider_name, sizeof(attr.provider_name), "%s", ia->name);
    /* It has a const member, so it cannot be assigned. */
    memcpy(result, &attr, sizeof(attr));
}

DAT_RETURN dapl_ia_query(DAT_IA_HANDLE handle, DAT_EVD_HANDLE *async_evd, DAT_IA_ATTR_MASK ia_mask,
                         DAT_IA_ATTR *ia_attr, DAT_PROVIDER_ATTR_MASK provider_mask,
                         DAT_PROVIDER_ATTR *provider_attr)
{
    struct dapl_ia *ia = dapl_object_from(handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    if (ia_mask && !ia_attr)
        return DAPL_BAD_ARGUMENT(4);
    if (provider_mask && !provider_attr)
        return DAPL_BAD_ARGUMENT(6);
    if (async_evd)
        *async_evd = dapl_async_handle(ia);
    if (ia_mask)
        *ia_attr = ia->attr;
    if (provider_mask)
        describe_provider(ia, provider_attr);
    return DAT_SUCCESS;
}

/* No provider here fails over to another. */
DAT_RETURN dapl_ia_ha_related(DAT_IA_HANDLE handle, const DAT_NAME_PTR other, DAT_BOOLEAN *related)
{
    if (!dapl_object_from(handle, DAPL_KIND_IA))
        return DAPL_BAD_HANDLE(IA);
    if (!other || !related)
        return other ? DAPL_BAD_ARGUMENT(3) : DAPL_BAD_ARGUMENT(2);
    *related = DAT_FALSE;
    return DAT_SUCCESS;
}
