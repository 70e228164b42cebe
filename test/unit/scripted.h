/*
 * A transport and connection manager that do only what a test tells them, for one EP. They put
 * events in orders, and withhold them in ways, that no device at hand can be made to. They show
 * nothing about a device: the conformance suite does that.
 */
#ifndef TEST_UNIT_SCRIPTED_H
#define TEST_UNIT_SCRIPTED_H

#include "dapl/ep/ep.h"

enum { SCRIPT_MAX = 64 };

extern struct script {
    struct dapl_ep *ep;
    struct dapl_conn conn;
    struct dapl_dto *requests[SCRIPT_MAX], *receives[SCRIPT_MAX];
    int request_count, receive_count;
    atomic_int disconnects, releases, errors, polls;
    atomic_int slow_calls_begun,
        slow_calls_allowed; /* registering and deregistering wait for this */
    bool is_silent;         /* completions wake nobody */
} script;

DAT_IA_HANDLE script_open(void);
void script_connect(DAT_EP_HANDLE ep, DAT_EVD_HANDLE connection); /* and takes ESTABLISHED */

/* The device reports on an operation; the connection manager reports on the connection. */
void script_complete(struct dapl_dto *dto, DAT_DTO_COMPLETION_STATUS status);
void script_report(struct dapl_ep *ep, enum dapl_cm_event what);

#endif
