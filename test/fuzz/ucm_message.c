/* Datagrams for the UD connection manager, in every state of its connections. */
#include <stdlib.h>
#include <string.h>

#include "test/ucm/fuzzing.h"

static void check_round_trip(const uint8_t *bytes, size_t size)
{
    struct ucm_message message;
    uint8_t once[UCM_MESSAGE_MAX], twice[UCM_MESSAGE_MAX];
    if (ucm_message_decode(&message, bytes, size))
        return;
    if (ucm_message_encode(&message, once) != size || ucm_message_decode(&message, once, size) ||
        ucm_message_encode(&message, twice) != size || memcmp(once, twice, size) != 0)
        abort();
}

/* A well-formed message with the right incarnations, which a fuzzer could not guess. */
static size_t compose(struct script *script, const struct sim_node *to, const struct sim_node *from,
                      uint8_t *bytes)
{
    const uint8_t flags = script_byte(script);
    struct ucm_message message = {.from_requester = flags & 1,
                                  .datagram = flags & 2,
                                  .wants_drep = flags & 4,
                                  .from = from->engine.incarnation + (flags >> 6),
                                  .to = to->engine.incarnation,
                                  .qualifier = to->qualifier + (flags >> 3 & 1),
                                  .socket = from->engine.self.socket};
    message.type = (enum ucm_type)(script_byte(script) % UCM_TYPES);
    message.reason = (enum ucm_reason)(script_byte(script) % UCM_REASONS);
    message.id = script_byte(script) % 16;
    message.floor = script_byte(script) % 16;
    message.qp = (struct ucm_qp){.number = script_byte(script) % 8, .mtu = 1};
    return ucm_message_encode(&message, bytes);
}

static void forge(struct script *script, struct sim_node *to, struct sim_node *from)
{
    uint8_t composed[UCM_MESSAGE_MAX];
    const uint8_t style = script_byte(script);
    const size_t size = style & 0x80 ? (size_t)script_byte(script) + (style & 0x7f)
                                     : compose(script, to, from, composed);
    uint8_t *bytes = style & 0x80 ? script_block(script, size) : malloc(size);
    if (!(style & 0x80)) {
        memcpy(bytes, composed, size);
        for (int edits = style & 3; edits; edits--) {
            const size_t place = script_byte(script) % size;
            bytes[place] = script_byte(script);
        }
    }
    check_round_trip(bytes, size);
    sim_deliver(to, from, bytes, size);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    script_play((struct script){bytes, size}, forge);
    return 0;
}
