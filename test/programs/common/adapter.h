/* An open IA with its protection zone, and malloc'ed memory registered with it. */
#ifndef COMMON_ADAPTER_H
#define COMMON_ADAPTER_H

#include "test/programs/common/program.h"

#define DEFAULT_IA_NAME "soft"

struct adapter {
    DAT_IA_HANDLE ia;
    DAT_PZ_HANDLE pz;
    DAT_IA_ATTR attr;
    bool is_iwarp;
};

void adapter_open(struct adapter *adapter, const char *name);
/* Graceful, so it fails if the program has left an object behind. */
void adapter_close(struct adapter *adapter);
DAT_EVD_HANDLE adapter_evd(const struct adapter *adapter, unsigned length, DAT_EVD_FLAGS flags);
/* An RSP if given an endpoint, or else a PSP. */
DAT_RETURN service_point_create(const struct adapter *adapter, DAT_CONN_QUAL port,
                                DAT_EP_HANDLE reserved, DAT_EVD_HANDLE requests, DAT_HANDLE *point);

struct region {
    uint8_t *bytes;
    DAT_LMR_HANDLE lmr;
    DAT_LMR_CONTEXT lmr_context;
    DAT_RMR_CONTEXT rmr_context;
};

/* Zeroed, page-aligned, and open to the peer's reads and writes. */
void region_create(struct region *region, const struct adapter *adapter, size_t size);
void region_free(struct region *region);

static inline DAT_LMR_TRIPLET region_part(const struct region *region, size_t offset, uint32_t size)
{
    return (DAT_LMR_TRIPLET){(uintptr_t)(region->bytes + offset), size, region->lmr_context};
}

/* `region` is what session_share returned. */
static inline DAT_RMR_TRIPLET remote_part(DAT_RMR_TRIPLET region, size_t offset, uint32_t size)
{
    return (DAT_RMR_TRIPLET){region.virtual_address + offset, size, region.rmr_context};
}

#endif
