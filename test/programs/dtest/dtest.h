/*
 * dtest. options.c reads the command line, and main.c finds the peer. With one of ours, stages.c
 * moves and checks the data; with upstream's, upstream_stages.c does. report.c prints.
 */
#ifndef DTEST_H
#define DTEST_H

#include "test/programs/common/session.h"

enum mode { MODE_EVERYTHING, MODE_WRITE_STREAM, MODE_WRITE_PINGPONG };
enum { DEFAULT_SIGNAL_RATE = 10 };

/* What both sides must agree on. It is a control message; 0 stands for "not given". */
struct plan {
    uint32_t mode;
    uint32_t size, burst, signal_rate;
    uint32_t one_way, validates, all_sizes, size_step;
};

struct options {
    struct venue venue;
    struct plan plan;
    uint32_t upstream_burst; /* -B as upstream's dtest reads the same command line */
    bool ia_given, polls, uses_cno;
};

void options_parse(struct options *options, int argc, char **argv);

struct run {
    struct session session;
    struct plan plan;
    struct link_shape shape;
    struct link link;
    bool quiet;
};

/* Requests that may be outstanding. */
unsigned stages_depth(const struct plan *plan, const struct adapter *adapter);
/* Writes or reads plan->burst times. The buffers are cut into `slots`, which are used in turn. */
void post_burst(struct run *run, enum transfer transfer, const struct region *local,
                DAT_RMR_TRIPLET remote, unsigned slots);
void stages_run(struct run *run);

/* A step of the test. Those below also print the line that upstream's dtest has for it. */
void report(const struct run *run, const char *format, ...) __attribute__((format(printf, 2, 3)));
void report_listening(const struct run *run);
void report_connected(const struct run *run);
void report_stream(const struct run *run, enum transfer transfer, double seconds);
void report_messages(const struct run *run, uint32_t count, double seconds);
void report_writes(const struct run *run, uint32_t size, double seconds);
void report_call(const char *function, double seconds);
/* Arranges the lines for a failure. */
void report_begin(void);
void report_passed(const struct run *run);

#endif
