#include "openib_ucm/scm/wire.h"

#include <string.h>

#include "dapl/util/compiler.h"

enum { VERSION = 9, OLDEST_VERSION = 8, FIRST_KNOWN_VERSION = 6, SHORT_SIZE = 4 };
/* As in verbs. Version 8 names no MTU, and uses 2048 bytes. */
enum { QP_RELIABLE = 2, QP_DATAGRAM = 4, MTU_2048 = 4, LARGEST_MTU = 5, LARGEST_QPN = 0xffffff };

/* Numbers are big-endian. */
struct header {
    uint16_t version, type;
    uint8_t for_ucm[12];
    uint16_t size;
    uint8_t ids[10];
    uint8_t reads_in, for_ucm_too[3], mtu, reserved[3];
    struct {
        uint16_t family, lid;
        uint32_t qpn;
        struct in6_addr gid;
        uint8_t port_and_level[3], qp_type;
    } source;
    struct sockaddr_in host;
    uint8_t rest_of_host[12], alternate_source[28];
    /* Upstream's rejects echo the request, so a mark counts only for the type that it names. */
    char mark[27];
    uint8_t marked_type;
};
_Static_assert(sizeof(struct header) == SCM_HEADER_SIZE, "the header has no padding");

static const char mark[] = "dapl-ng";
const char scm_too_old[] = "of a version before 8";

static bool is_short(enum scm_type type)
{
    return type == SCM_RTU || type == SCM_CLOSE;
}

size_t scm_encode(const struct scm_message *message, uint8_t bytes[SCM_MESSAGE_MAX])
{
    struct header header = {
        .version = htons(message->type == SCM_CLOSE ? 0 : VERSION),
        .type = htons((uint16_t)message->type),
        .size = htons(message->size),
        .reads_in = message->reads_in,
        .mtu = message->mtu,
        .source = {.lid = htons(message->lid),
                   .qpn = htonl(message->qpn),
                   .gid = message->gid,
                   .qp_type = message->datagram ? QP_DATAGRAM : QP_RELIABLE},
        .host = message->host,
    };
    if (message->from_dapl_ng) {
        memcpy(header.mark, mark, sizeof(mark));
        header.marked_type = (uint8_t)message->type;
    }
    const size_t carried = DAPL_MIN(message->size, SCM_DATA_MAX);
    memcpy(bytes, &header, sizeof(header));
    memcpy(bytes + sizeof(header), message->data, carried);
    return is_short(message->type) ? SHORT_SIZE : sizeof(header) + carried;
}

static const char *check_start(unsigned version, unsigned type)
{
    if (type == SCM_CLOSE && version == 0)
        return NULL;
    if (version < FIRST_KNOWN_VERSION || version > UINT8_MAX || type < SCM_REQ || type > SCM_RTU)
        return "not of this protocol";
    return version < OLDEST_VERSION ? scm_too_old : NULL;
}

static const char *read_header(struct scm_message *message, const struct header *header)
{
    message->from_dapl_ng =
        memcmp(header->mark, mark, sizeof(mark)) == 0 && header->marked_type == message->type;
    message->host = header->host;
    message->datagram = header->source.qp_type == QP_DATAGRAM;
    message->qpn = ntohl(header->source.qpn);
    message->lid = ntohs(header->source.lid);
    message->gid = header->source.gid;
    message->mtu = ntohs(header->version) == OLDEST_VERSION ? MTU_2048 : header->mtu;
    message->reads_in = header->reads_in;
    message->size = ntohs(header->size);

    if (message->size > SCM_DATA_MAX && !(message->type == SCM_REQ && message->from_dapl_ng))
        return "with too much private data";
    if ((message->type == SCM_REQ || message->type == SCM_REP) &&
        (message->qpn > LARGEST_QPN || message->mtu < 1 || message->mtu > LARGEST_MTU))
        return "with an impossible queue pair";
    return NULL;
}

const char *scm_decode(struct scm_message *message, const uint8_t *bytes, size_t size, size_t *used)
{
    *used = 0;
    if (size < SHORT_SIZE)
        return NULL;
    struct header header = {0};
    memcpy(&header, bytes, DAPL_MIN(size, sizeof(header)));
    const char *flaw = check_start(ntohs(header.version), ntohs(header.type));
    if (flaw)
        return flaw;
    *message = (struct scm_message){.type = (enum scm_type)ntohs(header.type)};
    if (is_short(message->type)) {
        *used = SHORT_SIZE;
        return NULL;
    }
    if (size < sizeof(header))
        return NULL;

    flaw = read_header(message, &header);
    const size_t carried = DAPL_MIN(message->size, SCM_DATA_MAX);
    if (flaw || size < sizeof(header) + carried)
        return flaw;
    /* Nothing announces the padding, but a request is written whole and nothing follows it. */
    *used = sizeof(header) + carried;
    if (message->type == SCM_REQ && size == *used + SCM_RETRY_PADDING)
        *used = size;
    memcpy(message->data, bytes + *used - carried, carried);
    return NULL;
}

const char *scm_type_name(enum scm_type type)
{
    static const char *const names[] = {[SCM_REQ] = "REQ",
                                        [SCM_REP] = "REP",
                                        [SCM_REJ_BY_CONSUMER] = "REJ, by the consumer",
                                        [SCM_REJ] = "REJ",
                                        [SCM_RTU] = "RTU"};
    return type == SCM_CLOSE ? "close" : names[type];
}
