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

/* Fetched after a post, so that the next ones do not wait for their cache lines. */
enum { SOFT_SLOTS_AHEAD = 6, SOFT_BYTES_AHEAD = 1024 };

DAPL_INLINE bool soft_short_post(struct dapl_qp *qp, enum soft_form form,
                                 const DAT_LMR_TRIPLET *segment, uint64_t address, uint32_t key)
{
    struct soft_shm *shm = qp->shm;
    const uint32_t size = segment->segment_length;
    const struct soft_frame frame = {.type = form,
                                     .size = size,
                                     .ack = qp->in.executed,
                                     .total = size,
                                     .address = address,
                                     .key = key};
    if (unlikely(!qp->steady || soft_direct_is_better(qp, form, size) ||
                 !soft_shm_fits_short_form(shm, &frame) ||
                 !soft_key_allows(&qp->keys, &qp->source_key, segment->lmr_context,
                                  segment->virtual_address, size, DAT_MEM_PRIV_LOCAL_READ_FLAG)))
        return false;
    uint8_t *bytes = soft_shm_claim(shm, form, size);
    if (unlikely(!bytes))
        return false;
    /* Programs set a flag in the last byte just before they post: a wide load of it would stall. */
    soft_copy_in_order(bytes, soft_pointer(segment->virtual_address), size);
    soft_shm_publish(shm, form, &frame);
    soft_shm_notify(shm, SOFT_WAKE_FOR_WORK);
    dapl_prefetch_to_write(&shm->mine->slots[(shm->slots_put + SOFT_SLOTS_AHEAD) % SOFT_SLOTS]);
    for (uint32_t ahead = 0;
         size > SOFT_SHORT_INLINE_MAX && ahead < DAPL_MIN(size, SOFT_BYTES_AHEAD);
         ahead += DAPL_CACHE_LINE)
        dapl_prefetch_to_write(shm->out_bytes + (shm->bytes_put + ahead) % SOFT_RING_BYTES);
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
