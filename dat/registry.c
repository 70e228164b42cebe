#include "dat/registry.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/util/log.h"
#include "dat/catalog.h"
#include "dat/locks.h"
#include "dat/paths.h"

static struct dat_registration *registrations;

typedef bool key_test(const DAT_PROVIDER_INFO *have, const DAT_PROVIDER_INFO *want);

/* The link to the match, or the list's last link. */
static struct dat_registration **find(key_test *matches, const DAT_PROVIDER_INFO *want)
{
    struct dat_registration **link = &registrations;
    while (*link && !matches(&(*link)->info, want))
        link = &(*link)->next;
    return link;
}

DAT_RETURN dat_registry_add_provider(const DAT_PROVIDER *table, const DAT_PROVIDER_INFO *info)
{
    if (!table)
        return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
    if (!info || !memchr(info->ia_name, '\0', sizeof(info->ia_name)))
        return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);

    DAT_RETURN status = DAT_SUCCESS;
    pthread_mutex_lock(&dat_table_lock);
    struct dat_registration **link = find(dat_same_key, info);
    if (*link)
        status = DAT_ERROR(DAT_PROVIDER_ALREADY_REGISTERED, DAT_NO_SUBTYPE);
    else if ((*link = malloc(sizeof(**link))))
        **link = (struct dat_registration){.info = *info, .table = table};
    else
        status = DAT_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
    pthread_mutex_unlock(&dat_table_lock);
    return status;
}

DAT_RETURN dat_registry_remove_provider(const DAT_PROVIDER *table, const DAT_PROVIDER_INFO *info)
{
    if (!table)
        return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
    if (!info)
        return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);

    DAT_RETURN status = DAT_SUCCESS;
    pthread_mutex_lock(&dat_table_lock);
    struct dat_registration **link = find(dat_same_key, info), *registration = *link;
    if (!registration) {
        status = DAT_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
    } else if (registration->users > 0) {
        status = DAT_ERROR(DAT_PROVIDER_IN_USE, DAT_NO_SUBTYPE);
    } else {
        *link = registration->next;
        free(registration);
    }
    pthread_mutex_unlock(&dat_table_lock);
    return status;
}

static struct dat_registration *hold(key_test *matches, const DAT_PROVIDER_INFO *want)
{
    pthread_mutex_lock(&dat_table_lock);
    struct dat_registration *registration = *find(matches, want);
    if (registration)
        registration->users++;
    pthread_mutex_unlock(&dat_table_lock);
    return registration;
}

static bool load(const char *name, struct dat_library *library)
{
    /* Upstream's providers do not link against libdat2, and an MPI may have loaded it locally. */
    void *libdat = dlopen("libdat2.so.2", RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
    if (libdat)
        dlclose(libdat);

    struct dat_path storage;
    const char *path = dat_library_path(name, &storage);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        dapl_open_absent(
            "cannot load the provider library %s (%s); install it, or correct dat.conf", name,
            dlerror());
        return false;
    }
    *library = (struct dat_library){
        .init = (DAT_PROVIDER_INIT_FUNC)dlsym(handle, DAT_PROVIDER_INIT_FUNC_STR),
        .fini = (DAT_PROVIDER_FINI_FUNC)dlsym(handle, DAT_PROVIDER_FINI_FUNC_STR),
        .open_failure = (const char *(*)(void))dlsym(handle, "dapl_open_failure"),
    };
    if (!library->init) {
        dapl_open_absent("%s is not a DAT provider: it has no %s; correct dat.conf", path,
                         DAT_PROVIDER_INIT_FUNC_STR);
        dlclose(handle);
    }
    return library->init != NULL;
}

bool dat_library_explain(const struct dat_library *library)
{
    const char *reason = library->open_failure ? library->open_failure() : NULL;
    if (reason && *reason)
        dapl_open_absent("%s", reason);
    return reason && *reason;
}

/* The first entry whose library loads is the one, even if its provider then declines. */
static struct dat_registration *start_provider(struct dat_entries *matches)
{
    for (size_t i = 0; i < matches->count; i++) {
        struct dat_entry *entry = matches->items[i];
        struct dat_library library;
        if (!load(entry->library, &library))
            continue;
        library.init(&entry->info, entry->instance);
        struct dat_registration *registration = hold(dat_same_key, &entry->info);
        if (registration) {
            registration->library = library;
            registration->entry = entry;
            matches->items[i] = NULL;
        } else if (!dat_library_explain(&library)) {
            dapl_open_absent("%s declined the instance data \"%s\"; correct dat.conf",
                             entry->library, entry->instance);
        }
        return registration;
    }
    dapl_error("%s", dapl_open_reason());
    return NULL;
}

struct dat_registration *dat_registry_acquire(const DAT_PROVIDER_INFO *want)
{
    struct dat_entries matches = {0};
    pthread_mutex_lock(&dat_load_lock);
    struct dat_registration *registration = hold(dat_same_key, want);
    if (!registration && dat_catalog_match(want, &matches)) {
        registration = hold(dat_same_key, &matches.items[0]->info);
        if (!registration)
            registration = start_provider(&matches);
    } else if (!registration && !(registration = hold(dat_key_serves, want))) {
        dapl_error("%s", dapl_open_reason());
    }
    pthread_mutex_unlock(&dat_load_lock);
    dat_entries_free(&matches);
    return registration;
}

void dat_registry_release(struct dat_registration *registration)
{
    struct dat_entry *entry = NULL;
    pthread_mutex_lock(&dat_load_lock);
    pthread_mutex_lock(&dat_table_lock);
    DAT_PROVIDER_FINI_FUNC fini = registration->library.fini;
    if (--registration->users == 0 && fini) {
        entry = registration->entry;
        registration->entry = NULL;
    }
    pthread_mutex_unlock(&dat_table_lock);
    if (entry)
        fini(&entry->info);
    pthread_mutex_unlock(&dat_load_lock);
    free(entry);
}
