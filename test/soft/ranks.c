/*
 * More pollers than processors, and none ever gives its processor up. One that kept it for its time
 * slice would poll in vain some hundred thousand times a step, however fast or busy the machine.
 */
#include "test/soft/side.h"

#include "test/kit/scheduling.h"

enum { RANKS = 8, THREADS = 64, STEPS = 200, LARGE = 256 << 10, FAIR_POLLS = 4096 };

static const struct crowding {
    const char *name;
    int processors, policy;
    bool is_late; /* the poller takes up the policy after its IA's threads have started */
} crowdings[] = {{"two_processors", 2, SCHED_OTHER, false},
                 {"one_processor", 1, SCHED_OTHER, false},
                 {"one_processor_as_a_batch", 1, SCHED_BATCH, false},
                 {"one_processor_in_real_time", 1, SCHED_FIFO, false},
                 {"two_processors_by_real_time_round_robin", 2, SCHED_RR, false},
                 {"one_processor_in_real_time_taken_up_late", 1, SCHED_FIFO, true}};

static void crowd(const struct crowding *crowding)
{
    require_policy(crowding->policy);
    use_processors(crowding->processors);
    if (!crowding->is_late)
        take_up_policy(crowding->policy);
}

/* Returns how many polls found nothing. */
static long spin_for_success(DAT_EVD_HANDLE evd)
{
    DAT_EVENT event;
    long polls = 0;
    for (const double give_up = seconds_now() + 1e-6 * options.limit;
         dat_evd_dequeue(evd, &event) != DAT_SUCCESS;)
        if (++polls % FAIR_POLLS == 0)
            CHECK(seconds_now() < give_up);
    EQUAL(DTO(event).status, DAT_DTO_SUCCESS);
    return polls;
}

struct place {
    struct end left, right;
    struct region in, out;
    int wasteful_steps;
};

/* The first of a ring speaks first, so only one at a time has anything to do. */
static void pass_token(struct place *place, bool is_first)
{
    for (int step = 0; step < STEPS; step++) {
        const size_t size = step % 16 ? 8 : place->in.size;
        OK(dat_ep_post_recv(place->left.ep, 1, LOCAL(place->in, 0, size), COOKIE(step), 0));
        pattern_fill(place->out.bytes, size, step);
        long polls = is_first ? 0 : spin_for_success(place->left.receives);
        OK(dat_ep_post_send(place->right.ep, 1, LOCAL(place->out, 0, size), COOKIE(step), 0));
        polls += spin_for_success(place->right.requests);
        polls += is_first ? spin_for_success(place->left.receives) : 0;
        expect_pattern(place->in.bytes, size, step);
        place->wasteful_steps += polls > 16 * FAIR_POLLS;
    }
}

/* Beside another program that never yields, a poller does spin for long now and then. */
static void expect_little_waste(int wasteful_steps, int pollers)
{
    if (options.verbose)
        fprintf(stderr, "%d of %d steps were wasteful\n", wasteful_steps, pollers * STEPS);
    CHECK(wasteful_steps < pollers * STEPS / 2);
}

struct rank {
    int number, policy;
};

static void run_rank(struct side *side, const void *plan)
{
    const struct rank *rank = plan;
    struct node *node = server_node();
    struct place place = {.left = end_make(node),
                          .right = end_make(node),
                          .in = region_make(node, LARGE, LOCAL_ACCESS),
                          .out = region_make(node, LARGE, LOCAL_ACCESS)};
    struct listener neighbour;
    side_say(side, listener_of(node), sizeof(neighbour));
    side_hear(side, &neighbour, sizeof(neighbour));
    start_connect(&place.right, &neighbour);
    OK(dat_cr_accept(next_request(listener_of(node)), place.left.ep, 0, NULL));
    expect_established(&place.left);
    expect_established(&place.right);
    take_up_policy(rank->policy);
    side_meet(side); /* so that no poller outranks another */
    side_meet(side);
    pass_token(&place, rank->number == 0);
    side_say(side, &place.wasteful_steps, sizeof(int));
    side_meet(side);
}

TEST_EACH(eight_processes_that_poll_give_way_on, crowdings)
{
    crowd(row);
    struct side sides[RANKS];
    struct listener listeners[RANKS];
    for (int i = 0; i < RANKS; i++) {
        sides[i] = side_fork(run_rank, &(struct rank){i, row->policy});
        side_hear(&sides[i], &listeners[i], sizeof(listeners[i]));
    }
    for (int i = 0; i < RANKS; i++)
        side_say(&sides[i], &listeners[(i + 1) % RANKS], sizeof(listeners[i]));
    take_up_policy(row->policy);
    for (int i = 0; i < 2 * RANKS; i++)
        side_meet(&sides[i % RANKS]);
    int wasteful_steps = 0;
    for (int i = 0, steps; i < RANKS; i++) {
        side_hear(&sides[i], &steps, sizeof(steps));
        wasteful_steps += steps;
    }
    for (int i = 0; i < RANKS; i++) {
        side_meet(&sides[i]);
        side_finish(&sides[i]);
    }
    expect_little_waste(wasteful_steps, RANKS);
}

static void run_thread(void *places, int index)
{
    pass_token((struct place *)places + index, index % 2 == 0);
}

TEST(none_of_many_threads_that_poll_evds_of_their_own_starves)
{
    crowd(&crowdings[0]);
    struct place *places = kit_allocate(THREADS * sizeof(*places));
    for (int i = 0; i < THREADS; i++) {
        struct place *place = &places[i];
        struct node *node = i % 2 ? server_node() : client_node();
        place->left = place->right = end_make(node);
        place->in = region_make(node, SLOT, LOCAL_ACCESS);
        place->out = region_make(node, SLOT, LOCAL_ACCESS);
        if (i % 2)
            join(&places[i - 1].left, &place->left);
    }
    in_parallel(THREADS, run_thread, places);
    int wasteful_steps = 0;
    for (int i = 0; i < THREADS; i++)
        wasteful_steps += places[i].wasteful_steps;
    expect_little_waste(wasteful_steps, THREADS);
}

TEST_EACH(poller_of_connection_events_gives_way_to_the_progress_thread_on, crowdings)
{
    enum { ROUNDS = 40 };
    crowd(row);
    const struct pair pair = pair_make();
    take_up_policy(row->policy);
    int wasteful_rounds = 0;
    for (int round = 0; round < ROUNDS; round++) {
        join(&pair.client, &pair.server);
        OK(dat_ep_disconnect(pair.client.ep, ABRUPT));
        long polls = 0;
        for (DAT_EVENT event; dat_evd_dequeue(pair.server.connection, &event) != DAT_SUCCESS;)
            polls++;
        wasteful_rounds += polls > 16L * FAIR_POLLS;
        expect_event(pair.client.connection, DISCONNECTED);
        OK(dat_ep_reset(pair.client.ep));
        OK(dat_ep_reset(pair.server.ep));
    }
    CHECK(wasteful_rounds < ROUNDS / 2);
}

TEST(real_time_poller_of_transfers_lends_its_priority_to_its_own_progress_thread)
{
    require_policy(SCHED_FIFO);
    const struct pair pair = pair_connected();
    take_up_policy(SCHED_FIFO);
    AWAIT((poll_for_a_while(pair.client.receives), real_time_threads() > 1));
    EQUAL(real_time_threads(), 2);
}

static void *say_it_ran(void *has_run)
{
    *(atomic_bool *)has_run = true;
    return NULL;
}

TEST(real_time_poller_that_works_between_polls_gives_way_to_its_equal)
{
    require_policy(SCHED_FIFO);
    use_processors(1);
    take_up_policy(SCHED_FIFO);
    const struct pair pair = pair_connected();
    atomic_bool has_run = false;
    pthread_t equal;
    CHECK(pthread_create(&equal, NULL, say_it_ran, &has_run) == 0);
    for (int polls = 0; !has_run; polls++) {
        CHECK(polls < FAIR_POLLS);
        expect_empty(pair.client.receives);
        for (const double end = seconds_now() + 60e-6; seconds_now() < end;)
            continue;
    }
    CHECK(pthread_join(equal, NULL) == 0);
}
