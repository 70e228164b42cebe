/* Our own requests: turns them into frames or direct copies, and completes them. Has the EP's lock.
 */
#ifndef DAPL_SOFT_REQUESTER_H
#define DAPL_SOFT_REQUESTER_H

#include "dapl/soft/qp/qp.h"

/* After a send has found no receive, so many more ask first. */
enum { SOFT_CAUTIOUS_SENDS = 32 };

/* Moves the next request on. Returns what that cost, or 0 if it could do nothing. */
uint32_t soft_requester_step(struct dapl_qp *qp);

/* What the peer says of them. */
void soft_requester_resume(struct dapl_qp *qp, uint32_t receives);
void soft_requester_refused(struct dapl_qp *qp, uint32_t number, uint32_t status);
/* Where a response goes, or NULL if none is due; and that all of it is there. */
struct soft_span *soft_requester_response_sink(struct dapl_qp *qp);
void soft_requester_answered(struct dapl_qp *qp);
/* Completes the oldest with this status, and breaks the connection. */
void soft_requester_fail(struct dapl_qp *qp, DAT_DTO_COMPLETION_STATUS status);

/* None of them waits for a response. The list is closed only once. */
DAPL_INLINE void soft_requester_append_acknowledged(struct soft_requester *out,
                                                    struct soft_work_list *ready)
{
    struct soft_request *requests = out->requests;
    struct soft_work **end = ready->end;
    const uint32_t acked = out->acked, mask = out->mask;
    for (uint32_t done = out->done; done != acked; done++) {
        *end = &requests[done & mask].work;
        end = &(*end)->next;
    }
    *end = NULL;
    ready->end = end;
    out->done = acked;
}

/* `ready` is the request CQ's list, if the caller knows that it may add to that; or NULL. */
DAPL_INLINE void soft_requester_complete_acknowledged(struct dapl_qp *qp,
                                                      struct soft_work_list *ready)
{
    struct soft_requester *out = &qp->out;
    uint32_t done = out->done;
    if (ready && likely(!out->reads)) {
        soft_requester_append_acknowledged(out, ready);
        return;
    }
    for (const uint32_t acked = out->acked; done != acked; done++) {
        struct soft_request *request = soft_request_at(qp, done);
        if (unlikely(soft_wants_response(request->type)))
            break;
        if (ready)
            soft_work_append(ready, &request->work);
        else
            soft_qp_complete(qp, qp->request_cq, &request->work);
    }
    out->done = done;
}

/* False if the peer acknowledges what we have not sent. */
DAPL_INLINE bool soft_requester_take_ack(struct dapl_qp *qp, uint32_t ack,
                                         struct soft_work_list *ready)
{
    struct soft_requester *out = &qp->out;
    const uint32_t more = ack + out->skew - out->acked;
    if ((int32_t)more <= 0)
        return true;
    if (unlikely(more > out->next - out->acked))
        return false;
    out->acked += more;
    soft_requester_complete_acknowledged(qp, ready);
    return true;
}

/* The last frame of the next request has gone. */
DAPL_INLINE void soft_requester_count_sent(struct soft_requester *out, uint8_t type, uint8_t flags)
{
    out->next++;
    out->reads += soft_wants_response(type);
    out->receives_used += soft_takes_receive(type, flags);
}

#endif
