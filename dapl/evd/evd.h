/*
 * Event dispatchers. Completions wait in the transport's queue until they are asked for; every
 * other event, and any completion that was reaped early, waits in a ring that grows. The ring is
 * always the older of the two. The EVD's own lock guards both.
 */
#ifndef DAPL_EVD_EVD_H
#define DAPL_EVD_EVD_H

#include "dapl/evd/cno.h"
#include "dapl/transport.h"

/*
 * All that an EVD knows of an EP: its counts of SRQ buffers whose completions have yet to be
 * dequeued. An event that is DAPL_YIELD_SHARED_BUFFER points to them with its evd_handle.
 */
struct dapl_buffer_count {
    atomic_int own;
    atomic_int *whole_srq;
};

struct dapl_evd {
    struct dapl_object object;
    struct dapl_cq *cq;                           /* NULL unless it takes completions */
    uint32_t count;                               /* in the ring */
    uint64_t polled, missed, popped, found_empty; /* how each dequeue ended */

    DAT_EVENT *ring;   /* here, evd_handle is a struct dapl_buffer_count, or NULL */
    uint64_t first;    /* how many events have ever left it */
    uint32_t capacity; /* a power of two */
    uint32_t length;   /* as the consumer sees it */
    DAT_EVD_FLAGS flags;
    bool enabled, waitable, discards;
    bool overflowed, destroyed;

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

    struct dapl_trigger trigger;
    struct dapl_task overflow_task;
    uint64_t counters[DCNT_EVD_ALL_COUNTERS];
};

/* The EVD behind a handle, if it belongs to the IA and takes one of these streams. */
static inline struct dapl_evd *dapl_evd_for(const struct dapl_ia *ia, DAT_EVD_HANDLE handle,
                                            DAT_EVD_FLAGS streams)
{
    struct dapl_evd *evd = dapl_object_in(ia, handle, DAPL_KIND_EVD);
    return evd && (evd->flags & streams) ? evd : NULL;
}

/* Dequeue takes its short path when it has nothing to do but poll the transport. */
static inline bool dapl_evd_update_short_path(struct dapl_evd *evd)
{
    const bool open = evd->cq && !evd->count && !evd->waiter && !evd->watchers;
    dapl_lock_set_short_path(&evd->object.lock, open);
    return open;
}

static inline bool dapl_evd_wants_solicited_only(const struct dapl_evd *evd)
{
    return evd->solicited_streams > 0 && evd->solicited_streams == evd->streams && !evd->watchers;
}

#endif
