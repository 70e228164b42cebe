/*
 * Ending connections and the IA. A connection that the core has released lives on as an orphan:
 * - until its DREQ is answered, so that the kernel retries that;
 * - while its REQ or REP is too young to cancel;
 * - while a worker is in a call on its id;
 * - on iWARP, with its QP, until the stream has ended. Destroying either would block until a
 *   pending request is answered, or reset a stream that still carries completed sends.
 * One that has closed is freed with its QP, since destroying the id waits for the DREP to leave.
 */
#include <poll.h>
#include <stdlib.h>

#include "dapl/verbs/siw.h"
#include "openib_cm/cma.h"

/*
 * The REJ that cancels a REQ or a REP is sent once, and a kernel handles messages on several CPUs.
 * If the REJ is handled first it is lost, and leaves the peer waiting. So a released connection
 * whose REQ or REP is younger than this lives on, until that is answered or reaches this age.
 */
#define CANCEL_AGE DAPL_SEC
/* How long closing an iWARP IA waits for the peers' adapters to answer its FINs. */
#define FIN_TIME DAPL_SEC

void cma_release_qp(struct cma_conn *conn)
{
    if (conn->held_qp)
        dapl_verbs_qp_release(conn->held_qp);
    conn->held_qp = NULL;
}

/* Needs no IA. */
static void destroy(struct cma_conn *conn)
{
    cma_call_finish(&conn->cm->workers, &conn->call);
    dapl_list_remove(&conn->orphan_link);
    if (conn->id)
        rdma_destroy_id(conn->id);
    cma_release_qp(conn);
    free(conn);
}

void cma_conn_free(struct cma_conn *conn)
{
    dapl_timer_stop(&conn->cm->ia->loop, &conn->cancel_timer);
    destroy(conn);
}

static bool awaits_answer(const struct cma_conn *conn)
{
    return conn->phase == CMA_REQUESTED || conn->phase == CMA_ACCEPTED;
}

static void cancel(struct dapl_timer *timer)
{
    cma_conn_free(dapl_container_of(timer, struct cma_conn, cancel_timer));
}

void cma_await_answer(struct cma_conn *conn, enum cma_phase phase, uint32_t qp_number)
{
    conn->phase = phase;
    conn->qp_number = qp_number;
    conn->cancel_time = dapl_now() + CANCEL_AGE;
    conn->cancel_timer.expired = cancel;
}

void cma_cancel_orphans_naming(struct dapl_cm *cm, uint32_t qp_number)
{
    dapl_list_each (struct cma_conn, orphan, &cm->orphans, orphan_link)
        if (awaits_answer(orphan) && orphan->qp_number == qp_number)
            cma_conn_free(orphan);
}

void dapl_cm_disconnect(struct dapl_conn *core)
{
    struct cma_conn *conn = cma_conn_of(core);
    conn->owes_dreq = conn->phase == CMA_ACCEPTED;
    if (conn->phase != CMA_CONNECTED)
        return;
    const bool was_blocked = !cma_is_iwarp(conn->cm) || dapl_siw_block_sigpipe();
    if (cma_sent(conn, "DREQ", DCNT_IA_CM_DREQ_TX, rdma_disconnect(conn->id)))
        conn->phase = CMA_DISCONNECTING;
    dapl_siw_restore_sigpipe(was_blocked);
}

/* A QP in error resets its stream, where rdma_disconnect sends a FIN behind the data. */
static void end_stream(struct cma_conn *conn, bool broken)
{
    if (!broken)
        dapl_cm_disconnect(&conn->core);
    if (!broken && conn->phase == CMA_DISCONNECTING)
        return;
    const bool was_blocked = dapl_siw_block_sigpipe();
    ibv_modify_qp(conn->held_qp->verbs, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                  IBV_QP_STATE);
    dapl_siw_restore_sigpipe(was_blocked);
}

/* In every other phase, destroying the id makes the kernel send the REJ that is owed. */
static void tell_peer(struct cma_conn *conn, bool broken)
{
    static const uint8_t no_mark[CMA_REJECT_MARK];
    if (conn->held_qp)
        end_stream(conn, broken);
    else if (conn->phase == CMA_PEER_DISCONNECTED)
        cma_sent(conn, "DREP, if one was owed", DCNT_IA_CM_DREP_TX, rdma_disconnect(conn->id));
    else if (conn->phase == CMA_OFFERED && cma_is_iwarp(conn->cm))
        rdma_reject(conn->id, no_mark, sizeof(no_mark));
    else
        dapl_cm_disconnect(&conn->core);
}

static void free_with_qp(struct dapl_qp *qp)
{
    cma_conn_free(qp->cm_context);
}

/* Whether destroying its id now could block, or lose data. */
static bool is_busy(struct cma_conn *conn)
{
    return (conn->held_qp && conn->phase != CMA_ENDED) ||
           cma_call_is_running(&conn->cm->workers, &conn->call);
}

void dapl_cm_release(struct dapl_conn *core, bool broken)
{
    struct cma_conn *conn = cma_conn_of(core);
    struct dapl_cm *cm = conn->cm;
    if (cma_call_cancel(&cm->workers, &conn->call))
        conn->phase = CMA_ENDED;
    tell_peer(conn, broken);
    struct dapl_qp *qp = core->ep ? core->ep->qp : NULL;
    core->ep = NULL;
    dapl_list_append(&cm->orphans, &conn->orphan_link);

    const bool can_send = !cm->ia->failed;
    if (is_busy(conn) || (can_send && conn->phase == CMA_DISCONNECTING))
        return;
    if (can_send && awaits_answer(conn) && dapl_now() < conn->cancel_time) {
        dapl_timer_start(&cm->ia->loop, &conn->cancel_timer, conn->cancel_time);
    } else if (can_send && qp && conn->phase == CMA_PEER_DISCONNECTED) {
        dapl_list_remove(&conn->orphan_link);
        conn->phase = CMA_ENDED;
        qp->cm_context = conn;
        qp->on_destroy = free_with_qp;
    } else {
        cma_conn_free(conn);
    }
}

/* The answer has come, so it is released again, from the phase that this puts it in. */
void cma_on_orphan_event(struct cma_conn *conn, const struct cma_event *event)
{
    if (event->type == RDMA_CM_EVENT_ESTABLISHED)
        conn->phase = CMA_CONNECTED;
    else if (event->type == RDMA_CM_EVENT_DISCONNECTED && !cma_is_iwarp(conn->cm))
        conn->phase = CMA_PEER_DISCONNECTED;
    else
        conn->phase = CMA_ENDED;
    dapl_timer_stop(&conn->cm->ia->loop, &conn->cancel_timer);
    dapl_list_remove(&conn->orphan_link);
    if (conn->phase == CMA_ENDED)
        cma_conn_free(conn);
    else
        dapl_cm_release(&conn->core, false);
}

static bool has_closing_stream(const struct dapl_cm *cm)
{
    dapl_list_each (struct cma_conn, orphan, &cm->orphans, orphan_link)
        if (orphan->held_qp && orphan->phase != CMA_REQUESTED)
            return true;
    return false;
}

static void await_streams(struct dapl_cm *cm)
{
    const uint64_t deadline = dapl_now() + FIN_TIME;
    for (uint64_t now; !cm->ia->failed && has_closing_stream(cm) && (now = dapl_now()) < deadline;)
        if (!cma_take_event(cm))
            poll(&(struct pollfd){.fd = cm->channel->fd, .events = POLLIN}, 1,
                 (int)((deadline - now) / DAPL_MSEC) + 1);
}

/* The IA may be gone by now. */
static void *destroy_the_rest(void *argument)
{
    struct dapl_cm *cm = argument;
    dapl_list_each (struct cma_conn, orphan, &cm->orphans, orphan_link)
        destroy(orphan);
    cma_workers_destroy(&cm->workers);
    if (cm->channel)
        rdma_destroy_event_channel(cm->channel);
    free(cm);
    return NULL;
}

/* What would block is left to a thread, which ends when the last request is answered. */
void dapl_cm_close(struct dapl_ia *ia)
{
    struct dapl_cm *cm = ia->cm;
    await_streams(cm);
    cma_workers_stop(&cm->workers);
    dapl_list_each (struct cma_conn, orphan, &cm->orphans, orphan_link) {
        const bool would_block = is_busy(orphan) && (awaits_answer(orphan) || !orphan->held_qp);
        dapl_task_cancel(&ia->loop, &orphan->call.on_failure);
        if (!would_block)
            cma_conn_free(orphan);
    }
    dapl_timer_stop(&ia->loop, &cm->delay_timer);
    dapl_watch_remove(&ia->loop, &cm->watch);
    if (cm->address_id)
        rdma_destroy_id(cm->address_id);
    if (ia->device)
        dapl_verbs_close(ia);
    if (dapl_list_is_empty(&cm->orphans) || cma_thread_start(destroy_the_rest, cm) != 0)
        destroy_the_rest(cm);
}
