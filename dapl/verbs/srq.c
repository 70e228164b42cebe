/* Shared receive queues. Each hardware CQ that their buffers may complete on has room for all. */
#include <errno.h>

#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

struct srq_share {
    struct dapl_list link;
    struct dapl_verbs_share share;
    int qps;
};

static DAT_RETURN explain(const struct dapl_device *device, const char *call, int depth)
{
    return dapl_verbs_refused(device, call, DAT_RESOURCE_SRQ,
                              "a shared receive queue of %d buffers (the adapter's limit is %d)",
                              depth, device->attr.max_srq_wr);
}

DAT_RETURN dapl_tp_srq_create(struct dapl_pd *pd, struct dapl_srq *srq, struct dapl_lock *srq_lock,
                              int depth, int max_segments, struct dapl_shared_queue **result)
{
    (void)srq_lock;
    struct dapl_shared_queue *queue = dapl_calloc(1, sizeof(*queue));
    if (!queue)
        return DAPL_NO_MEMORY;
    struct ibv_srq_init_attr attr = {.srq_context = queue,
                                     .attr = {.max_wr = depth, .max_sge = max_segments}};
    errno = 0;
    queue->verbs = DAPL_TRY(NULL, ibv_create_srq, pd->verbs, &attr);
    if (!queue->verbs) {
        const DAT_RETURN status = explain(pd->device, "ibv_create_srq", depth);
        free(queue);
        return status;
    }
    queue->pd = pd;
    queue->srq = srq;
    queue->depth = depth;
    /* Not from ibv_query_srq, which on mlx5 counts entries that the driver keeps for itself. */
    queue->capacity = attr.attr.max_wr;
    queue->users = 1;
    dapl_list_init(&queue->shares);
    pd->holders++;
    *result = queue;
    return DAT_SUCCESS;
}

static void put(struct dapl_shared_queue *queue)
{
    if (--queue->users)
        return;
    queue->verbs->srq_context = NULL;
    DAPL_VERBS_CHECK(queue->pd->device, ibv_destroy_srq, queue->verbs);
    dapl_tp_pd_destroy(queue->pd);
    free(queue);
}

void dapl_tp_srq_destroy(struct dapl_shared_queue *queue)
{
    queue->srq = NULL;
    put(queue);
}

static struct srq_share *share_of(const struct dapl_shared_queue *queue,
                                  const struct dapl_hw_cq *hw)
{
    dapl_list_each (struct srq_share, one, &queue->shares, link)
        if (one->share.hw == hw)
            return one;
    return NULL;
}

struct dapl_hw_cq *dapl_verbs_srq_hw_cq(const struct dapl_shared_queue *queue,
                                        const struct dapl_cq *cq)
{
    dapl_list_each (struct srq_share, one, &queue->shares, link)
        if (one->share.hw->cq == cq && !one->share.hw->has_failed)
            return one->share.hw;
    return NULL;
}

bool dapl_verbs_srq_join(struct dapl_shared_queue *queue, struct dapl_hw_cq *hw)
{
    struct srq_share *one = share_of(queue, hw);
    if (!one) {
        if (!(one = dapl_calloc(1, sizeof(*one))))
            return false;
        one->share.most = queue->depth;
        dapl_verbs_share_join(&one->share, hw);
        dapl_list_append(&queue->shares, &one->link);
    }
    one->qps++;
    queue->users++;
    if (dapl_verbs_share_reserve(&one->share, queue->depth))
        return true;
    dapl_verbs_srq_leave(queue, hw);
    return false;
}

void dapl_verbs_srq_leave(struct dapl_shared_queue *queue, struct dapl_hw_cq *hw)
{
    struct srq_share *one = share_of(queue, hw);
    if (--one->qps == 0) {
        dapl_verbs_share_leave(&one->share);
        dapl_list_remove(&one->link);
        free(one);
    }
    put(queue);
}

static DAT_RETURN widen_shares(struct dapl_shared_queue *queue, uint32_t depth)
{
    const struct dapl_device *device = queue->pd->device;
    dapl_list_each (struct srq_share, one, &queue->shares, link) {
        struct dapl_hw_cq *hw = one->share.hw;
        const uint32_t more = depth > one->share.most ? depth - one->share.most : 0;
        if (!device->found.resizes_cqs && hw->most + more > (uint64_t)hw->verbs->cqe) {
            dapl_error("%s: a shared receive queue cannot grow to %u buffers: its completion "
                       "queue's limit is %d entries, and the adapter has no ibv_resize_cq",
                       device->ia->name, depth, hw->verbs->cqe);
            return DAPL_UNSUPPORTED;
        }
        one->share.most += more;
        hw->most += more;
        if (!dapl_verbs_share_reserve(&one->share, depth))
            return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEVD);
    }
    return DAT_SUCCESS;
}

DAT_RETURN dapl_tp_srq_resize(struct dapl_shared_queue *queue, int depth)
{
    const struct dapl_device *device = queue->pd->device;
    const bool fits = (uint32_t)depth <= queue->capacity;
    if (!fits && !(device->attr.device_cap_flags & IBV_DEVICE_SRQ_RESIZE)) {
        dapl_error("%s: a shared receive queue cannot grow to %d buffers: its limit is %u, since "
                   "the adapter's ibv_modify_srq does not resize",
                   device->ia->name, depth, queue->capacity);
        return DAPL_UNSUPPORTED;
    }
    const DAT_RETURN status = widen_shares(queue, depth);
    if (status != DAT_SUCCESS)
        return status;
    if (!fits) {
        struct ibv_srq_attr attr = {.max_wr = depth};
        errno =
            dapl_verbs_errno(DAPL_TRY(ENOMEM, ibv_modify_srq, queue->verbs, &attr, IBV_SRQ_MAX_WR));
        if (errno)
            return explain(device, "ibv_modify_srq", depth);
        queue->capacity = depth;
    }
    queue->depth = depth;
    return DAT_SUCCESS;
}

DAT_RETURN dapl_tp_srq_arm(struct dapl_shared_queue *queue, int low_watermark)
{
    struct ibv_srq_attr attr = {.srq_limit = low_watermark};
    const int error = errno =
        dapl_verbs_errno(DAPL_TRY(ENOMEM, ibv_modify_srq, queue->verbs, &attr, IBV_SRQ_LIMIT));
    if (!error)
        return DAT_SUCCESS;
    const DAT_RETURN status = dapl_verbs_refused(
        queue->pd->device, "ibv_modify_srq", DAT_RESOURCE_DEVICE,
        "a low watermark of %d (the queue's limit is %u)", low_watermark, queue->capacity);
    return error == EOPNOTSUPP ? DAPL_UNSUPPORTED : status;
}
