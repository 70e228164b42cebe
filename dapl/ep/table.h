/*
 * The endpoint state machine: a pure function from a state and an input to the next state, the
 * actions to take and the event to post. ep_state.c applies it, for every provider.
 */
#ifndef DAPL_EP_FSM_H
#define DAPL_EP_FSM_H

#include "dapl/cm.h"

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
    DAPL_EP_FLUSHING,  /* the connection is gone; collecting completions */
    DAPL_EP_DISCONNECTED,
    DAPL_EP_STATES,
};

enum dapl_ep_input {
    /* From the consumer. A state with no use for one of these refuses it. */
    DAPL_ON_CONNECT,
    DAPL_ON_RESERVE,
    DAPL_ON_ACCEPT,
    DAPL_ON_GRACEFUL_CLOSE,
    DAPL_ON_ABRUPT_CLOSE,
    DAPL_ON_RESET,
    /* The rest are ignored by a state with no use for them. From service points: */
    DAPL_ON_REQUEST,
    DAPL_ON_UNRESERVE,
    /* From the connection manager: */
    DAPL_ON_ESTABLISHED,
    DAPL_ON_REJECTED, /* by the peer's consumer */
    DAPL_ON_REFUSED,  /* by anything else */
    DAPL_ON_UNREACHABLE,
    DAPL_ON_PEER_CLOSE, /* the peer has sent all it will, and can still receive */
    DAPL_ON_PEER_ABORT, /* the peer closed, and is known to receive no more */
    DAPL_ON_CLOSED,     /* the peer answered our close */
    DAPL_ON_BROKEN,     /* the peer died or failed, or so did the path */
    /* From the queues and the timer: */
    DAPL_ON_DTO_FAILED,
    DAPL_ON_DTO_FLUSHED,
    DAPL_ON_REQUESTS_DONE,
    DAPL_ON_FLUSH_DONE,
    DAPL_ON_TIMEOUT,
    /* A datagram EP has learnt a peer's address. */
    DAPL_ON_RESOLVED,
    DAPL_EP_INPUTS,
};

/* Taken in this order. A change of state stops the timer, unless it starts one. */
enum dapl_ep_action {
    DAPL_DO_START_CLOSE_TIMER = 0x1,
    DAPL_DO_START_GRACE_TIMER = 0x2, /* time for the connection manager to explain a flush */
    DAPL_DO_POST_ESTABLISHED = 0x4,
    DAPL_DO_DRAIN = 0x8,       /* feed REQUESTS_DONE when they are */
    DAPL_DO_DISCONNECT = 0x10, /* dapl_cm_disconnect */
    DAPL_DO_FLUSH = 0x20,  /* record the cause, error the QP, dapl_cm_release; feed FLUSH_DONE */
    DAPL_DO_FINISH = 0x40, /* complete what is left, then post the cause */
};

enum dapl_ep_verdict { DAPL_STEP_IGNORED, DAPL_STEP_REFUSED, DAPL_STEP_TAKEN };

struct dapl_ep_step {
    enum dapl_ep_verdict verdict;
    enum dapl_ep_state next;
    unsigned actions;
    DAT_EVENT_NUMBER cause; /* with DAPL_DO_FLUSH: the terminal event to come */
};

struct dapl_ep_step dapl_ep_next(enum dapl_ep_state state, enum dapl_ep_input input);

enum dapl_ep_input dapl_ep_input_of(enum dapl_cm_event event);

DAT_EP_STATE dapl_ep_public_state(enum dapl_ep_state state);
/* The DAT_INVALID_STATE result that names this state. */
DAT_RETURN dapl_ep_state_error(enum dapl_ep_state state);
const char *dapl_ep_state_name(enum dapl_ep_state state);
const char *dapl_ep_input_name(enum dapl_ep_input input);
const char *dapl_ep_cause_name(DAT_EVENT_NUMBER cause);

#endif
