/* What looks wrong with a process. datinfo(1) lists the kinds, which scripts may rely on. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

#include "dapl/util/clock.h"
#include "test/programs/datinfo/process/process.h"

/* Anything briefer may be a healthy program in mid-step. */
#define LONG_ENOUGH (1 * DAPL_SEC)

struct subject {
    struct process *process;
    const struct open_ia *ia;
    const struct endpoint *endpoint;
};

__attribute__((format(printf, 3, 4))) static void find(struct subject subject, const char *kind,
                                                       const char *format, ...)
{
    struct finding finding = {kind, subject.ia, subject.endpoint, NULL};
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&finding.text, format, arguments) < 0)
        fail_with_errno("cannot allocate");
    va_end(arguments);
    struct process *process = subject.process;
    process->findings = grow(process->findings, process->finding_count, sizeof(finding));
    process->findings[process->finding_count++] = finding;
}

static bool is_awaited(const struct evd *evd)
{
    return evd && (evd->record->has_waiter || evd->is_polled);
}

static uint64_t time_in_state(const struct endpoint *endpoint)
{
    const size_t count = endpoint->transition_count;
    return count ? endpoint->transitions[count - 1].age : 0;
}

static void judge_requests(struct subject subject)
{
    const struct endpoint *endpoint = subject.endpoint;
    const struct dapl_ep_record *ep = endpoint->record;
    const struct evd *evd = endpoint->request_evd;
    const struct short_text peer = peer_text(endpoint);
    if (ep->send_waits) {
        find(subject, "send_waits", "a send waits for a receive, and the peer (%s) has posted none",
             peer.text);
        return;
    }
    if (!ep->oldest[0])
        return;

    /* An adapter says nothing of a request until it is over, and then only to a poll. */
    const bool unfinished =
        ep->oldest_is_unfinished || is_awaited(evd) || (evd && evd->record->is_reaped);
    const bool wants_receive = ep->oldest_needs_receive && !ep->datagram;
    if (unfinished && wants_receive && !(ep->oldest_is_unfinished && endpoint->peer_is_stopped))
        find(subject, "send_waits",
             "a send does not complete: most likely it waits for a receive at the peer (%s)",
             peer.text);
    else if (unfinished)
        find(subject, "request_waits", "its %s of %u bytes has no answer from the peer (%s)",
             ep->oldest, ep->oldest_length, peer.text);
    else if (wants_receive && evd)
        find(subject, "send_may_wait",
             "a send has not been seen to complete: either it waits for a receive at the peer "
             "(%s), or its completion lies in EVD %u, which nobody reads",
             peer.text, evd->number);
}

static void judge_end(struct subject subject)
{
    const struct endpoint *endpoint = subject.endpoint;
    const struct dapl_ep_record *ep = endpoint->record;
    const struct evd *evd = endpoint->connect_evd;
    const struct short_text ago = duration_text(time_in_state(endpoint));
    if (ep->end_is_untaken && evd)
        find(subject, "end_not_taken",
             "it ended with %s %s ago, and nobody has taken that event from EVD %u", ep->end,
             ago.text, evd->number);
    else if (!ep->ended_in_order && is_awaited(evd))
        find(subject, "waits_after_end",
             "it ended with %s %s ago. The program took that event, and still waits on EVD %u; "
             "if that is for DISCONNECTED, none will come",
             ep->end, ago.text, evd->number);
    else if (!ep->ended_in_order)
        find(subject, "ended_badly", "it ended with %s %s ago", ep->end, ago.text);
}

static void judge_endpoint(struct subject subject)
{
    const struct endpoint *endpoint = subject.endpoint;
    const struct dapl_ep_record *ep = endpoint->record;
    const struct short_text peer = peer_text(endpoint),
                            time = duration_text(time_in_state(endpoint));
    const bool has_settled = time_in_state(endpoint) >= LONG_ENOUGH;
    if (endpoint->peer_is_stopped)
        find(subject, "peer_stopped", "its peer, process %d, is stopped", endpoint->peer_pid);
    if (ep->still_for >= LONG_ENOUGH &&
        (ep->phase == DAPL_PHASE_CONNECTED || ep->phase == DAPL_PHASE_CLOSING)) {
        judge_requests(subject);
        if (ep->message_waits)
            find(subject, "receive_needed",
                 "a message from the peer (%s) waits for a receive, and none is posted", peer.text);
    }
    if (has_settled && ep->phase == DAPL_PHASE_CONNECTING)
        find(subject, "connect_waits", "it has waited %s for the peer (%s) to finish connecting",
             time.text, peer.text);
    if (has_settled && ep->phase == DAPL_PHASE_CLOSING)
        find(subject, "close_waits", "its close has waited %s for the peer (%s) to %s", time.text,
             peer.text, ep->requests ? "take what was posted" : "answer");
    if (has_settled && ep->phase == DAPL_PHASE_ENDED && ep->end[0])
        judge_end(subject);
}

static void judge_evd(struct subject subject, const struct evd *evd)
{
    const bool only_completions =
        !(evd->record->streams & ~(DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG));
    if (evd->record->overflowed)
        find(subject, "evd_overflowed", "EVD %u has overflowed", evd->number);
    if (evd->record->has_waiter && !evd->is_polled && only_completions && !evd->outstanding &&
        !evd->serves_srq && !evd->record->queued)
        find(subject, "nothing_posted",
             "a thread waits on EVD %u, but nothing is posted that would complete there",
             evd->number);
}

static bool has_connected_user(const struct open_ia *ia, size_t srq_number)
{
    for (size_t i = 0; i < ia->endpoint_count; i++) {
        const struct endpoint *endpoint = &ia->endpoints[i];
        if (endpoint->srq_number == srq_number && endpoint->record->phase == DAPL_PHASE_CONNECTED)
            return true;
    }
    return false;
}

static void judge_ia(struct subject subject)
{
    const struct open_ia *ia = subject.ia;
    if (ia->record->lock_is_stuck)
        find(subject, "lock_stuck",
             "a thread has held the IA's lock for over a second, so its connections cannot "
             "change; 'gdb -p %d' shows where",
             subject.process->pid);
    if (ia->record->cut_off)
        find(subject, "ia_failed", "the adapter has lost its link or address, or has been removed");
    for (size_t i = 0; i < ia->evd_count; i++)
        judge_evd(subject, &ia->evds[i]);
    for (size_t i = 0; i < ia->listener_count; i++) {
        const struct dapl_listener_record *listener = ia->listeners[i].record;
        if (listener->unanswered && ia->listeners[i].was_unanswered)
            find(subject, "requests_unanswered",
                 "the program has not answered %u of the connection requests to qualifier %" PRIu64,
                 listener->unanswered, listener->qualifier);
    }
    for (size_t i = 0; i < ia->srq_count; i++) {
        if (!ia->srqs[i].receives && has_connected_user(ia, i + 1))
            find(subject, "srq_empty", "SRQ %zu has no receive posted", i + 1);
    }
    for (size_t i = 0; i < ia->endpoint_count; i++)
        judge_endpoint((struct subject){subject.process, ia, &ia->endpoints[i]});
}

void process_judge(struct process *process)
{
    if (process->status == PROCESS_STOPPED || process->status == PROCESS_SILENT)
        find((struct subject){.process = process},
             process->status == PROCESS_STOPPED ? "stopped" : "no_answer", "the process %s",
             process->trouble);
    for (size_t i = 0; i < process->ia_count; i++)
        judge_ia((struct subject){.process = process, .ia = &process->ias[i]});
}
