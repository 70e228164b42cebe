#include "dapl/ep/table.h"

#include "dapl/base/object.h"

#define GO(state, work)                                                                            \
    {                                                                                              \
        DAPL_STEP_TAKEN, DAPL_EP_##state, (work), 0                                                \
    }
#define END(event)                                                                                 \
    {                                                                                              \
        DAPL_STEP_TAKEN, DAPL_EP_FLUSHING, DAPL_DO_FLUSH, DAT_CONNECTION_EVENT_##event             \
    }

/* A cell that is left out is refused or ignored, according to its input. */
static const struct dapl_ep_step table[DAPL_EP_STATES][DAPL_EP_INPUTS] =
    {
        /* clang-format off */
    [DAPL_EP_UNCONNECTED] = {
        [DAPL_ON_CONNECT]        = GO(CONNECTING, 0),
        [DAPL_ON_RESERVE]        = GO(RESERVED, 0),
        [DAPL_ON_ACCEPT]         = GO(ACCEPTING, 0),
        [DAPL_ON_RESET]          = GO(UNCONNECTED, 0),
        [DAPL_ON_REQUEST]        = GO(TENTATIVE, 0),
        /* Only a datagram EP's QP is at work in this state. */
        [DAPL_ON_DTO_FAILED]     = END(BROKEN),
        [DAPL_ON_RESOLVED]       = GO(CONNECTED, 0),
    },
    [DAPL_EP_RESERVED] = {
        [DAPL_ON_REQUEST]        = GO(PASSIVE, 0),
        [DAPL_ON_UNRESERVE]      = GO(UNCONNECTED, 0),
    },
    [DAPL_EP_PASSIVE] = {
        [DAPL_ON_ACCEPT]         = GO(ACCEPTING, 0),
        [DAPL_ON_UNRESERVE]      = GO(UNCONNECTED, 0),
    },
    [DAPL_EP_TENTATIVE] = {
        [DAPL_ON_ACCEPT]         = GO(ACCEPTING, 0),
        [DAPL_ON_UNRESERVE]      = GO(UNCONNECTED, 0),
    },
    [DAPL_EP_CONNECTING] = {
        [DAPL_ON_GRACEFUL_CLOSE] = END(DISCONNECTED),
        [DAPL_ON_ABRUPT_CLOSE]   = END(DISCONNECTED),
        [DAPL_ON_ESTABLISHED]    = GO(CONNECTED, DAPL_DO_POST_ESTABLISHED),
        [DAPL_ON_REJECTED]       = END(PEER_REJECTED),
        [DAPL_ON_REFUSED]        = END(NON_PEER_REJECTED),
        [DAPL_ON_UNREACHABLE]    = END(UNREACHABLE),
        [DAPL_ON_PEER_CLOSE]     = END(NON_PEER_REJECTED),
        [DAPL_ON_PEER_ABORT]     = END(NON_PEER_REJECTED),
        [DAPL_ON_BROKEN]         = END(NON_PEER_REJECTED),
        [DAPL_ON_DTO_FAILED]     = END(BROKEN),
        [DAPL_ON_TIMEOUT]        = END(TIMED_OUT),
    },
    [DAPL_EP_ACCEPTING] = {
        [DAPL_ON_GRACEFUL_CLOSE] = END(DISCONNECTED),
        [DAPL_ON_ABRUPT_CLOSE]   = END(DISCONNECTED),
        [DAPL_ON_ESTABLISHED]    = GO(CONNECTED, DAPL_DO_POST_ESTABLISHED),
        [DAPL_ON_REJECTED]       = END(ACCEPT_COMPLETION_ERROR),
        [DAPL_ON_REFUSED]        = END(ACCEPT_COMPLETION_ERROR),
        [DAPL_ON_UNREACHABLE]    = END(ACCEPT_COMPLETION_ERROR),
        [DAPL_ON_PEER_CLOSE]     = END(ACCEPT_COMPLETION_ERROR),
        [DAPL_ON_PEER_ABORT]     = END(ACCEPT_COMPLETION_ERROR),
        [DAPL_ON_BROKEN]         = END(ACCEPT_COMPLETION_ERROR),
        [DAPL_ON_DTO_FAILED]     = END(ACCEPT_COMPLETION_ERROR),
        [DAPL_ON_DTO_FLUSHED]    = GO(ACCEPTING, DAPL_DO_START_GRACE_TIMER),
        [DAPL_ON_TIMEOUT]        = END(ACCEPT_COMPLETION_ERROR),
    },
    [DAPL_EP_CONNECTED] = {
        [DAPL_ON_GRACEFUL_CLOSE] = GO(DRAINING, DAPL_DO_DRAIN),
        [DAPL_ON_ABRUPT_CLOSE]   = END(DISCONNECTED),
        [DAPL_ON_REFUSED]        = END(BROKEN),
        [DAPL_ON_UNREACHABLE]    = END(BROKEN),
        [DAPL_ON_PEER_CLOSE]     = END(DISCONNECTED),
        [DAPL_ON_PEER_ABORT]     = END(DISCONNECTED),
        [DAPL_ON_BROKEN]         = END(BROKEN),
        [DAPL_ON_DTO_FAILED]     = END(BROKEN),
        [DAPL_ON_DTO_FLUSHED]    = GO(CONNECTED, DAPL_DO_START_GRACE_TIMER),
        [DAPL_ON_TIMEOUT]        = END(BROKEN),
    },
    [DAPL_EP_DRAINING] = {
        [DAPL_ON_GRACEFUL_CLOSE] = GO(DRAINING, 0),
        [DAPL_ON_ABRUPT_CLOSE]   = END(DISCONNECTED),
        [DAPL_ON_REFUSED]        = END(BROKEN),
        [DAPL_ON_UNREACHABLE]    = END(BROKEN),
        [DAPL_ON_PEER_CLOSE]     = GO(LINGERING, DAPL_DO_START_CLOSE_TIMER),
        [DAPL_ON_PEER_ABORT]     = END(DISCONNECTED),
        [DAPL_ON_BROKEN]         = END(BROKEN),
        [DAPL_ON_DTO_FAILED]     = END(BROKEN),
        [DAPL_ON_DTO_FLUSHED]    = GO(DRAINING, DAPL_DO_START_GRACE_TIMER),
        [DAPL_ON_REQUESTS_DONE]  = GO(CLOSING, DAPL_DO_START_CLOSE_TIMER | DAPL_DO_DISCONNECT),
        [DAPL_ON_TIMEOUT]        = END(BROKEN),
    },
    /* Both sides asked to close, so however this ends it is no surprise to either. */
    [DAPL_EP_LINGERING] = {
        [DAPL_ON_GRACEFUL_CLOSE] = GO(LINGERING, 0),
        [DAPL_ON_ABRUPT_CLOSE]   = END(DISCONNECTED),
        [DAPL_ON_REFUSED]        = END(DISCONNECTED),
        [DAPL_ON_UNREACHABLE]    = END(DISCONNECTED),
        [DAPL_ON_PEER_ABORT]     = END(DISCONNECTED),
        [DAPL_ON_BROKEN]         = END(DISCONNECTED),
        [DAPL_ON_DTO_FAILED]     = END(DISCONNECTED),
        [DAPL_ON_DTO_FLUSHED]    = END(DISCONNECTED),
        [DAPL_ON_REQUESTS_DONE]  = END(DISCONNECTED),
        [DAPL_ON_TIMEOUT]        = END(DISCONNECTED),
    },
    [DAPL_EP_CLOSING] = {
        [DAPL_ON_GRACEFUL_CLOSE] = GO(CLOSING, 0),
        [DAPL_ON_ABRUPT_CLOSE]   = END(DISCONNECTED),
        [DAPL_ON_REFUSED]        = END(DISCONNECTED),
        [DAPL_ON_UNREACHABLE]    = END(DISCONNECTED),
        [DAPL_ON_PEER_CLOSE]     = END(DISCONNECTED),
        [DAPL_ON_PEER_ABORT]     = END(DISCONNECTED),
        [DAPL_ON_CLOSED]         = END(DISCONNECTED),
        [DAPL_ON_BROKEN]         = END(BROKEN),
        [DAPL_ON_DTO_FAILED]     = END(BROKEN),
        [DAPL_ON_TIMEOUT]        = END(DISCONNECTED),
    },
    [DAPL_EP_FLUSHING] = {
        [DAPL_ON_GRACEFUL_CLOSE] = GO(FLUSHING, 0),
        [DAPL_ON_ABRUPT_CLOSE]   = GO(FLUSHING, 0),
        [DAPL_ON_FLUSH_DONE]     = GO(DISCONNECTED, DAPL_DO_FINISH),
        [DAPL_ON_TIMEOUT]        = GO(DISCONNECTED, DAPL_DO_FINISH),
    },
    [DAPL_EP_DISCONNECTED] = {
        [DAPL_ON_GRACEFUL_CLOSE] = GO(DISCONNECTED, 0),
        [DAPL_ON_ABRUPT_CLOSE]   = GO(DISCONNECTED, 0),
        [DAPL_ON_RESET]          = GO(UNCONNECTED, 0),
    },
        /* clang-format on */
};

struct dapl_ep_step dapl_ep_next(enum dapl_ep_state state, enum dapl_ep_input input)
{
    if (table[state][input].verdict == DAPL_STEP_TAKEN)
        return table[state][input];
    return (struct dapl_ep_step){
        .verdict = input <= DAPL_ON_RESET ? DAPL_STEP_REFUSED : DAPL_STEP_IGNORED, .next = state};
}

enum dapl_ep_input dapl_ep_input_of(enum dapl_cm_event event)
{
    return (enum dapl_ep_input)(DAPL_ON_ESTABLISHED + event);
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
        [DAPL_ON_DTO_FAILED] = "operation failed",
        [DAPL_ON_DTO_FLUSHED] = "operation flushed",
        [DAPL_ON_REQUESTS_DONE] = "requests done",
        [DAPL_ON_FLUSH_DONE] = "flush done",
        [DAPL_ON_TIMEOUT] = "timeout",
        [DAPL_ON_RESOLVED] = "datagram peer resolved",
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
