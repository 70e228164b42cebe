/* What an IA name stands for, and ordered lists of such entries. Their owner does any locking. */
#ifndef DAT_ENTRY_H
#define DAT_ENTRY_H

#include <stdbool.h>
#include <stddef.h>

#include "dat/api.h"

#define DAT_CM_LIBRARY "libdaplofa.so.2"
#define DAT_UD_LIBRARY "libdaploucm.so.2"

enum dat_provider_kind { DAT_KIND_OTHER, DAT_KIND_CM, DAT_KIND_UD, DAT_KIND_SOFT };

struct dat_entry {
    DAT_PROVIDER_INFO info; /* the key */
    const char *library;
    const char *instance;
    unsigned line;   /* in dat.conf; 0 if discovered or built in */
    bool nondefault; /* neither listed nor opened */
    bool duplicate;  /* not listed; opened only if the earlier entries' libraries fail to load */
};

struct dat_entries {
    struct dat_entry **items;
    size_t count, capacity;
};

/* What `soft` means unless dat.conf says otherwise. It opens by name but is never listed. */
extern const struct dat_entry dat_soft_entry;

bool dat_same_key(const DAT_PROVIDER_INFO *a, const DAT_PROVIDER_INFO *b);
enum dat_provider_kind dat_provider_kind(const char *library);

static inline bool dat_entry_is_listed(const struct dat_entry *entry)
{
    return !entry->nondefault && !entry->duplicate;
}

/* One allocation, strings included, for free(). NULL if there is no memory. */
struct dat_entry *dat_entry_copy(const struct dat_entry *entry);

/* Appends a copy. False if there is no memory. */
bool dat_entries_add(struct dat_entries *entries, const struct dat_entry *entry);
/* The listed entry with this key, or NULL. */
const struct dat_entry *dat_entries_find(const struct dat_entries *entries,
                                         const DAT_PROVIDER_INFO *key);
void dat_entries_free(struct dat_entries *entries);

#endif
