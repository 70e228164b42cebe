/*
 * The requester's side. It tries each route to the qualifier in turn, until a listener owns up to
 * it: the Unix socket if the host is this one, then each of the qualifier's TCP ports.
 */
#include <errno.h>
#include <unistd.h>

#include "dapl/soft/cm/established.h"
#include "dapl/soft/cm/greeting.h"
#include "dapl/soft/link/cross_memory.h"
#include "dapl/soft/link/sockets.h"
#include "dapl/soft/link/tcp.h"
#include "dapl/soft/qp/life.h"
#include "dapl/util/inject.h"
#include "dapl/util/log.h"

/* A Unix socket whose backlog is full says so, and gives no event when it has room. */
#define REDIAL_PAUSE (10 * DAPL_MSEC)

enum { LOCAL_ROUTE = -1 };

static void dial(struct soft_conn *conn);

static void redial(struct dapl_timer *timer)
{
    dial(dapl_container_of(timer, struct soft_conn, timer));
}

static void run_out(struct soft_conn *conn)
{
    soft_report_limit();
    dapl_count(conn->ia, DCNT_IA_CM_ERR);
    soft_conn_end(conn, DAPL_CM_REFUSED, "out of memory or descriptors");
}

static void try_next_route(struct soft_conn *conn)
{
    soft_conn_close_socket(conn);
    conn->route++;
    if (conn->route < SOFT_PORT_CHOICES && conn->ia->settings.soft_path != SOFT_PATH_SHM) {
        conn->phase = SOFT_DIALING;
        soft_conn_set_timer(conn, 0, redial);
        return;
    }
    dapl_count(conn->ia, DCNT_IA_CM_ERR_REFUSED);
    conn->ending.no_listener = true;
    soft_conn_end(conn, DAPL_CM_REFUSED, "nobody listens");
}

static void send_request(struct soft_conn *conn)
{
    int memory_fd = -1;
    if (!conn->core.ep->datagram) {
        conn->data_link =
            conn->local ? soft_shm_create(conn->fd, &memory_fd) : soft_tcp_create(conn->fd);
        if (!conn->data_link) {
            if (errno == EFBIG && conn->ia->settings.soft_path == SOFT_PATH_AUTO)
                try_next_route(conn);
            else
                run_out(conn);
            return;
        }
        conn->cross_memory = conn->local && conn->ia->settings.soft_cma;
    }
    conn->phase = SOFT_AWAITING_ANSWER;
    const bool sent = soft_greeting_send(conn, &conn->request, memory_fd);
    /* The system counts descriptors in transit against the sender's limit. */
    const bool crowded = !sent && errno == ETOOMANYREFS;
    if (memory_fd >= 0)
        close(memory_fd);
    if (crowded)
        conn->route--;
    if (!sent)
        try_next_route(conn);
    if (crowded)
        soft_conn_set_timer(conn, REDIAL_PAUSE, redial);
}

static void dial_failed(struct soft_conn *conn, int error)
{
    if (error == ECONNREFUSED || error == ECONNRESET) {
        try_next_route(conn);
    } else if (error == EAGAIN && conn->local) {
        soft_conn_set_timer(conn, REDIAL_PAUSE, redial);
    } else if (error == ENOMEM || error == ENOBUFS || error == EADDRNOTAVAIL) {
        run_out(conn);
    } else {
        dapl_count(conn->ia, DCNT_IA_CM_ERR_TIMEOUT);
        soft_conn_end(conn, DAPL_CM_UNREACHABLE, "no route to the host, or no answer from it");
    }
}

static int connect_socket(const struct soft_conn *conn, int fd)
{
    if (conn->local) {
        struct sockaddr_un name;
        const socklen_t size = soft_local_name(&name, &conn->host, conn->qualifier);
        return DAPL_TRY(-1, connect, fd, (struct sockaddr *)&name, size);
    }
    const union dapl_address *self = &conn->ia->address;
    const union dapl_address peer =
        dapl_address_with_port(&conn->host, soft_port(conn->qualifier, conn->route));
    soft_socket_tune(fd);
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    if (DAPL_TRY(-1, bind, fd, &self->any, dapl_address_size(self)) != 0)
        return -1;
    return DAPL_TRY(-1, connect, fd, &peer.any, dapl_address_size(&peer));
}

static void dial(struct soft_conn *conn)
{
    conn->phase = SOFT_DIALING;
    conn->local = conn->route == LOCAL_ROUTE;
    const int fd = soft_socket(conn->local ? AF_UNIX : conn->host.any.sa_family, SOCK_STREAM);
    if (fd >= 0 && connect_socket(conn, fd) != 0 && errno != EINPROGRESS) {
        soft_socket_close(fd);
        dial_failed(conn, errno);
    } else if (fd < 0 ||
               !soft_conn_set_socket(conn, fd, conn->local ? EPOLLIN | EPOLLRDHUP : EPOLLOUT)) {
        run_out(conn);
    } else if (conn->local) {
        send_request(conn);
    }
}

static void dialed(struct soft_conn *conn)
{
    int error = 0;
    socklen_t size = sizeof(error);
    getsockopt(conn->fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error) {
        dial_failed(conn, error);
        return;
    }
    dapl_watch_change(&conn->ia->loop, &conn->watch, EPOLLIN | EPOLLRDHUP);
    send_request(conn);
}

static void take_accept(struct soft_conn *conn, struct dapl_private_data data)
{
    const struct soft_greeting *accept = &conn->greeting;
    conn->cross_memory =
        conn->cross_memory && soft_cross_probe(soft_shm_of(conn->data_link), accept);
    /* If the acceptor has gone since, its goodbye, or the lack of one, will tell how. */
    const struct soft_greeting ready =
        soft_greeting_make(conn, SOFT_READY, (struct dapl_private_data){0});
    soft_greeting_send(conn, &ready, -1);
    if (conn->data_link)
        soft_qp_attach(conn->core.ep->qp, conn->data_link);
    soft_conn_establish(conn, accept, data);
}

static void take_answer(struct soft_conn *conn)
{
    const struct soft_greeting *answer = &conn->greeting;
    const struct dapl_private_data data = {answer->data, answer->data_size};
    if (answer->type == SOFT_ACCEPT &&
        !((answer->flags ^ conn->request.flags) & SOFT_GREETS_DATAGRAM)) {
        take_accept(conn, data);
    } else if (answer->type == SOFT_REJECT) {
        conn->ending.data = data;
        soft_conn_end(conn, DAPL_CM_REJECTED, NULL);
    } else if (answer->type == SOFT_UNHEARD) {
        try_next_route(conn);
    } else {
        soft_conn_end(conn, DAPL_CM_REFUSED, "the peer's provider refused");
    }
}

static void socket_ready(struct dapl_watch *watch, uint32_t events)
{
    (void)events;
    struct soft_conn *conn = dapl_container_of(watch, struct soft_conn, watch);
    if (conn->phase == SOFT_DIALING) {
        dialed(conn);
        return;
    }
    switch (soft_greeting_hear(conn)) {
    case SOFT_HEARD_NOTHING:
        break;
    case SOFT_HEARD:
        take_answer(conn);
        break;
    case SOFT_HEARD_END: /* another program has that port, or the listener has gone */
        try_next_route(conn);
        break;
    case SOFT_HEARD_OTHER_VERSION:
        soft_conn_end(conn, DAPL_CM_REFUSED, "the peer speaks another version");
        break;
    }
}

DAT_RETURN dapl_cm_connect(const struct dapl_ep_view *ep, const union dapl_address *host,
                           DAT_CONN_QUAL qualifier, struct dapl_private_data data,
                           struct dapl_conn **result)
{
    struct dapl_ia *ia = ep->ia;
    if (host->any.sa_family != ia->address.any.sa_family)
        return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);
    struct soft_conn *conn = soft_conn_create(ia, socket_ready);
    if (!conn)
        return DAPL_NO_MEMORY;
    conn->core.ep = ep;
    conn->host = *host;
    conn->qualifier = qualifier;
    conn->request = soft_greeting_make(conn, SOFT_REQUEST, data);
    *result = &conn->core;

    /* Anybody here can take any name, so the name of another host's listener proves nothing. */
    if (ia->settings.soft_path != SOFT_PATH_TCP &&
        (dapl_address_same_host(host, &ia->address) || soft_address_is_local(host)))
        conn->route = LOCAL_ROUTE;
    if (conn->route == LOCAL_ROUTE || ia->settings.soft_path != SOFT_PATH_SHM) {
        dial(conn);
    } else {
        dapl_error("soft: %s is another host, which DAPL_SOFT_PATH=shm cannot reach; unset it",
                   dapl_address_format(host).text);
        soft_conn_end(conn, DAPL_CM_UNREACHABLE, "shared memory does not reach another host");
    }
    return DAT_SUCCESS;
}
