/* More processes than processors, and none of them ever gives its processor up. */
#include "test/soft/side.h"

#include <sched.h>

enum { RANKS = 8, PROCESSORS = 2, LARGE = 256 << 10 };

static void keep_to_two_processors(void)
{
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
    for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&allowed) > PROCESSORS; cpu--)
        CPU_CLR(cpu, &allowed);
    CHECK(sched_setaffinity(0, sizeof(allowed), &allowed) == 0);
}

static void spin_for_success(DAT_EVD_HANDLE evd)
{
    DAT_EVENT event;
    for (const double give_up = seconds_now() + 1e-6 * options.limit;
         dat_evd_dequeue(evd, &event) != DAT_SUCCESS;)
        CHECK(seconds_now() < give_up);
    EQUAL(DTO(event).status, DAT_DTO_SUCCESS);
}

/* In each step every rank needs its neighbour's message, so none can run far ahead. */
static void run_rank(struct side *side, const void *plan)
{
    (void)plan;
    struct node *node = server_node();
    const struct end left = end_make(node), right = end_make(node);
    const struct region in = region_make(node, LARGE, LOCAL_ACCESS);
    const struct region out = region_make(node, LARGE, LOCAL_ACCESS);
    struct listener neighbour;
    side_say(side, listener_of(node), sizeof(neighbour));
    side_hear(side, &neighbour, sizeof(neighbour));
    start_connect(&right, &neighbour);
    OK(dat_cr_accept(next_request(listener_of(node)), left.ep, 0, NULL));
    expect_established(&left);
    expect_established(&right);

    const double start = seconds_now();
    for (int step = 0; step < options.count / 2; step++) {
        const size_t size = step % 4 ? 8 : LARGE;
        pattern_fill(out.bytes, size, step);
        OK(dat_ep_post_recv(left.ep, 1, LOCAL(in, 0, size), COOKIE(step), 0));
        OK(dat_ep_post_send(right.ep, 1, LOCAL(out, 0, size), COOKIE(step), 0));
        spin_for_success(left.receives);
        expect_pattern(in.bytes, size, step);
        spin_for_success(right.requests);
    }
    if (options.verbose)
        fprintf(stderr, "%.2f ms a step\n", 2e3 * (seconds_now() - start) / options.count);
    side_meet(side);
}

TEST(eight_that_poll_on_two_processors_make_steady_progress)
{
    keep_to_two_processors();
    struct side sides[RANKS];
    struct listener listeners[RANKS];
    for (int i = 0; i < RANKS; i++) {
        sides[i] = side_fork(run_rank, NULL);
        side_hear(&sides[i], &listeners[i], sizeof(listeners[i]));
    }
    for (int i = 0; i < RANKS; i++)
        side_say(&sides[i], &listeners[(i + 1) % RANKS], sizeof(listeners[i]));
    char done;
    for (int i = 0; i < RANKS; i++)
        side_hear(&sides[i], &done, 1);
    for (int i = 0; i < RANKS; i++) {
        side_say(&sides[i], &done, 1);
        side_finish(&sides[i]);
    }
}
