#include "dapl/ep/srq.h"

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/ep/post/request.h"
#include "dapl/evd/async.h"
#include "dapl/evd/ring.h"
#include "dapl/evd/watch.h"
#include "dapl/util/inject.h"

struct dapl_srq_block {
    struct dapl_srq_block *next;
    struct dapl_dto slots[];
};

static struct dapl_srq_block *new_block(int count)
{
    return dapl_calloc(1, sizeof(struct dapl_srq_block) + count * sizeof(struct dapl_dto));
}

static void add_block(struct dapl_srq *srq, struct dapl_srq_block *block, int first_index)
{
    block->next = srq->blocks;
    srq->blocks = block;
    for (int index = srq->slot_count - 1; index >= first_index; index--) {
        struct dapl_dto *dto = &block->slots[index - first_index];
        *dto = (struct dapl_dto){.next_free = srq->free_slots,
                                 .op = DAPL_OP_RECEIVE,
                                 .flags = DAPL_DTO_SHARED,
                                 .index = index};
        srq->free_slots = dto;
    }
}

void dapl_srq_count_ep(struct dapl_srq *srq, struct dapl_evd *evd, int sign)
{
    dapl_assert_ia_locked(srq->object.ia);
    const uintptr_t before = (uintptr_t)dapl_map_get(&srq->evds, (uintptr_t)evd);
    const uintptr_t after = before + sign;
    if (before)
        dapl_map_remove(&srq->evds, (uintptr_t)evd);
    if (after)
        dapl_map_put(&srq->evds, (uintptr_t)evd, (void *)after);
    /* However many EPs share an EVD, they can fill no more than the SRQ's buffers. */
    if (!before || !after)
        dapl_evd_account(evd, 0, 0, sign * (int64_t)srq->slot_count);
}

/* The EVD in this place of the table, or NULL. */
static struct dapl_evd *evd_at(const struct dapl_srq *srq, size_t place)
{
    return srq->evds.entries[place].value
               ? (struct dapl_evd *)(uintptr_t)srq->evds.entries[place].key
               : NULL;
}

void dapl_srq_give_back(struct dapl_srq *srq, struct dapl_dto *dto)
{
    dapl_lock(&srq->object.lock);
    dto->next_free = srq->free_slots;
    srq->free_slots = dto;
    srq->available--;
    dapl_unlock(&srq->object.lock);
}

void dapl_srq_ran_low(struct dapl_srq *srq)
{
    dapl_task_defer(&srq->object.ia->loop, &srq->low_task);
}

void dapl_srq_fail(struct dapl_srq *srq)
{
    dapl_async_post(srq->object.ia, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, srq,
                    DAT_SRQ_TRANSFER_TO_ERROR);
}

static void report_low(struct dapl_task *task)
{
    struct dapl_srq *srq = dapl_container_of(task, struct dapl_srq, low_task);
    if (srq->low_is_armed)
        dapl_async_post(srq->object.ia, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, srq,
                        DAT_SRQ_LOW_WATERMARK_EVENT);
    srq->low_is_armed = false;
}

static DAT_RETURN build(struct dapl_srq *srq, const DAT_SRQ_ATTR *attr)
{
    const struct dapl_ia *ia = srq->object.ia;
    if (!srq->pz)
        return DAPL_BAD_HANDLE(PZ);
    if (ia->attr.max_srqs == 0)
        return DAPL_UNSUPPORTED;
    if (!attr || attr->max_recv_dtos < 1 ||
        !dapl_ia_allows(ia, "an SRQ's max_recv_dtos", attr->max_recv_dtos,
                        ia->attr.max_recv_per_srq) ||
        !dapl_ia_allows(ia, "an SRQ's max_recv_iov", attr->max_recv_iov,
                        ia->can.max_srq_segments) ||
        attr->low_watermark < 0 || attr->low_watermark > attr->max_recv_dtos)
        return DAPL_BAD_ARGUMENT(3);
    srq->depth = srq->slot_count = attr->max_recv_dtos;
    srq->max_segments = DAPL_MAX(attr->max_recv_iov, 1);
    /* An SRQ starts empty, so only dat_srq_set_lw arms the mark. */
    srq->low_watermark = attr->low_watermark;
    srq->low_task.run = report_low;

    struct dapl_srq_block *block = new_block(srq->depth);
    const DAT_RETURN status = block ? dapl_tp_srq_create(srq->pz->pd, srq, &srq->object.lock,
                                                         srq->depth, srq->max_segments, &srq->queue)
                                    : DAPL_NO_MEMORY;
    if (status != DAT_SUCCESS) {
        free(block);
        return status;
    }
    add_block(srq, block, 0);
    srq->pz->users++;
    return DAT_SUCCESS;
}

DAT_RETURN dapl_srq_create(DAT_IA_HANDLE ia_handle, DAT_PZ_HANDLE pz, DAT_SRQ_ATTR *attr,
                           DAT_SRQ_HANDLE *handle)
{
    struct dapl_ia *ia = dapl_object_enter(ia_handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    if (!handle)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(4));
    struct dapl_srq *srq = dapl_object_new(ia, DAPL_KIND_SRQ, sizeof(*srq));
    if (!srq)
        return dapl_ia_leave(ia, DAPL_NO_MEMORY);
    srq->pz = dapl_object_in(ia, pz, DAPL_KIND_PZ);
    return dapl_ia_leave(
        ia, dapl_object_conclude(&srq->object, DAPL_KIND_SRQ, build(srq, attr), handle));
}

DAPL_HOT DAT_RETURN dapl_srq_post_recv(DAT_SRQ_HANDLE handle, DAT_COUNT count,
                                       DAT_LMR_TRIPLET *segments, DAT_DTO_COOKIE cookie)
{
    struct dapl_srq *srq = dapl_object_lock(handle, DAPL_KIND_SRQ);
    if (!srq)
        return DAPL_BAD_HANDLE(SRQ);
    struct dapl_request request = {
        .op = DAPL_OP_RECEIVE, .segment_count = count, .segments = segments};
    uint32_t length;
    const DAT_RETURN status = dapl_request_measure(&request, srq->max_segments, &length);
    if (status != DAT_SUCCESS)
        return dapl_object_unlock(&srq->object, status);
    if (srq->outstanding >= srq->depth)
        return dapl_object_unlock(&srq->object,
                                  DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_SRQ));

    struct dapl_dto *dto = srq->free_slots;
    dto->cookie = cookie;
    dto->length = length;
    dapl_dto_hand_over(dto);
    const int error = dapl_tp_srq_post(srq->queue, dto, &request);
    if (unlikely(error))
        return dapl_object_unlock(&srq->object, dapl_post_error(error));
    srq->free_slots = dto->next_free;
    srq->available++;
    srq->outstanding++;
    return dapl_object_unlock(&srq->object, DAT_SUCCESS);
}

/* Taking a buffer shows only as a completion, so this brings `available` up to date. */
static void collect(struct dapl_srq *srq)
{
    for (size_t i = 0; i < srq->evds.capacity; i++)
        if (evd_at(srq, i))
            dapl_evd_collect(evd_at(srq, i));
}

DAT_RETURN dapl_srq_query(DAT_SRQ_HANDLE handle, DAT_SRQ_PARAM_MASK mask, DAT_SRQ_PARAM *param)
{
    (void)mask;
    struct dapl_srq *srq = dapl_object_enter(handle, DAPL_KIND_SRQ);
    if (!srq)
        return DAPL_BAD_HANDLE(SRQ);
    struct dapl_ia *ia = srq->object.ia;
    if (!param)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(3));
    collect(srq);
    DAT_IA_HANDLE ia_handle = dapl_ia_handle(ia);
    dapl_lock(&srq->object.lock);
    *param = (DAT_SRQ_PARAM){
        .ia_handle = ia_handle,
        .srq_state = ia->failed ? DAT_SRQ_STATE_ERROR : DAT_SRQ_STATE_OPERATIONAL,
        .pz_handle = srq->pz,
        .max_recv_dtos = srq->depth,
        .max_recv_iov = srq->max_segments,
        .low_watermark = srq->low_watermark,
        .available_dto_count = srq->available,
        .outstanding_dto_count = srq->outstanding,
    };
    dapl_unlock(&srq->object.lock);
    return dapl_ia_leave(ia, DAT_SUCCESS);
}

/* Has both locks. Shrinking only lowers the limit, so it works on every device. */
static DAT_RETURN grow(struct dapl_srq *srq, int depth)
{
    const int old_count = srq->slot_count;
    if (depth <= old_count)
        return DAT_SUCCESS;
    struct dapl_srq_block *block = new_block(depth - old_count);
    srq->slot_count = depth;
    const DAT_RETURN status = block ? dapl_tp_srq_resize(srq->queue, depth) : DAPL_NO_MEMORY;
    if (status == DAT_SUCCESS) {
        add_block(srq, block, old_count);
    } else {
        srq->slot_count = old_count;
        free(block);
    }
    return status;
}

DAT_RETURN dapl_srq_resize(DAT_SRQ_HANDLE handle, DAT_COUNT depth)
{
    struct dapl_srq *srq = dapl_object_enter(handle, DAPL_KIND_SRQ);
    if (!srq)
        return DAPL_BAD_HANDLE(SRQ);
    struct dapl_ia *ia = srq->object.ia;
    if (depth < 1 ||
        !dapl_ia_allows(ia, "an SRQ's max_recv_dtos", depth, ia->attr.max_recv_per_srq))
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(2));
    collect(srq);
    const int old_count = srq->slot_count;

    dapl_lock(&srq->object.lock);
    const DAT_RETURN status = depth < srq->outstanding || depth < srq->low_watermark
                                  ? DAPL_BAD_STATE(SRQ_IN_USE)
                                  : grow(srq, depth);
    dapl_unlock(&srq->object.lock);
    if (status != DAT_SUCCESS)
        return dapl_ia_leave(ia, status);

    for (size_t i = 0; i < srq->evds.capacity; i++)
        if (evd_at(srq, i))
            dapl_evd_account(evd_at(srq, i), 0, 0, srq->slot_count - old_count);
    dapl_lock(&srq->object.lock);
    srq->depth = depth;
    dapl_unlock(&srq->object.lock);
    return dapl_ia_leave(ia, DAT_SUCCESS);
}

DAT_RETURN dapl_srq_set_lw(DAT_SRQ_HANDLE handle, DAT_COUNT mark)
{
    struct dapl_srq *srq = dapl_object_enter(handle, DAPL_KIND_SRQ);
    if (!srq)
        return DAPL_BAD_HANDLE(SRQ);
    struct dapl_ia *ia = srq->object.ia;
    if (mark < 0 || mark > srq->depth)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(2));

    dapl_lock(&srq->object.lock);
    const DAT_RETURN status = dapl_tp_srq_arm(srq->queue, mark);
    dapl_unlock(&srq->object.lock);
    if (status != DAT_SUCCESS)
        return dapl_ia_leave(ia, status);
    srq->low_watermark = mark;
    srq->low_is_armed = mark > 0;

    /* A device looks at the mark only when it takes a buffer, and it may be below it already. */
    collect(srq);
    dapl_lock(&srq->object.lock);
    const bool is_low = srq->available < mark;
    if (is_low)
        dapl_tp_srq_arm(srq->queue, 0);
    dapl_unlock(&srq->object.lock);
    if (is_low)
        report_low(&srq->low_task);
    return dapl_ia_leave(ia, DAT_SUCCESS);
}

void dapl_srq_destroy(struct dapl_object *object)
{
    struct dapl_srq *srq = (struct dapl_srq *)object;
    dapl_object_retire(object);
    /* Lets a post that is under way finish. */
    dapl_lock(&object->lock);
    dapl_unlock(&object->lock);
    dapl_tp_srq_destroy(srq->queue);
    dapl_task_cancel(&object->ia->loop, &srq->low_task);
    while (srq->blocks) {
        struct dapl_srq_block *block = srq->blocks;
        srq->blocks = block->next;
        free(block);
    }
    dapl_map_clear(&srq->evds);
    srq->pz->users--;
    dapl_object_recycle(object, DAPL_KIND_SRQ);
}

DAT_RETURN dapl_srq_free(DAT_SRQ_HANDLE handle)
{
    struct dapl_srq *srq = dapl_object_enter(handle, DAPL_KIND_SRQ);
    if (!srq)
        return DAPL_BAD_HANDLE(SRQ);
    struct dapl_ia *ia = srq->object.ia;
    if (srq->evds.count)
        return dapl_ia_leave(ia, DAPL_BAD_STATE(SRQ_IN_USE));
    dapl_srq_destroy(&srq->object);
    return dapl_ia_leave(ia, DAT_SUCCESS);
}
