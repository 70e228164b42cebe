/*
 * An endpoint with its EVDs: posting, and waiting with a time limit. One thread uses it at a time.
 * Both queues complete in order, so a link only counts. What benchmarks call is inline.
 */
#ifndef COMMON_LINK_H
#define COMMON_LINK_H

#include "test/programs/common/adapter.h"

enum transfer { TRANSFER_SEND, TRANSFER_WRITE, TRANSFER_READ, TRANSFER_KINDS };

struct link_shape {
    unsigned requests, receives, segments;
    bool polls;         /* spin on the EVD, where others sleep on it */
    DAT_CNO_HANDLE cno; /* if set, sleep on this */
};

struct link {
    DAT_EP_HANDLE ep;
    DAT_EVD_HANDLE completions, connection;
    DAT_CNO_HANDLE cno;
    bool polls;
    bool patient; /* the peer is busy: wait for as long as the connection lasts */
    uint64_t posted, completed;
    uint64_t posted_receives, received, received_bytes;
    uint64_t empty_polls;
};

/* A request's cookie is its number, from 1. */
enum { RECEIVE_COOKIE = 0 };

DAT_EP_HANDLE endpoint_create(const struct adapter *adapter, const struct link_shape *shape,
                              DAT_EVD_HANDLE completions, DAT_EVD_HANDLE connection);
void link_create(struct link *link, const struct adapter *adapter, const struct link_shape *shape);
void link_free(struct link *link);

const char *event_name(DAT_EVENT_NUMBER number);
/* These wait on an EVD of connection events or requests. */
DAT_EVENT await_event(DAT_EVD_HANDLE evd, bool patient, const char *what);
DAT_EVENT expect_event(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number);

/* For a peer that closes when it has our last message, and may overtake its completion. */
void link_await_close(struct link *link);

/* Wait, with no call that could move data, until the peer has written `value` there. */
void link_spin_on(struct link *link, const uint8_t *byte, uint8_t value);
void link_sleep_on(struct link *link, const uint8_t *byte, uint8_t value);
/* The same, polling the EVD meanwhile. */
void link_poll_on(struct link *link, const uint8_t *byte, uint8_t value);

void link_await_event(struct link *link, DAT_EVENT *event);
_Noreturn void link_fail_completion(const DAT_EVENT *event);

static inline void link_count(struct link *link, const DAT_EVENT *event)
{
    const DAT_DTO_COMPLETION_EVENT_DATA *done = &event->event_data.dto_completion_event_data;

    if (done->status != DAT_DTO_SUCCESS)
        link_fail_completion(event);
    if (done->user_cookie.as_64 == RECEIVE_COOKIE) {
        link->received++;
        link->received_bytes += done->transfered_length;
    } else {
        link->completed = done->user_cookie.as_64;
    }
}

static inline void link_take_completion(struct link *link)
{
    DAT_EVENT event;

    if (!link->polls || dat_evd_dequeue(link->completions, &event) != DAT_SUCCESS)
        link_await_event(link, &event);
    link_count(link, &event);
}

/* Until no more than `outstanding` requests are left. */
static inline void link_drain(struct link *link, uint64_t outstanding)
{
    while (link->posted - link->completed > outstanding)
        link_take_completion(link);
}

/* Until `total` messages have arrived since the link was made. */
static inline void link_await_messages(struct link *link, uint64_t total)
{
    while (link->received < total)
        link_take_completion(link);
}

static inline void link_post_receive(struct link *link, unsigned segments, DAT_LMR_TRIPLET *local)
{
    DAT_DTO_COOKIE cookie = {.as_64 = RECEIVE_COOKIE};
    DAT_RETURN status =
        dat_ep_post_recv(link->ep, segments, local, cookie, DAT_COMPLETION_DEFAULT_FLAG);

    if (status != DAT_SUCCESS)
        fail_call("dat_ep_post_recv", status);
    link->posted_receives++;
}

_Noreturn void link_fail_post(enum transfer transfer, DAT_RETURN status);

static inline void link_post_flagged(struct link *link, enum transfer transfer, unsigned segments,
                                     DAT_LMR_TRIPLET *local, const DAT_RMR_TRIPLET *remote,
                                     DAT_COMPLETION_FLAGS flags)
{
    DAT_DTO_COOKIE cookie = {.as_64 = ++link->posted};
    DAT_RETURN status;

    if (transfer == TRANSFER_SEND)
        status = dat_ep_post_send(link->ep, segments, local, cookie, flags);
    else if (transfer == TRANSFER_WRITE)
        status = dat_ep_post_rdma_write(link->ep, segments, local, cookie, remote, flags);
    else
        status = dat_ep_post_rdma_read(link->ep, segments, local, cookie, remote, flags);
    if (status != DAT_SUCCESS)
        link_fail_post(transfer, status);
}

static inline void link_post(struct link *link, enum transfer transfer, unsigned segments,
                             DAT_LMR_TRIPLET *local, const DAT_RMR_TRIPLET *remote)
{
    link_post_flagged(link, transfer, segments, local, remote, DAT_COMPLETION_DEFAULT_FLAG);
}

/* Fails unless the messages so far add up to `bytes`. */
void link_check_received(const struct link *link, uint64_t bytes);

#endif
