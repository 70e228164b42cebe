/* A TCP stream from upstream's scm, or from anything else that finds the port. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/util/compiler.h"
#include "openib_ucm/scm/wire.h"

static void check_round_trip(const struct scm_message *message)
{
    uint8_t first[SCM_MESSAGE_MAX], second[SCM_MESSAGE_MAX];
    struct scm_message copy;
    size_t used;
    const size_t size = scm_encode(message, first);
    const char *flaw = scm_decode(&copy, first, size, &used);
    assert(!flaw && used == size && scm_type_name(copy.type));
    assert(scm_encode(&copy, second) == size && memcmp(first, second, size) == 0);
}

/* Each part has a block of its own, so that a read past it is caught. */
static const char *decode_part(struct scm_message *message, const uint8_t *bytes, size_t size,
                               size_t *used)
{
    uint8_t *part = memcpy(malloc(size), bytes, size);
    const char *flaw = scm_decode(message, part, size, used);
    free(part);
    return flaw;
}

/* The first byte is how many of the others arrive at a time. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    for (size_t start = 1, arrived = 0; start + arrived < size;) {
        arrived = DAPL_MIN(DAPL_MIN(arrived + bytes[0] + 1, size - start), SCM_MESSAGE_MAX);
        struct scm_message message;
        size_t used;
        if (decode_part(&message, bytes + start, arrived, &used))
            break;
        assert(used <= arrived && (used || arrived < SCM_MESSAGE_MAX));
        if (!used)
            continue;
        assert(message.size <= SCM_DATA_MAX || (message.type == SCM_REQ && message.from_dapl_ng));
        check_round_trip(&message);
        start += used;
        arrived = 0;
    }
    return 0;
}
