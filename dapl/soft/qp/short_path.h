/*
 * The short path: a send or write of one segment and no flags, which fits one slot of shared
 * memory, on a steady QP. It takes the steps of requester.c and responder.c that apply to such a
 * request, and leaves anything else to them, untouched. It has the EP's lock.
 */
#ifndef DAPL_SOFT_SHORT_PATH_H
#define DAPL_SOFT_SHORT_PATH_H

#include "dapl/soft/qp/direct.h"
#include "dapl/soft/qp/requester.h"
#include "dapl/soft/qp/responder.h"

/* The QP is steady, and the ring the better way. The key has to be the known one. */
DAPL_INLINE bool soft_short_post(struct dapl_qp *qp, enum soft_form form, DAT_LMR_TRIPLET segment,
                                 const struct soft_request *request)
{
    struct soft_shm *shm = qp->shm;
    const uint32_t size = segment.segment_length;
    const struct soft_frame frame = {.type = form,
                                     .size = size,
                                     .ack = qp->in.executed,
                                     .total = size,
                                     .address = request->address,
                                     .key = request->key};
    struct soft_claim claim;
    if (unlikely(!soft_shm_fits_short_form(shm, &frame) ||
                 !soft_key_is_known(&qp->source_key, segment.lmr_context, segment.virtual_address,
                                    size) ||
                 !soft_shm_claim(shm, form, &frame, &claim)))
        return false;
    const uint32_t outstanding = qp->out.next - qp->out.acked;
    const bool in_dialogue = outstanding < SOFT_UNACKNOWLEDGED_MAX && qp->polled;
    claim.lead |= (outstanding >= SOFT_STREAM_DEPTH ? SOFT_IN_STREAM : 0) |
                  soft_fetch_hint(size, in_dialogue);
    /* Programs set a flag in the last byte just before they post: a wide load of it would stall. */
    if (size <= SOFT_SHORT_INLINE_MAX)
        soft_copy_in_order(claim.bytes, soft_pointer(segment.virtual_address), size);
    else
        memcpy(claim.bytes, soft_pointer(segment.virtual_address), size);
    soft_publish(&claim);
    soft_requester_count_sent(&qp->out, form, 0);
    qp->in.ack_sent = frame.ack;
    qp->counters.short_path++;
    qp->idle_polls = 0;
    soft_shm_fetch_lines(shm, size, in_dialogue);
    soft_shm_notify(shm, SOFT_WAKE_FOR_WORK);
    return true;
}

/* The same for a write to a peer that is not polling, through a view. It is complete at once. */
DAPL_INLINE bool soft_short_store(struct dapl_qp *qp, DAT_LMR_TRIPLET segment, uint64_t address,
                                  uint32_t key)
{
    struct soft_requester *out = &qp->out;
    /* A peer that is not listed has to be woken first, to be able to tell us that it polls. */
    if (!qp->shm->views || out->done != out->next || segment.segment_length - 1 >= SOFT_CHUNK_MAX ||
        !(soft_shm_peer_attention(qp->shm) & SOFT_LISTED) ||
        !soft_key_is_known(&qp->source_key, segment.lmr_context, segment.virtual_address,
                           segment.segment_length) ||
        !soft_view_write(qp->shm, key, address, soft_pointer(segment.virtual_address),
                         segment.segment_length))
        return false;
    out->done = out->acked = ++out->next;
    out->skew++;
    qp->counters.stored++;
    soft_qp_note_traffic(qp);
    return true;
}

/* Makes the key that the message needs the known one. */
DAPL_INLINE void soft_short_learn_key(struct dapl_qp *qp, struct soft_message message)
{
    struct soft_responder *in = &qp->in;
    if (message.form == SOFT_SHORT_WRITE) {
        soft_key_learn(&qp->keys, &qp->target_key, message.key, message.address, message.size,
                       DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
    } else if (!qp->srq && in->taken != in->posted) {
        const DAT_LMR_TRIPLET *segment = &in->receives[in->taken & in->mask].first;
        soft_key_learn(&qp->keys, &qp->sink_key, segment->lmr_context, segment->virtual_address,
                       message.size, DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
    }
}

/* Takes the acknowledgement that it carries, and counts it as carried out. */
DAPL_INLINE bool soft_short_count(struct dapl_qp *qp, const struct soft_message *message,
                                  struct soft_work_list *ready)
{
    struct soft_shm *shm = qp->shm;
    if (message->ack_step &&
        !soft_requester_take_ack(qp, shm->ack_taken + message->ack_step, ready))
        return false;
    soft_shm_consume(shm, message);
    qp->in.executed++;
    return true;
}

/*
 * `ready` is the list of the CQ that is being polled, if that is the QP's only one; or NULL. The
 * copy comes as late as it can, since the compiler has to load everything again after it.
 */
DAPL_INLINE bool soft_short_take(struct dapl_qp *qp, struct soft_message message,
                                 struct soft_work_list *ready)
{
    if (unlikely(!message.size))
        return false;
    if (message.form == SOFT_SHORT_WRITE) {
        if (unlikely(
                !soft_key_is_known(&qp->target_key, message.key, message.address, message.size) ||
                !soft_short_count(qp, &message, ready)))
            return false;
        soft_copy_in_order(soft_pointer(message.address), message.bytes, message.size);
        soft_shm_give_back_lines(qp->shm, &message);
        return true;
    }

    struct soft_responder *in = &qp->in;
    struct soft_work *receive = &in->receives[in->taken & in->mask];
    const DAT_LMR_TRIPLET *segment = &receive->first;
    if (unlikely(message.form != SOFT_SHORT_SEND || qp->srq || in->taken == in->posted ||
                 message.size > segment->segment_length ||
                 !soft_key_is_known(&qp->sink_key, segment->lmr_context, segment->virtual_address,
                                    message.size) ||
                 !soft_short_count(qp, &message, ready)))
        return false;
    receive->received = message.size;
    in->taken++;
    if (ready)
        soft_work_append(ready, receive);
    soft_copy_in_order(soft_pointer(segment->virtual_address), message.bytes, message.size);
    soft_shm_give_back_lines(qp->shm, &message);
    if (!ready)
        soft_qp_complete(qp, qp->receive_cq, receive);
    return true;
}

#endif
