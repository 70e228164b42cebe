/* The client's results on stdout, and its progress on a terminal. For the main thread only. */
#ifndef DAPLTEST_REPORT_H
#define DAPLTEST_REPORT_H

#include "test/programs/dapltest/dapltest.h"
#include "test/programs/dapltest/stats.h"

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

void progress_start(const char *label, const _Atomic uint64_t *done, uint64_t total);
void progress_stop(void);

#endif
