/* The verbs transport as its two connection managers see it. Every call needs the IA's lock. */
#ifndef DAPL_VERBS_VERBS_H
#define DAPL_VERBS_VERBS_H

#include <infiniband/verbs.h>

#include "dapl/cm.h"

/* Every datagram QP's. Without the top bit, it needs no privilege. */
enum { DAPL_VERBS_QKEY = 0x0da91a61 };

#define DAPL_VERBS_ACCESS_CURE                                                                     \
    "give this user access to /dev/infiniband: install rdma-core for its udev rules, or in a "     \
    "container pass the devices in"

/* What a device turned out to do, as against what it reports. */
struct dapl_verbs_trial {
    int depth; /* of both queues of a QP that has the most segments */
    int segments;
    uint32_t max_inline;
    bool resizes_cqs, has_srqs, pz_windows, ep_windows;
};

enum { DAPL_VERBS_MAX_POSTPONED = 16 };

struct dapl_device {
    struct dapl_ia *ia;          /* NULL once that is closed, while held QPs keep the device */
    struct ibv_context *context; /* this IA's alone, so that its async events are too */
    struct ibv_device_attr attr;
    struct ibv_port_attr port_attr;
    uint8_t port;
    uint16_t pkey_index;
    enum ibv_mtu mtu; /* the port's, capped by DAPL_IB_MTU */
    bool is_iwarp;
    /*
     * Optional: sees each async event that is not about an object of the transport's, and returns
     * true if it has dealt with it. The CM's own QPs and CQs must have a NULL context, and an event
     * may come after the CM has destroyed its object.
     */
    bool (*claim_event)(struct dapl_ia *ia, const struct ibv_async_event *event);

    /* The rest is the transport's own. */
    struct dapl_verbs_trial found;
    bool is_siw;
    struct ibv_cq *siw_spacer;
    bool gathers_inline;        /* an inline request may have several segments */
    int users;                  /* the IA, and each QP that is not stuck */
    struct dapl_list stuck_qps; /* that the driver would not destroy */
    bool omits_last_wqe;        /* that event has not come, so nobody waits for it */
    struct dapl_watch async_watch;
    struct ibv_async_event postponed[DAPL_VERBS_MAX_POSTPONED];
    int postponed_count;
    struct dapl_task postponed_task;
    struct dapl_timer port_timer; /* runs while the port is down */
    uint64_t retry_time;          /* the longest for which any of its QPs retransmits, in ns */
};

struct dapl_pd {
    struct dapl_device *device;
    struct ibv_pd *verbs;
    unsigned holders; /* besides its PZ; each lets go by calling dapl_tp_pd_destroy */
};

/* A work queue's part of a device CQ. */
struct dapl_verbs_share {
    struct dapl_hw_cq *hw;
    uint32_t most;     /* the completions that it could ever have waiting */
    uint32_t overhead; /* of those, the ones that are not the consumer's operations */
    uint32_t reserved; /* those that the CQ has room for; under the EP's lock */
};

/* One operation's work requests, filled in advance. */
struct dapl_verbs_prepared {
    struct ibv_send_wr single[2][2]; /* by whether it is signalled, and whether it is inline */
    struct ibv_send_wr gathered;
};

struct dapl_qp {
    /* For posts with no flag but suppression. The EP's lock guards them. */
    struct dapl_verbs_prepared send, write;
    struct ibv_recv_wr receive;
    union {
        struct ibv_send_wr *request;
        struct ibv_recv_wr *receive;
    } refused;
    /* The driver's, which libibverbs would look up at each post. */
    int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused);
    int (*post_recv)(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused);

    struct ibv_qp *verbs; /* in INIT until the CM connects it; a datagram QP is in RTS */
    uint32_t max_inline, max_gathered_inline;
    int max_read_segments;
    bool cannot_read; /* the peer serves no reads or atomics, so one would never start */
    bool stopped, last_wqe_reached;
    bool has_sent_marker;
    bool is_held; /* by the CM */
    /* NULL in an orphan, which has outlived its endpoint. Written under its EVDs' locks too. */
    const struct dapl_ep_view *ep;
    uint32_t number, peer_number;

    /* Optional, the CM's: called when the endpoint lets go, with its EVDs' locks too. */
    void (*on_destroy)(struct dapl_qp *qp);
    void *cm_context;

    struct dapl_pd *pd;
    struct dapl_shared_queue *srq;
    struct dapl_verbs_share requests, receives;
    /* A ring with the dapl_dto.end of the read that last used each extra work request. */
    uint64_t *extra_users;
    uint32_t extra_count, next_extra;
    struct dapl_list stuck_link;
};

/*
 * Opens a port, checks that it is usable, and fills ia->device, ia->attr, the transport's part of
 * ia->can and the device's named attributes. The CM sets ia->address, the private data limits,
 * can.datagrams and DAT_IB_GID. Fails as dapl_cm_open does.
 */
DAT_RETURN dapl_verbs_open(struct dapl_ia *ia, const char *device_name, int port);
void dapl_verbs_close(struct dapl_ia *ia);

/*
 * While the CM holds a QP, it alone changes that QP's state. If the endpoint lets go meanwhile, the
 * QP lives on as an orphan, and so does all that it needs, down to the device. Its completions and
 * events are dropped, and the release destroys it. That takes its EVDs' locks. Once the IA is
 * closed it needs no lock, but only one thread at a time may release a device's QPs.
 */
void dapl_verbs_qp_hold(struct dapl_qp *qp);
void dapl_verbs_qp_release(struct dapl_qp *qp);

/* Takes the device's waiting events now. That signals endpoints, and changes the state of none. */
void dapl_verbs_take_events(struct dapl_device *device);

/* Where an RC QP leads. Retry counts and timers come from the settings. */
struct dapl_verbs_path {
    struct ibv_ah_attr ah;
    enum ibv_mtu mtu;
    uint32_t remote_qpn, remote_psn, local_psn;
    uint8_t reads_in, reads_out; /* as negotiated */
    uint8_t ack_timer;           /* unless DAPL_ACK_TIMER is set */
};

/* INIT to RTR to RTS. Returns 0 or an errno value. */
int dapl_verbs_connect(const struct dapl_ep_view *ep, const struct dapl_verbs_path *path);

/* For the report of a datagram EP. It may block, so it has no lock. NULL on failure. */
struct dapl_ah *dapl_verbs_ah_create(const struct dapl_pd *pd, struct ibv_ah_attr *attr);

#endif
