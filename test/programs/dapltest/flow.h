/* One side of a measurement, and its timed loops. Only the main thread uses it. */
#ifndef DAPLTEST_FLOW_H
#define DAPLTEST_FLOW_H

#include "test/programs/dapltest/plan.h"
#include "test/programs/dapltest/stats.h"

/* Offsets in the `signals` region, on cache lines of their own. */
enum { SIGNAL_IN = 0, SIGNAL_OUT = 128, SIGNAL_FLUSH = 256, SIGNAL_BYTES = 384 };

struct ring_place {
    unsigned slot, lap;
};

struct flow {
    struct link link;
    struct session *session;
    enum test test;
    enum transfer transfer;
    enum target target;
    bool follows; /* it is the target, or answers; as a rule that is the server */
    bool validates, in_pingpong;
    unsigned segments, window, receive_depth, deepest;
    unsigned ring_slots; /* of the eager test */
    struct ring_place ring_out, ring_in;
    double compute_s;
    uint32_t bytes, slot_bytes;
    uint64_t sent, read, round, bytes_due;
    DAT_RMR_TRIPLET remote;
    DAT_LMR_TRIPLET local[MAX_SEGMENTS], inbox[MAX_SEGMENTS];
    struct region source, sink, signals;
    DAT_RMR_TRIPLET peer_source, peer_sink, peer_signals;
    struct stats stats;
};

void flow_post_receives(struct flow *flow);
/* Both sides prepare for a size, pass a barrier, and run. The times are left in flow->stats. */
void flow_prepare(struct flow *flow, uint32_t segment_size);
void flow_run(struct flow *flow, uint32_t warmup, uint32_t count);

/* eager.c. The first sets the window and the link's depth, and returns the size of a ring. */
size_t eager_make_ring(struct flow *flow, const struct plan *plan, struct link_shape *shape);
void eager_clear_ring(struct flow *flow);
void eager_rounds(struct flow *flow, uint32_t count);

#endif
