/*
 * RDMA that the initiator carries out by itself, in a region that the target has granted. Anything
 * out of the ordinary is left to a frame, so that the target alone judges faults.
 */
#include "dapl/soft/shm.h"

enum {
    SPELL_MIN = 256,
    SPELL_MAX = 1 << 20,
    TRIPS_TO_FORGIVE = 256,
};

/*
 * A poller answers a small frame in a fraction of the time of a system call. But a consumer that
 * polls now and then, and spins on its memory in between, strands frames. Each time it does, we go
 * direct for a spell, and the spell doubles if the ring fails again soon.
 */
static bool ring_is_quicker(struct soft_shm *shm)
{
    const uint32_t strandings = soft_load(&shm->theirs->strandings);
    if (strandings != shm->strandings_seen) {
        const bool again = shm->direct_spell && shm->ring_trips < TRIPS_TO_FORGIVE;
        shm->strandings_seen = strandings;
        shm->direct_spell = again ? DAPL_MIN(2 * shm->direct_spell, SPELL_MAX) : SPELL_MIN;
        shm->direct_quota = shm->direct_spell;
        shm->ring_trips = 0;
    }
    if (soft_load(&shm->theirs->armed))
        return false;
    if (shm->direct_quota) {
        shm->direct_quota--;
        return false;
    }
    shm->ring_trips += shm->ring_trips < TRIPS_TO_FORGIVE;
    return true;
}

/* The fields may be torn, but then the permit has changed, and the copy checks that again. */
static bool find_grant(const struct soft_shm *shm, const struct soft_request *request,
                       struct soft_copy *copy)
{
    const struct soft_grant *grant = &shm->theirs->grants[request->key % SOFT_GRANTS];
    copy->permit = &grant->permit;
    copy->expected = soft_acquire(&grant->permit);
    const uint64_t offset = request->address - soft_acquire(&grant->start);
    const uint64_t length = soft_acquire(&grant->length);
    const uint32_t right =
        copy->to_peer ? DAT_MEM_PRIV_REMOTE_WRITE_FLAG : DAT_MEM_PRIV_REMOTE_READ_FLAG;
    return request->key && (uint32_t)copy->expected == request->key &&
           (soft_acquire(&grant->rights) & right) && offset <= length &&
           request->work.length <= length - offset;
}

enum soft_direct soft_direct_try(struct dapl_qp *qp, const struct soft_request *request)
{
    struct soft_shm *shm = qp->shm;
    struct soft_outbound *out = &qp->out;
    const struct soft_work *work = &request->work;
    const bool large = work->length > SOFT_RING_BEST_MAX;
    struct soft_copy copy = {.to_peer = work->type == SOFT_WRITE, .remote_key = request->key};
    if (!shm->cma || (work->type != SOFT_WRITE && work->type != SOFT_READ) ||
        (work->flags & SOFT_IMMEDIATE) || !work->length || !find_grant(shm, request, &copy) ||
        (!large && !out->offset && ring_is_quicker(shm)))
        return SOFT_DIRECT_NO;

    /* It must not pass what is still in the ring. */
    if (out->done != out->next)
        soft_shm_read_ack(qp);
    if (out->done != out->next || qp->state != SOFT_QP_RUNNING)
        return large ? SOFT_DIRECT_WAIT : SOFT_DIRECT_NO;

    const struct soft_span span = {work->segments, out->offset, work->length,
                                   copy.to_peer ? DAT_MEM_PRIV_LOCAL_READ_FLAG
                                                : DAT_MEM_PRIV_LOCAL_WRITE_FLAG};
    struct soft_pieces pieces;
    if (!soft_span_map(&qp->keys, &span, span.total - span.offset, &pieces))
        return SOFT_DIRECT_NO;
    copy.local = pieces.iov[0].iov_base;
    copy.remote = request->address + out->offset;
    copy.length = DAPL_MIN(pieces.iov[0].iov_len, SOFT_FRAME_MAX);
    if (!soft_cma_copy(shm, &copy, out->offset + copy.length == work->length))
        return SOFT_DIRECT_NO;
    out->offset += copy.length;
    return SOFT_DIRECT_MOVED;
}
