#include "test/programs/common/adapter.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dat/ng.h"

enum { ASYNC_EVENTS = 16 };

void adapter_open(struct adapter *adapter, const char *name)
{
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;

    call_begin();
    DAT_RETURN status = dat_ia_open((DAT_NAME_PTR)name, ASYNC_EVENTS, &async, &adapter->ia);
    if (status != DAT_SUCCESS) {
        const char *reason = dat_open_failure();

        fail("cannot open '%s': %s: %s", name, status_name(status),
             reason && *reason ? reason : "the provider gave no reason");
    }
    call_end("dat_ia_open", status);
    DAT_PROVIDER_ATTR provider;
    MUST(dat_ia_query, adapter->ia, NULL, DAT_IA_FIELD_ALL, &adapter->attr, DAT_PROVIDER_FIELD_ALL,
         &provider);
    adapter->is_iwarp = provider.rdma_write_for_rdma_read_req;
    MUST(dat_pz_create, adapter->ia, &adapter->pz);
}

void adapter_close(struct adapter *adapter)
{
    MUST(dat_pz_free, adapter->pz);
    MUST(dat_ia_close, adapter->ia, DAT_CLOSE_GRACEFUL_FLAG);
}

DAT_EVD_HANDLE adapter_evd(const struct adapter *adapter, unsigned length, DAT_EVD_FLAGS flags)
{
    DAT_EVD_HANDLE evd;

    MUST(dat_evd_create, adapter->ia, length, DAT_HANDLE_NULL, flags, &evd);
    return evd;
}

DAT_RETURN service_point_create(const struct adapter *adapter, DAT_CONN_QUAL port,
                                DAT_EP_HANDLE reserved, DAT_EVD_HANDLE requests, DAT_HANDLE *point)
{
    if (reserved)
        return dat_rsp_create(adapter->ia, port, reserved, requests, point);
    return dat_psp_create(adapter->ia, port, requests, DAT_PSP_CONSUMER_FLAG, point);
}

/* Access to a region is ordered through the peer's process, where ThreadSanitizer cannot follow. */
static void hide_from_thread_sanitizer(const void *bytes, size_t size)
{
#ifdef __SANITIZE_THREAD__
    extern void AnnotateBenignRaceSized(const char *file, int line, const void *bytes, size_t size,
                                        const char *why);
    AnnotateBenignRaceSized(__FILE__, __LINE__, bytes, size, "memory that a peer writes");
#else
    (void)bytes, (void)size;
#endif
}

void region_create(struct region *region, const struct adapter *adapter, size_t size)
{
    size_t page = sysconf(_SC_PAGESIZE);
    size_t whole_pages = size ? (size + page - 1) / page * page : page;

    region->bytes = aligned_alloc(page, whole_pages);
    if (!region->bytes)
        fail("cannot allocate %zu bytes", size);
    memset(region->bytes, 0, whole_pages);
    hide_from_thread_sanitizer(region->bytes, whole_pages);

    DAT_REGION_DESCRIPTION where = {.for_va = region->bytes};
    MUST(dat_lmr_create, adapter->ia, DAT_MEM_TYPE_VIRTUAL, where, whole_pages, adapter->pz,
         DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &region->lmr, &region->lmr_context,
         &region->rmr_context, NULL, NULL);
}

void region_free(struct region *region)
{
    MUST(dat_lmr_free, region->lmr);
    free(region->bytes);
}
