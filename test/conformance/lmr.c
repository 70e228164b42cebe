/* Local memory regions of the three types. */
#include "test/kit/process.h"

#include <sys/mman.h>

static DAT_RETURN try_register(struct node *node, DAT_MEM_TYPE type, DAT_REGION_DESCRIPTION what,
                               DAT_MEM_PRIV_FLAGS access, struct region *region)
{
    return dat_lmr_create(node->ia, type, what, region->size, node->pz, access, DAT_VA_TYPE_VA,
                          &region->lmr, &region->lmr_context, &region->rmr_context, NULL, NULL);
}

static void expect_written_through(const struct pair *p, const struct region *target)
{
    pattern_fill(slot(&p->client, 0), SLOT, target->rmr_context);
    OK(dat_ep_post_rdma_write(p->client.ep, 1, LOCAL(p->client.memory, 0, SLOT), COOKIE(0),
                              REMOTE(*target, target->size - SLOT, SLOT), 0));
    expect_done(p->client.requests, 0, DAT_DTO_RDMA_WRITE, SLOT);
    expect_pattern(target->bytes + target->size - SLOT, SLOT, target->rmr_context);
}

TEST(create_and_query_report_exactly_what_was_asked)
{
    struct node *node = client_node();
    char *start = (char *)kit_allocate(8192) + 13;
    DAT_LMR_HANDLE lmr;
    DAT_LMR_CONTEXT lmr_context;
    DAT_RMR_CONTEXT rmr_context;
    DAT_VLEN size;
    DAT_VADDR address;
    OK(dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = start},
                      5000, node->pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &lmr_context,
                      &rmr_context, &size, &address));
    EQUAL(size, 5000);
    EQUAL(address, start);

    DAT_LMR_PARAM got;
    OK(dat_lmr_query(lmr, DAT_LMR_FIELD_ALL, &got));
    EQUAL(got.ia_handle, node->ia);
    EQUAL(got.pz_handle, node->pz);
    EQUAL(got.mem_type, DAT_MEM_TYPE_VIRTUAL);
    EQUAL(got.region_desc.for_va, start);
    EQUAL(got.length, 5000);
    EQUAL(got.mem_priv, DAT_MEM_PRIV_ALL_FLAG);
    EQUAL(got.va_type, DAT_VA_TYPE_VA);
    EQUAL(got.lmr_context, lmr_context);
    EQUAL(got.rmr_context, rmr_context);
    EQUAL(got.registered_size, 5000);
    EQUAL(got.registered_address, start);
    FAILS(DAT_INVALID_PARAMETER, dat_lmr_query(lmr, DAT_LMR_FIELD_ALL, NULL));

    DAT_LMR_TRIPLET whole = {address, size, lmr_context};
    OK(dat_lmr_sync_rdma_read(node->ia, &whole, 1));
    OK(dat_lmr_sync_rdma_write(node->ia, &whole, 1));
    OK(dat_lmr_free(lmr));
}

TEST(bad_arguments_are_refused)
{
    struct node *node = client_node();
    DAT_REGION_DESCRIPTION what = {.for_va = kit_allocate(64)};
    struct region empty = {0}, some = {.size = 64}, endless = {.size = SIZE_MAX - 8};
    FAILS(DAT_LENGTH_ERROR, try_register(node, DAT_MEM_TYPE_VIRTUAL, what, LOCAL_ACCESS, &empty));
    REFUSED(try_register(node, DAT_MEM_TYPE_VIRTUAL, what, LOCAL_ACCESS, &endless));
    REFUSED(try_register(node, (DAT_MEM_TYPE)7, what, LOCAL_ACCESS, &some));
    FAILS(DAT_INVALID_PARAMETER, try_register(node, DAT_MEM_TYPE_VIRTUAL, what, 0x1000, &some));
    FAILS(DAT_INVALID_PARAMETER,
          try_register(node, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){0}, 0x11, &some));
    FAILS(DAT_MODEL_NOT_SUPPORTED,
          dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL, what, 64, node->pz, LOCAL_ACCESS,
                         DAT_VA_TYPE_ZB, &some.lmr, NULL, NULL, NULL, NULL));
    FAILS(DAT_INVALID_PARAMETER,
          dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL, what, 64, node->pz, LOCAL_ACCESS,
                         DAT_VA_TYPE_VA, NULL, NULL, NULL, NULL, NULL));
}

TEST(memory_that_is_not_mapped_is_refused)
{
    struct node *node = client_node();
    struct region hole = {.size = 3 * 65536};
    char *start = mmap(NULL, hole.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED && munmap(start + 65536, 65536) == 0);
    capture_begin();
    REFUSED(try_register(node, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = start},
                         ALL_ACCESS, &hole));
    capture_end();
}

TEST(lmr_of_an_lmr_has_its_own_zone_privileges_and_life)
{
    struct pair p = pair_connected();
    struct node *node = p.server.node;
    DAT_PZ_HANDLE elsewhere;
    OK(dat_pz_create(node->ia, &elsewhere));
    struct region first = region_in_zone(node, elsewhere, 5000, LOCAL_ACCESS);
    struct region second = {.bytes = first.bytes};
    OK(try_register(node, DAT_MEM_TYPE_LMR, (DAT_REGION_DESCRIPTION){.for_lmr_handle = first.lmr},
                    ALL_ACCESS, &second));
    DAT_LMR_PARAM got;
    OK(dat_lmr_query(second.lmr, DAT_LMR_FIELD_ALL, &got));
    EQUAL(got.mem_type, DAT_MEM_TYPE_LMR);
    EQUAL(got.registered_address, first.bytes);
    EQUAL(got.registered_size, first.size);

    second.size = first.size;
    OK(dat_lmr_free(first.lmr));
    expect_written_through(&p, &second);
}

TEST(shared_memory_can_be_registered_twice_under_one_cookie)
{
    struct pair p = pair_connected();
    char cookie[DAT_LMR_COOKIE_SIZE] = "binary\0cookie";
    struct region views[2] = {{.size = 8192}};
    views[0].bytes = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(views[0].bytes != MAP_FAILED);
    views[1] = views[0];
    DAT_REGION_DESCRIPTION what = {.for_shared_memory = {views[0].bytes, &cookie}};
    for (int i = 0; i < 2; i++)
        OK(try_register(p.server.node, DAT_MEM_TYPE_SHARED_VIRTUAL, what, ALL_ACCESS, &views[i]));

    char original[sizeof cookie];
    memcpy(original, cookie, sizeof cookie);
    explicit_bzero(cookie, sizeof cookie);
    DAT_LMR_PARAM got;
    OK(dat_lmr_query(views[1].lmr, DAT_LMR_FIELD_ALL, &got));
    EQUAL(got.mem_type, DAT_MEM_TYPE_SHARED_VIRTUAL);
    CHECK(memcmp(got.region_desc.for_shared_memory.shared_memory_id, original, sizeof cookie) == 0);
    for (int i = 0; i < 2; i++) {
        expect_written_through(&p, &views[i]);
        OK(dat_lmr_free(views[i].lmr));
    }
}

TEST(sending_needs_no_privilege_and_works_from_read_only_memory)
{
    static const char constant[SLOT] = "in the program's read-only data";
    struct pair p = pair_connected();
    struct region sources[] = {region_make(p.client.node, SLOT, DAT_MEM_PRIV_LOCAL_WRITE_FLAG),
                               {.bytes = (unsigned char *)constant, .size = SLOT}};
    pattern_fill(sources[0].bytes, SLOT, 1);
    OK(try_register(p.client.node, DAT_MEM_TYPE_VIRTUAL,
                    (DAT_REGION_DESCRIPTION){.for_va = sources[1].bytes},
                    DAT_MEM_PRIV_LOCAL_READ_FLAG, &sources[1]));
    for (int i = 0; i < 2; i++) {
        post_receives(&p.server, i, 1);
        OK(dat_ep_post_send(p.client.ep, 1, LOCAL(sources[i], 0, SLOT), COOKIE(i), 0));
        expect_done(p.server.receives, i, DAT_DTO_RECEIVE, SLOT);
        CHECK(memcmp(slot(&p.server, i), sources[i].bytes, SLOT) == 0);
    }
}

TEST(remote_write_needs_no_other_privilege)
{
    struct pair p = pair_connected();
    struct region target = region_make(p.server.node, SLOT, DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
    expect_written_through(&p, &target);
}

TEST(regions_made_after_connecting_are_all_reachable)
{
    struct pair p = pair_connected();
    struct region regions[100];
    for (int i = 0; i < COUNT(regions); i++)
        regions[i] = region_make(p.server.node, SLOT, ALL_ACCESS);
    for (int i = 0; i < COUNT(regions); i += 9)
        expect_written_through(&p, &regions[i]);
}

TEST(free_is_allowed_with_receives_posted)
{
    struct pair p = pair_connected();
    post_receives(&p.server, 0, 4);
    OK(dat_lmr_free(p.server.memory.lmr));
    OK(dat_ep_disconnect(p.server.ep, ABRUPT));
    expect_flushed(p.server.receives, 0, 4);
}
