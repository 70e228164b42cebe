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

struct dapl_device {
    struct dapl_ia *ia;
    struct ibv_context *context; /* this IA's alone, so that its async events are too */
    struct ibv_device_attr attr;
    struct ibv_port_attr port_attr;
    uint8_t port;
    uint16_t pkey_index;
    enum ibv_mtu mtu; /* the port's, capped by DAPL_IB_MTU */
    uint32_t max_inline;
    struct dapl_watch async_watch;
    /* Optional: sees each async event first, and returns true if it was about the CM's own QP. */
    bool (*claim_event)(struct dapl_ia *ia, const struct ibv_async_event *event);
};

struct dapl_pd {
    struct dapl_ia *ia;
    struct ibv_pd *verbs;
    unsigned holders; /* besides its PZ; each lets go by calling dapl_tp_pd_destroy */
};

struct dapl_qp {
    /* Work requests for one segment and no flags, filled in advance. The EP's lock guards them. */
    struct ibv_send_wr inline_send, send;
    struct ibv_recv_wr receive;
    union {
        struct ibv_send_wr *request;
        struct ibv_recv_wr *receive;
    } refused;

    struct ibv_qp *verbs; /* in INIT until the CM connects it; a datagram QP is in RTS */
    uint32_t max_inline;
    bool cannot_read; /* the peer serves no reads or atomics, so one would never start */
    bool stopped, last_wqe_reached;
    const struct dapl_ep_view *ep;
};

/*
 * Opens a port, checks that it is usable, and fills ia->device, ia->attr, the transport's part of
 * ia->can and the device's named attributes. The CM sets ia->address, the private data limits,
 * can.datagrams and DAT_IB_GID. Fails as dapl_cm_open does.
 */
DAT_RETURN dapl_verbs_open(struct dapl_ia *ia, const char *device_name, int port);
void dapl_verbs_close(struct dapl_ia *ia);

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
