/*
 * A provider that does next to nothing, and records what the registry asks of it.
 * Its instance data chooses how it behaves:
 *
 *   decline     registers nothing          absent      fails to open, with a reason
 *   mute        fails with no reason       crash       dies in its open
 *   chatty      prints on stdout           plain       reports no extensions
 *   twin NAME   is related to NAME         single      is related to nothing
 *
 * Anything else opens, and cannot say what it is related to. A graceful close is refused.
 */
#ifndef TEST_REGISTRY_FAKE_PROVIDER_H
#define TEST_REGISTRY_FAKE_PROVIDER_H

#include <stdatomic.h>

#include "dat/api.h"

#define FAKE_ABSENT_REASON "the fake device is unplugged; plug it in"
#define FAKE_ECHO_OP 77 /* (int value, int *copy) */

struct fake_record {
    atomic_int inits, finis, open_ias;
    DAT_PROVIDER_INFO info; /* of the last init */
    char instance[256];
};

#endif
