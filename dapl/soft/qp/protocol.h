/* The two halves of a connected QP's turn, each of bounded length. They have the EP's lock. */
#ifndef DAPL_SOFT_PROTOCOL_H
#define DAPL_SOFT_PROTOCOL_H

#include "dapl/soft/qp/qp.h"

/* Both return about how many bytes they moved, and set qp->unfinished if they could move more. */
uint32_t soft_protocol_receive(struct dapl_qp *qp);
uint32_t soft_protocol_transmit(struct dapl_qp *qp);

/* Whether it has something to send that waits for the peer or for room. */
static inline bool soft_protocol_has_backlog(const struct dapl_qp *qp)
{
    return qp->out.next != qp->out.posted || qp->in.response_count || qp->out.owes_finish ||
           qp->in.owes_resume || qp->in.owes_wait || qp->link->blocked;
}

#endif
