#include "dapl/soft/qp/direct.h"

/* The progress thread stays up this long after an offer, since it wakes too late for the first. */
#define HELP_TIME (200 * DAPL_USEC)

enum { SHORTEST_RUN = 8, LONGEST_RUN = 512, TRIAL = 2 }; /* in transfers */

void soft_direct_choose(struct dapl_qp *qp, const struct soft_request *request)
{
    struct soft_speeds *speeds = &qp->speeds;
    if (speeds->start || qp->out.offset || request->type == SOFT_READ || !qp->shm ||
        !qp->shm->has_cross_memory || !(soft_shm_peer_attention(qp->shm) & SOFT_POLLED) ||
        qp->device->ia->settings.soft_ring_max != DAPL_AUTOMATIC)
        return;
    speeds->start = dapl_now();
    /* A new verdict may rest on bad luck, so the other way is soon tried again. */
    const bool ring_is_quicker = speeds->ns_per_mib[true] < speeds->ns_per_mib[false];
    const bool is_new = ring_is_quicker != speeds->ring_is_quicker || !speeds->run_max;
    if (is_new || speeds->run == speeds->run_max + TRIAL) {
        speeds->run = 0;
        speeds->run_max = is_new ? SHORTEST_RUN : DAPL_MIN(4 * speeds->run_max, LONGEST_RUN);
    }
    speeds->ring_is_quicker = ring_is_quicker;
    speeds->uses_ring = ring_is_quicker != (speeds->run++ >= speeds->run_max);
}

/*
 * The first after a change of way finds cold caches, or an empty ring. Being interrupted only ever
 * makes it longer, so a longer time is slow to be believed.
 */
void soft_direct_note_time(struct dapl_qp *qp, bool used_ring, uint32_t length)
{
    struct soft_speeds *speeds = &qp->speeds;
    const uint64_t start = speeds->start;
    const bool is_first = used_ring != speeds->used_ring;
    speeds->start = 0;
    speeds->used_ring = used_ring;
    if (!start || is_first)
        return;
    const uint64_t time = dapl_now() - start;
    uint32_t *known = &speeds->ns_per_mib[used_ring];
    const uint64_t most = *known ? *known + *known / 8 : UINT32_MAX / 2;
    *known = (uint32_t)DAPL_MIN((time << 20) / length, DAPL_MIN(most, UINT32_MAX / 2));
}

static bool aim_at_receive(const struct dapl_qp *qp, struct soft_cross_copy *copy)
{
    const struct soft_shown_receive *receive =
        &qp->shm->theirs->receives[qp->out.receives_used % SOFT_RECEIVES_SHOWN];
    copy->remote = soft_load(&receive->address);
    copy->key = soft_load(&receive->key);
    return copy->length <= soft_load(&receive->length);
}

enum soft_direct soft_direct_move(struct dapl_qp *qp, const struct soft_request *request,
                                  struct soft_cross_copy *copy)
{
    struct soft_shm *shm = qp->shm;
    const struct soft_work *work = &request->work;
    const bool reads = request->type == SOFT_READ, sends = request->type == SOFT_SEND;
    if (soft_takes_receive(request->type, request->flags)) {
        if (soft_acquire(&shm->theirs->receives_shown) <= qp->out.receives_used)
            return SOFT_DIRECT_NO_RECEIVE;
        if (!soft_shm_has_slots(shm, 1))
            return SOFT_DIRECT_REFUSED;
    }

    *copy = (struct soft_cross_copy){.remote = request->address,
                                     .length = work->dto->length,
                                     .key = request->key,
                                     .to_peer = !reads};
    const uint32_t right = sends   ? DAT_MEM_PRIV_LOCAL_WRITE_FLAG
                           : reads ? DAT_MEM_PRIV_REMOTE_READ_FLAG
                                   : DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
    const struct soft_span span = soft_span_of(
        work, qp->out.offset, reads ? DAT_MEM_PRIV_LOCAL_WRITE_FLAG : DAT_MEM_PRIV_LOCAL_READ_FLAG);
    struct soft_pieces pieces;
    if ((sends && !aim_at_receive(qp, copy)) || !soft_cross_find_grant(shm, copy, right) ||
        !soft_span_map(&qp->keys, &span, span.total - span.offset, &pieces))
        return SOFT_DIRECT_REFUSED;

    copy->local = pieces.iov[0].iov_base;
    copy->remote += span.offset;
    copy->length = DAPL_MIN(pieces.iov[0].iov_len, SOFT_FRAME_MAX);
    const bool is_last = span.offset + copy->length == span.total;
    /* After a shared copy the last byte takes a system call of its own, and a poller is quicker. */
    const bool leaves_last_byte = is_last && !reads && copy->length > SOFT_OFFERED_MIN &&
                                  (soft_shm_peer_attention(shm) & SOFT_POLLED);
    copy->length -= leaves_last_byte;
    if (!soft_cross_copy(shm, copy, is_last && !leaves_last_byte))
        return SOFT_DIRECT_REFUSED;
    if (request->type == SOFT_WRITE && work->dto->length <= SOFT_CHUNK_MAX)
        soft_view_consider(shm, copy);
    /* It sees nothing of this, and has to be listed before it can tell us that it polls. */
    if (!(soft_shm_peer_attention(shm) & SOFT_LISTED))
        shm->to_notify |= SOFT_WAKE_FOR_NEWS;
    return leaves_last_byte ? SOFT_DIRECT_LEFT_LAST_BYTE : SOFT_DIRECT_MOVED;
}

/* A QP that is put in error withdraws its permits, and then empties the ring. */
bool soft_direct_is_certain(const struct dapl_qp *qp, const struct soft_cross_copy *copy)
{
    soft_fence();
    return soft_load(copy->permit) == copy->expected &&
           (soft_shm_peer_attention(qp->shm) & SOFT_LISTED);
}

uint32_t soft_direct_help(struct dapl_qp *qp)
{
    struct soft_cross_copy copy;
    if (!qp->shm || !soft_cross_find_offer(qp->shm, &copy))
        return 0;
    const uint32_t rights = copy.to_peer
                                ? DAT_MEM_PRIV_REMOTE_READ_FLAG
                                : DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
    const bool helped =
        soft_key_find(&qp->keys, copy.key, (uintptr_t)copy.local, copy.length, rights) &&
        soft_cross_help(qp->shm, &copy);
    qp->counters.helped += helped;
    if (dapl_loop_is_current(&qp->device->ia->loop)) {
        /* It must not take the processor and the lock from a consumer that is at work. */
        if (!qp->polled && !qp->has_consumer)
            qp->helps_until = dapl_now() + HELP_TIME;
        qp->has_consumer = false;
    }
    return helped ? copy.length : 0;
}
