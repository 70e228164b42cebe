/* Carries out and answers the peer's requests. Nothing in them is trusted. Has the EP's lock. */
#ifndef DAPL_SOFT_RESPONDER_H
#define DAPL_SOFT_RESPONDER_H

#include "dapl/soft/qp/qp.h"

/* Sets arrival.sink for a request's frame or an ASK. False if it is deferred. */
bool soft_responder_begin(struct dapl_qp *qp, const struct soft_frame *frame);
/* All of the request's payload is in place; or a key of its place has died. */
void soft_responder_end(struct dapl_qp *qp);
void soft_responder_lose_sink(struct dapl_qp *qp);
/* Puts the next frame that we owe. Returns what that cost, or 0 if it could do nothing. */
uint32_t soft_responder_step(struct dapl_qp *qp);

/*
 * A request that finds no receive may stay in the link only while a poller is sure to come back to
 * it, and nothing that we need can be behind it. Otherwise it is dropped, with all that follow it.
 */
DAPL_INLINE bool soft_responder_may_defer(const struct dapl_qp *qp)
{
    return qp->polled && qp->out.done == qp->out.posted && qp->idle_polls < SOFT_OVERDUE;
}

enum { SOFT_UNACKNOWLEDGED_MAX = 2 };

/*
 * Every frame carries the acknowledgement, so a poller's waits a few polls for a reply to go with.
 * When none comes, the next ones do not wait; except in a stream over TCP, where each costs as much
 * as a message.
 */
DAPL_INLINE bool soft_responder_ack_is_due(struct dapl_qp *qp)
{
    enum { PROMPT_ACKS = 64, STREAM_PAUSE = 64 };
    struct soft_responder *in = &qp->in;
    const uint32_t owed = in->executed - in->ack_sent;
    if (qp->polled && !qp->shm && owed < in->head.may_owe && qp->idle_polls < STREAM_PAUSE)
        return false;
    if (!owed || (qp->polled && !in->prompt_acks && owed <= SOFT_UNACKNOWLEDGED_MAX &&
                  qp->idle_polls < SOFT_ACK_DELAY))
        return false;
    in->prompt_acks = in->prompt_acks ? in->prompt_acks - 1 : PROMPT_ACKS;
    return true;
}

#endif
