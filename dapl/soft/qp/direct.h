/*
 * Transfers that the initiator makes by itself, with cross-memory attach: to a peer that is not
 * polling, and large ones to any. Anything out of the ordinary is left to frames, so that the
 * target alone judges faults. All with the EP's lock.
 */
#ifndef DAPL_SOFT_DIRECT_H
#define DAPL_SOFT_DIRECT_H

#include "dapl/soft/link/view.h"
#include "dapl/soft/qp/qp.h"

/* Whether a request had better be carried out this way now. */
DAPL_INLINE bool soft_direct_is_better(const struct dapl_qp *qp, uint8_t type, uint32_t length)
{
    const bool is_quicker = length > qp->ring_max && (!qp->speeds.uses_ring || type == SOFT_READ);
    return unlikely(is_quicker || !(soft_shm_peer_attention(qp->shm) & SOFT_POLLED)) &&
           qp->shm->has_cross_memory;
}

/*
 * For a long transfer to a peer that polls, either way can be twice as fast as the other: it
 * depends on the processors, and on where the two run. So both are timed. Call the first before
 * each step of a request that is longer than ring_max, and the second once it has gone.
 */
void soft_direct_choose(struct dapl_qp *qp, const struct soft_request *request);
void soft_direct_note_time(struct dapl_qp *qp, bool used_ring, uint32_t length);

enum soft_direct {
    SOFT_DIRECT_REFUSED,
    SOFT_DIRECT_NO_RECEIVE,
    SOFT_DIRECT_MOVED,
    SOFT_DIRECT_LEFT_LAST_BYTE, /* which is to follow in a frame */
};

/* Moves the request's next part, as `copy`. All earlier requests have completed. */
enum soft_direct soft_direct_move(struct dapl_qp *qp, const struct soft_request *request,
                                  struct soft_cross_copy *copy);
/* Once the frame that tells of the copy is in the ring: whether the peer is sure to find it. */
bool soft_direct_is_certain(const struct dapl_qp *qp, const struct soft_cross_copy *copy);
/* Makes the half of a copy that the peer has on offer. Returns how many bytes that was. */
uint32_t soft_direct_help(struct dapl_qp *qp);

#endif
