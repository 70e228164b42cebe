/* Completion queues, and the order and time at which work completes. */
#include "test/adapters/model.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Only the real device can wake a waiter, so nothing is late once its CQ has been armed. */
enum { LATE_NANOSECONDS = 20000000, BATCH = 16 };

static const char all_work; /* owns the records of work */

static void append(struct queue *queue, struct work *work)
{
    work->queue = queue;
    work->next = NULL;
    work->previous = queue->last;
    *(queue->last ? &queue->last->next : &queue->first) = work;
    queue->last = work;
    queue->count++;
}

static void unlink_work(struct work *work)
{
    struct queue *queue = work->queue;
    *(work->previous ? &work->previous->next : &queue->first) = work->next;
    *(work->next ? &work->next->previous : &queue->last) = work->previous;
    queue->count--;
    record_remove(&all_work, work->number);
}

struct work *work_add(struct queue *queue, uint64_t wr_id, int segment_count)
{
    static uint64_t last_number;
    struct work *work = model_allocate(sizeof *work + segment_count * sizeof *work->segments);
    work->number = ++last_number;
    work->wc.wr_id = wr_id;
    work->segment_count = segment_count;
    append(queue, work);
    record_add(&all_work, work->number, work);
    return work;
}

void work_drop(struct work *work)
{
    unlink_work(work);
    if (work->scattered)
        buffer_free(work->scattered);
    free(work);
}

void queue_clear(struct queue *queue)
{
    for (struct work *work = queue->first, *next; work; work = next) {
        next = work->next;
        work_drop(work);
    }
}

static void complete(struct cq *cq, struct work *work, struct ibv_wc wc)
{
    unlink_work(work);
    wc.wr_id = work->wc.wr_id;
    work->wc = wc;
    if (wc.status != IBV_WC_SUCCESS && family->fabric != IWARP) /* the rest is undefined */
        work->wc = (struct ibv_wc){
            .wr_id = wc.wr_id, .status = wc.status, .qp_num = wc.qp_num, .opcode = 0xff};
    else if (wc.opcode == IBV_WC_RECV && record_find(cq->device, wc.qp_num))
        datagram_arrives(cq->device, work);
    else
        work->wc.wc_flags &= ~IBV_WC_GRH;
    if (wc.status == IBV_WC_WR_FLUSH_ERR && family->flushes_late && !cq->arms)
        work->due = nanoseconds_now() + LATE_NANOSECONDS;
    append(&cq->ready, work);
}

/* The real device has finished the requests before this one, but for a read that siw let it pass.
 */
static void complete_send(struct cq *cq, struct work *work, struct ibv_wc wc)
{
    struct queue *sends = work->queue;
    const bool reports_earlier = wc.status == IBV_WC_WR_FLUSH_ERR
                                     ? family->flushes_from_last_signalled
                                     : wc.status != IBV_WC_SUCCESS && family->error_goes_to_oldest;
    for (struct work *earlier = sends->first, *next; earlier != work; earlier = next) {
        next = earlier->next;
        if (reports_earlier) {
            complete(cq, earlier, wc);
            wc.status = IBV_WC_WR_FLUSH_ERR;
        } else if (!earlier->is_signalled) {
            work_drop(earlier);
        }
    }
    complete(cq, work, wc);
}

/* Takes up to `count` completions from the real device, and returns how many it had. */
static int fetch(struct cq *cq, int count)
{
    struct ibv_wc batch[BATCH];
    count = cq->device->real.poll_cq(cq->verbs, MIN(count, BATCH), batch);
    for (const struct ibv_wc *wc = batch; wc < batch + count; wc++) {
        struct work *work = record_find(&all_work, wc->wr_id);
        if (work && work->queue->sender)
            complete_send(cq, work, *wc);
        else if (work)
            complete(cq, work, *wc);
    }
    return count;
}

static struct cq *fetch_all(const struct ibv_cq *verbs)
{
    struct cq *cq = record_find(verbs, 0);
    while (fetch(cq, BATCH) > 0)
        continue;
    return cq;
}

static int hand_over(struct cq *cq, int count, struct ibv_wc *wc)
{
    int given = 0;
    uint64_t now = 0;
    for (struct work *work = cq->ready.first, *next; work && given < count; work = next) {
        next = work->next;
        if (work->due && !now)
            now = nanoseconds_now();
        if (work->due <= now) {
            if (work->scattered && work->wc.opcode == IBV_WC_RECV)
                segments_scatter(work->segments, work->scattered->addr, work->wc.byte_len);
            wc[given++] = work->wc;
            work_drop(work);
        }
    }
    return given;
}

int model_poll_cq(struct ibv_cq *verbs, int count, struct ibv_wc *wc)
{
    LOCKED();
    struct cq *cq = record_find(verbs, 0);
    int given = hand_over(cq, count, wc);
    while (given < count && fetch(cq, count - given) > 0)
        given += hand_over(cq, count - given, wc + given);
    return given;
}

static void make_due(struct cq *cq)
{
    for (struct work *work = cq->ready.first; work; work = work->next)
        work->due = 0;
}

int model_req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
    LOCKED();
    struct cq *cq = record_find(verbs, 0);
    const bool widens = cq->solicited_only && !solicited_only;
    make_due(cq);
    if (family->arm_waits_for_event_read && cq->arms && !widens)
        return 0;
    cq->arms = family->arm_waits_for_event_read ? 1 : MIN(cq->arms + 1, 2);
    cq->solicited_only = solicited_only;
    return cq->device->real.req_notify_cq(verbs, solicited_only);
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **verbs, void **context)
{
    if (REAL(ibv_get_cq_event)(channel, verbs, context) != 0)
        return -1;
    LOCKED();
    struct cq *cq = record_find(*verbs, 0);
    if (cq && cq->arms)
        cq->arms--;
    return 0;
}

/* The event comes after the last completion that the QP takes from its SRQ. */
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    if (REAL(ibv_get_async_event)(context, event) != 0)
        return -1;
    LOCKED();
    if (event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
        make_due(fetch_all(event->element.qp->recv_cq));
    return 0;
}

/*
 * Soft-RoCE never completes a shared buffer that is half filled. In its place, the newest message
 * that has not been polled counts as having been under way.
 */
static void delay_last_shared_receive(struct cq *cq, uint32_t qp_number)
{
    struct work *work = cq->ready.last;
    while (work && (work->wc.qp_num != qp_number || work->wc.opcode != IBV_WC_RECV))
        work = work->previous;
    if (work)
        work->due = nanoseconds_now() + LATE_NANOSECONDS;
}

void qp_fail(struct qp *qp)
{
    const struct ibv_wc flush = {.status = IBV_WC_WR_FLUSH_ERR, .qp_num = qp->verbs->qp_num};
    if (family->flushes_late && qp->verbs->srq && !qp->has_failed)
        delay_last_shared_receive(fetch_all(qp->verbs->recv_cq), qp->verbs->qp_num);
    qp->has_failed = true;
    wire_reset(qp);
    if (!family->flushes_from_last_signalled)
        return;

    struct cq *sends = fetch_all(qp->verbs->send_cq), *receives = fetch_all(qp->verbs->recv_cq);
    if (qp->sends.last)
        complete_send(sends, qp->sends.last, flush);
    if (family->flush_overflow_aborts &&
        (sends->ready.count > (uint32_t)sends->verbs->cqe ||
         receives->ready.count + qp->receives.count > (uint32_t)receives->verbs->cqe))
        model_abort("a flush has overflowed its CQ");
}

static void purge(struct cq *cq, uint32_t qp_number)
{
    for (struct work *work = cq->ready.first, *next; work; work = next) {
        next = work->next;
        if (work->wc.qp_num == qp_number && !family->keeps_completions_of_destroyed_qps)
            work_drop(work);
    }
}

void qp_purge(struct qp *qp)
{
    purge(fetch_all(qp->verbs->send_cq), qp->verbs->qp_num);
    purge(fetch_all(qp->verbs->recv_cq), qp->verbs->qp_num);
    wire_forget(qp);
    queue_clear(&qp->sends);
    queue_clear(&qp->receives);
    qp->has_failed = false;
}

static int granted_entries(int asked)
{
    return family->cq_is_power_of_two ? (int)power_of_two(asked + 1) - 1 : asked;
}

static void unpin(struct ibv_mr *ring)
{
    if (!ring)
        return;
    munmap(ring->addr, ring->length);
    ibv_dereg_mr(ring);
}

/* A ring in the program's memory counts against its memlock limit, and shows in VmPin. */
static bool pin(struct device *device, int entries, struct ibv_mr **ring)
{
    const size_t size = (size_t)entries * family->cq_entry_size;
    *ring = NULL;
    if (!size)
        return true;
    {
        LOCKED();
        if (!device->pd && !(device->pd = REAL(ibv_alloc_pd)(device->verbs)))
            return false;
    }
    void *memory = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    *ring = ibv_reg_mr_iova2(device->pd, memory, size, (uintptr_t)memory, 0);
    if (!*ring)
        munmap(memory, size);
    return *ring;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *channel, int vector)
{
    struct device *device = record_of(context);
    struct ibv_mr *ring;
    if (entries < 1 || entries > family->cq_entries) {
        errno = EINVAL;
        return NULL;
    }
    entries = granted_entries(entries);
    if (!pin(device, entries, &ring))
        return NULL;
    struct ibv_cq *verbs = REAL(ibv_create_cq)(context, MIN(entries, device->real_attr.max_cqe),
                                               cq_context, channel, vector);
    if (!verbs) {
        unpin(ring);
        return NULL;
    }
    verbs->cqe = entries;
    struct cq *cq = model_allocate(sizeof *cq);
    *cq = (struct cq){.verbs = verbs, .device = device, .ring = ring};
    LOCKED();
    record_add(verbs, 0, cq);
    return verbs;
}

/* siw cannot resize a CQ, so no family that lies over it can. */
int ibv_resize_cq(struct ibv_cq *verbs, int entries)
{
    struct cq *cq = record_of(verbs);
    struct ibv_mr *ring;
    if (family->resize_cq_error)
        return family->resize_cq_error;
    if (entries < 1 || entries > family->cq_entries)
        return EINVAL;
    entries = granted_entries(entries);
    if (!pin(cq->device, entries, &ring))
        return errno;
    const int error = REAL(ibv_resize_cq)(verbs, MIN(entries, cq->device->real_attr.max_cqe));
    unpin(error ? ring : cq->ring);
    if (!error) {
        cq->ring = ring;
        verbs->cqe = entries;
    }
    return error;
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
    struct cq *cq = record_of(verbs);
    const int error = REAL(ibv_destroy_cq)(verbs);
    if (error)
        return error;
    unpin(cq->ring);
    LOCKED();
    queue_clear(&cq->ready);
    if (record_find(verbs, 0) == cq)
        record_remove(verbs, 0);
    free(cq);
    return 0;
}
