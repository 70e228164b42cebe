/* What has been posted moves, whatever either side does next. */
#include "test/soft/side.h"

#include <linux/tcp.h>
#include <signal.h>
#include <sys/uio.h>
#include <unistd.h>

enum { CLOSES = 1000, LAST_WORDS = 24, LARGE = 4 << 20 };

static const struct operation {
    const char *name;
    bool writes, shares_receives;
} operations[] = {{"send", false, false}, {"write", true, false}, {"send_to_an_srq", false, true}};

static void post(const struct side *side, bool writes, const struct region *source,
                 const struct region *target, size_t size)
{
    OK(writes ? dat_ep_post_rdma_write(side->end.ep, 1, LOCAL(*source, 0, size), COOKIE(0),
                                       REMOTE(*target, 0, size), 0)
              : dat_ep_post_send(side->end.ep, 1, LOCAL(*source, 0, size), COOKIE(0), 0));
}

/* As MPI_Finalize does. The child has the last word. */
static void close_after_a_barrier(struct side *side, const void *plan)
{
    const struct operation *operation = plan;
    const struct end *end = &side->end;
    DAT_SRQ_HANDLE srq = NULL;
    if (side->other && operation->shares_receives) {
        srq = srq_make(server_node(), 1);
        side->end = end_planned(server_node(), (struct end_plan){.srq = srq});
    }
    uint64_t random = options.seed;
    unsigned char *bytes = kit_allocate(LAST_WORDS);
    for (int round = 0; round < CLOSES; round++) {
        side_connect(side);
        const struct region region = region_of(end->node, bytes, LAST_WORDS);
        if (srq)
            OK(dat_srq_post_recv(srq, 1, LOCAL(region, 0, LAST_WORDS), COOKIE(0)));
        else if (side->other && !operation->writes)
            OK(dat_ep_post_recv(end->ep, 1, LOCAL(region, 0, LAST_WORDS), COOKIE(0), 0));
        if (side->other && round % 8 == 0)
            poll_for_a_while(end->receives);
        const struct region target = side_swap(side, &region);
        if (!side->other) {
            pattern_fill(bytes, LAST_WORDS, round);
            post(side, operation->writes, &region, &target, LAST_WORDS);
        }
        if (round % 16 == 1)
            usleep(random_below(&random, 1000));
        side_meet(side);
        OK(dat_lmr_free(region.lmr));
        expect_pattern(bytes, LAST_WORDS, round);
        OK(dat_ep_disconnect(end->ep, GRACEFUL));
        expect_event(end->connection, DISCONNECTED);
        if (!side->other || !operation->writes)
            expect_completion(side->other ? end->receives : end->requests, 0, DAT_DTO_SUCCESS);
    }
}

TEST_EACH(barrier_free_and_graceful_close_come_after_the_last, operations)
{
    struct side side = side_fork(close_after_a_barrier, row);
    close_after_a_barrier(&side, row);
    side_finish(&side);
}

static const struct transfer {
    const char *name;
    bool writes;
    size_t size;
} transfers[] = {{"small_send", false, 8},
                 {"small_write", true, 8},
                 {"large_send", false, LARGE},
                 {"large_write", true, LARGE}};

enum { ROUNDS = 10 };

static void post_and_call_no_more(struct side *side, const void *plan)
{
    const struct transfer *transfer = plan;
    side_connect(side);
    const struct region source = region_make(side->end.node, transfer->size, LOCAL_ACCESS);
    const struct region target = side_swap(side, &source);
    for (int round = 1; round <= ROUNDS; round++) {
        memset(source.bytes, round, source.size);
        side_meet(side);
        poll_for_a_while(side->end.requests);
        post(side, transfer->writes, &source, &target, source.size);
        side_meet(side);
        expect_completion(side->end.requests, 0, DAT_DTO_SUCCESS);
    }
    side_meet(side);
}

TEST_EACH(neither_side_need_call_again_after_polling_for_a, transfers)
{
    struct side side = side_fork(post_and_call_no_more, row);
    side_connect(&side);
    const struct region sink = region_make(side.end.node, row->size, ALL_ACCESS);
    side_swap(&side, &sink);
    for (int round = 1; round <= ROUNDS; round++) {
        if (!row->writes)
            OK(dat_ep_post_recv(side.end.ep, 1, LOCAL(sink, 0, sink.size), COOKIE(0), 0));
        side_meet(&side);
        poll_for_a_while(side.end.requests);
        await_byte(sink.bytes + sink.size - 1, round);
        side_meet(&side);
        if (!row->writes)
            expect_done(side.end.receives, 0, DAT_DTO_RECEIVE, sink.size);
    }
    side_meet(&side);
    side_finish(&side);
}

static void receive_while_stopped(struct side *side, const void *plan)
{
    const struct transfer *transfer = plan;
    side_connect(side);
    const struct region sink = region_make(side->end.node, transfer->size, ALL_ACCESS);
    OK(dat_ep_post_recv(side->end.ep, 1, LOCAL(sink, 0, sink.size), COOKIE(0), 0));
    side_swap(side, &sink);
    side_meet(side);
    side_meet(side);
}

/* No thread of the target runs, and the initiator's memory is spoilt as soon as the post returns.
 */
TEST_EACH(post_to_a_peer_that_does_not_poll_itself_delivers_a, transfers)
{
    require_cross_memory();
    setenv("DAPL_SOFT_LEASE", "never", 1); /* or it could be stopped under one */
    struct side side = side_fork(receive_while_stopped, row);
    side_connect(&side);
    const struct region source = region_make(side.end.node, row->size, LOCAL_ACCESS);
    const struct region target = side_swap(&side, &source);
    side_stop_other(&side);
    pattern_fill(source.bytes, source.size, 1);
    post(&side, row->writes, &source, &target, source.size);
    zero_fill(source.bytes, source.size);
    const struct iovec here = {source.bytes, source.size}, there = {target.bytes, source.size};
    EQUAL(process_vm_readv(side.other, &here, 1, &there, 1, 0), source.size);
    expect_pattern(source.bytes, source.size, 1);
    CHECK(kill(side.other, SIGCONT) == 0);
    side_meet(&side);
    expect_completion(side.end.requests, 0, DAT_DTO_SUCCESS);
    side_meet(&side);
    side_finish(&side);
}

static uint64_t bytes_received_by_tcp(void)
{
    uint64_t sum = 0;
    for (int fd = 0; fd < 1024; fd++) {
        struct tcp_info info;
        if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) == 0)
            sum += info.tcpi_bytes_received;
    }
    return sum;
}

static const struct load {
    const char *name;
    size_t size;
} loads[] = {{"small_messages", 2048}, {"large_messages", 64 << 10}};

TEST_EACH(srq_that_runs_dry_has_each_byte_sent_about_once_in, loads)
{
    enum { SENDERS = 30, EACH = 16, BUFFERS = 4 };
    setenv("DAPL_SOFT_PATH", "tcp", 1);
    DAT_SRQ_HANDLE srq = srq_make(server_node(), BUFFERS);
    DAT_EVD_HANDLE arrivals = evd_make(server_node(), BUFFERS, DAT_EVD_DTO_FLAG);
    const struct region source = region_make(client_node(), row->size, LOCAL_ACCESS);
    const struct region sinks = region_make(server_node(), BUFFERS * row->size, LOCAL_ACCESS);
    struct end senders[SENDERS];
    for (int i = 0; i < SENDERS; i++) {
        const struct end server =
            end_planned(server_node(), (struct end_plan){.srq = srq, .receives = arrivals});
        senders[i] = end_make(client_node());
        join(&senders[i], &server);
    }
    const uint64_t before = bytes_received_by_tcp(), payload = row->size * SENDERS * EACH;
    for (int i = 0; i < SENDERS * EACH; i++)
        OK(dat_ep_post_send(senders[i / EACH].ep, 1, LOCAL(source, 0, row->size), COOKIE(i % EACH),
                            0));
    for (int i = 0; i < SENDERS * EACH + BUFFERS; i++) {
        uint64_t buffer = i;
        if (i >= BUFFERS) {
            const DAT_EVENT event = next_event(arrivals);
            EQUAL(DTO(event).transfered_length, row->size);
            buffer = DTO(event).user_cookie.as_64;
        }
        OK(dat_srq_post_recv(srq, 1, LOCAL(sinks, buffer * row->size, row->size), COOKIE(buffer)));
    }
    for (int i = 0; i < SENDERS; i++)
        EQUAL(expect_settled(senders[i].requests, 0, EACH), EACH);
    const uint64_t on_the_wire = bytes_received_by_tcp() - before;
    if (options.verbose)
        fprintf(stderr, "%.3f of the payload\n", (double)on_the_wire / (double)payload);
    CHECK(on_the_wire >= payload && on_the_wire < payload + payload / 4);
}
