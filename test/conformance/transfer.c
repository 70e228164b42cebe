/* Sends, RDMA writes and RDMA reads: their bytes, their order and their completions. */
#include "test/kit/process.h"

#include <unistd.h>

#define GUARD 64
#define LARGEST ((1 << 20) + 3)

static const struct operation {
    const char *name;
    DAT_DTOS code;
} operations[] = {
    {"send", DAT_DTO_SEND}, {"write", DAT_DTO_RDMA_WRITE}, {"read", DAT_DTO_RDMA_READ}};

/* Moves bytes between the client's segments and one stretch of the server's memory. */
static void transfer(const struct pair *p, DAT_DTOS code, int count, DAT_LMR_TRIPLET *segments,
                     const struct region *far, size_t offset, size_t length)
{
    DAT_EP_HANDLE ep = p->client.ep;
    DAT_RMR_TRIPLET remote = remote_part(far, offset, length);
    if (code == DAT_DTO_SEND) {
        OK(dat_ep_post_recv(p->server.ep, 1, LOCAL(*far, offset, far->size - offset), COOKIE(2),
                            0));
        OK(dat_ep_post_send(ep, count, segments, COOKIE(1), 0));
    } else if (code == DAT_DTO_RDMA_WRITE) {
        OK(dat_ep_post_rdma_write(ep, count, segments, COOKIE(1), &remote, 0));
    } else {
        OK(dat_ep_post_rdma_read(ep, count, segments, COOKIE(1), &remote, 0));
    }

    /* The vectors belong to the consumer again once the post has returned. */
    explicit_bzero(&remote, sizeof remote);
    if (count)
        explicit_bzero(segments, count * sizeof *segments);
    expect_done(p->client.requests, 1, code, length);
    if (code == DAT_DTO_SEND)
        expect_done(p->server.receives, 2, DAT_DTO_RECEIVE, length);
    if (code == DAT_DTO_RDMA_WRITE)
        await_arrival(&p->client);
}

TEST_EACH(every_size_arrives_whole_and_touches_nothing_else, operations)
{
    static const size_t sizes[] = {1,     7,     8,     31,    32,     33,     48,
                                   56,    57,    64,    65,    127,    255,    257,
                                   1023,  1025,  4095,  4096,  4097,   8192,   9001,
                                   16384, 32769, 65535, 65536, 131073, 262144, LARGEST};
    struct pair p = pair_connected();
    struct region near = region_for_reads(p.client.node, LARGEST + 3 * GUARD);
    struct region far = region_make(p.server.node, LARGEST + 3 * GUARD, ALL_ACCESS);
    bool reads = row->code == DAT_DTO_RDMA_READ;

    for (int i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i], near_offset = GUARD + i % 5, far_offset = GUARD + i % 7;
        unsigned char *source = reads ? far.bytes + far_offset : near.bytes + near_offset;
        unsigned char *sink = reads ? near.bytes + near_offset : far.bytes + far_offset;
        pattern_fill(source, size + GUARD, i);
        transfer(&p, row->code, 1, LOCAL(near, near_offset, size), &far, far_offset, size);
        expect_pattern(sink, size, i);
        expect_zeros(sink - GUARD, GUARD);
        expect_zeros(sink + size, GUARD);
        zero_fill(sink, size);
    }
    expect_empty(p.server.receives);
    expect_empty(p.server.requests);
}

TEST_EACH(segments_are_taken_in_order, operations)
{
    static const size_t lists[][MAX_SEGMENTS] = {
        {1, 2, 3}, {40, 0, 9}, {0, 9, 0}, {5000, 1, 70000}};
    const size_t stride = 1 << 17;
    struct pair p = pair_connected();
    struct region near[2] = {region_for_reads(p.client.node, 2 * stride),
                             region_for_reads(p.client.node, 2 * stride)};
    struct region far = region_make(p.server.node, stride, ALL_ACCESS);

    for (int list = 0; list < COUNT(lists); list++) {
        DAT_LMR_TRIPLET segments[MAX_SEGMENTS];
        unsigned char *here[MAX_SEGMENTS], *there[MAX_SEGMENTS];
        size_t total = 0;
        for (int i = 0; i < MAX_SEGMENTS; i++) {
            size_t size = lists[list][i], offset = i < 2 ? stride : 0;
            here[i] = near[i % 2].bytes + offset;
            there[i] = far.bytes + total;
            /* The address and context of an empty segment mean nothing. */
            segments[i] =
                size ? local_part(&near[i % 2], offset, size) : (DAT_LMR_TRIPLET){1, 0, 0xdeadbeef};
            pattern_fill(row->code == DAT_DTO_RDMA_READ ? there[i] : here[i], size, 10 * list + i);
            total += size;
        }
        transfer(&p, row->code, MAX_SEGMENTS, segments, &far, 0, total);
        for (int i = 0; i < MAX_SEGMENTS; i++) {
            expect_pattern(here[i], lists[list][i], 10 * list + i);
            expect_pattern(there[i], lists[list][i], 10 * list + i);
        }
    }
}

TEST_EACH(no_segments_is_an_empty_transfer, operations)
{
    struct pair p = pair_connected();
    transfer(&p, row->code, 0, NULL, &p.server.memory, 0, 0);
    expect_zeros(p.server.memory.bytes, p.server.memory.size);
    expect_working(&p.client, &p.server);
}

static const struct {
    const char *name;
    size_t size;
} middles[] = {{"empty_middle", 0}, {"full_middle", 6000}};

TEST_EACH(receive_scatters_in_order, middles)
{
    const size_t sizes[] = {3, row->size, 50000};
    const size_t stride = 1 << 16, last = 40000, total = 3 + row->size + last;
    struct pair p = pair_connected();
    struct region source = region_make(p.client.node, total, LOCAL_ACCESS);
    struct region sink = region_make(p.server.node, 3 * stride, LOCAL_ACCESS);
    DAT_LMR_TRIPLET segments[3];
    for (size_t i = 0, at = 0; i < 3; at += sizes[i++]) {
        segments[i] = local_part(&sink, (2 - i) * stride, sizes[i]);
        pattern_fill(source.bytes + at, i == 2 ? last : sizes[i], i);
    }
    OK(dat_ep_post_recv(p.server.ep, 3, segments, COOKIE(1), 0));
    explicit_bzero(segments, sizeof segments);
    OK(dat_ep_post_send(p.client.ep, 1, LOCAL(source, 0, total), COOKIE(2), 0));
    expect_done(p.server.receives, 1, DAT_DTO_RECEIVE, total);
    for (size_t i = 0; i < 3; i++) {
        size_t filled = i == 2 ? last : sizes[i];
        expect_pattern(sink.bytes + (2 - i) * stride, filled, i);
        expect_zeros(sink.bytes + (2 - i) * stride + filled, stride - filled);
    }
}

TEST(empty_receive_takes_an_empty_message)
{
    struct pair p = pair_connected();
    OK(dat_ep_post_recv(p.server.ep, 0, NULL, COOKIE(1), 0));
    OK(dat_ep_post_send(p.client.ep, 0, NULL, COOKIE(2), 0));
    expect_done(p.server.receives, 1, DAT_DTO_RECEIVE, 0);
    expect_done(p.client.requests, 2, DAT_DTO_SEND, 0);
}

TEST(completion_names_its_endpoint_and_keeps_all_of_its_cookie)
{
    struct pair p = pair_connected();
    const uint64_t cookie = 0xfedcba9876543210;
    post_receives(&p.server, cookie, 1);
    post_sends(&p.client, ~cookie, 1);
    EQUAL(DTO(expect_completion(p.server.receives, cookie, 0)).ep_handle, p.server.ep);
    EQUAL(DTO(expect_completion(p.client.requests, ~cookie, 0)).ep_handle, p.client.ep);
}

TEST(full_queues_wrap_around_in_order)
{
    struct pair p = pair_connected();
    for (int first = 0, count = QUEUE_DEPTH; first < 600; first += count, count -= 3) {
        post_receives(&p.server, first, count);
        post_sends(&p.client, first, count);
        expect_sent(&p.client, first, count);
        expect_received(&p.server, first, count);
    }
}

TEST(receives_posted_before_connecting_are_used)
{
    struct pair p = pair_make();
    post_receives(&p.client, 0, 2);
    post_receives(&p.server, 2, 2);
    OK(dat_ep_reset(p.client.ep));
    join(&p.client, &p.server);
    post_sends(&p.server, 0, 2);
    post_sends(&p.client, 2, 2);
    expect_received(&p.client, 0, 2);
    expect_received(&p.server, 2, 2);
}

TEST(client_may_send_before_the_server_has_seen_its_event)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    post_receives(&p.server, 0, 1);
    start_connect(&p.client, listener);
    OK(dat_cr_accept(next_request(listener), p.server.ep, 0, NULL));
    EQUAL(poll_event(p.client.connection).event_number, ESTABLISHED);
    post_sends(&p.client, 0, 1);
    expect_received(&p.server, 0, 1);
    expect_established(&p.server);
}

TEST(send_waits_for_a_receive_and_holds_back_later_writes)
{
    require_waiting_sends();
    struct pair p = pair_connected();
    post_sends(&p.client, 0, 2);
    pattern_fill(slot(&p.client, 2), SLOT, 2);
    OK(dat_ep_post_rdma_write(p.client.ep, 1, LOCAL(p.client.memory, 2 * SLOT, SLOT), COOKIE(2),
                              REMOTE(p.server.memory, 2 * SLOT, SLOT), 0));
    usleep(10 * MOMENT);
    expect_empty(p.client.requests);
    expect_empty(p.client.connection);

    post_receives(&p.server, 0, 2);
    await_byte(slot(&p.server, 3) - 1, slot(&p.client, 3)[-1]);
    expect_pattern(slot(&p.server, 0), SLOT, 0);
    expect_pattern(slot(&p.server, 1), SLOT, 1);
    expect_received(&p.server, 0, 2);
    expect_sent(&p.client, 0, 2);
    expect_done(p.client.requests, 2, DAT_DTO_RDMA_WRITE, SLOT);
}

TEST(send_with_no_receive_waits_or_on_iwarp_ends_the_connection)
{
    struct pair p = pair_connected();
    post_receives(&p.client, 1, 2);
    post_sends(&p.client, 0, 1);
    if (is_iwarp(p.client.node)) {
        expect_broken(&p.client);
        expect_broken(&p.server);
        expect_settled(p.client.requests, 0, 1);
        expect_flushed(p.client.receives, 1, 2);
        expect_empty(p.server.receives);
    } else {
        expect_quiet(p.client.requests);
        post_receives(&p.server, 0, 1);
        expect_received(&p.server, 0, 1);
    }
}

TEST(requests_behind_a_read_complete_after_it)
{
    const size_t size = 1 << 20;
    struct pair p = pair_connected();
    struct region near = region_for_reads(p.client.node, size);
    struct region far = region_make(p.server.node, size, ALL_ACCESS);
    pattern_fill(far.bytes, size, 1);
    post_receives(&p.server, 1, 2);
    OK(dat_ep_post_rdma_read(p.client.ep, 1, LOCAL(near, 0, size), COOKIE(0), REMOTE(far, 0, size),
                             0));
    post_sends(&p.client, 1, 2);
    OK(dat_ep_post_rdma_read(p.client.ep, 1, LOCAL(near, 0, 8), COOKIE(3), REMOTE(far, 0, 8),
                             DAT_COMPLETION_BARRIER_FENCE_FLAG));
    expect_done(p.client.requests, 0, DAT_DTO_RDMA_READ, size);
    expect_pattern(near.bytes, size, 1);
    expect_sent(&p.client, 1, 2);
    expect_done(p.client.requests, 3, DAT_DTO_RDMA_READ, 8);
}

TEST(data_lands_while_neither_side_makes_a_call)
{
    const size_t size = 200000;
    struct pair p = pair_connected();
    struct region near = region_for_reads(p.client.node, 2 * size);
    struct region far = region_make(p.server.node, 2 * size, ALL_ACCESS);
    pattern_fill(near.bytes, size, 1);

    /* The target has only just stopped polling. */
    expect_empty(p.server.receives);
    OK(dat_ep_post_rdma_write(p.client.ep, 1, LOCAL(near, 0, size), COOKIE(1), REMOTE(far, 0, size),
                              0));
    await_byte(far.bytes + size - 1, near.bytes[size - 1]);

    OK(dat_ep_post_recv(p.server.ep, 1, LOCAL(far, size, size), COOKIE(2), 0));
    expect_empty(p.server.receives);
    OK(dat_ep_post_send(p.client.ep, 1, LOCAL(near, 0, size), COOKIE(2), 0));
    await_byte(far.bytes + 2 * size - 1, near.bytes[size - 1]);

    OK(dat_ep_post_rdma_read(p.client.ep, 1, LOCAL(near, size, size), COOKIE(3),
                             REMOTE(far, size, size), 0));
    await_byte(near.bytes + 2 * size - 1, near.bytes[size - 1]);
    EQUAL(expect_settled(p.client.requests, 1, 3), 3);
    expect_pattern(far.bytes, size, 1);
    expect_pattern(near.bytes + size, size, 1);
}

TEST(later_requests_do_not_overtake_a_write)
{
    const size_t size = 100000;
    struct pair p = pair_connected();
    struct region near = region_for_reads(p.client.node, 2 * size);
    struct region far = region_make(p.server.node, size, ALL_ACCESS);
    DAT_EP_HANDLE ep = p.client.ep;

    for (int round = 1; round <= 9; round++) {
        pattern_fill(near.bytes, size, round);
        pattern_fill(slot(&p.client, 0), 1, round);
        zero_fill(slot(&p.server, 0), 1);
        if (round % 3 == 0)
            post_receives(&p.server, 1, 1);
        OK(dat_ep_post_rdma_write(ep, 1, LOCAL(near, 0, size), COOKIE(0), REMOTE(far, 0, size), 0));
        if (round % 3 == 0) {
            post_sends(&p.client, 1, 1);
            EQUAL(DTO(poll_event(p.server.receives)).status, DAT_DTO_SUCCESS);
        } else if (round % 3 == 1) {
            OK(dat_ep_post_rdma_write(ep, 1, LOCAL(p.client.memory, 0, 1), COOKIE(1),
                                      REMOTE(p.server.memory, 0, 1), 0));
            await_byte(slot(&p.server, 0), *slot(&p.client, 0));
        } else {
            OK(dat_ep_post_rdma_read(ep, 1, LOCAL(near, size, size), COOKIE(1),
                                     REMOTE(far, 0, size), 0));
        }
        if (round % 3 != 2)
            expect_pattern(far.bytes, size, round);
        EQUAL(expect_settled(p.client.requests, 0, 2), 2);
        if (round % 3 == 2)
            expect_pattern(near.bytes + size, size, round);
    }
}

TEST(reads_beyond_the_read_depth_wait_their_turn)
{
    DAT_EP_ATTR shallow = usual_attributes();
    shallow.max_rdma_read_in = 1;
    struct end client = end_make(client_node());
    struct end server = end_planned(server_node(), (struct end_plan){.attr = &shallow});
    join(&client, &server);
    pattern_fill(server.memory.bytes, server.memory.size, 1);
    for (int i = 0; i < QUEUE_DEPTH; i++)
        OK(dat_ep_post_rdma_read(client.ep, 1, LOCAL(client.memory, i * SLOT, SLOT), COOKIE(i),
                                 REMOTE(server.memory, i * SLOT, SLOT), 0));
    EQUAL(expect_settled(client.requests, 0, QUEUE_DEPTH), QUEUE_DEPTH);
    expect_pattern(client.memory.bytes, client.memory.size, 1);
}

TEST(local_length_counts_and_stated_sizes_are_not_enforced)
{
    DAT_EP_ATTR attr = usual_attributes();
    attr.max_message_size = attr.max_rdma_size = 0;
    attr.max_rdma_read_iov = attr.max_rdma_write_iov = 0;
    struct end client = end_planned(client_node(), (struct end_plan){.attr = &attr});
    struct end server = end_planned(server_node(), (struct end_plan){.attr = &attr});
    join(&client, &server);
    expect_working(&client, &server);

    pattern_fill(client.memory.bytes, 100, 1);
    OK(dat_ep_post_rdma_write(client.ep, 1, LOCAL(client.memory, 0, 100), COOKIE(1),
                              REMOTE(server.memory, 0, 0), 0));
    OK(dat_ep_post_rdma_read(client.ep, 1, LOCAL(client.memory, SLOT, 100), COOKIE(2),
                             REMOTE(server.memory, 0, 1000), 0));
    expect_done(client.requests, 1, DAT_DTO_RDMA_WRITE, 100);
    expect_done(client.requests, 2, DAT_DTO_RDMA_READ, 100);
    expect_pattern(slot(&client, 1), 100, 1);
}

TEST(full_queue_refuses_and_loses_nothing)
{
    require_waiting_sends();
    struct pair p = pair_connected();
    DAT_EP_ATTR attr = ep_parameters(p.client.ep).ep_attr;
    CHECK(attr.max_recv_dtos >= QUEUE_DEPTH && attr.max_request_dtos >= QUEUE_DEPTH);
    DAT_LMR_TRIPLET *segment = LOCAL(p.client.memory, 0, 8);
    for (int i = 0; i < attr.max_recv_dtos; i++)
        OK(dat_ep_post_recv(p.client.ep, 1, segment, COOKIE(i), 0));
    FAILS(DAT_INSUFFICIENT_RESOURCES, dat_ep_post_recv(p.client.ep, 1, segment, COOKIE(-1), 0));
    for (int i = 0; i < attr.max_request_dtos; i++)
        OK(dat_ep_post_send(p.client.ep, 1, segment, COOKIE(i), 0));
    FAILS(DAT_INSUFFICIENT_RESOURCES, dat_ep_post_send(p.client.ep, 1, segment, COOKIE(-1), 0));

    post_receives(&p.server, 0, 1);
    expect_done(p.client.requests, 0, DAT_DTO_SEND, 8);
    OK(dat_ep_post_send(p.client.ep, 1, segment, COOKIE(attr.max_request_dtos), 0));
    OK(dat_ep_disconnect(p.client.ep, ABRUPT));
    expect_flushed(p.client.requests, 1, attr.max_request_dtos);
    expect_flushed(p.client.receives, 0, attr.max_recv_dtos);
}

TEST(malformed_posts_are_refused_and_change_nothing)
{
    struct pair p = pair_connected();
    DAT_EP_HANDLE ep = p.client.ep;
    int too_many = p.client.node->attr.max_iov_segments_per_dto + 1;
    DAT_LMR_TRIPLET *list = kit_allocate(too_many * sizeof *list);
    for (int i = 0; i < too_many; i++)
        list[i] = local_part(&p.client.memory, 0, 1);
    DAT_RMR_TRIPLET *far = REMOTE(p.server.memory, 0, SLOT);

    const struct {
        int count;
        DAT_LMR_TRIPLET *segments;
    } bad[] = {{-1, list}, {1, NULL}, {too_many, list}};
    for (int i = 0; i < COUNT(bad); i++) {
        int count = bad[i].count;
        DAT_LMR_TRIPLET *near = bad[i].segments;
        FAILS(DAT_INVALID_PARAMETER, dat_ep_post_recv(ep, count, near, COOKIE(i), 0));
        FAILS(DAT_INVALID_PARAMETER, dat_ep_post_send(ep, count, near, COOKIE(i), 0));
        FAILS(DAT_INVALID_PARAMETER, dat_ep_post_rdma_write(ep, count, near, COOKIE(i), far, 0));
        FAILS(DAT_INVALID_PARAMETER, dat_ep_post_rdma_read(ep, count, near, COOKIE(i), far, 0));
    }
    FAILS(DAT_INVALID_PARAMETER, dat_ep_post_rdma_write(ep, 1, list, COOKIE(0), NULL, 0));
    FAILS(DAT_INVALID_PARAMETER, dat_ep_post_rdma_read(ep, 1, list, COOKIE(0), NULL, 0));
    expect_working(&p.client, &p.server);
}
