/* A process that forks, exits or unloads the library while it has connections. */
#include "test/kit/process.h"

#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static void expect_clean_exit(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    EQUAL(status, 0);
}

TEST(child_that_scribbles_and_exits_leaves_the_parent_alone)
{
    struct pair p = pair_connected();
    post_receives(&p.server, 0, QUEUE_DEPTH);
    post_sends(&p.client, 0, QUEUE_DEPTH / 2);
    pid_t child = test_fork();
    if (child == 0) {
        memset(p.client.memory.bytes, 0xff, p.client.memory.size);
        memset(p.server.memory.bytes, 0xff, p.server.memory.size);
        exit(EXIT_SUCCESS);
    }

    /* These land on pages that the fork has made copy-on-write. */
    post_sends(&p.client, QUEUE_DEPTH / 2, QUEUE_DEPTH / 2);
    expect_clean_exit(child);
    expect_sent(&p.client, 0, QUEUE_DEPTH);
    expect_received(&p.server, 0, QUEUE_DEPTH);
    expect_working(&p.client, &p.server);
    pair_connected();
}

TEST(child_that_lingers_holds_no_connection_or_listener_open)
{
    struct pair closed = pair_connected(), freed = pair_connected(), orphaned = pair_connected();
    struct listener listener = *listener_of(server_node());
    int gate[2];
    CHECK(pipe(gate) == 0);
    pid_t child = test_fork();
    if (child == 0) {
        close(gate[1]);
        _exit(read(gate[0], &(char){0}, 1) != 0);
    }

    OK(dat_ep_disconnect(closed.server.ep, ABRUPT));
    expect_end(&closed.client, DISCONNECTED);
    OK(dat_ep_free(freed.server.ep));
    expect_end(&freed.client, DISCONNECTED);
    OK(dat_psp_free(listener.psp));
    OK(dat_ep_reset(closed.client.ep));
    start_connect(&closed.client, &listener);
    expect_end(&closed.client, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    node_close(server_node(), ABRUPT);
    expect_end(&orphaned.client, DISCONNECTED);

    close(gate[1]);
    expect_clean_exit(child);
}

TEST(exit_under_traffic_is_clean)
{
    const size_t size = 64 << 10;
    struct peer peer = peer_start(4);
    struct end end = end_make(client_node());
    struct region source = region_make(end.node, size, LOCAL_ACCESS);
    peer_join(&peer, &end);
    for (int i = 0; i < QUEUE_DEPTH; i++)
        OK(dat_ep_post_rdma_write(end.ep, 1, LOCAL(source, 0, size), COOKIE(i),
                                  REMOTE(peer.memory, 0, size), 0));
    peer_exit(&peer);
    expect_settled(end.requests, 0, QUEUE_DEPTH);
    expect_loss(&end);
}

/* The other side is test/faults/unload/unload.c, which is not linked with the library. */
TEST(dlclose_with_a_connection_open_crashes_nothing)
{
    setenv("DAPL_CLOSE_TIMEOUT_MS", "600000", 1);
    struct listener *listener = listener_of(server_node());
    char here[PATH_MAX], program[PATH_MAX + 16];
    CHECK(realpath("/proc/self/exe", here));
    snprintf(program, sizeof program, "%s/unload", dirname(here));
    int input[2];
    CHECK(pipe(input) == 0);
    pid_t child = test_fork();
    if (child == 0) {
        dup2(input[0], STDIN_FILENO);
        close(input[1]);
        execl(program, program, options.ia, NULL);
        FAIL("cannot run %s", program);
    }
    CHECK(write(input[1], &listener->address, sizeof listener->address) > 0);
    CHECK(write(input[1], &listener->qualifier, sizeof listener->qualifier) > 0);

    struct end server = end_make(server_node());
    OK(dat_cr_accept(next_request(listener), server.ep, 0, NULL));
    expect_established(&server);
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    CHECK(kill(child, SIGCONT) == 0);

    /* Its progress thread is still there to answer. */
    OK(dat_ep_disconnect(server.ep, GRACEFUL));
    expect_end(&server, DISCONNECTED);
    close(input[1]);
    expect_clean_exit(child);
}
