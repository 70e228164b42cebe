#include "test/unit/scripted.h"

#include <check.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct script script;

struct dapl_cq {
    struct {
        struct dapl_dto *dto;
        DAT_DTO_COMPLETION_STATUS status;
    } entries[SCRIPT_MAX];
    int first, count, fd;
};

void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *instance);

DAT_IA_HANDLE script_open(void)
{
    setenv("DAT_OVERRIDE", "/dev/null", 1);
    dat_provider_init(&(DAT_PROVIDER_INFO){"scripted", 2, 0, DAT_FALSE}, "nowhere 0");
    DAT_EVD_HANDLE async = NULL;
    DAT_IA_HANDLE ia;
    ck_assert_uint_eq(dat_ia_open("scripted", 8, &async, &ia), DAT_SUCCESS);
    return ia;
}

void script_connect(DAT_EP_HANDLE ep, DAT_EVD_HANDLE connection)
{
    struct sockaddr peer = {.sa_family = AF_INET};
    DAT_EVENT event;
    ck_assert_uint_eq(
        dat_ep_connect(ep, &peer, 1, DAT_TIMEOUT_INFINITE, 0, NULL, DAT_QOS_BEST_EFFORT, 0),
        DAT_SUCCESS);
    script.ep = ep;
    script_report(ep, DAPL_CM_ESTABLISHED);
    ck_assert_uint_eq(dat_evd_dequeue(connection, &event), DAT_SUCCESS);
    ck_assert_int_eq(event.event_number, DAT_CONNECTION_EVENT_ESTABLISHED);
}

void script_complete(struct dapl_dto *dto, DAT_DTO_COMPLETION_STATUS status)
{
    struct dapl_evd *evd =
        dto->op == DAPL_OP_RECEIVE ? script.ep->receive_evd : script.ep->request_evd;
    dapl_lock(&evd->object.lock);
    evd->cq->entries[evd->cq->count].dto = dto;
    evd->cq->entries[evd->cq->count++].status = status;
    if (!script.is_silent)
        eventfd_write(evd->cq->fd, 1);
    dapl_unlock(&evd->object.lock);
}

void script_report(struct dapl_ep *ep, enum dapl_cm_event what)
{
    dapl_ia_lock(ep->object.ia);
    if (script.conn.ep)
        dapl_conn_report(&script.conn, &(struct dapl_cm_report){.what = what});
    dapl_ia_unlock(ep->object.ia);
}

const char dapl_cm_name[] = "SCRIPTED";

DAT_RETURN dapl_cm_open(struct dapl_ia *ia, const char *where, int port)
{
    ia->address.any.sa_family = AF_INET;
    ia->attr.max_evd_qlen = ia->attr.max_dto_per_ep = ia->attr.max_iov_segments_per_dto =
        SCRIPT_MAX;
    ia->attr.max_srqs = ia->attr.max_recv_per_srq = SCRIPT_MAX;
    ia->can.skips_completions = true;
    return DAT_SUCCESS;
}

DAT_RETURN dapl_cm_connect(const struct dapl_ep_view *ep, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data,
                           struct dapl_conn **conn)
{
    script.conn.ep = ep;
    *conn = &script.conn;
    return DAT_SUCCESS;
}

void dapl_cm_disconnect(struct dapl_conn *conn)
{
    script.disconnects++;
}

void dapl_cm_release(struct dapl_conn *conn, bool broken)
{
    conn->ep = NULL;
    script.releases++;
}

DAT_RETURN dapl_tp_cq_create(struct dapl_ia *ia, struct dapl_evd *evd, struct dapl_lock *evd_lock,
                             uint64_t depth, struct dapl_cq **cq)
{
    *cq = calloc(1, sizeof(**cq));
    if (!*cq)
        return DAPL_NO_MEMORY;
    (*cq)->fd = eventfd(0, EFD_NONBLOCK);
    return DAT_SUCCESS;
}

void dapl_tp_cq_destroy(struct dapl_cq *cq)
{
    close(cq->fd);
    free(cq);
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
    enum dapl_yield yield = DAPL_YIELD_NOTHING;
    script.polls++;
    for (; yield == DAPL_YIELD_NOTHING && cq->first < cq->count; cq->first++)
        yield = dapl_dto_complete(cq->entries[cq->first].dto,
                                  &(struct dapl_outcome){.status = cq->entries[cq->first].status,
                                                         .taker = &script.ep->view},
                                  event);
    return yield;
}

int dapl_tp_cq_fd(const struct dapl_cq *cq)
{
    return cq->fd;
}

void dapl_tp_cq_acknowledge(struct dapl_cq *cq)
{
    eventfd_t ignored;
    eventfd_read(cq->fd, &ignored);
}

DAT_RETURN dapl_tp_qp_create(const struct dapl_ep_view *ep, struct dapl_qp **qp)
{
    *qp = (struct dapl_qp *)&script;
    return DAT_SUCCESS;
}

void dapl_tp_qp_error(struct dapl_qp *qp)
{
    script.errors++;
}

int dapl_tp_post_request(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    script.requests[script.request_count++] = dto;
    return 0;
}

int dapl_tp_post_receive(struct dapl_qp *qp, struct dapl_dto *dto,
                         const struct dapl_request *request)
{
    script.receives[script.receive_count++] = dto;
    return 0;
}

int dapl_tp_srq_post(struct dapl_shared_queue *queue, struct dapl_dto *dto,
                     const struct dapl_request *request)
{
    return dapl_tp_post_receive(NULL, dto, request);
}

static DAT_RETURN be_slow(void)
{
    const int number = ++script.slow_calls_begun;
    while (script.slow_calls_allowed < number)
        sched_yield();
    return DAT_SUCCESS;
}

DAT_RETURN dapl_tp_mr_create(struct dapl_region *region)
{
    return be_slow();
}

DAT_RETURN dapl_tp_mr_destroy(const struct dapl_region *region)
{
    return be_slow();
}

/* The rest of the interface, which these tests have no use for. */
/* clang-format off */
void dapl_cm_close(struct dapl_ia *ia) {}
DAT_RETURN dapl_cm_listen(struct dapl_sp_view *sp) { return DAPL_UNSUPPORTED; }
void dapl_cm_unlisten(struct dapl_sp_view *sp) {}
bool dapl_cm_accept(struct dapl_conn *conn, struct dapl_private_data data) { return false; }
void dapl_cm_reject(struct dapl_conn *conn, struct dapl_private_data data) {}
void dapl_cm_established(struct dapl_conn *conn) {}
DAT_RETURN dapl_tp_pd_create(struct dapl_ia *ia, struct dapl_pd **pd) { return DAT_SUCCESS; }
void dapl_tp_pd_destroy(struct dapl_pd *pd) {}
DAT_RETURN dapl_tp_mw_create(struct dapl_pd *pd, DAT_RMR_SCOPE scope,
                             struct dapl_mw **mw) { return DAPL_UNSUPPORTED; }
void dapl_tp_mw_destroy(struct dapl_pd *pd, struct dapl_mw *mw) {}
void dapl_tp_cq_reserve(struct dapl_cq *cq, uint64_t depth) {}
void dapl_tp_cq_arm(struct dapl_cq *cq, bool solicited_only) {}
bool dapl_tp_qp_is_quiet(const struct dapl_qp *qp) { return true; }
void dapl_tp_qp_await_quiet(struct dapl_qp *qp) {}
uint32_t dapl_tp_qp_room(struct dapl_qp *qp, bool is_receive, uint32_t wanted) { return UINT32_MAX; }
void dapl_tp_qp_destroy(struct dapl_qp *qp) {}
void dapl_tp_qp_describe(const struct dapl_qp *qp, struct dapl_qp_description *description) {}
int dapl_tp_post_bind(struct dapl_qp *qp, struct dapl_dto *dto, const struct dapl_bind *bind,
                      DAT_RMR_CONTEXT *key) { return EOPNOTSUPP; }
DAT_RETURN dapl_tp_srq_create(struct dapl_pd *pd, struct dapl_srq *srq, struct dapl_lock *srq_lock,
                              int depth, int max_segments,
                              struct dapl_shared_queue **queue) { return DAT_SUCCESS; }
void dapl_tp_srq_destroy(struct dapl_shared_queue *queue) {}
DAT_RETURN dapl_tp_srq_resize(struct dapl_shared_queue *queue, int depth) { return DAPL_UNSUPPORTED; }
DAT_RETURN dapl_tp_srq_arm(struct dapl_shared_queue *queue, int low_watermark) { return DAPL_UNSUPPORTED; }
void dapl_tp_ah_free(struct dapl_ah *ah) {}
/* clang-format on */
