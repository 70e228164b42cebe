#include "dapl/soft/qp/receives.h"

#include "dapl/soft/qp/srq.h"

uint32_t soft_receives_ready(struct dapl_qp *qp)
{
    struct soft_responder *in = &qp->in;
    if (qp->srq && !in->reserved)
        in->posted += (in->reserved = soft_srq_take(qp)) != NULL;
    return (uint32_t)(in->posted - in->taken);
}

static struct soft_work *receive_at(const struct dapl_qp *qp, uint64_t position)
{
    return qp->srq ? qp->in.reserved : &qp->in.receives[position & qp->in.mask];
}

struct soft_work *soft_receive_take(struct dapl_qp *qp)
{
    if (!soft_receives_ready(qp))
        return NULL;
    struct soft_work *receive = receive_at(qp, qp->in.taken++);
    qp->in.reserved = NULL;
    return receive;
}

DAPL_NOINLINE void soft_receives_show(struct dapl_qp *qp)
{
    struct soft_responder *in = &qp->in;
    const uint64_t end = DAPL_MIN(in->posted, in->taken + SOFT_RECEIVES_SHOWN);
    if (!qp->shm || !qp->shm->has_cross_memory || DAPL_MAX(in->shown, in->taken) >= end)
        return;
    for (in->shown = DAPL_MAX(in->shown, in->taken); in->shown < end; in->shown++) {
        const DAT_LMR_TRIPLET *segment = &receive_at(qp, in->shown)->first;
        struct soft_shown_receive *shown =
            &qp->shm->mine->receives[in->shown % SOFT_RECEIVES_SHOWN];
        soft_qp_expose(qp, segment->lmr_context, segment->virtual_address, segment->segment_length,
                       DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
        soft_store(&shown->address, segment->virtual_address);
        soft_store(&shown->length, segment->segment_length);
        soft_store(&shown->key, segment->lmr_context);
    }
    soft_release(&qp->shm->mine->receives_shown, end);
}
