/* Opening the adapter behind an address, listening on it, and reading its event channel. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "openib_cm/cma.h"

#define NOT_THERE DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED)

enum { EVENTS_PER_TURN = 32 };
/* librdmacm asks ibacm for one route at a time, so only iWARP's connects have a use for more. */
enum { ROUTE_WORKERS = 1, CONNECT_WORKERS = 16 };

const char dapl_cm_name[] = "CMA";

static bool fetch(struct dapl_cm *cm, struct cma_event *copy)
{
    struct rdma_cm_event *event;
    if (rdma_get_cm_event(cm->channel, &event) != 0)
        return false;
    const struct rdma_conn_param *param = &event->param.conn;
    *copy = (struct cma_event){
        .type = event->event,
        .status = event->status,
        .id = event->id,
        .listener = event->listen_id,
        .reads_in = param->responder_resources,
        .reads_out = param->initiator_depth,
        .data_size = param->private_data ? param->private_data_len : 0,
    };
    if (copy->data_size)
        memcpy(copy->data, param->private_data, copy->data_size);
    rdma_ack_cm_event(event);
    return true;
}

static void dispatch(struct dapl_cm *cm, const struct cma_event *event)
{
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL)
        dapl_ia_fail(cm->ia, true, "the adapter was removed");
    else if (event->type == RDMA_CM_EVENT_ADDR_CHANGE && event->id == cm->address_id)
        dapl_ia_fail(cm->ia, true, "its address moved to another adapter");
    else if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST)
        cma_on_request(cm, event);
    else if (event->type != RDMA_CM_EVENT_ADDR_CHANGE && event->id->context)
        cma_on_conn_event(event->id->context, event);
}

bool cma_take_event(struct dapl_cm *cm)
{
    struct cma_event event;
    if (!fetch(cm, &event))
        return false;
    dispatch(cm, &event);
    return true;
}

static void channel_ready(struct dapl_watch *watch, uint32_t events)
{
    (void)events;
    struct dapl_cm *cm = dapl_container_of(watch, struct dapl_cm, watch);
    for (int i = 0; i < EVENTS_PER_TURN; i++) {
        const uint64_t delay = dapl_inject_stall();
        if (delay) {
            dapl_watch_change(&cm->ia->loop, watch, 0);
            dapl_timer_start(&cm->ia->loop, &cm->delay_timer, dapl_now() + delay);
        }
        if (delay || !cma_take_event(cm))
            return;
    }
}

static void delay_ended(struct dapl_timer *timer)
{
    struct dapl_cm *cm = dapl_container_of(timer, struct dapl_cm, delay_timer);
    dapl_watch_change(&cm->ia->loop, &cm->watch, EPOLLIN);
    cma_take_event(cm);
}

/* IPoIB's P_Key has the bit of a full member, whether or not the port is one. */
static void find_partition(const struct dapl_cm *cm)
{
    struct dapl_device *device = cm->ia->device;
    const __be16 key = cm->address_id->route.addr.addr.ibaddr.pkey, full = htobe16(0x8000);
    int index = ibv_get_pkey_index(device->context, device->port, key | full);
    if (index < 0)
        index = ibv_get_pkey_index(device->context, device->port, key & ~full);
    if (index >= 0)
        device->pkey_index = (uint16_t)index;
}

/* On RoCE, a change of address shows only as a change in the port's GIDs. */
static bool notice_port_change(struct dapl_ia *ia, const struct ibv_async_event *event)
{
    if (event->event_type == IBV_EVENT_PKEY_CHANGE)
        find_partition(ia->cm);
    if (event->event_type != IBV_EVENT_GID_CHANGE || event->element.port_num != ia->device->port)
        return false;
    if (!dapl_address_is_local(&ia->address))
        dapl_ia_fail(ia, false, "its address was removed");
    else if (ibv_query_port(ia->device->context, ia->device->port, &ia->device->port_attr) == 0 &&
             ia->device->port_attr.state == IBV_PORT_ACTIVE)
        dapl_ia_recover(ia);
    return true;
}

static DAT_RETURN explain_failure(const struct dapl_ia *ia, const char *where)
{
    const int error = errno;
    const struct dapl_address_text address = dapl_address_format(&ia->address);
    if (error == ENOMEM || error == EMFILE || error == ENFILE) {
        dapl_open_fault("%s: cannot use rdma_cm: %s; check the limits that ulimit -a shows",
                        ia->name, strerror(error));
        return DAPL_NO_MEMORY;
    }
    if (access("/sys/class/infiniband", F_OK) == 0 &&
        access("/dev/infiniband/rdma_cm", R_OK | W_OK) != 0 && errno != ENOENT)
        dapl_open_fault("%s: cannot open /dev/infiniband/rdma_cm: %s; " DAPL_VERBS_ACCESS_CURE,
                        ia->name, strerror(errno));
    else if (error == EACCES || error == EPERM)
        dapl_open_fault("%s: cannot open the adapter of %s: %s; " DAPL_VERBS_ACCESS_CURE, ia->name,
                        where, strerror(error));
    else if (!ia->cm->channel)
        dapl_open_absent("%s: rdma_cm finds no RDMA device; if there is one, load rdma_ucm with "
                         "modprobe, and install ibverbs-providers",
                         ia->name);
    else if (dapl_address_link_is_down(&ia->address))
        dapl_open_absent("%s: the port of %s is down; check the cable, and bring its interface up "
                         "with `ip link set INTERFACE up`",
                         ia->name, where);
    else
        dapl_open_absent(
            "%s: %s (%s) is on none of this machine's RDMA ports; datinfo lists those present",
            ia->name, where, address.text);
    return NOT_THERE;
}

/* In the datagram port space, so that its port can never be one that a listener wants. */
static bool bind_address(struct dapl_cm *cm)
{
    cm->channel = DAPL_TRY(NULL, rdma_create_event_channel);
    if (!cm->channel ||
        DAPL_TRY(-1, rdma_create_id, cm->channel, &cm->address_id, NULL, RDMA_PS_UDP) != 0 ||
        DAPL_TRY(-1, rdma_bind_addr, cm->address_id, &cm->ia->address.any) != 0)
        return false;
    fcntl(cm->channel->fd, F_SETFL, O_NONBLOCK);
    errno = cm->address_id->verbs
                ? dapl_watch_add(&cm->ia->loop, &cm->watch, cm->channel->fd, EPOLLIN)
                : ENODEV;
    return errno == 0;
}

static void adopt_port(struct dapl_cm *cm)
{
    struct dapl_ia *ia = cm->ia;
    struct dapl_device *device = ia->device;
    const struct rdma_ib_addr *bound = &cm->address_id->route.addr.addr.ibaddr;
    cm->workers.limit = cma_is_iwarp(cm) ? CONNECT_WORKERS : ROUTE_WORKERS;
    if (!cma_is_iwarp(cm))
        find_partition(cm);
    device->claim_event = notice_port_change;

    ia->can.max_connect_data = CMA_CONNECT_DATA;
    ia->can.max_accept_data = CMA_ACCEPT_DATA;
    ia->can.max_reject_data = CMA_REJECT_DATA;
    char gid[INET6_ADDRSTRLEN];
    dapl_ia_add_attr(ia, "DAT_IB_GID", "%s", inet_ntop(AF_INET6, &bound->sgid, gid, sizeof(gid)));
}

DAT_RETURN dapl_cm_open(struct dapl_ia *ia, const char *where, int port)
{
    (void)port; /* the address decides it */
    if (!dapl_address_find_local(where, &ia->address))
        return NOT_THERE;
    struct dapl_cm *cm = ia->cm = dapl_calloc(1, sizeof(*cm));
    if (!cm) {
        dapl_open_fault("%s: out of memory", ia->name);
        return DAPL_NO_MEMORY;
    }
    *cm = (struct dapl_cm){
        .ia = ia, .watch.ready = channel_ready, .delay_timer.expired = delay_ended};
    dapl_list_init(&cm->orphans);
    cma_workers_init(&cm->workers, &ia->loop);

    const DAT_RETURN status =
        bind_address(cm) ? dapl_verbs_open(ia, ibv_get_device_name(cm->address_id->verbs->device),
                                           cm->address_id->port_num)
                         : explain_failure(ia, where);
    if (status == DAT_SUCCESS)
        adopt_port(cm);
    else
        dapl_cm_close(ia);
    return status;
}

/* A listener's context is its service point. Its requests inherit that, and are given their own. */
DAT_RETURN dapl_cm_listen(struct dapl_sp_view *sp)
{
    struct dapl_ia *ia = sp->ia;
    union dapl_address address =
        dapl_address_with_port(&ia->address, dapl_qualifier_port(sp->qualifier));
    if (sp->qualifier == 0)
        return DAPL_BAD_ARGUMENT(2);
    struct rdma_cm_id *id;
    if (DAPL_TRY(-1, rdma_create_id, ia->cm->channel, &id, sp, RDMA_PS_TCP) != 0)
        return DAPL_NO_MEMORY;
    if (DAPL_TRY(-1, rdma_bind_addr, id, &address.any) == 0 &&
        DAPL_TRY(-1, rdma_listen, id, 0) == 0) {
        sp->listener = (struct dapl_listener *)id;
        return DAT_SUCCESS;
    }
    const int error = errno;
    rdma_destroy_id(id);
    if (error == EADDRINUSE)
        return DAPL_ERROR(DAT_CONN_QUAL_IN_USE, DAT_NO_SUBTYPE);
    return error == EACCES ? DAPL_ERROR(DAT_CONN_QUAL_UNAVAILABLE, DAT_NO_SUBTYPE)
                           : DAPL_NO_DEVICE_RESOURCE;
}

void dapl_cm_unlisten(struct dapl_sp_view *sp)
{
    rdma_destroy_id((struct rdma_cm_id *)sp->listener);
}
