#include "openib_cm/worker.h"

#include <errno.h>
#include <signal.h>

#include "dapl/util/inject.h"

enum { IDLE_SECONDS = 1 };

int cma_thread_start(void *(*run)(void *), void *argument)
{
    sigset_t all, previous;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const int error = DAPL_TRY(EAGAIN, pthread_create, &thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error ? error : pthread_detach(thread);
}

static struct cma_call *next_call(struct cma_workers *workers)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    while (dapl_list_is_empty(&workers->calls) && workers->loop &&
           pthread_cond_timedwait(&workers->has_calls, &workers->mutex, &deadline) == 0)
        continue;
    struct dapl_list *link = dapl_list_shift(&workers->calls);
    return link ? dapl_container_of(link, struct cma_call, link) : NULL;
}

static void *work(void *argument)
{
    struct cma_workers *workers = argument;
    pthread_mutex_lock(&workers->mutex);
    for (struct cma_call *call; (call = next_call(workers));) {
        call->is_running = true;
        pthread_mutex_unlock(&workers->mutex);
        const int error = call->run(call) == 0 ? 0 : errno;
        pthread_mutex_lock(&workers->mutex);
        call->is_running = false;
        call->error = error;
        if (error && workers->loop)
            dapl_task_defer(workers->loop, &call->on_failure);
        workers->spare++;
        pthread_cond_broadcast(&workers->has_changed);
    }
    workers->spare--;
    workers->count--;
    pthread_cond_broadcast(&workers->has_changed);
    pthread_mutex_unlock(&workers->mutex);
    return NULL;
}

void cma_workers_init(struct cma_workers *workers, struct dapl_loop *loop)
{
    *workers = (struct cma_workers){.loop = loop};
    dapl_list_init(&workers->calls);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&workers->has_calls, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_cond_init(&workers->has_changed, NULL);
    pthread_mutex_init(&workers->mutex, NULL);
}

void cma_workers_stop(struct cma_workers *workers)
{
    pthread_mutex_lock(&workers->mutex);
    workers->loop = NULL;
    pthread_cond_broadcast(&workers->has_calls);
    pthread_mutex_unlock(&workers->mutex);
}

void cma_workers_destroy(struct cma_workers *workers)
{
    pthread_mutex_lock(&workers->mutex);
    while (workers->count)
        pthread_cond_wait(&workers->has_changed, &workers->mutex);
    pthread_mutex_unlock(&workers->mutex);
    pthread_cond_destroy(&workers->has_calls);
    pthread_cond_destroy(&workers->has_changed);
    pthread_mutex_destroy(&workers->mutex);
}

int cma_call_start(struct cma_workers *workers, struct cma_call *call)
{
    pthread_mutex_lock(&workers->mutex);
    if (workers->spare <= 0 && workers->count < workers->limit &&
        cma_thread_start(work, workers) == 0) {
        workers->count++;
        workers->spare++;
    }
    const bool has_worker = workers->count > 0;
    if (has_worker) {
        dapl_list_append(&workers->calls, &call->link);
        workers->spare--;
    }
    pthread_mutex_unlock(&workers->mutex);
    pthread_cond_signal(&workers->has_calls);
    errno = has_worker ? 0 : ENOMEM;
    return has_worker ? 0 : -1;
}

bool cma_call_cancel(struct cma_workers *workers, struct cma_call *call)
{
    pthread_mutex_lock(&workers->mutex);
    const bool was_waiting = dapl_list_is_linked(&call->link);
    dapl_list_remove(&call->link);
    workers->spare += was_waiting;
    pthread_mutex_unlock(&workers->mutex);
    return was_waiting;
}

bool cma_call_is_running(struct cma_workers *workers, const struct cma_call *call)
{
    pthread_mutex_lock(&workers->mutex);
    const bool is_running = call->is_running;
    pthread_mutex_unlock(&workers->mutex);
    return is_running;
}

void cma_call_finish(struct cma_workers *workers, struct cma_call *call)
{
    cma_call_cancel(workers, call);
    pthread_mutex_lock(&workers->mutex);
    while (call->is_running)
        pthread_cond_wait(&workers->has_changed, &workers->mutex);
    if (call->error && workers->loop)
        dapl_task_cancel(workers->loop, &call->on_failure);
    call->error = 0;
    pthread_mutex_unlock(&workers->mutex);
}
