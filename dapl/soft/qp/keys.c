#include "dapl/soft/qp/keys.h"

#include <sys/mman.h>

#include "dapl/util/inject.h"
#include "dapl/util/random.h"

/* A freed slot waits behind this many others, so that a stale key stays wrong for long. */
enum { VACANCIES_KEPT = 64 };

#define TABLE_SIZE (SOFT_REGIONS_MAX * sizeof(struct soft_region))

bool soft_keys_open(struct dapl_device *device)
{
    /* The table never moves, so that look-ups need no lock. Only its used part takes memory. */
    void *table = DAPL_TRY(MAP_FAILED, mmap, NULL, TABLE_SIZE, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (table == MAP_FAILED)
        return false;
    madvise(table, TABLE_SIZE, MADV_NOHUGEPAGE);
    device->regions = table;
    device->random = dapl_random_fresh();
    device->key_salt = (uint32_t)dapl_random_fresh();
    return true;
}

void soft_keys_close(struct dapl_device *device)
{
    if (device->regions)
        munmap(device->regions, TABLE_SIZE);
}

struct soft_region *soft_region_take(struct dapl_device *device)
{
    if (device->vacancies <= VACANCIES_KEPT && device->regions_used < SOFT_REGIONS_MAX)
        return &device->regions[device->regions_used++];
    if (!device->vacancies)
        return NULL;
    struct soft_region *region = &device->regions[device->oldest_vacant];
    device->oldest_vacant = region->next_vacant;
    device->vacancies--;
    return region;
}

void soft_region_vacate(struct dapl_device *device, const struct soft_region *region)
{
    const uint32_t index = (uint32_t)(region - device->regions);
    if (device->vacancies++)
        device->regions[device->newest_vacant].next_vacant = index;
    else
        device->oldest_vacant = index;
    device->newest_vacant = index;
}

/* The low bits of a key find its slot. The rest start at random and take every value in turn. */
uint32_t soft_key_issue(struct dapl_device *device, struct soft_region *region)
{
    const uint32_t index = (uint32_t)(region - device->regions);
    const uint32_t stride = (device->key_salt / SOFT_REGIONS_MAX * (index + 1)) | 1;
    uint32_t key = region->last_key;
    if (!key)
        key = (uint32_t)dapl_random_next(&device->random) * SOFT_REGIONS_MAX +
              (index ^ device->key_salt) % SOFT_REGIONS_MAX;
    do
        key += stride * SOFT_REGIONS_MAX;
    while (!key);
    region->last_key = key;
    atomic_store(&region->key, key);
    return key;
}

struct soft_region *soft_key_find_window(const struct soft_keyring *keys, uint32_t key)
{
    struct soft_region *region = &keys->regions[(key ^ keys->salt) % SOFT_REGIONS_MAX];
    if (!key || atomic_load(&region->key) != key)
        return NULL;
    atomic_fetch_or(&region->users, keys->group);
    return atomic_load(&region->key) == key && region->only_ep == keys->ep ? region : NULL;
}

bool soft_span_map(const struct soft_keyring *keys, const struct soft_span *span, uint32_t length,
                   struct soft_pieces *pieces)
{
    pieces->count = 0;
    uint32_t skip = span->offset;
    for (const DAT_LMR_TRIPLET *segment = span->segments; length; segment++) {
        if (skip >= segment->segment_length) {
            skip -= segment->segment_length;
            continue;
        }
        const uint64_t address = segment->virtual_address + skip;
        const uint32_t part = DAPL_MIN(length, segment->segment_length - skip);
        if (span->rights && !soft_key_find(keys, segment->lmr_context, address, part, span->rights))
            return false;
        pieces->iov[pieces->count++] = (struct iovec){soft_pointer(address), part};
        length -= part;
        skip = 0;
    }
    return true;
}
