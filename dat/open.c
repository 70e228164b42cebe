/* The calls that take or give up a hold on a provider: opens and closes, full or query-only. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/util/cancel.h"
#include "dapl/util/log.h"
#include "dat/handles.h"
#include "dat/locks.h"
#include "dat/registry.h"

/* A provider built without extensions has a shorter table, so the last slot needs vouching for. */
static atomic_bool extensions_reported;

/* An IA opened only to be queried. Its handle is the provider's pointer and has no number. */
struct query {
    struct query *next;
    DAT_HANDLE handle;
    struct dat_registration *registration;
};

static struct query *queries;

const char *dat_open_failure(void)
{
    return dapl_open_reason();
}

static DAT_RETURN acquire(const char *name, DAT_PROVIDER_INFO *key,
                          struct dat_registration **registration)
{
    size_t length = name ? strnlen(name, sizeof(key->ia_name)) : 0;
    if (!name || length == sizeof(key->ia_name)) {
        dapl_open_absent("the IA's name is NULL or longer than %zu bytes",
                         sizeof(key->ia_name) - 1);
        return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
    }
    memcpy(key->ia_name, name, length + 1);
    *registration = dat_registry_acquire(key);
    if (!*registration)
        return DAT_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
    dapl_open_reason_clear();
    return DAT_SUCCESS;
}

/* Silent, because programs try one entry after another until they find a device that is there. */
static DAT_RETURN refused(struct dat_registration *registration, DAT_RETURN status)
{
    if (!dat_library_explain(&registration->library)) {
        const char *type, *subtype;
        dat_strerror(status, &type, &subtype);
        dapl_open_absent("the provider of '%s' answered %s%s%s; run datinfo to check its device",
                         registration->info.ia_name, type, *subtype ? " " : "", subtype);
    }
    dat_registry_release(registration);
    return status;
}

static void note_extensions(const DAT_PROVIDER *table, DAT_IA_HANDLE pointer)
{
    DAT_IA_ATTR attr = {0};
    if (!extensions_reported &&
        table->ia_query_func(pointer, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL) == DAT_SUCCESS &&
        attr.extension_supported)
        extensions_reported = true;
}

DAT_RETURN dat_ia_openv(DAT_NAME_PTR name, DAT_COUNT async_length, DAT_EVD_HANDLE *async_evd,
                        DAT_IA_HANDLE *ia, DAT_UINT32 major, DAT_UINT32 minor,
                        DAT_BOOLEAN thread_safe)
{
    DAPL_HOLD_OFF_CANCEL();
    if (!ia) {
        dapl_open_absent("the pointer for the IA's handle is NULL");
        return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG4);
    }
    struct dat_registration *registration;
    DAT_RETURN status =
        acquire(name, &(DAT_PROVIDER_INFO){"", major, minor, thread_safe}, &registration);
    if (status != DAT_SUCCESS)
        return status;

    const DAT_PROVIDER *table = registration->table;
    DAT_IA_HANDLE pointer = NULL;
    status = table->ia_open_func(name, async_length, async_evd, &pointer);
    if (status != DAT_SUCCESS)
        return refused(registration, status);

    DAT_IA_HANDLE number = dat_handle_add(pointer, registration);
    if (!number) {
        table->ia_close_func(pointer, DAT_CLOSE_ABRUPT_FLAG);
        dat_registry_release(registration);
        dapl_open_absent("%d IAs are open, which is the limit; close some", DAT_HANDLE_LIMIT - 1);
        return DAT_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
    }
    note_extensions(table, pointer);
    *ia = number;
    return DAT_SUCCESS;
}

DAT_RETURN dat_ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags)
{
    DAPL_HOLD_OFF_CANCEL();
    struct dat_claim claim;
    if (!dat_handle_claim(ia, &claim))
        return DAT_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA);
    DAT_RETURN status = claim.registration->table->ia_close_func(claim.pointer, flags);
    if (status != DAT_SUCCESS) {
        dat_handle_unclaim(&claim);
        return status;
    }
    dat_handle_remove(&claim);
    dat_registry_release(claim.registration);
    return DAT_SUCCESS;
}

static void keep_query(struct query *query)
{
    pthread_mutex_lock(&dat_table_lock);
    query->next = queries;
    queries = query;
    pthread_mutex_unlock(&dat_table_lock);
}

static struct query *take_query(DAT_HANDLE handle)
{
    pthread_mutex_lock(&dat_table_lock);
    struct query **link = &queries;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    struct query *query = *link;
    if (query)
        *link = query->next;
    pthread_mutex_unlock(&dat_table_lock);
    return query;
}

/* The provider gets the name in place of a handle, and the arguments that follow it. */
static DAT_RETURN open_query(DAT_EXTENDED_OP op, char *name, va_list arguments)
{
    DAPL_HOLD_OFF_CANCEL();
    va_list ahead;
    va_copy(ahead, arguments);
    DAT_HANDLE *handle = va_arg(ahead, DAT_HANDLE *);
    va_end(ahead);
    if (!handle) {
        dapl_open_absent("the pointer for the query's handle is NULL");
        return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    }

    DAT_PROVIDER_INFO key = {"", DAT_VERSION_MAJOR, DAT_VERSION_MINOR, DAT_FALSE};
    struct dat_registration *registration;
    DAT_RETURN status = acquire(name, &key, &registration);
    if (status != DAT_SUCCESS)
        return status;

    struct query *query = malloc(sizeof(*query));
    DAT_HANDLE_EXTENDEDOP_FUNC call = registration->table->handle_extendedop_func;
    status = !query ? DAT_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY)
             : call ? call(name, op, arguments)
                    : DAT_ERROR(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);
    if (status != DAT_SUCCESS) {
        free(query);
        return refused(registration, status);
    }
    *query = (struct query){.handle = *handle, .registration = registration};
    keep_query(query);
    return DAT_SUCCESS;
}

static DAT_RETURN close_query(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments)
{
    DAPL_HOLD_OFF_CANCEL();
    struct query *query = take_query(handle);
    if (!query)
        return DAT_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA);
    DAT_RETURN status = query->registration->table->handle_extendedop_func(handle, op, arguments);
    if (status != DAT_SUCCESS) {
        keep_query(query);
        return status;
    }
    dat_registry_release(query->registration);
    free(query);
    return DAT_SUCCESS;
}

static DAT_RETURN extend(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments)
{
    handle = dat_any_pointer(handle);
    if (!handle)
        return DAT_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE1);
    if (!extensions_reported || !dat_table_of(handle)->handle_extendedop_func)
        return DAT_ERROR(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);
    return dat_table_of(handle)->handle_extendedop_func(handle, op, arguments);
}

DAT_RETURN dat_extension_op(DAT_HANDLE handle, DAT_EXTENDED_OP op, ...)
{
    va_list arguments;
    va_start(arguments, op);
    DAT_RETURN status;
    /* Upstream tests these as bits, and so reads an unknown operation's arguments as a name. */
    switch (op) {
    case DAT_OPEN_EXTENSION_BASE:
        status = open_query(op, va_arg(arguments, char *), arguments);
        break;
    case DAT_CLOSE_EXTENSION_BASE:
        status = close_query(handle, op, arguments);
        break;
    default:
        status = extend(handle, op, arguments);
    }
    va_end(arguments);
    return status;
}

/* Opens an IA to ask whether it is a stand-in for another. */
static DAT_RETURN ask_related(DAT_NAME_PTR name, DAT_NAME_PTR other, DAT_HA_RELATIONSHIP *answer)
{
    DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    DAT_RETURN status = dat_ia_open(name, 8, &async_evd, &ia);
    if (status != DAT_SUCCESS)
        return status;

    DAT_IA_HANDLE pointer = dat_ia_pointer(ia);
    DAT_IA_HA_RELATED_FUNC ask = dat_table_of(pointer)->ia_ha_related_func;
    DAT_BOOLEAN related = DAT_FALSE;
    bool known = ask && ask(pointer, other, &related) == DAT_SUCCESS;
    *answer = !known ? DAT_HA_UNKNOWN : related ? DAT_HA_TRUE : DAT_HA_FALSE;
    return dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
}

DAT_RETURN dat_registry_providers_related(DAT_NAME_PTR first, DAT_NAME_PTR second,
                                          DAT_HA_RELATIONSHIP *relationship)
{
    if (!first || !second || !relationship)
        return DAT_ERROR(DAT_INVALID_PARAMETER, !first    ? DAT_INVALID_ARG1
                                                : !second ? DAT_INVALID_ARG2
                                                          : DAT_INVALID_ARG3);
    DAT_HA_RELATIONSHIP one, other;
    DAT_RETURN status = ask_related(first, second, &one);
    if (status == DAT_SUCCESS)
        status = ask_related(second, first, &other);
    if (status != DAT_SUCCESS)
        return status;

    if (one == DAT_HA_UNKNOWN || other == DAT_HA_UNKNOWN)
        *relationship = one == DAT_HA_UNKNOWN ? other : one;
    else
        *relationship = one == other ? one : DAT_HA_CONFLICTING;
    return DAT_SUCCESS;
}
