#include "dapl/util/map.h"

#include "dapl/util/inject.h"

enum { FIRST_CAPACITY = 16 };

static size_t home_of(const struct dapl_map *map, uint64_t key)
{
    return (size_t)((key * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - __builtin_ctzll(map->capacity)));
}

/* The key's entry, or the vacant one where it would go. */
static struct dapl_map_entry *probe(const struct dapl_map *map, uint64_t key)
{
    size_t i = home_of(map, key);
    while (map->entries[i].value && map->entries[i].key != key)
        i = (i + 1) & (map->capacity - 1);
    return &map->entries[i];
}

static bool grow(struct dapl_map *map)
{
    struct dapl_map larger = {.capacity = map->capacity ? map->capacity * 2 : FIRST_CAPACITY,
                              .count = map->count};
    larger.entries = dapl_calloc(larger.capacity, sizeof(*larger.entries));
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].value)
            *probe(&larger, map->entries[i].key) = map->entries[i];
    free(map->entries);
    *map = larger;
    return true;
}

void *dapl_map_get(const struct dapl_map *map, uint64_t key)
{
    return map->count ? probe(map, key)->value : NULL;
}

bool dapl_map_reserve(struct dapl_map *map)
{
    return map->count * 2 < map->capacity || grow(map);
}

bool dapl_map_put(struct dapl_map *map, uint64_t key, void *value)
{
    if (!dapl_map_get(map, key)) {
        if (!dapl_map_reserve(map))
            return false;
        map->count++;
    }
    *probe(map, key) = (struct dapl_map_entry){key, value};
    return true;
}

void dapl_map_remove(struct dapl_map *map, uint64_t key)
{
    if (!dapl_map_get(map, key))
        return;
    const size_t mask = map->capacity - 1;
    size_t gap = (size_t)(probe(map, key) - map->entries);
    /* Later entries of the run move into the gap, unless that would put them before their home. */
    for (size_t i = (gap + 1) & mask; map->entries[i].value; i = (i + 1) & mask) {
        if (((i - home_of(map, map->entries[i].key)) & mask) >= ((i - gap) & mask)) {
            map->entries[gap] = map->entries[i];
            gap = i;
        }
    }
    map->entries[gap].value = NULL;
    map->count--;
}

void dapl_map_clear(struct dapl_map *map)
{
    free(map->entries);
    *map = (struct dapl_map){0};
}
