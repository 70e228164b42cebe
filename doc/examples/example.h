/* What the examples share: they end at the first call that fails, or event that is unexpected. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <dat2/udat.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check(call, #call)

enum { QUEUE_LENGTH = 8, CONNECT_TIMEOUT_US = 10000000 };

static inline void check(DAT_RETURN status, const char *call)
{
    const char *type, *subtype;

    if (status == DAT_SUCCESS)
        return;
    dat_strerror(status, &type, &subtype);
    fprintf(stderr, "%s: %s %s\n", call, type, subtype);
    exit(1);
}

static inline DAT_EVENT_DATA await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER wanted)
{
    DAT_EVENT event;
    DAT_COUNT more;

    CHECK(dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &event, &more));
    if (event.event_number != wanted) {
        fprintf(stderr, "got event %#x, not %#x\n", event.event_number, wanted);
        exit(1);
    }
    return event.event_data;
}

/* Every post completes once: with success, or flushed when the connection ends. */
static inline DAT_DTO_COMPLETION_EVENT_DATA await_completion(DAT_EVD_HANDLE evd)
{
    DAT_DTO_COMPLETION_EVENT_DATA done =
        await(evd, DAT_DTO_COMPLETION_EVENT).dto_completion_event_data;

    if (done.status != DAT_DTO_SUCCESS) {
        fprintf(stderr, "a transfer ended with status %d\n", done.status);
        exit(1);
    }
    return done;
}

#endif
