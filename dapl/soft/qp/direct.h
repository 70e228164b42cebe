/*
 * Transfers that the initiator makes by itself, with cross-memory attach: to a peer that is not
 * polling, and large ones to any. Anything out of the ordinary is left to frames, so that the
 * target alone judges faults. All with the EP's lock.
 */
#ifndef DAPL_SOFT_DIRECT_H
#define DAPL_SOFT_DIRECT_H

#include "dapl/soft/link/cross_memory.h"
#include "dapl/soft/qp/qp.h"

/* Whether a transfer of this length had better be made this way now. */
DAPL_INLINE bool soft_direct_is_better(const struct dapl_qp *qp, uint32_t length)
{
    return (length > qp->ring_max || !(soft_shm_peer_attention(qp->shm) & SOFT_POLLED)) &&
           qp->shm->has_cross_memory;
}

enum soft_direct { SOFT_DIRECT_REFUSED, SOFT_DIRECT_NO_RECEIVE, SOFT_DIRECT_MOVED };

/* Moves the request's next part, as `copy`. All earlier requests have completed. */
enum soft_direct soft_direct_move(struct dapl_qp *qp, const struct soft_request *request,
                                  struct soft_cross_copy *copy);
/* Once the frame that tells of the copy is in the ring: whether the peer is sure to find it. */
bool soft_direct_is_certain(const struct dapl_qp *qp, const struct soft_cross_copy *copy);
/* Makes the half of a copy that the peer has on offer. Returns how many bytes that was. */
uint32_t soft_direct_help(struct dapl_qp *qp);

#endif
