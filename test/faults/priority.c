/* A thread that runs in real time, on the one processor that its IA's progress thread may use. */
#include "test/kit/scheduling.h"

#include "test/kit/process.h"

enum { ROUNDS = 10, PATIENT_POLLS = 1 << 20 };

static long polls_until(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number)
{
    DAT_EVENT event;
    long polls = 0;
    while (dat_evd_dequeue(evd, &event) != DAT_SUCCESS && polls < PATIENT_POLLS)
        polls++;
    if (polls == PATIENT_POLLS)
        event = next_event(evd);
    EQUAL(event.event_number, number);
    return polls;
}

struct closes {
    struct pair pairs[ROUNDS];
    int starved;
};

static void poll_for_closes(void *argument, int index)
{
    (void)index;
    struct closes *closes = argument;
    take_up_policy(SCHED_FIFO);
    for (const struct pair *pair = closes->pairs; pair < closes->pairs + ROUNDS; pair++) {
        OK(dat_ep_disconnect(pair->client.ep, ABRUPT));
        closes->starved += polls_until(pair->server.connection, DISCONNECTED) == PATIENT_POLLS;
    }
}

TEST(real_time_poller_of_connection_events_does_not_starve_the_progress_thread)
{
    require_policy(SCHED_FIFO);
    const cpu_set_t allowed = use_processors(1);
    struct closes closes = {0};
    for (int i = 0; i < ROUNDS; i++) {
        closes.pairs[i] = pair_make();
        join(&closes.pairs[i].client, &closes.pairs[i].server);
    }
    in_parallel(1, poll_for_closes, &closes);
    CHECK(sched_setaffinity(0, sizeof(allowed), &allowed) == 0);
    EQUAL(closes.starved, 0);
}

static const struct wait {
    const char *name;
    bool is_on_cno;
    int policy;
} waits[] = {{"an_evd_in_real_time", false, SCHED_FIFO},
             {"a_cno_in_real_time", true, SCHED_FIFO},
             {"an_evd_in_shared_time", false, SCHED_OTHER}};

struct waiting {
    const struct wait *wait;
    DAT_EVD_HANDLE evd;
    DAT_CNO_HANDLE cno;
};

static void wait_in_vain(void *argument, int index)
{
    (void)index;
    const struct waiting *waiting = argument;
    take_up_policy(waiting->wait->policy);
    if (waiting->wait->is_on_cno)
        EQUAL(dat_cno_wait(waiting->cno, 1000, &(DAT_EVD_HANDLE){0}), DAT_QUEUE_EMPTY);
    else
        EQUAL(dat_evd_wait(waiting->evd, 1000, 1, &(DAT_EVENT){0}, &(DAT_COUNT){0}),
              DAT_TIMEOUT_EXPIRED);
    take_up_policy(SCHED_OTHER);
}

/* Or another process's poller would starve it. */
TEST_EACH(progress_thread_has_the_priority_of_a_waiter_on, waits)
{
    require_policy(row->policy);
    struct waiting waiting = {row, end_make(client_node()).connection, NULL};
    OK(dat_cno_create(client_node()->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &waiting.cno));
    const int before = real_time_threads();
    in_parallel(1, wait_in_vain, &waiting);
    EQUAL(real_time_threads() - before, row->policy == SCHED_FIFO);
}
