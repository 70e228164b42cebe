#include "openib_ucm/port.h"

#include <errno.h>
#include <linux/if_packet.h>
#include <string.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"

enum { MAPPED_IPV4_AT = 12, IPOIB_ADDRESS_SIZE = 20, GUID_SIZE = 8 };

struct in6_addr ucm_host_of(const union dapl_address *address)
{
    if (address->any.sa_family == AF_INET6)
        return address->v6.sin6_addr;
    struct in6_addr host = {.s6_addr = {[10] = 0xff, 0xff}};
    memcpy(&host.s6_addr[MAPPED_IPV4_AT], &address->v4.sin_addr, sizeof(address->v4.sin_addr));
    return host;
}

union dapl_address ucm_address_of(const struct in6_addr *host, uint32_t interface)
{
    union dapl_address address = {0};
    if (IN6_IS_ADDR_V4MAPPED(host)) {
        address.v4.sin_family = AF_INET;
        memcpy(&address.v4.sin_addr, &host->s6_addr[MAPPED_IPV4_AT], sizeof(address.v4.sin_addr));
    } else {
        address.v6.sin6_family = AF_INET6;
        address.v6.sin6_addr = *host;
        address.v6.sin6_scope_id = IN6_IS_ADDR_LINKLOCAL(host) ? interface : 0;
    }
    return address;
}

static struct in6_addr gid_of(const struct ibv_gid_entry *entry)
{
    struct in6_addr gid;
    memcpy(&gid, entry->gid.raw, sizeof(gid));
    return gid;
}

static enum ucm_fabric fabric_of(const struct ibv_port_attr *attr,
                                 const struct ibv_gid_entry *entry)
{
    if (attr->link_layer != IBV_LINK_LAYER_ETHERNET)
        return UCM_INFINIBAND;
    return entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? UCM_ROCE_V2 : UCM_ROCE_V1;
}

/* In order of weight: the interface asked for, IPv4, an address that is not link-local, RoCE v2. */
static int merit(const struct ucm_port_facts *facts, const struct ibv_gid_entry *entry)
{
    const struct in6_addr gid = gid_of(entry);
    if (fabric_of(facts->attr, entry) == UCM_INFINIBAND)
        return 0;
    return 8 * (facts->preferred_interface && entry->ndev_ifindex == facts->preferred_interface) +
           4 * IN6_IS_ADDR_V4MAPPED(&gid) + 2 * !IN6_IS_ADDR_LINKLOCAL(&gid) +
           (entry->gid_type == IBV_GID_TYPE_ROCE_V2);
}

bool ucm_port_choose(struct ucm_port *port, const struct ucm_port_facts *facts,
                     const struct dapl_settings *settings)
{
    const struct ibv_gid_entry *best = NULL;
    for (const struct ibv_gid_entry *entry = facts->gids; entry < facts->gids + facts->gid_count;
         entry++) {
        const bool allowed = settings->ib_gid_index == DAPL_AUTOMATIC
                                 ? entry->gid_index <= UINT8_MAX
                                 : entry->gid_index == settings->ib_gid_index;
        if (entry->port_num == facts->number && allowed &&
            (!best || merit(facts, entry) > merit(facts, best)))
            best = entry;
    }
    if (!best)
        return false;

    const enum ucm_fabric fabric = fabric_of(facts->attr, best);
    *port = (struct ucm_port){
        .place = {.gid = gid_of(best),
                  .lid = fabric == UCM_INFINIBAND ? facts->attr->lid : 0,
                  .fabric = (uint8_t)fabric,
                  .global = fabric != UCM_INFINIBAND || settings->global_routing ||
                            (facts->attr->flags & IBV_QPF_GRH_REQUIRED)},
        .number = facts->number,
        .gid_index = (uint8_t)best->gid_index,
        .service_level = (uint8_t)DAPL_MAX(settings->ib_sl, 0),
        .hop_limit = (uint8_t)settings->hop_limit,
        .traffic_class = (uint8_t)settings->traffic_class,
        .interface = best->ndev_ifindex,
    };
    return true;
}

struct ucm_place ucm_port_view(const struct ucm_port *port, struct ucm_place remote)
{
    remote.global |= port->place.global;
    if (!remote.global)
        remote.gid = in6addr_any;
    if (port->place.fabric != UCM_INFINIBAND)
        remote.lid = 0;
    return remote;
}

struct ucm_place ucm_port_sender(const struct ucm_port *port, const struct ibv_wc *completion,
                                 const uint8_t *header)
{
    /* RoCE v2 over IPv4 leaves an IPv4 header in the second half of the GRH's place. */
    enum { IPV4_SOURCE_AT = 32 };
    struct ucm_place sender = {.lid = completion->slid,
                               .fabric = port->place.fabric,
                               .global = completion->wc_flags & IBV_WC_GRH};
    if (port->place.fabric == UCM_ROCE_V2 && IN6_IS_ADDR_V4MAPPED(&port->place.gid)) {
        sender.gid = port->place.gid;
        memcpy(&sender.gid.s6_addr[MAPPED_IPV4_AT], header + IPV4_SOURCE_AT, sizeof(in_addr_t));
    } else if (sender.global) {
        memcpy(&sender.gid, header + offsetof(struct ibv_grh, sgid), sizeof(sender.gid));
    }
    return sender;
}

struct ibv_ah_attr ucm_port_path(const struct ucm_port *port, const struct ucm_place *remote)
{
    struct ibv_ah_attr path = {.dlid = remote->lid,
                               .sl = port->service_level,
                               .is_global = remote->global,
                               .port_num = port->number};
    if (remote->global) {
        memcpy(path.grh.dgid.raw, &remote->gid, sizeof(path.grh.dgid.raw));
        path.grh.sgid_index = port->gid_index;
        path.grh.hop_limit = port->hop_limit;
        path.grh.traffic_class = port->traffic_class;
    }
    return path;
}

static bool has_ip_address(const struct ifaddrs *all, const char *name)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        union dapl_address address;
        if (entry->ifa_addr && strcmp(entry->ifa_name, name) == 0 &&
            dapl_address_from(&address, entry->ifa_addr) &&
            !(address.any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr)))
            return true;
    }
    return false;
}

/* An IPoIB hardware address ends in its port's GUID, as the GID does. */
const char *ucm_ipoib_interface(const struct ifaddrs *all, const struct in6_addr *gid)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_PACKET)
            continue;
        const uint8_t *link = (const uint8_t *)entry->ifa_addr;
        const uint8_t *hardware = link + offsetof(struct sockaddr_ll, sll_addr);
        if (link[offsetof(struct sockaddr_ll, sll_halen)] == IPOIB_ADDRESS_SIZE &&
            memcmp(hardware + IPOIB_ADDRESS_SIZE - GUID_SIZE, &gid->s6_addr[GUID_SIZE],
                   GUID_SIZE) == 0 &&
            has_ip_address(all, entry->ifa_name))
            return entry->ifa_name;
    }
    return NULL;
}

bool ucm_default_interface(FILE *routes, char name[IF_NAMESIZE])
{
    char line[256], mask[16];
    while (fgets(line, sizeof(line), routes))
        if (sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %15s", name, mask) == 2 &&
            strcmp(mask, "00000000") == 0)
            return true;
    return false;
}

const struct ifaddrs *ucm_first_interface(const struct ifaddrs *all)
{
    const struct ifaddrs *ipoib = NULL;
    for (; all; all = all->ifa_next) {
        if (!all->ifa_addr || all->ifa_addr->sa_family != AF_INET ||
            (all->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
            continue;
        if (strncmp(all->ifa_name, "ib", 2) != 0)
            return all;
        ipoib = ipoib ? ipoib : all;
    }
    return ipoib;
}

static bool find_default_interface(char name[IF_NAMESIZE])
{
    FILE *routes = fopen("/proc/net/route", "re");
    const bool found = routes && ucm_default_interface(routes, name);
    if (routes)
        fclose(routes);
    return found;
}

/* With no IP network at all, loopback still serves the ranks of one host. */
static bool find_infiniband_address(const struct ucm_port *port, struct dapl_ia *ia)
{
    struct ifaddrs *all;
    if (DAPL_TRY(-1, getifaddrs, &all) != 0) {
        dapl_open_fault("%s cannot list the host's addresses: %s", ia->name, strerror(errno));
        return false;
    }
    char routed[IF_NAMESIZE];
    const char *name = ucm_ipoib_interface(all, &port->place.gid);
    if (!name && find_default_interface(routed))
        name = routed;
    if (!name && ucm_first_interface(all))
        name = ucm_first_interface(all)->ifa_name;
    const bool found = dapl_address_find_local(name ? name : "lo", &ia->address);
    freeifaddrs(all);
    return found;
}

static bool find_address(const struct ucm_port *port, struct dapl_ia *ia)
{
    const char *named = ia->settings.scm_netdev;
    if (port->place.fabric != UCM_INFINIBAND &&
        (!*named || (port->interface && port->interface == if_nametoindex(named)))) {
        ia->address = ucm_address_of(&port->place.gid, port->interface);
        return true;
    }
    if (!*named)
        return find_infiniband_address(port, ia);
    if (dapl_address_find_local(named, &ia->address) && dapl_address_is_local(&ia->address))
        return true;
    dapl_open_fault("%s: DAPL_SCM_NETDEV=%s is not an interface with an IP address; `ip address` "
                    "lists this host's, or unset it to have one chosen",
                    ia->name, named);
    return false;
}

struct ucm_port ucm_port_for_upstream(const struct ucm_port *port, const struct dapl_device *device)
{
    struct ucm_port result = *port;
    union ibv_gid first;
    if (port->gid_index && ibv_query_gid(device->context, port->number, 0, &first) == 0) {
        result.gid_index = 0;
        memcpy(&result.place.gid, first.raw, sizeof(first.raw));
    }
    return result;
}

/* On RoCE that address may be another port's, whose IA has the better right to it. */
struct in_addr ucm_port_upstream_address(const struct ucm_port *port, const struct dapl_ia *ia)
{
    union dapl_address address = {0};
    struct ifaddrs *all;
    if (port->place.fabric == UCM_INFINIBAND && !*ia->settings.scm_netdev &&
        getifaddrs(&all) == 0) {
        const struct ifaddrs *first = ucm_first_interface(all);
        if (first && strncmp(first->ifa_name, "ib", 2) != 0)
            dapl_address_from(&address, first->ifa_addr);
        freeifaddrs(all);
    }
    return dapl_address_same_host(&address, &ia->address) ? (struct in_addr){0}
                                                          : address.v4.sin_addr;
}

/* The caller frees facts->gids, whatever the result. */
static bool gather(struct ucm_port_facts *facts, const struct dapl_device *device)
{
    /* libibverbs gives the buffer's size in 16 bits. Only entries that are in use take room. */
    const size_t room = DAPL_MIN((size_t)DAPL_MAX(device->port_attr.gid_tbl_len, 1) *
                                     DAPL_MAX(device->attr.phys_port_cnt, 1),
                                 UINT16_MAX / sizeof(struct ibv_gid_entry));
    struct ibv_gid_entry *gids = dapl_calloc(room, sizeof(*gids));
    const ssize_t count =
        gids ? DAPL_TRY(-ENOMEM, ibv_query_gid_table, device->context, gids, room, 0) : -ENOMEM;
    *facts = (struct ucm_port_facts){.number = device->port,
                                     .attr = &device->port_attr,
                                     .gids = gids,
                                     .gid_count = (size_t)DAPL_MAX(count, 0)};
    errno = (int)-count;
    return count >= 0;
}

static void explain_missing_gid(const struct dapl_ia *ia, const char *device, int port)
{
    if (ia->settings.ib_gid_index == DAPL_AUTOMATIC)
        dapl_open_absent("port %d of %s has no GID; give its interface an IP address", port,
                         device);
    else
        dapl_open_fault("DAPL_IB_GID_INDEX=%d, but port %d of %s has no GID there; `ibv_devinfo -v "
                        "-d %s` lists those it has, or unset it to have one chosen",
                        (int)ia->settings.ib_gid_index, port, device, device);
}

DAT_RETURN ucm_port_open(struct ucm_port *port, struct dapl_ia *ia)
{
    const struct dapl_device *device = ia->device;
    const char *name = ibv_get_device_name(device->context->device);
    if (device->context->device->transport_type != IBV_TRANSPORT_IB) {
        dapl_open_fault("%s: %s is an iWARP adapter, which has no unreliable datagrams; use its "
                        "rdma_cm entry (libdaplofa.so.2), which datinfo lists",
                        ia->name, name);
        return DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NO_SUBTYPE);
    }

    DAT_RETURN result = DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NO_SUBTYPE);
    struct ucm_port_facts facts;
    if (gather(&facts, device)) {
        if (*ia->settings.scm_netdev)
            facts.preferred_interface = if_nametoindex(ia->settings.scm_netdev);
        if (!ucm_port_choose(port, &facts, &ia->settings))
            explain_missing_gid(ia, name, device->port);
        else if (find_address(port, ia))
            result = DAT_SUCCESS;
    } else {
        dapl_open_fault("cannot read the GIDs of %s: %s", name, strerror(errno));
        result = DAPL_NO_DEVICE_RESOURCE;
    }
    free((void *)facts.gids);
    return result;
}

bool ucm_port_recheck(struct ucm_port *port, const struct dapl_device *device)
{
    struct ibv_port_attr attr;
    if (port->place.fabric == UCM_INFINIBAND &&
        ibv_query_port(device->context, port->number, &attr) == 0)
        port->place.lid = attr.lid;

    struct ucm_port_facts facts;
    bool present = !gather(&facts, device); /* with no evidence, nothing has changed */
    for (size_t i = 0; i < facts.gid_count && !present; i++) {
        const struct ibv_gid_entry *entry = &facts.gids[i];
        present = entry->port_num == port->number && entry->ndev_ifindex == port->interface &&
                  fabric_of(facts.attr, entry) == port->place.fabric &&
                  memcmp(entry->gid.raw, &port->place.gid, sizeof(entry->gid.raw)) == 0;
        if (present)
            port->gid_index = (uint8_t)entry->gid_index;
    }
    free((void *)facts.gids);
    return present;
}
