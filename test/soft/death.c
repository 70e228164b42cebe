/* SIGKILL at a random moment, from before the handshake to the midst of traffic both ways. */
#include "test/soft/side.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { IN_FLIGHT = 8, LARGE = 300 << 10, VICTIMS_MAX = 200 };

static const struct death {
    const char *name;
    bool victim_accepts;
} deaths[] = {{"requester", false}, {"acceptor", true}};

struct traffic {
    struct end end;
    struct region memory, remote;
    uint64_t posted[2], completed[2]; /* requests, then receives */
    bool failed[2];
};

static struct traffic traffic_make(struct node *node)
{
    DAT_EVD_HANDLE evd = evd_make(node, 4 * IN_FLIGHT, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG);
    return (struct traffic){
        .end = end_planned(node,
                           (struct end_plan){.receives = evd, .requests = evd, .connection = evd}),
        .memory = region_make(node, 4 * (size_t)LARGE, ALL_ACCESS)};
}

static void post_next(struct traffic *traffic, bool is_receive)
{
    const uint64_t number = traffic->posted[is_receive]++;
    const size_t size = number % 4 ? 8 : LARGE;
    DAT_EP_HANDLE ep = traffic->end.ep;
    const DAT_DTO_COOKIE cookie = COOKIE(2 * number + is_receive);
    if (is_receive)
        OK(dat_ep_post_recv(ep, 1, LOCAL(traffic->memory, LARGE, LARGE), cookie, 0));
    else if (number % 3 == 0)
        OK(dat_ep_post_send(ep, 1, LOCAL(traffic->memory, 0, size), cookie, 0));
    else if (number % 3 == 1)
        OK(dat_ep_post_rdma_write(ep, 1, LOCAL(traffic->memory, 0, size), cookie,
                                  REMOTE(traffic->remote, 2 * LARGE, size), 0));
    else
        OK(dat_ep_post_rdma_read(ep, 1, LOCAL(traffic->memory, 3 * LARGE, size), cookie,
                                 REMOTE(traffic->remote, 0, size), 0));
}

static void count_completion(struct traffic *traffic, const DAT_EVENT *event)
{
    EQUAL(event->event_number, DAT_DTO_COMPLETION_EVENT);
    const bool is_receive = DTO(*event).user_cookie.as_64 % 2;
    EQUAL(DTO(*event).user_cookie.as_64 / 2, traffic->completed[is_receive]++);
    traffic->failed[is_receive] |= DTO(*event).status != DAT_DTO_SUCCESS;
    if (traffic->failed[is_receive])
        EQUAL(DTO(*event).status, DAT_DTO_ERR_FLUSHED);
    else
        post_next(traffic, is_receive);
}

/* Until the terminal event, after which everything that was posted has to complete. */
static void run_traffic(struct traffic *traffic)
{
    DAT_EVD_HANDLE evd = traffic->end.connection;
    for (int i = 0; i < IN_FLIGHT; i++)
        post_next(traffic, true);
    for (bool ended = false; !ended || traffic->completed[0] < traffic->posted[0] ||
                             traffic->completed[1] < traffic->posted[1];) {
        const DAT_EVENT event = poll_event(evd);
        if (event.event_number == DAT_DTO_COMPLETION_EVENT) {
            count_completion(traffic, &event);
            continue;
        }
        CHECK(!ended && event.event_number != DISCONNECTED);
        ended = event.event_number != ESTABLISHED;
        for (int i = 0; !ended && i < IN_FLIGHT; i++)
            post_next(traffic, false);
    }
    expect_empty(evd);
}

/* Returns false if no request came. */
static bool take_part(const struct side *side, struct traffic *traffic, bool accepts,
                      void (*when_ready)(const struct side *side))
{
    struct listener listener = *listener_of(traffic->end.node), other;
    side_say(side, &listener, sizeof(listener));
    side_hear(side, &other, sizeof(other));
    traffic->remote = side_swap(side, &traffic->memory);
    if (when_ready)
        when_ready(side);
    if (accepts) {
        DAT_EVENT event;
        DAT_COUNT more;
        const DAT_TIMEOUT patience = side->other ? 20 * MOMENT : DAT_TIMEOUT_INFINITE;
        if (dat_evd_wait(listener.evd, patience, 1, &event, &more) != DAT_SUCCESS)
            return false;
        OK(dat_cr_accept(ARRIVAL(event).cr_handle, traffic->end.ep, 0, NULL));
    } else {
        start_connect(&traffic->end, &other);
    }
    run_traffic(traffic);
    return true;
}

static void be_killed(struct side *side, const void *plan)
{
    const struct death *death = plan;
    char go;
    side_hear(side, &go, 1);
    struct traffic traffic = traffic_make(client_node());
    take_part(side, &traffic, death->victim_accepts, NULL);
    pause();
}

/* A file that it had open, or mapped for sharing, and that had a name, could be left behind. */
static void expect_no_named_files(pid_t victim)
{
    char line[4096];
    snprintf(line, sizeof(line), "/proc/%d/maps", (int)victim);
    FILE *maps = fopen(line, "r");
    CHECK(maps);
    while (fgets(line, sizeof(line), maps))
        if (strstr(line, " rw-s ") && !strstr(line, "(deleted)"))
            FAIL("the provider shares a named file: %s", line);
    fclose(maps);
}

static pthread_t killer;
static useconds_t lifetime;

static void *kill_later(void *victim)
{
    const struct side *side = victim;
    if (lifetime)
        usleep(lifetime);
    if (lifetime > 1000)
        expect_no_named_files(side->other);
    CHECK(kill(side->other, SIGKILL) == 0);
    return NULL;
}

static void start_killer(const struct side *side)
{
    CHECK(pthread_create(&killer, NULL, kill_later, (void *)side) == 0);
}

TEST_EACH(survivor_gets_its_end_and_nothing_is_left_of_a_killed, deaths)
{
    static struct side victims[VICTIMS_MAX];
    const int count = options.count / 4 < VICTIMS_MAX ? options.count / 4 : VICTIMS_MAX;
    for (int i = 0; i < count; i++)
        victims[i] = side_fork(be_killed, row);

    uint64_t random = options.seed;
    int attempts = 0;
    for (int i = 0; i < count; i++) {
        struct traffic traffic = traffic_make(server_node());
        lifetime = random_below(&random, i % 2 ? 500 : 20000);
        side_say(&victims[i], "", 1);
        attempts += take_part(&victims[i], &traffic, !row->victim_accepts, start_killer);
        CHECK(pthread_join(killer, NULL) == 0);
        int status;
        CHECK(waitpid(victims[i].other, &status, 0) == victims[i].other);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        close(victims[i].line);
        node_close(traffic.end.node, ABRUPT);
        EQUAL(shared_memories(getpid()), 0);
    }
    CHECK(attempts > 0);
}
