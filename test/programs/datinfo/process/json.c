/* Processes, for scripts; datinfo(1) lists the members. A report is one line, as --watch needs. */
#include <inttypes.h>

#include "dapl/util/clock.h"
#include "test/programs/datinfo/json_writer.h"
#include "test/programs/datinfo/process/process.h"

static void count(const char *key, unsigned long long value)
{
    json_number(key, true, value);
}

static void number_or_null(const char *key, unsigned long long value)
{
    json_number(key, value != 0, value);
}

static void text_or_null(const char *key, const char *text)
{
    json_string(key, text[0] ? text : NULL);
}

static void per_second(const char *key, double value)
{
    count(key, value < 1e18 ? (unsigned long long)(value + 0.5) : 0);
}

static void handle_member(uint64_t handle)
{
    char text[24];
    snprintf(text, sizeof(text), "%#" PRIx64, handle);
    json_string("handle", text);
}

static void evd_reference(const char *key, const struct evd *evd)
{
    number_or_null(key, evd ? evd->number : 0);
}

static void evd_members(const struct evd *evd)
{
    const struct dapl_evd_record *record = evd->record;
    count("number", evd->number);
    handle_member(record->handle);
    json_open_group("streams", "[");
    for (unsigned stream = 1; stream; stream <<= 1) {
        if (stream_name(record->streams & stream))
            json_string(NULL, stream_name(stream));
    }
    json_close_group("]");
    count("length", record->length);
    count("queued", record->queued);
    count("outstanding", evd->outstanding);
    json_boolean("waiter", record->has_waiter);
    json_boolean("polled", evd->is_polled);
    json_boolean("cno", record->has_cno);
    count("dequeued", record->dequeued);
    per_second("dequeued_per_second", evd->dequeue_rate);
}

static void listener_members(const struct listener *listener)
{
    json_string("type", listener->record->type);
    count("qualifier", listener->record->qualifier);
    evd_reference("evd", listener->evd);
    count("backlog", listener->record->backlog);
    count("unanswered", listener->record->unanswered);
}

static void srq_members(const struct dapl_srq_record *srq)
{
    handle_member(srq->handle);
    count("depth", srq->depth);
    count("receives", srq->receives);
}

static void transition_members(const struct dapl_transition_record *transition)
{
    count("age_ms", transition->age / DAPL_MSEC);
    json_string("from", transition->from);
    json_string("to", transition->to);
    json_string("input", transition->input);
    text_or_null("cause", transition->why);
}

#define ARRAY(key, items, item_count, members)                                                     \
    do {                                                                                           \
        json_open_group(key, "[");                                                                 \
        for (size_t i = 0; i < (item_count); i++) {                                                \
            json_open_group(NULL, "{");                                                            \
            members(&(items)[i]);                                                                  \
            json_close_group("}");                                                                 \
        }                                                                                          \
        json_close_group("]");                                                                     \
    } while (0)

static void traffic_members(const struct endpoint *endpoint)
{
    json_open_group("traffic", "{");
    for (int kind = 0; kind < DAPL_TRAFFIC_KINDS; kind++) {
        json_open_group(traffic_name(kind), "{");
        count("count", endpoint->record->traffic[kind].count);
        count("bytes", endpoint->record->traffic[kind].bytes);
        json_close_group("}");
    }
    json_close_group("}");
    json_open_group("per_second", "{");
    per_second("out", endpoint->out.operations);
    per_second("out_bytes", endpoint->out.bytes);
    per_second("in", endpoint->in.operations);
    per_second("in_bytes", endpoint->in.bytes);
    json_close_group("}");
    json_open_group("transport", "{");
    for (size_t i = 0; i < endpoint->counter_count; i++)
        count(endpoint->counters[i].name, endpoint->counters[i].value);
    json_close_group("}");
}

static void endpoint_members(const struct endpoint *endpoint)
{
    const struct dapl_ep_record *ep = endpoint->record;
    count("number", ep->number);
    handle_member(ep->handle);
    json_string("state", ep->state);
    text_or_null("end", ep->end);
    json_boolean("end_untaken", ep->end_is_untaken);
    text_or_null("peer", ep->peer);
    number_or_null("peer_qualifier", ep->peer_qualifier);
    number_or_null("peer_pid", endpoint->peer_pid);
    text_or_null("path", ep->path);
    number_or_null("qp", ep->qp_number);
    number_or_null("peer_qp", ep->peer_qp_number);
    evd_reference("request_evd", endpoint->request_evd);
    evd_reference("receive_evd", endpoint->receive_evd);
    evd_reference("connect_evd", endpoint->connect_evd);
    number_or_null("srq", endpoint->srq_number);
    count("requests", ep->requests);
    count("receives", ep->receives);
    text_or_null("oldest_request", ep->oldest);
    count("still_ms", ep->still_for / DAPL_MSEC);
    traffic_members(endpoint);
    ARRAY("history", endpoint->transitions, endpoint->transition_count, transition_members);
}

static void open_ia_members(const struct open_ia *ia)
{
    json_string("name", ia->record->name);
    json_string("provider", ia->record->provider);
    json_string("device", ia->record->device);
    json_string("address", ia->record->address);
    ARRAY("listeners", ia->listeners, ia->listener_count, listener_members);
    ARRAY("evds", ia->evds, ia->evd_count, evd_members);
    ARRAY("srqs", ia->srqs, ia->srq_count, srq_members);
    ARRAY("endpoints", ia->endpoints, ia->endpoint_count, endpoint_members);
}

static void finding_members(const struct finding *finding)
{
    json_string("kind", finding->kind);
    number_or_null("ia", finding->ia ? finding->ia->number : 0);
    number_or_null("endpoint", finding->endpoint ? finding->endpoint->record->number : 0);
    json_string("text", finding->text);
}

static void process_members(const struct process *process)
{
    count("pid", process->pid);
    json_string("command", process->command);
    json_string("user", process->user);
    json_boolean("stopped", process->status == PROCESS_STOPPED);
    text_or_null("trouble", process->trouble);
    ARRAY("ias", process->ias, process->ia_count, open_ia_members);
    ARRAY("findings", process->findings, process->finding_count, finding_members);
}

void json_processes(const struct process *processes, size_t process_count)
{
    json_open_document();
    count("time_ms", dapl_read_clock(CLOCK_REALTIME) / DAPL_MSEC);
    ARRAY("processes", processes, process_count, process_members);
    json_close_group("}\n");
}
