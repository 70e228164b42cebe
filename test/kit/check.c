#define KIT_SOURCE
#include "test/kit/check.h"

#include <inttypes.h>

_Thread_local struct position position = {__FILE__, 0};

void position_set(const char *file, int line)
{
    position = (struct position){file, line};
}

const char *return_name(DAT_RETURN result)
{
    const char *type = "an unknown code";
    dat_strerror(result, &type, NULL);
    return type;
}

void check_return(const char *call, DAT_RETURN got, DAT_RETURN_TYPE wanted)
{
    if (DAT_GET_TYPE(got) != wanted)
        test_fail("%s gave %s (%#x), not %s", call, return_name(got), got, return_name(wanted));

    /* Programs compare these three with ==. */
    bool bare = wanted == DAT_SUCCESS || wanted == DAT_QUEUE_EMPTY || wanted == DAT_TIMEOUT_EXPIRED;
    if (bare ? got != wanted : !(got & DAT_CLASS_ERROR))
        test_fail("%s gave %s with the wrong class or subtype (%#x)", call, return_name(got), got);
}

void check_refused(const char *call, DAT_RETURN got)
{
    if (!(got & DAT_CLASS_ERROR) || DAT_GET_TYPE(got) == DAT_INTERNAL_ERROR)
        test_fail("%s gave %s (%#x), not a refusal", call, return_name(got), got);
}

void check_equal(const char *what, uint64_t got, uint64_t wanted)
{
    if (got != wanted)
        test_fail("%s is %" PRId64 " (%#" PRIx64 "), not %" PRId64 " (%#" PRIx64 ")", what, got,
                  got, wanted, wanted);
}

const char *event_name(DAT_EVENT_NUMBER number)
{
#define NAME(event)                                                                                \
    case event:                                                                                    \
        return #event
    switch ((int)number) {
        NAME(DAT_DTO_COMPLETION_EVENT);
        NAME(DAT_RMR_BIND_COMPLETION_EVENT);
        NAME(DAT_CONNECTION_REQUEST_EVENT);
        NAME(DAT_CONNECTION_EVENT_ESTABLISHED);
        NAME(DAT_CONNECTION_EVENT_PEER_REJECTED);
        NAME(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
        NAME(DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
        NAME(DAT_CONNECTION_EVENT_DISCONNECTED);
        NAME(DAT_CONNECTION_EVENT_BROKEN);
        NAME(DAT_CONNECTION_EVENT_TIMED_OUT);
        NAME(DAT_CONNECTION_EVENT_UNREACHABLE);
        NAME(DAT_ASYNC_ERROR_EVD_OVERFLOW);
        NAME(DAT_ASYNC_ERROR_IA_CATASTROPHIC);
        NAME(DAT_ASYNC_ERROR_EP_BROKEN);
        NAME(DAT_ASYNC_ERROR_TIMED_OUT);
        NAME(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR);
        NAME(DAT_SOFTWARE_EVENT);
        NAME(DAT_IB_DTO_EVENT);
        NAME(DAT_IB_UD_CONNECTION_REQUEST_EVENT);
        NAME(DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
        NAME(DAT_IB_UD_CONNECTION_REJECT_EVENT);
        NAME(DAT_IB_UD_CONNECTION_ERROR_EVENT);
    }
    return "an unknown event";
}
