#include "dapl/soft/qp/datagram.h"

#include "dapl/soft/link/sockets.h"
#include "dapl/soft/qp/receives.h"
#include "dapl/soft/qp/requester.h"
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
    uint32_t qpn;
};

/* What travels begins at the header. What a receive gets begins with zeros in place of both. */
struct packet {
    uint8_t route_header[ROUTE_HEADER_SIZE - sizeof(struct soft_datagram)];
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

static void deliver(struct dapl_qp *qp, struct packet *packet, uint32_t length)
{
    struct soft_work *work = soft_receive_take(qp);
    if (!work)
        return;
    const struct soft_span span = {soft_work_segments(work), 0, ROUTE_HEADER_SIZE + length,
                                   DAT_MEM_PRIV_LOCAL_WRITE_FLAG};
    struct soft_pieces pieces;
    work->solicited = packet->header.flags & SOFT_SOLICITED;
    memset(packet, 0, ROUTE_HEADER_SIZE);
    if (span.total > work->dto->length)
        work->status = DAT_DTO_ERR_LOCAL_LENGTH;
    else if (!soft_span_map(&qp->keys, &span, span.total, &pieces))
        work->status = DAT_DTO_ERR_LOCAL_PROTECTION;
    else
        soft_pieces_scatter(&pieces, (const uint8_t *)packet, span.total);
    work->received = span.total;
    const bool failed = work->status != DAT_DTO_SUCCESS;
    soft_qp_complete(qp, qp->receive_cq, work);
    if (failed)
        soft_qp_fail(qp);
}

uint32_t soft_datagram_receive(struct dapl_qp *qp)
{
    DAPL_HOLD_OFF_CANCEL();
    const struct port *port = port_of(qp);
    uint32_t count = 0;
    for (; count < DATAGRAMS_PER_TURN && qp->state == SOFT_QP_RUNNING; count++) {
        struct packet packet;
        const ssize_t size =
            recv(port->link.fd, &packet.header, sizeof(packet) - offsetof(struct packet, header),
                 MSG_DONTWAIT | MSG_TRUNC);
        if (size < 0)
            break;
        soft_qp_note_traffic(qp);
        const size_t length = (size_t)size - sizeof(packet.header);
        if (length <= SOFT_DATAGRAM_MAX && packet.header.magic == SOFT_MAGIC &&
            packet.header.version == SOFT_VERSION && packet.header.qpn == port->qpn)
            deliver(qp, &packet, length);
    }
    return count * SOFT_FRAME_COST;
}

DAPL_NOINLINE void soft_datagram_send(struct dapl_qp *qp, struct soft_request *request,
                                      const struct dapl_ah *ah, uint32_t qpn)
{
    DAPL_HOLD_OFF_CANCEL();
    struct soft_work *work = &request->work;
    if (qp->state != SOFT_QP_RUNNING)
        return;
    const struct soft_span span = soft_span_of(work, 0, DAT_MEM_PRIV_LOCAL_READ_FLAG);
    struct soft_pieces payload;
    if (work->dto->length > SOFT_DATAGRAM_MAX) {
        soft_requester_fail(qp, DAT_DTO_ERR_LOCAL_LENGTH);
        return;
    }
    if (!soft_span_map(&qp->keys, &span, span.total, &payload)) {
        soft_requester_fail(qp, DAT_DTO_ERR_LOCAL_PROTECTION);
        return;
    }

    struct packet packet;
    packet.header = (struct soft_datagram){
        .magic = SOFT_MAGIC, .version = SOFT_VERSION, .flags = request->flags, .qpn = qpn};
    soft_pieces_gather(&payload, packet.payload, work->dto->length);
    const union dapl_address to = dapl_address_with_port(&ah->host, (uint16_t)qpn);
    sendto(qp->link->fd, &packet.header, sizeof(packet.header) + work->dto->length, MSG_DONTWAIT,
           &to.any, dapl_address_size(&to));
    qp->out.acked = qp->out.next = ++qp->out.done;
    soft_cq_deliver(qp->request_cq, work);
}

static bool port_attend(struct soft_link *link)
{
    return soft_link_watch(link, link->attention & SOFT_WAKE ? EPOLLIN : 0);
}

static bool bind_port(struct port *port, const union dapl_address *host)
{
    const int fd = port->link.fd;
    union dapl_address bound;
    socklen_t size = sizeof(bound);
    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){SOCKET_BUFFER_SIZE}, sizeof(int));
    if (DAPL_TRY(-1, bind, fd, &host->any, dapl_address_size(host)) != 0 ||
        getsockname(fd, &bound.any, &size) != 0)
        return false;
    port->qpn = (uint32_t)dapl_random_fresh() << 16 | dapl_address_port(&bound.any);
    return port_attend(&port->link);
}

DAT_RETURN soft_datagram_open(struct dapl_qp *qp)
{
    static const struct soft_link_ops ops = {.attend = port_attend};
    const union dapl_address *host = &qp->device->ia->address;
    struct port *port = dapl_calloc(1, sizeof(*port));
    if (!port)
        return DAPL_NO_MEMORY;
    port->link = (struct soft_link){.ops = &ops,
                                    .fd = soft_socket(host->any.sa_family, SOCK_DGRAM),
                                    .attention = SOFT_WAKE,
                                    .epoll_fd = qp->device->sockets.fd,
                                    .owner = qp};
    qp->link = &port->link;
    if (port->link.fd < 0 || !bind_port(port, host)) {
        const DAT_RETURN result = soft_report_limit();
        soft_datagram_close(qp);
        return result;
    }
    qp->state = SOFT_QP_RUNNING;
    return DAT_SUCCESS;
}

void soft_datagram_close(struct dapl_qp *qp)
{
    if (!qp->link)
        return;
    soft_link_watch(qp->link, 0);
    soft_socket_close(qp->link->fd);
    free(port_of(qp));
    qp->link = NULL;
}
