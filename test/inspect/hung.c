/* Programs that hang, and what datinfo makes of them. */
#include "test/inspect/report.h"

#include <unistd.h>

/* A stream socket to another host, as TCP stands for, does not say who is at its end. */
static bool can_know_peer(void)
{
    const char *path = getenv("DAPL_SOFT_PATH");
    return provider_is("SOFT") ? !path || strcmp(path, "tcp") != 0 : !is_iwarp(client_node());
}

static void end_wait(struct waiter *waiter)
{
    OK(dat_evd_set_unwaitable(waiter->handle));
    waiter_result(waiter);
}

TEST(send_with_no_receive)
{
    require_waiting_sends();
    struct peer peer = peer_start(0);
    struct end end = end_make(client_node());
    peer_join(&peer, &end);
    post_sends(&end, 0, 2);
    struct waiter *waiter = wait_on_evd(end.requests, 1);

    const char *json = OUTPUT_OF(1, "datinfo --json --pid %d", getpid());
    HOLDS(json,
          "kinds == [\"send_waits\"] and (endpoints[0] | .state == \"CONNECTED\" and .requests == 2"
          " and .oldest_request == \"send\" and .still_ms >= 1000 and .path != null and"
          " .traffic.sends == {count: 2, bytes: %d} and (.peer_pid // 0) == %d)",
          2 * SLOT, can_know_peer() ? peer.pid : 0);
    SAYS(OUTPUT_OF(1, "datinfo --pid %d", getpid()), "waits for a receive");
    if (provider_is("SOFT"))
        HOLDS(OUTPUT_OF(1, "datinfo --json --pid %d", peer.pid), "kinds == [\"receive_needed\"]");
    end_wait(waiter);
}

TEST(wait_for_disconnected_after_broken)
{
    if (is_siw(client_node()))
        test_skip("siw may report a refused read as an orderly close");
    struct pair p = pair_connected();
    DAT_RMR_TRIPLET beyond = remote_part(&p.server.memory, p.server.memory.size, SLOT);
    OK(dat_ep_post_rdma_read(p.client.ep, 1, LOCAL(p.client.memory, 0, SLOT), COOKIE(0), &beyond,
                             0));
    next_event(p.client.requests);
    expect_end(&p.client, BROKEN);
    AWAIT(ep_parameters(p.server.ep).ep_state == DAT_EP_STATE_DISCONNECTED);
    struct waiter *waiter = wait_on_evd(p.client.connection, 1);

    HOLDS(OUTPUT_OF(1, "datinfo --json --pid %d", getpid()),
          "(kinds | sort) == [\"end_not_taken\", \"waits_after_end\"] and any(endpoints[];"
          " .handle == \"%p\" and .end == \"BROKEN\" and .end_untaken == false and"
          " .history[-1].to == \"DISCONNECTED\" and any(.history[]; .from == \"CONNECTED\"))",
          p.client.ep);
    SAYS(OUTPUT_OF(1, "datinfo --pid %d", getpid()), "if that is for DISCONNECTED, none will come");
    end_wait(waiter);
}

TEST(close_with_a_stopped_peer)
{
    setenv("DAPL_CLOSE_TIMEOUT_MS", "600000", 1);
    struct peer peer = peer_start(1);
    struct end end = end_make(client_node());
    peer_join(&peer, &end);
    peer_echo(&end, 0);
    peer_stop(&peer);
    SAYS(OUTPUT_OF(1, "datinfo --pid %d", peer.pid), "the process is stopped by a signal");
    if (can_know_peer())
        SAYS(OUTPUT_OF(1, "datinfo --pid %d", getpid()), "its peer, process %d, is stopped",
             peer.pid);

    /* On iWARP the peer's kernel answers for it. */
    if (!is_iwarp(client_node())) {
        OK(dat_ep_disconnect(end.ep, GRACEFUL));
        HOLDS(OUTPUT_OF(1, "datinfo --json --pid %d", getpid()),
              "kinds - [\"peer_stopped\"] == [\"close_waits\"]");
    }
    peer_continue(&peer);
}

TEST(request_that_nobody_answers)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(server_node());
    start_connect(&p.client, listener);
    DAT_CR_HANDLE request = next_request(listener);
    HOLDS(OUTPUT_OF(1, "datinfo --json --pid %d", getpid()),
          "(kinds | sort) == [\"connect_waits\", \"requests_unanswered\"] and"
          " [.ias[].listeners[] | [.type, .qualifier, .unanswered]] == [[\"PSP\", %ju, 1]]",
          (uintmax_t)listener->qualifier);
    accept_and_establish(request, &p.client, &p.server);
}

TEST(wait_with_nothing_posted_and_an_empty_srq)
{
    struct end plain = end_make(client_node());
    struct end shared =
        end_planned(server_node(), (struct end_plan){.srq = srq_make(server_node(), 4)});
    join(&plain, &shared);
    struct waiter *waiter = wait_on_evd(plain.receives, 1);
    HOLDS(
        OUTPUT_OF(1, "datinfo --json --pid %d", getpid()),
        "(kinds | sort) == [\"nothing_posted\", \"srq_empty\"] and [endpoints[].srq] == [null, 1]");
    end_wait(waiter);
}
