/* The InfiniBand extensions on connected endpoints: immediate data, atomics and counters. */
#include "test/kit/process.h"

static uint64_t *word(const struct region *region, int index)
{
    return (uint64_t *)(void *)region->bytes + index;
}

TEST(immediate_data_takes_a_receive_without_writing_to_it)
{
    require_immediate_data();
    static const size_t sizes[] = {0, 8, 5000, 200000};
    struct pair p = pair_connected();
    struct region source = region_make(p.client.node, 200000, LOCAL_ACCESS);
    struct region sink = region_make(p.server.node, 200000, ALL_ACCESS);
    for (int i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i];
        pattern_fill(source.bytes, size, i);
        OK(dat_ep_post_recv(p.server.ep, i % 2, LOCAL(p.server.memory, 0, 4), COOKIE(i), 0));
        OK(dat_ib_post_rdma_write_immed(p.client.ep, size > 0, LOCAL(source, 0, size), COOKIE(9),
                                        REMOTE(sink, 0, size), 0xf1020304 + i, 0));
        DAT_IB_EXTENSION_EVENT_DATA got = expect_extended(
            p.server.receives, i, DAT_IB_RDMA_WRITE_IMMED_DATA, DAT_IB_DTO_RECV_IMMED, size);
        EQUAL(got.val.immed.data, 0xf1020304 + i);
        expect_pattern(sink.bytes, size, i);
        expect_extended(p.client.requests, 9, DAT_IB_RDMA_WRITE_IMMED, DAT_IB_DTO_RDMA_WRITE_IMMED,
                        size);
    }
    expect_zeros(p.server.memory.bytes, SLOT);
}

TEST(immediate_data_waits_for_a_receive)
{
    require_immediate_data();
    struct pair p = pair_connected();
    OK(dat_ib_post_rdma_write_immed(p.client.ep, 1, LOCAL(p.client.memory, 0, 8), COOKIE(1),
                                    REMOTE(p.server.memory, 0, 8), 5, 0));
    expect_quiet(p.client.requests);
    post_receives(&p.server, 2, 1);
    expect_extended(p.server.receives, 2, DAT_IB_RDMA_WRITE_IMMED_DATA, DAT_IB_DTO_RECV_IMMED, 8);
    expect_completion(p.client.requests, 1, DAT_DTO_SUCCESS);
}

TEST(failure_sets_both_statuses)
{
    require_immediate_data();
    struct pair p = pair_connected();
    post_receives(&p.server, 0, 1);
    DAT_RMR_TRIPLET wrong = remote_part(&p.server.memory, p.server.memory.size, 8);
    OK(dat_ib_post_rdma_write_immed(p.client.ep, 1, LOCAL(p.client.memory, 0, 8), COOKIE(1), &wrong,
                                    5, 0));
    DAT_EVENT event = expect_completion(p.client.requests, 1, DAT_DTO_ERR_REMOTE_ACCESS);
    EQUAL(event.event_number, DAT_IB_DTO_EVENT);
    EQUAL(extension_of(&event).status, DAT_IB_OP_ERR);
    EQUAL(expect_settled(p.server.receives, 0, 1), 0);
}

static uint64_t fetch_and_add(const struct end *end, DAT_RMR_TRIPLET *target, uint64_t add)
{
    OK(dat_ib_post_fetch_and_add(end->ep, add, LOCAL(end->memory, 0, 8), COOKIE(add), target, 0));
    expect_extended(end->requests, add, DAT_IB_FETCH_AND_ADD, DAT_IB_DTO_FETCH_ADD, 8);
    return load_word(word(&end->memory, 0));
}

static uint64_t compare_and_swap(const struct end *end, DAT_RMR_TRIPLET *target, uint64_t compare,
                                 uint64_t swap)
{
    OK(dat_ib_post_cmp_and_swap(end->ep, compare, swap, LOCAL(end->memory, 0, 8), COOKIE(swap),
                                target, 0));
    expect_extended(end->requests, swap, DAT_IB_CMP_AND_SWAP, DAT_IB_DTO_CMP_SWAP, 8);
    return load_word(word(&end->memory, 0));
}

TEST(atomics_return_the_previous_value)
{
    require_atomics();
    const uint64_t start = 0x01020304ffffffff;
    struct pair p = pair_connected();
    DAT_RMR_TRIPLET *target = REMOTE(p.server.memory, 8, 8);
    EQUAL(fetch_and_add(&p.client, target, start), 0);
    EQUAL(fetch_and_add(&p.client, target, 2), start);
    EQUAL(load_word(word(&p.server.memory, 1)), start + 2);
    EQUAL(fetch_and_add(&p.client, target, -1), start + 2);
    EQUAL(compare_and_swap(&p.client, target, start, 7), start + 1);
    EQUAL(compare_and_swap(&p.client, target, start + 1, ~start), start + 1);
    EQUAL(load_word(word(&p.server.memory, 1)), ~start);
    expect_zeros(word(&p.server.memory, 0), 8);
    expect_zeros(word(&p.server.memory, 2), 8);
    expect_empty(p.server.receives);
}

enum { ADDERS = 3, ADDS = 50 };

struct contest {
    struct end clients[ADDERS];
    DAT_RMR_TRIPLET target;
    atomic_int seen[ADDERS * ADDS];
};

static void add_repeatedly(void *shared, int index)
{
    struct contest *contest = shared;
    for (int i = 0; i < ADDS; i++) {
        uint64_t before = fetch_and_add(&contest->clients[index], &contest->target, 1);
        CHECK(before < ADDERS * ADDS && contest->seen[before]++ == 0);
    }
}

TEST(atomics_from_several_connections_never_collide)
{
    require_atomics();
    struct region counter = region_make(server_node(), 8, ALL_ACCESS);
    struct contest contest = {.target = remote_part(&counter, 0, 8)};
    for (int i = 0; i < ADDERS; i++)
        contest.clients[i] = pair_connected().client;
    in_parallel(ADDERS, add_repeatedly, &contest);
    EQUAL(load_word(word(&counter, 0)), ADDERS * ADDS);
}

TEST(malformed_atomics_change_nothing)
{
    require_atomics();
    struct pair p = pair_connected();
    DAT_EP_HANDLE ep = p.client.ep;
    DAT_LMR_TRIPLET *near = LOCAL(p.client.memory, 0, 8);
    DAT_RMR_TRIPLET *far = REMOTE(p.server.memory, 0, 8);
    FAILS(DAT_INVALID_PARAMETER, dat_ib_post_fetch_and_add(ep, 1, NULL, COOKIE(0), far, 0));
    FAILS(DAT_INVALID_PARAMETER, dat_ib_post_cmp_and_swap(ep, 0, 1, near, COOKIE(0), NULL, 0));
    REFUSED(dat_ib_post_fetch_and_add(ep, 1, LOCAL(p.client.memory, 0, 4), COOKIE(0), far, 0));
    FAILS(DAT_INVALID_STATE,
          dat_ib_post_fetch_and_add(end_make(client_node()).ep, 1, near, COOKIE(0), far, 0));

    DAT_RMR_TRIPLET *misaligned = REMOTE(p.server.memory, 4, 8);
    if (dat_ib_post_fetch_and_add(ep, 1, near, COOKIE(0), misaligned, 0) == DAT_SUCCESS)
        EQUAL(expect_settled(p.client.requests, 0, 1), 0);
    expect_zeros(p.server.memory.bytes, SLOT);
}

TEST(endpoint_counters_count_operations_and_bytes)
{
    struct pair p = pair_connected();
    DAT_EP_HANDLE ep = p.client.ep;
    CHECK(node_attribute(p.client.node, DAT_IB_ATTR_COUNTERS));
    for (int i = 0; i < 3; i++)
        pass_message(&p.client, &p.server, i);
    DAT_RMR_TRIPLET *far = REMOTE(p.server.memory, 0, SLOT);
    OK(dat_ep_post_rdma_write(ep, 1, LOCAL(p.client.memory, 0, 10), COOKIE(0), far, 0));
    OK(dat_ep_post_rdma_read(ep, 1, LOCAL(p.client.memory, SLOT, 20), COOKIE(1), far, 0));
    EQUAL(expect_settled(p.client.requests, 0, 2), 2);

    DAT_UINT64 all[DCNT_EP_ALL_COUNTERS + 1] = {[DCNT_EP_ALL_COUNTERS] = 99};
    OK(dat_ib_query_counters(ep, DCNT_EP_ALL_COUNTERS, all, 1));
    EQUAL(all[DCNT_EP_CONNECT], 1);
    EQUAL(all[DCNT_EP_POST_SEND], 3);
    EQUAL(all[DCNT_EP_POST_SEND_DATA], 3 * SLOT);
    EQUAL(all[DCNT_EP_POST_WRITE], 1);
    EQUAL(all[DCNT_EP_POST_WRITE_DATA], 10);
    EQUAL(all[DCNT_EP_POST_READ], 1);
    EQUAL(all[DCNT_EP_POST_READ_DATA], 20);
    EQUAL(all[DCNT_EP_ALL_COUNTERS], 99);
    EQUAL(counter(ep, DCNT_EP_POST_SEND), 0);
    EQUAL(counter(p.server.ep, DCNT_EP_POST_RECV), 3);
    EQUAL(counter(p.server.ep, DCNT_EP_RECV), 3);
    EQUAL(counter(p.server.ep, DCNT_EP_RECV_DATA), 3 * SLOT);
}

TEST(ia_and_evd_counters_count_calls)
{
    struct node *node = pair_connected().server.node;
    EQUAL(counter(node->ia, DCNT_IA_PZ_CREATE), 1);
    EQUAL(counter(node->ia, DCNT_IA_EP_CREATE), 1);
    EQUAL(counter(node->ia, DCNT_IA_SP_CR), 1);
    EQUAL(counter(node->ia, DCNT_IA_SP_CR_ACCEPTED), 1);
    EQUAL(counter(node->ia, DCNT_IA_EP_FREE), 0);

    DAT_EVD_HANDLE evd = evd_make(node, 4, DAT_EVD_SOFTWARE_FLAG);
    OK(post_software_event(evd, 0));
    poll_event(evd);
    expect_empty(evd);
    expect_quiet(evd);
    EQUAL(counter(evd, DCNT_EVD_DEQUEUE), 2);
    EQUAL(counter(evd, DCNT_EVD_DEQUEUE_FOUND), 1);
    EQUAL(counter(evd, DCNT_EVD_DEQUEUE_NOT_FOUND), 1);
    EQUAL(counter(evd, DCNT_EVD_WAIT), 1);

    capture_begin();
    OK(dat_ib_print_counters(node->ia, DCNT_IA_PZ_CREATE, 1));
    CHECK(strstr(capture_end(), "PZ_CREATE"));
    EQUAL(counter(node->ia, DCNT_IA_PZ_CREATE), 0);
}

TEST(counter_refusals_and_unknown_operations)
{
    struct end end = end_make(client_node());
    DAT_IA_HANDLE ia = end.node->ia;
    DAT_UINT64 values[DCNT_IA_ALL_COUNTERS];
    FAILS(DAT_INVALID_PARAMETER,
          dat_ib_query_counters(end.ep, DCNT_EP_ALL_COUNTERS + 1, values, 0));
    FAILS(DAT_INVALID_PARAMETER, dat_ib_query_counters(end.ep, -1, values, 0));
    FAILS(DAT_INVALID_PARAMETER, dat_ib_query_counters(end.ep, 0, NULL, 0));
    FAILS(DAT_INVALID_HANDLE, dat_ib_query_counters(end.node->pz, 0, values, 0));

    /* The header's macros for these two do not compile. */
    OK(dat_extension_op(ia, DAT_IB_START_COUNTERS_OP, DCNT_IA_CM));
    OK(dat_extension_op(ia, DAT_IB_STOP_COUNTERS_OP, DCNT_IA_CM));
    FAILS(DAT_INVALID_HANDLE, dat_extension_op(end.ep, DAT_IB_START_COUNTERS_OP, DCNT_IA_CM));
    FAILS(DAT_NOT_IMPLEMENTED, dat_extension_op(end.ep, 999));
    REFUSED(dat_extension_op(ia, DAT_IB_COLLECTIVE_BARRIER_OP));
}
