/* Time, and the way of messages in and out. */
#include <inttypes.h>

#include "dapl/util/log.h"
#include "dapl/util/random.h"
#include "openib_ucm/protocol/internal.h"

enum { MOST_DOUBLINGS = 6, QUICK_RETRY_MS = 100, PATIENT_RETRIES = 30, PATIENT_DREQ_RETRIES = 10 };

static uint64_t chosen(int64_t setting, uint64_t otherwise)
{
    return setting == DAPL_AUTOMATIC ? otherwise : (uint64_t)setting;
}

/* Job scripts that set a retry count chose it for upstream's slower first retries. */
struct ucm_timing ucm_timing_from(const struct dapl_settings *settings)
{
    const bool counted = settings->ucm_retry != DAPL_AUTOMATIC;
    const bool dreqs_counted = settings->ucm_dreq_retry != DAPL_AUTOMATIC;
    return (struct ucm_timing){
        .rep_time = chosen(settings->ucm_rep_time, counted ? 800 : QUICK_RETRY_MS) * DAPL_MSEC,
        .rtu_time = chosen(settings->ucm_rtu_time, counted ? 400 : QUICK_RETRY_MS) * DAPL_MSEC,
        .drep_time =
            chosen(settings->ucm_drep_time, dreqs_counted ? 400 : QUICK_RETRY_MS) * DAPL_MSEC,
        .wait_time = (uint64_t)settings->ucm_wait_time * DAPL_MSEC,
        .keepalive_time = (uint64_t)settings->ucm_keepalive_time * DAPL_MSEC,
        .retries = (unsigned)chosen(settings->ucm_retry, PATIENT_RETRIES),
        .dreq_retries = (unsigned)chosen(settings->ucm_dreq_retry, PATIENT_DREQ_RETRIES),
    };
}

void ucm_start(struct ucm_engine *engine)
{
    engine->incarnation = dapl_random_next(&engine->random);
    engine->salt = dapl_random_next(&engine->random);
    engine->next_id = 1;
    dapl_list_init(&engine->unsent);
    dapl_list_init(&engine->time_wait);
    dapl_list_init(&engine->idle_peers);
}

void ucm_stop(struct ucm_engine *engine)
{
    ucm_peers_free(engine);
    ucm_lobbies_free(engine);
    dapl_map_clear(&engine->directory);
    dapl_map_clear(&engine->remote_qps);
}

void ucm_timer_start(struct ucm_engine *engine, struct ucm_timer *timer, uint64_t delay)
{
    dapl_heap_set(&engine->timers, &timer->node, engine->now + delay);
}

void ucm_timer_stop(struct ucm_engine *engine, struct ucm_timer *timer)
{
    dapl_heap_remove(&engine->timers, &timer->node);
}

uint64_t ucm_deadline(const struct ucm_engine *engine)
{
    return engine->timers.least ? engine->timers.least->key : DAPL_NEVER;
}

void ucm_expire(struct ucm_engine *engine, uint64_t now)
{
    engine->now = now;
    while (ucm_deadline(engine) <= now) {
        struct ucm_timer *timer = dapl_container_of(engine->timers.least, struct ucm_timer, node);
        ucm_timer_stop(engine, timer);
        timer->expired(engine, timer);
    }
}

/* Up to a quarter longer, so that the ranks of a job fall out of step. */
uint64_t ucm_jitter(struct ucm_engine *engine, uint64_t delay)
{
    return delay + dapl_random_next(&engine->random) % (delay / 4 + 1);
}

uint64_t ucm_backoff(struct ucm_engine *engine, uint64_t first, unsigned retries)
{
    return ucm_jitter(engine, first << DAPL_MIN(retries, MOST_DOUBLINGS));
}

void ucm_count(struct ucm_engine *engine, DAT_IA_COUNTERS counter)
{
    engine->counters[counter]++;
}

void ucm_drop(struct ucm_engine *engine, const char *what, const char *flaw)
{
    ucm_count(engine, DCNT_IA_CM_ERR_UNEXPECTED);
    dapl_trace(DAPL_LOG_CM, "ucm: dropped a %s %s", what, flaw);
    if (flaw == ucm_other_version)
        dapl_error("ucm: a peer speaks another version of the protocol than this library's %d; "
                   "install the same libdaploucm.so.2 on both sides",
                   UCM_VERSION);
}

/* Each counter of arrivals follows the one of departures. */
static void count_message(struct ucm_engine *engine, const struct ucm_message *message,
                          bool arrived)
{
    static const DAT_IA_COUNTERS departures[UCM_TYPES] = {
        [UCM_REQ] = DCNT_IA_CM_REQ_TX,     [UCM_MRA] = DCNT_IA_CM_MRA_TX,
        [UCM_REP] = DCNT_IA_CM_REP_TX,     [UCM_RTU] = DCNT_IA_CM_RTU_TX,
        [UCM_REJ] = DCNT_IA_CM_ERR_REJ_TX, [UCM_DREQ] = DCNT_IA_CM_DREQ_TX,
        [UCM_DREP] = DCNT_IA_CM_DREP_TX,
    };
    DAT_IA_COUNTERS counter = departures[message->type];
    if (message->reason == UCM_BY_CONSUMER)
        counter = DCNT_IA_CM_USER_REJ_TX;
    else if (message->type == UCM_REQ && message->datagram)
        counter = DCNT_IA_CM_AH_REQ_TX;
    if (departures[message->type])
        ucm_count(engine, (DAT_IA_COUNTERS)(counter + arrived));
}

static void note(struct ucm_engine *engine, const struct ucm_message *message, bool arrived)
{
    count_message(engine, message, arrived);
    dapl_trace(DAPL_LOG_CM, "ucm %08x %s %08x: %s%s%s, %s connection %" PRIu64,
               (unsigned)engine->incarnation, arrived ? "<-" : "->",
               (unsigned)(arrived ? message->from : message->to), ucm_type_name(message->type),
               message->reason ? ", " : "", ucm_reason_name(message->reason),
               message->from_requester == arrived ? "its" : "our", message->id);
}

static uint64_t floor_for(const struct ucm_engine *engine, const struct ucm_peer *peer)
{
    if (!peer || dapl_list_is_empty(&peer->requesting))
        return engine->next_id;
    return dapl_container_of(peer->requesting.next, struct ucm_conn, peer_link)->id;
}

static void transmit(struct ucm_engine *engine, const struct ucm_peer *peer, struct ucm_target to,
                     struct ucm_message *message)
{
    message->from = engine->incarnation;
    message->floor = floor_for(engine, peer);
    message->load = (uint16_t)DAPL_MIN(engine->peers.count - engine->idle_count, UINT16_MAX);
    note(engine, message, false);
    uint8_t bytes[UCM_MESSAGE_MAX];
    engine->ops->send(engine, to, bytes, ucm_message_encode(message, bytes));
}

void ucm_send(struct ucm_engine *engine, const struct ucm_peer *peer, struct ucm_message *message)
{
    message->to = peer->incarnation;
    message->given_up = peer->given_up;
    if (peer->presence != UCM_GONE)
        transmit(engine, peer, peer->target, message);
}

void ucm_answer(const struct ucm_arrival *arrival, struct ucm_message answer)
{
    answer.to = arrival->message->from;
    answer.id = arrival->message->id;
    answer.from_requester = !arrival->message->from_requester;
    transmit(arrival->engine, arrival->peer, arrival->sender, &answer);
}

bool ucm_screen(struct ucm_engine *engine, struct ucm_message *message, const uint8_t *bytes,
                size_t size)
{
    const char *flaw = ucm_message_decode(message, bytes, size);
    if (!flaw && message->to != engine->incarnation)
        flaw = "meant for another process";
    if (flaw)
        ucm_drop(engine, "datagram", flaw);
    return !flaw;
}

static void on_rej(const struct ucm_arrival *arrival)
{
    if (arrival->message->from_requester)
        ucm_on_cancel(arrival);
    else
        ucm_on_refusal(arrival);
}

void ucm_receive(struct ucm_engine *engine, uint64_t now, const struct ucm_message *message,
                 struct ucm_target sender)
{
    static void (*const handlers[UCM_TYPES])(const struct ucm_arrival *) = {
        [UCM_REQ] = ucm_on_req,   [UCM_MRA] = ucm_on_mra,   [UCM_REP] = ucm_on_rep,
        [UCM_RTU] = ucm_on_rtu,   [UCM_REJ] = on_rej,       [UCM_DREQ] = ucm_on_dreq,
        [UCM_DREP] = ucm_on_drep, [UCM_PING] = ucm_on_ping, [UCM_PONG] = ucm_on_pong,
        [UCM_BYE] = ucm_on_bye,
    };
    engine->now = now;
    struct ucm_arrival arrival = {engine, message, sender,
                                  .peer = ucm_peer_find(engine, message->from)};
    if (arrival.peer && arrival.peer->target.qpn != sender.qpn) {
        ucm_drop(engine, "datagram", "from a queue pair that is not its sender's");
        return;
    }
    note(engine, message, true);
    if (arrival.peer) {
        ucm_peer_heard(engine, arrival.peer, message);
        arrival.conn = ucm_conn_find(arrival.peer, message->id, !message->from_requester);
    }
    handlers[message->type](&arrival);
}
