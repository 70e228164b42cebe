/*
 * Sizing completion queues, which the device pins and which must not overrun. Each work queue has a
 * share of one hardware CQ. Where hardware CQs can be resized, a share grows as its queue fills.
 * Elsewhere it is reserved whole, and a QP that fits in no hardware CQ gets a new one.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "dapl/util/cancel.h"
#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

enum {
    /* How much of an EVD's length is taken on trust. Programs ask for the most that there is. */
    FIRST_RESIZABLE_SIZE = 127,
    FIRST_FIXED_SIZE = 65535,
    /* Each hardware CQ slows a poll, and few programs fill every queue at once. */
    MOST_RESIZABLE_CQS = 8,
};

static DAT_RETURN explain(const struct dapl_device *device, const char *call, uint64_t size)
{
    return dapl_verbs_refused(device, call, DAT_RESOURCE_TEVD,
                              "a completion queue of %" PRIu64
                              " entries (the adapter's limit is %d)",
                              size, device->attr.max_cqe);
}

/* Has the EVD's lock. */
static struct dapl_hw_cq *add_hw_cq(struct dapl_cq *cq, uint64_t size)
{
    struct dapl_hw_cq *hw = dapl_calloc(1, sizeof(*hw));
    if (!hw)
        return NULL;
    size = DAPL_MIN(size, (uint64_t)cq->device->attr.max_cqe);
    hw->cq = cq;
    errno = 0;
    hw->verbs = DAPL_TRY(NULL, ibv_create_cq, cq->device->context, (int)size, hw, cq->channel, 0);
    if (!hw->verbs) {
        explain(cq->device, "ibv_create_cq", size);
        free(hw);
        return NULL;
    }
    dapl_list_append(&cq->hw_cqs, &hw->link);
    cq->hw_count++;
    dapl_verbs_cq_poll_next(cq, hw);
    dapl_verbs_hw_cq_arm(hw);
    return hw;
}

static void remove_hw_cq(struct dapl_hw_cq *hw)
{
    struct dapl_cq *cq = hw->cq;
    dapl_list_remove(&hw->link);
    cq->hw_count--;
    hw->verbs->cq_context = NULL;
    DAPL_VERBS_CHECK(cq->device, ibv_destroy_cq, hw->verbs);
    free(hw);
}

static void put_cq(struct dapl_cq *cq)
{
    if (--cq->users)
        return;
    dapl_list_each (struct dapl_hw_cq, hw, &cq->hw_cqs, link)
        remove_hw_cq(hw);
    if (cq->channel)
        DAPL_VERBS_CHECK(cq->device, ibv_destroy_comp_channel, cq->channel);
    dapl_map_clear(&cq->qps);
    pthread_mutex_destroy(&cq->size_lock);
    free(cq);
}

static void report_failure(struct dapl_task *task)
{
    dapl_evd_fail(dapl_container_of(task, struct dapl_cq, failure_task)->evd);
}

DAT_RETURN dapl_tp_cq_create(struct dapl_ia *ia, struct dapl_evd *evd, struct dapl_lock *evd_lock,
                             uint64_t depth, struct dapl_cq **result)
{
    struct dapl_device *device = ia->device;
    struct dapl_cq *cq = dapl_calloc(1, sizeof(*cq));
    if (!cq)
        return DAPL_NO_MEMORY;
    cq->device = device;
    cq->poll = device->context->ops.poll_cq;
    cq->evd = evd;
    cq->lock = evd_lock;
    cq->users = 1;
    cq->failure_task.run = report_failure;
    dapl_list_init(&cq->hw_cqs);
    pthread_mutex_init(&cq->size_lock, NULL);

    const uint64_t trusted = device->found.resizes_cqs ? FIRST_RESIZABLE_SIZE : FIRST_FIXED_SIZE;
    cq->channel = DAPL_TRY(NULL, ibv_create_comp_channel, device->context);
    if (!cq->channel)
        dapl_verbs_refused(device, "ibv_create_comp_channel", DAT_RESOURCE_TEVD,
                           "a completion queue");
    if (!cq->channel || !add_hw_cq(cq, DAPL_MIN(depth, trusted))) {
        put_cq(cq);
        return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEVD);
    }
    fcntl(cq->channel->fd, F_SETFL, O_NONBLOCK);
    *result = cq;
    return DAT_SUCCESS;
}

/* Each QP reserves its own room. */
void dapl_tp_cq_reserve(struct dapl_cq *cq, uint64_t depth)
{
    (void)cq, (void)depth;
}

void dapl_tp_cq_destroy(struct dapl_cq *cq)
{
    dapl_task_cancel(&cq->device->ia->loop, &cq->failure_task);
    cq->evd = NULL;
    put_cq(cq);
}

static bool can_take(const struct dapl_hw_cq *hw, uint64_t most)
{
    const struct dapl_device *device = hw->cq->device;
    const uint64_t largest = device->attr.max_cqe;
    const uint64_t size = device->found.resizes_cqs ? largest : (uint64_t)hw->verbs->cqe;
    return hw->most + DAPL_MIN(most, largest) <= size;
}

struct dapl_hw_cq *dapl_verbs_choose_hw_cq(struct dapl_cq *cq, uint64_t most)
{
    dapl_assert_ia_locked(cq->device->ia);
    const bool resizes = cq->device->found.resizes_cqs;
    struct dapl_hw_cq *chosen = NULL, *lightest = NULL;
    uint64_t total = 0;
    dapl_list_each (struct dapl_hw_cq, hw, &cq->hw_cqs, link) {
        if (hw->has_failed)
            continue;
        total += hw->most;
        if (!chosen && can_take(hw, most))
            chosen = hw;
        if (!lightest || hw->most < lightest->most)
            lightest = hw;
    }
    if (!chosen && resizes && cq->hw_count >= MOST_RESIZABLE_CQS)
        chosen = lightest;
    if (chosen && cq->hw_count == 1)
        return chosen;

    dapl_lock(cq->lock);
    if (!chosen)
        chosen = add_hw_cq(cq, resizes ? FIRST_RESIZABLE_SIZE : DAPL_MAX(most, 2 * total));
    if (chosen) {
        /* A hardware CQ is polled dry after its last QP goes. */
        dapl_list_each (struct dapl_hw_cq, hw, &cq->hw_cqs, link)
            if (hw != chosen && hw->users == 0)
                remove_hw_cq(hw);
        dapl_verbs_cq_poll_next(cq, chosen);
    }
    dapl_unlock(cq->lock);
    return chosen;
}

/*
 * A resize that fails can ruin the hardware CQ: bnxt_re unmaps it. So a spare one of the new size
 * is made first, which takes the same memory and meets the same limits.
 */
static bool resize(struct dapl_hw_cq *hw, int size)
{
    const struct dapl_device *device = hw->cq->device;
    errno = 0;
    struct ibv_cq *spare = DAPL_TRY(NULL, ibv_create_cq, device->context, size, NULL, NULL, 0);
    if (!spare) {
        explain(device, "ibv_create_cq", size);
        return false;
    }
    DAPL_VERBS_CHECK(device, ibv_destroy_cq, spare);
    errno = dapl_verbs_errno(DAPL_TRY(ENOMEM, ibv_resize_cq, hw->verbs, size));
    if (!errno)
        return true;
    explain(device, "ibv_resize_cq", size);
    return false;
}

static bool make_room(struct dapl_hw_cq *hw, uint64_t entries)
{
    struct dapl_cq *cq = hw->cq;
    const uint64_t largest = cq->device->attr.max_cqe;
    uint64_t size = hw->verbs->cqe;
    if (entries > size && size < largest && cq->device->found.resizes_cqs) {
        /* Drivers add one entry, and round up to a power of two. */
        while (size < entries)
            size = 2 * size + 1;
        if (!resize(hw, (int)DAPL_MIN(size, largest)))
            return false;
    }
    if (entries > (uint64_t)hw->verbs->cqe && !atomic_exchange(&cq->may_overrun, true))
        dapl_trace(DAPL_LOG_WARNING,
                   "%s: a completion queue cannot grow beyond %d entries, and overruns if more "
                   "than that wait to be dequeued",
                   cq->device->ia->name, hw->verbs->cqe);
    return true;
}

bool dapl_verbs_share_reserve(struct dapl_verbs_share *share, uint32_t wanted)
{
    struct dapl_hw_cq *hw = share->hw;
    if (wanted > share->most || !hw->cq->device->found.resizes_cqs)
        wanted = share->most;
    if (wanted <= share->reserved)
        return true;
    DAPL_HOLD_OFF_CANCEL();
    pthread_mutex_lock(&hw->cq->size_lock);
    const bool has_room = make_room(hw, hw->reserved + wanted - share->reserved);
    if (has_room) {
        hw->reserved += wanted - share->reserved;
        share->reserved = wanted;
    }
    pthread_mutex_unlock(&hw->cq->size_lock);
    return has_room;
}

void dapl_verbs_share_join(struct dapl_verbs_share *share, struct dapl_hw_cq *hw)
{
    share->hw = hw;
    hw->most += share->most;
    hw->users++;
    hw->cq->users++;
}

void dapl_verbs_share_leave(struct dapl_verbs_share *share)
{
    struct dapl_hw_cq *hw = share->hw;
    if (!hw)
        return;
    pthread_mutex_lock(&hw->cq->size_lock);
    hw->reserved -= share->reserved;
    pthread_mutex_unlock(&hw->cq->size_lock);
    hw->most -= share->most;
    hw->users--;
    put_cq(hw->cq);
}
