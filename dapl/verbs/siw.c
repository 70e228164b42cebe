/*
 * siw completes a send or a write as soon as TCP has it, even while an earlier read is outstanding.
 * A fence would mend that, but it also holds up the answers to the peer's reads, so that two fenced
 * QPs wait for each other. So from a read on, requests are listed, and complete in the list's
 * order.
 */
#include "dapl/verbs/siw.h"

#include <errno.h>
#include <signal.h>

#include "dapl/util/cancel.h"
#include "dapl/util/inject.h"
#include "dapl/util/list.h"
#include "dapl/util/map.h"
#include "dapl/util/process_lock.h"

enum { SIW_VENDOR = 0x626d74 };

/* The ids of listed requests start here, above any address. */
#define FIRST_ID (UINT64_C(1) << 63)

struct request {
    struct dapl_list link; /* in its QP's list, and then in `completed` */
    struct ibv_qp *qp;
    uint64_t id, original_id;
    bool signalled, done;
    struct ibv_wc wc;
};

struct request_list {
    struct dapl_list requests;
    bool has_failed;
};

/* The lock guards all but the driver's functions, which never change once set. */
static struct {
    int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
    int (*post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
    int (*post_srq_recv)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
    int (*poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
    int (*req_notify_cq)(struct ibv_cq *, int);
    struct dapl_map lists;    /* by QP; none is empty */
    struct dapl_map requests; /* by id */
    struct dapl_list completed;
    uint64_t next_id;
} siw;

static void start_afresh(void)
{
    siw.lists = siw.requests = (struct dapl_map){0};
    dapl_list_init(&siw.completed);
    siw.next_id = FIRST_ID;
}

static struct dapl_process_lock lock = {.rank = DAPL_RANK_LEAF, .reset = start_afresh};

static sigset_t only_sigpipe(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

bool dapl_siw_block_sigpipe(void)
{
    const sigset_t set = only_sigpipe();
    sigset_t previous;
    pthread_sigmask(SIG_BLOCK, &set, &previous);
    return sigismember(&previous, SIGPIPE);
}

void dapl_siw_restore_sigpipe(bool was_blocked)
{
    if (was_blocked)
        return;
    const int error = errno;
    const sigset_t set = only_sigpipe();
    sigtimedwait(&set, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    errno = error;
}

static void free_request(struct request *request)
{
    dapl_list_remove(&request->link);
    dapl_map_remove(&siw.requests, request->id);
    free(request);
}

static void free_list_if_empty(struct ibv_qp *qp)
{
    struct request_list *list = dapl_map_get(&siw.lists, (uintptr_t)qp);
    if (list && dapl_list_is_empty(&list->requests)) {
        dapl_map_remove(&siw.lists, (uintptr_t)qp);
        free(list);
    }
}

/* If it has to be listed, gives it a new id and makes it signalled. False if out of memory. */
static bool list_request(struct ibv_qp *qp, struct ibv_send_wr *wr)
{
    struct request_list *list = dapl_map_get(&siw.lists, (uintptr_t)qp);
    if (!list && wr->opcode != IBV_WR_RDMA_READ)
        return true;
    struct request *request = dapl_calloc(1, sizeof(*request));
    if (!request || !dapl_map_reserve(&siw.requests) || !dapl_map_reserve(&siw.lists) ||
        !(list || (list = dapl_calloc(1, sizeof(*list))))) {
        free(request);
        return false;
    }
    if (!dapl_list_is_linked(&list->requests)) {
        dapl_list_init(&list->requests);
        dapl_map_put(&siw.lists, (uintptr_t)qp, list);
    }
    *request = (struct request){.qp = qp,
                                .id = siw.next_id++,
                                .original_id = wr->wr_id,
                                .signalled = wr->send_flags & IBV_SEND_SIGNALED};
    dapl_list_append(&list->requests, &request->link);
    dapl_map_put(&siw.requests, request->id, request);
    wr->wr_id = request->id;
    wr->send_flags |= IBV_SEND_SIGNALED;
    return true;
}

/* The driver refuses a receive with no segment. */
static void ensure_segment(struct ibv_recv_wr *wr)
{
    static struct ibv_sge empty;
    if (wr->num_sge == 0) {
        wr->sg_list = &empty;
        wr->num_sge = 1;
    }
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    ensure_segment(wr);
    return siw.post_recv(qp, wr, refused);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    ensure_segment(wr);
    return siw.post_srq_recv(srq, wr, refused);
}

static int post_one(struct ibv_qp *qp, struct ibv_send_wr wr)
{
    wr.next = NULL;
    /* The driver stalls on a fenced read. TCP keeps reads in order without. */
    if (wr.opcode == IBV_WR_RDMA_READ)
        wr.send_flags &= ~IBV_SEND_FENCE;
    /* It takes the key to invalidate from the wrong field. */
    if (wr.opcode == IBV_WR_SEND_WITH_INV)
        wr.wr.rdma.rkey = wr.invalidate_rkey;

    dapl_process_lock(&lock);
    const bool has_memory = list_request(qp, &wr);
    dapl_process_unlock(&lock);
    if (!has_memory)
        return ENOMEM;

    struct ibv_send_wr *refused;
    const int error = siw.post_send(qp, &wr, &refused);
    /* A closing QP has queued the request, and fails only to start on it. */
    if (!error || error == ENOTCONN || (error == -1 && errno == ENOTCONN))
        return 0;
    dapl_process_lock(&lock);
    struct request *request = dapl_map_get(&siw.requests, wr.wr_id);
    if (request)
        free_request(request);
    free_list_if_empty(qp);
    dapl_process_unlock(&lock);
    return error;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    DAPL_HOLD_OFF_CANCEL();
    const bool was_blocked = dapl_siw_block_sigpipe();
    int error = 0;
    while (wr && (error = post_one(qp, *wr)) == 0)
        wr = wr->next;
    *refused = wr;
    dapl_siw_restore_sigpipe(was_blocked);
    return error;
}

static void complete_in_order(const struct ibv_wc *wc)
{
    struct request *finished = dapl_map_get(&siw.requests, wc->wr_id);
    if (!finished)
        return;
    finished->wc = *wc;
    finished->wc.wr_id = finished->original_id;
    finished->done = true;

    struct ibv_qp *qp = finished->qp;
    struct request_list *list = dapl_map_get(&siw.lists, (uintptr_t)qp);
    dapl_list_each (struct request, request, &list->requests, link) {
        if (!request->done)
            break;
        if (list->has_failed && request->wc.status == IBV_WC_SUCCESS)
            request->wc.status = IBV_WC_WR_FLUSH_ERR;
        list->has_failed |= request->wc.status != IBV_WC_SUCCESS;
        if (request->signalled || list->has_failed) {
            dapl_list_remove(&request->link);
            dapl_list_append(&siw.completed, &request->link);
        } else {
            free_request(request);
        }
    }
    free_list_if_empty(qp);
}

static bool take_completed(const struct ibv_cq *cq, struct ibv_wc *wc)
{
    dapl_list_each (struct request, request, &siw.completed, link)
        if (request->qp->send_cq == cq) {
            *wc = request->wc;
            free_request(request);
            return true;
        }
    return false;
}

static int poll_cq(struct ibv_cq *cq, int wanted, struct ibv_wc *wc)
{
    int count = 0;
    dapl_process_lock(&lock);
    while (count < wanted) {
        if (!take_completed(cq, &wc[count]) && siw.poll_cq(cq, 1, &wc[count]) <= 0)
            break;
        if (wc[count].wr_id >= FIRST_ID)
            complete_in_order(&wc[count]);
        else
            count++;
    }
    dapl_process_unlock(&lock);
    return count;
}

/* Armed for solicited completions alone, it would never wake. */
static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    (void)solicited_only;
    return siw.req_notify_cq(cq, 0);
}

static void free_requests_of(const struct ibv_qp *qp, struct dapl_list *requests)
{
    dapl_list_each (struct request, request, requests, link)
        if (request->qp == qp)
            free_request(request);
}

void dapl_siw_forget(struct ibv_qp *qp)
{
    if (qp->context->ops.post_send != post_send)
        return;
    dapl_process_lock(&lock);
    struct request_list *list = dapl_map_get(&siw.lists, (uintptr_t)qp);
    if (list)
        free_requests_of(qp, &list->requests);
    free_requests_of(qp, &siw.completed);
    free_list_if_empty(qp);
    dapl_process_unlock(&lock);
}

void dapl_siw_open(struct dapl_device *device)
{
    enum { SPACER_ENTRIES = 32768 }; /* of 32 bytes */
    struct ibv_context_ops *ops = &device->context->ops;
    device->is_siw = device->attr.vendor_id == SIW_VENDOR;
    if (!device->is_siw)
        return;
    dapl_process_lock(&lock);
    if (!siw.post_send) {
        siw.post_send = ops->post_send;
        siw.post_recv = ops->post_recv;
        siw.post_srq_recv = ops->post_srq_recv;
        siw.poll_cq = ops->poll_cq;
        siw.req_notify_cq = ops->req_notify_cq;
    }
    dapl_process_unlock(&lock);
    ops->post_send = post_send;
    ops->post_recv = post_recv;
    ops->post_srq_recv = post_srq_recv;
    ops->poll_cq = poll_cq;
    ops->req_notify_cq = req_notify_cq;

    /* libsiw takes the mmap offset 0x90000 for a failure, so no queue may start there. */
    device->siw_spacer = ibv_create_cq(device->context, SPACER_ENTRIES, NULL, NULL, 0);
}

void dapl_siw_close(struct dapl_device *device)
{
    if (device->siw_spacer)
        ibv_destroy_cq(device->siw_spacer);
}
