#include "dapl/util/loop.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "dapl/util/cancel.h"
#include "dapl/util/futex.h"
#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "dapl/util/priority.h"

enum { EVENTS_PER_WAIT = 64, TASKS_PER_TURN = 256, YIELDS_TO_CALLERS = 1000 };

static _Thread_local const struct dapl_loop *current_loop;

bool dapl_loop_is_current(const struct dapl_loop *loop)
{
    return current_loop == loop;
}

void dapl_loop_lock(struct dapl_loop *loop)
{
    dapl_note_locked(loop->mutex, DAPL_RANK_IA);
    if (pthread_mutex_trylock(loop->mutex) != 0) {
        loop->callers++;
        pthread_mutex_lock(loop->mutex);
        loop->callers--;
    }
    if (dapl_loop_is_current(loop))
        loop->defers_wakes = true;
}

void dapl_loop_unlock(struct dapl_loop *loop)
{
    const bool is_current = dapl_loop_is_current(loop);
    dapl_note_unlocked(loop->mutex);
    pthread_mutex_unlock(loop->mutex);
    if (!is_current)
        return;
    loop->defers_wakes = false;
    while (loop->sleeper_count)
        dapl_futex_wake(loop->sleepers[--loop->sleeper_count], 1);
}

void dapl_loop_wake(struct dapl_loop *loop, atomic_uint *futex)
{
    if (dapl_loop_is_current(loop) && loop->defers_wakes &&
        loop->sleeper_count < DAPL_COUNT_OF(loop->sleepers))
        loop->sleepers[loop->sleeper_count++] = futex;
    else
        dapl_futex_wake(futex, 1);
}

static DAPL_COLD void raise_priority(struct dapl_loop *loop, int priority)
{
    const pid_t thread = (pid_t)loop->thread_id;
    struct sched_param its;
    loop->lent_priority = priority;
    if (sched_getparam(thread, &its) == 0 && its.sched_priority < priority &&
        sched_setscheduler(thread, SCHED_FIFO, &(struct sched_param){priority}) != 0)
        dapl_error("the progress thread cannot take its caller's real-time priority %d: %m; "
                   "raise ulimit -r, or leave it a processor",
                   priority);
}

bool dapl_loop_lend_priority(struct dapl_loop *loop)
{
    const int priority = dapl_own_priority();
    if (unlikely(priority > loop->lent_priority)) {
        dapl_lock(&loop->task_lock);
        if (priority > loop->lent_priority)
            raise_priority(loop, priority);
        dapl_unlock(&loop->task_lock);
    }
    return priority > 0;
}

int dapl_watch_add(struct dapl_loop *loop, struct dapl_watch *watch, int fd, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.u64 = ++loop->last_id};
    if (!dapl_map_put(&loop->watches, event.data.u64, watch))
        return ENOMEM;
    if (DAPL_TRY(-1, epoll_ctl, loop->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0) {
        dapl_map_remove(&loop->watches, event.data.u64);
        return errno;
    }
    watch->id = event.data.u64;
    watch->fd = fd;
    return 0;
}

void dapl_watch_change(struct dapl_loop *loop, const struct dapl_watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.u64 = watch->id};
    if (watch->id)
        epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event);
}

void dapl_watch_remove(struct dapl_loop *loop, struct dapl_watch *watch)
{
    if (!watch->id)
        return;
    epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    dapl_map_remove(&loop->watches, watch->id);
    watch->id = 0;
}

/* The alarm only moves earlier: most timers are stopped, and an idle ring is cheap. */
static void advance_alarm(struct dapl_loop *loop)
{
    if (!loop->timers.least || loop->timers.least->key >= loop->alarm_time)
        return;
    loop->alarm_time = loop->timers.least->key;
    const struct itimerspec when = {.it_value = dapl_timespec(loop->alarm_time | 1)};
    timerfd_settime(loop->alarm.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void dapl_timer_start(struct dapl_loop *loop, struct dapl_timer *timer, uint64_t deadline)
{
    dapl_assert_locked(loop->mutex);
    if (deadline == DAPL_NEVER) {
        dapl_timer_stop(loop, timer);
        return;
    }
    dapl_heap_set(&loop->timers, &timer->node, deadline);
    advance_alarm(loop);
}

void dapl_timer_stop(struct dapl_loop *loop, struct dapl_timer *timer)
{
    dapl_assert_locked(loop->mutex);
    dapl_heap_remove(&loop->timers, &timer->node);
}

static void run_timers(struct dapl_watch *alarm, uint32_t events)
{
    (void)events;
    struct dapl_loop *loop = dapl_container_of(alarm, struct dapl_loop, alarm);
    const uint64_t now = dapl_now();
    loop->alarm_time = 0;
    while (loop->timers.least && loop->timers.least->key <= now) {
        struct dapl_timer *timer = dapl_container_of(loop->timers.least, struct dapl_timer, node);
        dapl_timer_stop(loop, timer);
        timer->expired(timer);
    }
    loop->alarm_time = DAPL_NEVER;
    advance_alarm(loop);
}

void dapl_task_defer(struct dapl_loop *loop, struct dapl_task *task)
{
    dapl_lock(&loop->task_lock);
    const bool was_idle = dapl_list_is_empty(&loop->tasks);
    if (!dapl_list_is_linked(&task->link))
        dapl_list_append(&loop->tasks, &task->link);
    dapl_unlock(&loop->task_lock);
    if (was_idle && !dapl_loop_is_current(loop))
        dapl_eventfd_set(loop->wakeup.fd);
}

void dapl_task_cancel(struct dapl_loop *loop, struct dapl_task *task)
{
    dapl_lock(&loop->task_lock);
    dapl_list_remove(&task->link);
    dapl_unlock(&loop->task_lock);
}

/* True if some may be left, so that a task that defers itself cannot shut out the descriptors. */
static bool run_tasks(struct dapl_loop *loop)
{
    for (int i = 0; i < TASKS_PER_TURN; i++) {
        dapl_lock(&loop->task_lock);
        struct dapl_list *link = dapl_list_shift(&loop->tasks);
        dapl_unlock(&loop->task_lock);
        if (!link)
            return false;
        struct dapl_task *task = dapl_container_of(link, struct dapl_task, link);
        task->run(task);
        if (loop->callers)
            break;
    }
    return true;
}

/* Tasks run after every turn, so waking up was all that was needed. */
static void woken(struct dapl_watch *wakeup, uint32_t events)
{
    (void)wakeup;
    (void)events;
}

static void *run(void *argument)
{
    struct dapl_loop *loop = argument;
    current_loop = loop;
    dapl_lock_decline_bias();
    pthread_setname_np(pthread_self(), "dapl-progress");
    loop->thread_id = (unsigned)gettid();
    dapl_futex_wake(&loop->thread_id, 1);

    dapl_loop_lock(loop);
    for (bool busy = run_tasks(loop); loop->running; busy = run_tasks(loop)) {
        dapl_loop_unlock(loop);
        struct epoll_event events[EVENTS_PER_WAIT];
        const int count = epoll_wait(loop->epoll_fd, events, EVENTS_PER_WAIT, busy ? 0 : -1);
        for (int i = 0; busy && loop->callers && i < YIELDS_TO_CALLERS; i++)
            sched_yield();
        dapl_loop_lock(loop);

        for (int i = 0; i < count; i++) {
            struct dapl_watch *watch = dapl_map_get(&loop->watches, events[i].data.u64);
            if (watch)
                watch->ready(watch, events[i].events);
        }
    }
    dapl_loop_unlock(loop);
    return NULL;
}

/* Edge-triggered, so that neither of the loop's own descriptors ever has to be read. */
static int adopt(struct dapl_loop *loop, struct dapl_watch *watch, int fd)
{
    if (fd < 0)
        return errno;
    const int error = dapl_watch_add(loop, watch, fd, EPOLLIN | EPOLLET);
    if (error)
        close(fd);
    return error;
}

int dapl_loop_init(struct dapl_loop *loop, pthread_mutex_t *mutex)
{
    *loop = (struct dapl_loop){
        .mutex = mutex, .alarm_time = DAPL_NEVER, .wakeup.ready = woken, .alarm.ready = run_timers};
    dapl_list_init(&loop->tasks);
    loop->epoll_fd = DAPL_TRY(-1, epoll_create1, EPOLL_CLOEXEC);
    if (loop->epoll_fd < 0)
        return errno;

    int error = adopt(loop, &loop->wakeup, DAPL_TRY(-1, eventfd, 0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!error)
        error = adopt(loop, &loop->alarm,
                      DAPL_TRY(-1, timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    if (error)
        dapl_loop_destroy(loop);
    return error;
}

int dapl_loop_start(struct dapl_loop *loop)
{
    /* The thread inherits the mask, so the program's signals are never delivered to it. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    loop->running = true;
    const int error = DAPL_TRY(EAGAIN, pthread_create, &loop->thread, NULL, run, loop);
    if (error)
        loop->running = false;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    while (!error && !loop->thread_id)
        dapl_futex_wait(&loop->thread_id, 0, DAPL_NEVER);
    return error;
}

void dapl_loop_stop(struct dapl_loop *loop)
{
    dapl_loop_lock(loop);
    const bool was_running = loop->running;
    loop->running = false;
    dapl_loop_unlock(loop);
    if (was_running) {
        dapl_eventfd_set(loop->wakeup.fd);
        pthread_join(loop->thread, NULL);
    }
}

void dapl_loop_destroy(struct dapl_loop *loop)
{
    if (loop->wakeup.id)
        close(loop->wakeup.fd);
    if (loop->alarm.id)
        close(loop->alarm.fd);
    close(loop->epoll_fd);
    dapl_map_clear(&loop->watches);
}
