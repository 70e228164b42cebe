/* Polling and arming completion queues. A work request's id is the address of its shadow. */
#include <errno.h>

#include "dapl/util/cancel.h"
#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"
#include "dapl/verbs/siw.h"

enum { SINGLE_POLLS = 4 * DAPL_VERBS_BATCH - 1 };

/* Soft-RoCE passes on the kernel's flag, whose bit here means a checksum, which RC never has. */
#define WITH_INVALIDATE (IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK)

const struct dapl_dto dapl_verbs_no_dto = {.flags = DAPL_DTO_MARKER};

void dapl_verbs_hw_cq_fail(struct dapl_hw_cq *hw)
{
    struct dapl_cq *cq = hw->cq;
    if (!atomic_exchange(&hw->has_failed, true) && cq->evd)
        dapl_task_defer(&cq->device->ia->loop, &cq->failure_task);
}

int dapl_tp_cq_fd(const struct dapl_cq *cq)
{
    return cq->channel->fd;
}

void dapl_verbs_hw_cq_arm(struct dapl_hw_cq *hw)
{
    const struct dapl_cq *cq = hw->cq;
    dapl_assert_locked(cq->lock);
    if (cq->last_armed != DAPL_VERBS_UNARMED &&
        !DAPL_VERBS_CHECK(cq->device, ibv_req_notify_cq, hw->verbs,
                          cq->last_armed == DAPL_VERBS_ARMED_SOLICITED))
        dapl_verbs_hw_cq_fail(hw);
}

/*
 * On mlx4 and mlx5, arming does nothing until the hardware CQ's last event has been read. That
 * event keeps the descriptor readable, though, and whoever reads it arms again.
 */
void dapl_tp_cq_arm(struct dapl_cq *cq, bool solicited_only)
{
    DAPL_HOLD_OFF_CANCEL();
    cq->last_armed = solicited_only ? DAPL_VERBS_ARMED_SOLICITED : DAPL_VERBS_ARMED;
    dapl_list_each (struct dapl_hw_cq, hw, &cq->hw_cqs, link)
        dapl_verbs_hw_cq_arm(hw);
}

void dapl_tp_cq_acknowledge(struct dapl_cq *cq)
{
    DAPL_HOLD_OFF_CANCEL();
    struct ibv_cq *verbs;
    void *context;
    for (int i = 0; i < cq->hw_count && ibv_get_cq_event(cq->channel, &verbs, &context) == 0; i++)
        ibv_ack_cq_events(verbs, 1);
}

void dapl_verbs_cq_poll_next(struct dapl_cq *cq, struct dapl_hw_cq *hw)
{
    dapl_assert_locked(cq->lock);
    cq->verbs = hw->verbs;
    cq->turn = (int64_t)hw->most;
    cq->single_polls = 0;
}

static DAPL_COLD enum dapl_yield poll_failed(struct dapl_cq *cq)
{
    dapl_error("%s: ibv_poll_cq failed, so completions may be lost; dmesg may say why",
               cq->device->ia->name);
    dapl_verbs_hw_cq_fail(cq->verbs->cq_context);
    return DAPL_YIELD_NOTHING;
}

/* A hardware CQ keeps its turn until it is dry, or has yielded all that it could have held. */
static int poll_hw_cqs(struct dapl_cq *cq)
{
    int count = 0;
    for (int left = cq->hw_count; left > 0 && count <= 0; left--) {
        count = dapl_inject_names("ibv_poll_cq")
                    ? -1
                    : ibv_poll_cq(cq->verbs, DAPL_VERBS_BATCH, cq->batch);
        if (count < 0)
            poll_failed(cq);
        if (count < DAPL_VERBS_BATCH || (cq->turn -= count) <= 0) {
            const struct dapl_hw_cq *hw = cq->verbs->cq_context;
            struct dapl_list *next = hw->link.next == &cq->hw_cqs ? cq->hw_cqs.next : hw->link.next;
            dapl_verbs_cq_poll_next(cq, dapl_container_of(next, struct dapl_hw_cq, link));
        }
    }
    return count;
}

/* Whether there is one hardware CQ, and each of its completions can be taken at its word. */
DAPL_INLINE bool is_plain(const struct dapl_cq *cq)
{
    return cq->hw_count == 1 && !cq->orphans &&
           !atomic_load_explicit(&cq->may_overrun, memory_order_relaxed) && !dapl_inject_is_on();
}

/*
 * Asking for a batch makes the driver look past the last completion, which delays a lone one. So
 * after a batch of one, the next few polls ask for no more.
 */
DAPL_INLINE const struct ibv_wc *take_from_batch(struct dapl_cq *cq, bool plain)
{
    struct ibv_wc *wc = cq->next;
    cq->single_polls = 0;
    if (wc == cq->end) {
        const int count =
            plain ? ibv_poll_cq(cq->verbs, DAPL_VERBS_BATCH, cq->batch) : poll_hw_cqs(cq);
        if (unlikely(count < 0) && plain)
            poll_failed(cq);
        if (count <= 0)
            return NULL;
        wc = cq->batch;
        cq->end = wc + count;
        cq->single_polls = count == 1 && plain ? SINGLE_POLLS : 0;
    }
    cq->next = wc + 1;
    return wc;
}

DAPL_INLINE struct dapl_dto *shadow_of(const struct ibv_wc *wc)
{
    struct dapl_dto *dto = (struct dapl_dto *)(uintptr_t)wc->wr_id;
    dapl_dto_take_back(dto);
    return dto;
}

/* NULL for an orphan. */
static const struct dapl_ep_view *owner_of(const struct dapl_cq *cq, const struct ibv_wc *wc)
{
    const struct dapl_qp *qp = dapl_map_get(&cq->qps, wc->qp_num);
    if (qp)
        return qp->ep;
    return wc->qp_num == cq->retired_number ? cq->retired_ep : NULL;
}

/* A split read completes with its last part, and has the status of the first that failed. */
static bool is_last_part(struct dapl_dto *dto, DAT_DTO_COMPLETION_STATUS *status)
{
    if (dto->parts_status == DAT_DTO_SUCCESS)
        dto->parts_status = (uint16_t)*status;
    *status = dto->parts_status;
    return --dto->parts_left == 0;
}

/* The shadow says what the operation was: a failed completion's opcode is undefined. */
static enum dapl_yield complete(struct dapl_cq *cq, const struct ibv_wc *wc, DAT_EVENT *event)
{
    struct dapl_dto *dto = shadow_of(wc);
    if (dto == &dapl_verbs_no_dto || (cq->orphans && !owner_of(cq, wc)) ||
        (cq->may_overrun && dapl_dto_follows_loss(dto)))
        return DAPL_YIELD_NOTHING;
    struct dapl_outcome outcome = {.status =
                                       dapl_verbs_status(wc->status, dto->op == DAPL_OP_RECEIVE)};
    if (dapl_siw_was_cut_short(wc, dto) && cq->device->is_siw)
        outcome.status = DAT_DTO_ERR_FLUSHED;
    if ((dto->flags & DAPL_DTO_SPLIT) && !is_last_part(dto, &outcome.status))
        return DAPL_YIELD_NOTHING;
    if (wc->status == IBV_WC_SUCCESS && dto->op == DAPL_OP_RECEIVE) {
        outcome.length = wc->byte_len;
        if (wc->wc_flags & (IBV_WC_WITH_IMM | WITH_INVALIDATE)) {
            outcome.arrival =
                wc->wc_flags & IBV_WC_WITH_IMM ? DAPL_ARRIVED_IMMEDIATE : DAPL_ARRIVED_INVALIDATING;
            /* Also the immediate data, which upstream does not put in network order either. */
            outcome.value = wc->invalidated_rkey;
        }
    }
    /* An SRQ's buffer does not know who takes it. */
    if ((dto->flags & DAPL_DTO_SHARED) && !(outcome.taker = owner_of(cq, wc)))
        return DAPL_YIELD_NOTHING;
    return dapl_dto_complete(dto, &outcome, event);
}

static DAPL_NOINLINE enum dapl_yield poll_on(struct dapl_cq *cq, const struct ibv_wc *wc,
                                             DAT_EVENT *event)
{
    enum dapl_yield yield = DAPL_YIELD_NOTHING;
    while (wc && (yield = complete(cq, wc, event)) == DAPL_YIELD_NOTHING)
        wc = take_from_batch(cq, is_plain(cq));
    return yield;
}

DAPL_INLINE enum dapl_yield deliver(struct dapl_cq *cq, const struct ibv_wc *wc, DAT_EVENT *event)
{
    struct dapl_dto *dto = shadow_of(wc);
    if (unlikely(wc->status | dto->flags))
        return poll_on(cq, wc, event);
    if (dto->op != DAPL_OP_RECEIVE)
        dapl_dto_succeed(dto, 0, event);
    else if (likely(!(wc->wc_flags & (IBV_WC_WITH_IMM | WITH_INVALIDATE))))
        dapl_dto_succeed(dto, wc->byte_len, event);
    else
        return poll_on(cq, wc, event);
    return DAPL_YIELD_EVENT;
}

static DAPL_NOINLINE DAPL_HOT enum dapl_yield poll_batch(struct dapl_cq *cq, DAT_EVENT *event)
{
    if (unlikely(!is_plain(cq)))
        return poll_on(cq, take_from_batch(cq, false), event);
    const struct ibv_wc *wc = take_from_batch(cq, true);
    return wc ? deliver(cq, wc, event) : DAPL_YIELD_NOTHING;
}

const bool dapl_tp_cq_take_pays = false;

bool dapl_tp_cq_take(struct dapl_cq *cq, DAT_EVENT *event)
{
    (void)cq;
    (void)event;
    return false;
}

enum dapl_yield dapl_tp_cq_poll(struct dapl_cq *cq, DAT_EVENT *event)
{
    if (unlikely(--cq->single_polls < 0))
        return poll_batch(cq, event);
    const int count = cq->poll(cq->verbs, 1, cq->batch);
    if (count <= 0)
        return unlikely(count < 0) ? poll_failed(cq) : DAPL_YIELD_NOTHING;
    return deliver(cq, cq->batch, event);
}
