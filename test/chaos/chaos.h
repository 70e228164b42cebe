/*
 * The chaos test. Worker processes, each with several threads ("lanes"), connect to one another
 * while a supervisor stops and kills them. What a connection does follows from its number, so each
 * side knows what the other sends. Both write down what they saw in a ledger in shared memory.
 */
#ifndef TEST_CHAOS_CHAOS_H
#define TEST_CHAOS_CHAOS_H

#include "test/kit/process.h"

enum { WORKERS = 4, LANES = 2, OPERATIONS = 6, LARGEST = 80 << 10 };
enum side { CLIENT, SERVER };
enum operation { SEND, WRITE, READ, BIND_FOR_ZONE, BIND_FOR_ENDPOINT };
enum ending { WAIT_FOR_PEER, CLOSE_GRACEFULLY, CLOSE_ABRUPTLY, FREE_ENDPOINT, REJECT };

/* One side's part in a connection. */
struct script {
    int count, sends;
    bool uses_srq;
    struct step {
        enum operation operation;
        size_t size;
        uint64_t seed;
        bool suppressed; /* never the last, whose event accounts for the others */
    } steps[OPERATIONS];
    enum ending ending;
    int ends_after;      /* this many of its events */
    int early_receives;  /* posted before it is established */
    DAT_TIMEOUT timeout; /* of the connect */
    bool recycles;       /* resets its endpoint afterwards, rather than replace it */
};

/* What one side saw. */
struct account {
    uint8_t established, closed_itself, was_graceful;
    uint8_t posted, succeeded; /* of its own steps */
    uint8_t arrived;           /* a bit for each of the peer's steps whose bytes are here */
    uint16_t event;            /* 0 if it freed the endpoint first */
};

struct entry {
    struct account accounts[2];
    _Atomic pid_t acceptor;
    atomic_uint filed;
};

struct ledger {
    uint64_t seed, capacity;
    bool faults_are_injected;
    atomic_bool is_iwarp, has_windows, has_srq;
    atomic_bool repeats_binds; /* that follow a request which it sends again, so they come first */
    atomic_bool loses_half_filled_buffers; /* of an SRQ, which then gets only single packets */
    _Atomic uint64_t attempts, lifetimes, quota, compared, bytes;
    _Atomic uint64_t endings[8]; /* by event number; 0 is a freed endpoint */
    atomic_int audit;            /* raised by the supervisor when all is quiet */
    atomic_bool over;
    struct worker_page {
        atomic_int audited;
        struct lane_page {
            _Atomic DAT_CONN_QUAL qualifier; /* 0 until it listens */
            atomic_int busy;
        } lanes[LANES];
        struct sockaddr_in6 address;
    } workers[WORKERS];
    struct entry entries[];
};

extern struct ledger *ledger;

uint64_t random_next(uint64_t *state);
struct script script_for(uint64_t connection, enum side side);
void ledger_create(uint64_t lifetimes, uint64_t seed);
uint64_t ledger_open_entry(void);
void ledger_note_request(uint64_t connection);
/* The side that files second compares the two accounts. */
void ledger_file(uint64_t connection, enum side side, struct account account);

#define IS_FROM_POOL (UINT64_C(1) << 63) /* in a cookie, beside the buffer's number */

struct pool {
    DAT_SRQ_HANDLE srq; /* NULL if the device has none */
    struct region memory;
    int buffers;
};

struct pool pool_make(struct node *node, int most_messages);
void pool_supply(const struct pool *pool, int buffer);
void pool_expect_full(const struct pool *pool);

struct windows {
    DAT_RMR_HANDLE offered, spare, endpoints;
    DAT_RMR_CONTEXT context; /* of the first; 0 until a bind has succeeded */
};

struct windows windows_make(const struct node *node);
DAT_RETURN windows_bind(struct windows *windows, enum operation operation,
                        const struct region *memory, DAT_EP_HANDLE ep, DAT_RMR_COOKIE cookie,
                        DAT_COMPLETION_FLAGS flags);
void windows_after_connection(struct windows *windows, const struct script *script,
                              const struct account *account);

/* Runs until the ledger says that it is over. */
void lane_run(struct node *node, struct lane_page *page);

#endif
