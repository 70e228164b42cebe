#include "dapl/provider/names.h"

#include <stdlib.h>
#include <string.h>

#include "dapl/base/entry.h"
#include "dapl/ep/ep.h"
#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "dapl/util/process_lock.h"

#define SLOT(name) .name##_func = dapl_##name,
#define NAME(name) SLOT_OF_##name,

const DAT_PROVIDER dapl_nameless_table = {.device_name = "", DAPL_ENTRY_POINTS(SLOT)};

enum { DAPL_ENTRY_POINTS(NAME) SLOT_COUNT };
_Static_assert(sizeof(DAT_PROVIDER) == (2 + SLOT_COUNT) * sizeof(void *),
               "libdat2 tests no slot for NULL");

/* The list changes only under a lock that libdat2 holds across a fork. */
static struct dapl_process_lock lock = {.rank = DAPL_RANK_PROCESS};
static struct dapl_list providers = {&providers, &providers};

static DAT_RETURN perhaps_break(DAT_EP_HANDLE ep, DAT_RETURN posted)
{
    if (posted == DAT_SUCCESS && dapl_inject_breaks())
        dapl_ep_signal(&((struct dapl_ep *)ep)->view, DAPL_SIGNAL_FAILED);
    return posted;
}

static DAT_RETURN breaking_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
                                DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
    return perhaps_break(ep, dapl_ep_post_send(ep, count, segments, cookie, flags));
}

static DAT_RETURN breaking_write(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
                                 DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                                 DAT_COMPLETION_FLAGS flags)
{
    return perhaps_break(ep, dapl_ep_post_rdma_write(ep, count, segments, cookie, remote, flags));
}

static DAT_RETURN breaking_read(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
                                DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                                DAT_COMPLETION_FLAGS flags)
{
    return perhaps_break(ep, dapl_ep_post_rdma_read(ep, count, segments, cookie, remote, flags));
}

const struct dapl_provider *dapl_provider_find(const char *name)
{
    const struct dapl_provider *found = NULL;
    dapl_process_lock(&lock);
    dapl_list_each (struct dapl_provider, provider, &providers, link)
        if (strcmp(provider->info.ia_name, name) == 0)
            found = provider;
    dapl_process_unlock(&lock);
    return found;
}

DAPL_EXPORT void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *instance)
{
    const size_t instance_size = instance ? strlen(instance) + 1 : 1;
    struct dapl_provider *provider = calloc(1, sizeof(*provider) + instance_size);
    if (!provider)
        return;
    if (instance)
        memcpy(provider->instance, instance, instance_size);
    provider->info = *info;
    provider->table = dapl_nameless_table;
    provider->table.device_name = provider->info.ia_name;
    provider->table.extension = provider;
    provider->breaking_table = provider->table;
    provider->breaking_table.ep_post_send_func = breaking_send;
    provider->breaking_table.ep_post_rdma_write_func = breaking_write;
    provider->breaking_table.ep_post_rdma_read_func = breaking_read;

    if (dat_registry_add_provider(&provider->table, info) != DAT_SUCCESS) {
        free(provider);
        return;
    }
    dapl_process_lock(&lock);
    dapl_list_append(&providers, &provider->link);
    dapl_process_unlock(&lock);
}

static bool same_key(const DAT_PROVIDER_INFO *a, const DAT_PROVIDER_INFO *b)
{
    return strcmp(a->ia_name, b->ia_name) == 0 && a->is_thread_safe == b->is_thread_safe &&
           a->dapl_version_major == b->dapl_version_major &&
           a->dapl_version_minor == b->dapl_version_minor;
}

DAPL_EXPORT void dat_provider_fini(const DAT_PROVIDER_INFO *info)
{
    struct dapl_provider *found = NULL;
    dapl_process_lock(&lock);
    dapl_list_each (struct dapl_provider, provider, &providers, link)
        if (same_key(&provider->info, info))
            found = provider;
    dapl_process_unlock(&lock);

    if (!found || dat_registry_remove_provider(&found->table, info) != DAT_SUCCESS)
        return;
    dapl_process_lock(&lock);
    dapl_list_remove(&found->link);
    dapl_process_unlock(&lock);
    free(found);
}

DAPL_EXPORT const char *dapl_open_failure(void)
{
    return dapl_open_reason();
}
