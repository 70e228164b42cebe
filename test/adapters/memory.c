/* Memory regions, whose keys some drivers check, and windows. */
#include "test/adapters/model.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct region {
    struct ibv_mr *mr;
    unsigned access;
};

/* ibv_reg_mr comes here too. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                unsigned access)
{
    struct ibv_mr *mr = REAL(ibv_reg_mr_iova2)(pd, address, length, iova, access);
    if (!mr)
        return NULL;
    struct region *region = model_allocate(sizeof *region);
    *region = (struct region){mr, access};
    LOCKED();
    record_add(pd, mr->lkey, region);
    return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    const struct ibv_mr was = *mr;
    LOCKED();
    const int error = REAL(ibv_dereg_mr)(mr);
    if (!error)
        free(record_remove(was.pd, was.lkey));
    return error;
}

bool key_allows(const struct ibv_pd *pd, const struct ibv_sge *segment, unsigned access)
{
    const struct region *region = record_find(pd, segment->lkey);
    if (!region || (region->access & access) != access)
        return false;
    const uint64_t offset = segment->addr - (uintptr_t)region->mr->addr;
    return offset <= region->mr->length && segment->length <= region->mr->length - offset;
}

struct ibv_mw *model_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
    if (family->windows == NO_WINDOWS || family->windows == WINDOWS_REPORTED_ONLY) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    const struct device *device = record_of(pd->context);
    return device->real.alloc_mw(pd, type);
}

struct ibv_mr *buffer_make(struct ibv_pd *pd, size_t size)
{
    void *bytes = model_allocate(size);
    struct ibv_mr *buffer =
        REAL(ibv_reg_mr_iova2)(pd, bytes, size, (uintptr_t)bytes, IBV_ACCESS_LOCAL_WRITE);
    if (!buffer)
        model_abort("cannot register memory");
    return buffer;
}

void buffer_free(struct ibv_mr *buffer)
{
    void *bytes = buffer->addr;
    REAL(ibv_dereg_mr)(buffer);
    free(bytes);
}

struct ibv_sge whole_of(const struct ibv_mr *buffer)
{
    return (struct ibv_sge){(uintptr_t)buffer->addr, (uint32_t)buffer->length, buffer->lkey};
}

void segments_gather(void *to, const struct ibv_sge *from, size_t length)
{
    for (size_t done = 0; done < length; done += from++->length)
        memcpy((char *)to + done, (void *)(uintptr_t)from->addr, MIN(from->length, length - done));
}

void segments_scatter(const struct ibv_sge *to, const void *from, size_t length)
{
    for (size_t done = 0; done < length; done += to++->length)
        memcpy((void *)(uintptr_t)to->addr, (const char *)from + done,
               MIN(to->length, length - done));
}
