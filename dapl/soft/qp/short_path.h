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

/* Looks the key up, and remembers it. */
bool soft_qp_learn_key(struct dapl_qp *qp, struct soft_known_key *known, uint32_t key,
                       uint64_t address, uint32_t length, uint32_t rights);

/* The length is small, so nothing overflows. */
DAPL_INLINE bool soft_short_may_use(struct dapl_qp *qp, struct soft_known_key *known, uint32_t key,
                                    uint64_t address, uint32_t length, uint32_t rights)
{
    const uint64_t offset = address - known->start;
    return likely(key == known->key && offset < known->length &&
                  offset + length <= known->length) ||
           soft_qp_learn_key(qp, known, key, address, length, rights);
}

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
    if (unlikely(!qp->steady || soft_direct_is_better(qp, size) ||
                 !soft_shm_fits_short_form(shm, &frame) ||
                 !soft_short_may_use(qp, &qp->source_key, segment->lmr_context,
                                     segment->virtual_address, size, DAT_MEM_PRIV_LOCAL_READ_FLAG)))
        return false;
    uint8_t *bytes = soft_shm_claim(shm, form, size);
    if (unlikely(!bytes))
        return false;
    soft_copy(bytes, soft_pointer(segment->virtual_address), size);
    soft_shm_publish(shm, form, &frame);
    soft_shm_notify(shm, SOFT_WAKE_FOR_WORK);
    soft_requester_count_sent(&qp->out, form, 0);
    qp->in.ack_sent = frame.ack;
    qp->counters.short_path++;
    soft_qp_note_traffic(qp);
    return true;
}

DAPL_INLINE bool soft_short_take_send(struct dapl_qp *qp, const struct soft_message *message)
{
    struct soft_responder *in = &qp->in;
    struct soft_work *receive = &in->receives[in->taken & in->mask];
    if (unlikely(qp->srq || in->taken == in->posted ||
                 message->size > receive->first.segment_length ||
                 !soft_short_may_use(qp, &qp->sink_key, receive->first.lmr_context,
                                     receive->first.virtual_address, message->size,
                                     DAT_MEM_PRIV_LOCAL_WRITE_FLAG)))
        return false;
    soft_copy_in_order(soft_pointer(receive->first.virtual_address), message->bytes, message->size);
    receive->length = message->size;
    in->taken++;
    soft_qp_complete(qp, qp->receive_cq, receive);
    return true;
}

DAPL_INLINE bool soft_short_take_write(struct dapl_qp *qp, const struct soft_message *message)
{
    if (!soft_short_may_use(qp, &qp->target_key, message->key, message->address, message->size,
                            DAT_MEM_PRIV_REMOTE_WRITE_FLAG))
        return false;
    soft_copy_in_order(soft_pointer(message->address), message->bytes, message->size);
    return true;
}

DAPL_INLINE bool soft_short_take(struct dapl_qp *qp, const struct soft_message *message)
{
    const bool is_send = message->form == SOFT_SHORT_SEND;
    if (unlikely(
            (!is_send && message->form != SOFT_SHORT_WRITE) || !message->size ||
            !soft_requester_take_ack(qp, message->ack) ||
            !(is_send ? soft_short_take_send(qp, message) : soft_short_take_write(qp, message))))
        return false;
    soft_shm_consume(qp->shm, message);
    qp->in.executed++;
    return true;
}

#endif
