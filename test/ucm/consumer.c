/*
 * What the core does above the protocol, around the real state machine; what the adapter does
 * below it; and the invariants that relate the two sides of a connection.
 */
#include <string.h>

#include "test/ucm/sim.h"

#define CLOSE_TIME (10 * DAPL_SEC)
#define PROBE_TIME (7520 * DAPL_MSEC) /* seven tries of the adapter */

enum { REUSED_QPS = 8, MOST_READS = 16 };

static void feed(struct sim_side *side, enum dapl_ep_input input);

static struct sim_side *requester_of(struct sim_side *side)
{
    return side->origin ? side->origin : side;
}

static void provoke(struct sim_side *side, bool harm)
{
    requester_of(side)->provoked = true;
    requester_of(side)->harmed |= harm;
}

/* QP numbers come round again quickly, as they may on a real adapter. */
static uint32_t free_qpn(struct sim_node *node)
{
    const uint32_t wanted = (uint32_t)sim_below(node->world, REUSED_QPS);
    int looked = 0;
    dapl_list_each (struct sim_side, side, &node->sides, node_link)
        if (side->qp.number == wanted || ++looked == REUSED_QPS)
            return REUSED_QPS + node->next_qpn++;
    return wanted;
}

static struct sim_side *new_side(struct sim_node *node, bool datagram)
{
    struct sim_world *world = node->world;
    if (world->side_count == world->side_room) {
        world->side_room = 2 * world->side_room + 64;
        struct sim_side **larger = sim_allocate(world->side_room * sizeof(struct sim_side *));
        for (uint32_t i = 0; i < world->side_count; i++)
            larger[i] = world->sides[i];
        sim_release(world->sides);
        world->sides = larger;
    }
    struct sim_side *side = sim_allocate(sizeof(*side));
    *side = (struct sim_side){.node = node,
                              .number = world->side_count,
                              .life = node->life,
                              .datagram = datagram,
                              .qp = node->limits,
                              .data_size = (int)sim_below(world, UCM_DATA_MAX + 1)};
    if (!side->qp.mtu)
        side->qp = (struct ucm_qp){.mtu = (uint8_t)(1 + sim_below(world, 5)),
                                   .reads_in = (uint8_t)sim_below(world, MOST_READS + 1),
                                   .reads_out = (uint8_t)sim_below(world, MOST_READS + 1)};
    side->qp.number = free_qpn(node);
    world->sides[world->side_count++] = side;
    dapl_list_append(&node->sides, &side->node_link);
    return side;
}

/* Private data is the side's number, over and over. */
static struct dapl_private_data data_of(const struct sim_side *side)
{
    static uint32_t words[UCM_DATA_MAX / sizeof(uint32_t)];
    for (size_t i = 0; i < DAPL_COUNT_OF(words); i++)
        words[i] = side->number + (uint32_t)i * 0x01010101;
    return (struct dapl_private_data){words, side->data_size};
}

static bool is_data_of(const struct sim_side *side, struct dapl_private_data data)
{
    return data.size == side->data_size &&
           memcmp(data.bytes, data_of(side).bytes, (size_t)data.size) == 0;
}

static struct sim_side *side_of(const struct dapl_conn *conn)
{
    return (struct sim_side *)conn->ep;
}

static void enter_call(const struct sim_side *side)
{
    side->node->world->in_call = true;
}

static void leave_call(const struct sim_side *side)
{
    side->node->world->in_call = false;
    sim_schedule(side->node);
}

static void release(struct sim_side *side, bool broken)
{
    side->released = true;
    dapl_list_remove(&side->node_link);
    enter_call(side);
    ucm_release(side->conn, side->node->world->now, broken);
    leave_call(side);
}

static void feed_later(struct sim_node *node, void *side, uint64_t input)
{
    (void)node;
    feed(side, (enum dapl_ep_input)input);
}

static void time_out(struct sim_node *node, void *subject, uint64_t serial)
{
    (void)node;
    struct sim_side *side = subject;
    if (serial != side->timer_serial)
        return;
    provoke(side, true);
    feed(side, DAPL_ON_TIMEOUT);
}

static void data_arrives(struct sim_node *node, void *subject, uint64_t unused)
{
    (void)unused;
    struct sim_side *side = subject;
    if (side->state != DAPL_EP_ACCEPTING || side->life != node->life)
        return;
    enter_call(side);
    ucm_data_arrived(side->conn, node->world->now);
    leave_call(side);
    feed(side, DAPL_ON_ESTABLISHED);
}

static void establish(struct sim_side *side)
{
    struct sim_world *world = side->node->world;
    sim_check(world, !side->established++, "side %u is established twice", side->number);
    if (!side->origin && side->partner && !side->datagram && sim_chance(world, 30))
        sim_later(side->partner->node, sim_below(world, DAPL_MSEC), data_arrives, side->partner, 0);
    if (world->on_established)
        world->on_established(side);
}

static void finish(struct sim_side *side)
{
    struct sim_world *world = side->node->world;
    sim_check(world, !side->endings++, "side %u has two terminal events", side->number);
    side->ended_at = world->now;
    sim_check(world,
              side->cause != DAT_CONNECTION_EVENT_BROKEN || requester_of(side)->harmed ||
                  world->disturbed || world->impatient || world->forged,
              "side %u is broken, though it was only closed gracefully", side->number);
}

static void feed(struct sim_side *side, enum dapl_ep_input input)
{
    struct sim_node *node = side->node;
    const struct dapl_ep_step step = dapl_ep_next(0, side->state, input);
    if (step.verdict != DAPL_STEP_TAKEN)
        return;
    side->timer_serial += step.next != side->state;
    side->state = step.next;

    if (step.actions & DAPL_DO_START_CLOSE_TIMER)
        sim_later(node, CLOSE_TIME, time_out, side, side->timer_serial);
    if (step.actions & DAPL_DO_POST_ESTABLISHED)
        establish(side);
    if (step.actions & DAPL_DO_AWAIT_REQUESTS)
        sim_later(node, sim_below(node->world, side->drain_time + 1), feed_later, side,
                  DAPL_ON_REQUESTS_DONE);
    if (step.actions & DAPL_DO_DISCONNECT) {
        enter_call(side);
        ucm_disconnect(side->conn, node->world->now);
        leave_call(side);
    }
    if (step.actions & DAPL_DO_FLUSH) {
        side->cause = step.cause;
        provoke(side, false);
        release(side, step.cause == DAT_CONNECTION_EVENT_BROKEN);
        feed(side, DAPL_ON_FLUSH_DONE);
    }
    if (step.actions & DAPL_DO_FINISH)
        finish(side);
}

struct sim_side *sim_connect(struct sim_node *node, const struct sim_node *host, uint64_t qualifier,
                             uint64_t timeout, bool datagram)
{
    struct sim_side *side = new_side(node, datagram);
    side->data_size = DAPL_MAX(side->data_size, (int)sizeof(side->number));
    side->qualifier = qualifier;
    side->provoked = side->harmed = !host->listening || host->qualifier != qualifier;
    node->asked_in_vain |= side->provoked;
    const struct in6_addr address = sim_address(host);
    enter_call(side);
    side->conn = ucm_connect(&node->engine, node->world->now, &address, qualifier,
                             &(struct ucm_side){side->qp, datagram, data_of(side)});
    leave_call(side);
    if (!side->conn) {
        dapl_list_remove(&side->node_link);
        return side;
    }
    side->conn->ep = (const struct dapl_ep_view *)side;
    feed(side, DAPL_ON_CONNECT);
    if (timeout != DAPL_NEVER)
        sim_later(node, timeout, time_out, side, side->timer_serial);
    return side;
}

static void relate(struct sim_side *side, const struct ucm_message *request)
{
    struct sim_world *world = side->node->world;
    uint32_t number;
    memcpy(&number, request->data, sizeof(number));
    sim_check(world, number < side->number, "a request has strange private data");
    struct sim_side *origin = world->sides[number];
    sim_check(world,
              is_data_of(origin, (struct dapl_private_data){request->data, request->size}) &&
                  origin->qualifier == request->qualifier && origin->datagram == request->datagram,
              "the request of side %u was altered", number);
    for (const struct sim_side *earlier = origin->acceptors; earlier; earlier = earlier->next_one)
        sim_check(world, earlier->node != side->node || earlier->life != side->life,
                  "the request of side %u is offered twice", number);
    side->origin = side->partner = origin;
    side->next_one = origin->acceptors;
    origin->acceptors = side;
}

static enum dapl_request_fate offer(struct ucm_engine *engine, const struct ucm_offer *offer)
{
    struct sim_node *node = sim_node_of(engine);
    struct sim_world *world = node->world;
    sim_check(world, !world->in_call, "a request is offered from within a call");
    if (!node->listening || node->qualifier != offer->request->qualifier)
        return DAPL_REQUEST_UNHEARD;
    if (node->undecided >= node->backlog)
        return DAPL_REQUEST_BUSY;

    struct sim_side *side = new_side(node, offer->request->datagram);
    if (!world->forged)
        relate(side, offer->request);
    side->conn = offer->conn;
    side->undecided = true;
    node->undecided++;
    if (world->on_request)
        world->on_request(side);
    return DAPL_REQUEST_TAKEN;
}

static bool decide(struct sim_side *side)
{
    const bool was_undecided = side->undecided;
    side->node->undecided -= was_undecided;
    side->undecided = false;
    return was_undecided;
}

void sim_accept(struct sim_side *side)
{
    if (!decide(side))
        return;
    side->conn->ep = (const struct dapl_ep_view *)side;
    feed(side, DAPL_ON_ACCEPT);
    enter_call(side);
    const bool accepted = ucm_accept(side->conn, side->node->world->now,
                                     &(struct ucm_side){side->qp, side->datagram, data_of(side)});
    leave_call(side);
    if (!accepted)
        feed(side, DAPL_ON_BROKEN);
}

void sim_reject(struct sim_side *side)
{
    if (!decide(side))
        return;
    provoke(side, true);
    side->rejected = side->released = true;
    dapl_list_remove(&side->node_link);
    enter_call(side);
    ucm_reject(side->conn, side->node->world->now, data_of(side));
    leave_call(side);
}

void sim_end(struct sim_side *side, enum dapl_ep_input how)
{
    if (side->released || !side->conn)
        return;
    provoke(side, how != DAPL_ON_GRACEFUL_CLOSE || !side->established);
    if (decide(side))
        release(side, false);
    else
        feed(side, how);
}

void sim_end_all(struct sim_node *node)
{
    dapl_list_each (struct sim_side, side, &node->sides, node_link)
        sim_end(side, DAPL_ON_ABRUPT_CLOSE);
}

static enum ucm_join join(struct dapl_conn *conn, const struct ucm_terms *terms)
{
    struct sim_side *side = side_of(conn);
    sim_check(side->node->world, !side->joined, "a QP is connected twice");
    /* Its neighbour look-up may be lost, though not for ever. */
    if (side->lost_joins < 2 &&
        sim_chance(side->node->world, side->node->world->weather.loss / 4)) {
        side->lost_joins++;
        return UCM_JOIN_LATER;
    }
    side->joined = true;
    side->terms = *terms;
    return UCM_JOINED;
}

static void check_terms(const struct sim_side *side, const struct sim_side *other)
{
    const struct ucm_terms *ours = &side->terms, *theirs = &other->terms;
    sim_check(side->node->world,
              side->joined && other->joined && ours->route == &other->node->host->route &&
                  ours->remote_qpn == other->qp.number && ours->remote_psn == theirs->local_psn,
              "the QP of side %u does not lead to its partner's", side->number);
    sim_check(side->node->world,
              ours->mtu == DAPL_MIN(side->qp.mtu, other->qp.mtu) &&
                  ours->reads_out == DAPL_MIN(side->qp.reads_out, other->qp.reads_in) &&
                  ours->reads_in == theirs->reads_out,
              "side %u was not negotiated down", side->number);
}

static void check_established(struct sim_side *side, const struct dapl_cm_report *report,
                              struct ucm_target remote)
{
    struct sim_world *world = side->node->world;
    for (struct sim_side *other = side->acceptors; other; other = other->next_one)
        if (other->state != DAPL_EP_UNCONNECTED && is_data_of(other, report->data) &&
            other->qp.number == remote.qpn &&
            (side->datagram || other->terms.local_psn == side->terms.remote_psn))
            side->partner = other;
    sim_check(world, side->partner, "side %u is established with nobody", side->number);
    if (side->datagram)
        return;
    sim_check(world, !side->origin || side->origin->partner == side,
              "side %u is established before its requester", side->number);
    check_terms(side, side->partner);
}

static void check_ending(struct sim_side *side, const struct dapl_cm_report *report)
{
    struct sim_world *world = side->node->world;
    const struct sim_side *origin = requester_of(side);
    const bool displaced = world->listeners_closed && origin->partner != side && !side->established;
    /* It may share a look-up that was made too early. The core then tries again. */
    const bool early = report->no_listener && side->node->asked_in_vain;
    sim_check(world, origin->provoked || displaced || early || world->disturbed,
              "side %u ends for no reason: %s", side->number, report->why);

    if (report->what == DAPL_CM_REJECTED) {
        const struct sim_side *other = side->acceptors;
        while (other && !(other->rejected && is_data_of(other, report->data)))
            other = other->next_one;
        sim_check(world, other, "side %u is rejected by no consumer", side->number);
    }
    const bool says_stopped = report->what == DAPL_CM_CLOSED ||
                              report->what == DAPL_CM_PEER_ABORT || report->what == DAPL_CM_BROKEN;
    sim_check(world, !says_stopped || !side->established || side->partner->released,
              "side %u hears that its partner has stopped, which is false: %s", side->number,
              report->why);
}

static void report(struct dapl_conn *conn, struct dapl_cm_report *report, struct ucm_target remote)
{
    struct sim_world *world = sim_node_of(ucm_engine_of(conn))->world;
    struct sim_side *side = side_of(conn);
    sim_check(world, side && !side->released, "a report comes before accept or after release");
    sim_check(world, !world->in_call, "side %u gets a report from within a call", side->number);
    if (!world->forged && report->what == DAPL_CM_ESTABLISHED)
        check_established(side, report, remote);
    else if (!world->forged)
        check_ending(side, report);

    feed(side, dapl_ep_input_of(report->what));
    if (side->datagram)
        feed(side, DAPL_ON_ABRUPT_CLOSE);
}

static bool can_acknowledge(const struct sim_side *side)
{
    const uint64_t last_try = side->node->world->now + PROBE_TIME;
    return side->partner && !side->partner->released && side->node->host->cut_until < last_try &&
           side->partner->node->host->cut_until < last_try;
}

static void fail_probe(struct sim_node *node, void *side, uint64_t unused)
{
    (void)node;
    (void)unused;
    sim_end(side, DAPL_ON_DTO_FAILED);
}

static void probe(struct dapl_conn *conn)
{
    struct sim_side *side = side_of(conn);
    side->node->probes++;
    if (!side->probing && !can_acknowledge(side)) {
        side->probing = true;
        sim_later(side->node, PROBE_TIME, fail_probe, side, 0);
    }
}

const struct ucm_ops sim_ops = {sim_send, sim_ask, offer, join, report, probe, NULL};

bool sim_is_unsettled(const struct sim_side *side)
{
    if (side->released || !side->conn)
        return false;
    return side->state != DAPL_EP_CONNECTED || side->partner->state != DAPL_EP_CONNECTED;
}
