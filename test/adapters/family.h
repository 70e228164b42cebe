/*
 * The rules of one family of adapters. A rule that is left out is zero, and leaves the guest's own
 * device as it is. families.c has the tables, and the other files enforce them.
 */
#ifndef TEST_ADAPTERS_FAMILY_H
#define TEST_ADAPTERS_FAMILY_H

#include <infiniband/verbs.h>
#include <stdbool.h>

enum fabric { ROCE, INFINIBAND, IWARP };
enum windows { WINDOWS_AS_REPORTED, WINDOWS_UNCOUNTED, WINDOWS_REPORTED_ONLY, NO_WINDOWS };

/* As a refusal's error: the call fails, and does not touch errno. */
enum { ERRNO_UNTOUCHED = -1 };

struct family {
    const char *name;
    enum fabric fabric;

    /* What it reports. Segments never exceed those of the device underneath. */
    uint32_t vendor;
    int depth, segments, read_segments, reads_in, reads_out, cq_entries, srq_depth, srq_segments;
    int ports, gids;
    uint32_t message_size;
    uint16_t lid; /* on Ethernet */
    unsigned window_flags;
    enum windows windows;
    bool no_atomics, no_read_pool;

    /* Making queues. */
    uint32_t inline_size;
    int oversize_qp_error;
    bool (*size_send_queue)(enum ibv_qp_type type, struct ibv_qp_cap *cap);
    int cq_entry_size, resize_cq_error;
    bool cq_is_power_of_two;
    bool resizes_srq, srq_reports_double;
    bool no_return_from_reset;

    /* Posting. */
    int too_many_segments_error;
    bool negative_post_errors, refuses_posts_once_closing;
    bool ignores_inline, inline_takes_first_segment, checks_keys_at_post;
    bool empty_receive_segment_is_2_gib, fences_only_sends, read_sink_needs_remote_write;
    uint64_t window_size;

    /* Completing. */
    bool flushes_late, keeps_completions_of_destroyed_qps, arm_waits_for_event_read;
    bool flushes_from_last_signalled, error_goes_to_oldest, flush_overflow_aborts;
    uint32_t scatter_to_cqe; /* the largest receive that reaches memory only when it is polled */

    /* Addressing and connecting. */
    bool roce_v1_gids, junk_slid, opa_path_mtu, has_virtual_functions, request_lacks_read_depth;
};

/* The one that $ADAPTER_MODEL names. */
extern const struct family *family;

#endif
