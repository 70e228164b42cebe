/*
 * Event dispatchers. Completions wait in the transport's queue until they are asked for; every
 * other event, and any completion that was reaped early, waits in a ring that grows. The ring is
 * always the older of the two. The EVD's own lock guards both.
 */
#ifndef DAPL_EVD_H
#define DAPL_EVD_H

#include "dapl/transport.h"

struct dapl_evd {
    struct dapl_object object;
    struct dapl_cq *cq; /* the transport's own; NULL unless it takes completions */
    uint32_t count;     /* in the ring */
    uint64_t polled, missed, popped, found_empty; /* how each dequeue ended */

    DAT_EVENT *ring; /* here, evd_handle is the EP that holds an SRQ's buffer, or NULL */
    uint32_t capacity, first;
    uint32_t length; /* as the consumer sees it */
    DAT_EVD_FLAGS flags;
    bool enabled, waitable, discards;
    bool overflowed, cq_failed, destroyed;

    /* The one thread in dat_evd_wait. It sleeps on the futex, or, given a CQ, in poll. */
    enum { DAPL_NO_WAITER, DAPL_WAITER_AWAKE, DAPL_WAITER_ON_FUTEX, DAPL_WAITER_IN_POLL } waiter;
    uint32_t threshold;
    bool notified; /* an event that may wake it has come since it began */
    bool evicted;  /* made unwaitable since it began */
    atomic_uint wake_futex;
    int wake_fd;
    bool wake_fd_is_set;

    /* Written under both the IA's lock and the EVD's. */
    struct dapl_cno *cno;
    int users;                      /* EPs and service points */
    int streams, solicited_streams; /* queues that complete here; those that wake only on request */
    uint64_t depth;                 /* the sum of their depths */
    int watchers; /* reasons, besides a CNO, for the progress thread to reap the CQ */
    bool watched;
    struct dapl_watch watch;

    struct dapl_list trigger_link; /* in the CNO, under its lock */
    struct dapl_task overflow_task;
    uint64_t counters[DCNT_EVD_ALL_COUNTERS];
};

#endif
