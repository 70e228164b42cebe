/*
 * Addresses. Underneath, every path is RoCE v2.
 *
 * InfiniBand: each IPv4 /24 is a subnet. A port's LID is the last byte of its address, so that two
 * subnets use the same LIDs, and its GUID ends in the whole address. Ports with an even LID are
 * limited members of IPoIB's partition, and are the virtual functions of a family that has them. A
 * datagram's traffic class tells whether it was sent with a GRH.
 *
 * RoCE with v1 GIDs: real entry N appears as 2N (v1) and 2N+1 (v2), and only v2 is forwarded.
 */
#include "test/adapters/model.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <string.h>

enum { ADDRESS_AT = 12, REAL_GIDS = 32, CLASS_WITH_GRH = 8 };

static const uint8_t roce_prefix[ADDRESS_AT] = {[10] = 0xff, 0xff};
static const uint8_t infiniband_prefix[ADDRESS_AT] = {0xfe, 0x80, [9] = 0x02, 0xc9, 0x03};

_Thread_local uint32_t qp_number_from_cm;

static union ibv_gid gid_from(const uint8_t *prefix, struct in_addr address)
{
    union ibv_gid gid;
    memcpy(gid.raw, prefix, ADDRESS_AT);
    memcpy(gid.raw + ADDRESS_AT, &address, sizeof address);
    return gid;
}

uint16_t lid_of(const union ibv_gid *gid)
{
    return gid->raw[sizeof gid->raw - 1];
}

void gid_to_infiniband(union ibv_gid *gid)
{
    memcpy(gid->raw, infiniband_prefix, ADDRESS_AT);
}

void gid_to_roce(union ibv_gid *gid)
{
    memcpy(gid->raw, roce_prefix, ADDRESS_AT);
}

static ssize_t real_gids(struct ibv_context *context, struct ibv_gid_entry gids[REAL_GIDS])
{
    return REAL(_ibv_query_gid_table)(context, gids, REAL_GIDS, 0, sizeof *gids);
}

/* An InfiniBand port keeps its identity whatever happens to its IP address. */
static struct in_addr own_address(struct device *device)
{
    struct ibv_gid_entry gids[REAL_GIDS];
    for (ssize_t i = device->address.s_addr ? 0 : real_gids(device->verbs, gids); i-- > 0;) {
        if (memcmp(gids[i].gid.raw, roce_prefix, ADDRESS_AT) == 0) {
            device->address_gid = (uint8_t)gids[i].gid_index;
            memcpy(&device->address, gids[i].gid.raw + ADDRESS_AT, sizeof device->address);
        }
    }
    return device->address;
}

static uint16_t own_lid(struct device *device)
{
    return ntohl(own_address(device).s_addr) & 0xff;
}

bool needs_grh(uint16_t lid)
{
    return family->has_virtual_functions && lid % 2 == 0;
}

void port_describe(struct device *device, struct ibv_port_attr *attr)
{
    attr->lid = family->lid;
    if (family->gids)
        attr->gid_tbl_len = family->gids;
    if (family->fabric != INFINIBAND)
        return;
    attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
    attr->lid = own_lid(device);
    attr->sm_lid = 1;
    attr->gid_tbl_len = 8;
    attr->pkey_tbl_len = 128;
    attr->flags = needs_grh(attr->lid) ? IBV_QPF_GRH_REQUIRED : 0;
    attr->port_cap_flags &= ~IBV_PORT_IP_BASED_GIDS;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
    if (family->fabric != INFINIBAND)
        return REAL(ibv_query_pkey)(context, port, index, pkey);
    if (port != 1 || index < 0 || index >= 128) {
        errno = ENOENT;
        return -1;
    }
    const uint16_t membership = own_lid(record_of(context)) % 2 ? 0xffff : 0x7fff;
    *pkey = htons(index == 0 ? 0xffff : index == IPOIB_PKEY_INDEX ? IPOIB_PKEY & membership : 0);
    return 0;
}

static ssize_t model_gids(struct ibv_context *context, struct ibv_gid_entry gids[2 * REAL_GIDS])
{
    if (family->fabric == INFINIBAND) {
        gids[0] = (struct ibv_gid_entry){
            .gid = gid_from(infiniband_prefix, own_address(record_of(context))),
            .port_num = 1,
            .gid_type = IBV_GID_TYPE_IB};
        return 1;
    }
    const ssize_t count = real_gids(context, gids);
    if (!family->roce_v1_gids || count < 0)
        return count;
    for (ssize_t i = 2 * count; i-- > 0;) {
        gids[i] = gids[i / 2];
        gids[i].gid_index = 2 * gids[i].gid_index + i % 2;
        gids[i].gid_type = i % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    }
    return 2 * count;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): libibverbs' name */
ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t room, uint32_t flags, size_t entry_size)
{
    struct ibv_gid_entry gids[2 * REAL_GIDS];
    const ssize_t count = model_gids(context, gids);
    /* The ioctl gives a buffer's length in 16 bits (libibverbs, fill_attr_out_ptr_array). */
    if (flags || room * entry_size > UINT16_MAX || count > (ssize_t)room)
        return -EINVAL;
    if (count > 0)
        memcpy(entries, gids, count * sizeof *gids);
    return count;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): libibverbs' name */
int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    struct ibv_port_attr attr;
    if (flags || entry_size != sizeof *entry || ibv_query_port(context, (uint8_t)port, &attr) ||
        index >= (uint32_t)attr.gid_tbl_len)
        return EINVAL;
    struct ibv_gid_entry gids[2 * REAL_GIDS];
    for (ssize_t i = model_gids(context, gids); i-- > 0;) {
        if (gids[i].port_num == port && gids[i].gid_index == index) {
            *entry = gids[i];
            return 0;
        }
    }
    return ENODATA;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    if (family->fabric == IWARP)
        return REAL(ibv_query_gid)(context, port, index, gid);
    struct ibv_gid_entry entry = {0};
    const int error = ibv_query_gid_ex(context, port, index, &entry, 0);
    *gid = entry.gid;
    return error && error != ENODATA ? -1 : 0;
}

static struct ibv_ah_attr real_path(struct device *device, struct in_addr to, uint8_t class)
{
    own_address(device);
    return (struct ibv_ah_attr){.grh = {gid_from(roce_prefix, to),
                                        .sgid_index = device->address_gid, .hop_limit = 64,
                                        .traffic_class = class},
                                .is_global = 1,
                                .port_num = 1};
}

/* It leads back to this port, and the caller names a QP that does not exist. */
void path_to_nowhere(struct device *device, struct ibv_ah_attr *path)
{
    *path = real_path(device, own_address(device), 0);
}

int path_to_real(struct device *device, struct ibv_ah_attr *path, bool *leads_nowhere)
{
    *leads_nowhere = false;
    if (family->roce_v1_gids) {
        *leads_nowhere = path->is_global && path->grh.sgid_index % 2 == 0;
        path->grh.sgid_index /= 2;
    }
    if (family->fabric != INFINIBAND)
        return 0;
    if (path->port_num != 1 ||
        (path->is_global ? path->grh.sgid_index != 0 : needs_grh(own_lid(device))))
        return EINVAL;
    const uint32_t subnet = ntohl(own_address(device).s_addr) & ~0xffu;
    const struct in_addr to = {htonl(subnet | (path->dlid & 0xff))};
    const union ibv_gid its_gid = gid_from(infiniband_prefix, to);
    *leads_nowhere = path->dlid < 1 || path->dlid > 254 ||
                     (path->is_global ? memcmp(path->grh.dgid.raw, its_gid.raw, 16) != 0
                                      : needs_grh(path->dlid));
    *path = real_path(device, to, path->is_global ? CLASS_WITH_GRH : 0);
    return 0;
}

/* A handle has a record if it leads nowhere. InfiniBand makes one for any LID, with no look-up. */
struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct device *device = record_of(pd->context);
    struct ibv_ah_attr path = *attr;
    bool leads_nowhere;
    const int error = path_to_real(device, &path, &leads_nowhere);
    if (error) {
        errno = error;
        return NULL;
    }
    struct ibv_ah *ah = leads_nowhere ? NULL : REAL(ibv_create_ah)(pd, &path);
    if (ah || !(leads_nowhere || family->fabric == INFINIBAND))
        return ah;
    path_to_nowhere(device, &path);
    ah = REAL(ibv_create_ah)(pd, &path);
    LOCKED();
    if (ah)
        record_add(ah, 0, ah);
    return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    LOCKED();
    record_remove(ah, 0);
    return REAL(ibv_destroy_ah)(ah);
}

void datagram_arrives(struct device *device, struct work *work)
{
    if (family->junk_slid)
        work->wc.slid = (uint16_t)(0xc000 | work->number);
    if (family->fabric != INFINIBAND)
        return;
    union {
        struct ibv_grh grh;
        struct {
            uint8_t unused[sizeof(struct ibv_grh) - sizeof(struct ip)];
            struct ip ip;
        };
    } header;
    segments_gather(&header, work->segments, sizeof header);
    const struct ip ip = header.ip;
    work->wc.slid = ntohl(ip.ip_src.s_addr) & 0xff;
    if (ip.ip_tos == CLASS_WITH_GRH) {
        header.grh = (struct ibv_grh){.version_tclass_flow = htonl(6u << 28),
                                      .next_hdr = 0x1b,
                                      .sgid = gid_from(infiniband_prefix, ip.ip_src),
                                      .dgid = gid_from(infiniband_prefix, own_address(device))};
    } else {
        work->wc.wc_flags &= ~IBV_WC_GRH;
        memset(&header, 0xa5, sizeof header);
    }
    segments_scatter(work->segments, &header, sizeof header);
}

static void make_ipoib(struct ifaddrs *all, const char *name, struct in_addr address)
{
    enum { QP_NUMBER_SIZE = 4 };
    const union ibv_gid gid = gid_from(infiniband_prefix, address);
    for (; all; all = all->ifa_next) {
        struct sockaddr_ll *link = (struct sockaddr_ll *)all->ifa_addr;
        if (!link || link->sll_family != AF_PACKET || link->sll_hatype != ARPHRD_ETHER ||
            strcmp(all->ifa_name, name) != 0)
            continue;
        link->sll_hatype = ARPHRD_INFINIBAND;
        link->sll_halen = QP_NUMBER_SIZE + sizeof gid; /* glibc leaves room for 24 bytes */
        memcpy((uint8_t *)link + offsetof(struct sockaddr_ll, sll_addr) + QP_NUMBER_SIZE, &gid,
               sizeof gid);
    }
}

/* A port's interface looks like IPoIB's, unless $ADAPTER_NO_IPOIB is set. */
int getifaddrs(struct ifaddrs **all)
{
    const int result = REAL(getifaddrs)(all);
    if (result != 0 || family->fabric != INFINIBAND || getenv("ADAPTER_NO_IPOIB"))
        return result;
    for (const struct ifaddrs *entry = *all; entry; entry = entry->ifa_next)
        if (entry->ifa_addr && entry->ifa_addr->sa_family == AF_INET)
            make_ipoib(*all, entry->ifa_name, ((struct sockaddr_in *)entry->ifa_addr)->sin_addr);
    return 0;
}
