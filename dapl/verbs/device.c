/* Opening a port, and saying why it cannot be opened. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"
#include "dapl/verbs/siw.h"

#define NOT_THERE DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED)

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
    bool is_member = !wanted;
    for (uint16_t i = 0; wanted && i < device->port_attr.pkey_tbl_len; i++) {
        __be16 key;
        if (ibv_query_pkey(device->context, device->port, i, &key) != 0 || !(be16toh(key) & 0x7fff))
            continue;
        /* The top bit marks a full member. Two limited ones cannot talk, so that entry wins. */
        if (((be16toh(key) ^ wanted) & 0x7fff) == 0 && (!is_member || (be16toh(key) & 0x8000))) {
            device->pkey_index = i;
            is_member = true;
        }
        snprintf(present + strlen(present), sizeof(present) - strlen(present), " 0x%04x",
                 be16toh(key));
    }
    if (!is_member)
        dapl_open_fault("%s: DAPL_IB_PKEY=0x%04" PRIx64
                        " is not a partition of %s port %d, which has:%s; set one of those, or "
                        "have the subnet manager add it",
                        device->ia->name, wanted, name, device->port, present);
    return is_member;
}

static DAT_RETURN check_port(struct dapl_device *device, const char *name, int port)
{
    const char *ia_name = device->ia->name;
    if (DAPL_TRY(ENOMEM, ibv_query_device, device->context, &device->attr) != 0) {
        dapl_open_fault("%s: cannot query %s; dmesg may say why", ia_name, name);
        return DAPL_NO_DEVICE_RESOURCE;
    }
    device->is_iwarp = device->context->device->transport_type == IBV_TRANSPORT_IWARP;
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

DAT_RETURN dapl_verbs_open(struct dapl_ia *ia, const char *name, int port)
{
    struct dapl_device *device = ia->device = dapl_calloc(1, sizeof(*device));
    if (!device) {
        dapl_open_fault("%s: out of memory", ia->name);
        return DAPL_NO_MEMORY;
    }
    device->ia = ia;
    device->users = 1;
    dapl_list_init(&device->stuck_qps);
    DAT_RETURN status = open_context(device, name);
    if (status == DAT_SUCCESS)
        status = check_port(device, name, port < 0 ? 1 : port);
    if (status == DAT_SUCCESS)
        status = dapl_verbs_async_start(device);
    if (status != DAT_SUCCESS) {
        dapl_verbs_close(ia);
        return status;
    }
    dapl_siw_open(device);
    dapl_verbs_try_device(device);
    dapl_verbs_derive_limits(ia);
    describe(ia, name);
    return DAT_SUCCESS;
}

void dapl_verbs_close(struct dapl_ia *ia)
{
    struct dapl_device *device = ia->device;
    dapl_verbs_async_stop(device);
    device->ia = NULL;
    ia->device = NULL;
    dapl_verbs_device_put(device);
}

void dapl_verbs_device_put(struct dapl_device *device)
{
    if (--device->users)
        return;
    dapl_verbs_drop_stuck_qps(device);
    dapl_siw_close(device);
    if (device->context)
        ibv_close_device(device->context);
    free(device);
}
