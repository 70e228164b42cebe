/*
 * One side of a client and a server. They meet, agree on a test over a control connection, and
 * make further links for its data. Only the main thread uses a session.
 */
#ifndef COMMON_SESSION_H
#define COMMON_SESSION_H

#include <netinet/in.h>

#include "test/programs/common/greeting.h"

enum { MAX_BURST = 1024, MAX_CONTROL_BYTES = 4092 };

struct venue {
    const char *ia_name;
    const char *host; /* the server's, on a client */
    uint32_t port;
    bool port_given; /* if not, upstream's programs are also met where they meet by default */
    DAT_QOS qos;
    bool both;          /* fork the server, on a port that is free */
    unsigned cpu_count; /* 0 leaves both sides unpinned */
    unsigned cpus[2];   /* this process, then a forked server */
    unsigned accept_delay_s;
};

struct service_address {
    union {
        struct sockaddr any;
        struct sockaddr_in6 longest;
    };
    DAT_CONN_QUAL port;
};

struct session {
    const struct venue *venue;
    bool is_server;
    pid_t forked_server;
    struct adapter adapter;
    struct service_address server;
    DAT_EVD_HANDLE requests;
    DAT_PSP_HANDLE psps[2];
    unsigned psp_count, retries;
    double opened;
    double connect_seconds; /* of the latest session_connect */
    struct link control;
    struct region mailboxes;
    uint64_t mail_read;
};

/* Opens the adapter. There is no peer yet. */
void session_open(struct session *session, const struct venue *venue, bool is_server);
/* For a session whose peer never came, or was one of upstream's programs. */
void session_close(struct session *session);
/* Returns only if both sides passed, and never in a forked server. */
void session_finish(struct session *session);
/* The server's address as text, valid until the next call. */
const char *session_server_name(const struct session *session);

/* A server listens, on two ports at most, waits for a caller, and accepts it. */
void session_listen(struct session *session); /* on the venue's port */
DAT_RETURN session_try_to_listen(struct session *session, uint32_t port);
uint32_t session_listen_above(struct session *session); /* on the next port that is free */
void session_stop_listening(struct session *session);
struct caller session_await(struct session *session, enum purpose purpose);
/* Unless it listens on a port that is not advertised, the server stops listening first. */
void session_accept(struct session *session, const struct caller *caller);

/* A client resolves its server, dials until it is accepted, and joins. */
void session_resolve(struct session *session, const char *host);
struct answer session_dial(struct session *session, uint32_t port, enum purpose purpose);
/* Fails once the time for meeting is up. */
void session_wait_to_retry(struct session *session, const struct answer *answer);
void session_join(struct session *session);
void session_call(struct session *session, uint32_t port); /* the last three in one */

/* Opens and meets for venue->both. It returns twice, as fork does. */
void session_start_both(struct session *session, const struct venue *venue);

/* Control messages are made of 32-bit words, and travel in network order. */
void session_send(struct session *session, const void *words, size_t bytes);
void session_receive(struct session *session, void *words, size_t bytes);
void session_swap(struct session *session, const void *mine, void *theirs, size_t bytes);
void session_barrier(struct session *session);
/* Both sides offer a region, and get the other's. */
DAT_RMR_TRIPLET session_share(struct session *session, const struct region *region);

/* The client's connect, or the server's accept. It does not wait for ESTABLISHED. */
void session_begin_connection(struct session *session, DAT_EP_HANDLE ep);
/* Both sides call these. Pass a barrier before disconnecting. */
void session_connect(struct session *session, struct link *link);
void session_connect_reserved(struct session *session, struct link *link);
void session_disconnect(struct session *session, struct link *link);

#endif
