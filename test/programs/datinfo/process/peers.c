/*
 * Which process is at the other end, if it is on this host. No verbs connection carries a process
 * id, but the kernel tells anyone who owns a queue pair, as it does for `rdma resource`.
 */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dapl/util/address.h"
#include "test/programs/datinfo/process/process.h"

struct kernel {
    int fd;
    struct ifaddrs *interfaces;
    struct port {
        uint32_t device_index, number;
        char device[64];
    } * ports;
    size_t port_count;
};

struct reply {
    _Alignas(struct nlmsghdr) char bytes[32768];
};

/* The attribute's value, if it has at least this size. */
static const void *attribute(const struct nlmsghdr *message, int type, size_t size)
{
    const char *next = NLMSG_DATA(message), *end = (const char *)message + message->nlmsg_len;
    while (end - next >= NLA_HDRLEN) {
        const struct nlattr *found = (const void *)next;
        if (found->nla_len < NLA_HDRLEN || found->nla_len > end - next)
            break;
        if ((found->nla_type & NLA_TYPE_MASK) == type && found->nla_len >= NLA_HDRLEN + size)
            return next + NLA_HDRLEN;
        next += NLA_ALIGN(found->nla_len);
    }
    return NULL;
}

static uint32_t number_in(const struct nlmsghdr *message, int type)
{
    const uint32_t *value = attribute(message, type, sizeof(*value));
    return value ? *value : 0;
}

static void list_ports(struct kernel *kernel)
{
    const struct nlmsghdr request = {.nlmsg_len = sizeof(request),
                                     .nlmsg_type =
                                         RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET),
                                     .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP};
    kernel->fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_RDMA);
    if (kernel->fd < 0 || send(kernel->fd, &request, sizeof(request), 0) < 0)
        return;
    /* The kernel answers within the call that asks, so an empty socket is the end. */
    struct reply reply;
    for (ssize_t left; (left = recv(kernel->fd, &reply, sizeof(reply), 0)) > 0;) {
        for (struct nlmsghdr *message = (void *)&reply; NLMSG_OK(message, left);
             message = NLMSG_NEXT(message, left)) {
            const char *name = attribute(message, RDMA_NLDEV_ATTR_DEV_NAME, 1);
            if (message->nlmsg_type != request.nlmsg_type || !name)
                continue;
            struct port port = {.device_index = number_in(message, RDMA_NLDEV_ATTR_DEV_INDEX)};
            snprintf(port.device, sizeof(port.device), "%s", name);
            while (port.number++ < number_in(message, RDMA_NLDEV_ATTR_PORT_INDEX)) {
                kernel->ports = grow(kernel->ports, kernel->port_count, sizeof(port));
                kernel->ports[kernel->port_count++] = port;
            }
        }
    }
}

/* The owner of the port's QP that has the peer's number, if it leads back to this endpoint's. */
static pid_t owner_on(const struct kernel *kernel, const struct port *port,
                      const struct dapl_ep_record *ep)
{
    enum { NUMBER_SIZE = NLA_HDRLEN + sizeof(uint32_t) };
    const struct {
        struct nlmsghdr header;
        struct {
            struct nlattr header;
            uint32_t value;
        } device, port, qp;
    } request = {{.nlmsg_len = sizeof(request),
                  .nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_RES_QP_GET),
                  .nlmsg_flags = NLM_F_REQUEST},
                 {{NUMBER_SIZE, RDMA_NLDEV_ATTR_DEV_INDEX}, port->device_index},
                 {{NUMBER_SIZE, RDMA_NLDEV_ATTR_PORT_INDEX}, port->number},
                 {{NUMBER_SIZE, RDMA_NLDEV_ATTR_RES_LQPN}, ep->peer_qp_number}};
    struct reply reply;
    const struct nlmsghdr *message = (void *)&reply;
    const ssize_t size = send(kernel->fd, &request, sizeof(request), 0) < 0
                             ? -1
                             : recv(kernel->fd, &reply, sizeof(reply), 0);
    if (!NLMSG_OK(message, size) || message->nlmsg_type == NLMSG_ERROR ||
        number_in(message, RDMA_NLDEV_ATTR_RES_RQPN) != ep->qp_number)
        return 0;
    struct process owner; /* the kernel names the thread that made the QP */
    const pid_t thread = (pid_t)number_in(message, RDMA_NLDEV_ATTR_RES_PID);
    return process_identify(&owner, thread) ? owner.pid : 0;
}

static bool is_on_this_host(struct kernel *kernel, const char *text)
{
    if (!kernel->interfaces && getifaddrs(&kernel->interfaces) != 0)
        return false;
    union dapl_address address = {0};
    if (inet_pton(AF_INET, text, &address.v4.sin_addr) == 1)
        address.any.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, text, &address.v6.sin6_addr) == 1)
        address.any.sa_family = AF_INET6;
    for (const struct ifaddrs *one = kernel->interfaces; one; one = one->ifa_next) {
        union dapl_address its;
        if (one->ifa_addr && dapl_address_from(&its, one->ifa_addr) &&
            dapl_address_same_host(&its, &address))
            return true;
    }
    return false;
}

/* Each device numbers its own QPs, so two may fit; then the owner stays unknown. */
static pid_t owner_of_peer(struct kernel *kernel, const struct dapl_ia_record *ia,
                           const struct dapl_ep_record *ep)
{
    if (!is_on_this_host(kernel, ep->peer))
        return 0;
    if (kernel->fd < 0)
        list_ports(kernel);
    pid_t owner = 0;
    for (size_t i = 0; i < kernel->port_count; i++) {
        const struct port *port = &kernel->ports[i];
        const bool is_itself =
            ep->qp_number == ep->peer_qp_number && strcmp(port->device, ia->device) == 0;
        const pid_t found = is_itself ? 0 : owner_on(kernel, port, ep);
        if (found && owner && found != owner)
            return 0;
        owner = found ? found : owner;
    }
    return owner;
}

void process_find_peers(struct process *process)
{
    struct kernel kernel = {.fd = -1};
    for (size_t n = 0; n < process->ia_count; n++) {
        const struct open_ia *ia = &process->ias[n];
        for (size_t i = 0; i < ia->endpoint_count; i++) {
            struct endpoint *endpoint = &ia->endpoints[i];
            const struct dapl_ep_record *ep = endpoint->record;
            if (ep->peer_qp_number && ep->phase != DAPL_PHASE_ENDED) {
                endpoint->peer_pid = owner_of_peer(&kernel, ia->record, ep);
            } else if (process->shares_our_pids) {
                endpoint->peer_pid = ep->peer_pid;
            }
            endpoint->peer_is_stopped = endpoint->peer_pid > 0 && ep->phase != DAPL_PHASE_ENDED &&
                                        process_stoppage(endpoint->peer_pid);
        }
    }
    if (kernel.fd >= 0)
        close(kernel.fd);
    if (kernel.interfaces)
        freeifaddrs(kernel.interfaces);
    free(kernel.ports);
}
