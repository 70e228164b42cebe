#include "dapl/soft/keys.h"

#include <string.h>
#include <sys/mman.h>

#include "dapl/soft/qp.h"
#include "dapl/util/inject.h"
#include "dapl/util/random.h"

/* A freed slot waits behind this many others, so that a stale key stays wrong for long. */
enum { VACANCIES_KEPT = 64 };

#define TABLE_SIZE (SOFT_REGIONS_MAX * sizeof(struct soft_region))

DAT_RETURN soft_keys_open(struct dapl_device *device)
{
    /* The table never moves, so that look-ups need no lock. Only its used part takes memory. */
    void *table = DAPL_TRY(MAP_FAILED, mmap, NULL, TABLE_SIZE, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (table == MAP_FAILED)
        return DAPL_NO_MEMORY;
    madvise(table, TABLE_SIZE, MADV_NOHUGEPAGE);
    device->regions = table;
    device->random = dapl_random_fresh();
    device->key_salt = (uint32_t)dapl_random_fresh();
    return DAT_SUCCESS;
}

void soft_keys_close(struct dapl_device *device)
{
    munmap(device->regions, TABLE_SIZE);
}

static struct soft_region *take_slot(struct dapl_device *device)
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

static void vacate_slot(struct dapl_device *device, const struct soft_region *region)
{
    const uint32_t index = (uint32_t)(region - device->regions);
    if (device->vacancies++)
        device->regions[device->newest_vacant].next_vacant = index;
    else
        device->oldest_vacant = index;
    device->newest_vacant = index;
}

/* The low bits of a key find its slot. The rest start at random and take every value in turn. */
static uint32_t issue_key(struct dapl_device *device, struct soft_region *region)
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

/* On return nobody uses the key. `locked` is an EP whose lock the caller has, or NULL. */
static void kill_key(struct dapl_device *device, struct soft_region *region,
                     const struct dapl_ep_view *locked)
{
    atomic_store(&region->key, 0);
    for (uint64_t users = atomic_load(&region->users); users; users &= users - 1) {
        dapl_list_each (struct dapl_qp, qp, &device->groups[__builtin_ctzll(users)], group_link) {
            if (qp->ep != locked)
                soft_qp_lock(qp);
            soft_qp_revoke(qp, region->last_key);
            if (qp->ep != locked)
                soft_qp_unlock(qp);
        }
    }
    atomic_store(&region->users, 0);
}

DAT_RETURN dapl_tp_pd_create(struct dapl_ia *ia, struct dapl_pd **pd)
{
    *pd = dapl_calloc(1, sizeof(**pd));
    if (!*pd)
        return DAPL_NO_MEMORY;
    (*pd)->device = ia->device;
    return DAT_SUCCESS;
}

void dapl_tp_pd_destroy(struct dapl_pd *pd)
{
    free(pd);
}

/* Hardware refuses memory that it cannot pin. We would crash on it later, so we look now. */
static bool is_accessible(const struct dapl_region *lmr)
{
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t end = lmr->address + lmr->length;
    void *first = soft_pointer(lmr->address & -page), *last = soft_pointer((end - 1) & -page);
    if (end < lmr->address || msync(first, end - (lmr->address & -page), MS_ASYNC) != 0)
        return false;

    const bool writes =
        lmr->privileges & (DAT_MEM_PRIV_LOCAL_WRITE_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG |
                           DAT_IB_MEM_PRIV_REMOTE_ATOMIC);
    const int advice = writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    if (madvise(first, page, advice) == 0 && (last == first || madvise(last, page, advice) == 0))
        return true;
    return madvise(first, 0, advice) != 0; /* a kernel before 5.14 cannot tell */
}

DAT_RETURN dapl_tp_mr_create(struct dapl_region *lmr)
{
    struct dapl_device *device = lmr->pd->device;
    DAPL_HOLD_OFF_CANCEL();
    if (!is_accessible(lmr))
        return DAPL_BAD_ARGUMENT(3);
    dapl_ia_lock(device->ia);
    struct soft_region *region = DAPL_TRY(NULL, take_slot, device);
    if (!region)
        return dapl_ia_leave(device->ia,
                             DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY_REGION));

    region->rights = lmr->privileges | DAT_MEM_PRIV_LOCAL_READ_FLAG;
    region->start = lmr->address;
    region->length = lmr->length;
    region->pd = lmr->pd;
    region->only_ep = NULL;
    lmr->mr = (struct dapl_mr *)region;
    lmr->local_key = issue_key(device, region);
    lmr->remote_key = lmr->privileges & DAPL_REMOTE_PRIVILEGES ? lmr->local_key : 0;
    return dapl_ia_leave(device->ia, DAT_SUCCESS);
}

DAT_RETURN dapl_tp_mr_destroy(const struct dapl_region *lmr)
{
    struct dapl_device *device = lmr->pd->device;
    struct soft_region *region = (struct soft_region *)lmr->mr;
    dapl_ia_lock(device->ia);
    kill_key(device, region, NULL);
    vacate_slot(device, region);
    return dapl_ia_leave(device->ia, DAT_SUCCESS);
}

DAT_RETURN dapl_tp_mw_create(struct dapl_pd *pd, DAT_RMR_SCOPE scope, struct dapl_mw **mw)
{
    (void)scope;
    *mw = (struct dapl_mw *)DAPL_TRY(NULL, take_slot, pd->device);
    return *mw ? DAT_SUCCESS : DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY_REGION);
}

void dapl_tp_mw_destroy(struct dapl_pd *pd, struct dapl_mw *mw)
{
    struct soft_region *region = (struct soft_region *)mw;
    kill_key(pd->device, region, NULL);
    vacate_slot(pd->device, region);
}

DAT_RMR_CONTEXT soft_window_bind(const struct dapl_ep_view *ep, const struct dapl_bind *bind)
{
    struct dapl_device *device = ep->ia->device;
    struct soft_region *region = (struct soft_region *)bind->mw;
    kill_key(device, region, ep);
    if (!bind->mr)
        return 0;
    region->rights = bind->privileges & DAPL_REMOTE_PRIVILEGES;
    region->start = bind->range.virtual_address;
    region->length = bind->range.segment_length;
    region->pd = ep->pd;
    region->only_ep = bind->scope == DAT_RMR_SCOPE_EP ? ep : NULL;
    return issue_key(device, region);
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
        if (!pieces->count)
            pieces->first_key = segment->lmr_context;
        pieces->iov[pieces->count++] = (struct iovec){soft_pointer(address), part};
        length -= part;
        skip = 0;
    }
    return true;
}

bool soft_span_store(const struct soft_keyring *keys, struct soft_span *span, const void *bytes,
                     uint32_t length)
{
    struct soft_pieces pieces;
    if (!soft_span_map(keys, span, length, &pieces))
        return false;
    span->offset += length;
    const uint8_t *from = bytes;
    for (int i = 0; i < pieces.count; i++) {
        soft_store_in_order(pieces.iov[i].iov_base, from, pieces.iov[i].iov_len);
        from += pieces.iov[i].iov_len;
    }
    return true;
}

void soft_pieces_gather(const struct soft_pieces *pieces, void *to, uint32_t length)
{
    for (const struct iovec *piece = pieces->iov; length; piece++) {
        const uint32_t part = (uint32_t)DAPL_MIN(length, piece->iov_len);
        to = mempcpy(to, piece->iov_base, part);
        length -= part;
    }
}
