#include "dat/ports.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct attribute {
    char text[80];
};

static int open_directory(int parent, const char *path)
{
    return openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* The first line of DIRECTORY/NAME; empty if it cannot be read. */
static struct attribute read_attribute(int parent, const char *directory, const char *name)
{
    struct attribute value = {""};
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    int fd = openat(parent, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return value;
    if (read(fd, value.text, sizeof(value.text) - 1) > 0)
        value.text[strcspn(value.text, "\n")] = '\0';
    close(fd);
    return value;
}

struct scan {
    int sysfs;
    struct dat_ports ports;
    struct dat_port port; /* the one being read */
    struct attribute gid;
    bool iwarp;
};

typedef void visitor(struct scan *scan, int directory, const char *name);

static void visit_directory(struct scan *scan, int parent, const char *path, visitor *visit)
{
    struct dirent **names;
    int directory = open_directory(parent, path);
    if (directory < 0)
        return;
    int count = scandirat(directory, ".", &names, NULL, versionsort);
    for (int i = 0; i < count; i++) {
        if (names[i]->d_name[0] != '.')
            visit(scan, directory, names[i]->d_name);
        free(names[i]);
    }
    if (count >= 0)
        free(names);
    close(directory);
}

static void add_netdev(struct dat_port *port, const char *name)
{
    size_t size = strlen(name) + 1;
    if (size == 1 || size > IF_NAMESIZE || port->netdev_count == DAT_PORT_MAX_NETDEVS)
        return;
    for (size_t i = 0; i < port->netdev_count; i++) {
        if (strcmp(port->netdevs[i], name) == 0)
            return;
    }
    memcpy(port->netdevs[port->netdev_count++], name, size);
}

static void visit_gid_owner(struct scan *scan, int directory, const char *index)
{
    struct attribute owner = read_attribute(directory, ".", index);
    add_netdev(&scan->port, owner.text);
}

static struct attribute without_colons(struct attribute in)
{
    struct attribute out = {""};
    char *end = out.text;
    for (const char *c = in.text; *c; c++) {
        if (*c != ':')
            *end++ = *c;
    }
    return out;
}

/* An IPoIB address ends in its port's GUID, as GID 0 does. An iWARP GID starts with the MAC. */
static void visit_netdev(struct scan *scan, int directory, const char *name)
{
    enum { MAC = 12, GUID = 16, GID = 32, IPOIB = 40 }; /* in hex digits */
    struct attribute address = without_colons(read_attribute(directory, name, "address"));
    size_t length = strlen(address.text);
    if (address.text[strspn(address.text, "0")] == '\0')
        return;
    if (scan->iwarp ? length == MAC && memcmp(address.text, scan->gid.text, MAC) == 0
                    : length == IPOIB && memcmp(address.text + IPOIB - GUID,
                                                scan->gid.text + GID - GUID, GUID) == 0)
        add_netdev(&scan->port, name);
}

static void add_port(struct dat_ports *ports, const struct dat_port *port)
{
    struct dat_port *items = reallocarray(ports->items, ports->count + 1, sizeof(*items));
    if (!items)
        return;
    size_t place = ports->count++;
    for (; place > 0 && port->active && !items[place - 1].active; place--)
        items[place] = items[place - 1];
    items[place] = *port;
    ports->items = items;
}

static void visit_port(struct scan *scan, int directory, const char *number)
{
    struct dat_port *port = &scan->port;
    struct attribute state = read_attribute(directory, number, "state"); /* "4: ACTIVE" */
    struct attribute layer = read_attribute(directory, number, "link_layer");
    port->number = strtoul(number, NULL, 10);
    if (port->number == 0 || sscanf(state.text, "%*s %15s", port->state) != 1)
        return;
    port->active = strcmp(port->state, "ACTIVE") == 0;
    port->link = scan->iwarp                           ? DAT_LINK_IWARP
                 : strcmp(layer.text, "Ethernet") == 0 ? DAT_LINK_ROCE
                                                       : DAT_LINK_INFINIBAND;

    char owners[PATH_MAX];
    snprintf(owners, sizeof(owners), "%s/gid_attrs/ndevs", number);
    port->netdev_count = 0;
    if (port->link != DAT_LINK_INFINIBAND)
        visit_directory(scan, directory, owners, visit_gid_owner);
    if (port->link != DAT_LINK_ROCE) {
        scan->gid = without_colons(read_attribute(directory, number, "gids/0"));
        visit_directory(scan, scan->sysfs, "class/net", visit_netdev);
    }
    add_port(&scan->ports, port);
}

static void visit_verbs_node(struct scan *scan, int directory, const char *name)
{
    struct attribute device = read_attribute(directory, name, "ibdev");
    size_t size = strlen(name) + 1;
    if (strcmp(device.text, scan->port.device) == 0 && size <= sizeof(scan->port.verbs_node))
        memcpy(scan->port.verbs_node, name, size);
}

static void visit_device(struct scan *scan, int directory, const char *name)
{
    size_t size = strlen(name) + 1;
    if (size > sizeof(scan->port.device))
        return;
    memcpy(scan->port.device, name, size);
    scan->port.verbs_node[0] = '\0';
    visit_directory(scan, scan->sysfs, "class/infiniband_verbs", visit_verbs_node);

    /* "1: CA" or "4: RNIC". The other kinds of node have no reliable connections. */
    struct attribute type = read_attribute(directory, name, "node_type");
    scan->iwarp = strstr(type.text, "RNIC") != NULL;
    char ports[PATH_MAX];
    snprintf(ports, sizeof(ports), "%s/ports", name);
    if (scan->iwarp || strstr(type.text, "CA"))
        visit_directory(scan, directory, ports, visit_port);
}

struct dat_ports dat_ports_scan(void)
{
    const char *path = secure_getenv("SYSFS_PATH");
    int sysfs = open_directory(AT_FDCWD, path && *path ? path : "/sys");
    if (sysfs < 0)
        return (struct dat_ports){0};
    struct scan scan = {.sysfs = sysfs};
    visit_directory(&scan, sysfs, "class/infiniband", visit_device);
    close(sysfs);
    return scan.ports;
}

/* A netdev, with port 0, goes to the rdma_cm provider; a device's port goes to the UD provider. */
static void add_name(const struct dat_entries *taken, struct dat_entries *entries,
                     const char *prefix, const char *device, unsigned port)
{
    char instance[DAT_NAME_MAX_LENGTH];
    struct dat_entry entry = {
        .info = {"", DAT_VERSION_MAJOR, DAT_VERSION_MINOR, DAT_FALSE},
        .library = port ? DAT_UD_LIBRARY : DAT_CM_LIBRARY,
        .instance = instance,
    };
    snprintf(instance, sizeof(instance), "%s %u", device, port);
    if (port)
        snprintf(entry.info.ia_name, DAT_NAME_MAX_LENGTH, "%s%s-%uu", prefix, device, port);
    else
        snprintf(entry.info.ia_name, DAT_NAME_MAX_LENGTH, "%s%s", prefix, device);
    if (!dat_entries_find(taken, &entry.info) && !dat_entries_find(entries, &entry.info))
        dat_entries_add(entries, &entry);
}

void dat_ports_name(const struct dat_ports *ports, const struct dat_entries *taken,
                    struct dat_entries *entries)
{
    for (size_t p = 0; p < ports->count; p++) {
        const struct dat_port *port = &ports->items[p];
        for (size_t i = 0; i < port->netdev_count; i++) {
            add_name(taken, entries, "ofa-v2-", port->netdevs[i], 0);
            if (port->link == DAT_LINK_ROCE)
                add_name(taken, entries, "ofa-v2-cma-roe-", port->netdevs[i], 0);
        }
        if (port->link != DAT_LINK_IWARP) /* which has no UD queue pairs */
            add_name(taken, entries, "ofa-v2-", port->device, port->number);
    }
}
