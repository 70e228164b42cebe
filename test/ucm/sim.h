/*
 * A simulated cluster. Each node runs the real protocol engine, and each side of a connection the
 * real endpoint state machine. The network, the adapters and the clock are made up, and everything
 * follows from one seed. A broken invariant prints that seed and aborts.
 */
#ifndef TEST_UCM_SIM_H
#define TEST_UCM_SIM_H

#include "dapl/ep/connection/table.h"
#include "openib_ucm/protocol/engine.h"

struct sim_world;

struct sim_weather {
    unsigned loss, repeats; /* percentages */
    uint64_t most_delay;    /* each packet takes from 1 us to this long, so packets overtake */
    bool no_icmp;
    unsigned allocation_failures; /* per thousand */
};

struct sim_event {
    struct dapl_heap_node node;
    void (*happen)(struct sim_world *world, struct sim_event *event);
};

struct sim_host {
    struct ucm_route route;
    struct dapl_list nodes;
    uint64_t cut_until;
};

/* A process with one IA. */
struct sim_node {
    struct ucm_engine engine;
    uint64_t counters[DCNT_IA_ALL_COUNTERS];
    struct sim_world *world;
    struct sim_host *host;
    struct dapl_list host_link, sides;
    struct sim_event alarm;
    unsigned index, life; /* a restart begins a new life */
    bool running, muted, asked_in_vain;
    uint64_t stopped_until, busy_until;
    /* If each packet takes it time, a burst overflows its receive queue. */
    uint64_t service_time, queue_empty_at;

    bool listening;
    uint64_t qualifier;
    unsigned backlog, undecided;
    struct ucm_qp limits; /* what its QPs offer; a zero MTU means at random */
    uint32_t next_qpn;
    uint64_t sent[UCM_TYPES], probes;
    uint8_t last_question[UCM_LOOKUP_SIZE];
};

/* One end of a connection, or a request that awaits its consumer's decision. */
struct sim_side {
    struct sim_node *node;
    struct dapl_list node_link; /* until it ends */
    uint32_t number;
    struct sim_side *origin;               /* the requester, if this is not */
    struct sim_side *acceptors, *next_one; /* of a requester: where its request was offered */
    struct sim_side *partner;

    struct dapl_conn *conn;
    enum dapl_ep_state state;
    unsigned timer_serial, lost_joins;
    struct ucm_qp qp;
    struct ucm_terms terms;
    unsigned life;
    uint64_t qualifier;
    uint64_t drain_time; /* the most that a graceful close takes to finish its requests */
    int data_size;
    bool datagram, undecided, joined, released, probing;

    /* What has happened to it. */
    bool rejected;
    bool provoked; /* of a requester: someone did something that may end the connection */
    bool harmed;   /* of a requester: something other than a graceful close */
    unsigned established, endings;
    DAT_EVENT_NUMBER cause;
    uint64_t ended_at;
};

struct sim_world {
    /* Set these before sim_start; the hooks may be NULL. */
    uint64_t seed;
    struct sim_weather weather;
    struct ucm_timing timing; /* zeroed means the defaults */
    void (*on_request)(struct sim_side *side);
    void (*on_established)(struct sim_side *side);
    bool (*loses)(struct sim_node *sender, const struct ucm_message *message);
    bool impatient; /* DREQs are given up so early that a close may look like a fault */
    bool forged;    /* not every message is genuine, so the sides need not agree */

    uint64_t random, now;
    struct dapl_heap events;
    struct sim_host *hosts;
    struct sim_node *nodes;
    unsigned host_count, node_count;
    struct sim_side **sides;
    uint32_t side_count, side_room;
    bool in_call, listeners_closed;
    bool disturbed; /* a host was cut off, or memory is short: any connection may fail */
    uint64_t packets;
    size_t memory_before;
};

/* world.c */
_Noreturn void sim_fail(const struct sim_world *world, const char *format, ...) DAPL_PRINTF(2, 3);
#define sim_check(world, condition, ...) ((condition) ? (void)0 : sim_fail(world, __VA_ARGS__))
uint64_t sim_below(struct sim_world *world, uint64_t bound);
bool sim_chance(struct sim_world *world, unsigned percent);

struct ucm_timing sim_default_timing(void);
/* Node i is on host i modulo the number of hosts. */
void sim_start(struct sim_world *world, unsigned nodes, unsigned hosts);
void sim_run(struct sim_world *world, uint64_t duration);
/* Closes everything, lets every timer run out, and checks that nothing is left. */
void sim_finish(struct sim_world *world);

/* `size` is that of the structure that begins with the event. It is freed once it has happened. */
struct sim_event *sim_event_add(struct sim_world *world, uint64_t delay, size_t size,
                                void (*happen)(struct sim_world *, struct sim_event *));
/* If the node is stopped, puts the event off until it runs again. */
bool sim_event_waits(struct sim_event *event, struct sim_node *node);

typedef void sim_action(struct sim_node *node, void *subject, uint64_t detail);
/* It waits while the node is stopped, and is forgotten if the node's life ends first. */
void sim_later(struct sim_node *node, uint64_t delay, sim_action *action, void *subject,
               uint64_t detail);
/* Call after any call into the node's engine. */
void sim_schedule(struct sim_node *node);

void sim_boot(struct sim_node *node);
void sim_close_ia(struct sim_node *node);
void sim_kill(struct sim_node *node);
void sim_stop(struct sim_node *node, uint64_t duration);
void sim_cut(struct sim_node *node, uint64_t duration); /* its host, off the network */
/* False if another node of the host has the port. */
bool sim_listen(struct sim_node *node, uint64_t qualifier, unsigned backlog);
void sim_unlisten(struct sim_node *node);

/* network.c */
void sim_send(struct ucm_engine *engine, struct ucm_target to, const uint8_t *bytes, size_t size);
bool sim_ask(struct ucm_engine *engine, const struct ucm_socket *to, const uint8_t *bytes);
struct in6_addr sim_address(const struct sim_node *node);
/* These hand bytes to a node at once, as if from the sender. */
void sim_deliver(struct sim_node *node, const struct sim_node *sender, const uint8_t *bytes,
                 size_t size);
void sim_deliver_lookup(struct sim_node *node, struct sim_node *sender, const uint8_t *bytes,
                        size_t size);

/* consumer.c */
extern const struct ucm_ops sim_ops;
struct sim_side *sim_connect(struct sim_node *node, const struct sim_node *host, uint64_t qualifier,
                             uint64_t timeout, bool datagram);
void sim_accept(struct sim_side *side);
void sim_reject(struct sim_side *side);
/* A close by the consumer, or DAPL_ON_DTO_FAILED. Does nothing to a side that has ended. */
void sim_end(struct sim_side *side, enum dapl_ep_input how);
void sim_end_all(struct sim_node *node);
/* Whether it is in the midst of something, or half open. */
bool sim_is_unsettled(const struct sim_side *side);

/* memory.c: the program is linked so that calloc and free, and only they, are watched. */
size_t sim_memory(void);
size_t sim_peak_memory(void);             /* since the last call */
void sim_starve(struct sim_world *world); /* NULL ends it */
void *sim_allocate(size_t size);
void sim_release(void *memory);

static inline struct sim_node *sim_node_of(struct ucm_engine *engine)
{
    return dapl_container_of(engine, struct sim_node, engine);
}

#endif
