/*
 * Rounds of sends and writes of mixed sizes, at a target that keeps changing how it waits. As soon
 * as it sees the end of a round's last transfer, it checks every byte of them all.
 */
#include "test/soft/side.h"

#include <sys/param.h>

enum { ROUND_MAX = 24, LARGEST = 1200 << 10, AREA = 4 << 20, TAIL = 4096 };

enum manner { POLL, SPIN, SLEEP, MANNERS };

struct round {
    uint64_t seed;
    int count;
    enum manner manner;
    bool late_receives;
    struct transfer {
        bool sends;
        uint32_t offset, size;
        uint32_t stale; /* how much of it an earlier write fills with other bytes */
    } transfers[ROUND_MAX];
};

static const struct mix {
    const char *name;
    int rounds_per_count;
    uint32_t size_limits[4];
} mixes[] = {
    {"tiny", 40, {8, 32, 32, 64}},
    {"mixed", 4, {32, 5000, 100 << 10, LARGEST}},
};

/* Both sides draw the same rounds. A manner lasts for some, so that the provider settles in it. */
static void draw_round(struct round *round, uint64_t *random, const struct mix *mix)
{
    round->seed += ROUND_MAX;
    if (random_below(random, 16) == 0)
        round->manner = random_below(random, MANNERS);
    round->late_receives = random_below(random, 8) == 0;
    round->count = 0;
    const int count = 1 + random_below(random, random_below(random, 2) ? 2 : ROUND_MAX);
    for (uint32_t offset = 0; round->count < count && offset < AREA - LARGEST;) {
        struct transfer *transfer = &round->transfers[round->count++];
        transfer->sends = random_below(random, 2);
        transfer->offset = offset;
        transfer->size = 1 + random_below(random, mix->size_limits[random_below(random, 4)]);
        transfer->stale = random_below(random, 4) ? 0 : random_below(random, transfer->size);
        offset += transfer->size + random_below(random, 8);
    }
}

static const struct transfer *last_of(const struct round *round)
{
    return &round->transfers[round->count - 1];
}

static void fill(const struct round *round, unsigned char *area)
{
    for (int i = 0; i < round->count; i++)
        pattern_fill(area + round->transfers[i].offset, round->transfers[i].size, round->seed + i);
}

static void take_success(DAT_EVD_HANDLE evd, bool sleeps)
{
    EQUAL(DTO(sleeps ? next_event(evd) : poll_event(evd)).status, DAT_DTO_SUCCESS);
}

static int post_transfer(const struct end *end, const struct transfer *transfer,
                         const struct region *source, const struct region *target)
{
    DAT_RMR_TRIPLET *remote = REMOTE(*target, transfer->offset, transfer->size);
    if (transfer->stale)
        OK(dat_ep_post_rdma_write(end->ep, 1, LOCAL(*source, AREA, transfer->stale), COOKIE(0),
                                  remote, 0));
    const uint32_t cut = transfer->size % 3 ? transfer->size : transfer->size / 3;
    DAT_LMR_TRIPLET parts[] = {local_part(source, transfer->offset, cut),
                               local_part(source, transfer->offset + cut, transfer->size - cut)};
    const int count = cut == transfer->size ? 1 : 2;
    if (transfer->sends)
        OK(dat_ep_post_send(end->ep, count, parts, COOKIE(0), 0));
    else
        OK(dat_ep_post_rdma_write(end->ep, count, parts, COOKIE(0), remote, 0));
    return transfer->stale ? 2 : 1;
}

static void initiate(struct side *side, const void *plan)
{
    const struct mix *mix = plan;
    const struct end *end = &side->end;
    side_connect(side);
    const struct region source = region_make(end->node, AREA + LARGEST, LOCAL_ACCESS);
    const struct region copy = region_make(end->node, LARGEST, LOCAL_ACCESS);
    const struct region target = side_swap(side, &source);
    memset(source.bytes + AREA, 0xee, LARGEST);

    struct round round = {0};
    uint64_t random = options.seed;
    for (int n = 0; n < options.count * mix->rounds_per_count; n++) {
        draw_round(&round, &random, mix);
        fill(&round, source.bytes);
        OK(dat_ep_post_recv(end->ep, 0, NULL, COOKIE(0), 0));
        take_success(end->receives, n / 64 % 4 == 3);
        int posted = 0;
        for (int i = 0; i < round.count; i++)
            posted += post_transfer(end, &round.transfers[i], &source, &target);

        /* A read must not pass them either. The target is done with the round only after it. */
        const struct transfer *last = last_of(&round);
        OK(dat_ep_post_rdma_read(end->ep, 1, LOCAL(copy, 0, last->size), COOKIE(0),
                                 REMOTE(target, last->offset, last->size), 0));
        OK(dat_ep_post_send(end->ep, 0, NULL, COOKIE(0), DAT_COMPLETION_BARRIER_FENCE_FLAG));
        for (posted += 2; posted > 0; posted--)
            take_success(end->requests, n / 64 % 4 == 3);
        expect_pattern(copy.bytes, last->size, round.seed + round.count - 1);
    }
    side_meet(side);
}

static int post_round_receives(const struct end *end, const struct round *round,
                               const struct region *sink)
{
    int count = 0;
    for (const struct transfer *each = round->transfers; each <= last_of(round); each++) {
        if (each->sends)
            OK(dat_ep_post_recv(end->ep, 1, LOCAL(*sink, each->offset, each->size), COOKIE(0), 0));
        count += each->sends;
    }
    OK(dat_ep_post_recv(end->ep, 0, NULL, COOKIE(0), 0));
    return count;
}

/* The likeliest bytes to be late come first: those before the last, and before the middle. */
static void check_round(const struct round *round, const unsigned char *got,
                        const unsigned char *wanted)
{
    for (const struct transfer *each = last_of(round); each >= round->transfers; each--) {
        const uint32_t ends[] = {each->size, each->size / 2};
        for (int i = 0; i < COUNT(ends); i++) {
            const uint32_t length = MIN(ends[i], TAIL), start = each->offset + ends[i] - length;
            CHECK(memcmp(got + start, wanted + start, length) == 0);
        }
    }
    CHECK(memcmp(got, wanted, last_of(round)->offset + last_of(round)->size + 1) == 0);
}

static void await_round(const struct end *end, const struct round *round, int *receives,
                        const unsigned char *last_byte, unsigned char value)
{
    if (round->manner != SPIN)
        for (; *receives > 0; --*receives)
            take_success(end->receives, round->manner == SLEEP);
    if (round->manner != SPIN && last_of(round)->sends)
        return;
    if (round->manner == POLL)
        while (__atomic_load_n(last_byte, __ATOMIC_ACQUIRE) != value)
            expect_empty(end->requests);
    await_byte(last_byte, value);
}

TEST_EACH(every_byte_arrives_in_order_however_the_target_waits, mixes)
{
    struct side side = side_fork(initiate, row);
    const struct end *end = &side.end;
    side_connect(&side);
    const struct region sink = region_make(end->node, AREA, ALL_ACCESS);
    unsigned char *wanted = kit_allocate(AREA);
    side_swap(&side, &sink);

    struct round round = {0};
    uint64_t random = options.seed;
    for (int n = 0; n < options.count * row->rounds_per_count; n++) {
        draw_round(&round, &random, row);
        fill(&round, wanted);
        const uint32_t extent = last_of(&round)->offset + last_of(&round)->size;
        int receives = round.late_receives ? 0 : post_round_receives(end, &round, &sink);
        OK(dat_ep_post_send(end->ep, 0, NULL, COOKIE(0), 0));
        take_success(end->requests, round.manner == SLEEP);
        if (round.late_receives)
            receives = post_round_receives(end, &round, &sink);

        await_round(end, &round, &receives, sink.bytes + extent - 1, wanted[extent - 1]);
        check_round(&round, sink.bytes, wanted);
        for (receives++; receives > 0; receives--)
            take_success(end->receives, round.manner == SLEEP);
        memset(sink.bytes, 0, extent);
        memset(wanted, 0, extent);
    }
    side_meet(&side);
    side_finish(&side);
}

/* Round the lengths at which a direct copy is shared, and at which it is cut into parts. */
static const uint32_t long_sizes[] = {65536, 65537, 1 << 20, (1 << 20) + 1, (1 << 20) + 65537};

static const struct long_kind {
    const char *name;
    bool sends;
} long_kinds[] = {{"send", true}, {"write_with_immediate_data", false}};

static void post_long_transfers(struct side *side, const void *plan)
{
    const struct long_kind *kind = plan;
    const struct end *end = &side->end;
    side_connect(side);
    const struct region source = region_make(end->node, LARGEST, LOCAL_ACCESS);
    const struct region target = side_swap(side, &source);
    for (int n = 0; n < options.count; n++) {
        const uint32_t size = long_sizes[n % COUNT(long_sizes)];
        pattern_fill(source.bytes, size, n);
        side_meet(side);
        if (kind->sends)
            OK(dat_ep_post_send(end->ep, 1, LOCAL(source, 0, size), COOKIE(0), 0));
        else
            OK(dat_ib_post_rdma_write_immed(end->ep, 1, LOCAL(source, 0, size), COOKIE(0),
                                            REMOTE(target, 0, size), n, 0));
        take_success(end->requests, false);
    }
    side_meet(side);
}

TEST_EACH(a_poller_gets_the_last_byte_and_no_more_of_a_direct, long_kinds)
{
    setenv("DAPL_SOFT_LEASE", "always", 1);
    setenv("DAPL_SOFT_RING_MAX", "0", 1);
    struct side side = side_fork(post_long_transfers, row);
    const struct end *end = &side.end;
    side_connect(&side);
    const struct region sink = region_make(end->node, LARGEST, ALL_ACCESS);
    side_swap(&side, &sink);
    for (int n = 0; n < options.count; n++) {
        const uint32_t size = long_sizes[n % COUNT(long_sizes)];
        memset(sink.bytes, 0, LARGEST);
        OK(dat_ep_post_recv(end->ep, row->sends, LOCAL(sink, 0, LARGEST), COOKIE(0), 0));
        poll_for_a_while(end->receives);
        side_meet(&side);
        const DAT_EVENT event = poll_event(end->receives);
        EQUAL(DTO(event).status, DAT_DTO_SUCCESS);
        EQUAL(DTO(event).transfered_length, size);
        expect_pattern(sink.bytes, size, n);
        expect_zeros(sink.bytes + size, LARGEST - size);
    }
    side_meet(&side);
    side_finish(&side);
}

enum { CONNECTIONS = 24 };

static void connect_all_then_close_all(struct side *side, const void *plan)
{
    (void)plan;
    struct listener listener;
    struct end ends[CONNECTIONS] = {end_make(client_node())};
    for (int i = 1; i < CONNECTIONS; i++)
        ends[i] = end_planned(client_node(), end_like(&ends[0]));
    side_hear(side, &listener, sizeof(listener));
    for (int n = 0; n < options.count / 2; n++) {
        for (int i = 0; i < CONNECTIONS; i++)
            start_connect(&ends[i], &listener);
        for (int i = 0; i < CONNECTIONS; i++)
            expect_event(ends[0].connection, ESTABLISHED);
        for (int i = 0; i < CONNECTIONS; i++) {
            OK(dat_ep_disconnect(ends[i].ep, ABRUPT));
            expect_end(&ends[i], DISCONNECTED);
            OK(dat_ep_reset(ends[i].ep));
        }
    }
}

/* Debian's dtestcm counts on it. */
TEST(close_does_not_overtake_the_peers_other_handshakes)
{
    struct side side = side_fork(connect_all_then_close_all, NULL);
    struct end ends[CONNECTIONS] = {end_make(server_node())};
    for (int i = 1; i < CONNECTIONS; i++)
        ends[i] = end_planned(server_node(), end_like(&ends[0]));
    const struct listener *listener = listener_of(server_node());
    side_say(&side, listener, sizeof(*listener));
    for (int n = 0; n < options.count / 2; n++) {
        for (int i = 0; i < CONNECTIONS; i++)
            OK(dat_cr_accept(next_request(listener), ends[i].ep, 0, NULL));
        for (int i = 0; i < 2 * CONNECTIONS; i++)
            expect_event(ends[0].connection, i < CONNECTIONS ? ESTABLISHED : DISCONNECTED);
        for (int i = 0; i < CONNECTIONS; i++)
            OK(dat_ep_reset(ends[i].ep));
    }
    side_finish(&side);
}
