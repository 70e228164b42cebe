/*
 * The protocol of upstream's dapltest. A client connects, asks for a test, is told the first of
 * its ports, and is disconnected (upstream_control.c). Each endpoint of the test then connects to
 * a port of its own (upstream_tests.c). Only the main thread calls these.
 */
#ifndef DAPLTEST_UPSTREAM_H
#define DAPLTEST_UPSTREAM_H

#include "test/programs/dapltest/dapltest.h"

enum { UPSTREAM_SYNC_BYTES = 4096 }; /* of each send that -V adds to a transaction */

/* Why upstream's server could not run this, or NULL. */
const char *upstream_fault(const struct options *options);
/* The server has accepted the session's control link. */
void upstream_run_client(struct session *session, const struct plan *plan);
/* Upstream's server exits if a client leaves without a test, so this runs an empty one first. */
_Noreturn void upstream_give_up(struct session *session, const char *reason);

bool is_upstream_client(const struct caller *caller);
/* These two take a client from its accept to its disconnect, and leave the control link unused. */
void upstream_hear(struct session *session, const struct caller *caller, struct plan *plan);
void upstream_answer(struct session *session, uint32_t first_port);

/* A server calls on_listening once it has its ports. A client passes NULL. */
void upstream_run(struct session *session, const struct plan *plan, uint32_t first_port,
                  void (*on_listening)(uint32_t first_port));

#endif
