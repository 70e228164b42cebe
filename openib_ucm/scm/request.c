/*
 * The side that connects. TCP is tried beside the engine's look-up, once that is refused or
 * overdue, and whichever is answered first has the connection.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>

#include "dapl/util/log.h"
#include "openib_ucm/scm/internal.h"

/* About 7 s. A firewall may pass only our own ports, and then silence means that nobody listens. */
enum { SYN_REPEATS_TO_STRANGERS = 2 };

static bool runs_upstream(const struct scm *scm, struct in_addr host)
{
    return dapl_map_get(&scm->upstream_hosts, host.s_addr);
}

void scm_end_guess(struct scm_conn *conn)
{
    conn->scm->guesses -= conn->is_guess;
    conn->is_guess = false;
}

static void dial(struct scm_conn *conn)
{
    int error = ucm_descriptor_open(&conn->socket, AF_INET, SOCK_STREAM);
    const int fd = conn->socket.watch.fd;
    if (error == EMFILE)
        dapl_error("%s: out of file descriptors, and a peer that runs upstream's scm takes one for "
                   "each connection; raise the limit with `ulimit -n`",
                   conn->scm->link->ia->name);
    if (!error && !runs_upstream(conn->scm, conn->peer.sin_addr))
        setsockopt(fd, SOL_TCP, TCP_SYNCNT, &(int){SYN_REPEATS_TO_STRANGERS}, sizeof(int));
    if (!error && connect(fd, (struct sockaddr *)&conn->peer, sizeof(conn->peer)) != 0 &&
        errno != EINPROGRESS)
        error = errno;
    if (error || scm_stream_watch(conn, EPOLLOUT))
        scm_stream_close(conn, SCM_IDLE);
    else
        conn->state = SCM_DIALING;
}

static struct scm_conn *start(struct scm *scm, struct dapl_conn *core, struct in_addr host,
                              const struct ucm_message *request)
{
    struct scm_conn *conn = scm_conn_new(scm);
    if (!conn)
        return NULL;
    scm_conn_attach(conn, core);
    conn->peer = (struct sockaddr_in){.sin_family = AF_INET,
                                      .sin_port = htons(scm_qualifier_port(request->qualifier)),
                                      .sin_addr = host};
    conn->own = request->qp;
    conn->request = scm_offer_of(conn, SCM_REQ, &request->qp,
                                 (struct dapl_private_data){request->data, request->size});
    conn->request.from_dapl_ng = true;
    return conn;
}

bool scm_try(struct scm *scm, struct dapl_conn *core, const struct ucm_search *search)
{
    if (!scm->enabled || search->request->datagram)
        return false;
    const struct in_addr host = ucm_address_of(search->host, 0).v4.sin_addr;
    const bool is_guess = !search->failure && !runs_upstream(scm, host);
    if (is_guess && (!search->overdue || scm->guesses == SCM_GUESSES_MAX))
        return false;

    struct scm_conn *conn = *ucm_fallback_of(core);
    if (!conn && !(conn = start(scm, core, host, search->request)))
        return false;
    if (search->failure) {
        conn->lookup_failed = true;
        conn->failure = *search->failure;
    }
    if (conn->state == SCM_IDLE)
        dial(conn);
    if (conn->state != SCM_DIALING && conn->state != SCM_REQUESTING)
        return false;
    scm_end_guess(conn);
    conn->is_guess = is_guess && !conn->lookup_failed;
    scm->guesses += conn->is_guess;
    return true;
}

/* True if the connection is now this stream's; otherwise the look-up was answered first. */
static bool take_over(struct scm_conn *conn)
{
    if (ucm_stop_search(conn->core, dapl_now()))
        return true;
    scm_stream_close(conn, SCM_OVER);
    return false;
}

static void find_nobody(struct scm_conn *conn)
{
    dapl_map_remove(&conn->scm->upstream_hosts, conn->peer.sin_addr.s_addr);
    scm_stream_close(conn, SCM_IDLE);
    if (conn->lookup_failed && take_over(conn))
        scm_report(conn, conn->failure);
}

void scm_on_dialed(struct scm_conn *conn)
{
    struct sockaddr_in *own = &conn->request.host;
    const int fd = conn->socket.watch.fd;
    int error = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    getsockname(fd, (struct sockaddr *)own, &(socklen_t){sizeof(*own)});
    /* With no listener on this host, a socket that draws the same port connects to itself. */
    if (error || memcmp(own, &conn->peer, sizeof(*own)) == 0) {
        find_nobody(conn);
        return;
    }
    conn->state = SCM_REQUESTING;
    dapl_watch_change(&conn->scm->link->ia->loop, &conn->socket.watch, EPOLLIN);
    scm_send(conn, &conn->request);
}

/* One of ours: it names its IA's address, which may not be the one that the consumer gave. */
static void return_to_datagrams(struct scm_conn *conn, const struct scm_message *answer)
{
    struct scm *scm = conn->scm;
    dapl_map_remove(&scm->upstream_hosts, conn->peer.sin_addr.s_addr);
    scm_stream_close(conn, SCM_OVER);
    const struct in6_addr host = ucm_host_of(
        &(union dapl_address){.v4 = {.sin_family = AF_INET, .sin_addr = answer->host.sin_addr}});
    ucm_search_at(conn->core, dapl_now(), &host);
    scm->schedule(scm->engine);
}

static void fail(struct scm_conn *conn, struct dapl_cm_report report)
{
    scm_stream_close(conn, SCM_OVER);
    scm_report(conn, report);
}

static void establish(struct scm_conn *conn, const struct scm_message *reply)
{
    if (reply->datagram || !scm_join(conn, reply, &conn->own)) {
        fail(conn, (struct dapl_cm_report){.what = DAPL_CM_BROKEN,
                                           .why = "the QP could not be connected"});
        return;
    }
    scm_end_guess(conn);
    conn->state = SCM_OPEN;
    scm_send(conn, &(struct scm_message){.type = SCM_RTU});
    dapl_count(conn->scm->link->ia, DCNT_IA_CM_ACTIVE_EST);
    scm_report(conn, (struct dapl_cm_report){.what = DAPL_CM_ESTABLISHED,
                                             .data = {reply->data, reply->size}});
}

void scm_on_answer(struct scm_conn *conn, const struct scm_message *answer)
{
    if (answer && answer->from_dapl_ng) {
        return_to_datagrams(conn, answer);
    } else if (answer && answer->type >= SCM_REP && answer->type <= SCM_REJ) {
        dapl_map_put(&conn->scm->upstream_hosts, conn->peer.sin_addr.s_addr, conn->scm);
        if (!take_over(conn))
            return;
        if (answer->type == SCM_REP)
            establish(conn, answer);
        else if (answer->type == SCM_REJ)
            fail(conn, (struct dapl_cm_report){.what = DAPL_CM_REFUSED, .why = "REJ"});
        else
            fail(conn, (struct dapl_cm_report){.what = DAPL_CM_REJECTED,
                                               .data = {answer->data, answer->size}});
    } else if (conn->request.size > SCM_DATA_MAX &&
               (conn->lookup_failed || runs_upstream(conn->scm, conn->peer.sin_addr))) {
        dapl_error("%s: %s refused %u bytes of private data; upstream's scm takes at most %d",
                   conn->scm->link->ia->name, scm_peer_name(conn).text, conn->request.size,
                   SCM_DATA_MAX);
        if (take_over(conn))
            fail(conn, (struct dapl_cm_report){.what = DAPL_CM_REFUSED, .why = "too much data"});
    } else {
        find_nobody(conn);
    }
}
