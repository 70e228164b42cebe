/* Connections and graceful closes a second, in bursts. Making and resetting EPs is not timed. */
#include <stdlib.h>
#include <sys/param.h>

#include "test/programs/dapltest/report.h"

struct bursts {
    struct session *session;
    unsigned size;
    DAT_EVD_HANDLE completions, connection;
    DAT_EP_HANDLE eps[MAX_BURST];
    struct stats connects, closes;
};

static void await_all(struct bursts *bursts, unsigned count, DAT_EVENT_NUMBER number,
                      struct stats *stats)
{
    for (unsigned i = 0; i < count; i++) {
        expect_event(bursts->connection, number);
        stats_lap(stats);
    }
    stats_pause(stats);
}

static void connect_and_close(struct bursts *bursts, unsigned count)
{
    struct session *session = bursts->session;

    session_barrier(session);
    stats_resume(&bursts->connects);
    for (unsigned i = 0; i < count; i++)
        session_begin_connection(session, bursts->eps[i]);
    await_all(bursts, count, DAT_CONNECTION_EVENT_ESTABLISHED, &bursts->connects);

    session_barrier(session);
    stats_resume(&bursts->closes);
    for (unsigned i = 0; i < count && !session->is_server; i++)
        MUST(dat_ep_disconnect, bursts->eps[i], DAT_CLOSE_GRACEFUL_FLAG);
    await_all(bursts, count, DAT_CONNECTION_EVENT_DISCONNECTED, &bursts->closes);

    for (unsigned i = 0; i < count; i++)
        MUST(dat_ep_reset, bursts->eps[i]);
}

static void cycle(struct bursts *bursts, uint32_t connections)
{
    stats_clear(&bursts->connects);
    stats_clear(&bursts->closes);
    for (uint32_t left = connections, count; left > 0; left -= count) {
        count = MIN(left, bursts->size);
        connect_and_close(bursts, count);
    }
}

static void report_times(const char *operation, const struct stats *stats, unsigned burst)
{
    report_result(&(struct result){
        .operation = operation, .window = burst, .times = stats_summary(stats, 1)});
}

void measure_connections(struct session *session, const struct plan *plan,
                         const struct options *options)
{
    static const struct link_shape shape = {.requests = 1, .receives = 1, .segments = 1};
    struct bursts *bursts = allocate(1, sizeof *bursts);
    uint32_t warmup = options && options->warmup_given ? options->warmup : plan->window;

    bursts->session = session;
    bursts->size = plan->window;
    bursts->completions = adapter_evd(&session->adapter, 2 * bursts->size, DAT_EVD_DTO_FLAG);
    bursts->connection = adapter_evd(&session->adapter, 2 * bursts->size, DAT_EVD_CONNECTION_FLAG);
    for (unsigned i = 0; i < bursts->size; i++)
        bursts->eps[i] =
            endpoint_create(&session->adapter, &shape, bursts->completions, bursts->connection);

    if (session->is_server) {
        session_receive(session, &warmup, sizeof warmup);
    } else {
        session_send(session, &warmup, sizeof warmup);
        progress_start("connections", &bursts->closes.count, plan->iterations);
    }
    cycle(bursts, warmup);
    cycle(bursts, plan->iterations);
    if (!session->is_server) {
        progress_stop();
        report_times("connect", &bursts->connects, bursts->size);
        report_times("close", &bursts->closes, bursts->size);
    }

    for (unsigned i = 0; i < bursts->size; i++)
        MUST(dat_ep_free, bursts->eps[i]);
    MUST(dat_evd_free, bursts->completions);
    MUST(dat_evd_free, bursts->connection);
    free(bursts);
}
