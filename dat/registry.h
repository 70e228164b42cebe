/*
 * The providers that are registered, and their life cycle: init before the first open of a name,
 * fini after its last close. Libraries are never unloaded; librdmacm would leak its descriptors.
 *
 * load_lock makes inits and finis take turns. list_lock, inside it, guards the list and the counts;
 * it is the only one that dat_registry_add_provider takes, so init and fini can call that.
 */
#ifndef DAT_REGISTRY_H
#define DAT_REGISTRY_H

#include "dat/entry.h"

struct dat_library {
    DAT_PROVIDER_INIT_FUNC init;
    DAT_PROVIDER_FINI_FUNC fini;       /* optional */
    const char *(*open_failure)(void); /* optional */
};

struct dat_registration {
    struct dat_registration *next;
    DAT_PROVIDER_INFO info;
    const DAT_PROVIDER *table;
    unsigned users;
    /* Both are zero for a provider that registered itself. */
    struct dat_library library;
    struct dat_entry *entry; /* init's arguments, which a provider may keep until fini */
};

/* Loads the provider if need be. If that fails, returns NULL and sets the failure. */
struct dat_registration *dat_registry_acquire(const DAT_PROVIDER_INFO *want);
void dat_registry_release(struct dat_registration *registration);

/* Sets the failure to the provider's own account, if it gives one. */
bool dat_library_explain(const struct dat_library *library);

#endif
