#include "dapl/soft/qp/srq.h"

#include "dapl/util/inject.h"

/* The buffers that one resize added. They never move, because completions point at them. */
struct block {
    struct block *older;
    uint32_t first;
    DAT_LMR_TRIPLET *segments;
    struct soft_work works[];
};

struct dapl_shared_queue {
    struct dapl_srq *srq;
    struct dapl_lock *lock;
    uint32_t max_segments;
    struct block *newest;
    uint32_t slot_count;
    struct soft_work_list buffers;
    int count, low_watermark;
    struct dapl_list starved; /* QPs that found it empty */
};

DAT_RETURN dapl_tp_srq_resize(struct dapl_shared_queue *queue, int depth)
{
    const size_t count = depth - queue->slot_count;
    const size_t each = sizeof(struct soft_work) + queue->max_segments * sizeof(DAT_LMR_TRIPLET);
    struct block *block = dapl_calloc(1, sizeof(*block) + count * each);
    if (!block)
        return DAPL_NO_MEMORY;
    block->older = queue->newest;
    block->first = queue->slot_count;
    block->segments = (DAT_LMR_TRIPLET *)&block->works[count];
    queue->newest = block;
    queue->slot_count += count;
    return DAT_SUCCESS;
}

DAT_RETURN dapl_tp_srq_create(struct dapl_pd *pd, struct dapl_srq *srq, struct dapl_lock *srq_lock,
                              int depth, int max_segments, struct dapl_shared_queue **made)
{
    (void)pd;
    struct dapl_shared_queue *queue = dapl_calloc(1, sizeof(*queue));
    if (!queue)
        return DAPL_NO_MEMORY;
    queue->srq = srq;
    queue->lock = srq_lock;
    queue->max_segments = max_segments;
    soft_work_list_init(&queue->buffers);
    dapl_list_init(&queue->starved);
    const DAT_RETURN result = dapl_tp_srq_resize(queue, depth);
    if (result == DAT_SUCCESS)
        *made = queue;
    else
        free(queue);
    return result;
}

void dapl_tp_srq_destroy(struct dapl_shared_queue *queue)
{
    for (struct block *block = queue->newest, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    free(queue);
}

static void check_watermark(struct dapl_shared_queue *queue)
{
    if (queue->count >= queue->low_watermark)
        return;
    queue->low_watermark = 0;
    dapl_srq_ran_low(queue->srq);
}

DAT_RETURN dapl_tp_srq_arm(struct dapl_shared_queue *queue, int low_watermark)
{
    queue->low_watermark = low_watermark;
    return DAT_SUCCESS;
}

int dapl_tp_srq_post(struct dapl_shared_queue *queue, struct dapl_dto *dto,
                     const struct dapl_request *request)
{
    struct block *block = queue->newest;
    while (block->first > dto->index)
        block = block->older;
    const size_t index = dto->index - block->first;
    struct soft_work *work = &block->works[index];
    soft_work_fill(work, dto, request, &block->segments[index * queue->max_segments]);
    soft_work_append(&queue->buffers, work);
    queue->count++;

    /* All of them: the one that we would pick might never come for it. */
    for (struct dapl_list *link; (link = dapl_list_shift(&queue->starved));)
        soft_qp_defer(dapl_container_of(link, struct dapl_qp, starved_link));
    return 0;
}

struct soft_work *soft_srq_take(struct dapl_qp *qp)
{
    struct dapl_shared_queue *queue = qp->srq;
    dapl_lock(queue->lock);
    struct soft_work *work = soft_work_shift(&queue->buffers);
    if (work) {
        work->taker = qp->ep;
        queue->count--;
        check_watermark(queue);
    } else if (!dapl_list_is_linked(&qp->starved_link)) {
        dapl_list_append(&queue->starved, &qp->starved_link);
    }
    dapl_unlock(queue->lock);
    return work;
}

void soft_srq_forget(struct dapl_qp *qp)
{
    dapl_lock(qp->srq->lock);
    dapl_list_remove(&qp->starved_link);
    dapl_unlock(qp->srq->lock);
}
