/*
 * Preloaded to show that the programs' checks can fail. It spoils the transfers of the kind that
 * $SABOTAGE names (send, write or read) whose first segment has VICTIM_BYTES bytes.
 */
#include <dat2/udat.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

enum { VICTIM_BYTES = 777 };

static bool is_victim(const char *kind, DAT_COUNT segments, const DAT_LMR_TRIPLET *local)
{
    const char *wanted = getenv("SABOTAGE");

    return wanted && strcmp(wanted, kind) == 0 && segments > 0 &&
           local->segment_length == VICTIM_BYTES;
}

static void spoil_one_byte(const DAT_LMR_TRIPLET *source)
{
    ((char *)source->virtual_address)[VICTIM_BYTES / 2]++;
}

DAT_RETURN dat_ep_post_send(DAT_EP_HANDLE ep, DAT_COUNT segments, DAT_LMR_TRIPLET *local,
                            DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
    if (is_victim("send", segments, local))
        spoil_one_byte(local);
    return REAL(dat_ep_post_send)(ep, segments, local, cookie, flags);
}

DAT_RETURN dat_ep_post_rdma_write(DAT_EP_HANDLE ep, DAT_COUNT segments, DAT_LMR_TRIPLET *local,
                                  DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                                  DAT_COMPLETION_FLAGS flags)
{
    if (is_victim("write", segments, local))
        spoil_one_byte(local);
    return REAL(dat_ep_post_rdma_write)(ep, segments, local, cookie, remote, flags);
}

DAT_RETURN dat_ep_post_rdma_read(DAT_EP_HANDLE ep, DAT_COUNT segments, DAT_LMR_TRIPLET *local,
                                 DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
                                 DAT_COMPLETION_FLAGS flags)
{
    DAT_RMR_TRIPLET source = *remote;

    source.virtual_address += is_victim("read", segments, local);
    return REAL(dat_ep_post_rdma_read)(ep, segments, local, cookie, &source, flags);
}
