/*
 * The address handles of datagram endpoints. On RoCE, making one can block on a neighbour look-up,
 * so the progress thread does it between handlers and without the IA's lock, which guards the rest.
 */
#ifndef OPENIB_UCM_RESOLVER_H
#define OPENIB_UCM_RESOLVER_H

#include "dapl/verbs/verbs.h"

struct ucm_resolver {
    struct dapl_ia *ia;
    struct dapl_task task;
    struct dapl_list queue; /* oldest first */
    struct dapl_map by_conn;
};

void ucm_resolver_open(struct ucm_resolver *resolver, struct dapl_ia *ia);
/* Every connection has been forgotten. */
void ucm_resolver_close(struct ucm_resolver *resolver);

/* Reports ESTABLISHED with the handle in due course; or BROKEN, perhaps at once. */
void ucm_resolver_add(struct ucm_resolver *resolver, struct dapl_conn *conn,
                      struct ibv_ah_attr path, uint32_t remote_qpn, struct dapl_private_data data);
/* Nothing more is reported of this connection, even if its handle is being made. */
void ucm_resolver_forget(struct ucm_resolver *resolver, struct dapl_conn *conn);

#endif
