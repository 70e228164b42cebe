/* The client's results on stdout, and its progress on a terminal. For the main thread only. */
#ifndef DAPLTEST_REPORT_H
#define DAPLTEST_REPORT_H

#include <stdio.h>

#include "test/programs/dapltest/dapltest.h"
#include "test/programs/dapltest/stats.h"

/* Of JSON and CSV. It rises when a field goes or changes its meaning, not when one is added. */
enum { FORMAT_VERSION = 1 };

struct result {
    const char *operation;
    const char *target; /* of an RDMA operation, or NULL */
    uint64_t bytes;     /* of one iteration */
    unsigned window;
    struct summary times;
};

void report_begin(const struct options *options);
void report_result(const struct result *result);
/* JSON and CSV are printed here, so that a test that fails leaves none. */
void report_end(void);
void print_quoted(FILE *file, const char *text, enum format format);

/* Whether stdout is for people and for scripts that were written for upstream's dapltest. */
bool report_is_table(void);

/* upstream_report.c prints what upstream's dapltest does. */
struct transaction_totals {
    uint64_t operations;
    uint64_t bytes[TRANSFER_KINDS], bytes_received;
    double seconds;
};
void print_transaction_totals(const struct plan *plan, const struct transaction_totals *totals);

struct host_load {
    uint64_t busy, total;
};
struct host_load host_load_now(void);
/* Times the same operation again, one at a time, and prints that with the stream's figures. */
void print_performance(const struct plan *plan, const struct result *stream,
                       struct host_load before, struct link *link, DAT_LMR_TRIPLET *local,
                       const DAT_RMR_TRIPLET *remote);

void progress_start(const char *label, const _Atomic uint64_t *done, uint64_t total);
void progress_stop(void);

#endif
