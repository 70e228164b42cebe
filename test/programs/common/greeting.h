/*
 * What our programs put in the private data of a connect and of a reject, so that each knows the
 * other from upstream's programs and from strangers. It keeps no state.
 */
#ifndef COMMON_GREETING_H
#define COMMON_GREETING_H

#include "test/programs/common/link.h"

enum purpose {
    PURPOSE_CONTROL,
    PURPOSE_DATA,
    /* Asks who is there. Our servers always refuse it, and upstream's dapltest accepts anything. */
    PURPOSE_PROBE,
    PURPOSE_UNKNOWN, /* the caller is not one of ours */
};

struct caller {
    DAT_CR_HANDLE request;
    DAT_CONN_QUAL port;
    enum purpose purpose;
    const uint8_t *data; /* valid until the request is answered */
    size_t size;
};

struct caller caller_await(DAT_EVD_HANDLE requests, bool patient);
/* One of ours is told to try again. Any other is told that it is a stranger here, with a note. */
void caller_refuse(const struct caller *caller);
void callers_refuse_all(DAT_EVD_HANDLE requests);
/* Answers a probe with the port on which the caller will be served, or with 0 for "later". */
void caller_redirect(const struct caller *caller, uint32_t port);

struct answer {
    enum {
        ANSWER_ACCEPTED,
        ANSWER_NONE,
        ANSWER_BUSY,
        ANSWER_REDIRECTED,
        ANSWER_STRANGER,
    } kind;
    uint32_t port; /* of a redirection */
    bool timed_out;
    const char *outcome; /* the event's name */
};

/* These two begin a connect. */
void dial(DAT_EP_HANDLE ep, const struct sockaddr *address, DAT_CONN_QUAL port, DAT_QOS qos,
          enum purpose purpose);
void dial_with(DAT_EP_HANDLE ep, const struct sockaddr *address, DAT_CONN_QUAL port, DAT_QOS qos,
               const void *data, size_t size);
struct answer answer_await(DAT_EVD_HANDLE connection);

#endif
