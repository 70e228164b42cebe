/* The sockets of look-ups. Listening on a qualifier is holding its port. */
#include <errno.h>
#include <string.h>
#include <time.h>

#include <linux/errqueue.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "dapl/util/random.h"
#include "openib_ucm/cm.h"

enum { READS_PER_TURN = 64, BUFFER_SIZE = 4 << 20, PORT_TRIES = 64, SEND_TRIES = 3 };

/* The error queue holds the questions that ICMP sent back. */
static bool read_bounce(struct dapl_listener *listener)
{
    uint8_t bytes[UCM_LOOKUP_SIZE + 1];
    _Alignas(struct cmsghdr) char control[256];
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof(bytes)},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    const ssize_t size = recvmsg(listener->socket.watch.fd, &message, MSG_ERRQUEUE);
    if (size < 0)
        return false;
    for (struct cmsghdr *item = CMSG_FIRSTHDR(&message); item; item = CMSG_NXTHDR(&message, item)) {
        if (item->cmsg_type != (item->cmsg_level == SOL_IPV6 ? IPV6_RECVERR : IP_RECVERR))
            continue;
        struct sock_extended_err error;
        memcpy(&error, CMSG_DATA(item), sizeof(error));
        if (error.ee_errno != EMSGSIZE)
            ucm_lookup_bounced(&listener->cm->engine, dapl_now(), bytes, (size_t)size,
                               error.ee_errno == ECONNREFUSED);
    }
    return true;
}

/* A send also reports, once, the ICMP error of an earlier one. Returns 0 or an errno value. */
static int send_lookup(const struct dapl_listener *listener, const union dapl_address *to,
                       const uint8_t *bytes)
{
    if (dapl_inject_drops())
        return 0;
    for (int i = 0; i < SEND_TRIES; i++)
        if (sendto(listener->socket.watch.fd, bytes, UCM_LOOKUP_SIZE, 0, &to->any,
                   dapl_address_size(to)) >= 0)
            return 0;
    return errno;
}

static bool read_lookup(struct dapl_listener *listener)
{
    struct dapl_cm *cm = listener->cm;
    uint8_t bytes[UCM_LOOKUP_SIZE + 1];
    union dapl_address sender = {0};
    const ssize_t size = recvfrom(listener->socket.watch.fd, bytes, sizeof(bytes), 0, &sender.any,
                                  &(socklen_t){sizeof(sender)});
    if (size < 0)
        return false;

    struct ucm_lookup lookup;
    const enum ucm_lookup_step step =
        ucm_lookup_receive(&cm->engine, dapl_now(), &lookup, bytes, (size_t)size);
    if (step == UCM_LOOKUP_REPLY) {
        ucm_lookup_encode(&lookup, bytes);
        send_lookup(listener, &sender, bytes);
    } else if (step == UCM_LOOKUP_MAKE_ROUTE && listener == &cm->own_socket) {
        /* This releases the lock, and only the IA's own socket is sure to outlast that. */
        struct ucm_route *route = ucm_path_to(&cm->link, lookup.place);
        if (route)
            ucm_lookup_routed(&cm->engine, dapl_now(), &lookup, route);
    }
    return true;
}

static void on_ready(struct dapl_watch *watch, uint32_t events)
{
    struct dapl_listener *listener = dapl_container_of(watch, struct dapl_listener, socket.watch);
    for (int i = 0; i < READS_PER_TURN && (events & EPOLLERR) && read_bounce(listener); i++)
        continue;
    for (int i = 0; i < READS_PER_TURN && read_lookup(listener); i++)
        continue;
    ucm_schedule(listener->cm);
}

bool ucm_udp_ask(struct ucm_engine *engine, const struct ucm_socket *to, const uint8_t *bytes)
{
    struct dapl_cm *cm = ucm_cm_of(engine);
    const union dapl_address host =
        ucm_address_of(&to->host, cm->link.ia->address.v6.sin6_scope_id);
    const union dapl_address address = dapl_address_with_port(&host, to->port);
    const int error = send_lookup(&cm->own_socket, &address, bytes);
    /* A full buffer is only a lost question. */
    return !error || error == EAGAIN || error == ENOBUFS || error == ENOMEM ||
           error == ECONNREFUSED;
}

static void close_socket(struct dapl_listener *listener)
{
    ucm_descriptor_close(&listener->socket, &listener->cm->link.ia->loop);
}

static int bind_and_watch(struct dapl_listener *listener, uint16_t port)
{
    struct dapl_ia *ia = listener->cm->link.ia;
    const int fd = listener->socket.watch.fd;
    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){BUFFER_SIZE}, sizeof(int));
    union dapl_address address = dapl_address_with_port(&ia->address, port);
    socklen_t size = dapl_address_size(&address);
    if (DAPL_TRY(-1, bind, fd, &address.any, size) != 0 ||
        getsockname(fd, &address.any, &size) != 0)
        return errno;
    listener->port = dapl_address_port(&address.any);
    return dapl_watch_add(&ia->loop, &listener->socket.watch, fd, EPOLLIN);
}

/* Returns 0 or an errno value. */
static int open_socket(struct dapl_cm *cm, struct dapl_listener *listener, uint16_t port)
{
    *listener = (struct dapl_listener){.cm = cm, .socket.watch.ready = on_ready};
    int error =
        ucm_descriptor_open(&listener->socket, cm->link.ia->address.any.sa_family, SOCK_DGRAM);
    if (!error)
        error = bind_and_watch(listener, port);
    if (error)
        close_socket(listener);
    return error;
}

DAT_RETURN ucm_udp_open(struct dapl_cm *cm)
{
    struct dapl_ia *ia = cm->link.ia;
    int error = EADDRINUSE;
    for (int i = PORT_TRIES; i >= 0 && error == EADDRINUSE; i--) {
        const uint64_t port = UCM_OWN_PORT_FIRST + dapl_random_next(&ia->random) % UCM_OWN_PORTS;
        error = open_socket(cm, &cm->own_socket, i ? (uint16_t)port : 0);
    }
    const struct dapl_address_text address = dapl_address_format(&ia->address);
    if (error == EADDRNOTAVAIL) {
        dapl_open_absent("the GID of %s, %s, is not a usable IP address of this host; give the "
                         "port's interface one with: ip address add ADDRESS/PREFIX dev INTERFACE",
                         ia->name, address.text);
        return DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NO_SUBTYPE);
    }
    if (error) {
        dapl_open_fault("%s cannot open a UDP socket on %s: %s", ia->name, address.text,
                        strerror(error));
        return DAPL_NO_DEVICE_RESOURCE;
    }

    const bool v6 = ia->address.any.sa_family == AF_INET6;
    setsockopt(cm->own_socket.socket.watch.fd, v6 ? SOL_IPV6 : SOL_IP,
               v6 ? IPV6_RECVERR : IP_RECVERR, &(int){1}, sizeof(int));
    cm->engine.self.socket = (struct ucm_socket){ucm_host_of(&ia->address), cm->own_socket.port};
    return DAT_SUCCESS;
}

void ucm_udp_close(struct dapl_cm *cm)
{
    close_socket(&cm->own_socket);
    dapl_map_clear(&cm->listeners);
}

static int add_listener(struct dapl_cm *cm, uint16_t port)
{
    struct dapl_listener *listener = dapl_calloc(1, sizeof(*listener));
    int error = listener ? open_socket(cm, listener, port) : ENOMEM;
    if (!error && !dapl_map_put(&cm->listeners, port, listener)) {
        close_socket(listener);
        error = ENOMEM;
    }
    if (error)
        free(listener);
    return error;
}

DAT_RETURN dapl_cm_listen(struct dapl_sp_view *sp)
{
    struct dapl_cm *cm = sp->ia->cm;
    const uint16_t port = ucm_qualifier_port(sp->qualifier);
    int error = scm_listen(&cm->scm, sp->qualifier);
    if (!error && !dapl_map_get(&cm->listeners, port))
        error = add_listener(cm, port);
    if (error)
        scm_unlisten(&cm->scm, sp->qualifier);
    if (error == EADDRINUSE)
        return DAPL_ERROR(DAT_CONN_QUAL_IN_USE, DAT_NO_SUBTYPE);
    if (error)
        return error == ENOMEM ? DAPL_NO_MEMORY : DAPL_NO_DEVICE_RESOURCE;
    sp->listener = dapl_map_get(&cm->listeners, port);
    sp->listener->users++;
    return DAT_SUCCESS;
}

void dapl_cm_unlisten(struct dapl_sp_view *sp)
{
    struct dapl_listener *listener = sp->listener;
    struct dapl_cm *cm = listener->cm;
    scm_unlisten(&cm->scm, sp->qualifier);
    ucm_unlisten(&cm->engine, dapl_now(), sp->qualifier);
    ucm_schedule(cm);
    if (--listener->users)
        return;
    dapl_map_remove(&cm->listeners, listener->port);
    close_socket(listener);
    free(listener);
}
