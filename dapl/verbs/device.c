/* Opening a port, and saying why it cannot be opened. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

#define NOT_THERE DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED)

DAT_RETURN dapl_verbs_shortage(const struct dapl_ia *ia, const char *what,
                               DAT_RETURN_SUBTYPE resource)
{
    const int error = errno;
    struct rlimit limit;
    if ((error == ENOMEM || error == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        dapl_error("%s: cannot pin memory for %s: the memlock limit is %ju KiB; raise it with "
                   "`ulimit -l unlimited`, in "
                   "/etc/security/limits.conf, or with LimitMEMLOCK=infinity for the batch "
                   "system's daemon",
                   ia->name, what, (uintmax_t)limit.rlim_cur / 1024);
    else if (error == EMFILE)
        dapl_error("%s: out of file descriptors for %s; raise the limit with `ulimit -n`", ia->name,
                   what);
    else
        dapl_trace(DAPL_LOG_WARNING, "%s: cannot create %s: %s", ia->name, what, strerror(error));
    return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, resource);
}

/* To libibverbs, a device whose driver or device file is missing looks like an absent one. */
static void explain_absence(const struct dapl_ia *ia, const char *name)
{
    char path[DAT_NAME_MAX_LENGTH + 32];
    snprintf(path, sizeof(path), "/sys/class/infiniband/%s", name);
    if (access(path, F_OK) != 0)
        dapl_open_absent("%s: there is no RDMA device called %s; datinfo lists those present",
                         ia->name, name);
    else if (access("/dev/infiniband", R_OK | X_OK) != 0)
        dapl_open_fault("%s: cannot read /dev/infiniband: %s; " DAPL_VERBS_ACCESS_CURE, ia->name,
                        strerror(errno));
    else
        dapl_open_fault("%s: libibverbs cannot drive %s; install ibverbs-providers, and load "
                        "ib_uverbs with modprobe",
                        ia->name, name);
}

static DAT_RETURN open_context(struct dapl_device *device, const char *name)
{
    struct ibv_device **all = ibv_get_device_list(NULL), **found = all;
    while (found && *found && strcmp(ibv_get_device_name(*found), name) != 0)
        found++;

    DAT_RETURN status = NOT_THERE;
    if (!found || !*found) {
        explain_absence(device->ia, name);
    } else if ((device->context = DAPL_TRY(NULL, ibv_open_device, *found))) {
        status = DAT_SUCCESS;
    } else if (errno == ENOMEM || errno == EMFILE || errno == ENFILE) {
        dapl_open_fault("%s: cannot open %s: %s; check the limits that ulimit -a shows",
                        device->ia->name, name, strerror(errno));
        status = DAPL_NO_DEVICE_RESOURCE;
    } else {
        dapl_open_fault("%s: cannot open /dev/infiniband/%s for %s: %s; " DAPL_VERBS_ACCESS_CURE,
                        device->ia->name, (*found)->dev_name, name, strerror(errno));
    }
    if (all)
        ibv_free_device_list(all);
    return status;
}

static bool choose_pkey(struct dapl_device *device, const char *name)
{
    const int64_t wanted = device->ia->settings.ib_pkey;
    char present[256] = "";
    for (uint16_t i = 0; wanted && i < device->port_attr.pkey_tbl_len; i++) {
        __be16 key;
        if (ibv_query_pkey(device->context, device->port, i, &key) != 0 || !(be16toh(key) & 0x7fff))
            continue;
        /* The top bit says only whether the port is a full member. */
        if (((be16toh(key) ^ wanted) & 0x7fff) == 0) {
            device->pkey_index = i;
            return true;
        }
        snprintf(present + strlen(present), sizeof(present) - strlen(present), " 0x%04x",
                 be16toh(key));
    }
    if (wanted)
        dapl_open_fault("%s: DAPL_IB_PKEY=0x%04" PRIx64
                        " is not a partition of %s port %d, which has:%s; set one of those, or "
                        "have the subnet manager add it",
                        device->ia->name, wanted, name, device->port, present);
    return !wanted;
}

static DAT_RETURN check_port(struct dapl_device *device, const char *name, int port)
{
    const char *ia_name = device->ia->name;
    if (DAPL_TRY(ENOMEM, ibv_query_device, device->context, &device->attr) != 0) {
        dapl_open_fault("%s: cannot query %s; dmesg may say why", ia_name, name);
        return DAPL_NO_DEVICE_RESOURCE;
    }
    device->port = (uint8_t)port;
    if (port < 1 || port > device->attr.phys_port_cnt ||
        ibv_query_port(device->context, device->port, &device->port_attr) != 0) {
        dapl_open_absent("%s: %s has no port %d; its ports are 1 to %d", ia_name, name, port,
                         device->attr.phys_port_cnt);
        return NOT_THERE;
    }
    if (device->port_attr.state != IBV_PORT_ACTIVE) {
        dapl_open_absent(
            "%s: %s port %d is down (%s); %s", ia_name, name, port,
            ibv_port_state_str(device->port_attr.state),
            device->port_attr.state == IBV_PORT_DOWN
                ? "check the cable, and bring its interface up with `ip link set INTERFACE up`"
                : "start a subnet manager, such as opensm");
        return NOT_THERE;
    }
    return choose_pkey(device, name) ? DAT_SUCCESS
                                     : DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_NO_SUBTYPE);
}

static void describe(struct dapl_ia *ia, const char *name)
{
    const struct dapl_device *device = ia->device;
    snprintf(ia->attr.adapter_name, sizeof(ia->attr.adapter_name), "%s", name);
    snprintf(ia->attr.vendor_name, sizeof(ia->attr.vendor_name), "0x%06x", device->attr.vendor_id);
    char *rest;
    ia->attr.firmware_version_major = (DAT_UINT32)strtoul(device->attr.fw_ver, &rest, 10);
    ia->attr.firmware_version_minor = *rest == '.' ? (DAT_UINT32)strtoul(rest + 1, NULL, 10) : 0;

    const uint64_t guid = be64toh(device->attr.node_guid);
    dapl_ia_add_attr(ia, "DAT_IB_DEVICE_NAME", "%s", name);
    dapl_ia_add_attr(ia, "DAT_IB_NODE_GUID", "%04x:%04x:%04x:%04x", (uint16_t)(guid >> 48),
                     (uint16_t)(guid >> 32), (uint16_t)(guid >> 16), (uint16_t)guid);
    dapl_ia_add_attr(ia, "DAT_IB_PORT_STATUS", "ACTIVE");
    dapl_ia_add_attr(ia, "DAT_IB_PORT_NUMBER", "%d", device->port);
}

static DAT_RETURN watch_events(struct dapl_device *device)
{
    const int fd = device->context->async_fd;
    device->async_watch.ready = dapl_verbs_async_ready;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    if (dapl_watch_add(&device->ia->loop, &device->async_watch, fd, EPOLLIN) == 0)
        return DAT_SUCCESS;
    dapl_open_fault("%s: out of memory", device->ia->name);
    return DAPL_NO_MEMORY;
}

DAT_RETURN dapl_verbs_open(struct dapl_ia *ia, const char *name, int port)
{
    struct dapl_device *device = ia->device = dapl_calloc(1, sizeof(*device));
    if (!device) {
        dapl_open_fault("%s: out of memory", ia->name);
        return DAPL_NO_MEMORY;
    }
    device->ia = ia;
    DAT_RETURN status = open_context(device, name);
    if (status == DAT_SUCCESS)
        status = check_port(device, name, port < 0 ? 1 : port);
    if (status == DAT_SUCCESS)
        status = watch_events(device);
    if (status != DAT_SUCCESS) {
        dapl_verbs_close(ia);
        return status;
    }
    dapl_verbs_derive_limits(ia, device->context->device->transport_type == IBV_TRANSPORT_IWARP);
    describe(ia, name);
    return DAT_SUCCESS;
}

void dapl_verbs_close(struct dapl_ia *ia)
{
    dapl_watch_remove(&ia->loop, &ia->device->async_watch);
    if (ia->device->context)
        ibv_close_device(ia->device->context);
    free(ia->device);
    ia->device = NULL;
}
