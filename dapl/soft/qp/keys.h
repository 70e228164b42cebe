/*
 * Memory keys. The IA's lock guards changes. A QP looks a key up under its EP's lock alone, and may
 * use the memory until it lets go of that lock: whoever kills a key then takes the lock of every
 * QP that may have used it.
 */
#ifndef DAPL_SOFT_KEYS_H
#define DAPL_SOFT_KEYS_H

#include "dapl/soft/link/pieces.h"
#include "dapl/soft/qp/device.h"

enum { SOFT_REGIONS_MAX = 1 << 18 };

/* An LMR or a window. Its fields are constant while `key`, which releases them, is not 0. */
struct soft_region {
    _Atomic uint64_t users; /* the groups of the QPs that have looked it up */
    _Atomic uint32_t key;
    uint32_t rights; /* DAT_MEM_PRIV_FLAGS; only an LMR has the local ones */
    uint64_t start, length;
    const struct dapl_pd *pd;
    const struct dapl_ep_view *only_ep; /* of a window that is bound to one */
    struct soft_backing *backing;       /* of an LMR that peers may map */
    uint32_t last_key, next_vacant;
};

/* One QP's view of the keys. */
struct soft_keyring {
    struct soft_region *regions;
    uint32_t salt;
    uint64_t group; /* its bit */
    const struct dapl_pd *pd;
    const struct dapl_ep_view *ep;
};

/* A position in a list of segments, none of which is empty. */
struct soft_span {
    const DAT_LMR_TRIPLET *segments;
    uint32_t offset, total;
    uint32_t rights; /* what each key must allow; 0 for the library's own memory, which has none */
};

bool soft_keys_open(struct dapl_device *device);
void soft_keys_close(struct dapl_device *device);
/* A slot of the table with no key, or NULL; giving it back; and giving it a key, once it is filled.
 */
struct soft_region *soft_region_take(struct dapl_device *device);
void soft_region_vacate(struct dapl_device *device, const struct soft_region *region);
uint32_t soft_key_issue(struct dapl_device *device, struct soft_region *region);

/* The region, if the key is alive, has one of these rights and covers the range. */
DAPL_INLINE struct soft_region *soft_key_find(const struct soft_keyring *keys, uint32_t key,
                                              uint64_t address, uint64_t length, uint32_t rights)
{
    struct soft_region *region = &keys->regions[(key ^ keys->salt) % SOFT_REGIONS_MAX];
    /* We enrol and then read the key; its killer clears the key and then reads who enrolled. */
    if (unlikely(!(atomic_load(&region->users) & keys->group))) {
        if (!key || atomic_load(&region->key) != key)
            return NULL;
        atomic_fetch_or(&region->users, keys->group);
    }
    if (unlikely(!key || atomic_load(&region->key) != key))
        return NULL;
    const uint64_t offset = address - region->start;
    const bool allowed = (region->rights & rights) && region->pd == keys->pd &&
                         offset <= region->length && length <= region->length - offset &&
                         (!region->only_ep || region->only_ep == keys->ep);
    return likely(allowed) ? region : NULL;
}

/* The last key that was found for one purpose. Its length is 0 when there is none. */
struct soft_known_key {
    uint32_t key;
    uint64_t start, length;
};

/* The length is not 0. */
DAPL_INLINE bool soft_key_is_known(const struct soft_known_key *known, uint32_t key,
                                   uint64_t address, uint32_t length)
{
    const uint64_t offset = address - known->start;
    return likely(key == known->key && offset < known->length && offset + length <= known->length);
}

/* Makes it the known one, if soft_key_find allows it. */
DAPL_INLINE void soft_key_learn(const struct soft_keyring *keys, struct soft_known_key *known,
                                uint32_t key, uint64_t address, uint32_t length, uint32_t rights)
{
    if (soft_key_is_known(known, key, address, length))
        return;
    const struct soft_region *region = soft_key_find(keys, key, address, length, rights);
    if (region)
        *known = (struct soft_known_key){key, region->start, region->length};
}

/* The window that a peer may invalidate with this key, or NULL. */
struct soft_region *soft_key_find_window(const struct soft_keyring *keys, uint32_t key);

/* Where the span's next `length` bytes are. False if a key forbids any of them. */
bool soft_span_map(const struct soft_keyring *keys, const struct soft_span *span, uint32_t length,
                   struct soft_pieces *pieces);

#endif
