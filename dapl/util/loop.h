/*
 * The progress thread: descriptors, timers and deferred tasks, on epoll. Every handler runs with
 * the loop's mutex held (it is the IA's lock), and every call here needs it unless it says not.
 * So once a watch, timer or task is removed, its handler never runs and its memory can go.
 * All three are inactive when zeroed, and removing an inactive one does nothing.
 */
#ifndef DAPL_UTIL_LOOP_H
#define DAPL_UTIL_LOOP_H

#include <pthread.h>
#include <stdint.h>
#include <sys/epoll.h>

#include "dapl/util/clock.h"
#include "dapl/util/heap.h"
#include "dapl/util/list.h"
#include "dapl/util/lock.h"
#include "dapl/util/map.h"

struct dapl_watch {
    void (*ready)(struct dapl_watch *watch, uint32_t events);
    uint64_t id; /* never reused, so an event that was fetched for a removed watch finds nothing */
    int fd;
};

struct dapl_timer {
    void (*expired)(struct dapl_timer *timer);
    struct dapl_heap_node node;
};

struct dapl_task {
    void (*run)(struct dapl_task *task);
    struct dapl_list link;
};

struct dapl_loop {
    pthread_mutex_t *mutex;
    atomic_int callers; /* other threads that wait for the mutex */
    pthread_t thread;
    atomic_uint thread_id; /* the kernel's; set once the loop has been started */
    bool running;
    int epoll_fd;
    struct dapl_map watches;
    uint64_t last_id;
    struct dapl_watch wakeup, alarm;
    struct dapl_heap timers;
    uint64_t alarm_time;
    struct dapl_lock task_lock; /* a leaf */
    struct dapl_list tasks;
    atomic_int lent_priority; /* the highest so far; written under task_lock */
    /* The thread's own. */
    bool defers_wakes;
    atomic_uint *sleepers[8];
    size_t sleeper_count;
};

/* These four are called without the mutex. The first two return 0 or an errno value. */
int dapl_loop_init(struct dapl_loop *loop, pthread_mutex_t *mutex);
int dapl_loop_start(struct dapl_loop *loop);
void dapl_loop_stop(struct dapl_loop *loop); /* joins the thread */
void dapl_loop_destroy(struct dapl_loop *loop);

/* Takes the mutex. A busy progress thread lets such a caller in between its tasks. */
void dapl_loop_lock(struct dapl_loop *loop);
void dapl_loop_unlock(struct dapl_loop *loop);

bool dapl_loop_is_current(const struct dapl_loop *loop);

/*
 * Wakes a thread that sleeps on a futex. From any thread, under any lock. A handler's wake-ups wait
 * until it lets go of the mutex, or the sleeper would only run into the locks that the handler
 * holds.
 */
void dapl_loop_wake(struct dapl_loop *loop, atomic_uint *futex);

/*
 * For a thread that waits for the loop's work, under any lock but a leaf. Returns whether the
 * caller runs in real time. The loop's thread then gets at least its priority, if that is
 * permitted.
 */
bool dapl_loop_lend_priority(struct dapl_loop *loop);

/* Set watch->ready first. Returns 0 or an errno value. Remove a watch before closing its fd. */
int dapl_watch_add(struct dapl_loop *loop, struct dapl_watch *watch, int fd, uint32_t events);
/* Needs no mutex, provided that the caller keeps the watch from being removed meanwhile. */
void dapl_watch_change(struct dapl_loop *loop, const struct dapl_watch *watch, uint32_t events);
void dapl_watch_remove(struct dapl_loop *loop, struct dapl_watch *watch);

/* Starts or moves the timer. The deadline is in dapl_now's time; DAPL_NEVER stops it. */
void dapl_timer_start(struct dapl_loop *loop, struct dapl_timer *timer, uint64_t deadline);
void dapl_timer_stop(struct dapl_loop *loop, struct dapl_timer *timer);

/* From any thread, under any lock. A task that is already waiting runs only once. */
void dapl_task_defer(struct dapl_loop *loop, struct dapl_task *task);
void dapl_task_cancel(struct dapl_loop *loop, struct dapl_task *task);

#endif
