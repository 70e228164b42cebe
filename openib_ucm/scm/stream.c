/* A stream's socket and its messages, and a connection from its RTU to its end. */
#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "openib_ucm/scm/internal.h"

static void on_ready(struct dapl_watch *watch, uint32_t events);

struct scm_conn *scm_conn_new(struct scm *scm)
{
    struct scm_conn *conn = dapl_calloc(1, sizeof(*conn));
    if (conn) {
        conn->scm = scm;
        conn->socket.watch.ready = on_ready;
    }
    return conn;
}

static void leave_half_open(struct scm_conn *conn)
{
    conn->scm->half_open_count -= dapl_list_is_linked(&conn->half_open_link);
    dapl_list_remove(&conn->half_open_link);
}

void scm_conn_attach(struct scm_conn *conn, struct dapl_conn *core)
{
    leave_half_open(conn);
    conn->core = core;
    *ucm_fallback_of(core) = conn;
}

static void detach(struct scm_conn *conn)
{
    if (conn->core)
        *ucm_fallback_of(conn->core) = NULL;
    conn->core = NULL;
}

void scm_conn_free(struct scm_conn *conn)
{
    scm_stream_close(conn, SCM_OVER);
    leave_half_open(conn);
    detach(conn);
    free(conn);
}

int scm_stream_watch(struct scm_conn *conn, uint32_t events)
{
    const int fd = conn->socket.watch.fd;
    setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return dapl_watch_add(&conn->scm->link->ia->loop, &conn->socket.watch, fd, events);
}

void scm_stream_close(struct scm_conn *conn, enum scm_state state)
{
    ucm_descriptor_close(&conn->socket, &conn->scm->link->ia->loop);
    scm_end_guess(conn);
    conn->input_size = 0;
    conn->state = state;
}

void scm_stream_half_open(struct scm_conn *conn, enum scm_state state)
{
    struct scm *scm = conn->scm;
    leave_half_open(conn);
    detach(conn);
    if (scm->half_open_count == SCM_HALF_OPEN_MAX)
        scm_conn_free(dapl_container_of(scm->half_open.next, struct scm_conn, half_open_link));
    dapl_list_append(&scm->half_open, &conn->half_open_link);
    scm->half_open_count++;
    conn->state = state;
    if (state == SCM_LINGERING)
        shutdown(conn->socket.watch.fd, SHUT_WR);
}

/* Each counter of arrivals follows the one of departures. */
static void note(const struct scm_conn *conn, enum scm_type type, bool arrived)
{
    static const DAT_IA_COUNTERS departures[] = {
        [SCM_REQ] = DCNT_IA_CM_REQ_TX,     [SCM_REP] = DCNT_IA_CM_REP_TX,
        [SCM_RTU] = DCNT_IA_CM_RTU_TX,     [SCM_REJ_BY_CONSUMER] = DCNT_IA_CM_USER_REJ_TX,
        [SCM_REJ] = DCNT_IA_CM_ERR_REJ_TX,
    };
    const DAT_IA_COUNTERS counter = type == SCM_CLOSE ? DCNT_IA_CM_DREQ_TX : departures[type];
    dapl_count(conn->scm->link->ia, (DAT_IA_COUNTERS)(counter + arrived));
    dapl_trace(DAPL_LOG_CM, "scm %s %s port %u: %s", arrived ? "<-" : "->",
               scm_peer_name(conn).text, ntohs(conn->peer.sin_port), scm_type_name(type));
}

/* All that a stream ever carries fits the smallest socket buffer. */
void scm_send(struct scm_conn *conn, const struct scm_message *message)
{
    dapl_assert_ia_locked(conn->scm->link->ia);
    uint8_t bytes[SCM_MESSAGE_MAX];
    const size_t size = scm_encode(message, bytes);
    note(conn, message->type, false);
    if (send(conn->socket.watch.fd, bytes, size, MSG_NOSIGNAL) != (ssize_t)size)
        shutdown(conn->socket.watch.fd, SHUT_RDWR);
}

struct scm_message scm_offer_of(const struct scm_conn *conn, enum scm_type type,
                                const struct ucm_qp *qp, struct dapl_private_data data)
{
    const struct ucm_link *link = conn->scm->link;
    const struct ucm_place place = ucm_port_for_upstream(&link->port, link->ia->device).place;
    struct scm_message message = {.type = type,
                                  .host = link->ia->address.v4,
                                  .qpn = qp->number,
                                  .lid = place.lid,
                                  .gid = place.gid,
                                  .mtu = qp->mtu,
                                  .reads_in = qp->reads_in,
                                  .size = (uint16_t)data.size};
    if (data.size)
        memcpy(message.data, data.bytes, (size_t)DAPL_MIN(data.size, SCM_DATA_MAX));
    return message;
}

bool scm_join(const struct scm_conn *conn, const struct scm_message *remote,
              const struct ucm_qp *own)
{
    const struct ucm_link *link = conn->scm->link;
    const struct ucm_port port = ucm_port_for_upstream(&link->port, link->ia->device);
    const struct ucm_place place =
        ucm_port_view(&port, (struct ucm_place){.gid = remote->gid, .lid = remote->lid});
    const struct dapl_verbs_path path = {
        .ah = ucm_port_path(&port, &place),
        .mtu = (enum ibv_mtu)DAPL_MIN(own->mtu, remote->mtu),
        .remote_qpn = remote->qpn,
        .remote_psn = SCM_FIRST_PSN,
        .local_psn = SCM_FIRST_PSN,
        .reads_in = own->reads_in,
        .reads_out = DAPL_MIN(own->reads_out, remote->reads_in),
        .ack_timer = UCM_ACK_TIMER,
    };
    const int error = dapl_verbs_connect(conn->core->ep, &path);
    if (error)
        dapl_error("%s cannot connect a QP to %s, which runs upstream's scm: %s; on RoCE the first "
                   "GIDs of the two ports must reach each other",
                   link->ia->name, scm_peer_name(conn).text, strerror(error));
    return !error;
}

void scm_report(struct scm_conn *conn, struct dapl_cm_report report)
{
    dapl_conn_report(conn->core, &report);
}

void scm_disconnect(struct scm_conn *conn)
{
    if (conn->state != SCM_OPEN && conn->state != SCM_REPLIED)
        return;
    conn->state = SCM_CLOSING;
    scm_send(conn, &(struct scm_message){.type = SCM_CLOSE});
}

/* Upstream writes with SIGPIPE on, so a stream that it may still write to is not reset. */
void scm_release(struct scm_conn *conn)
{
    switch (conn->state) {
    case SCM_OFFERED:
        scm_refuse(conn, SCM_REJ, (struct dapl_private_data){0});
        break;
    case SCM_REPLIED:
    case SCM_OPEN:
        scm_disconnect(conn);
        /* fall through */
    case SCM_CLOSING:
        scm_stream_half_open(conn, SCM_LINGERING);
        break;
    default:
        scm_conn_free(conn);
        break;
    }
}

/* Upstream stops its QP as it closes, gracefully or not. If it dies, the stream only ends. */
static void end(struct scm_conn *conn, bool announced)
{
    struct dapl_cm_report report = {.what = DAPL_CM_BROKEN, .why = "the peer's process is gone"};
    if (conn->state == SCM_CLOSING)
        report = (struct dapl_cm_report){.what = DAPL_CM_CLOSED};
    else if (announced)
        report = (struct dapl_cm_report){.what = DAPL_CM_PEER_ABORT};
    const bool is_heard = conn->state != SCM_OFFERED;
    scm_stream_close(conn, SCM_OVER);
    if (is_heard)
        scm_report(conn, report);
}

/* `message` is NULL at the end of the stream. */
static void handle(struct scm_conn *conn, const struct scm_message *message)
{
    const bool is_rtu = message && message->type == SCM_RTU;
    if (conn->state == SCM_REQUESTING) {
        scm_on_answer(conn, message);
    } else if (conn->state == SCM_ARRIVING && message && message->type == SCM_REQ) {
        scm_on_request(conn, message);
    } else if (!conn->core) {
        if (!is_rtu)
            scm_conn_free(conn);
    } else if (is_rtu && conn->state == SCM_REPLIED) {
        conn->state = SCM_OPEN;
        dapl_count(conn->scm->link->ia, DCNT_IA_CM_PASSIVE_EST);
        scm_report(conn, (struct dapl_cm_report){.what = DAPL_CM_ESTABLISHED});
    } else if (!is_rtu) {
        end(conn, message && message->type == SCM_CLOSE);
    }
}

static void drop(struct scm_conn *conn, const char *flaw)
{
    struct dapl_ia *ia = conn->scm->link->ia;
    dapl_count(ia, DCNT_IA_CM_ERR_UNEXPECTED);
    dapl_trace(DAPL_LOG_CM, "scm: %s sent a message %s", scm_peer_name(conn).text, flaw);
    if (flaw == scm_too_old)
        dapl_error("%s: the scm of %s speaks a protocol older than version 8; upgrade its DAPL",
                   ia->name, scm_peer_name(conn).text);
    handle(conn, NULL);
}

/*
 * One message a turn, since handling it may free the record. So the bytes are only looked at until
 * they make up a message, and what follows it stays in the socket for the next turn.
 */
static void on_ready(struct dapl_watch *watch, uint32_t events)
{
    (void)events;
    struct scm_conn *conn = dapl_container_of(watch, struct scm_conn, socket.watch);
    if (conn->state == SCM_DIALING) {
        scm_on_dialed(conn);
        return;
    }
    uint8_t *fresh = conn->input + conn->input_size;
    const ssize_t count = recv(watch->fd, fresh, sizeof(conn->input) - conn->input_size, MSG_PEEK);
    if (count <= 0) {
        if (count == 0 || errno != EAGAIN)
            handle(conn, NULL);
        return;
    }

    struct scm_message message;
    size_t used;
    const char *flaw = scm_decode(&message, conn->input, conn->input_size + (size_t)count, &used);
    const size_t taken = used ? used - conn->input_size : (size_t)count;
    if (!flaw && recv(watch->fd, fresh, taken, 0) != (ssize_t)taken)
        flaw = "that was cut short";
    conn->input_size = used ? 0 : conn->input_size + taken;
    if (flaw) {
        drop(conn, flaw);
    } else if (used) {
        note(conn, message.type, true);
        handle(conn, &message);
    }
}

void scm_open(struct scm *scm, struct ucm_engine *engine, struct ucm_link *link,
              void (*schedule)(struct ucm_engine *engine))
{
    *scm = (struct scm){.enabled = scm_is_spoken && link->ia->address.any.sa_family == AF_INET,
                        .engine = engine,
                        .schedule = schedule,
                        .link = link};
    dapl_list_init(&scm->half_open);
    if (scm->enabled)
        scm->upstream_address = ucm_port_upstream_address(&link->port, link->ia);
}

void scm_close(struct scm *scm)
{
    dapl_list_each (struct scm_conn, conn, &scm->half_open, half_open_link)
        scm_conn_free(conn);
    dapl_map_clear(&scm->listeners);
    dapl_map_clear(&scm->upstream_hosts);
}
