/*
 * A client and a server that have met. They agree on a test over a control connection, and make
 * further links for its data. Only the main thread uses a session.
 */
#ifndef COMMON_SESSION_H
#define COMMON_SESSION_H

#include <netinet/in.h>
#include <sys/types.h>

#include "test/programs/common/link.h"

enum { MAX_BURST = 1024, MAX_CONTROL_BYTES = 4092 };

struct venue {
    const char *ia_name;
    const char *host; /* the server's, on a client */
    uint32_t port;
    DAT_QOS qos;
    bool both;          /* fork the server, on a port that is free */
    unsigned cpu_count; /* 0 leaves both sides unpinned */
    unsigned cpus[2];   /* this process, then a forked server */
    unsigned accept_delay_s;
    void (*on_listening)(const struct venue *venue, const char *address);
    void (*on_port_free)(void); /* a client has come, and the next server may listen */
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
    DAT_PSP_HANDLE psp;
    struct link control;
    struct region mailboxes;
    uint64_t mail_read;
};

/* With venue->both it returns twice, as fork does. */
void session_start(struct session *session, const struct venue *venue);
/* Returns only if both sides passed, and never in a forked server. */
void session_finish(struct session *session);
/* The server's address as text, valid until the next call. */
const char *session_server_name(const struct session *session);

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
