/* One process with many connections to another. -n is their number. */
#include "test/kit/process.h"

#include <sys/resource.h>

enum { TENTHS = 10, IN_FLIGHT = 25, RECEIVES = 4 };

struct crowd {
    struct peer peer;
    struct end model;
    DAT_EP_HANDLE *eps;
    int count;
};

static struct crowd crowd_make(void)
{
    struct rlimit files;
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    CHECK(setrlimit(RLIMIT_NOFILE, &files) == 0);
    struct crowd crowd = {peer_start(1), end_make(client_node()),
                          kit_allocate(options.count * sizeof(DAT_EP_HANDLE)), 0};
    return crowd;
}

static struct end member(const struct crowd *crowd, int index)
{
    struct end end = crowd->model;
    end.ep = crowd->eps[index];
    return end;
}

/* Each new connection carries a message, so that what it allocates lazily is counted. */
static void grow_to(struct crowd *crowd, int count)
{
    DAT_EP_ATTR attr = usual_attributes();
    attr.max_recv_dtos = attr.max_request_dtos = 16;
    struct end_plan plan = end_like(&crowd->model);
    plan.attr = &attr;
    while (crowd->count < count) {
        int first = crowd->count;
        for (; crowd->count < count && crowd->count < first + IN_FLIGHT; crowd->count++) {
            struct end end = end_planned(client_node(), plan);
            crowd->eps[crowd->count] = end.ep;
            start_connect(&end, &crowd->peer.listener);
        }
        for (int i = first; i < crowd->count; i++)
            expect_event(crowd->model.connection, ESTABLISHED);
        for (int i = first; i < crowd->count; i++) {
            struct end end = member(crowd, i);
            peer_echo(&end, i);
        }
    }
}

static void expect_one_end_each(const struct crowd *crowd, bool may_be_broken)
{
    for (int i = 0; i < crowd->count; i++) {
        DAT_EVENT event = next_event(crowd->model.connection);
        CHECK(event.event_number == DISCONNECTED ||
              (may_be_broken && event.event_number == BROKEN));
        DAT_CONTEXT ended;
        OK(dat_get_consumer_context(CONNECTION(event).ep_handle, &ended));
        CHECK(!ended.as_64);
        OK(dat_set_consumer_context(CONNECTION(event).ep_handle, COOKIE(1)));
    }
    expect_quiet(crowd->model.connection);
}

static double median_of_three(const double *v)
{
    double low = v[0] < v[1] ? v[0] : v[1], high = v[0] < v[1] ? v[1] : v[0];
    return v[2] < low ? low : v[2] > high ? high : v[2];
}

/* Time is reported but not judged: on a busy machine it varies more than any growth would. */
static struct crowd crowd_at_a_flat_cost(void)
{
    struct crowd crowd = crowd_make();
    double wall[TENTHS], cpu[TENTHS], memory[TENTHS];
    for (int tenth = 0; tenth < TENTHS; tenth++) {
        int added = options.count * (tenth + 1) / TENTHS - crowd.count;
        struct usage before = usage_now();
        double began = seconds_now();
        grow_to(&crowd, crowd.count + added);
        struct usage after = usage_now();
        wall[tenth] = 1e6 * (seconds_now() - began) / added;
        cpu[tenth] = 1e6 * (after.cpu - before.cpu) / added;
        memory[tenth] = (double)(after.resident - before.resident) / added / 1024;
    }
    const int late = TENTHS - 3;
    printf("%d connections. Each, early and late: %.0f, %.0f us; %.0f, %.0f us of CPU; %.1f, %.1f "
           "KiB resident\n",
           crowd.count, median_of_three(wall), median_of_three(wall + late), median_of_three(cpu),
           median_of_three(cpu + late), median_of_three(memory), median_of_three(memory + late));
    fflush(stdout);

    /* A cost that grew with the number of connections would be about six times as much. */
    CHECK(median_of_three(memory + late) < 2 * median_of_three(memory) + 4);
    return crowd;
}

TEST(all_carry_messages_and_close_gracefully)
{
    struct crowd crowd = crowd_at_a_flat_cost();
    for (int i = 0; i < crowd.count; i++) {
        struct end end = member(&crowd, i);
        peer_echo(&end, i + 1);
        OK(dat_ep_disconnect(end.ep, GRACEFUL));
    }
    expect_one_end_each(&crowd, false);
}

static const struct death {
    const char *name;
    void (*befall)(const struct peer *peer);
} deaths[] = {{"stopped", peer_stop}, {"killed", peer_kill}};

TEST_EACH(abrupt_closes_never_wait_for_a_peer_that_is, deaths)
{
    setenv("DAPL_CLOSE_TIMEOUT_MS", "3600000", 1);
    struct crowd crowd = crowd_at_a_flat_cost();
    for (int i = 0; i < crowd.count; i++) {
        struct end end = member(&crowd, i);
        post_receives(&end, (uint64_t)i * RECEIVES, RECEIVES);
    }
    row->befall(&crowd.peer);

    double began = seconds_now();
    for (int i = 0; i < crowd.count; i++) {
        struct end end = member(&crowd, i);
        OK(dat_ep_disconnect(end.ep, ABRUPT));
        expect_state(&end, DAT_EP_STATE_DISCONNECTED);
    }
    double closing = seconds_now() - began;
    expect_one_end_each(&crowd, row->befall == peer_kill);
    unsigned char *flushed = kit_allocate(crowd.count);
    for (int i = 0; i < crowd.count * RECEIVES; i++) {
        DAT_EVENT event;
        OK(dat_evd_dequeue(crowd.model.receives, &event));
        uint64_t cookie = DTO(event).user_cookie.as_64;
        EQUAL(DTO(event).status, DAT_DTO_ERR_FLUSHED);
        EQUAL(DTO(event).ep_handle, crowd.eps[cookie / RECEIVES % crowd.count]);
        EQUAL(cookie % RECEIVES, flushed[cookie / RECEIVES % crowd.count]++);
    }
    expect_empty(crowd.model.receives);

    began = seconds_now();
    node_close(client_node(), ABRUPT);
    double freeing = seconds_now() - began;
    printf("%d connections to a %s peer. Each: %.0f us to close, %.0f us to free\n", crowd.count,
           row->name, 1e6 * closing / crowd.count, 1e6 * freeing / crowd.count);
    fflush(stdout);
    CHECK(closing + freeing < 1e-6 * options.limit);
}
