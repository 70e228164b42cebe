/* A QP's posted receives, whether its own or an SRQ's. The EP's lock guards them. */
#ifndef DAPL_SOFT_RECEIVES_H
#define DAPL_SOFT_RECEIVES_H

#include "dapl/soft/qp/qp.h"

/* How many the peer can count on. Of an SRQ's, one is set aside for it. */
uint32_t soft_receives_ready(struct dapl_qp *qp);
/* The oldest, or NULL. */
struct soft_work *soft_receive_take(struct dapl_qp *qp);
/* Lets a peer with cross-memory attach see where they are, so that it can fill them by itself. */
void soft_receives_show(struct dapl_qp *qp);

#endif
