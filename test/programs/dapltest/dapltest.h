/* dapltest: the command line, and the tests that it selects. */
#ifndef DAPLTEST_H
#define DAPLTEST_H

#include "test/programs/dapltest/plan.h"
#include "test/programs/dapltest/stats.h"

enum format { FORMAT_TABLE, FORMAT_JSON, FORMAT_CSV };
enum { MAX_SIZES = 256 };
enum { DEFAULT_PORT = 45278, UPSTREAM_PORT = 62000 };

struct fabric_options {
    const char *host_file, *json_path, *csv_path, *svg_path;
    double slow_factor;
    double least_mb_per_second, most_latency_us; /* 0 sets no limit */
};

/* The plan, and what the server need not know. */
struct options {
    struct venue venue;
    struct plan plan;
    enum format format;
    uint32_t sizes[MAX_SIZES], size_count;
    uint32_t warmup;
    bool warmup_given;
    uint32_t most_objects, width;
    uint32_t chosen;     /* a bit for each limit test or function case; 0 chooses all */
    const char *feature; /* of the function test */
    struct fabric_options fabric;
};

void options_parse(struct options *options, int argc, char **argv);
const char *test_name(enum test test);

/* Finds the server of an open session. Returns false if it is upstream's. */
bool client_meet(struct session *session, const struct plan *plan);
/* The server's side of a session. Returns whether the client asked it to quit. */
bool serve_client(struct session *session);
void announce_passed(enum test test);
int server_loop(const struct venue *venue);

/* Both sides run these. The server passes no options. */
void transaction_run(struct session *session, const struct plan *plan);
void measure_transfers(struct session *session, const struct plan *plan,
                       const struct options *options);
/* The least min_us and mean_us of a few runs, for the side that leads. */
struct summary measure_best(struct session *session, const struct plan *plan, bool leads,
                            unsigned most_runs);
void measure_connections(struct session *session, const struct plan *plan,
                         const struct options *options);

/* The bit for a name such as "limit_pz", or 0. */
uint32_t limit_named(const char *name);
void limits_run(const struct options *options);

/* How many cases a feature such as "pz" has, or 0. */
unsigned feature_case_count(const char *feature);
void functions_run(const struct options *options);

#endif
