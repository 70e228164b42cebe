/* The test that a client asks of its server. It is a control message, so all of it is words. */
#ifndef DAPLTEST_PLAN_H
#define DAPLTEST_PLAN_H

#include "test/programs/common/session.h"

/* These numbers are on the wire. */
enum test {
    TEST_SERVER,
    TEST_QUIT,
    TEST_LIMITS,
    TEST_TRANSACTION,
    TEST_PERFORMANCE,
    TEST_LATENCY,
    TEST_BANDWIDTH,
    TEST_RATE,
    TEST_CONNECT,
    TEST_FUNCTIONS, /* from here on, unknown to a server that does not redirect probes */
    TEST_EAGER,
    TEST_EXCHANGE,
    TEST_FABRIC,
    TEST_PAIR, /* what one server asks of another in the fabric test */
    TEST_KINDS
};

/* What the target of an RDMA operation does meanwhile. */
enum target { TARGET_IDLE, TARGET_SPIN, TARGET_POLL, TARGET_KINDS };

enum { MAX_OPS = 100, MAX_SEGMENTS = 64, MAX_THREADS = 256, MAX_ENDPOINTS = 1024 };

struct op {
    uint32_t by_server, transfer;
    uint32_t segment_size, segments; /* of a sweep, the largest size */
    uint32_t reaped_late;            /* the send is not waited for until the next receive */
};

struct plan {
    uint32_t test;
    uint32_t iterations; /* in a measurement, 0 leaves the choice to it */
    uint32_t window, target;
    union {
        uint32_t threads;
        uint32_t compute_us; /* of the exchange test */
    };
    uint32_t endpoints;
    uint32_t polls, validates, uses_cno, uses_rsps;
    uint32_t op_count;
    struct op ops[MAX_OPS];
};

extern const char *const transfer_names[TRANSFER_KINDS];
extern const char *const target_names[TARGET_KINDS];

static inline uint32_t op_bytes(const struct op *op)
{
    return op->segment_size * op->segments;
}

static inline bool is_measurement(enum test test)
{
    return (test >= TEST_PERFORMANCE && test <= TEST_RATE) || test == TEST_EAGER ||
           test == TEST_EXCHANGE;
}

/* Why it cannot be run, or NULL. The server asks too, as the plan came over the network. */
const char *plan_fault(const struct plan *plan);

#endif
