/*
 * The fabric test. hosts.c reads the list. fabric.c has each pair measured, by a process of its
 * own (fabric_pair.c), and judges the figures; fabric_report.c and heat_map.c show them.
 * A struct fabric belongs to the main process.
 */
#ifndef DAPLTEST_FABRIC_H
#define DAPLTEST_FABRIC_H

#include <stdio.h>

#include "test/programs/dapltest/dapltest.h"

enum { MAX_HOSTS = 1024, ADDRESS_BYTES = 64, REASON_BYTES = 200 };

struct host {
    char name[256];
    char address[ADDRESS_BYTES]; /* numeric; empty if the name is unknown */
    bool answers_us;
    bool is_alive;  /* it answers us, or at least another host */
    bool is_common; /* to several faulty links */
    char reason[REASON_BYTES];
};

struct figures {
    double connect_us, latency_us;
    double mb_per_second[2]; /* from the link's first host, and to it */
};

enum verdict { LINK_UNTESTED, LINK_OK, LINK_SLOW, LINK_BROKEN };

struct pair {
    unsigned hosts[2]; /* the lower number first */
    enum verdict verdict;
    struct figures best;
    bool has_slow_latency, has_slow_way[2];
    char *reason; /* of a broken link */
};

struct fabric {
    const struct options *options;
    struct host *hosts;
    unsigned host_count;
    struct pair *pairs;
    unsigned pair_count, rounds;
    struct figures typical; /* the medians of the links that work */
    unsigned dead, counts[LINK_BROKEN + 1];
};

static inline struct pair *pair_of(const struct fabric *fabric, unsigned a, unsigned b)
{
    unsigned low = a < b ? a : b, high = a < b ? b : a;

    return &fabric->pairs[high * (high - 1) / 2 + low];
}

static inline bool is_measured(const struct pair *pair)
{
    return pair->verdict == LINK_OK || pair->verdict == LINK_SLOW;
}

void hosts_parse(struct fabric *fabric, const struct options *options);

/* What one process found out, in memory that it shares with its parent. */
struct probe {
    const struct host *caller,
        *callee; /* with no callee, it only asks whether the caller answers */
    bool passed;
    struct figures figures;
    char address[ADDRESS_BYTES]; /* the caller's */
    char reason[REASON_BYTES];
};

_Noreturn void probe_run(struct probe *probe, const struct options *options);
/* The server that is asked to call, and the one that it calls. */
void probe_serve_as_caller(struct session *session, const struct plan *plan);
void probe_serve_as_callee(struct session *session, const struct plan *plan);

/* Returns whether all was well. */
bool fabric_run(const struct options *options);
bool fabric_passed(const struct fabric *fabric);

/* Calls `show` with a line for each fault, the most telling first. */
void fabric_list_faults(const struct fabric *fabric, void (*show)(const char *line, void *context),
                        void *context);
void fabric_check_outputs(const struct options *options);
void fabric_report(const struct fabric *fabric);
void heat_map_write(FILE *file, const struct fabric *fabric);

#endif
