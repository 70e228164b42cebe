#include "test/ucm/scenario.h"

#define LONGEST_DISTURBANCE (70 * DAPL_SEC)

enum { SETTLING_SECONDS = 1200, QUALIFIERS = 2, FIRST_QUALIFIER = 5000 };

/* From microseconds to seconds, each scale as likely as the next. */
static uint64_t any_pause(struct sim_world *world)
{
    return sim_below(world, DAPL_USEC << sim_below(world, 22));
}

static void end_somehow(struct sim_node *node, void *subject, uint64_t unused)
{
    (void)unused;
    static const enum dapl_ep_input ways[] = {
        DAPL_ON_GRACEFUL_CLOSE, DAPL_ON_GRACEFUL_CLOSE, DAPL_ON_GRACEFUL_CLOSE,
        DAPL_ON_ABRUPT_CLOSE,   DAPL_ON_ABRUPT_CLOSE,   DAPL_ON_DTO_FAILED,
    };
    struct sim_side *side = subject;
    side->drain_time = any_pause(node->world);
    sim_end(side, ways[sim_below(node->world, DAPL_COUNT_OF(ways))]);
}

static void maybe_end(struct sim_side *side, unsigned percent)
{
    if (sim_chance(side->node->world, percent))
        sim_later(side->node, any_pause(side->node->world), end_somehow, side, 0);
}

static void on_established(struct sim_side *side)
{
    maybe_end(side, 60);
    maybe_end(side, 10);
}

static void decide(struct sim_node *node, void *side, uint64_t unused)
{
    (void)unused;
    if (sim_chance(node->world, 12))
        sim_reject(side);
    else
        sim_accept(side);
    maybe_end(side, 8);
}

static void on_request(struct sim_side *side)
{
    sim_later(side->node, any_pause(side->node->world), decide, side, 0);
}

static void listen_somewhere(struct sim_node *node)
{
    struct sim_world *world = node->world;
    if (!node->listening)
        sim_listen(node, FIRST_QUALIFIER + sim_below(world, QUALIFIERS),
                   1 + (unsigned)sim_below(world, 6));
}

static void connect_somewhere(struct sim_node *node)
{
    struct sim_world *world = node->world;
    const struct sim_node *target = &world->nodes[sim_below(world, world->node_count)];
    const uint64_t qualifier = target->listening && sim_chance(world, 95)
                                   ? target->qualifier
                                   : FIRST_QUALIFIER + sim_below(world, QUALIFIERS);
    const uint64_t timeout = sim_chance(world, 10) ? any_pause(world) : DAPL_NEVER;
    maybe_end(sim_connect(node, target, qualifier, timeout, sim_chance(world, 8)), 8);
}

static void upset(struct sim_node *node, unsigned *disturbances)
{
    struct sim_world *world = node->world;
    const uint64_t choice = sim_below(world, 6);
    if (choice == 0) {
        sim_kill(node);
    } else if (choice == 1) {
        sim_close_ia(node);
    } else if (choice <= 3) {
        sim_unlisten(node);
    } else if (*disturbances) {
        --*disturbances;
        (choice == 4 ? sim_stop : sim_cut)(node, sim_below(world, LONGEST_DISTURBANCE));
    }
}

static void choose_weather(struct sim_world *world)
{
    world->random = ~world->seed;
    world->weather = (struct sim_weather){
        .loss = sim_chance(world, 20) ? 0 : (unsigned)sim_below(world, 26),
        .repeats = (unsigned)sim_below(world, 30),
        .most_delay = any_pause(world) / 4,
        .no_icmp = sim_chance(world, 20),
        .allocation_failures = sim_chance(world, 10) ? 30 : 0,
    };
    world->timing = sim_default_timing();
    /* A request may be offered again after time-wait, so time-wait must outlast a disturbance. */
    world->timing.wait_time = 4 * LONGEST_DISTURBANCE;
    if (sim_chance(world, 25)) {
        /* Closes are given up early, which leaves half-open connections to be found. */
        world->timing.dreq_retries = (unsigned)sim_below(world, 2);
        world->impatient = true;
    }
}

static const struct sim_side *find_unsettled(const struct sim_world *world)
{
    for (uint32_t i = 0; i < world->side_count; i++)
        if (sim_is_unsettled(world->sides[i]))
            return world->sides[i];
    return NULL;
}

static void settle(struct sim_world *world)
{
    sim_run(world, 5 * DAPL_SEC);
    for (int second = 0; find_unsettled(world); second++) {
        const struct sim_side *side = find_unsettled(world);
        sim_check(world, second < SETTLING_SECONDS, "side %u is half open, or stuck in %s",
                  side->number, dapl_ep_state_name(side->state));
        sim_run(world, DAPL_SEC);
    }
}

static void count(const struct sim_world *world, struct sim_tally *tally)
{
    for (uint32_t i = 0; i < world->side_count; i++) {
        const struct sim_side *side = world->sides[i];
        sim_check(world, side->endings == (side->state != DAPL_EP_UNCONNECTED),
                  "side %u has no terminal event", side->number);
        tally->lifetimes += side->conn && !side->origin;
        tally->outcomes[0] += side->established;
        if (side->endings && !side->datagram)
            tally->outcomes[side->cause - DAT_CONNECTION_EVENT_ESTABLISHED]++;
    }
    tally->packets += world->packets;
}

void sim_chaos(uint64_t seed, struct sim_tally *tally)
{
    struct sim_world world = {
        .seed = seed, .on_request = on_request, .on_established = on_established};
    choose_weather(&world);
    const unsigned nodes = 1 + (unsigned)sim_below(&world, 4);
    sim_start(&world, nodes, 1 + (unsigned)sim_below(&world, nodes));

    const unsigned upsets = sim_chance(&world, 50) ? 0 : 8;
    const uint64_t pace = any_pause(&world) + 1;
    unsigned disturbances = 1;
    for (uint64_t steps = 10 + sim_below(&world, 100); steps; steps--) {
        sim_run(&world, sim_below(&world, pace));
        struct sim_node *node = &world.nodes[sim_below(&world, nodes)];
        if (node->stopped_until > world.now)
            continue;
        if (!node->running)
            sim_boot(node);
        listen_somewhere(node);
        if (sim_chance(&world, upsets))
            upset(node, &disturbances);
        else
            connect_somewhere(node);
    }
    settle(&world);
    for (unsigned i = 0; i < nodes; i++)
        sim_end_all(&world.nodes[i]);
    count(&world, tally);
    sim_finish(&world);
}

enum { RANKS_PER_HOST = 32, STORM_BACKLOG = 1024 };

static void accept_now(struct sim_node *node, void *side, uint64_t unused)
{
    (void)node;
    (void)unused;
    sim_accept(side);
}

static void accept_in_turn(struct sim_side *side)
{
    struct sim_node *node = side->node;
    node->busy_until = DAPL_MAX(node->busy_until, node->world->now) + 20 * DAPL_MSEC;
    sim_later(node, node->busy_until - node->world->now, accept_now, side, 0);
}

struct sim_storm_cost sim_storm(uint64_t seed, unsigned ranks)
{
    struct sim_world world = {.seed = seed,
                              .weather = {.loss = 5, .most_delay = 200 * DAPL_USEC},
                              .on_request = accept_in_turn};
    sim_start(&world, ranks + 1, ranks / RANKS_PER_HOST + 1);
    struct sim_node *hub = &world.nodes[0];
    hub->service_time = 50 * DAPL_USEC;
    sim_listen(hub, FIRST_QUALIFIER, STORM_BACKLOG);
    sim_peak_memory();
    const uint64_t began = world.now;
    for (unsigned i = 1; i <= ranks; i++)
        sim_connect(&world.nodes[i], hub, FIRST_QUALIFIER, DAPL_NEVER, false);
    while (hub->counters[DCNT_IA_CM_PASSIVE_EST] < ranks) {
        sim_check(&world, world.now - began < ranks * DAPL_SEC, "the storm does not end");
        sim_run(&world, 100 * DAPL_MSEC);
    }

    const struct sim_storm_cost cost = {world.packets, world.now - began,
                                        sim_peak_memory() - world.memory_before};
    sim_check(&world, world.side_count == 2 * ranks, "there were not %u requests", ranks);
    for (uint32_t i = 0; i < world.side_count; i++)
        sim_check(&world, world.sides[i]->state == DAPL_EP_CONNECTED, "side %u is not connected",
                  i);
    sim_finish(&world);
    return cost;
}
