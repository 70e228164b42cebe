/* The consumer's calls to connect, accept and disconnect. */
#ifndef DAPL_EP_CONNECTION_CONNECT_H
#define DAPL_EP_CONNECTION_CONNECT_H

#include "dapl/ep/ep.h"

/* Needs the IA's lock and no other. On success the request's connection is the EP's. */
DAT_RETURN dapl_ep_accept(struct dapl_ep *ep, const struct dapl_cm_request *request,
                          DAT_CONN_QUAL qualifier, struct dapl_private_data data);

#endif
