#define KIT_SOURCE
#include "test/kit/kit.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

/* A site's limit, which datcheck's user may be unable to raise, is no fault of the adapter. */
static bool may_lock_too_little(void)
{
    const rlim_t enough_for_any_test = 256 << 20;
    struct rlimit limit;
    return options.shared_node && geteuid() != 0 && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
           limit.rlim_cur < enough_for_any_test;
}

struct region region_in_zone(struct node *node, DAT_PZ_HANDLE pz, size_t size,
                             DAT_MEM_PRIV_FLAGS access)
{
    struct region region = {.bytes = kit_allocate(size), .size = size};
    DAT_RETURN result = dat_lmr_create(
        node->ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = region.bytes}, size, pz,
        access, DAT_VA_TYPE_VA, &region.lmr, &region.lmr_context, &region.rmr_context, NULL, NULL);
    if (DAT_GET_TYPE(result) == DAT_INSUFFICIENT_RESOURCES && may_lock_too_little())
        test_skip("it needs more locked memory than 'ulimit -l' allows");
    check_return("dat_lmr_create", result, DAT_SUCCESS);
    return region;
}

struct region region_make(struct node *node, size_t size, DAT_MEM_PRIV_FLAGS access)
{
    return region_in_zone(node, node->pz, size, access);
}

struct region region_for_reads(struct node *node, size_t size)
{
    const bool is_written = node->provider.rdma_write_for_rdma_read_req;
    return region_make(node, size,
                       LOCAL_ACCESS | (is_written ? DAT_MEM_PRIV_REMOTE_WRITE_FLAG : 0));
}

DAT_LMR_TRIPLET local_part(const struct region *region, size_t offset, size_t length)
{
    return (DAT_LMR_TRIPLET){(uintptr_t)region->bytes + offset, length, region->lmr_context};
}

DAT_RMR_TRIPLET remote_part(const struct region *region, size_t offset, size_t length)
{
    return (DAT_RMR_TRIPLET){(uintptr_t)region->bytes + offset, length, region->rmr_context};
}

/*
 * Memory that a peer reads and writes is ordered by the provider's completions, often through
 * the kernel, where ThreadSanitizer cannot follow.
 */
#define DEVICE_MEMORY __attribute__((no_sanitize("thread")))

/* Has no short period, so bytes that land at the wrong offset are seen. */
DEVICE_MEMORY static unsigned char pattern_byte(size_t offset, uint64_t seed)
{
    unsigned char byte = ((offset + 1) * 0x9e3779b97f4a7c15 + seed * 0xd1b54a32d192ed03) >> 56;
    return byte ? byte : 0x5a;
}

DEVICE_MEMORY void pattern_fill(void *bytes, size_t length, uint64_t seed)
{
    for (size_t i = 0; i < length; i++)
        ((unsigned char *)bytes)[i] = pattern_byte(i, seed);
}

DEVICE_MEMORY void zero_fill(void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((volatile unsigned char *)bytes)[i] = 0;
}

DEVICE_MEMORY static size_t matching_bytes(const unsigned char *bytes, size_t length, uint64_t seed)
{
    size_t i = 0;
    while (i < length && bytes[i] == pattern_byte(i, seed))
        i++;
    return i;
}

bool has_pattern(const void *bytes, size_t length, uint64_t seed)
{
    return matching_bytes(bytes, length, seed) == length;
}

void expect_pattern(const void *bytes, size_t length, uint64_t seed)
{
    size_t i = matching_bytes(bytes, length, seed);
    if (i < length)
        FAIL("byte %zu of %zu in message %llu is %#x, not %#x", i, length, (unsigned long long)seed,
             ((const unsigned char *)bytes)[i], pattern_byte(i, seed));
}

DEVICE_MEMORY void expect_zeros(const void *bytes, size_t length)
{
    const unsigned char *got = bytes;
    for (size_t i = 0; i < length; i++)
        if (got[i])
            FAIL("byte %zu of %zu should be untouched, but is %#x", i, length, got[i]);
}

DEVICE_MEMORY uint64_t load_word(const void *word)
{
    return *(const volatile uint64_t *)word;
}

DEVICE_MEMORY void await_byte(const void *byte, unsigned char value)
{
    double give_up = seconds_now() + 1e-6 * options.limit;
    for (unsigned spins = 1; *(const volatile unsigned char *)byte != value; spins++) {
        if (spins % 20000)
            continue;
        if (seconds_now() > give_up)
            FAIL("the data never arrived");
        sched_yield();
    }
    __asm__ volatile("" ::: "memory");
#ifndef __SANITIZE_THREAD__
    atomic_thread_fence(memory_order_acquire);
#endif
}
