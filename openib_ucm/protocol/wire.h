/* The messages, and their bytes on the wire. doc/ucm-protocol.md has the layouts. */
#ifndef OPENIB_UCM_PROTOCOL_WIRE_H
#define OPENIB_UCM_PROTOCOL_WIRE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    UCM_VERSION = 1,
    UCM_MESSAGE_MAX = 256, /* fits the smallest MTU */
    UCM_DATA_MAX = 176,
    UCM_LOOKUP_SIZE = 48,
    UCM_OWN_PORT_FIRST = 61000, /* above Linux's ephemeral ports; no qualifier maps here */
    UCM_OWN_PORTS = 65536 - UCM_OWN_PORT_FIRST,
};

enum ucm_type {
    UCM_REQ = 1,
    UCM_MRA,
    UCM_REP,
    UCM_RTU,
    UCM_REJ,
    UCM_DREQ,
    UCM_DREP,
    UCM_PING,
    UCM_PONG,
    UCM_BYE,
    UCM_TYPES,
};

enum ucm_reason {
    UCM_NO_REASON,
    /* Of a REJ. STALE is also a PONG's way to deny a connection. */
    UCM_BY_CONSUMER,
    UCM_NO_LISTENER,
    UCM_NO_RESOURCES,
    UCM_CANCELLED,
    UCM_STALE,
    /* Of a DREQ. */
    UCM_GRACEFUL,
    UCM_ABRUPT,
    UCM_FAULT,
    UCM_REASONS,
};

/* One side's queue pair. */
struct ucm_qp {
    uint32_t number, psn;
    uint8_t mtu; /* 1 to 5 for 256 to 4096 bytes, as in verbs */
    uint8_t reads_in, reads_out;
};

/* Where an IA hears look-ups. IPv4 is mapped into IPv6. */
struct ucm_socket {
    struct in6_addr host;
    uint16_t port;
};

struct ucm_message {
    enum ucm_type type;
    enum ucm_reason reason;
    bool from_requester; /* the sender's part in the connection */
    bool datagram;
    bool wants_drep;   /* a REJ that is repeated until it is confirmed */
    uint16_t load;     /* how many peers the sender keeps alive */
    uint64_t from, to; /* incarnations */
    uint64_t id;       /* the requester's number for the connection, which both sides use */
    uint64_t floor;    /* the sender waits for no answer to a REQ with a lower id */

    struct ucm_qp qp;         /* REQ and REP */
    uint64_t qualifier;       /* REQ */
    struct ucm_socket socket; /* REQ */
    uint32_t wait_ms;         /* MRA */
    uint64_t given_up;        /* DREQ: requests above this and below the floor were established */
    uint8_t size;             /* REQ, REP and REJ */
    uint8_t data[UCM_DATA_MAX];
};

enum ucm_fabric { UCM_INFINIBAND = 1, UCM_ROCE_V1, UCM_ROCE_V2 };

/* Where a port is on its fabric. */
struct ucm_place {
    struct in6_addr gid;
    uint16_t lid;
    uint8_t fabric; /* enum ucm_fabric */
    bool global;    /* packets to it need a GRH */
};

/* Each answer is its question plus one. */
enum ucm_lookup_type { UCM_WHO_LISTENS = 0x41, UCM_LISTENING, UCM_STILL_THERE, UCM_HERE };

/* These travel over UDP. A question has only the first three fields, which its answer repeats. */
struct ucm_lookup {
    enum ucm_lookup_type type;
    uint64_t token;
    uint16_t serial;

    uint64_t incarnation;
    struct ucm_place place;
    uint32_t qpn;
    uint16_t port; /* of the IA's own socket */
};

size_t ucm_message_encode(const struct ucm_message *message, uint8_t bytes[UCM_MESSAGE_MAX]);
/* The decoders return what is wrong with the bytes, or NULL. */
const char *ucm_message_decode(struct ucm_message *message, const uint8_t *bytes, size_t size);
void ucm_lookup_encode(const struct ucm_lookup *lookup, uint8_t bytes[UCM_LOOKUP_SIZE]);
const char *ucm_lookup_decode(struct ucm_lookup *lookup, const uint8_t *bytes, size_t size);
extern const char ucm_other_version[]; /* the one flaw that a user can cure */

const char *ucm_type_name(enum ucm_type type);
const char *ucm_reason_name(enum ucm_reason reason);

/* The UDP port on which a qualifier's listener answers look-ups. */
uint16_t ucm_qualifier_port(uint64_t qualifier);

/* A map key for an address and a number. The salt keeps a peer from choosing keys that collide. */
uint64_t ucm_address_key(uint64_t salt, const struct in6_addr *address, uint32_t number);

#endif
