/*
 * An endpoint's peer: its address, the private data, and the CM's connection to it. A datagram
 * endpoint has one for each that it knows. The IA's lock guards it.
 */
#ifndef DAPL_EP_CONNECTION_PEER_H
#define DAPL_EP_CONNECTION_PEER_H

#include "dapl/cm.h"

/* Consumers may edit it in place and expect it aligned and zero-padded. */
struct dapl_private_copy {
    _Alignas(16) uint8_t bytes[DAPL_PRIVATE_DATA_MAX];
    int size;
};

struct dapl_peer {
    /* Set by its owner. */
    const struct dapl_ep_view *ep;
    void (*report)(struct dapl_peer *peer, const struct dapl_cm_report *report);

    struct dapl_conn *conn; /* NULL between attempts, and after the end */
    union dapl_address host;
    DAT_PORT_QUAL qualifier;
    bool we_asked;
    struct dapl_private_copy data; /* ours while connecting, then the peer's */
    struct dapl_timer retry_timer;
    uint64_t retry_pause, retry_until, deadline;
};

/* A failure changes nothing. A peer that is not listening yet is asked again for a while. */
DAT_RETURN dapl_peer_connect(struct dapl_peer *peer, const union dapl_address *host,
                             DAT_CONN_QUAL qualifier, struct dapl_private_data data,
                             uint64_t deadline);
void dapl_peer_adopt(struct dapl_peer *peer, const struct dapl_cm_request *request);
void dapl_peer_release(struct dapl_peer *peer, bool broken); /* its connection, if it has one */

bool dapl_private_data_fits(struct dapl_private_data data, int limit);
void dapl_private_data_copy(struct dapl_private_copy *copy, struct dapl_private_data data);
DAT_EVENT dapl_connection_event(DAT_EVENT_NUMBER number, DAT_EP_HANDLE ep,
                                struct dapl_private_copy *data);

#endif
