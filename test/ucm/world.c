/* The clock, and the lives of nodes. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/util/random.h"
#include "test/ucm/sim.h"

#define LONGEST_SETTLING (7200 * DAPL_SEC)

void sim_fail(const struct sim_world *world, const char *format, ...)
{
    fprintf(stderr, "seed %" PRIu64 " fails at %.6f s: ", world->seed,
            (double)world->now / DAPL_SEC);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

uint64_t sim_below(struct sim_world *world, uint64_t bound)
{
    return dapl_random_next(&world->random) % bound;
}

bool sim_chance(struct sim_world *world, unsigned percent)
{
    return sim_below(world, 100) < percent;
}

struct sim_event *sim_event_add(struct sim_world *world, uint64_t delay, size_t size,
                                void (*happen)(struct sim_world *, struct sim_event *))
{
    struct sim_event *event = sim_allocate(size);
    event->happen = happen;
    dapl_heap_set(&world->events, &event->node, world->now + delay);
    return event;
}

bool sim_event_waits(struct sim_event *event, struct sim_node *node)
{
    if (node->stopped_until <= node->world->now)
        return false;
    const uint64_t after = sim_below(node->world, DAPL_MSEC);
    dapl_heap_set(&node->world->events, &event->node, node->stopped_until + after);
    return true;
}

struct deed {
    struct sim_event event;
    struct sim_node *node;
    unsigned life;
    sim_action *action;
    void *subject;
    uint64_t detail;
};

static void do_deed(struct sim_world *world, struct sim_event *event)
{
    (void)world;
    const struct deed *deed = dapl_container_of(event, struct deed, event);
    if (deed->life != deed->node->life || sim_event_waits(event, deed->node))
        return;
    deed->action(deed->node, deed->subject, deed->detail);
    sim_schedule(deed->node);
}

void sim_later(struct sim_node *node, uint64_t delay, sim_action *action, void *subject,
               uint64_t detail)
{
    struct deed *deed = (struct deed *)sim_event_add(node->world, delay, sizeof(*deed), do_deed);
    deed->node = node;
    deed->life = node->life;
    deed->action = action;
    deed->subject = subject;
    deed->detail = detail;
}

static void ring_alarm(struct sim_world *world, struct sim_event *event)
{
    struct sim_node *node = dapl_container_of(event, struct sim_node, alarm);
    if (sim_event_waits(event, node))
        return;
    ucm_expire(&node->engine, world->now);
    sim_schedule(node);
}

void sim_schedule(struct sim_node *node)
{
    struct sim_world *world = node->world;
    const uint64_t deadline = node->running ? ucm_deadline(&node->engine) : DAPL_NEVER;
    if (deadline == DAPL_NEVER)
        dapl_heap_remove(&world->events, &node->alarm.node);
    else if (!dapl_heap_holds(&node->alarm.node) || node->alarm.node.key != deadline)
        dapl_heap_set(&world->events, &node->alarm.node, DAPL_MAX(deadline, world->now));
}

static void run_until(struct sim_world *world, uint64_t end)
{
    while (world->events.least && world->events.least->key <= end) {
        struct sim_event *event = dapl_container_of(world->events.least, struct sim_event, node);
        world->now = event->node.key;
        dapl_heap_remove(&world->events, &event->node);
        event->happen(world, event);
        if (event->happen != ring_alarm && !dapl_heap_holds(&event->node))
            sim_release(event);
    }
}

void sim_run(struct sim_world *world, uint64_t duration)
{
    const uint64_t end = world->now + duration;
    run_until(world, end);
    world->now = end;
}

/* A new life has the QP number of the last, and sometimes its port, as a real restart may. */
void sim_boot(struct sim_node *node)
{
    struct sim_world *world = node->world;
    const unsigned neighbour = node->index / world->host_count;
    node->engine = (struct ucm_engine){
        .ops = &sim_ops,
        .timing = world->timing,
        .self = {.place = {.gid = sim_address(node), .fabric = UCM_ROCE_V2, .global = true},
                 .qpn = node->index,
                 .socket = {sim_address(node),
                            (uint16_t)(UCM_OWN_PORT_FIRST + 2 * neighbour + sim_below(world, 2))}},
        .counters = node->counters,
        .random = dapl_random_next(&world->random),
    };
    ucm_start(&node->engine);
    node->running = true;
}

void sim_close_ia(struct sim_node *node)
{
    sim_unlisten(node);
    sim_end_all(node);
    ucm_stop(&node->engine);
    sim_check(node->world, !node->engine.timers.least, "a timer outlives its engine");
    node->running = false;
    node->stopped_until = 0;
    node->life++;
    sim_schedule(node);
}

void sim_kill(struct sim_node *node)
{
    node->muted = true;
    sim_close_ia(node);
    node->muted = false;
}

void sim_stop(struct sim_node *node, uint64_t duration)
{
    node->stopped_until = node->world->now + duration;
}

void sim_cut(struct sim_node *node, uint64_t duration)
{
    node->host->cut_until = node->world->now + duration;
    node->world->disturbed = true;
}

bool sim_listen(struct sim_node *node, uint64_t qualifier, unsigned backlog)
{
    dapl_list_each (struct sim_node, other, &node->host->nodes, host_link)
        if (other->listening &&
            ucm_qualifier_port(other->qualifier) == ucm_qualifier_port(qualifier))
            return false;
    node->listening = true;
    node->qualifier = qualifier;
    node->backlog = backlog;
    return true;
}

void sim_unlisten(struct sim_node *node)
{
    if (!node->listening)
        return;
    node->listening = false;
    node->world->listeners_closed = true;
    ucm_unlisten(&node->engine, node->world->now, node->qualifier);
    sim_schedule(node);
}

struct ucm_timing sim_default_timing(void)
{
    struct dapl_settings settings = {0};
    for (size_t i = 0; i < dapl_setting_count; i++)
        if (dapl_setting_table[i].kind == DAPL_SETTING_NUMBER)
            memcpy((char *)&settings + dapl_setting_table[i].offset,
                   &dapl_setting_table[i].fallback, sizeof(int64_t));
    return ucm_timing_from(&settings);
}

void sim_start(struct sim_world *world, unsigned nodes, unsigned hosts)
{
    sim_check(world, hosts > 0, "a world needs a host");
    world->random ^= world->seed;
    world->now = DAPL_SEC;
    world->memory_before = sim_memory();
    world->disturbed |= world->weather.allocation_failures > 0;
    if (!world->timing.rep_time)
        world->timing = sim_default_timing();
    world->host_count = hosts;
    world->hosts = sim_allocate(hosts * sizeof(*world->hosts));
    for (unsigned i = 0; i < hosts; i++)
        dapl_list_init(&world->hosts[i].nodes);

    world->node_count = nodes;
    world->nodes = sim_allocate(nodes * sizeof(*world->nodes));
    for (unsigned i = 0; i < nodes; i++) {
        struct sim_node *node = &world->nodes[i];
        node->world = world;
        node->index = i;
        node->host = &world->hosts[i % hosts];
        node->alarm.happen = ring_alarm;
        dapl_list_append(&node->host->nodes, &node->host_link);
        dapl_list_init(&node->sides);
        sim_boot(node);
    }
    sim_starve(world->weather.allocation_failures ? world : NULL);
}

static void check_empty(struct sim_node *node)
{
    const struct ucm_engine *engine = &node->engine;
    sim_check(node->world,
              !engine->peers.count && !engine->directory.count && !engine->lobbies.count &&
                  !engine->remote_qps.count,
              "node %u keeps records with no timer to end them", node->index);
    sim_check(node->world,
              !engine->in_window && !engine->waiting && !engine->time_wait_count &&
                  !engine->idle_count,
              "node %u counts records that it does not have", node->index);
}

void sim_finish(struct sim_world *world)
{
    struct sim_node *const end = world->nodes + world->node_count;
    world->on_request = NULL;
    for (struct sim_node *node = world->nodes; node < end; node++) {
        sim_unlisten(node);
        sim_end_all(node);
        node->life++; /* the consumer's plans are off */
    }
    run_until(world, world->now + LONGEST_SETTLING);
    sim_check(world, !world->events.least, "a timer never ends");

    for (struct sim_node *node = world->nodes; node < end; node++) {
        if (node->running) {
            check_empty(node);
            sim_close_ia(node);
        }
    }
    sim_starve(NULL);
    for (unsigned i = 0; i < world->host_count; i++)
        sim_check(world, !world->hosts[i].route.holders, "a route is still held");
    sim_check(world, sim_memory() == world->memory_before, "%zu bytes leaked",
              sim_memory() - world->memory_before);

    for (uint32_t i = 0; i < world->side_count; i++)
        sim_release(world->sides[i]);
    sim_release(world->sides);
    sim_release(world->nodes);
    sim_release(world->hosts);
}
