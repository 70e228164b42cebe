/*
 * A transaction test in progress. Only its connections and its start and end differ between our
 * protocol (transaction.c) and upstream's (upstream_transaction.c). A worker's thread alone uses
 * its endpoints, and only within transaction_work.
 */
#ifndef DAPLTEST_TRANSACTION_H
#define DAPLTEST_TRANSACTION_H

#include <pthread.h>

#include "test/programs/dapltest/plan.h"
#include "test/programs/dapltest/stats.h"

/*
 * With validation, three sends end each iteration. The first says that one side's operations are
 * done, and the second that the other's are, so each can check and refill its buffers. The third
 * says that the first side has.
 */
enum { SYNC_OPS = 3, MAX_STEPS = MAX_OPS + SYNC_OPS };

struct step {
    struct op op;
    size_t offset;        /* of its buffer, in every endpoint's region */
    uint32_t posted_size; /* of each segment, with any padding */
    bool is_mine;
};

struct transaction;
struct endpoint;

/* Where upstream's protocol differs from ours. */
struct dialect {
    bool server_syncs_first;
    uint32_t sync_bytes;
    uint32_t target_alignment; /* of the segments at the peer of a checked RDMA operation */
    bool fills_with_iteration; /* every byte holds its number, from 1 */
    unsigned extra_receives, extra_bytes; /* for each endpoint's own use */
    void (*before_last_iteration)(const struct transaction *transaction, struct endpoint *endpoint);
};

struct endpoint {
    struct link link;
    struct region region;
    DAT_RMR_TRIPLET targets[MAX_STEPS]; /* the peer's buffer for each step */
    unsigned number;
    uint64_t messages_read;
};

struct worker {
    pthread_t thread;
    const struct transaction *transaction;
    DAT_CNO_HANDLE cno;
    struct endpoint *endpoints;
    struct stats stats;
};

struct transaction {
    const struct plan *plan;
    struct dialect dialect;
    bool is_server;
    struct step steps[MAX_STEPS];
    unsigned step_count;
    size_t extra_offset;
    uint64_t bytes_received; /* in one iteration on one endpoint */
    struct worker *workers;
    struct endpoint *endpoints; /* those of all the workers */
    unsigned endpoint_count;
};

/* Makes the endpoints and fills their buffers. It neither posts nor connects. */
struct transaction *transaction_create(const struct session *session, const struct plan *plan,
                                       struct dialect dialect);
/* Those of the first iteration. The last iteration leaves none behind. */
void transaction_post_receives(const struct transaction *transaction, struct endpoint *endpoint);
/* Runs the threads, and returns when they have ended. */
void transaction_work(struct transaction *transaction);
void transaction_report(const struct transaction *transaction);
/* The caller has freed the links. */
void transaction_free(struct transaction *transaction);

#endif
