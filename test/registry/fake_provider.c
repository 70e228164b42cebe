#include "test/registry/fake_provider.h"

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct fake_record fake_record;

static struct adapter {
    DAT_PROVIDER table;
    _Atomic(const char *) name;
    const char *instance; /* the registry keeps it until fini */
    char name_copy[DAT_NAME_MAX_LENGTH];
} adapters[16];

static _Thread_local const char *failure;

struct ia {
    struct adapter *adapter; /* starts with the table */
};

static bool behaves(const struct adapter *adapter, const char *way)
{
    return strcmp(adapter->instance, way) == 0;
}

/* A name has one adapter for good, so looking one up races with nothing. */
static struct adapter *adapter_named(const char *name)
{
    struct adapter *adapter = adapters;
    while (adapter->name && strcmp(adapter->name, name) != 0)
        adapter++;
    return adapter;
}

const char *dapl_open_failure(void)
{
    return failure;
}

static DAT_RETURN ia_open(DAT_NAME_PTR name, DAT_COUNT length, DAT_EVD_HANDLE *evd,
                          DAT_IA_HANDLE *handle)
{
    (void)length, (void)evd;
    struct adapter *adapter = adapter_named(name);
    failure = behaves(adapter, "absent") ? FAKE_ABSENT_REASON : NULL;
    if (failure || behaves(adapter, "mute"))
        return DAT_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);
    if (behaves(adapter, "crash"))
        raise(SIGKILL);
    if (behaves(adapter, "chatty"))
        puts("a provider's chatter");

    struct ia *ia = malloc(sizeof(*ia));
    if (!ia)
        return DAT_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
    ia->adapter = adapter;
    fake_record.open_ias++;
    *handle = ia;
    return DAT_SUCCESS;
}

static DAT_RETURN ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags)
{
    if (flags == DAT_CLOSE_GRACEFUL_FLAG)
        return DAT_ERROR(DAT_INVALID_STATE, DAT_INVALID_STATE_IA_IN_USE);
    fake_record.open_ias--;
    free(ia);
    return DAT_SUCCESS;
}

static DAT_RETURN ia_query(DAT_IA_HANDLE handle, DAT_EVD_HANDLE *evd, DAT_IA_ATTR_MASK ia_mask,
                           DAT_IA_ATTR *attr, DAT_PROVIDER_ATTR_MASK provider_mask,
                           DAT_PROVIDER_ATTR *provider_attr)
{
    (void)evd, (void)provider_mask, (void)provider_attr;
    const struct adapter *adapter = ((struct ia *)handle)->adapter;
    if (ia_mask) {
        *attr = (DAT_IA_ATTR){.extension_supported = !behaves(adapter, "plain")};
        snprintf(attr->adapter_name, sizeof(attr->adapter_name), "%s", adapter->instance);
    }
    return DAT_SUCCESS;
}

static DAT_RETURN ia_related(DAT_IA_HANDLE handle, DAT_NAME_PTR other, DAT_BOOLEAN *answer)
{
    const struct adapter *adapter = ((struct ia *)handle)->adapter;
    bool has_twin = strncmp(adapter->instance, "twin ", 5) == 0;
    *answer = has_twin && strcmp(adapter->instance + 5, other) == 0;
    return has_twin || behaves(adapter, "single") ? DAT_SUCCESS
                                                  : DAT_ERROR(DAT_MODEL_NOT_SUPPORTED, 0);
}

static DAT_RETURN pz_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE *pz)
{
    (void)ia, (void)pz;
    return DAT_ERROR(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE);
}

static DAT_RETURN extend(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments)
{
    if (op == DAT_OPEN_EXTENSION_BASE) {
        DAT_IA_HANDLE *ia = va_arg(arguments, DAT_IA_HANDLE *);
        DAT_IA_ATTR_MASK mask = va_arg(arguments, DAT_IA_ATTR_MASK);
        DAT_RETURN status = ia_open(handle, 0, NULL, ia);
        return status ? status
                      : ia_query(*ia, NULL, mask, va_arg(arguments, DAT_IA_ATTR *), 0, NULL);
    }
    if (op == DAT_CLOSE_EXTENSION_BASE)
        return ia_close(handle, DAT_CLOSE_ABRUPT_FLAG);
    if (op != FAKE_ECHO_OP || !((struct ia *)handle)->adapter->name)
        return DAT_ERROR(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);
    int value = va_arg(arguments, int);
    *va_arg(arguments, int *) = value;
    return DAT_SUCCESS;
}

void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *instance)
{
    fake_record.inits++;
    fake_record.info = *info;
    snprintf(fake_record.instance, sizeof(fake_record.instance), "%s", instance);
    failure = NULL;

    struct adapter *adapter = adapter_named(info->ia_name);
    adapter->instance = instance;
    if (!adapter->name)
        adapter->name = memcpy(adapter->name_copy, info->ia_name, sizeof(info->ia_name));
    adapter->table = (DAT_PROVIDER){
        .device_name = adapter->name,
        .ia_open_func = ia_open,
        .ia_close_func = ia_close,
        .ia_query_func = ia_query,
        .ia_ha_related_func = ia_related,
        .pz_create_func = pz_create,
        .handle_extendedop_func = extend,
    };
    if (!behaves(adapter, "decline"))
        dat_registry_add_provider(&adapter->table, info);
}

void dat_provider_fini(const DAT_PROVIDER_INFO *info)
{
    if (dat_registry_remove_provider(&adapter_named(info->ia_name)->table, info) == DAT_SUCCESS)
        fake_record.finis++;
}
