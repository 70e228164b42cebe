/*
 * Posted operations. The core keeps a shadow of each one, so that it can complete them all
 * whatever the device does. A transport is handed the shadow with the post, and hands it back from
 * dapl_tp_cq_poll, through dapl_dto_succeed or dapl_dto_complete.
 */
#ifndef DAPL_DTO_H
#define DAPL_DTO_H

#include <string.h>

#include "dapl/base/object.h"

/* The first four have the values of DAT_DTOS. */
enum dapl_op {
    DAPL_OP_SEND = DAT_DTO_SEND,
    DAPL_OP_WRITE = DAT_DTO_RDMA_WRITE,
    DAPL_OP_READ = DAT_DTO_RDMA_READ,
    DAPL_OP_RECEIVE = DAT_DTO_RECEIVE,
    DAPL_OP_SEND_INVALIDATE,
    DAPL_OP_WRITE_IMMEDIATE,
    DAPL_OP_FETCH_ADD,
    DAPL_OP_COMPARE_SWAP,
    DAPL_OP_SEND_DATAGRAM,
    DAPL_OP_BIND,
    /*
     * A request of the core's own, with no bytes, which the peer's consumer never sees. Its success
     * shows that every earlier request has arrived, even where completions are local.
     */
    DAPL_OP_MARKER,
};

#define DAPL_COMPLETION_FLAGS                                                                      \
    (DAT_COMPLETION_SUPPRESS_FLAG | DAT_COMPLETION_SOLICITED_WAIT_FLAG |                           \
     DAT_COMPLETION_UNSIGNALLED_FLAG | DAT_COMPLETION_BARRIER_FENCE_FLAG |                         \
     DAT_COMPLETION_EVD_THRESHOLD_FLAG | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG)

/* A DTO with none of these completes on the short path. */
enum dapl_dto_flags {
    DAPL_DTO_SUPPRESSED = DAT_COMPLETION_SUPPRESS_FLAG, /* no event on success */
    DAPL_DTO_QUIET = DAT_COMPLETION_UNSIGNALLED_FLAG,   /* its event wakes nobody */
    DAPL_DTO_UNREPORTED = 0x100, /* the transport says nothing of it unless it fails */
    DAPL_DTO_MARKER = 0x200,     /* the core's own: never an event */
    DAPL_DTO_LAST = 0x400,       /* a closing EP waits for it */
    DAPL_DTO_SHARED = 0x800,     /* an SRQ's buffer */
    DAPL_DTO_EXTENDED = 0x1000,  /* its event is not a plain DTO completion */
    DAPL_DTO_FIRST = 0x2000,     /* a connection's first receive, which may beat ESTABLISHED */
    DAPL_DTO_SPLIT = 0x4000,     /* the transport sets it, on what it posts in several parts */
};

/* It begins like the event data of a plain success, so that completing it is one copy. */
struct dapl_dto {
    struct dapl_ep *ep; /* NULL for an SRQ's buffer */
    DAT_DTO_COOKIE cookie;
    uint32_t success; /* always DAT_DTO_SUCCESS */
    uint32_t length;  /* of all its segments */
    uint32_t op;      /* enum dapl_op */
    uint32_t flags;   /* enum dapl_dto_flags; the core's, under the EVD's lock once posted */
    union {
        struct dapl_rmr *rmr;       /* of a bind */
        struct dapl_dto *next_free; /* in an SRQ */
    };
    uint64_t end;   /* its place in the queue, plus one */
    uint32_t index; /* in its queue or SRQ, and constant: for a transport's parallel arrays */
    uint16_t parts_left, parts_status; /* the transport's own, with DAPL_DTO_SPLIT */
    struct dapl_queue *queue;          /* NULL for an SRQ's buffer */
};

#define DAPL_DTO_MIRRORS(ours, theirs)                                                             \
    (offsetof(struct dapl_dto, ours) == offsetof(DAT_DTO_COMPLETION_EVENT_DATA, theirs))
_Static_assert(DAPL_DTO_MIRRORS(ep, ep_handle) && DAPL_DTO_MIRRORS(cookie, user_cookie) &&
                   DAPL_DTO_MIRRORS(success, status) &&
                   DAPL_DTO_MIRRORS(length, transfered_length) && DAPL_DTO_MIRRORS(op, operation) &&
                   DAPL_DTO_MIRRORS(flags, rmr_context),
               "a shadow is copied to its event");

/* One marker to probe the peer, and one to learn that a queue is done. */
enum { DAPL_MARKER_SLOTS = 2 };

/* A ring of shadows. The EP's lock guards the posting end, and the EVD's the completing end. */
struct dapl_queue {
    struct dapl_dto *slots;
    uint64_t mask;         /* the number of slots, a power of two, minus one */
    uint64_t limit;        /* how many may be outstanding; 0 sends every post down the long path */
    uint64_t room_end;     /* head + limit when the poster last looked, or 0 */
    uint64_t tail;         /* how many were ever posted */
    _Atomic uint64_t head; /* how many have completed; released here, acquired by the poster */
    uint64_t arrivals, arrived_bytes; /* of plain receives, for the EP's counters */
};

/* The arguments of a request. It lives on the caller's stack, as does the segment list. */
struct dapl_request {
    enum dapl_op op;
    DAT_COMPLETION_FLAGS flags; /* the transport honours SOLICITED_WAIT and BARRIER_FENCE */
    int segment_count;
    const DAT_LMR_TRIPLET *segments; /* unchecked; those of length 0 are to be ignored */
    bool has_empty_segments;
    DAT_VADDR remote_address;
    DAT_RMR_CONTEXT remote_key; /* of the target, or the one to invalidate */
    uint32_t immediate;
    uint64_t operand, swap; /* what to add or compare with; what to store */
    struct dapl_ah *ah;
    uint32_t remote_qpn;
    /* Or NULL. A transport that finds its QP here after a call need not keep it in a register. */
    const struct dapl_ep_view *ep;
};

enum dapl_arrival { DAPL_ARRIVED_PLAIN, DAPL_ARRIVED_IMMEDIATE, DAPL_ARRIVED_INVALIDATING };

/* How an operation ended. All but the status concern receives alone. */
struct dapl_outcome {
    DAT_DTO_COMPLETION_STATUS status;
    uint32_t length; /* on a datagram EP this counts the 40 bytes before the payload */
    enum dapl_arrival arrival;
    uint32_t value;                   /* the immediate data, or the key that was invalidated */
    const struct dapl_ep_view *taker; /* the EP that took an SRQ's buffer */
};

/* What a completion, or a poll, produced. */
enum dapl_yield {
    DAPL_YIELD_NOTHING,
    DAPL_YIELD_EVENT,
    DAPL_YIELD_QUIET_EVENT,   /* it wakes nobody */
    DAPL_YIELD_SHARED_BUFFER, /* an event that counts against its SRQ until it is dequeued */
};

DAPL_INLINE uint64_t dapl_queue_outstanding(const struct dapl_queue *queue)
{
    const uint64_t head = atomic_load_explicit(&queue->head, memory_order_acquire);
    return queue->tail - head;
}

/* A device orders a post before its completion, which ThreadSanitizer has to be told. */
#if DAPL_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#define dapl_dto_hand_over(dto) __tsan_release(dto)
#define dapl_dto_take_back(dto) __tsan_acquire(dto)
#else
#define dapl_dto_hand_over(dto) ((void)0)
#define dapl_dto_take_back(dto) ((void)0)
#endif

/* Fills the next slot. It counts as posted once queue->tail is set to its end. */
DAPL_INLINE struct dapl_dto *dapl_queue_stage_at(struct dapl_queue *queue, uint64_t tail,
                                                 enum dapl_op op, DAT_DTO_COOKIE cookie,
                                                 uint32_t length, uint32_t flags)
{
    struct dapl_dto *dto = &queue->slots[tail & queue->mask];
    dto->cookie = cookie;
    dto->end = tail + 1;
    dto->length = length;
    dto->op = op;
    dto->flags = flags;
    dapl_dto_hand_over(dto);
    return dto;
}

DAPL_INLINE struct dapl_dto *dapl_queue_stage(struct dapl_queue *queue, enum dapl_op op,
                                              DAT_DTO_COOKIE cookie, uint32_t length,
                                              uint32_t flags)
{
    return dapl_queue_stage_at(queue, queue->tail, op, cookie, length, flags);
}

/* The short path: dapl_dto_complete for a plain success, when dto->flags is 0. */
DAPL_INLINE void dapl_dto_succeed(struct dapl_dto *dto, uint32_t received, DAT_EVENT *event)
{
    DAT_DTO_COMPLETION_EVENT_DATA *data = &event->event_data.dto_completion_event_data;
    struct dapl_queue *queue = dto->queue;
    const bool is_receive = dto->op == DAPL_OP_RECEIVE;
    event->event_number = DAT_DTO_COMPLETION_EVENT;
    memcpy(data, dto, sizeof(*data));
    if (is_receive) {
        data->transfered_length = received;
        queue->arrivals++;
        queue->arrived_bytes += received;
    }
    atomic_store_explicit(&queue->head, dto->end, memory_order_release);
}

#endif
