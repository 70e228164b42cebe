/* A hash table from 64-bit keys to non-NULL pointers. Zeroed means empty. Its owner locks it. */
#ifndef DAPL_UTIL_MAP_H
#define DAPL_UTIL_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct dapl_map_entry {
    uint64_t key;
    void *value;
};

struct dapl_map {
    struct dapl_map_entry *entries;
    size_t capacity, count;
};

void *dapl_map_get(const struct dapl_map *map, uint64_t key);
/* Adds or replaces. False if out of memory, which cannot happen straight after a removal. */
bool dapl_map_put(struct dapl_map *map, uint64_t key, void *value);
/* Makes sure that the next put cannot fail. */
bool dapl_map_reserve(struct dapl_map *map);
void dapl_map_remove(struct dapl_map *map, uint64_t key);
void dapl_map_clear(struct dapl_map *map);

#endif
