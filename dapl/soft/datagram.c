/* UD endpoints: one UDP socket each. A datagram that finds no receive is lost, as on hardware. */
#include <errno.h>
#include <string.h>

#include "dapl/soft/qp.h"
#include "dapl/soft/sockets.h"
#include "dapl/util/cancel.h"
#include "dapl/util/inject.h"
#include "dapl/util/random.h"

enum {
    ROUTE_HEADER_SIZE = 40, /* what hardware puts before the payload */
    DATAGRAMS_PER_TURN = 64,
    SOCKET_BUFFER_SIZE = 4 << 20, /* the system lowers it to net.core.rmem_max */
};

struct dapl_ah {
    union dapl_address host;
};

struct port {
    struct soft_link link;
    struct dapl_watch watch;
    struct dapl_qp *qp;
    uint32_t qpn;
    bool listening;
};

struct packet {
    struct soft_datagram header;
    uint8_t payload[SOFT_DATAGRAM_MAX];
};

static struct port *port_of(const struct dapl_qp *qp)
{
    return dapl_container_of(qp->link, struct port, link);
}

struct dapl_ah *soft_ah_create(const union dapl_address *host)
{
    struct dapl_ah *ah = dapl_calloc(1, sizeof(*ah));
    if (ah)
        ah->host = *host;
    return ah;
}

void dapl_tp_ah_free(struct dapl_ah *ah)
{
    free(ah);
}

uint32_t soft_datagram_qpn(const struct dapl_qp *qp)
{
    return qp->link ? port_of(qp)->qpn : 0;
}

static void deliver(struct dapl_qp *qp, const struct packet *packet, uint32_t length)
{
    static const uint8_t route_header[ROUTE_HEADER_SIZE];
    struct soft_work *work = soft_take_receive(qp);
    if (!work)
        return;
    struct soft_span span = {work->segments, 0, ROUTE_HEADER_SIZE + length,
                             DAT_MEM_PRIV_LOCAL_WRITE_FLAG};
    work->outcome.length = span.total;
    work->solicited = packet->header.flags & SOFT_SOLICITED;
    if (span.total > work->length)
        work->outcome.status = DAT_DTO_ERR_LOCAL_LENGTH;
    else if (!soft_span_store(&qp->keys, &span, route_header, ROUTE_HEADER_SIZE) ||
             !soft_span_store(&qp->keys, &span, packet->payload, length))
        work->outcome.status = DAT_DTO_ERR_LOCAL_PROTECTION;
    const bool failed = work->outcome.status != DAT_DTO_SUCCESS;
    soft_qp_complete(qp, qp->receive_cq, work);
    if (failed)
        soft_qp_fail(qp);
}

static void port_receive(struct dapl_qp *qp)
{
    DAPL_HOLD_OFF_CANCEL();
    const struct port *port = port_of(qp);
    for (int i = 0; i < DATAGRAMS_PER_TURN && qp->state == SOFT_QP_RUNNING; i++) {
        struct packet packet;
        const ssize_t size =
            recv(port->watch.fd, &packet, sizeof(packet), MSG_DONTWAIT | MSG_TRUNC);
        if (size < 0)
            return;
        soft_bump(&qp->traffic);
        if ((size_t)size >= sizeof(packet.header) && (size_t)size <= sizeof(packet) &&
            packet.header.magic == SOFT_MAGIC && packet.header.version == SOFT_VERSION &&
            packet.header.qpn == port->qpn)
            deliver(qp, &packet, size - sizeof(packet.header));
    }
}

DAPL_NOINLINE void soft_datagram_send(struct dapl_qp *qp, struct soft_work *work,
                                      const struct dapl_request *request)
{
    DAPL_HOLD_OFF_CANCEL();
    if (qp->state != SOFT_QP_RUNNING)
        return;
    const struct soft_span span = {work->segments, 0, work->length, DAT_MEM_PRIV_LOCAL_READ_FLAG};
    struct soft_pieces payload;
    if (work->length > SOFT_DATAGRAM_MAX) {
        soft_outbound_fail(qp, DAT_DTO_ERR_LOCAL_LENGTH);
        return;
    }
    if (!soft_span_map(&qp->keys, &span, span.total, &payload)) {
        soft_outbound_fail(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
        return;
    }

    struct packet packet;
    packet.header = (struct soft_datagram){
        .magic = SOFT_MAGIC,
        .version = SOFT_VERSION,
        .flags = request->flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG ? SOFT_SOLICITED : 0,
        .qpn = request->remote_qpn};
    soft_pieces_gather(&payload, packet.payload, work->length);
    const union dapl_address to =
        dapl_address_with_port(&request->ah->host, (uint16_t)request->remote_qpn);
    sendto(port_of(qp)->watch.fd, &packet, sizeof(packet.header) + work->length, MSG_DONTWAIT,
           &to.any, dapl_address_size(&to));
    qp->out.acked = qp->out.next = ++qp->out.done;
    soft_cq_mail(qp->request_cq, work);
}

static void port_arm(struct dapl_qp *qp)
{
    struct port *port = port_of(qp);
    if (port->listening != qp->armed)
        dapl_watch_change(port->link.loop, &port->watch, qp->armed ? EPOLLIN : 0);
    port->listening = qp->armed;
}

static void port_ready(struct dapl_watch *watch, uint32_t events)
{
    soft_qp_attend(dapl_container_of(watch, struct port, watch)->qp, events);
}

static bool bind_port(struct port *port, int fd, const union dapl_address *host)
{
    union dapl_address bound;
    socklen_t size = sizeof(bound);
    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){SOCKET_BUFFER_SIZE}, sizeof(int));
    if (DAPL_TRY(-1, bind, fd, &host->any, dapl_address_size(host)) != 0 ||
        getsockname(fd, &bound.any, &size) != 0)
        return false;
    port->qpn = (uint32_t)dapl_random_fresh() << 16 | dapl_address_port(&bound.any);
    return dapl_watch_add(port->link.loop, &port->watch, fd, EPOLLIN) == 0;
}

DAT_RETURN soft_datagram_open(struct dapl_qp *qp)
{
    static const struct soft_link_ops ops = {.receive = port_receive, .arm = port_arm};
    struct dapl_ia *ia = qp->device->ia;
    struct port *port = dapl_calloc(1, sizeof(*port));
    if (!port)
        return DAPL_NO_MEMORY;
    *port = (struct port){.link = {.ops = &ops, .loop = &ia->loop, .watch = &port->watch},
                          .watch.ready = port_ready,
                          .qp = qp,
                          .listening = true};
    const int fd = soft_socket(ia->address.any.sa_family, SOCK_DGRAM);
    if (fd < 0 || !bind_port(port, fd, &ia->address)) {
        const DAT_RETURN result = soft_out_of_descriptors();
        soft_socket_close(fd);
        free(port);
        return result;
    }
    qp->link = &port->link;
    qp->state = SOFT_QP_RUNNING;
    return DAT_SUCCESS;
}

void soft_datagram_close(struct dapl_qp *qp)
{
    if (!qp->link)
        return;
    struct port *port = port_of(qp);
    dapl_watch_remove(port->link.loop, &port->watch);
    soft_socket_close(port->watch.fd);
    free(port);
    qp->link = NULL;
}
