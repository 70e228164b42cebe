#include "dat/entry.h"

#include <stdlib.h>
#include <string.h>

const struct dat_entry dat_soft_entry = {
    .info = {"soft", DAT_VERSION_MAJOR, DAT_VERSION_MINOR, DAT_FALSE},
    .library = "libdaplsoft.so.2",
    .instance = "lo 0",
};

bool dat_same_key(const DAT_PROVIDER_INFO *a, const DAT_PROVIDER_INFO *b)
{
    return a->dapl_version_major == b->dapl_version_major &&
           a->dapl_version_minor == b->dapl_version_minor &&
           !a->is_thread_safe == !b->is_thread_safe &&
           strncmp(a->ia_name, b->ia_name, sizeof(a->ia_name)) == 0;
}

enum dat_provider_kind dat_provider_kind(const char *library)
{
    static const struct {
        const char *prefix;
        enum dat_provider_kind kind;
    } known[] = {
        {"libdaplofa.so", DAT_KIND_CM},
        {"libdaploucm.so", DAT_KIND_UD},
        {"libdaploscm.so", DAT_KIND_UD},
        {"libdaplsoft.so", DAT_KIND_SOFT},
    };
    const char *slash = strrchr(library, '/');
    const char *file = slash ? slash + 1 : library;
    for (size_t i = 0; i < sizeof(known) / sizeof(*known); i++) {
        if (strncmp(file, known[i].prefix, strlen(known[i].prefix)) == 0)
            return known[i].kind;
    }
    return DAT_KIND_OTHER;
}

struct dat_entry *dat_entry_copy(const struct dat_entry *entry)
{
    size_t library_size = strlen(entry->library) + 1, instance_size = strlen(entry->instance) + 1;
    struct dat_entry *copy = malloc(sizeof(*copy) + library_size + instance_size);
    if (!copy)
        return NULL;
    char *strings = (char *)(copy + 1);
    *copy = *entry;
    copy->library = memcpy(strings, entry->library, library_size);
    copy->instance = memcpy(strings + library_size, entry->instance, instance_size);
    return copy;
}

bool dat_entries_add(struct dat_entries *entries, const struct dat_entry *entry)
{
    if (entries->count == entries->capacity) {
        size_t capacity = 2 * entries->capacity + 16;
        struct dat_entry **items = reallocarray(entries->items, capacity, sizeof(void *));
        if (!items)
            return false;
        entries->items = items;
        entries->capacity = capacity;
    }
    struct dat_entry *copy = dat_entry_copy(entry);
    if (copy)
        entries->items[entries->count++] = copy;
    return copy != NULL;
}

const struct dat_entry *dat_entries_find(const struct dat_entries *entries,
                                         const DAT_PROVIDER_INFO *key)
{
    for (size_t i = 0; i < entries->count; i++) {
        if (dat_entry_is_listed(entries->items[i]) && dat_same_key(&entries->items[i]->info, key))
            return entries->items[i];
    }
    return NULL;
}

void dat_entries_free(struct dat_entries *entries)
{
    for (size_t i = 0; i < entries->count; i++)
        free(entries->items[i]);
    free(entries->items);
    *entries = (struct dat_entries){0};
}
