#include "dapl/ep/connection/table.h"

/* A cell that is left out is refused or ignored, according to its input. */
struct row {
    unsigned properties;
    struct dapl_ep_step on[DAPL_EP_INPUTS];
};

/* clang-format off */
#define EVENT(name) DAT_CONNECTION_EVENT_##name
#define GO(state, work)          {DAPL_STEP_TAKEN, DAPL_EP_##state, (work), 0}
#define END(event)               {DAPL_STEP_TAKEN, DAPL_EP_FLUSHING, DAPL_DO_FLUSH, EVENT(event)}
#define END_SOON(state, event, work) \
    {DAPL_STEP_TAKEN, DAPL_EP_##state, DAPL_DO_START_ACK_TIMER | (work), EVENT(event)}
#define END_AS_DECIDED           GO(FLUSHING, DAPL_DO_FLUSH)

/* Inputs that most states treat alike. The variable arguments are the step. */
#define ON_ABANDON(...)    [DAPL_ON_ABRUPT_CLOSE] = __VA_ARGS__, [DAPL_ON_FREE] = __VA_ARGS__
#define ON_PEER_LOST(...)  [DAPL_ON_REFUSED] = __VA_ARGS__, [DAPL_ON_UNREACHABLE] = __VA_ARGS__
#define ON_LINK_LOST(...)  [DAPL_ON_PORT_LOST] = __VA_ARGS__, [DAPL_ON_DEVICE_LOST] = __VA_ARGS__
#define ON_PEER_END(...)   [DAPL_ON_PEER_CLOSE] = __VA_ARGS__, [DAPL_ON_PEER_ABORT] = __VA_ARGS__
#define ON_FAULT(...)      [DAPL_ON_DTO_FAILED] = __VA_ARGS__, [DAPL_ON_WATERMARK] = __VA_ARGS__, \
                           [DAPL_ON_DTO_UNANSWERED] = __VA_ARGS__

#define IDLE    (DAPL_EP_NOT_ESTABLISHED | DAPL_EP_MAY_MODIFY)
#define LIVE    (DAPL_EP_HAS_CONNECTION | DAPL_EP_MAY_RECEIVE)

/* The consumer need not wait for the device's flush: using the endpoint ends it. */
#define FLUSHING_ROW {DAPL_EP_HAS_CONNECTION | DAPL_EP_AWAITS_FLUSH, { \
    [DAPL_ON_GRACEFUL_CLOSE]  = GO(FLUSHING, 0), \
    ON_ABANDON(                 GO(FLUSHING, 0)), \
    [DAPL_ON_USE]             = GO(DISCONNECTED, DAPL_DO_FINISH), \
    [DAPL_ON_FLUSH_DONE]      = GO(DISCONNECTED, DAPL_DO_FINISH), \
    [DAPL_ON_TIMEOUT]         = GO(DISCONNECTED, DAPL_DO_FINISH)}}
#define DISCONNECTED_ROW {DAPL_EP_FLUSHES_POSTS, { \
    [DAPL_ON_GRACEFUL_CLOSE]  = GO(DISCONNECTED, 0), \
    ON_ABANDON(                 GO(DISCONNECTED, 0)), \
    [DAPL_ON_RESET]           = GO(UNCONNECTED, 0)}}
/* The cause is decided. Only a request that the peer refused says more. */
#define LAST_ACK_CELLS \
    [DAPL_ON_GRACEFUL_CLOSE]  = GO(CLOSING_LAST_ACK, DAPL_DO_KEEP_TIMER), \
    ON_ABANDON(                 END_AS_DECIDED), \
    ON_LINK_LOST(               END_AS_DECIDED), \
    [DAPL_ON_WATERMARK]       = END_AS_DECIDED, \
    [DAPL_ON_DTO_FAILED]      = END(BROKEN), \
    [DAPL_ON_DTO_UNANSWERED]  = END_AS_DECIDED, \
    [DAPL_ON_REQUESTS_DONE]   = END_AS_DECIDED, \
    [DAPL_ON_REQUESTS_FAILED] = END_AS_DECIDED, \
    [DAPL_ON_TIMEOUT]         = END_AS_DECIDED

static const struct row connected[DAPL_EP_STATES] = {
    [DAPL_EP_UNCONNECTED] = {IDLE | DAPL_EP_MAY_CHANGE_PZ, {
        [DAPL_ON_CONNECT]         = GO(CONNECTING, DAPL_DO_START_CONNECT_TIMER | DAPL_DO_POST_RECEIVES),
        [DAPL_ON_RESERVE]         = GO(RESERVED, 0),
        [DAPL_ON_ACCEPT]          = GO(ACCEPTING, DAPL_DO_POST_RECEIVES),
        [DAPL_ON_RESET]           = GO(UNCONNECTED, 0),
        [DAPL_ON_FREE]            = GO(UNCONNECTED, 0),
        [DAPL_ON_REQUEST]         = GO(TENTATIVE, 0),
    }},
    [DAPL_EP_RESERVED] = {IDLE, {
        [DAPL_ON_REQUEST]         = GO(PASSIVE, 0),
        [DAPL_ON_UNRESERVE]       = GO(UNCONNECTED, 0),
    }},
    [DAPL_EP_PASSIVE] = {IDLE, {
        [DAPL_ON_ACCEPT]          = GO(ACCEPTING, DAPL_DO_POST_RECEIVES),
        [DAPL_ON_UNRESERVE]       = GO(UNCONNECTED, 0),
    }},
    [DAPL_EP_TENTATIVE] = {IDLE | DAPL_EP_MAY_CHANGE_PZ, {
        [DAPL_ON_ACCEPT]          = GO(ACCEPTING, DAPL_DO_POST_RECEIVES),
        [DAPL_ON_UNRESERVE]       = GO(UNCONNECTED, 0),
    }},
    [DAPL_EP_CONNECTING] = {LIVE | DAPL_EP_NOT_ESTABLISHED, {
        [DAPL_ON_GRACEFUL_CLOSE]  = END(DISCONNECTED),
        ON_ABANDON(                 END(DISCONNECTED)),
        [DAPL_ON_ESTABLISHED]     = GO(CONNECTED, DAPL_DO_POST_ESTABLISHED),
        [DAPL_ON_REJECTED]        = END(PEER_REJECTED),
        [DAPL_ON_REFUSED]         = END(NON_PEER_REJECTED),
        [DAPL_ON_UNREACHABLE]     = END(UNREACHABLE),
        ON_PEER_END(                END(NON_PEER_REJECTED)),
        [DAPL_ON_BROKEN]          = END(NON_PEER_REJECTED),
        ON_LINK_LOST(               END(UNREACHABLE)),
        ON_FAULT(                   END(BROKEN)),
        [DAPL_ON_TIMEOUT]         = END(TIMED_OUT),
    }},
    [DAPL_EP_ACCEPTING] = {LIVE | DAPL_EP_NOT_ESTABLISHED, {
        [DAPL_ON_GRACEFUL_CLOSE]  = END(DISCONNECTED),
        ON_ABANDON(                 END(DISCONNECTED)),
        [DAPL_ON_ESTABLISHED]     = GO(CONNECTED, DAPL_DO_KEEP_TIMER | DAPL_DO_POST_ESTABLISHED),
        [DAPL_ON_DATA]            = GO(CONNECTED, DAPL_DO_KEEP_TIMER | DAPL_DO_CONFIRM | DAPL_DO_POST_ESTABLISHED),
        [DAPL_ON_REJECTED]        = END(ACCEPT_COMPLETION_ERROR),
        ON_PEER_LOST(               END(ACCEPT_COMPLETION_ERROR)),
        ON_PEER_END(                END(ACCEPT_COMPLETION_ERROR)),
        [DAPL_ON_BROKEN]          = END(ACCEPT_COMPLETION_ERROR),
        ON_LINK_LOST(               END(ACCEPT_COMPLETION_ERROR)),
        ON_FAULT(                   END(ACCEPT_COMPLETION_ERROR)),
        [DAPL_ON_DTO_FLUSHED]     = GO(ACCEPTING, DAPL_DO_START_GRACE_TIMER),
        [DAPL_ON_TIMEOUT]         = END(ACCEPT_COMPLETION_ERROR),
    }},
    [DAPL_EP_CONNECTED] = {LIVE | DAPL_EP_MAY_POST, {
        [DAPL_ON_GRACEFUL_CLOSE]  = GO(DRAINING, DAPL_DO_KEEP_TIMER | DAPL_DO_AWAIT_REQUESTS),
        ON_ABANDON(                 END(DISCONNECTED)),
        ON_PEER_END(                END(DISCONNECTED)),
        ON_PEER_LOST(               END(BROKEN)),
        [DAPL_ON_BROKEN]          = END(BROKEN),
        ON_LINK_LOST(               END(BROKEN)),
        ON_FAULT(                   END(BROKEN)),
        [DAPL_ON_DTO_FLUSHED]     = GO(CONNECTED, DAPL_DO_START_GRACE_TIMER),
        [DAPL_ON_TIMEOUT]         = END(BROKEN),
    }},
    [DAPL_EP_DRAINING] = {LIVE | DAPL_EP_AWAITS_REQUESTS, {
        [DAPL_ON_GRACEFUL_CLOSE]  = GO(DRAINING, 0),
        ON_ABANDON(                 END(DISCONNECTED)),
        [DAPL_ON_PEER_CLOSE]      = GO(LINGERING, DAPL_DO_START_CLOSE_TIMER),
        [DAPL_ON_PEER_ABORT]      = END(DISCONNECTED),
        ON_PEER_LOST(               END(BROKEN)),
        [DAPL_ON_BROKEN]          = END(BROKEN),
        ON_LINK_LOST(               END(BROKEN)),
        ON_FAULT(                   END(BROKEN)),
        [DAPL_ON_DTO_FLUSHED]     = GO(DRAINING, DAPL_DO_START_GRACE_TIMER),
        [DAPL_ON_REQUESTS_FAILED] = GO(DRAINING, DAPL_DO_START_GRACE_TIMER),
        [DAPL_ON_REQUESTS_DONE]   = GO(CLOSING, DAPL_DO_START_CLOSE_TIMER | DAPL_DO_DISCONNECT),
        [DAPL_ON_TIMEOUT]         = END(BROKEN),
    }},
    /* Both sides asked to close, so however this ends it is no surprise to either. */
    [DAPL_EP_LINGERING] = {LIVE | DAPL_EP_AWAITS_REQUESTS, {
        [DAPL_ON_GRACEFUL_CLOSE]  = GO(LINGERING, 0),
        ON_ABANDON(                 END(DISCONNECTED)),
        [DAPL_ON_PEER_ABORT]      = END(DISCONNECTED),
        ON_PEER_LOST(               END(DISCONNECTED)),
        [DAPL_ON_BROKEN]          = END(DISCONNECTED),
        ON_LINK_LOST(               END(DISCONNECTED)),
        ON_FAULT(                   END(DISCONNECTED)),
        [DAPL_ON_DTO_FLUSHED]     = END(DISCONNECTED),
        [DAPL_ON_REQUESTS_FAILED] = END(DISCONNECTED),
        [DAPL_ON_REQUESTS_DONE]   = END(DISCONNECTED),
        [DAPL_ON_TIMEOUT]         = END(DISCONNECTED),
    }},
    [DAPL_EP_CLOSING] = {LIVE, {
        [DAPL_ON_GRACEFUL_CLOSE]  = GO(CLOSING, 0),
        ON_ABANDON(                 END(DISCONNECTED)),
        ON_PEER_END(                END(DISCONNECTED)),
        ON_PEER_LOST(               END(DISCONNECTED)),
        [DAPL_ON_CLOSED]          = END(DISCONNECTED),
        [DAPL_ON_BROKEN]          = END(BROKEN),
        ON_LINK_LOST(               END(BROKEN)),
        ON_FAULT(                   END(BROKEN)),
        [DAPL_ON_TIMEOUT]         = END(DISCONNECTED),
    }},
    /* The consumer knows nothing yet, so it may go on posting. */
    [DAPL_EP_LAST_ACK]         = {LIVE | DAPL_EP_AWAITS_REQUESTS | DAPL_EP_MAY_POST, {LAST_ACK_CELLS}},
    [DAPL_EP_CLOSING_LAST_ACK] = {LIVE | DAPL_EP_AWAITS_REQUESTS, {LAST_ACK_CELLS}},
    [DAPL_EP_FLUSHING]         = FLUSHING_ROW,
    [DAPL_EP_DISCONNECTED]     = DISCONNECTED_ROW,
};

/* Where a fabric differs: cells that replace those above. */
static const struct {
    enum dapl_ep_trait trait;
    enum dapl_ep_state state;
    struct dapl_ep_step on[DAPL_EP_INPUTS];
} differences[] = {
    /* Ending at once would flush a send that the peer has read, or hide why a request failed. */
    {DAPL_TRAIT_END_OVERTAKES_ACKS, DAPL_EP_CONNECTED, {
        ON_PEER_END(                END_SOON(LAST_ACK, DISCONNECTED, DAPL_DO_AWAIT_REQUESTS)),
        ON_PEER_LOST(               END_SOON(LAST_ACK, BROKEN, DAPL_DO_AWAIT_REQUESTS)),
        [DAPL_ON_BROKEN]          = END_SOON(LAST_ACK, BROKEN, DAPL_DO_AWAIT_REQUESTS),
    }},
    {DAPL_TRAIT_END_OVERTAKES_ACKS, DAPL_EP_DRAINING, {
        [DAPL_ON_PEER_ABORT]      = END_SOON(CLOSING_LAST_ACK, DISCONNECTED, 0),
        ON_PEER_LOST(               END_SOON(CLOSING_LAST_ACK, BROKEN, 0)),
        [DAPL_ON_BROKEN]          = END_SOON(CLOSING_LAST_ACK, BROKEN, 0),
    }},
    {DAPL_TRAIT_END_OVERTAKES_ACKS, DAPL_EP_LINGERING, {
        [DAPL_ON_PEER_ABORT]      = GO(LINGERING, DAPL_DO_START_ACK_TIMER),
        ON_PEER_LOST(               GO(LINGERING, DAPL_DO_START_ACK_TIMER)),
        [DAPL_ON_BROKEN]          = GO(LINGERING, DAPL_DO_START_ACK_TIMER),
    }},
    /* A peer that has closed can receive no more. */
    {DAPL_TRAIT_NO_HALF_CLOSE, DAPL_EP_DRAINING, {
        [DAPL_ON_PEER_CLOSE]      = END(DISCONNECTED),
    }},
    /* Requests that have completed may still be on their way. */
    {DAPL_TRAIT_LOCAL_COMPLETIONS, DAPL_EP_CONNECTED, {
        [DAPL_ON_GRACEFUL_CLOSE]  = GO(DRAINING, DAPL_DO_KEEP_TIMER | DAPL_DO_AWAIT_ARRIVAL),
    }},
};

/* Its QP is at work from the start, and connecting only resolves an address. Only a fault ends it. */
#define DATAGRAM_CELLS(state) \
    [DAPL_ON_CONNECT]         = GO(state, 0), \
    [DAPL_ON_ACCEPT]          = GO(state, 0), \
    [DAPL_ON_GRACEFUL_CLOSE]  = GO(state, 0), \
    [DAPL_ON_ABRUPT_CLOSE]    = GO(state, 0), \
    [DAPL_ON_FREE]            = END(DISCONNECTED), \
    [DAPL_ON_ESTABLISHED]     = GO(CONNECTED, 0), \
    [DAPL_ON_DEVICE_LOST]     = END(BROKEN), \
    ON_FAULT(                   END(BROKEN)), \
    [DAPL_ON_DTO_FLUSHED]     = END(BROKEN)

static const struct row datagram[DAPL_EP_STATES] = {
    [DAPL_EP_UNCONNECTED] = {LIVE | DAPL_EP_MAY_POST | DAPL_EP_MAY_MODIFY | DAPL_EP_MAY_CHANGE_PZ, {
        DATAGRAM_CELLS(UNCONNECTED),
        [DAPL_ON_RESET]           = GO(UNCONNECTED, 0),
    }},
    [DAPL_EP_CONNECTED]    = {LIVE | DAPL_EP_MAY_POST, {DATAGRAM_CELLS(CONNECTED)}},
    [DAPL_EP_FLUSHING]     = FLUSHING_ROW,
    [DAPL_EP_DISCONNECTED] = DISCONNECTED_ROW,
};
/* clang-format on */

static const struct row *row_of(unsigned traits, enum dapl_ep_state state)
{
    return traits & DAPL_TRAIT_DATAGRAM ? &datagram[state] : &connected[state];
}

struct dapl_ep_step dapl_ep_next(unsigned traits, enum dapl_ep_state state,
                                 enum dapl_ep_input input)
{
    struct dapl_ep_step step = row_of(traits, state)->on[input];
    for (size_t i = 0; i < DAPL_COUNT_OF(differences) && !(traits & DAPL_TRAIT_DATAGRAM); i++)
        if ((traits & differences[i].trait) && state == differences[i].state &&
            differences[i].on[input].verdict == DAPL_STEP_TAKEN)
            step = differences[i].on[input];
    if (step.verdict == DAPL_STEP_TAKEN)
        return step;
    return (struct dapl_ep_step){
        .verdict = input <= DAPL_ON_FREE ? DAPL_STEP_REFUSED : DAPL_STEP_IGNORED, .next = state};
}

unsigned dapl_ep_properties(unsigned traits, enum dapl_ep_state state)
{
    return row_of(traits, state)->properties;
}

enum dapl_ep_input dapl_ep_input_of(enum dapl_cm_event event)
{
    static const enum dapl_ep_input inputs[] = {
        [DAPL_CM_ESTABLISHED] = DAPL_ON_ESTABLISHED, [DAPL_CM_REJECTED] = DAPL_ON_REJECTED,
        [DAPL_CM_REFUSED] = DAPL_ON_REFUSED,         [DAPL_CM_UNREACHABLE] = DAPL_ON_UNREACHABLE,
        [DAPL_CM_PEER_CLOSE] = DAPL_ON_PEER_CLOSE,   [DAPL_CM_PEER_ABORT] = DAPL_ON_PEER_ABORT,
        [DAPL_CM_CLOSED] = DAPL_ON_CLOSED,           [DAPL_CM_BROKEN] = DAPL_ON_BROKEN,
    };
    return inputs[event];
}

#define STATE(ours, theirs, subtype)                                                               \
    [DAPL_EP_##ours] = {#ours, DAT_EP_STATE_##theirs, DAPL_BAD_STATE(EP_##subtype)}

static const struct {
    const char *name;
    DAT_EP_STATE shown;
    DAT_RETURN error;
} states[DAPL_EP_STATES] = {
    STATE(UNCONNECTED, UNCONNECTED, UNCONNECTED),
    STATE(RESERVED, RESERVED, RESERVED),
    STATE(PASSIVE, PASSIVE_CONNECTION_PENDING, PASSCONNPENDING),
    STATE(TENTATIVE, TENTATIVE_CONNECTION_PENDING, TENTCONNPENDING),
    STATE(CONNECTING, ACTIVE_CONNECTION_PENDING, ACTCONNPENDING),
    STATE(ACCEPTING, COMPLETION_PENDING, COMPLPENDING),
    STATE(CONNECTED, CONNECTED, CONNECTED),
    STATE(DRAINING, DISCONNECT_PENDING, DISCPENDING),
    STATE(LINGERING, DISCONNECT_PENDING, DISCPENDING),
    STATE(CLOSING, DISCONNECT_PENDING, DISCPENDING),
    STATE(LAST_ACK, CONNECTED, CONNECTED),
    STATE(CLOSING_LAST_ACK, DISCONNECT_PENDING, DISCPENDING),
    STATE(FLUSHING, DISCONNECTED, DISCONNECTED),
    STATE(DISCONNECTED, DISCONNECTED, DISCONNECTED),
};

DAT_EP_STATE dapl_ep_public_state(enum dapl_ep_state state)
{
    return states[state].shown;
}

DAT_RETURN dapl_ep_state_error(enum dapl_ep_state state)
{
    return states[state].error;
}

const char *dapl_ep_state_name(enum dapl_ep_state state)
{
    return states[state].name;
}

const char *dapl_ep_input_name(enum dapl_ep_input input)
{
    static const char *const names[DAPL_EP_INPUTS] = {
        [DAPL_ON_CONNECT] = "connect",
        [DAPL_ON_RESERVE] = "RSP created",
        [DAPL_ON_ACCEPT] = "accept",
        [DAPL_ON_GRACEFUL_CLOSE] = "local graceful close",
        [DAPL_ON_ABRUPT_CLOSE] = "local abrupt close",
        [DAPL_ON_RESET] = "reset",
        [DAPL_ON_FREE] = "free",
        [DAPL_ON_USE] = "consumer moved on",
        [DAPL_ON_REQUEST] = "request arrived",
        [DAPL_ON_UNRESERVE] = "RSP freed or request rejected",
        [DAPL_ON_ESTABLISHED] = "established",
        [DAPL_ON_REJECTED] = "peer rejected",
        [DAPL_ON_REFUSED] = "refused",
        [DAPL_ON_UNREACHABLE] = "unreachable",
        [DAPL_ON_PEER_CLOSE] = "peer closed",
        [DAPL_ON_PEER_ABORT] = "peer closed abruptly",
        [DAPL_ON_CLOSED] = "peer answered",
        [DAPL_ON_BROKEN] = "peer or path failed",
        [DAPL_ON_PORT_LOST] = "port lost",
        [DAPL_ON_DEVICE_LOST] = "adapter lost",
        [DAPL_ON_DATA] = "data arrived",
        [DAPL_ON_WATERMARK] = "hard watermark passed",
        [DAPL_ON_DTO_FAILED] = "operation failed",
        [DAPL_ON_DTO_UNANSWERED] = "request unanswered",
        [DAPL_ON_DTO_FLUSHED] = "operation flushed",
        [DAPL_ON_REQUESTS_DONE] = "requests done",
        [DAPL_ON_REQUESTS_FAILED] = "requests failed",
        [DAPL_ON_FLUSH_DONE] = "flush done",
        [DAPL_ON_TIMEOUT] = "timeout",
    };
    return names[input];
}

const char *dapl_ep_cause_name(DAT_EVENT_NUMBER cause)
{
    static const char *const names[] = {
        "ESTABLISHED",  "PEER_REJECTED", "NON_PEER_REJECTED", "ACCEPT_COMPLETION_ERROR",
        "DISCONNECTED", "BROKEN",        "TIMED_OUT",         "UNREACHABLE",
    };
    const size_t index = (size_t)cause - DAT_CONNECTION_EVENT_ESTABLISHED;
    return index < DAPL_COUNT_OF(names) ? names[index] : "";
}
