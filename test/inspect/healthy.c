/* Programs with nothing wrong: what datinfo shows of them, and what looking costs them. */
#include "test/inspect/report.h"

#include <sys/wait.h>
#include <unistd.h>

TEST(idle_program_has_nothing_wrong)
{
    struct pair p = pair_connected(), closed = pair_connected();
    expect_working(&p.client, &p.server);
    post_receives(&p.server, 0, 3);
    OK(dat_ep_disconnect(closed.client.ep, GRACEFUL));
    expect_end(&closed.client, DISCONNECTED);
    expect_end(&closed.server, DISCONNECTED);
    DAT_EVD_HANDLE evd = evd_make(client_node(), 5, DAT_EVD_SOFTWARE_FLAG);
    OK(post_software_event(evd, 1));
    OK(post_software_event(evd, 2));

    HOLDS(OUTPUT_OF(0, "datinfo --json --pid %d", getpid()),
          "kinds == [] and (.ias | length) == 2 and"
          " ([endpoints[].state] | sort) == [\"CONNECTED\", \"CONNECTED\", \"DISCONNECTED\","
          " \"DISCONNECTED\"] and any(endpoints[]; .handle == \"%p\" and .receives == 3) and"
          " any(.ias[].evds[]; .streams == [\"software\"] and .queued == 2 and .length >= 5)",
          p.server.ep);
    expect_empty(p.server.receives);
    EQUAL(next_event(evd).event_number, DAT_SOFTWARE_EVENT);
}

static struct {
    struct pair pair;
    atomic_bool over;
} game;

static void *play(void *unused)
{
    for (; !game.over; pause_briefly())
        pass_message(&game.pair.client, &game.pair.server, 0);
    return unused;
}

TEST(busy_program_is_watched_with_rates)
{
    game.pair = pair_connected();
    game.over = false;
    pthread_t player;
    CHECK(pthread_create(&player, NULL, play, NULL) == 0);
    const char *reports = OUTPUT_OF(0, "datinfo --watch --json --pid %d | head -n 2", getpid());
    const char *table = OUTPUT_OF(0, "datinfo --watch --pid %d | head -n 30", getpid());
    game.over = true;
    pthread_join(player, NULL);
    HOLDS(strchr(reports, '\n'),
          "any(endpoints[]; .handle == \"%p\" and .per_second.out > 0 and .per_second.in == 0 and"
          " .per_second.out_bytes > .per_second.out and .still_ms == 0)",
          game.pair.client.ep);
    SAYS(table, "OUT/s");
}

TEST(list_has_each_process_and_says_which_is_stopped)
{
    client_node();
    struct peer running = peer_start(0), stopped = peer_start(0);
    peer_stop(&stopped);
    const char *json = OUTPUT_OF(0, "datinfo --json --processes | jq '{processes: [.processes]}'");
    HOLDS(json,
          "[.[] | [.pid, .stopped]] as $all | [[%d, false], [%d, false], [%d, true]] - $all == []",
          getpid(), running.pid, stopped.pid);
    SAYS(OUTPUT_OF(1, "datinfo --processes"), "is stopped by a signal");
    peer_continue(&stopped);
}

TEST(process_shows_only_while_it_has_an_ia_open)
{
    SAYS(OUTPUT_OF(2, "datinfo --pid %d", getpid()), "has no IA open");
    client_node();
    server_node();
    node_close(client_node(), ABRUPT);
    HOLDS(OUTPUT_OF(0, "datinfo --json --pid %d", getpid()), "[.ias[].name] == [\"%s\"]",
          options.peer_ia);
    node_close(server_node(), ABRUPT);
    SAYS(OUTPUT_OF(2, "datinfo --pid %d", getpid()), "has no IA open");
    SAYS(OUTPUT_OF(2, "datinfo --pid 2147483647"), "does not exist");
    static const char *const misuses[] = {"--pid 0", "--pid 1x", "--pid 1 --processes",
                                          "--watch soft", "--watch --settings"};
    for (int i = 0; i < COUNT(misuses); i++)
        SAYS(OUTPUT_OF(2, "datinfo %s", misuses[i]), "datinfo --help");
}

TEST(forked_child_shows_its_own_ias_and_leaves_its_parents_alone)
{
    client_node();
    pid_t child = test_fork();
    if (child == 0) {
        CHECK(!*OUTPUT_OF(0, "grep dapl-inspect/%d/ /proc/net/unix; true", getpid()));
        struct node *own = node_open(options.peer_ia);
        HOLDS(OUTPUT_OF(0, "datinfo --json --pid %d", getpid()),
              ".pid == %d and (.ias | length) == 1", getpid());
        node_close(own, ABRUPT);
        _exit(EXIT_SUCCESS);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    HOLDS(OUTPUT_OF(0, "datinfo --json --pid %d", getpid()), "(.ias | length) == 1");
}

static long sleeps_of_the_inspecting_thread(void)
{
    return strtol(OUTPUT_OF(0,
                            "grep -l '^Name:.dapl-inspect' /proc/%d/task/*/status |"
                            " xargs sed -n 's/^voluntary_ctxt_switches://p'",
                            getpid()),
                  NULL, 10);
}

TEST(nothing_runs_until_a_reader_comes)
{
    struct pair p = pair_connected();
    long before;
    AWAIT((before = sleeps_of_the_inspecting_thread()) > 0);
    expect_working(&p.client, &p.server);
    sleep(1);
    EQUAL(sleeps_of_the_inspecting_thread(), before);
    OUTPUT_OF(0, "datinfo --pid %d", getpid());
    CHECK(sleeps_of_the_inspecting_thread() > before);
}
