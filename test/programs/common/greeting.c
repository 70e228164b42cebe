#include "test/programs/common/greeting.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum { PROTOCOL_VERSION = 1 };

struct greeting {
    char program[32];
    char purpose[8];
};

enum { REFUSAL_BUSY = 'b', REFUSAL_REDIRECT = 'r', REFUSAL_STRANGER = 's' };

struct refusal {
    uint8_t reason, unused[3];
    uint32_t port; /* in network order */
};

static struct greeting greeting_for(enum purpose purpose)
{
    static const char *const names[] = {"control", "data", "probe"};
    struct greeting greeting = {0};

    snprintf(greeting.program, sizeof greeting.program, "dapl-ng %s %d", program.name,
             PROTOCOL_VERSION);
    snprintf(greeting.purpose, sizeof greeting.purpose, "%s", names[purpose]);
    return greeting;
}

static struct caller caller_of(const DAT_EVENT *event)
{
    const DAT_CR_ARRIVAL_EVENT_DATA *arrival = &event->event_data.cr_arrival_event_data;
    DAT_CR_PARAM param;

    MUST(dat_cr_query, arrival->cr_handle, DAT_CR_FIELD_ALL, &param);
    struct caller caller = {.request = arrival->cr_handle,
                            .port = arrival->conn_qual,
                            .data = param.private_data,
                            .size = param.private_data_size};
    for (; caller.purpose < PURPOSE_UNKNOWN; caller.purpose++) {
        struct greeting greeting = greeting_for(caller.purpose);

        if (caller.size >= sizeof greeting && memcmp(caller.data, &greeting, sizeof greeting) == 0)
            break;
    }
    return caller;
}

struct caller caller_await(DAT_EVD_HANDLE requests, bool patient)
{
    DAT_EVENT event = await_event(requests, patient, "the client to connect");

    return caller_of(&event);
}

static void reject(const struct caller *caller, struct refusal refusal)
{
    /* The caller may have gone already, which is no failure of ours. */
    dat_cr_reject(caller->request, sizeof refusal, &refusal);
}

void caller_redirect(const struct caller *caller, uint32_t port)
{
    reject(caller, (struct refusal){.reason = REFUSAL_REDIRECT, .port = htonl(port)});
}

static void put_off(const struct caller *caller)
{
    if (caller->purpose == PURPOSE_PROBE)
        caller_redirect(caller, 0);
    else
        reject(caller, (struct refusal){.reason = REFUSAL_BUSY});
}

void caller_refuse(const struct caller *caller)
{
    if (caller->purpose != PURPOSE_UNKNOWN) {
        put_off(caller);
        return;
    }
    note("refused a caller that is another program, or another version");
    reject(caller, (struct refusal){.reason = REFUSAL_STRANGER});
}

void callers_refuse_all(DAT_EVD_HANDLE requests)
{
    DAT_EVENT event;

    while (dat_evd_dequeue(requests, &event) == DAT_SUCCESS) {
        struct caller caller = caller_of(&event);

        put_off(&caller);
    }
}

void dial_with(DAT_EP_HANDLE ep, const struct sockaddr *address, DAT_CONN_QUAL port, DAT_QOS qos,
               const void *data, size_t size)
{
    /* The provider's timer is the shorter, since its event says more than ours. */
    MUST(dat_ep_connect, ep, (DAT_IA_ADDRESS_PTR)address, port,
         program.timeout_s * 1000000 - 100000, size, (DAT_PVOID)data, qos,
         DAT_CONNECT_DEFAULT_FLAG);
}

void dial(DAT_EP_HANDLE ep, const struct sockaddr *address, DAT_CONN_QUAL port, DAT_QOS qos,
          enum purpose purpose)
{
    struct greeting greeting = greeting_for(purpose);

    dial_with(ep, address, port, qos, &greeting, sizeof greeting);
}

struct answer answer_await(DAT_EVD_HANDLE connection)
{
    DAT_EVENT event = await_event(connection, false, "the server's answer");
    const DAT_CONNECTION_EVENT_DATA *data = &event.event_data.connect_event_data;
    struct answer answer = {.kind = ANSWER_NONE, .outcome = event_name(event.event_number)};
    struct refusal refusal = {0};

    answer.timed_out = event.event_number == DAT_CONNECTION_EVENT_TIMED_OUT;
    if (event.event_number == DAT_CONNECTION_EVENT_ESTABLISHED)
        answer.kind = ANSWER_ACCEPTED;
    if (event.event_number != DAT_CONNECTION_EVENT_PEER_REJECTED)
        return answer;
    if (data->private_data_size > 0)
        memcpy(&refusal, data->private_data, MIN(sizeof refusal, (size_t)data->private_data_size));
    answer.port = ntohl(refusal.port);
    answer.kind = refusal.reason == REFUSAL_BUSY       ? ANSWER_BUSY
                  : refusal.reason == REFUSAL_REDIRECT ? ANSWER_REDIRECTED
                                                       : ANSWER_STRANGER;
    return answer;
}
