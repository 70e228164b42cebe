/* The acceptor's side: listeners, and connections until they are established. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "dapl/soft/cm/established.h"
#include "dapl/soft/cm/greeting.h"
#include "dapl/soft/link/cross_memory.h"
#include "dapl/soft/link/sockets.h"
#include "dapl/soft/link/tcp.h"
#include "dapl/soft/qp/life.h"
#include "dapl/util/inject.h"

/* A requester speaks at once, so only strangers come near these limits. */
#define REQUEST_TIME (10 * DAPL_SEC)
enum { SILENT_MAX = 256, ACCEPTS_PER_TURN = 32 };

/* Without a descriptor for it a connection stays in the backlog, and epoll would spin on it. */
#define ACCEPT_PAUSE (100 * DAPL_MSEC)

struct listening {
    struct dapl_watch watch;
    struct dapl_timer pause;
    struct dapl_sp_view *sp;
    int fd;
    bool local;
};

/* The Unix socket is bound even if it does not listen: its name is the claim to the qualifier. */
struct dapl_listener {
    struct listening local, tcp;
};

static void turn_away(struct soft_conn *conn, enum soft_greeting_type type,
                      struct dapl_private_data data)
{
    const struct soft_greeting answer = soft_greeting_make(conn, type, data);
    if (conn->fd >= 0)
        soft_greeting_send(conn, &answer, -1);
    soft_conn_destroy(conn);
}

static void refuse(struct soft_conn *conn, enum soft_greeting_type type)
{
    turn_away(conn, type, (struct dapl_private_data){0});
}

void dapl_cm_reject(struct dapl_conn *conn, struct dapl_private_data data)
{
    turn_away(soft_conn_of(conn), SOFT_REJECT, data);
}

static bool prepare_link(struct soft_conn *conn)
{
    if (conn->request.flags & SOFT_GREETS_DATAGRAM)
        return true;
    if (!conn->local)
        return (conn->data_link = soft_tcp_create(conn->fd));
    errno = EPROTO;
    if (conn->memory_fd < 0)
        return false;
    conn->data_link = soft_shm_adopt(conn->fd, conn->memory_fd);
    close(conn->memory_fd);
    conn->memory_fd = -1;
    conn->cross_memory = conn->data_link && conn->ia->settings.soft_cma &&
                         soft_cross_probe(soft_shm_of(conn->data_link), &conn->request);
    return conn->data_link;
}

/* Over TCP the socket knows better than the greeting. */
static bool identify(struct soft_conn *conn, DAT_PORT_QUAL *port)
{
    union dapl_address peer = conn->request.host;
    socklen_t size = sizeof(peer);
    if (!conn->local && getpeername(conn->fd, &peer.any, &size) != 0)
        return false;
    *port = conn->local ? 0 : dapl_address_port(&peer.any);
    return dapl_address_from(&conn->host, &peer.any);
}

static void take_request(struct soft_conn *conn)
{
    struct dapl_ia *ia = conn->ia;
    conn->request = conn->greeting;
    dapl_timer_stop(&ia->loop, &conn->timer);
    dapl_list_remove(&conn->silent_link);
    ia->cm->silent_count--;
    if (conn->request.qualifier != conn->qualifier) {
        refuse(conn, SOFT_UNHEARD);
        return;
    }

    struct dapl_cm_request request = {.conn = &conn->core,
                                      .data = {conn->request.data, conn->request.data_size},
                                      .datagram = conn->request.flags & SOFT_GREETS_DATAGRAM};
    enum dapl_request_fate fate = DAPL_REQUEST_REFUSED;
    conn->phase = SOFT_OFFERED;
    if (identify(conn, &request.port) && prepare_link(conn)) {
        request.host = conn->host;
        fate = dapl_sp_offer(conn->sp, &request);
    } else {
        soft_report_limit();
    }
    if (fate == DAPL_REQUEST_BUSY)
        dapl_count(ia, DCNT_IA_CM_ERR_REQ_FULLQ);
    if (fate != DAPL_REQUEST_TAKEN)
        refuse(conn, fate == DAPL_REQUEST_UNHEARD ? SOFT_UNHEARD : SOFT_REFUSE);
}

static void await_request(struct soft_conn *conn)
{
    const enum soft_hearing hearing = soft_greeting_hear(conn);
    if (hearing == SOFT_HEARD && conn->greeting.type == SOFT_REQUEST)
        take_request(conn);
    else if (hearing == SOFT_HEARD_OTHER_VERSION)
        refuse(conn, SOFT_REFUSE);
    else if (hearing != SOFT_HEARD_NOTHING)
        soft_conn_destroy(conn);
}

bool dapl_cm_accept(struct dapl_conn *core, struct dapl_private_data data)
{
    struct soft_conn *conn = soft_conn_of(core);
    const struct soft_greeting accept = soft_greeting_make(conn, SOFT_ACCEPT, data);
    if (conn->fd < 0 || ((accept.flags ^ conn->request.flags) & SOFT_GREETS_DATAGRAM) ||
        !soft_greeting_send(conn, &accept, -1))
        return false;
    conn->phase = SOFT_AWAITING_READY;
    dapl_list_append(&conn->ia->cm->unready, &conn->unready_link);
    if (conn->data_link)
        soft_qp_attach(core->ep->qp, conn->data_link);
    return true;
}

static void await_ready(struct soft_conn *conn)
{
    const enum soft_hearing hearing = soft_greeting_hear(conn);
    if (hearing == SOFT_HEARD && conn->greeting.type == SOFT_READY) {
        conn->cross_memory =
            conn->cross_memory && (conn->greeting.flags & SOFT_GREETS_CROSS_MEMORY);
        soft_conn_establish(conn, &conn->request, (struct dapl_private_data){0});
    } else if (hearing != SOFT_HEARD_NOTHING) {
        soft_conn_end(conn, DAPL_CM_BROKEN, "the requester has gone");
    }
}

static void socket_ready(struct dapl_watch *watch, uint32_t events)
{
    (void)events;
    struct soft_conn *conn = dapl_container_of(watch, struct soft_conn, watch);
    if (conn->phase == SOFT_AWAITING_REQUEST)
        await_request(conn);
    else if (conn->phase == SOFT_AWAITING_READY)
        await_ready(conn);
    else
        soft_conn_close_socket(conn); /* the requester has gone, or speaks out of turn */
}

static void drop_silent(struct dapl_timer *timer)
{
    struct soft_conn *conn = dapl_container_of(timer, struct soft_conn, timer);
    dapl_count(conn->ia, DCNT_IA_CM_ERR_TIMEOUT);
    soft_conn_trace(conn, "dropped", "a silent stranger");
    soft_conn_destroy(conn);
}

static void admit(const struct listening *listening, int fd)
{
    struct dapl_ia *ia = listening->sp->ia;
    struct soft_conn *conn = soft_conn_create(ia, socket_ready);
    if (!conn) {
        soft_socket_close(fd);
        return;
    }
    if (!soft_conn_set_socket(conn, fd, EPOLLIN | EPOLLRDHUP)) {
        soft_conn_destroy(conn);
        return;
    }
    if (!listening->local)
        soft_socket_tune(fd);
    conn->phase = SOFT_AWAITING_REQUEST;
    conn->local = listening->local;
    conn->sp = listening->sp;
    conn->qualifier = listening->sp->qualifier;
    dapl_list_append(&ia->cm->silent, &conn->silent_link);
    ia->cm->silent_count++;
    soft_conn_set_timer(conn, REQUEST_TIME, drop_silent);
    await_request(conn);

    if (ia->cm->silent_count > SILENT_MAX)
        drop_silent(&dapl_container_of(ia->cm->silent.next, struct soft_conn, silent_link)->timer);
}

static void end_pause(struct dapl_timer *timer)
{
    struct listening *listening = dapl_container_of(timer, struct listening, pause);
    dapl_watch_change(&listening->sp->ia->loop, &listening->watch, EPOLLIN);
}

static void accept_all(struct dapl_watch *watch, uint32_t events)
{
    (void)events;
    struct listening *listening = dapl_container_of(watch, struct listening, watch);
    struct dapl_loop *loop = &listening->sp->ia->loop;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        const int fd = soft_socket_accept(listening->fd);
        if (fd >= 0) {
            admit(listening, fd);
            continue;
        }
        if (errno != EAGAIN && errno != ECONNABORTED) {
            soft_report_limit();
            dapl_watch_change(loop, watch, 0);
            dapl_timer_start(loop, &listening->pause, dapl_now() + ACCEPT_PAUSE);
        }
        return;
    }
}

static void close_socket(struct dapl_loop *loop, struct listening *listening)
{
    dapl_watch_remove(loop, &listening->watch);
    dapl_timer_stop(loop, &listening->pause);
    soft_socket_close(listening->fd);
    listening->fd = -1;
}

/* Returns 0 or an errno value. */
static int open_socket(struct listening *listening, const struct sockaddr *name, socklen_t size,
                       bool listens)
{
    struct dapl_loop *loop = &listening->sp->ia->loop;
    listening->watch.ready = accept_all;
    listening->pause.expired = end_pause;
    listening->fd = soft_socket(name->sa_family, SOCK_STREAM);
    if (listening->fd < 0)
        return errno;
    setsockopt(listening->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    int error = 0;
    if (DAPL_TRY(-1, bind, listening->fd, name, size) != 0 ||
        (listens && DAPL_TRY(-1, listen, listening->fd, INT16_MAX) != 0))
        error = errno;
    else if (listens)
        error = dapl_watch_add(loop, &listening->watch, listening->fd, EPOLLIN);
    if (error)
        close_socket(loop, listening);
    return error;
}

static int open_sockets(struct dapl_listener *listener, const struct dapl_sp_view *sp)
{
    const struct dapl_ia *ia = sp->ia;
    struct sockaddr_un name;
    const socklen_t size = soft_local_name(&name, &ia->address, sp->qualifier);
    int error = open_socket(&listener->local, (struct sockaddr *)&name, size,
                            ia->settings.soft_path != SOFT_PATH_TCP);
    if (error || ia->settings.soft_path == SOFT_PATH_SHM)
        return error;
    error = EADDRINUSE;
    for (int choice = 0; choice < SOFT_PORT_CHOICES && error == EADDRINUSE; choice++) {
        const union dapl_address address =
            dapl_address_with_port(&ia->address, soft_port(sp->qualifier, choice));
        error = open_socket(&listener->tcp, &address.any, dapl_address_size(&address), true);
    }
    return error;
}

DAT_RETURN dapl_cm_listen(struct dapl_sp_view *sp)
{
    struct dapl_listener *listener = dapl_calloc(1, sizeof(*listener));
    if (!listener)
        return DAPL_NO_MEMORY;
    listener->local = (struct listening){.sp = sp, .fd = -1, .local = true};
    listener->tcp = (struct listening){.sp = sp, .fd = -1};
    sp->listener = listener;
    const int error = open_sockets(listener, sp);
    if (!error)
        return DAT_SUCCESS;
    dapl_cm_unlisten(sp);
    errno = error;
    return error == EADDRINUSE ? DAPL_ERROR(DAT_CONN_QUAL_IN_USE, DAT_NO_SUBTYPE)
                               : soft_report_limit();
}

void dapl_cm_unlisten(struct dapl_sp_view *sp)
{
    struct dapl_ia *ia = sp->ia;
    close_socket(&ia->loop, &sp->listener->tcp);
    close_socket(&ia->loop, &sp->listener->local);
    free(sp->listener);
    sp->listener = NULL;
    dapl_list_each (struct soft_conn, conn, &ia->cm->silent, silent_link)
        if (conn->sp == sp)
            soft_conn_destroy(conn);
}
