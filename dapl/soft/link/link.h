/*
 * A link carries frames, over shared memory or TCP, and knows nothing of what they mean. A
 * connection owns its link and lends it to the QP from the accept until dapl_tp_qp_error. The EP's
 * lock guards it for that long, and the IA's before and after.
 */
#ifndef DAPL_SOFT_LINK_H
#define DAPL_SOFT_LINK_H

#include <sys/epoll.h>

#include "dapl/soft/link/pieces.h"
#include "dapl/soft/link/wire.h"

/* Who at this end will notice what the peer does. On shared memory the peer can read it. */
enum soft_attention {
    SOFT_LISTED = 0x1,        /* any poll of the QP's CQs looks at the link */
    SOFT_POLLED = 0x2,        /* and a thread is polling now, under a lease */
    SOFT_WAKE_FOR_WORK = 0x4, /* wake the progress thread for a frame that has to be carried out */
    SOFT_WAKE_FOR_NEWS = 0x8, /* and for an acknowledgement, room, or a message placed directly */
    SOFT_WAKE = SOFT_WAKE_FOR_WORK | SOFT_WAKE_FOR_NEWS,
};

enum soft_input { SOFT_INPUT_NONE, SOFT_INPUT_FRAME, SOFT_INPUT_END, SOFT_INPUT_GARBAGE };

struct soft_link {
    const struct soft_link_ops *ops;
    int fd; /* its socket, which it does not own */
    unsigned attention;
    bool blocked; /* it holds output for which the socket has no room */
    struct soft_frame goodbye;

    /* The QP's epoll set, what that reports the socket as, and for which events. */
    int epoll_fd;
    void *owner;
    uint32_t events;
};

struct soft_link_ops {
    /* The next frame. All of the last one's payload has been read. */
    enum soft_input (*next)(struct soft_link *link, struct soft_frame *frame);
    /*
     * Stores what has come of the `left` bytes of its payload, the last byte last, or drops it if
     * `to` is NULL. Returns how many, or -1 if the stream has ended.
     */
    int32_t (*read)(struct soft_link *link, const struct soft_pieces *to, uint32_t left);
    /* Queues a frame, and may lower its size. False if there is no room. */
    bool (*put)(struct soft_link *link, struct soft_frame *frame,
                const struct soft_pieces *payload);
    /* Ends a turn: sends what was queued. True if there is room now where there was none. */
    bool (*flush)(struct soft_link *link);
    /* Puts link->attention into effect. False, with errno set, if it cannot. */
    bool (*attend)(struct soft_link *link);

    /* Optional: on return it no longer refers to the consumer's memory. */
    void (*release_memory)(struct soft_link *link);
    /* It has been idle for some time, and may give its buffers back to the system. */
    void (*trim)(struct soft_link *link);
    /* Sends link->goodbye. Returns the socket's events at which to call it again, or 0 if done. */
    uint32_t (*close)(struct soft_link *link);
    void (*destroy)(struct soft_link *link);
};

/* No events take the socket out of the set: each packet then arrives sooner. */
static inline bool soft_link_watch(struct soft_link *link, uint32_t events)
{
    if (events == link->events)
        return true;
    const int change = !events ? EPOLL_CTL_DEL : link->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(link->epoll_fd, change, link->fd,
                  &(struct epoll_event){.events = events, .data.ptr = link->owner}) != 0)
        return false;
    link->events = events;
    return true;
}

#endif
