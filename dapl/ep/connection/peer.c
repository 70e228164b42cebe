#include "dapl/ep/connection/peer.h"

#include <string.h>

/* Stock servers release their client before they listen, and the client never tries again. */
#define NO_LISTENER_PATIENCE (200 * DAPL_MSEC)
#define FIRST_RETRY_PAUSE (4 * DAPL_MSEC)

bool dapl_private_data_fits(struct dapl_private_data data, int limit)
{
    return data.size >= 0 && data.size <= limit && (data.bytes || data.size == 0);
}

void dapl_private_data_copy(struct dapl_private_copy *copy, struct dapl_private_data data)
{
    copy->size = DAPL_MIN(data.size, DAPL_PRIVATE_DATA_MAX);
    if (copy->size)
        memcpy(copy->bytes, data.bytes, copy->size);
    memset(copy->bytes + copy->size, 0, sizeof(copy->bytes) - copy->size);
}

DAT_EVENT dapl_connection_event(DAT_EVENT_NUMBER number, DAT_EP_HANDLE ep,
                                struct dapl_private_copy *data)
{
    return (DAT_EVENT){
        .event_number = number,
        .event_data.connect_event_data = {ep, data ? data->size : 0, data ? data->bytes : NULL}};
}

static void take_conn(struct dapl_peer *peer, struct dapl_conn *conn)
{
    dapl_assert_ia_locked(peer->ep->ia);
    peer->conn = conn;
    conn->peer = peer;
    conn->ep = peer->ep;
}

static void ask_again(struct dapl_timer *timer)
{
    struct dapl_peer *peer = dapl_container_of(timer, struct dapl_peer, retry_timer);
    const struct dapl_private_data data = {peer->data.bytes, peer->data.size};
    struct dapl_conn *conn;
    if (dapl_cm_connect(peer->ep, &peer->host, peer->qualifier, data, &conn) == DAT_SUCCESS)
        take_conn(peer, conn);
    else
        peer->report(peer, &(struct dapl_cm_report){.what = DAPL_CM_REFUSED, .why = "no listener"});
}

DAT_RETURN dapl_peer_connect(struct dapl_peer *peer, const union dapl_address *host,
                             DAT_CONN_QUAL qualifier, struct dapl_private_data data,
                             uint64_t deadline)
{
    /* The CM gets a copy, whose bytes are never NULL. */
    struct dapl_private_copy copy;
    dapl_private_data_copy(&copy, data);
    struct dapl_conn *conn;
    const DAT_RETURN status = dapl_cm_connect(
        peer->ep, host, qualifier, (struct dapl_private_data){copy.bytes, copy.size}, &conn);
    if (status != DAT_SUCCESS)
        return status;
    take_conn(peer, conn);
    peer->host = *host;
    peer->qualifier = qualifier;
    peer->we_asked = true;
    peer->data = copy;
    peer->deadline = deadline;
    peer->retry_timer.expired = ask_again;
    peer->retry_pause = FIRST_RETRY_PAUSE;
    peer->retry_until = 0;
    return DAT_SUCCESS;
}

void dapl_peer_adopt(struct dapl_peer *peer, const struct dapl_cm_request *request)
{
    take_conn(peer, request->conn);
    peer->host = request->host;
    peer->qualifier = request->port;
    peer->we_asked = false;
}

void dapl_peer_release(struct dapl_peer *peer, bool broken)
{
    struct dapl_conn *conn = peer->conn;
    dapl_timer_stop(&peer->ep->ia->loop, &peer->retry_timer);
    peer->conn = NULL;
    if (conn)
        dapl_cm_release(conn, broken);
}

static bool ask_again_later(struct dapl_peer *peer)
{
    const uint64_t now = dapl_now();
    if (!peer->retry_until)
        peer->retry_until = now + NO_LISTENER_PATIENCE;
    /* The last attempt leaves time for its answer, which says more than a timeout would. */
    if (now >= peer->retry_until || now + 2 * peer->retry_pause >= peer->deadline)
        return false;
    dapl_peer_release(peer, false);
    dapl_timer_start(&peer->ep->ia->loop, &peer->retry_timer,
                     DAPL_MIN(now + peer->retry_pause, peer->retry_until));
    peer->retry_pause *= 2;
    return true;
}

void dapl_conn_report(struct dapl_conn *conn, const struct dapl_cm_report *report)
{
    struct dapl_peer *peer = conn->peer;
    if (!report->no_listener || !ask_again_later(peer))
        peer->report(peer, report);
}
