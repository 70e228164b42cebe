/*
 * The families. Each rule names the function that it comes from: "lib" is rdma-core's
 * providers/NAME, and the rest are in Linux 6.12's drivers/infiniband. (fw) marks a figure that
 * the driver takes from firmware, for which this is the usual value.
 */
#include "test/adapters/model.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))

/* lib mlx5_calc_send_wqe, mlx5_calc_sq_size: a ring of bytes, and RC leaves room for a bind. */
static bool size_mlx5_send_queue(enum ibv_qp_type type, struct ibv_qp_cap *cap)
{
    enum { LARGEST_ENTRY = 1024, LARGEST_RING = 2 << 20 }; /* (fw) */
    const uint32_t header = type == IBV_QPT_UD ? 64 : 192;
    const uint32_t payload =
        MAX(16 * cap->max_send_sge, cap->max_inline_data ? cap->max_inline_data + 4 : 0);
    const uint32_t entry = ROUND_UP(header + payload, 64);
    const uint64_t ring = power_of_two((uint64_t)cap->max_send_wr * entry);
    if (entry > LARGEST_ENTRY || ring > LARGEST_RING)
        return false;
    cap->max_send_wr = (uint32_t)(ring / entry);
    cap->max_inline_data = entry > header ? entry - header - 4 : 0;
    return true;
}

/* clang-format off */
#define MELLANOX                                                                                   \
    .vendor = 0x02c9,                                                                              \
    .window_flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B, /* *_ib_query_device */ \
    .read_segments = 30,                    /* *_ib_query_device */                                \
    .reads_in = 16,                         /* (fw) */                                             \
    .cq_entries = (1 << 22) - 1,            /* (fw) */                                             \
    .message_size = 1 << 30,                /* (fw) */                                             \
    .cq_is_power_of_two = true,             /* lib create_cq */                                    \
    .too_many_segments_error = ENOMEM,      /* lib *_post_send */                                  \
    .arm_waits_for_event_read = true,       /* lib *_arm_cq, *_cq_event */                         \
    .flushes_late = true                    /* *_ib_modify_qp leaves the flush to firmware */

#define MLX5                                                                                       \
    MELLANOX,                                                                                      \
    .segments = 30,                         /* mlx5_ib_query_device */                             \
    .reads_out = 16,                        /* (fw) */                                             \
    .srq_depth = 32767, .srq_segments = 31, /* (fw) */                                             \
    .inline_size = 828,                     /* lib mlx5_calc_send_wqe */                           \
    .size_send_queue = size_mlx5_send_queue,                                                       \
    .cq_entry_size = 64,                    /* lib get_cqe_size */                                 \
    .srq_reports_double = true,             /* lib mlx5_alloc_srq_buf, mlx5_ib_query_srq */        \
    .window_size = 1u << 31,                /* lib set_bind_wr */                                  \
    .scatter_to_cqe = 32                    /* lib use_scatter_to_cqe, handle_responder */

#define MLX5_ROCE                                                                                  \
    MLX5,                                                                                          \
    .gids = 255,                            /* (fw) */                                             \
    .roce_v1_gids = true,                   /* get_core_cap_flags */                               \
    .junk_slid = true                       /* lib handle_responder */

/* With rdma-core before 44. */
#define IRDMA                                                                                      \
    .no_atomics = true, .no_read_pool = true, /* irdma_query_device */                             \
    .cq_entries = (1 << 20) - 2,            /* irdma_query_device */                               \
    .message_size = (1u << 31) - 1,         /* irdma_query_port */                                 \
    .lid = 1,                               /* irdma_query_port */                                 \
    .no_return_from_reset = true,           /* irdma_modify_qp_roce, irdma_modify_qp */            \
    .inline_takes_first_segment = true,     /* lib irdma_upost_send */                             \
    .flushes_from_last_signalled = true     /* irdma_uk_cq_poll_cmpl */

#define E810                                                                                       \
    IRDMA,                                                                                         \
    .depth = 4063,                          /* IRDMA_MAX_QP_WRS */                                 \
    .segments = 13, .read_segments = 13,    /* irdma_sc_dev_init */                                \
    .inline_size = 101,                     /* irdma_validate_qp_attrs */                          \
    .reads_in = 127, .reads_out = 255       /* icrdma_init_hw */

/* The iWARP families keep siw's vendor, whose faults show through, and lack windows as it does. */
static const struct family families[] = {
    {
        "mlx4", INFINIBAND, MELLANOX,
        .depth = 16351,                         /* mlx4_ib_query_device */
        .segments = 32, .reads_out = 128,       /* (fw) */
        .srq_depth = 16383, .srq_segments = 31, /* (fw) */
        .windows = WINDOWS_UNCOUNTED,           /* mlx4_ib_query_device */
        .inline_size = 1024,                    /* lib create_qp_ex */
        .oversize_qp_error = ERRNO_UNTOUCHED,   /* lib create_qp_ex */
        .cq_entry_size = 64,                    /* lib mlx4_alloc_cq_buf, (fw) */
        .empty_receive_segment_is_2_gib = true, /* lib __set_data_seg */
    },
    {
        "mlx5", INFINIBAND, MLX5,
        .depth = 32768,                         /* (fw), as older kernels pass it on */
    },
    {
        "mlx5-vf", INFINIBAND, MLX5,
        .depth = 8192,                          /* mlx5_ib_calc_max_qp_wr */
        .has_virtual_functions = true,          /* get_core_cap_flags, rdma_check_ah_attr */
    },
    {
        "mlx5-roce", ROCE, MLX5_ROCE,
        .depth = 8192,                          /* mlx5_ib_calc_max_qp_wr */
    },
    {
        "mlx5-switchdev", ROCE, MLX5_ROCE,
        .depth = 32768,                         /* (fw), as older kernels pass it on */
        .ports = 255,                           /* mlx5_ib_vport_rep_load: a port for each vport */
    },
    {
        "hfi1", INFINIBAND,
        .vendor = 0x1175,
        .depth = 16383, .cq_entries = 0x2fffff, /* hfi1_fill_device_attr */
        .segments = 96, .read_segments = 96,    /* hfi1_fill_device_attr */
        .reads_in = 16, .reads_out = 255,       /* hfi1_fill_device_attr */
        .srq_depth = 0x1ffff, .srq_segments = 128, /* hfi1_fill_device_attr */
        .windows = NO_WINDOWS, .no_read_pool = true, /* hfi1_fill_device_attr */
        .resizes_srq = true,                    /* rvt_modify_srq */
        .ignores_inline = true,                 /* rvt_create_qp, rvt_post_one_wr */
        .checks_keys_at_post = true,            /* rvt_post_one_wr */
        .keeps_completions_of_destroyed_qps = true, /* rvt_destroy_qp */
        .opa_path_mtu = true,                   /* query_port, get_pmtu_from_attr */
    },
    {
        "bnxt_re", ROCE, /* with rdma-core before 46 */
        .vendor = 0x14e4,
        .depth = 65407,                         /* (fw) */
        .srq_depth = 65534,                     /* (fw) */
        .segments = 6, .read_segments = 6, .srq_segments = 6, /* bnxt_qplib_get_dev_attr */
        .reads_in = 126, .reads_out = 126,      /* bnxt_qplib_get_dev_attr */
        .cq_entries = (1 << 20) - 1,            /* bnxt_qplib_get_dev_attr */
        .no_read_pool = true,                   /* bnxt_re_query_device */
        .message_size = 1 << 30,                /* bnxt_re_query_port */
        .window_flags = IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B,
        .windows = WINDOWS_REPORTED_ONLY,       /* bnxt_re_query_device, lib bnxt_re_post_send */
        .inline_size = 96,                      /* lib bnxt_re_check_qp_limits */
        .oversize_qp_error = ERRNO_UNTOUCHED,   /* lib bnxt_re_create_qp */
        .cq_entry_size = 32, .cq_is_power_of_two = true, /* lib bnxt_re_create_cq */
        .resize_cq_error = -ENOSYS,             /* lib bnxt_re_resize_cq */
        .too_many_segments_error = ENOMEM,      /* lib bnxt_re_post_send */
        .flushes_late = true,                   /* lib bnxt_re_poll_term_cqe */
        .flushes_from_last_signalled = true,    /* lib bnxt_re_poll_flush_wcs */
        .error_goes_to_oldest = true,           /* lib bnxt_re_poll_err_scqe */
    },
    {
        "irdma-roce", ROCE, E810,
        .vendor = 0x8086,
        .gids = 32,                             /* irdma_query_port */
        .window_flags = IBV_DEVICE_MEM_WINDOW,  /* irdma_query_device */
    },
    {
        "irdma-e810", IWARP, E810,
        .windows = NO_WINDOWS,
        .request_lacks_read_depth = true,       /* irdma_send_cm_event */
    },
    {
        "irdma-x722", IWARP, IRDMA,
        .depth = 895,                           /* I40IW_MAX_QP_WRS */
        .segments = 3, .read_segments = 1,      /* i40iw_init_hw */
        .inline_size = 48,                      /* i40iw_init_hw */
        .reads_in = 63, .reads_out = 127,       /* i40iw_init_hw */
        .windows = NO_WINDOWS,
        .resize_cq_error = EOPNOTSUPP,          /* irdma_resize_cq */
        .request_lacks_read_depth = true,       /* irdma_send_cm_event */
    },
    {
        "cxgb4", IWARP,
        .depth = 8189, .srq_depth = 8189,       /* c4iw_alloc */
        .cq_entries = 65518,                    /* c4iw_alloc */
        .segments = 4, .read_segments = 1, .srq_segments = 4, /* c4iw_query_device */
        .reads_in = 32, .reads_out = 32,        /* c4iw_query_device */
        .no_atomics = true,                     /* c4iw_query_device */
        .window_flags = IBV_DEVICE_MEM_WINDOW, .windows = NO_WINDOWS, /* c4iw_query_device */
        .inline_size = 280,                     /* c4iw_create_qp */
        .resize_cq_error = EOPNOTSUPP,          /* c4iw_dev_ops has none */
        .negative_post_errors = true,           /* lib c4iw_post_send */
        .refuses_posts_once_closing = true,     /* lib c4iw_post_send, c4iw_modify_qp */
        .fences_only_sends = true,              /* lib c4iw_post_send */
        .read_sink_needs_remote_write = true,   /* lib build_rdma_read: the sink is an STag */
        .flushes_from_last_signalled = true,    /* c4iw_flush_sq */
        .flush_overflow_aborts = true,          /* lib t4_swcq_produce */
    },
};
/* clang-format on */

const struct family *family;

__attribute__((constructor)) static void choose_family(void)
{
    const char *name = getenv("ADAPTER_MODEL");
    for (size_t i = 0; name && i < sizeof families / sizeof *families; i++)
        if (strcmp(families[i].name, name) == 0)
            family = &families[i];
    if (family)
        return;
    fputs("ADAPTER_MODEL must be one of:", stderr);
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        fprintf(stderr, " %s", families[i].name);
    fputc('\n', stderr);
    exit(2);
}
