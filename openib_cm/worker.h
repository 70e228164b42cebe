/*
 * Threads for the calls of librdmacm that may wait for another host: rdma_resolve_route asks ibacm,
 * and rdma_connect on iWARP may wait for TCP. A thread starts when a call finds none free, and ends
 * when it has been idle for a while. The pool's own mutex guards it and its calls.
 */
#ifndef OPENIB_CM_WORKER_H
#define OPENIB_CM_WORKER_H

#include "dapl/util/loop.h"

/* Idle when zeroed. */
struct cma_call {
    int (*run)(struct cma_call *call); /* on a worker, with no lock; fails with -1 and errno */
    struct dapl_task on_failure;       /* on the progress thread; a success is not announced */
    int error;
    bool is_running;
    struct dapl_list link; /* while it waits for a worker */
};

struct cma_workers {
    pthread_mutex_t mutex;
    pthread_cond_t has_calls, has_changed;
    struct dapl_loop *loop; /* NULL once the IA is closing */
    struct dapl_list calls;
    int limit; /* its owner sets this before the first call */
    int count;
    int spare; /* workers that are not in a call, less the calls that wait */
};

void cma_workers_init(struct cma_workers *workers, struct dapl_loop *loop);
/* From now on no failure is announced, and a worker with nothing to do ends. */
void cma_workers_stop(struct cma_workers *workers);
/* After that, it waits for them to end. */
void cma_workers_destroy(struct cma_workers *workers);

/* Fails with -1 and errno if there is no worker, and none can be started. */
int cma_call_start(struct cma_workers *workers, struct cma_call *call);
/* True if it had yet to start, and now never will. */
bool cma_call_cancel(struct cma_workers *workers, struct cma_call *call);
bool cma_call_is_running(struct cma_workers *workers, const struct cma_call *call);
/* Cancels it or waits for it to return, and drops the news of its failure. */
void cma_call_finish(struct cma_workers *workers, struct cma_call *call);

/* A detached thread that takes no signal. Returns 0 or an errno value. */
int cma_thread_start(void *(*run)(void *), void *argument);

#endif
