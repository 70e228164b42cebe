/*
 * A rank's listener and its channels. A second thread makes every connection, and sleeps in
 * dat_evd_wait between them. When two ranks connect to each other at once, the lower one's stands.
 * These calls are for the main thread.
 */
#ifndef MPI_CONNECTIONS_H
#define MPI_CONNECTIONS_H

#include "test/mpi/channel.h"

/* Every rank calls it, and returns once all of them listen. */
void connections_start(const struct adapter *adapter, DAT_EVD_HANDLE completions);
/* Has the thread connect to `peer`, unless that has begun. */
void connection_request(unsigned peer);
/* NULL until it is connected. */
struct channel *connection_to(unsigned peer);
/* Every rank calls it. Afterwards no connect is under way anywhere, and the thread is gone. */
void connections_stop(void);
/* Frees the rings, closes gracefully, and accepts DISCONNECTED alone. Returns how many closed. */
unsigned connections_close(void);

#endif
