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

enum { SOFT_SLOTS_AHEAD = 6 }; /* fetched, so that a stream's stores do not wait for their lines */

DAPL_INLINE bool soft_short_post(struct dapl_qp *qp, enum soft_form form,
                                 const struct dapl_request *request)
{
    struct soft_shm *shm = qp->shm;
    const DAT_LMR_TRIPLET *segment = request->segments;
    const uint32_t size = segment->segment_length;
    const struct soft_frame frame = {.type = form,
                                     .size = size,
                                     .ack = qp->in.executed,
                                     .total = size,
                                     .address = request->remote_address,
                                     .key = request->remote_key};
    if (unlikely(!qp->steady || soft_direct_is_better(qp, form, size) ||
                 !soft_shm_fits_short_form(shm, &frame) ||
                 !soft_key_allows(&qp->keys, &qp->source_key, segment->lmr_context,
                                  segment->virtual_address, size, DAT_MEM_PRIV_LOCAL_READ_FLAG)))
        return false;
    uint8_t *bytes = soft_shm_claim(shm, form, size);
    if (unlikely(!bytes))
        return false;
    soft_copy(bytes, soft_pointer(segment->virtual_address), size);
    soft_shm_publish(shm, form, &frame);
    soft_shm_notify(shm, SOFT_WAKE_FOR_WORK);
    dapl_prefetch_to_write(&shm->mine->slots[(shm->slots_put + SOFT_SLOTS_AHEAD) % SOFT_SLOTS]);
    soft_requester_count_sent(&qp->out, form, 0);
    qp->in.ack_sent = frame.ack;
    qp->counters.short_path++;
    soft_qp_note_traffic(qp);
    return true;
}

DAPL_INLINE bool soft_short_place(struct dapl_qp *qp, struct soft_shm *shm,
                                  const struct soft_message *message, uint64_t address,
                                  struct soft_work_list *ready)
{
    if (message->ack != shm->ack_taken && !soft_requester_take_ack(qp, message->ack, ready))
        return false;
    soft_shm_consume(shm, message);
    qp->in.executed++;
    soft_copy_in_order(soft_pointer(address), message->bytes, message->size);
    return true;
}

/* `ready` is the list of the CQ that is being polled, if that is the QP's only one; or NULL. */
DAPL_INLINE bool soft_short_take(struct dapl_qp *qp, struct soft_shm *shm,
                                 const struct soft_message *message, struct soft_work_list *ready)
{
    if (unlikely(!message->size))
        return false;
    if (message->form == SOFT_SHORT_WRITE)
        return soft_key_allows(&qp->keys, &qp->target_key, message->key, message->address,
                               message->size, DAT_MEM_PRIV_REMOTE_WRITE_FLAG) &&
               soft_short_place(qp, shm, message, message->address, ready);

    struct soft_responder *in = &qp->in;
    struct soft_work *receive = &in->receives[in->taken & in->mask];
    const DAT_LMR_TRIPLET *segment = &receive->first;
    if (unlikely(message->form != SOFT_SHORT_SEND || qp->srq || in->taken == in->posted ||
                 message->size > segment->segment_length ||
                 !soft_key_allows(&qp->keys, &qp->sink_key, segment->lmr_context,
                                  segment->virtual_address, message->size,
                                  DAT_MEM_PRIV_LOCAL_WRITE_FLAG) ||
                 !soft_short_place(qp, shm, message, segment->virtual_address, ready)))
        return false;
    receive->length = message->size;
    in->taken++;
    if (ready)
        soft_work_append(ready, receive);
    else
        soft_qp_complete(qp, qp->receive_cq, receive);
    return true;
}

#endif
