/* The UD provider's look-ups: questions, answers, and the questions that ICMP sends back. */
#include <stdlib.h>

#include "test/ucm/fuzzing.h"

/* An answer to the node's last question, whose token a fuzzer could not guess, then some edits. */
static void compose(struct script *script, const struct sim_node *to, const struct sim_node *from,
                    uint8_t *bytes)
{
    struct ucm_lookup lookup = {0};
    ucm_lookup_decode(&lookup, to->last_question, UCM_LOOKUP_SIZE);
    const uint8_t choice = script_byte(script);
    lookup.type = (enum ucm_lookup_type)(UCM_WHO_LISTENS + (choice & 3));
    lookup.incarnation = from->engine.incarnation + (choice >> 6);
    lookup.place = from->engine.self.place;
    lookup.qpn = from->engine.self.qpn;
    lookup.port = from->engine.self.socket.port;
    ucm_lookup_encode(&lookup, bytes);
    for (int edits = choice >> 2 & 3; edits; edits--) {
        const size_t place = script_byte(script) % UCM_LOOKUP_SIZE;
        bytes[place] = script_byte(script);
    }
}

static void forge(struct script *script, struct sim_node *to, struct sim_node *from)
{
    const uint8_t style = script_byte(script);
    const size_t size = style & 1 ? script_byte(script) % (2 * UCM_LOOKUP_SIZE) : UCM_LOOKUP_SIZE;
    uint8_t *bytes = style & 1 ? script_block(script, size) : malloc(size);
    if (!(style & 1))
        compose(script, to, from, bytes);
    if (style & 2)
        ucm_lookup_bounced(&to->engine, to->world->now, bytes, size, style & 4);
    else
        sim_deliver_lookup(to, from, bytes, size);
    sim_schedule(to);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    script_play((struct script){bytes, size}, forge);
    return 0;
}
