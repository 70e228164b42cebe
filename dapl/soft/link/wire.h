/*
 * What peers say to each other: greetings while they connect, frames after. Numbers are in host
 * order, so a peer of the other byte order fails the test of the magic number. doc/soft.md
 * describes the protocol; any change to it, or to ring.h, needs a new SOFT_VERSION.
 */
#ifndef DAPL_SOFT_WIRE_H
#define DAPL_SOFT_WIRE_H

#include "dapl/cm.h"

enum {
    SOFT_MAGIC = 0x74666f53,
    SOFT_VERSION = 3,
    SOFT_FRAME_MAX = 1 << 20, /* bytes of payload */
    SOFT_READS_MAX = 16,      /* unanswered reads and atomics, each way */
    SOFT_DATAGRAM_MAX = 4096,
};

/* A listener takes the first free one of its qualifier's ports, which lie above the ephemeral. */
enum { SOFT_PORT_FIRST = 61000, SOFT_PORT_COUNT = 4536, SOFT_PORT_CHOICES = 4 };

static inline uint16_t soft_port(DAT_CONN_QUAL qualifier, int choice)
{
    /* The stride depends on the quotient, so qualifiers that share one port rarely share more. */
    const uint64_t stride = 1009 + qualifier / SOFT_PORT_COUNT % 499;
    return SOFT_PORT_FIRST + (qualifier % SOFT_PORT_COUNT + choice * stride) % SOFT_PORT_COUNT;
}

enum soft_greeting_type {
    SOFT_REQUEST = 1,
    SOFT_ACCEPT,
    SOFT_READY,
    SOFT_REJECT,  /* by the consumer */
    SOFT_REFUSE,  /* by the provider */
    SOFT_UNHEARD, /* nobody listens on that qualifier here */
};

enum { SOFT_GREETS_DATAGRAM = 0x1, SOFT_GREETS_CROSS_MEMORY = 0x2, SOFT_GREETS_SRQ = 0x4 };

struct soft_greeting {
    uint32_t magic, version; /* these two stay here in every version */
    uint8_t type, flags;
    uint16_t data_size;
    union {
        uint32_t qpn;    /* of a datagram endpoint */
        uint32_t thread; /* with SOFT_GREETS_CROSS_MEMORY: the sender's progress thread */
    };
    uint64_t qualifier;
    uint64_t mapping; /* where the sender has the shared memory */
    uint32_t pid;
    union dapl_address host;
    uint8_t data[DAPL_PRIVATE_DATA_MAX];
};

enum soft_frame_type {
    /* Requests. Each is acknowledged once it has been carried out. */
    SOFT_SEND = 1,
    SOFT_WRITE,
    SOFT_READ,
    SOFT_FETCH_ADD,
    SOFT_COMPARE_SWAP,
    SOFT_MORE, /* goes on with the payload of the last request */

    SOFT_RESPONSE, /* the next bytes for the oldest unanswered read or atomic */
    SOFT_ACK,
    SOFT_ASK,     /* the next request needs a receive: answer with RESUME when there is one */
    SOFT_WAIT,    /* a request found no receive; it and all after it are being dropped */
    SOFT_RESUME,  /* `value` receives are ready: send again all that is not acknowledged */
    SOFT_HELP,    /* shared memory only: half of a direct copy is on offer */
    SOFT_FINISH,  /* a graceful close: no more requests will come */
    SOFT_GOODBYE, /* the last frame. If `value` is a DTO status, request number `key` failed so */
};

enum soft_frame_flags {
    SOFT_SOLICITED = 0x1,
    SOFT_IMMEDIATE = 0x2,  /* a write that takes a receive, and hands it `value` */
    SOFT_INVALIDATE = 0x4, /* a send that kills `key` */
    SOFT_RESTART = 0x8,    /* the first request after a RESUME */
    SOFT_BROKEN = 0x10,    /* a goodbye after a fault */
    SOFT_PLACED = 0x20,    /* the initiator has copied all of the payload but what comes here */
};

struct soft_frame {
    uint8_t type, flags;
    uint16_t may_owe; /* TCP only: more are likely to follow, so one ACK may do for this many */
    uint32_t size;    /* of the payload that comes with this frame */
    uint32_t ack;     /* how many of the peer's requests have been carried out */
    uint32_t total;   /* the length of the whole request */
    uint64_t address;
    uint32_t key, value;
};

static inline bool soft_wants_response(uint8_t type)
{
    return type >= SOFT_READ && type <= SOFT_COMPARE_SWAP;
}

static inline bool soft_takes_receive(uint8_t type, uint8_t flags)
{
    return type == SOFT_SEND || (type == SOFT_WRITE && (flags & SOFT_IMMEDIATE));
}

struct soft_datagram {
    uint32_t magic;
    uint16_t version, flags;
    uint32_t qpn; /* the receiver's: its UDP port, under 16 random bits */
};

_Static_assert(sizeof(struct soft_greeting) == 320 && sizeof(struct soft_frame) == 32 &&
                   sizeof(struct soft_datagram) == 12,
               "the wire format has no padding");

#endif
