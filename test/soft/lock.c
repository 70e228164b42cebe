/* The data path's lock, as it passes between its favourite and other threads. */
#include "test/kit/process.h"

#include "dapl/util/lock.h"

enum { THREADS = 3, LOCKS = 400, TURNS = 3000 };

struct guarded {
    struct dapl_lock lock;
    volatile long count;
};

static void add_one(struct guarded *guarded)
{
    dapl_lock(&guarded->lock);
    const long count = guarded->count;
    dapl_cpu_relax();
    guarded->count = count + 1;
    dapl_unlock(&guarded->lock);
}

/* Fresh locks are quick to pick a favourite, so there are many of them. */
static void add_to_all(void *shared, int index)
{
    (void)index;
    struct guarded *all = shared;
    for (int i = 0; i < LOCKS; i++)
        for (int turn = 0; turn < TURNS; turn++)
            add_one(&all[i]);
}

TEST(no_update_is_lost)
{
    struct guarded *all = kit_allocate(LOCKS * sizeof(*all));
    in_parallel(THREADS, add_to_all, all);
    int revocations = 0;
    for (int i = 0; i < LOCKS; i++) {
        EQUAL(all[i].count, THREADS * TURNS);
        revocations += all[i].lock.revocations;
    }
    CHECK(revocations > 0);
}

static atomic_bool others_are_done;

static void hog_or_visit(void *shared, int index)
{
    while (index == 0 && !others_are_done)
        add_one(shared);
    for (int visit = 0; index > 0 && visit < 100; visit++) {
        pause_briefly();
        add_one(shared);
    }
    others_are_done = true;
}

TEST(thread_that_never_pauses_starves_no_other)
{
    struct guarded guarded = {0};
    in_parallel(2, hog_or_visit, &guarded);
    CHECK(guarded.count >= 100);
}
