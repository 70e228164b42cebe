/* The messages of upstream's scm, and their bytes on a TCP stream. See doc/ucm-protocol.md. */
#ifndef OPENIB_UCM_SCM_WIRE_H
#define OPENIB_UCM_SCM_WIRE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SCM_HEADER_SIZE = 148,
    SCM_DATA_MAX = 68,
    SCM_RETRY_PADDING = 2, /* follows the header in upstream's second try at a request */
    SCM_MESSAGE_MAX = SCM_HEADER_SIZE + SCM_RETRY_PADDING + SCM_DATA_MAX,
    SCM_FIRST_PSN = 1,
};

enum scm_type {
    SCM_REQ = 1,
    SCM_REP,
    SCM_REJ_BY_CONSUMER,
    SCM_REJ,
    /* These two have no other field. */
    SCM_RTU,
    SCM_CLOSE = 0xdead,
};

struct scm_message {
    enum scm_type type;
    bool from_dapl_ng;       /* marked in bytes that upstream does not read */
    struct sockaddr_in host; /* the sender's */

    /* The sender's queue pair, in a REQ or REP. */
    bool datagram;
    uint32_t qpn;
    uint16_t lid;
    struct in6_addr gid;
    uint8_t mtu, reads_in; /* the MTU as in verbs */

    uint16_t size; /* only a REQ from dapl-ng may announce more than `data` holds */
    uint8_t data[SCM_DATA_MAX];
};

size_t scm_encode(const struct scm_message *message, uint8_t bytes[SCM_MESSAGE_MAX]);
/*
 * Reads the first message in `bytes`, and returns what is wrong with it or NULL. `*used` is its
 * length, or 0 if more bytes are needed; SCM_MESSAGE_MAX of them are always enough.
 */
const char *scm_decode(struct scm_message *message, const uint8_t *bytes, size_t size,
                       size_t *used);
extern const char scm_too_old[]; /* the one flaw that a user can cure */

const char *scm_type_name(enum scm_type type);

static inline uint16_t scm_qualifier_port(uint64_t qualifier)
{
    return (uint16_t)(qualifier + 1000);
}

#endif
