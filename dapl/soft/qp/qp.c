#include "dapl/soft/qp/qp.h"

#include "dapl/soft/link/view.h"

bool soft_qp_put(struct dapl_qp *qp, struct soft_frame *frame, const struct soft_pieces *payload)
{
    frame->ack = qp->in.executed;
    if (!qp->link->ops->put(qp->link, frame, payload))
        return false;
    qp->in.ack_sent = frame->ack;
    soft_qp_note_traffic(qp);
    return true;
}

bool soft_qp_put_header(struct dapl_qp *qp, struct soft_frame frame)
{
    static const struct soft_pieces nothing;
    return soft_qp_put(qp, &frame, &nothing);
}

const struct soft_region *soft_qp_expose(struct dapl_qp *qp, uint32_t key, uint64_t address,
                                         uint64_t length, uint32_t rights)
{
    const struct soft_region *region = soft_key_find(&qp->keys, key, address, length, rights);
    if (region && qp->shm)
        soft_cross_grant(qp->shm, key, region->start, region->length, region->rights,
                         region->backing);
    return region;
}

void soft_qp_revoke(struct dapl_qp *qp, uint32_t key)
{
    qp->source_key.length = qp->sink_key.length = qp->target_key.length = 0;
    if (qp->shm)
        soft_cross_revoke(qp->shm, key);
    else if (qp->link && qp->link->ops->release_memory)
        qp->link->ops->release_memory(qp->link);
}

void soft_qp_defer(struct dapl_qp *qp)
{
    dapl_task_defer(&qp->device->ia->loop, &qp->task);
}

void soft_qp_stop(struct dapl_qp *qp)
{
    qp->state = SOFT_QP_STOPPED;
    qp->steady = qp->listed = qp->polled = qp->unfinished = false;
    qp->small_max = 0;
    if (qp->link)
        soft_link_watch(qp->link, 0);
    if (qp->shm) {
        soft_cross_revoke_all(qp->shm);
        soft_views_drop(qp->shm);
    }
}

DAPL_COLD void soft_qp_tell(struct dapl_qp *qp, enum soft_news news)
{
    if (qp->state != SOFT_QP_RUNNING)
        return;
    if (news != SOFT_NEWS_FINISH)
        soft_qp_stop(qp);
    qp->news |= news;
    soft_qp_defer(qp);
}

DAPL_COLD void soft_qp_fail(struct dapl_qp *qp)
{
    soft_qp_stop(qp);
    qp->link->goodbye.flags = SOFT_BROKEN;
    dapl_ep_signal(qp->ep, DAPL_SIGNAL_FAILED);
}
