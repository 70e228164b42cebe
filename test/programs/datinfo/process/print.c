/* Processes, for people. */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "test/programs/datinfo/process/process.h"

#define PLURAL(count) ((count) == 1 ? "" : "s")

__attribute__((format(printf, 2, 3))) static void append(struct short_text *out, const char *format,
                                                         ...)
{
    const size_t length = strlen(out->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out->text + length, sizeof(out->text) - length, format, arguments);
    va_end(arguments);
}

struct short_text duration_text(uint64_t nanoseconds)
{
    const double seconds = 1e-9 * (double)nanoseconds;
    struct short_text out = {""};
    if (seconds < 120)
        append(&out, "%.1f s", seconds);
    else if (seconds < 7200)
        append(&out, "%.0f min", seconds / 60);
    else
        append(&out, "%.1f h", seconds / 3600);
    return out;
}

static struct short_text scaled(double value)
{
    const char *prefix = " kMGT";
    for (; value >= 999.5 && prefix[1]; prefix++)
        value /= 1000;
    struct short_text out = {""};
    append(&out, "%.*f%.*s", *prefix != ' ' && value < 9.95, value, *prefix != ' ', prefix);
    return out;
}

struct short_text peer_text(const struct endpoint *endpoint)
{
    struct short_text out = {""};
    append(&out, "%s", endpoint->record->peer);
    if (endpoint->peer_pid)
        append(&out, ", process %d", endpoint->peer_pid);
    return out;
}

const char *stream_name(unsigned stream)
{
    switch (stream) {
    case DAT_EVD_SOFTWARE_FLAG:
        return "software";
    case DAT_EVD_CR_FLAG:
        return "requests";
    case DAT_EVD_DTO_FLAG:
        return "completions";
    case DAT_EVD_CONNECTION_FLAG:
        return "connections";
    case DAT_EVD_RMR_BIND_FLAG:
        return "binds";
    case DAT_EVD_ASYNC_FLAG:
        return "async";
    default:
        return NULL;
    }
}

const char *traffic_name(enum dapl_traffic_kind kind)
{
    static const char *const names[DAPL_TRAFFIC_KINDS] = {"sends", "writes", "reads", "atomics",
                                                          "arrivals"};
    return names[kind];
}

static void print_evd(const struct evd *evd)
{
    const struct dapl_evd_record *record = evd->record;
    struct short_text streams = {""};
    for (unsigned stream = 1; stream; stream <<= 1) {
        if (stream_name(record->streams & stream))
            append(&streams, "%s%s", streams.text[0] ? ", " : "", stream_name(stream));
    }
    printf("  EVD %u (%s): %u of %u queued", evd->number, streams.text, record->queued,
           record->length);
    if (evd->outstanding)
        printf(", %" PRIu64 " outstanding", evd->outstanding);
    if (evd->dequeue_rate > 0)
        printf(", %s dequeued a second", scaled(evd->dequeue_rate).text);
    printf("%s%s\n",
           record->has_waiter ? ", a thread waits"
           : evd->is_polled   ? ", being polled"
                              : "",
           record->has_cno ? ", has a CNO" : "");
}

static void print_outstanding(const struct endpoint *endpoint)
{
    const struct dapl_ep_record *ep = endpoint->record;
    printf("    outstanding  %u request%s", ep->requests, PLURAL(ep->requests));
    if (ep->silent_requests)
        printf(" (%u suppressed, and perhaps done)", ep->silent_requests);
    if (ep->oldest[0])
        printf(" (oldest: %s of %u bytes)", ep->oldest, ep->oldest_length);
    if (endpoint->srq_number)
        printf("; receives from SRQ %u\n", endpoint->srq_number);
    else
        printf(", %u receive%s\n", ep->receives, PLURAL(ep->receives));
}

static void print_counters(const struct endpoint *endpoint)
{
    const char *lead = "    traffic      ";
    for (int kind = 0; kind < DAPL_TRAFFIC_KINDS; kind++) {
        const struct dapl_traffic *traffic = &endpoint->record->traffic[kind];
        if (traffic->count == 0)
            continue;
        printf("%s%s %" PRIu64 " (%" PRIu64 " bytes)", lead, traffic_name(kind), traffic->count,
               traffic->bytes);
        lead = ", ";
    }
    if (*lead == ',')
        putchar('\n');
    if (endpoint->out.operations > 0 || endpoint->in.operations > 0)
        printf("    a second     out %s (%s bytes), in %s (%s bytes)\n",
               scaled(endpoint->out.operations).text, scaled(endpoint->out.bytes).text,
               scaled(endpoint->in.operations).text, scaled(endpoint->in.bytes).text);

    lead = "    transport    ";
    for (size_t i = 0; i < endpoint->counter_count; i++) {
        if (endpoint->counters[i].value == 0)
            continue;
        printf("%s%s %" PRIu64, lead, endpoint->counters[i].name, endpoint->counters[i].value);
        lead = ", ";
    }
    if (*lead == ',')
        putchar('\n');
}

static struct short_text evd_text(const struct evd *evd)
{
    struct short_text out = {"none"};
    if (evd)
        snprintf(out.text, sizeof(out.text), "%u", evd->number);
    return out;
}

static void print_endpoint(const struct open_ia *ia, const struct endpoint *endpoint)
{
    const struct dapl_ep_record *ep = endpoint->record;
    printf("\n  Endpoint %" PRIu64 ": %s%s%s\n", ep->number, ep->state,
           ep->end[0] ? ", ended with " : "", ep->end);
    if (ep->peer[0]) {
        printf("    peer         %s%s", peer_text(endpoint).text,
               endpoint->peer_is_stopped ? " (stopped)" : "");
        if (ep->peer_qualifier)
            printf(", qualifier %" PRIu64, ep->peer_qualifier);
        putchar('\n');
    }
    if (ep->path[0]) {
        printf("    path         %s", ep->path);
        if (ep->qp_number)
            printf(", QP %u", ep->qp_number);
        if (ep->peer_qp_number)
            printf(" to QP %u", ep->peer_qp_number);
        putchar('\n');
    }
    printf("    EVDs         requests %s, receives %s, connection %s\n",
           evd_text(endpoint->request_evd).text, evd_text(endpoint->receive_evd).text,
           evd_text(endpoint->connect_evd).text);
    print_outstanding(endpoint);
    if (!ia->record->lock_is_stuck)
        printf("    last moved   %s%s ago\n", ep->still_for_is_exact ? "" : "at least ",
               duration_text(ep->still_for).text);
    print_counters(endpoint);
    for (size_t i = 0; i < endpoint->transition_count; i++) {
        const struct dapl_transition_record *step = &endpoint->transitions[i];
        printf("    %-12s %s ago: %s -> %s on %s%s%s\n", i ? "" : "history",
               duration_text(step->age).text, step->from, step->to, step->input,
               step->why[0] ? ": " : "", step->why);
    }
}

static void print_endpoint_table(const struct open_ia *ia)
{
    printf("\n  %4s %-12s %4s %4s %6s %7s %6s %7s %7s  %s\n", "EP", "STATE", "REQS", "RCVS",
           "OUT/s", "BYTES/s", "IN/s", "BYTES/s", "STILL", "PEER");
    for (size_t i = 0; i < ia->endpoint_count; i++) {
        const struct endpoint *endpoint = &ia->endpoints[i];
        const struct dapl_ep_record *ep = endpoint->record;
        printf("  %4" PRIu64 " %-12s %4u %4u %6s %7s %6s %7s %7s  %s\n", ep->number, ep->state,
               ep->requests, ep->receives, scaled(endpoint->out.operations).text,
               scaled(endpoint->out.bytes).text, scaled(endpoint->in.operations).text,
               scaled(endpoint->in.bytes).text, duration_text(ep->still_for).text,
               peer_text(endpoint).text);
    }
}

static void print_open_ia(const struct open_ia *ia, bool briefly)
{
    printf("\nIA %u, %s: %s provider on %s, %s%s\n", ia->number, ia->record->name,
           ia->record->provider, ia->record->device, ia->record->address,
           ia->record->closing ? ", being closed" : "");
    for (size_t i = 0; i < ia->listener_count; i++) {
        const struct dapl_listener_record *listener = ia->listeners[i].record;
        printf("  %s at qualifier %" PRIu64 ", on EVD %s: %u of %u requests unanswered\n",
               listener->type, listener->qualifier, evd_text(ia->listeners[i].evd).text,
               listener->unanswered, listener->backlog);
    }
    for (size_t i = 0; i < ia->evd_count; i++)
        print_evd(&ia->evds[i]);
    for (size_t i = 0; i < ia->srq_count; i++)
        printf("  SRQ %zu: %u of %u receives posted\n", i + 1, ia->srqs[i].receives,
               ia->srqs[i].depth);
    if (briefly && ia->endpoint_count)
        print_endpoint_table(ia);
    for (size_t i = 0; i < ia->endpoint_count && !briefly; i++)
        print_endpoint(ia, &ia->endpoints[i]);
}

static void print_finding(const struct finding *finding)
{
    if (finding->ia)
        printf("IA %u", finding->ia->number);
    if (finding->endpoint)
        printf(", endpoint %" PRIu64, finding->endpoint->record->number);
    printf("%s%s.\n", finding->ia ? ": " : "", finding->text);
}

void print_process(const struct process *process, bool briefly)
{
    printf("Process %d (%s) of %s\n", process->pid, process->command, process->user);
    for (size_t i = 0; i < process->ia_count; i++)
        print_open_ia(&process->ias[i], briefly);
    puts(process->finding_count ? "\nWhat looks wrong:" : "\nNothing looks wrong.");
    for (size_t i = 0; i < process->finding_count; i++) {
        fputs("  ", stdout);
        print_finding(&process->findings[i]);
    }
}

static void print_process_row(const struct process *process)
{
    size_t endpoints = 0;
    double out = 0, in = 0;
    for (size_t n = 0; n < process->ia_count; n++) {
        for (size_t i = 0; i < process->ias[n].endpoint_count; i++, endpoints++) {
            out += process->ias[n].endpoints[i].out.operations;
            in += process->ias[n].endpoints[i].in.operations;
        }
    }
    printf("%8d %-10s %-15s ", process->pid, process->user, process->command);
    if (process->status != PROCESS_ANSWERED) {
        puts(process->trouble);
        return;
    }
    printf("%5zu %6s %6s %5zu ", endpoints, scaled(out).text, scaled(in).text,
           process->finding_count);
    for (size_t i = 0; i < process->ia_count; i++)
        printf(" %s", process->ias[i].record->name);
    putchar('\n');
}

void print_processes(const struct process *processes, size_t count)
{
    if (count == 0) {
        puts("No process of yours has an IA open.");
        return;
    }
    printf("%8s %-10s %-15s %5s %6s %6s %5s  %s\n", "PID", "USER", "COMMAND", "EPS", "OUT/s",
           "IN/s", "WRONG", "IAS");
    for (size_t i = 0; i < count; i++)
        print_process_row(&processes[i]);
    const char *heading =
        "\nThe first thing that looks wrong in each; 'datinfo --pid' shows all:\n";
    for (size_t i = 0; i < count; i++) {
        if (processes[i].status != PROCESS_ANSWERED || processes[i].finding_count == 0)
            continue;
        printf("%s%8d ", heading, processes[i].pid);
        print_finding(&processes[i].findings[0]);
        heading = "";
    }
}
