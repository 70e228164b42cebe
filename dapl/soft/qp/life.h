/* A QP's life, as the connection manager sees it. These have the IA's lock alone. */
#ifndef DAPL_SOFT_LIFE_H
#define DAPL_SOFT_LIFE_H

#include "dapl/soft/qp/qp.h"

/* Lends it the link until dapl_tp_qp_error, which sets the link's goodbye. */
void soft_qp_attach(struct dapl_qp *qp, struct soft_link *link);
/* From here on the QP watches the link's socket. `flags` are those of the peer's greeting. */
void soft_qp_start(struct dapl_qp *qp, struct soft_qp_owner *owner, uint8_t flags);
/* Tells the peer that no more requests will come. */
void soft_qp_finish(struct dapl_qp *qp);

#endif
