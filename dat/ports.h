/*
 * The RDMA ports present, as sysfs shows them; no device is opened. Like libibverbs, this looks
 * under SYSFS_PATH if that is set. It keeps no state.
 */
#ifndef DAT_PORTS_H
#define DAT_PORTS_H

#include <net/if.h>

#include "dat/entry.h"

#define DAT_PORT_MAX_NETDEVS 32

enum dat_link { DAT_LINK_INFINIBAND, DAT_LINK_ROCE, DAT_LINK_IWARP };

struct dat_port {
    char device[64];
    char verbs_node[32]; /* its file in /dev/infiniband; empty if it has none */
    unsigned number;
    enum dat_link link;
    char state[16]; /* such as ACTIVE, INIT or DOWN */
    bool active;
    char netdevs[DAT_PORT_MAX_NETDEVS][IF_NAMESIZE]; /* VLANs and IPoIB partitions too */
    size_t netdev_count;
};

struct dat_ports {
    struct dat_port *items; /* for free() */
    size_t count;
};

/* Active ports come first; otherwise they are in order of device and number. */
struct dat_ports dat_ports_scan(void);

/* Appends an entry for each customary name of these ports, unless `taken` has its key. */
void dat_ports_name(const struct dat_ports *ports, const struct dat_entries *taken,
                    struct dat_entries *entries);

#endif
