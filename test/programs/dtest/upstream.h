/*
 * The protocol of upstream's dtest. Its server hands its adapter's name and address to the first
 * TCP caller (upstream_address.c). The client then makes one DAT connection, which carries the
 * whole test (upstream_stages.c). Neither side tells the other its options.
 */
#ifndef DTEST_UPSTREAM_H
#define DTEST_UPSTREAM_H

#include <arpa/inet.h>

#include "test/programs/dtest/dtest.h"

struct server_notice {
    char ia_name[100];
    char address[INET_ADDRSTRLEN]; /* empty if the adapter's is not IPv4 */
    bool is_ours;
};

/* Between these two, a thread answers every TCP caller. */
void notice_start_serving(const struct session *session);
void notice_stop_serving(void);
/* Returns false if nothing listens there. */
bool notice_fetch(const char *host, struct server_notice *notice);

bool is_upstream_client(const struct caller *caller);
/* Connects, runs the test, and closes the connection. A client passes no caller. */
void upstream_run(struct run *run, const struct options *options, const struct caller *caller);

#endif
