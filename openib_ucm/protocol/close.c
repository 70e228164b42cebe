/* The end of a connection: DREQ and DREP, and what a release owes in each state. */
#include "openib_ucm/protocol/internal.h"

static void send_dreq(struct ucm_conn *conn, enum ucm_reason reason, enum ucm_state state)
{
    ucm_conn_compose(conn, UCM_DREQ, reason, (struct dapl_private_data){0});
    ucm_conn_enter(conn, state);
    ucm_conn_send_until_answered(conn);
}

void ucm_disconnect(struct dapl_conn *core, uint64_t now)
{
    struct ucm_conn *conn = ucm_conn_of(core);
    conn->engine->now = now;
    if (conn->state == UCM_OPEN)
        send_dreq(conn, UCM_GRACEFUL, UCM_CLOSING);
}

void ucm_release(struct dapl_conn *core, uint64_t now, bool broken)
{
    struct ucm_conn *conn = ucm_conn_of(core);
    conn->engine->now = now;
    conn->core = (struct dapl_conn){0};
    if (!conn->requester && conn->message.type == UCM_REQ)
        ucm_lobby_wake(conn->engine, conn->message.qualifier);

    switch (conn->state) {
    case UCM_RESOLVING:
    case UCM_REQUESTING:
        ucm_request_explain(conn);
        ucm_request_cancel(conn);
        break;
    case UCM_OFFERED:
    case UCM_JOINING:
        ucm_refuse(conn, UCM_NO_RESOURCES, (struct dapl_private_data){0});
        return;
    case UCM_REPLIED:
    case UCM_OPEN:
    case UCM_CLOSING:
        if (conn->datagram)
            break;
        conn->peer->doubts_all |= broken && conn->peer->misses;
        send_dreq(conn, broken ? UCM_FAULT : UCM_ABRUPT, UCM_ENDING);
        return;
    case UCM_OWING:
        ucm_conn_say(conn, UCM_DREP, UCM_NO_REASON);
        break;
    default:
        break;
    }
    ucm_conn_retire(conn);
}

static enum dapl_cm_event meaning_of(enum ucm_reason reason)
{
    if (reason == UCM_GRACEFUL)
        return DAPL_CM_PEER_CLOSE;
    return reason == UCM_ABRUPT ? DAPL_CM_PEER_ABORT : DAPL_CM_BROKEN;
}

/*
 * Programs that make many connections and then close them expect every ESTABLISHED before the first
 * DISCONNECTED. So a DREQ stands in for its own RTU, and for any other that should have come first.
 */
static void make_up_for_rtus(struct ucm_peer *peer, const struct ucm_message *dreq)
{
    dapl_list_each (struct ucm_conn, conn, &peer->replied, peer_link)
        if ((conn->id > dreq->given_up && conn->id < dreq->floor) ||
            (conn->id == dreq->id && dreq->from_requester))
            ucm_accept_establish(conn);
}

/* The DREP waits for the release, so that it tells the peer that our QP has stopped. */
void ucm_on_dreq(const struct ucm_arrival *arrival)
{
    const struct ucm_message *message = arrival->message;
    struct ucm_conn *conn = NULL;
    if (arrival->peer) {
        make_up_for_rtus(arrival->peer, message);
        conn = ucm_conn_find(arrival->peer, message->id, !message->from_requester);
    }

    switch (conn ? conn->state : UCM_OVER) {
    case UCM_OWING:
        ucm_count(arrival->engine, DCNT_IA_CM_ERR_DREQ_DUP);
        if (message->reason == UCM_GRACEFUL)
            return;
        /* fall through */
    case UCM_REQUESTING:
    case UCM_OPEN:
    case UCM_CLOSING:
        conn->unverified = false;
        ucm_conn_enter(conn, UCM_OWING);
        ucm_conn_report(
            conn, (struct dapl_cm_report){.what = meaning_of(message->reason), .why = "DREQ"});
        return;
    case UCM_ENDING:
        /* A peer that closes gracefully takes a DREP for success, so it hears of a fault first. */
        if (conn->message.reason == UCM_FAULT && message->reason == UCM_GRACEFUL)
            ucm_conn_send(conn);
        ucm_conn_retire(conn);
        break;
    default:
        ucm_count(arrival->engine, DCNT_IA_CM_ERR_DREQ_DUP);
        break;
    }
    ucm_answer(arrival, (struct ucm_message){.type = UCM_DREP});
}

void ucm_on_drep(const struct ucm_arrival *arrival)
{
    struct ucm_conn *conn = arrival->conn;
    if (!conn || (conn->state != UCM_CLOSING && conn->state != UCM_ENDING)) {
        ucm_count(arrival->engine, DCNT_IA_CM_ERR_DREP_DUP);
        return;
    }
    arrival->engine->saw_loss |= conn->retries > 0;
    ucm_conn_fail(conn, DAPL_CM_CLOSED, "DREP");
}

void ucm_on_denial(struct ucm_conn *conn)
{
    if (conn->state == UCM_OPEN) {
        ucm_count(conn->engine, DCNT_IA_CM_ERR_RESET);
        ucm_conn_fail(conn, DAPL_CM_BROKEN, "the peer has no such connection");
    }
}
