/* The data path's lock as its bias moves between threads, and the check of the locks' order. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "dapl/util/lock.h"
#include "test/unit/cases.h"

enum { THREADS = 3, LOCKS = 300, TURNS = 2000, LONGEST_RUN = 20000 };

struct guarded {
    struct dapl_lock lock;
    volatile long count;
};

static void add_one(struct guarded *guarded)
{
    if (!dapl_lock_short_path(&guarded->lock, DAPL_RANK_LEAF)) {
        dapl_lock(&guarded->lock);
        dapl_lock_set_short_path(&guarded->lock, true);
    }
    const long count = guarded->count;
    dapl_cpu_relax();
    guarded->count = count + 1;
    dapl_unlock(&guarded->lock);
}

static bool has_short_path(struct dapl_lock *lock)
{
    const bool entered = dapl_lock_short_path(lock, lock->rank);
    if (entered)
        dapl_unlock(lock);
    return entered;
}

static void *earn_short_path(void *guarded)
{
    for (int i = 0; i < LONGEST_RUN; i++)
        add_one(guarded);
    return has_short_path(&((struct guarded *)guarded)->lock) ? guarded : NULL;
}

static void *in_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    void *result;
    ck_assert_int_eq(pthread_create(&thread, NULL, run, argument), 0);
    pthread_join(thread, &result);
    return result;
}

/* Fresh locks are quick to take a bias, so there are many of them. */
static void *add_to_all(void *all)
{
    for (int i = 0; i < LOCKS; i++)
        for (int turn = 0; turn < TURNS; turn++)
            add_one(&((struct guarded *)all)[i]);
    return NULL;
}

START_TEST(no_update_is_lost_as_the_bias_moves)
{
    static struct guarded all[LOCKS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, add_to_all, all), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < LOCKS; i++)
        ck_assert_int_eq(all[i].count, THREADS * TURNS);
}
END_TEST

START_TEST(whichever_thread_does_the_work_gets_the_short_path)
{
    struct guarded guarded = {0};
    for (int handover = 0; handover < 12; handover++) {
        ck_assert(earn_short_path(&guarded));
        ck_assert(in_thread(earn_short_path, &guarded));
        ck_assert(!has_short_path(&guarded.lock));
    }
}
END_TEST

START_TEST(a_forgotten_lock_is_as_good_as_new)
{
    struct guarded guarded = {0};
    for (int handover = 0; handover < 12; handover++) {
        in_thread(earn_short_path, &guarded);
        earn_short_path(&guarded);
    }
    dapl_lock_forget(&guarded.lock);
    ck_assert(!has_short_path(&guarded.lock));
    for (int i = 0; i < 64; i++)
        add_one(&guarded);
    ck_assert(has_short_path(&guarded.lock));
}
END_TEST

static atomic_bool poller_may_stop, has_outranked;

static void *poll_without_pause(void *guarded)
{
    while (!poller_may_stop)
        add_one(guarded);
    return NULL;
}

/* Each turn waits until the poller has the bias again. To be starved is to time out. */
START_TEST(a_thread_that_never_pauses_starves_no_other)
{
    struct guarded guarded = {0};
    pthread_t poller;
    ck_assert_int_eq(pthread_create(&poller, NULL, poll_without_pause, &guarded), 0);
    for (int turn = 0; turn < 30; turn++) {
        while (!guarded.lock.bias)
            sched_yield();
        dapl_lock(&guarded.lock);
        const long count = guarded.count;
        sched_yield();
        ck_assert_int_eq(guarded.count, count);
        dapl_unlock(&guarded.lock);
    }
    poller_may_stop = true;
    pthread_join(poller, NULL);
}
END_TEST

static void *add_one_in_real_time(void *guarded)
{
    struct rusage before, after;
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) != 0)
        test_skip("real-time scheduling is not allowed here");
    getrusage(RUSAGE_THREAD, &before);
    has_outranked = true;
    add_one(guarded);
    getrusage(RUSAGE_THREAD, &after);
    ck_assert_int_gt(after.ru_nvcsw, before.ru_nvcsw);
    return NULL;
}

/* Had it only yielded, the holder would have run when the kernel throttled it, or never. */
START_TEST(a_real_time_thread_sleeps_for_a_holder_that_it_outranks)
{
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    ck_assert_int_eq(sched_setaffinity(0, sizeof(here), &here), 0);
    struct guarded guarded = {0};
    if (_i)
        ck_assert(earn_short_path(&guarded));
    dapl_lock(&guarded.lock);
    pthread_t contender;
    ck_assert_int_eq(pthread_create(&contender, NULL, add_one_in_real_time, &guarded), 0);
    while (!has_outranked)
        sched_yield();
    dapl_unlock(&guarded.lock);
    pthread_join(contender, NULL);
}
END_TEST

START_TEST(a_lock_that_is_taken_out_of_order_is_caught)
{
    struct dapl_lock ep = {.rank = DAPL_RANK_EP},
                     other = {.rank = _i ? DAPL_RANK_EP : DAPL_RANK_EVD};
    dapl_lock(&ep);
    dapl_lock(&other);
}
END_TEST

START_TEST(a_lock_that_is_not_held_is_caught)
{
    struct dapl_lock lock = {0};
    dapl_lock_set_short_path(&lock, true);
}
END_TEST

void add_lock_tests(Suite *suite)
{
    ADD(no_update_is_lost_as_the_bias_moves);
    ADD(whichever_thread_does_the_work_gets_the_short_path);
    ADD(a_forgotten_lock_is_as_good_as_new);
    ADD(a_thread_that_never_pauses_starves_no_other);
    ADD_LOOP(a_real_time_thread_sleeps_for_a_holder_that_it_outranks, 2);

    TCase *violations = tcase_create("violations");
    tcase_add_loop_test_raise_signal(violations, a_lock_that_is_taken_out_of_order_is_caught,
                                     SIGABRT, 0, 2);
    tcase_add_test_raise_signal(violations, a_lock_that_is_not_held_is_caught, SIGABRT);
    suite_add_tcase(suite, violations);
}
