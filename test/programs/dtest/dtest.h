/* dtest: main.c reads the command line, connects and closes; stages.c moves and checks data. */
#ifndef DTEST_H
#define DTEST_H

#include "test/programs/common/session.h"

enum mode { MODE_EVERYTHING, MODE_WRITE_STREAM, MODE_WRITE_PINGPONG };

/* What both sides must agree on. It is a control message; 0 stands for "not given". */
struct plan {
    uint32_t mode;
    uint32_t size, burst, signal_rate;
    uint32_t one_way, validates, all_sizes, size_step;
};

struct run {
    struct session session;
    struct plan plan;
    struct link link;
    bool quiet;
};

/* Requests that may be outstanding. */
unsigned stages_depth(const struct plan *plan, const struct adapter *adapter);
void stages_run(struct run *run);
void report(const struct run *run, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
