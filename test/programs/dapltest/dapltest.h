/* dapltest: the command line, and the tests that it selects. */
#ifndef DAPLTEST_H
#define DAPLTEST_H

#include "test/programs/dapltest/plan.h"

enum format { FORMAT_TABLE, FORMAT_JSON, FORMAT_CSV };
enum { MAX_SIZES = 256 };

/* The plan, and what the server need not know. */
struct options {
    struct venue venue;
    struct plan plan;
    enum format format;
    uint32_t sizes[MAX_SIZES], size_count;
    uint32_t warmup;
    bool warmup_given;
    uint32_t most_objects, width;
    uint32_t limits; /* a bit for each limit test */
};

void options_parse(struct options *options, int argc, char **argv);
const char *test_name(enum test test);

/* The server's side of a session. Returns whether the client asked it to quit. */
bool serve_client(struct session *session);
int server_loop(struct venue *venue);

/* Both sides run these. The server passes no options. */
void transaction_run(struct session *session, const struct plan *plan);
void measure_transfers(struct session *session, const struct plan *plan,
                       const struct options *options);
void measure_connections(struct session *session, const struct plan *plan,
                         const struct options *options);

/* The bit for a name such as "limit_pz", or 0. */
uint32_t limit_named(const char *name);
void limits_run(const struct options *options);

#endif
