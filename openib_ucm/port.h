/*
 * How a port is addressed: its GID, its IP address, and the attributes of a path to another port.
 * The decisions take what they need as arguments, so that tests can make up ports.
 */
#ifndef OPENIB_UCM_PORT_H
#define OPENIB_UCM_PORT_H

#include <ifaddrs.h>
#include <stdio.h>

#include "dapl/verbs/verbs.h"
#include "openib_ucm/protocol/wire.h"

/* 4.3 s, so that the retries outlast a port that retrains, as upstream's do. */
enum { UCM_ACK_TIMER = 20 };

struct ucm_port {
    struct ucm_place place;
    uint8_t number, gid_index;
    uint8_t service_level, hop_limit, traffic_class;
    uint32_t interface; /* the index of the GID's, on RoCE */
};

struct ucm_port_facts {
    uint8_t number;
    const struct ibv_port_attr *attr;
    const struct ibv_gid_entry *gids; /* those in use, of any of the device's ports */
    size_t gid_count;
    uint32_t preferred_interface;
};

/* False if there is no GID, or none at DAPL_IB_GID_INDEX. */
bool ucm_port_choose(struct ucm_port *port, const struct ucm_port_facts *facts,
                     const struct dapl_settings *settings);

/* What matters of a place when it is reached from this port; the rest is zeroed. */
struct ucm_place ucm_port_view(const struct ucm_port *port, struct ucm_place remote);
/* Where a datagram came from. `header` is the 40 bytes before its payload. */
struct ucm_place ucm_port_sender(const struct ucm_port *port, const struct ibv_wc *completion,
                                 const uint8_t *header);
struct ibv_ah_attr ucm_port_path(const struct ucm_port *port, const struct ucm_place *remote);

/* The IPoIB interface of the port with this GID, if it has an IP address; else NULL. */
const char *ucm_ipoib_interface(const struct ifaddrs *all, const struct in6_addr *gid);
/* Reads a table in the form of /proc/net/route. */
bool ucm_default_interface(FILE *routes, char name[IF_NAMESIZE]);

/* The IPv4 address that upstream's scm takes: the first, but IPoIB's come last. Else NULL. */
const struct ifaddrs *ucm_first_interface(const struct ifaddrs *all);

/* Upstream always goes by a port's first GID, and its peers have to. */
struct ucm_port ucm_port_for_upstream(const struct ucm_port *port,
                                      const struct dapl_device *device);
/* Where upstream would listen, if this is an InfiniBand IA with another address; else 0. */
struct in_addr ucm_port_upstream_address(const struct ucm_port *port, const struct dapl_ia *ia);

/* Asks the device, and sets ia->address. Fails as dapl_cm_open does. */
DAT_RETURN ucm_port_open(struct ucm_port *port, struct dapl_ia *ia);
/* Whether the port still has its GID. Follows a change of its index, or of the LID. */
bool ucm_port_recheck(struct ucm_port *port, const struct dapl_device *device);

/* The protocol keeps IPv4 addresses mapped into IPv6. */
struct in6_addr ucm_host_of(const union dapl_address *address);
union dapl_address ucm_address_of(const struct in6_addr *host, uint32_t interface);

#endif
