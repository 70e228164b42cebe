/* Memory is taken back under a stream of transfers into it, and nothing may land afterwards. */
#include "test/soft/side.h"

#include <signal.h>
#include <unistd.h>

#include "test/soft/freezer.h"

enum { WINDOW = 4, MARK = 0x77, EARLIER_MARK = 0x55 };

static const struct revocation {
    const char *name;
    uint32_t size;
    bool sends; /* into receives, which a close takes back; otherwise writes, and the LMR goes */
    bool polls; /* the target, until that moment */
    enum { RUNS, STOPPED, FROZEN } initiator; /* at whatever instruction it has reached */
} revocations[] = {
    {"small_writes", 8, false, false, RUNS},
    {"small_writes_at_a_poller", 8, false, true, RUNS},
    {"small_writes_by_a_stopped_process", 8, false, false, STOPPED},
    {"large_writes", 1 << 20, false, false, RUNS},
    {"large_writes_at_a_poller", 1 << 20, false, true, RUNS},
    {"large_writes_by_a_stopped_process", 1 << 20, false, true, STOPPED},
    {"large_writes_by_a_frozen_process", 1 << 20, false, true, FROZEN},
    {"large_sends_by_a_frozen_process", 1 << 20, true, true, FROZEN},
    {"large_sends", 1 << 20, true, true, RUNS},
    {"large_sends_by_a_stopped_process", 1 << 20, true, true, STOPPED},
};

static int trials(void)
{
    return options.count / 5;
}

static void post_one(const struct end *end, const struct region *source,
                     const struct region *target, bool sends)
{
    DAT_LMR_TRIPLET *local = LOCAL(*source, 0, source->size);
    OK(sends ? dat_ep_post_send(end->ep, 1, local, COOKIE(0), 0)
             : dat_ep_post_rdma_write(end->ep, 1, local, COOKIE(0),
                                      REMOTE(*target, 0, source->size), 0));
}

static void stream(struct side *side, const void *plan)
{
    const struct revocation *revocation = plan;
    const struct end *end = &side->end;
    const struct region source = region_make(client_node(), revocation->size, LOCAL_ACCESS);
    memset(source.bytes, MARK, source.size);
    for (int trial = 0; trial < trials(); trial++) {
        side_connect(side);
        const struct region target = side_swap(side, &source);
        const int window = 1 + trial % WINDOW;
        for (int i = 0; i < window; i++)
            post_one(end, &source, &target, revocation->sends);
        while (DTO(poll_event(end->requests)).status == DAT_DTO_SUCCESS)
            post_one(end, &source, &target, revocation->sends);
        for (int i = 1; i < window; i++)
            CHECK(DTO(next_event(end->requests)).status != DAT_DTO_SUCCESS);
        expect_loss(end);
        side_meet(side);
    }
}

static void post_sink(const struct end *end, const struct region *sink)
{
    OK(dat_ep_post_recv(end->ep, 1, LOCAL(*sink, 0, sink->size), COOKIE(0), 0));
}

static void let_it_run(const struct end *end, const struct region *sink, bool polls, double time)
{
    await_byte(sink->bytes + sink->size - 1, MARK);
    DAT_EVENT event;
    for (const double until = seconds_now() + time; seconds_now() < until;)
        if (polls && dat_evd_dequeue(end->receives, &event) == DAT_SUCCESS)
            post_sink(end, sink);
}

TEST_EACH(nothing_lands_after_taking_memory_back_from, revocations)
{
    if (row->initiator == FROZEN)
        require_freezer();
    struct side side = side_fork(stream, row);
    const struct end *end = &side.end;
    struct region sink = region_make(server_node(), row->size, ALL_ACCESS);
    uint64_t random = options.seed;
    for (int trial = 0; trial < trials(); trial++) {
        side_connect(&side);
        for (int i = 0; row->sends && i < WINDOW; i++)
            post_sink(end, &sink);
        side_swap(&side, &sink);
        let_it_run(end, &sink, row->polls, 1e-6 * random_below(&random, 4000));
        if (row->initiator == STOPPED)
            side_stop_other(&side);
        else if (row->initiator == FROZEN)
            freeze(side.other);

        if (row->sends)
            OK(dat_ep_disconnect(end->ep, ABRUPT));
        else
            OK(dat_lmr_free(sink.lmr));
        /* Its end first, where a copy that is under way has yet to get. */
        memset(sink.bytes + sink.size / 2, 0, sink.size / 2);
        memset(sink.bytes, 0, sink.size / 2);

        if (row->initiator == FROZEN)
            thaw();
        CHECK(kill(side.other, SIGCONT) == 0);
        expect_end(end, row->sends ? DISCONNECTED : BROKEN);
        side_meet(&side);
        expect_zeros(sink.bytes, sink.size);
        for (DAT_EVENT event; dat_evd_dequeue(end->receives, &event) == DAT_SUCCESS;)
            CHECK(row->sends);
        if (!row->sends)
            sink = region_make(end->node, row->size, ALL_ACCESS);
    }
    side_finish(&side);
}

/*
 * The sender's memory is its own again too, although the send has yet to find a receive. What left
 * before the free may still arrive: a ring holds a part of it, and a socket can hold it all.
 */
TEST(send_from_a_freed_region_delivers_none_of_its_later_contents)
{
    const struct pair pair = pair_connected();
    const struct region source = region_make(pair.client.node, 1 << 20, LOCAL_ACCESS);
    const struct region sink = region_make(pair.server.node, source.size, LOCAL_ACCESS);
    memset(source.bytes, EARLIER_MARK, source.size);
    post_one(&pair.client, &source, NULL, true);
    OK(dat_lmr_free(source.lmr));
    memset(source.bytes, MARK, source.size);
    post_sink(&pair.server, &sink);

    const bool was_sent = DTO(next_event(pair.client.requests)).status == DAT_DTO_SUCCESS;
    CHECK(!was_sent || path_is("tcp"));
    EQUAL(DTO(next_event(pair.server.receives)).status == DAT_DTO_SUCCESS, was_sent);
    for (size_t i = 0; i < sink.size; i++)
        CHECK(sink.bytes[i] == EARLIER_MARK || (!was_sent && sink.bytes[i] == 0));
}
