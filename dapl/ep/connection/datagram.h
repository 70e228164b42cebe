/*
 * The peers of a datagram (UD) endpoint, for which connecting only resolves an address. The
 * consumer holds each twice, as an event's context and as an address handle, and it goes when both
 * are freed, or with the EP. The IA's lock guards them.
 */
#ifndef DAPL_EP_CONNECTION_DATAGRAM_H
#define DAPL_EP_CONNECTION_DATAGRAM_H

#include "dapl/ep/ep.h"

/* These need the IA's lock and no other. */
DAT_RETURN dapl_ud_connect(struct dapl_ep *ep, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data);
DAT_RETURN dapl_ud_accept(struct dapl_ep *ep, const struct dapl_cm_request *request,
                          struct dapl_private_data data);
void dapl_ud_free_peers(struct dapl_ep *ep);

/* These take the locks that they need. */
struct dapl_ah *dapl_ud_resolve(const DAT_IB_ADDR_HANDLE *address, const struct dapl_ep *ep);
DAT_RETURN dapl_ud_free_context(DAT_EP_HANDLE ep, DAT_CONTEXT context);
DAT_RETURN dapl_ud_free_address(DAT_EP_HANDLE ep, const DAT_IB_ADDR_HANDLE *address);

#endif
