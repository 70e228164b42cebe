/* The side that listens: a TCP port for each qualifier, and requests up to their REP or REJ. */
#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <string.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "openib_ucm/scm/internal.h"

#define SHORTAGE_PAUSE (100 * DAPL_MSEC)

enum { ACCEPTS_PER_TURN = 16, SECONDS_FOR_A_REQUEST = 30 };

struct scm_socket {
    struct ucm_descriptor descriptor;
    struct dapl_timer pause;
    struct scm_listener *listener;
};

struct scm_listener {
    struct scm *scm;
    DAT_CONN_QUAL qualifier;
    struct scm_socket own, upstreams; /* on the IA's address, and on scm->upstream_address */
};

static void send_rej(struct scm_conn *conn, const struct scm_message *rej)
{
    scm_send(conn, rej);
    scm_stream_half_open(conn, SCM_LINGERING);
}

void scm_refuse(struct scm_conn *conn, enum scm_type type, struct dapl_private_data data)
{
    const struct scm_message rej = scm_offer_of(conn, type, &(struct ucm_qp){0}, data);
    send_rej(conn, &rej);
}

void scm_reject(struct scm_conn *conn, struct dapl_private_data data)
{
    if (conn->state == SCM_OFFERED)
        scm_refuse(conn, SCM_REJ_BY_CONSUMER, data);
    else
        scm_conn_free(conn);
}

static bool offer(struct scm_conn *conn)
{
    struct dapl_sp_view *sp = dapl_sp_find(conn->scm->link->ia, conn->qualifier);
    struct dapl_conn *core = sp ? ucm_blank(conn->scm->engine) : NULL;
    if (!core)
        return false;
    const struct dapl_cm_request request = {
        .conn = core,
        .host.v4 = {.sin_family = AF_INET, .sin_addr = conn->peer.sin_addr},
        .port = ntohs(conn->peer.sin_port),
        .data = {conn->request.data, conn->request.size},
        .max_answer_data = SCM_DATA_MAX,
    };
    if (dapl_sp_offer(sp, &request) != DAPL_REQUEST_TAKEN) {
        ucm_release(core, dapl_now(), false);
        return false;
    }
    scm_conn_attach(conn, core);
    conn->state = SCM_OFFERED;
    return true;
}

void scm_on_request(struct scm_conn *conn, const struct scm_message *request)
{
    const struct dapl_ia *ia = conn->scm->link->ia;
    if (request->from_dapl_ng) {
        send_rej(conn, &(struct scm_message){
                           .type = SCM_REJ, .from_dapl_ng = true, .host = ia->address.v4});
        return;
    }
    conn->request = *request;
    if (request->datagram)
        dapl_error("%s: %s runs upstream's scm, whose UD endpoints do not talk to ours; install "
                   "dapl-ng on both sides",
                   ia->name, scm_peer_name(conn).text);
    if (request->datagram || !offer(conn))
        scm_refuse(conn, SCM_REJ, (struct dapl_private_data){0});
}

bool scm_accept(struct scm_conn *conn, const struct ucm_side *side)
{
    if (conn->state != SCM_OFFERED || !scm_join(conn, &conn->request, &side->qp))
        return false;
    struct scm_message reply = scm_offer_of(conn, SCM_REP, &side->qp, side->data);
    reply.mtu = DAPL_MIN(reply.mtu, conn->request.mtu);
    conn->state = SCM_REPLIED;
    scm_send(conn, &reply);
    return true;
}

static int take_stream(const struct scm_socket *socket)
{
    struct scm_conn *conn = scm_conn_new(socket->listener->scm);
    if (!conn)
        return ENOMEM;
    conn->qualifier = socket->listener->qualifier;
    int error = ucm_descriptor_accept(&conn->socket, socket->descriptor.watch.fd, &conn->peer);
    if (!error)
        error = scm_stream_watch(conn, EPOLLIN);
    if (error)
        scm_conn_free(conn);
    else
        scm_stream_half_open(conn, SCM_ARRIVING);
    return error;
}

/* A stream that cannot be taken stays in the kernel's queue, and would wake the loop for ever. */
static void on_streams(struct dapl_watch *watch, uint32_t events)
{
    (void)events;
    struct scm_socket *socket = dapl_container_of(watch, struct scm_socket, descriptor.watch);
    struct dapl_ia *ia = socket->listener->scm->link->ia;
    int error = 0;
    for (int i = 0; i < ACCEPTS_PER_TURN && !error; i++)
        error = take_stream(socket);
    if (!error || error == EAGAIN || error == ECONNABORTED)
        return;
    dapl_error("%s cannot take a request over TCP: %s; a peer that runs upstream's scm takes a "
               "descriptor for each connection, so check `ulimit -n`",
               ia->name, strerror(error));
    dapl_watch_change(&ia->loop, watch, 0);
    dapl_timer_start(&ia->loop, &socket->pause, dapl_now() + SHORTAGE_PAUSE);
}

static void on_pause_over(struct dapl_timer *timer)
{
    struct scm_socket *socket = dapl_container_of(timer, struct scm_socket, pause);
    dapl_watch_change(&socket->listener->scm->link->ia->loop, &socket->descriptor.watch, EPOLLIN);
}

static void close_socket(struct scm *scm, struct scm_socket *socket)
{
    dapl_timer_stop(&scm->link->ia->loop, &socket->pause);
    ucm_descriptor_close(&socket->descriptor, &scm->link->ia->loop);
}

static int open_socket(struct scm_listener *listener, struct scm_socket *socket,
                       struct in_addr host)
{
    *socket = (struct scm_socket){
        .descriptor.watch.ready = on_streams, .pause.expired = on_pause_over, .listener = listener};
    int error = ucm_descriptor_open(&socket->descriptor, AF_INET, SOCK_STREAM);
    if (error)
        return error;
    const int fd = socket->descriptor.watch.fd;
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons(scm_qualifier_port(listener->qualifier)),
                                        .sin_addr = host};
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    /* A requester that is slow to speak then waits in the kernel, and is not half open here. */
    setsockopt(fd, SOL_TCP, TCP_DEFER_ACCEPT, &(int){SECONDS_FOR_A_REQUEST}, sizeof(int));
    if (DAPL_TRY(-1, bind, fd, (const struct sockaddr *)&address, sizeof(address)) != 0 ||
        listen(fd, SOMAXCONN) != 0)
        error = errno;
    else
        error =
            dapl_watch_add(&listener->scm->link->ia->loop, &socket->descriptor.watch, fd, EPOLLIN);
    if (error)
        close_socket(listener->scm, socket);
    return error;
}

static void free_listener(struct scm_listener *listener)
{
    close_socket(listener->scm, &listener->own);
    close_socket(listener->scm, &listener->upstreams);
    free(listener);
}

static int add_listener(struct scm *scm, DAT_CONN_QUAL qualifier)
{
    struct scm_listener *listener = dapl_calloc(1, sizeof(*listener));
    if (!listener)
        return ENOMEM;
    *listener = (struct scm_listener){.scm = scm, .qualifier = qualifier};
    int error = open_socket(listener, &listener->own, scm->link->ia->address.v4.sin_addr);
    if (!error && scm->upstream_address.s_addr)
        open_socket(listener, &listener->upstreams, scm->upstream_address);
    if (!error && !dapl_map_put(&scm->listeners, scm_qualifier_port(qualifier), listener))
        error = ENOMEM;
    if (error)
        free_listener(listener);
    return error;
}

/*
 * Qualifiers that differ by 65,536 share a port, and ours stay distinct. So only the smallest has
 * a right to it; the others, like those whose port is privileged, listen there if they can.
 */
int scm_listen(struct scm *scm, DAT_CONN_QUAL qualifier)
{
    const uint16_t port = scm_qualifier_port(qualifier);
    if (!scm->enabled || !port)
        return 0;
    const bool has_right = qualifier <= UINT16_MAX;
    struct scm_listener *holder = dapl_map_get(&scm->listeners, port);
    if (holder && has_right) {
        holder->qualifier = qualifier;
        return 0;
    }
    const int error = holder ? EADDRINUSE : add_listener(scm, qualifier);
    if (error != EACCES && (error != EADDRINUSE || has_right))
        return error;
    dapl_trace(DAPL_LOG_WARNING,
               "%s: upstream's scm cannot reach qualifier %" PRIu64 " on TCP port %u: %s",
               scm->link->ia->name, qualifier, port, strerror(error));
    return 0;
}

void scm_unlisten(struct scm *scm, DAT_CONN_QUAL qualifier)
{
    struct scm_listener *listener = dapl_map_get(&scm->listeners, scm_qualifier_port(qualifier));
    if (!listener || listener->qualifier != qualifier)
        return;
    dapl_map_remove(&scm->listeners, scm_qualifier_port(qualifier));
    free_listener(listener);
}
