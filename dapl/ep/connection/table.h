/*
 * The endpoint state machine: a pure function from an endpoint's traits, its state and an input to
 * the next state, the actions to take and the event to post. machine.c applies it, for every
 * provider.
 */
#ifndef DAPL_EP_CONNECTION_TABLE_H
#define DAPL_EP_CONNECTION_TABLE_H

#include "dapl/cm.h"

/* What sets one endpoint's machine apart from another's: its kind, and its fabric. */
enum dapl_ep_trait {
    DAPL_TRAIT_DATAGRAM = 0x1, /* it has a table of its own, and the rest do not matter */
    DAPL_TRAIT_END_OVERTAKES_ACKS = 0x2,
    DAPL_TRAIT_NO_HALF_CLOSE = 0x4,
    DAPL_TRAIT_LOCAL_COMPLETIONS = 0x8,
    DAPL_EP_TRAIT_SETS = 0x10,
};

/* Their order means nothing. */
enum dapl_ep_state {
    DAPL_EP_UNCONNECTED,
    DAPL_EP_RESERVED,
    DAPL_EP_PASSIVE,
    DAPL_EP_TENTATIVE,
    DAPL_EP_CONNECTING,
    DAPL_EP_ACCEPTING,
    DAPL_EP_CONNECTED,
    DAPL_EP_DRAINING,  /* closing gracefully; our requests are finishing */
    DAPL_EP_LINGERING, /* the same, and the peer is waiting for us */
    DAPL_EP_CLOSING,   /* our requests are done; waiting for the peer */
    DAPL_EP_LAST_ACK,  /* the peer has gone, but acknowledgements may still be on their way */
    DAPL_EP_CLOSING_LAST_ACK, /* the same, and the consumer has closed gracefully */
    DAPL_EP_FLUSHING,         /* the connection is gone; collecting completions */
    DAPL_EP_DISCONNECTED,
    DAPL_EP_STATES,
};

enum dapl_ep_property {
    DAPL_EP_MAY_POST = 0x1,        /* requests go to the transport */
    DAPL_EP_MAY_RECEIVE = 0x2,     /* so do receives; otherwise they wait in the core */
    DAPL_EP_FLUSHES_POSTS = 0x4,   /* both are flushed at once */
    DAPL_EP_NOT_ESTABLISHED = 0x8, /* yet: a message may beat that event */
    DAPL_EP_HAS_CONNECTION = 0x10, /* which owes the consumer a terminal event */
    DAPL_EP_AWAITS_REQUESTS = 0x20,
    DAPL_EP_AWAITS_FLUSH = 0x40,
    DAPL_EP_MAY_MODIFY = 0x80,
    DAPL_EP_MAY_CHANGE_PZ = 0x100,
};

enum dapl_ep_input {
    /* From the consumer. A state with no use for one of these refuses it. */
    DAPL_ON_CONNECT,
    DAPL_ON_RESERVE,
    DAPL_ON_ACCEPT,
    DAPL_ON_GRACEFUL_CLOSE,
    DAPL_ON_ABRUPT_CLOSE,
    DAPL_ON_RESET,
    DAPL_ON_FREE,
    /* The rest are ignored by a state with no use for them. */
    DAPL_ON_USE, /* the consumer is about to post, reset or free */
    /* From service points: */
    DAPL_ON_REQUEST,
    DAPL_ON_UNRESERVE,
    /* From the connection manager: */
    DAPL_ON_ESTABLISHED,
    DAPL_ON_REJECTED,
    DAPL_ON_REFUSED,
    DAPL_ON_UNREACHABLE,
    DAPL_ON_PEER_CLOSE,
    DAPL_ON_PEER_ABORT,
    DAPL_ON_CLOSED,
    DAPL_ON_BROKEN,
    /* From the adapter: */
    DAPL_ON_PORT_LOST,
    DAPL_ON_DEVICE_LOST,
    /* From the queues and the timer: */
    DAPL_ON_DATA,
    DAPL_ON_WATERMARK,
    DAPL_ON_DTO_FAILED,
    DAPL_ON_DTO_UNANSWERED,
    DAPL_ON_DTO_FLUSHED,
    DAPL_ON_REQUESTS_DONE,
    DAPL_ON_REQUESTS_FAILED, /* they have all ended, and not all well */
    DAPL_ON_FLUSH_DONE,
    DAPL_ON_TIMEOUT,
    DAPL_EP_INPUTS,
};

/* Taken in this order. A change of state stops the timer, unless it keeps it or starts one. */
enum dapl_ep_action {
    DAPL_DO_KEEP_TIMER = 0x1,
    DAPL_DO_START_CONNECT_TIMER = 0x2,
    DAPL_DO_START_CLOSE_TIMER = 0x4,
    DAPL_DO_START_ACK_TIMER = 0x8,
    DAPL_DO_START_GRACE_TIMER = 0x10, /* time for the connection manager to explain a flush */
    DAPL_DO_POST_RECEIVES = 0x20,     /* those that waited in the core */
    DAPL_DO_CONFIRM = 0x40,           /* dapl_cm_established */
    DAPL_DO_POST_ESTABLISHED = 0x80,
    DAPL_DO_AWAIT_REQUESTS = 0x100,
    DAPL_DO_AWAIT_ARRIVAL = 0x200, /* the same, and the proof that they have arrived */
    DAPL_DO_DISCONNECT = 0x400,    /* dapl_cm_disconnect */
    DAPL_DO_FLUSH = 0x800,         /* put the QP in error, and dapl_cm_release */
    DAPL_DO_FINISH = 0x1000,       /* complete what is left, then post the cause */
};

enum dapl_ep_verdict { DAPL_STEP_IGNORED, DAPL_STEP_REFUSED, DAPL_STEP_TAKEN };

struct dapl_ep_step {
    enum dapl_ep_verdict verdict;
    enum dapl_ep_state next;
    unsigned actions;
    DAT_EVENT_NUMBER cause; /* the terminal event to come; 0 leaves it as it is */
};

struct dapl_ep_step dapl_ep_next(unsigned traits, enum dapl_ep_state state,
                                 enum dapl_ep_input input);
unsigned dapl_ep_properties(unsigned traits, enum dapl_ep_state state);
enum dapl_ep_input dapl_ep_input_of(enum dapl_cm_event event);

DAT_EP_STATE dapl_ep_public_state(enum dapl_ep_state state);
/* The DAT_INVALID_STATE result that names this state. */
DAT_RETURN dapl_ep_state_error(enum dapl_ep_state state);
const char *dapl_ep_state_name(enum dapl_ep_state state);
const char *dapl_ep_input_name(enum dapl_ep_input input);
const char *dapl_ep_cause_name(DAT_EVENT_NUMBER cause);

#endif
