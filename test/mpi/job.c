#include "test/mpi/job.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct job job;

static struct {
    pthread_barrier_t barrier;
    struct rank {
        _Alignas(64) struct contact contact;
        const char *_Atomic doing;
        atomic_uint peer, steps;
    } ranks[MAX_RANKS];
} * shared;

static pid_t pids[MAX_RANKS]; /* 0 once reaped */

struct contact *job_contact(unsigned rank)
{
    return &shared->ranks[rank].contact;
}

void job_report(const char *what, unsigned peer)
{
    struct rank *me = &shared->ranks[job.rank];

    atomic_store_explicit(&me->doing, what, memory_order_relaxed);
    atomic_store_explicit(&me->peer, peer, memory_order_relaxed);
    atomic_fetch_add_explicit(&me->steps, 1, memory_order_relaxed);
}

void job_barrier(void)
{
    job_report("waits at the barrier", job.rank);
    pthread_barrier_wait(&shared->barrier);
}

static _Noreturn void become_rank(unsigned rank, pid_t launcher, void (*rank_main)(void))
{
    static char name[16];

    /* A rank spins, so it must not outlive the launcher. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != launcher)
        _exit(EXIT_FAILURE);
    snprintf(name, sizeof name, "rank %u", rank);
    program.side = name;
    program.last_words = NULL;
    job.rank = rank;
    job_report("starts", rank);
    rank_main();
    exit(EXIT_SUCCESS);
}

static void end_all_ranks(void)
{
    for (unsigned rank = 0; rank < job.size; rank++)
        if (pids[rank])
            kill(pids[rank], SIGKILL);
    while (wait(NULL) > 0)
        continue;
}

static _Noreturn void fail_as_hung(void)
{
    for (unsigned rank = 0; rank < job.size; rank++) {
        const struct rank *one = &shared->ranks[rank];

        if (pids[rank] && one->peer != rank)
            note("rank %u %s rank %u", rank, one->doing, one->peer);
        else if (pids[rank] && one->doing)
            note("rank %u %s", rank, one->doing);
    }
    end_all_ranks();
    fail("no rank has moved for %u s", program.timeout_s);
}

static unsigned steps_of_all(void)
{
    unsigned steps = 0;

    for (unsigned rank = 0; rank < job.size; rank++)
        steps += shared->ranks[rank].steps;
    return steps;
}

/* Returns how many ranks still run. */
static unsigned reap_ranks(void)
{
    unsigned running = 0;

    for (unsigned rank = 0; rank < job.size; rank++) {
        int status = 0;

        if (pids[rank] && waitpid(pids[rank], &status, WNOHANG) > 0)
            pids[rank] = 0;
        running += pids[rank] != 0;
        if (status != 0) {
            end_all_ranks();
            fail("rank %u failed%s%s", rank, WIFSIGNALED(status) ? ": " : "",
                 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
        }
    }
    return running;
}

void job_run(void (*rank_main)(void))
{
    pid_t launcher = getpid();
    pthread_barrierattr_t between_processes;

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        fail("mmap: %s", strerror(errno));
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &between_processes, job.size);

    for (unsigned rank = 0; rank < job.size; rank++) {
        pids[rank] = fork();
        if (pids[rank] < 0)
            fail("fork: %s", strerror(errno));
        if (pids[rank] == 0)
            become_rank(rank, launcher, rank_main);
    }

    double moved_at = seconds_now();
    for (unsigned seen = 0; reap_ranks() > 0; sleep_ms(10)) {
        unsigned steps = steps_of_all();

        if (steps != seen)
            moved_at = seconds_now();
        else if (seconds_now() - moved_at > program.timeout_s)
            fail_as_hung();
        seen = steps;
    }
}
