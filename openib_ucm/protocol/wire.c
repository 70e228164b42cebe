#include "openib_ucm/protocol/wire.h"

#include <string.h>

#include "dapl/util/random.h"

enum { PREAMBLE_SIZE = 2, HEADER_SIZE = 40, QP_SIZE = 12 };
enum { MAGIC = 0xda, MAX_24_BITS = 0xffffff, LARGEST_MTU = 5 };
enum { FLAG_FROM_REQUESTER = 0x1, FLAG_DATAGRAM = 0x2, FLAG_WANTS_DREP = 0x4, FLAG_GLOBAL = 0x1 };

static const struct {
    const char *name;
    uint8_t body_size;
    bool has_data;
    enum ucm_reason first_reason, last_reason;
    enum { EITHER, REQUESTER, ACCEPTOR } sender;
} types[UCM_TYPES] = {
    [UCM_REQ] = {"REQ", QP_SIZE + 28, .has_data = true, .sender = REQUESTER},
    [UCM_MRA] = {"MRA", 4, .sender = ACCEPTOR},
    [UCM_REP] = {"REP", QP_SIZE, .has_data = true, .sender = ACCEPTOR},
    [UCM_RTU] = {"RTU", .sender = REQUESTER},
    [UCM_REJ] = {"REJ", .has_data = true, UCM_BY_CONSUMER, UCM_STALE},
    [UCM_DREQ] = {"DREQ", 8, .first_reason = UCM_GRACEFUL, UCM_FAULT},
    [UCM_DREP] = {.name = "DREP"},
    [UCM_PING] = {.name = "PING"},
    [UCM_PONG] = {"PONG", .last_reason = UCM_STALE},
    [UCM_BYE] = {.name = "BYE"},
};

static void put(uint8_t **cursor, uint64_t value, int width)
{
    while (width--)
        *(*cursor)++ = (uint8_t)(value >> (8 * width));
}

static uint64_t take(const uint8_t **cursor, int width)
{
    uint64_t value = 0;
    while (width--)
        value = value << 8 | *(*cursor)++;
    return value;
}

static void put_bytes(uint8_t **cursor, const void *bytes, size_t size)
{
    memcpy(*cursor, bytes, size);
    *cursor += size;
}

static void take_bytes(const uint8_t **cursor, void *bytes, size_t size)
{
    memcpy(bytes, *cursor, size);
    *cursor += size;
}

size_t ucm_message_encode(const struct ucm_message *message, uint8_t bytes[UCM_MESSAGE_MAX])
{
    uint8_t *at = bytes;
    put(&at, MAGIC, 1);
    put(&at, UCM_VERSION, 1);
    put(&at, message->type, 1);
    put(&at,
        (message->from_requester ? FLAG_FROM_REQUESTER : 0) |
            (message->datagram ? FLAG_DATAGRAM : 0) | (message->wants_drep ? FLAG_WANTS_DREP : 0),
        1);
    put(&at, message->reason, 1);
    put(&at, message->size, 1);
    put(&at, message->load, 2);
    put(&at, message->from, 8);
    put(&at, message->to, 8);
    put(&at, message->id, 8);
    put(&at, message->floor, 8);

    if (message->type == UCM_REQ || message->type == UCM_REP) {
        put(&at, message->qp.number, 4);
        put(&at, message->qp.psn, 4);
        put(&at, message->qp.mtu, 2);
        put(&at, message->qp.reads_in, 1);
        put(&at, message->qp.reads_out, 1);
    }
    if (message->type == UCM_REQ) {
        put(&at, message->socket.port, 4);
        put(&at, message->qualifier, 8);
        put_bytes(&at, &message->socket.host, sizeof(message->socket.host));
    } else if (message->type == UCM_MRA) {
        put(&at, message->wait_ms, 4);
    } else if (message->type == UCM_DREQ) {
        put(&at, message->given_up, 8);
    }
    put_bytes(&at, message->data, message->size);
    return (size_t)(at - bytes);
}

const char ucm_other_version[] = "of an unknown version";

/* The version is judged before the size, which another version may change. */
static const char *take_preamble(const uint8_t **cursor, size_t size, size_t least, size_t most)
{
    if (size < PREAMBLE_SIZE || take(cursor, 1) != MAGIC)
        return "not of this protocol";
    if (take(cursor, 1) != UCM_VERSION)
        return ucm_other_version;
    if (size < least)
        return "too short";
    return size > most ? "too long" : NULL;
}

static bool take_qp(const uint8_t **cursor, struct ucm_qp *qp)
{
    qp->number = (uint32_t)take(cursor, 4);
    qp->psn = (uint32_t)take(cursor, 4);
    const uint64_t mtu = take(cursor, 2);
    qp->mtu = (uint8_t)mtu;
    qp->reads_in = (uint8_t)take(cursor, 1);
    qp->reads_out = (uint8_t)take(cursor, 1);
    return qp->number <= MAX_24_BITS && qp->psn <= MAX_24_BITS && mtu >= 1 && mtu <= LARGEST_MTU;
}

static const char *check_header(const struct ucm_message *message, size_t size)
{
    if (message->type < UCM_REQ || message->type >= UCM_TYPES)
        return "of an unknown type";
    if (size != (size_t)HEADER_SIZE + types[message->type].body_size + message->size ||
        message->size > (types[message->type].has_data ? UCM_DATA_MAX : 0))
        return "of the wrong length";
    if (message->reason < types[message->type].first_reason ||
        message->reason > types[message->type].last_reason)
        return "with an unknown reason";
    if (types[message->type].sender == (message->from_requester ? ACCEPTOR : REQUESTER))
        return "from the wrong side";
    return message->id > INT64_MAX ? "with an impossible id" : NULL;
}

const char *ucm_message_decode(struct ucm_message *message, const uint8_t *bytes, size_t size)
{
    const uint8_t *at = bytes;
    const char *flaw = take_preamble(&at, size, HEADER_SIZE, UCM_MESSAGE_MAX);
    if (flaw)
        return flaw;

    *message = (struct ucm_message){.type = (enum ucm_type)take(&at, 1)};
    const uint64_t flags = take(&at, 1);
    message->from_requester = flags & FLAG_FROM_REQUESTER;
    message->datagram = flags & FLAG_DATAGRAM;
    message->wants_drep = flags & FLAG_WANTS_DREP;
    message->reason = (enum ucm_reason)take(&at, 1);
    message->size = (uint8_t)take(&at, 1);
    message->load = (uint16_t)take(&at, 2);
    message->from = take(&at, 8);
    message->to = take(&at, 8);
    message->id = take(&at, 8);
    message->floor = take(&at, 8);
    flaw = check_header(message, size);
    if (flaw)
        return flaw;

    if ((message->type == UCM_REQ || message->type == UCM_REP) && !take_qp(&at, &message->qp))
        return "with an impossible queue pair";
    if (message->type == UCM_REQ) {
        message->socket.port = (uint16_t)take(&at, 4);
        message->qualifier = take(&at, 8);
        take_bytes(&at, &message->socket.host, sizeof(message->socket.host));
    } else if (message->type == UCM_MRA) {
        message->wait_ms = (uint32_t)take(&at, 4);
    } else if (message->type == UCM_DREQ) {
        message->given_up = take(&at, 8);
    }
    take_bytes(&at, message->data, message->size);
    return NULL;
}

void ucm_lookup_encode(const struct ucm_lookup *lookup, uint8_t bytes[UCM_LOOKUP_SIZE])
{
    uint8_t *at = bytes;
    put(&at, MAGIC, 1);
    put(&at, UCM_VERSION, 1);
    put(&at, lookup->type, 1);
    put(&at, lookup->place.global ? FLAG_GLOBAL : 0, 1);
    put(&at, lookup->serial, 2);
    put(&at, lookup->port, 2);
    put(&at, lookup->token, 8);
    put(&at, lookup->incarnation, 8);
    put(&at, lookup->qpn, 4);
    put(&at, lookup->place.fabric, 2);
    put(&at, lookup->place.lid, 2);
    put_bytes(&at, &lookup->place.gid, sizeof(lookup->place.gid));
}

const char *ucm_lookup_decode(struct ucm_lookup *lookup, const uint8_t *bytes, size_t size)
{
    const uint8_t *at = bytes;
    const char *flaw = take_preamble(&at, size, UCM_LOOKUP_SIZE, UCM_LOOKUP_SIZE);
    if (flaw)
        return flaw;

    *lookup = (struct ucm_lookup){.type = (enum ucm_lookup_type)take(&at, 1)};
    lookup->place.global = take(&at, 1) & FLAG_GLOBAL;
    lookup->serial = (uint16_t)take(&at, 2);
    lookup->port = (uint16_t)take(&at, 2);
    lookup->token = take(&at, 8);
    lookup->incarnation = take(&at, 8);
    lookup->qpn = (uint32_t)take(&at, 4);
    lookup->place.fabric = (uint8_t)take(&at, 2);
    lookup->place.lid = (uint16_t)take(&at, 2);
    take_bytes(&at, &lookup->place.gid, sizeof(lookup->place.gid));
    if (lookup->type < UCM_WHO_LISTENS || lookup->type > UCM_HERE)
        return "of an unknown type";
    return lookup->qpn > MAX_24_BITS ? "with an impossible queue pair" : NULL;
}

const char *ucm_type_name(enum ucm_type type)
{
    return types[type].name;
}

const char *ucm_reason_name(enum ucm_reason reason)
{
    static const char *const names[UCM_REASONS] = {
        [UCM_NO_REASON] = "",
        [UCM_BY_CONSUMER] = "by the consumer",
        [UCM_NO_LISTENER] = "no listener",
        [UCM_NO_RESOURCES] = "no resources",
        [UCM_CANCELLED] = "cancelled",
        [UCM_STALE] = "no such connection",
        [UCM_GRACEFUL] = "graceful",
        [UCM_ABRUPT] = "abrupt",
        [UCM_FAULT] = "after a fault",
    };
    return names[reason];
}

/* A qualifier is its own port if it can be. The rest share the ports below the ephemeral ones. */
uint16_t ucm_qualifier_port(uint64_t qualifier)
{
    enum { FIRST_UNPRIVILEGED = 1024, ROCE_PORT = 4791, FIRST_SHARED = 10000, SHARED = 22751 };
    if (qualifier >= FIRST_UNPRIVILEGED && qualifier < UCM_OWN_PORT_FIRST && qualifier != ROCE_PORT)
        return (uint16_t)qualifier;
    return (uint16_t)(FIRST_SHARED + qualifier % SHARED);
}

uint64_t ucm_address_key(uint64_t salt, const struct in6_addr *address, uint32_t number)
{
    uint64_t words[3] = {0, 0, number};
    memcpy(words, address, sizeof(*address));
    for (int i = 0; i < 3; i++) {
        uint64_t state = salt ^ words[i];
        salt = dapl_random_next(&state);
    }
    return salt;
}
