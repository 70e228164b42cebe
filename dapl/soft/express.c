/*
 * The short paths: a plain send that fits in one frame, between consumers that poll. They do what
 * outbound.c and inbound.c would, and leave anything out of the ordinary to them, untouched.
 */
#include "dapl/soft/shm.h"

enum {
    BURST_MAX = 32,  /* more would hold back the first message, and its completion, for too long */
    FETCH_AHEAD = 8, /* slots */
    FETCHED_BYTES_MAX = 512,
    DISTANT_VISITS = 14,
};

bool soft_express_is_possible(const struct dapl_qp *qp)
{
    const struct soft_outbound *out = &qp->out;
    return qp->shm && qp->state == SOFT_QP_RUNNING && !qp->armed && !qp->unfinished &&
           !qp->shm->halted && qp->in.intake == SOFT_TAKING && !qp->in.head.type &&
           out->next == out->posted && !out->response_count && !out->restart && !out->owes_resume &&
           !out->owes_finish;
}

DAPL_INLINE void copy_ends(uint8_t *to, const uint8_t *from, size_t length, size_t each)
{
    memcpy(to, from, each);
    memcpy(to + length - each, from + length - each, each);
}

/* Up to 32 bytes, without a call. */
DAPL_INLINE void copy_small(uint8_t *to, const uint8_t *from, size_t length)
{
    if (length - 4 <= 4)
        copy_ends(to, from, length, 4);
    else if (length > 16)
        copy_ends(to, from, length, 16);
    else if (length > 8)
        copy_ends(to, from, length, 8);
    else if (length >= 2)
        copy_ends(to, from, length, 2);
    else if (length)
        *to = *from;
}

static DAPL_NOINLINE bool learn_key(struct dapl_qp *qp, struct soft_known_key *known, uint32_t key,
                                    uint64_t address, uint32_t length, uint32_t rights)
{
    const struct soft_region *region = soft_key_find(&qp->keys, key, address, length, rights);
    if (region)
        *known = (struct soft_known_key){key, region->start, region->length};
    return region;
}

/* The length is small, so nothing overflows. */
DAPL_INLINE bool is_known(const struct soft_known_key *known, const DAT_LMR_TRIPLET *segment,
                          uint32_t length)
{
    const uint64_t offset = segment->virtual_address - known->start;
    return likely(segment->lmr_context == known->key && offset < known->length &&
                  offset + length <= known->length);
}

bool soft_express_may_send(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment)
{
    return qp->express && !qp->out.gathered && soft_shm_has_slots(qp->shm, 1) &&
           (is_known(&qp->source_key, segment, segment->segment_length) ||
            learn_key(qp, &qp->source_key, segment->lmr_context, segment->virtual_address,
                      segment->segment_length, DAT_MEM_PRIV_LOCAL_READ_FLAG));
}

DAPL_INLINE void put_header(struct soft_slot *slot, uint32_t position, uint32_t size, uint32_t ack)
{
    slot->frame.size = slot->frame.total = size;
    slot->frame.ack = ack;
    soft_release(&slot->lead, soft_lead_of(SOFT_SEND, 0, soft_mark_of(position)));
}

DAPL_INLINE void put_send(struct soft_slot *slot, uint32_t position, const DAT_LMR_TRIPLET *segment,
                          uint32_t ack)
{
    const uint32_t size = segment->segment_length;
    copy_small(slot->bytes, soft_pointer(segment->virtual_address), size);
    put_header(slot, position, size, ack);
}

DAPL_INLINE void count_sent(struct dapl_qp *qp, struct soft_shm *shm, uint32_t count)
{
    shm->slots_put += count;
    shm->overdue_visits = 0;
    qp->out.next += count;
    qp->out.ack_sent = qp->in.executed;
    soft_count_reply(&qp->out);
    soft_shm_ring(shm);
}

void soft_express_send(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment)
{
    struct soft_shm *shm = qp->shm;
    struct soft_slot *slot = &shm->mine->slots[shm->slots_put % SOFT_SLOTS];
    slot->frame.value = 0;
    put_send(slot, shm->slots_put, segment, qp->in.executed);
    count_sent(qp, shm, 1);
}

bool soft_express_send_by_ring(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment)
{
    struct soft_shm *shm = qp->shm;
    const uint32_t size = segment->segment_length;
    uint8_t *bytes = soft_shm_claim_bytes(shm, size);
    if (!bytes)
        return false;
    memcpy(bytes, soft_pointer(segment->virtual_address), size);
    struct soft_slot *slot = &shm->mine->slots[shm->slots_put % SOFT_SLOTS];
    slot->frame.value = 0;
    put_header(slot, shm->slots_put, size, qp->in.executed);
    count_sent(qp, shm, 1);
    /* The next payload's first lines are ours to keep, since the peer does not spin on them. */
    for (uint32_t ahead = 0; ahead < DAPL_MIN(size, FETCHED_BYTES_MAX); ahead += DAPL_CACHE_LINE)
        dapl_prefetch_to_write(shm->out_bytes + (shm->bytes_put + ahead) % SOFT_RING_BYTES);
    return true;
}

/*
 * The peer spins on the next slot, so a store to that one is slow, and holds up every store after
 * it. A burst therefore fills the slots behind that one first, and pays only once.
 */
void soft_burst_begin(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment)
{
    struct soft_shm *shm = qp->shm;
    soft_shm_has_slots(shm, BURST_MAX);
    put_send(&shm->burst_head, shm->slots_put, segment, qp->in.executed);
    qp->out.burst_max = DAPL_MIN(shm->slot_limit - shm->slots_put, BURST_MAX);
    qp->out.gathered = 1;
}

bool soft_burst_extend(struct dapl_qp *qp, const DAT_LMR_TRIPLET *segment)
{
    const uint32_t count = qp->out.posted - qp->out.next;
    if (count >= qp->out.burst_max || !is_known(&qp->source_key, segment, segment->segment_length))
        return false;
    struct soft_slot *slots = qp->shm->mine->slots;
    const uint32_t position = qp->shm->slots_put + count;
    dapl_prefetch_to_write(&slots[(position + FETCH_AHEAD) % SOFT_SLOTS]);
    put_send(&slots[position % SOFT_SLOTS], position, segment, qp->in.executed);
    return true;
}

DAPL_NOINLINE void soft_burst_end(struct dapl_qp *qp)
{
    if (!qp->out.burst_max)
        return;
    struct soft_shm *shm = qp->shm;
    struct soft_slot *slot = &shm->mine->slots[shm->slots_put % SOFT_SLOTS];
    const uint32_t count = shm->burst_head.frame.value = qp->out.posted - qp->out.next;
    memcpy(&slot->frame.size, &shm->burst_head.frame.size, sizeof(*slot) - sizeof(slot->lead));
    soft_release(&slot->lead, soft_load(&shm->burst_head.lead));
    qp->out.burst_max = qp->out.gathered = 0;
    count_sent(qp, shm, count);
}

/* Those of a poll of `cq`. The general code would do, but for its speed. */
DAPL_INLINE void take_ack(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t ack)
{
    struct soft_outbound *out = &qp->out;
    uint32_t position = out->acked;
    const uint32_t end = ack + out->skew;
    if (end == position)
        return;
    if (unlikely(end - position > out->next - position || out->reads || cq != qp->request_cq)) {
        soft_outbound_acknowledged(qp, ack);
        return;
    }
    struct soft_request *requests = out->requests;
    const uint32_t mask = out->mask;
    out->done = out->acked = end;
    do
        soft_work_append(&cq->ready, &requests[position & mask].work);
    while (++position != end);
}

static DAPL_NOINLINE bool take_by_ring(struct soft_shm *shm, uint8_t *to, uint32_t size)
{
    const uint8_t *bytes = soft_shm_next_bytes(shm, size);
    if (bytes)
        soft_store_in_order(to, bytes, size);
    return bytes;
}

/* Stores the slot's message, and returns its receive. NULL if it is not of the plain kind. */
DAPL_INLINE struct soft_work *take_send(struct dapl_qp *qp, const struct soft_slot *slot,
                                        uint32_t taken)
{
    const uint32_t size = soft_read_once(&slot->frame.size);
    struct soft_work *receive = &qp->in.receives[taken & qp->in.mask];
    if (unlikely(taken == qp->in.posted || size - 1 >= SOFT_RING_CHUNK ||
                 size != slot->frame.total || size > receive->first.segment_length))
        return NULL;
    if (!is_known(&qp->sink_key, &receive->first, size) &&
        !learn_key(qp, &qp->sink_key, receive->first.lmr_context, receive->first.virtual_address,
                   size, DAT_MEM_PRIV_LOCAL_WRITE_FLAG))
        return NULL;
    uint8_t *to = soft_pointer(receive->first.virtual_address);
    receive->outcome.length = size;
    if (unlikely(size > SOFT_INLINE_MAX))
        return take_by_ring(qp->shm, to, size) ? receive : NULL;
    copy_small(to, slot->bytes, size - 1);
    soft_store_last(to + size - 1, slot->bytes[size - 1]);
    return receive;
}

DAPL_INLINE void hand_over(struct dapl_qp *qp, struct dapl_cq *cq, struct soft_work *receive)
{
    if (likely(cq == qp->receive_cq) && !soft_cq_alerts(cq))
        soft_work_append(&cq->ready, receive);
    else
        soft_cq_mail(qp->receive_cq, receive);
}

DAPL_INLINE void count_taken(struct dapl_qp *qp, struct soft_shm *shm, uint32_t count)
{
    shm->slots_taken += count;
    qp->in.taken += count;
    qp->in.executed += count;
    qp->out.visits_since_arrival = 0;
    soft_bump(&qp->traffic);
}

DAPL_INLINE bool holds_send(const struct soft_slot *slot, uint32_t position)
{
    return soft_acquire(&slot->lead) == soft_lead_of(SOFT_SEND, 0, soft_mark_of(position));
}

static DAPL_NOINLINE bool take_stream(struct dapl_qp *qp, struct dapl_cq *cq)
{
    struct soft_shm *shm = qp->shm;
    const struct soft_slot *slots = shm->theirs->slots;
    const uint32_t position = shm->slots_taken, taken = qp->in.taken;
    /* The head of a burst gives its length, so that all its lines can travel at once. */
    const uint32_t burst = soft_read_once(&slots[position % SOFT_SLOTS].frame.value);
    const uint32_t most = burst > 1 ? DAPL_MIN(burst, BURST_MAX) : BURST_MAX;
    for (uint32_t i = 1; burst > 1 && i < most; i++)
        __builtin_prefetch(&slots[(position + i) % SOFT_SLOTS]);

    uint32_t count = 0;
    for (; count < most && qp->express; count++) {
        const struct soft_slot *slot = &slots[(position + count) % SOFT_SLOTS];
        struct soft_work *receive;
        if (!holds_send(slot, position + count) || !(receive = take_send(qp, slot, taken + count)))
            break;
        take_ack(qp, cq, soft_read_once(&slot->frame.ack));
        hand_over(qp, cq, receive);
    }
    if (!count)
        return false;
    count_taken(qp, shm, count);
    soft_shm_flush(qp);
    return true;
}

static DAPL_NOINLINE bool take_ack_word(struct dapl_qp *qp, struct dapl_cq *cq, uint32_t ack)
{
    qp->shm->ack_seen = ack;
    take_ack(qp, cq, ack);
    soft_bump(&qp->traffic);
    return true;
}

bool soft_express_poll(struct dapl_qp *qp, struct dapl_cq *cq)
{
    struct soft_shm *shm = qp->shm;
    if (unlikely(soft_cq_alerts(cq)))
        return false;
    if (unlikely(qp->out.gathered)) {
        if (!qp->out.burst_max)
            return false;
        soft_burst_end(qp);
    }
    const uint32_t position = shm->slots_taken;
    const struct soft_slot *slot = &shm->theirs->slots[position % SOFT_SLOTS];
    if (!holds_send(slot, position)) {
        if (soft_read_once(&slot->frame.mark) == soft_mark_of(position) &&
            !holds_send(slot, position))
            return false;
        const uint32_t ack = soft_acquire(&shm->theirs->ack);
        if (ack != shm->ack_seen)
            return take_ack_word(qp, cq, ack);
        soft_shm_count_wait(qp);
        return qp->in.executed == qp->out.ack_sent && !soft_cma_has_offer(shm);
    }

    /* In a dialogue the next slot is empty, and looking at it would only cost a cache miss. */
    if (qp->out.replies < qp->out.replies_needed || qp->in.executed != qp->out.ack_sent)
        return take_stream(qp, cq);
    /* A long wait suggests a distant processor, from which the line has to set out sooner. */
    const struct soft_slot *reply_line = &shm->mine->slots[shm->slots_put % SOFT_SLOTS];
    if (shm->overdue_visits >= DISTANT_VISITS)
        dapl_prefetch_to_write(reply_line);
    struct soft_work *receive = take_send(qp, slot, qp->in.taken);
    if (unlikely(!receive))
        return false;
    take_ack(qp, cq, soft_read_once(&slot->frame.ack));
    hand_over(qp, cq, receive);
    count_taken(qp, shm, 1);
    if (unlikely(soft_shm_owes_report(shm)))
        soft_shm_flush(qp);
    cq->reply_line = reply_line;
    return true;
}
