/* The fabric and the IP network: they lose, repeat, delay and reorder. */
#include <string.h>

#include "test/ucm/sim.h"

enum { HOST_INDEX_AT = 12, QUEUE_DEPTH = 256 };

struct packet {
    struct sim_event event;
    struct sim_node *sender;
    struct sim_host *host;
    uint32_t destination; /* a QP number or a UDP port */
    uint16_t reply_port;
    bool queued;
    size_t size;
    uint8_t bytes[UCM_MESSAGE_MAX];
};

struct in6_addr sim_address(const struct sim_node *node)
{
    const uint32_t index = (uint32_t)(node->host - node->world->hosts);
    struct in6_addr address = {.s6_addr = {0x20, 0x01, 0x0d, 0xb8}};
    memcpy(&address.s6_addr[HOST_INDEX_AT], &index, sizeof(index));
    return address;
}

static struct sim_host *host_at(const struct sim_world *world, const struct in6_addr *address)
{
    uint32_t index;
    memcpy(&index, &address->s6_addr[HOST_INDEX_AT], sizeof(index));
    return index < world->host_count ? &world->hosts[index] : NULL;
}

static void launch(struct packet packet, const uint8_t *bytes,
                   void (*arrive)(struct sim_world *, struct sim_event *))
{
    struct sim_world *world = packet.sender->world;
    world->packets++;
    if (packet.sender->muted || packet.sender->host->cut_until > world->now ||
        packet.host->cut_until > world->now)
        return;
    memcpy(packet.bytes, bytes, packet.size);
    for (int copies = 1 + sim_chance(world, world->weather.repeats); copies; copies--) {
        if (sim_chance(world, world->weather.loss))
            continue;
        const uint64_t delay = DAPL_USEC + sim_below(world, world->weather.most_delay + 1);
        struct packet *copy = (struct packet *)sim_event_add(world, delay, sizeof(*copy), arrive);
        memcpy(&copy->sender, &packet.sender, sizeof(packet) - offsetof(struct packet, sender));
    }
}

/* False if the packet has been put off, or has found the node's queue full. */
static bool is_next(struct sim_event *event, struct sim_node *node)
{
    struct sim_world *world = node->world;
    struct packet *packet = dapl_container_of(event, struct packet, event);
    if (!node->service_time || packet->queued)
        return !sim_event_waits(event, node);
    if (node->queue_empty_at < world->now + QUEUE_DEPTH * node->service_time) {
        packet->queued = true;
        node->queue_empty_at = DAPL_MAX(node->queue_empty_at, world->now) + node->service_time;
        dapl_heap_set(&world->events, &event->node, node->queue_empty_at);
    }
    return false;
}

void sim_deliver(struct sim_node *node, const struct sim_node *sender, const uint8_t *bytes,
                 size_t size)
{
    struct ucm_message message;
    if (!ucm_screen(&node->engine, &message, bytes, size))
        return;
    ucm_receive(&node->engine, node->world->now, &message,
                (struct ucm_target){&sender->host->route, sender->index});
    sim_schedule(node);
}

static void datagram_arrives(struct sim_world *world, struct sim_event *event)
{
    const struct packet *packet = dapl_container_of(event, struct packet, event);
    if (packet->destination >= world->node_count)
        return;
    struct sim_node *node = &world->nodes[packet->destination];
    if (node->host == packet->host && node->running && is_next(event, node))
        sim_deliver(node, packet->sender, packet->bytes, packet->size);
}

void sim_send(struct ucm_engine *engine, struct ucm_target to, const uint8_t *bytes, size_t size)
{
    struct sim_node *node = sim_node_of(engine);
    struct ucm_message message;
    const char *flaw = ucm_message_decode(&message, bytes, size);
    sim_check(node->world, !flaw, "sent a message %s", flaw);
    node->sent[message.type]++;
    if (node->world->loses && node->world->loses(node, &message))
        return;
    launch((struct packet){.sender = node,
                           .host = dapl_container_of(to.route, struct sim_host, route),
                           .destination = to.qpn,
                           .size = size},
           bytes, datagram_arrives);
}

static struct sim_node *holder_of(const struct sim_host *host, uint32_t port)
{
    dapl_list_each (struct sim_node, node, &host->nodes, host_link)
        if (node->running && (node->engine.self.socket.port == port ||
                              (node->listening && ucm_qualifier_port(node->qualifier) == port)))
            return node;
    return NULL;
}

static void lookup_arrives(struct sim_world *world, struct sim_event *event);

static void receive_lookup(struct sim_node *node, struct sim_host *from, uint16_t reply_port,
                           const uint8_t *bytes, size_t size)
{
    struct sim_world *world = node->world;
    struct ucm_lookup lookup;
    const enum ucm_lookup_step step =
        ucm_lookup_receive(&node->engine, world->now, &lookup, bytes, size);
    if (step == UCM_LOOKUP_REPLY) {
        uint8_t answer[UCM_LOOKUP_SIZE];
        sim_check(world, sizeof(answer) <= size, "an answer is longer than its question");
        ucm_lookup_encode(&lookup, answer);
        launch(
            (struct packet){
                .sender = node, .host = from, .destination = reply_port, .size = sizeof(answer)},
            answer, lookup_arrives);
    } else if (step == UCM_LOOKUP_MAKE_ROUTE && host_at(world, &lookup.place.gid)) {
        ucm_lookup_routed(&node->engine, world->now, &lookup,
                          &host_at(world, &lookup.place.gid)->route);
    }
    sim_schedule(node);
}

void sim_deliver_lookup(struct sim_node *node, struct sim_node *sender, const uint8_t *bytes,
                        size_t size)
{
    receive_lookup(node, sender->host, sender->engine.self.socket.port, bytes, size);
}

static void bounce_arrives(struct sim_world *world, struct sim_event *event)
{
    const struct packet *packet = dapl_container_of(event, struct packet, event);
    struct sim_node *node = holder_of(packet->host, packet->destination);
    if (!node || sim_event_waits(event, node))
        return;
    ucm_lookup_bounced(&node->engine, world->now, packet->bytes, packet->size, true);
    sim_schedule(node);
}

static void lookup_arrives(struct sim_world *world, struct sim_event *event)
{
    const struct packet *packet = dapl_container_of(event, struct packet, event);
    struct sim_node *node = holder_of(packet->host, packet->destination);
    if (node && is_next(event, node))
        receive_lookup(node, packet->sender->host, packet->reply_port, packet->bytes, packet->size);
    else if (!node && packet->reply_port && !world->weather.no_icmp)
        launch((struct packet){.sender = packet->sender,
                               .host = packet->sender->host,
                               .destination = packet->reply_port,
                               .size = packet->size},
               packet->bytes, bounce_arrives);
}

bool sim_ask(struct ucm_engine *engine, const struct ucm_socket *to, const uint8_t *bytes)
{
    struct sim_node *node = sim_node_of(engine);
    struct sim_host *host = host_at(node->world, &to->host);
    memcpy(node->last_question, bytes, UCM_LOOKUP_SIZE);
    if (host)
        launch((struct packet){.sender = node,
                               .host = host,
                               .destination = to->port,
                               .reply_port = engine->self.socket.port,
                               .size = UCM_LOOKUP_SIZE},
               bytes, lookup_arrives);
    return host;
}
