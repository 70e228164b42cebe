#include "dapl/soft/qp/adapter.h"

#include <errno.h>

#include "dapl/soft/qp/progress.h"
#include "dapl/soft/qp/yield.h"
#include "dapl/util/inject.h"

enum { OBJECTS_MAX = 1 << 20, DEPTH_MAX = 65536, EVD_LENGTH_MAX = 1 << 22 };

#define TRANSFER_MAX (UINT32_C(1) << 31)
/* About what it costs to go to sleep and be woken through the progress thread. */
#define WAIT_SPIN (50 * DAPL_USEC)

static void advertise(struct dapl_ia *ia)
{
    ia->attr = (DAT_IA_ATTR){
        .adapter_name = "soft",
        .vendor_name = "dapl-ng",
        .firmware_version_major = SOFT_VERSION,
        .max_eps = OBJECTS_MAX,
        .max_dto_per_ep = DEPTH_MAX - 1,
        .max_rdma_read_per_ep_in = SOFT_READS_MAX,
        .max_rdma_read_per_ep_out = SOFT_READS_MAX,
        .max_evds = OBJECTS_MAX,
        .max_evd_qlen = EVD_LENGTH_MAX,
        .max_iov_segments_per_dto = SOFT_SEGMENTS_MAX,
        .max_lmrs = SOFT_REGIONS_MAX / 2,
        .max_lmr_block_size = UINT32_MAX,
        .max_lmr_virtual_address = UINTPTR_MAX,
        .max_pzs = OBJECTS_MAX,
        .max_message_size = TRANSFER_MAX,
        .max_rdma_size = TRANSFER_MAX,
        .max_rmrs = SOFT_REGIONS_MAX / 2,
        .max_rmr_target_address = UINTPTR_MAX,
        .max_srqs = OBJECTS_MAX,
        .max_ep_per_srq = OBJECTS_MAX,
        .max_recv_per_srq = DEPTH_MAX,
        .max_iov_segments_per_rdma_read = SOFT_SEGMENTS_MAX,
        .max_iov_segments_per_rdma_write = SOFT_SEGMENTS_MAX,
        .max_rdma_read_in = OBJECTS_MAX * SOFT_READS_MAX,
        .max_rdma_read_out = OBJECTS_MAX * SOFT_READS_MAX,
    };
    ia->can = (struct dapl_abilities){
        .max_connect_data = DAPL_PRIVATE_DATA_MAX,
        .max_accept_data = DAPL_PRIVATE_DATA_MAX,
        .max_reject_data = DAPL_PRIVATE_DATA_MAX,
        .max_srq_segments = SOFT_SEGMENTS_MAX,
        .mtu = SOFT_DATAGRAM_MAX,
        .atomics = true,
        .immediate_data = true,
        .datagrams = true,
        .pz_windows = true,
        .ep_windows = true,
        .wait_spin = WAIT_SPIN,
        .note_empty_polls = soft_note_empty_polls,
    };
}

bool soft_adapter_open(struct dapl_ia *ia)
{
    struct dapl_device *device = ia->device = dapl_calloc(1, sizeof(*device));
    if (!device)
        return false;
    device->ia = ia;
    for (int i = 0; i < SOFT_QP_GROUPS; i++)
        dapl_list_init(&device->groups[i]);
    advertise(ia);
    if (soft_keys_open(device) && soft_progress_open(device))
        return true;
    const int error = errno;
    soft_adapter_close(ia);
    errno = error;
    return false;
}

void soft_adapter_close(struct dapl_ia *ia)
{
    soft_progress_close(ia->device);
    soft_keys_close(ia->device);
    free(ia->device);
    ia->device = NULL;
}
