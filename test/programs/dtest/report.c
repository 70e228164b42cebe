/* Our lines, and beside them the lines of upstream's dtest that scripts wait for or cut up. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "test/programs/dtest/dtest.h"

static struct call_time {
    const char *function;
    unsigned calls;
    double seconds;
} call_times[32];

void report(const struct run *run, const char *format, ...)
{
    va_list arguments;

    if (run->quiet)
        return;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void report_begin(void)
{
    static char last_words[64];

    snprintf(last_words, sizeof last_words, "%d: DAPL Test Complete. FAILED\nFAILED", getpid());
    program.last_words = last_words;
}

void report_listening(const struct run *run)
{
    const struct venue *venue = run->session.venue;

    report(run, "%-12s at %s port %u on %s", "listening", session_server_name(&run->session),
           venue->port, venue->ia_name);
    report(run, "%d Server is waiting for client connection to send server info", getpid());
    report(run, "%d Server waiting for connect request on port %x", getpid(), venue->port);
}

void report_connected(const struct run *run)
{
    const struct session *session = &run->session;

    report(run, "%-12s %s %s on %s: %.0f us", "connect", session->is_server ? "at" : "to",
           session_server_name(session), session->venue->ia_name, session->connect_seconds * 1e6);
    report(run, "%d CONNECTED!", getpid());
}

void report_stream(const struct run *run, enum transfer transfer, double seconds)
{
    const struct plan *plan = &run->plan;
    uint64_t count = (plan->one_way ? 1ULL : 2ULL) * plan->burst;
    double us = seconds * 1e6, megabytes_per_second = (double)count * plan->size / us;

    report(run, "%-12s %u x %u bytes %s, checked: %.2f us each, %.1f MB/s",
           transfer == TRANSFER_WRITE ? "RDMA write" : "RDMA read", plan->burst, plan->size,
           plan->one_way ? "one way" : "each way", us / plan->burst, megabytes_per_second);
    if (transfer == TRANSFER_READ && program.on_call)
        report(run,
               "%d: RDMA read:   Total=%10.2f usec,   %u bursts, itime=%10.2f usec, pc=%" PRIu64,
               getpid(), us, plan->burst, us / plan->burst, run->link.empty_polls);
    if (transfer == TRANSFER_WRITE && !(plan->one_way && run->session.is_server))
        report(run,
               "%d: RDMA write (%s-direction): Total=%6.2f usec, itime=%6.2f us, poll=%" PRIu64
               ", %" PRIu64 " x %u, %4.2f MB/sec",
               getpid(), plan->one_way ? "uni" : "bi", us, us / count, run->link.empty_polls, count,
               plan->size, megabytes_per_second);
}

static void report_pingpong(const struct run *run, const char *what, uint32_t count, uint32_t size,
                            double us)
{
    double latency = us / count / 2;

    report(run, "%d: %s PingPong: (%u x %u) Total %6.2f us: latency %3.2f us, BW %4.2f MB/s",
           getpid(), what, count, size, us, latency, size / latency);
}

void report_messages(const struct run *run, uint32_t count, double seconds)
{
    report(run, "%-12s %u x %u bytes each way, checked: %.2f us a round trip", "send/receive",
           count, run->plan.size, seconds * 1e6 / count);
    report_pingpong(run, "Message", count, run->plan.size, seconds * 1e6);
}

void report_writes(const struct run *run, uint32_t size, double seconds)
{
    const struct plan *plan = &run->plan;

    report(run, "%-12s %u x %u bytes in ping-pong%s: %.2f us one way", "RDMA write", plan->burst,
           size, plan->validates ? ", checked" : "", seconds * 0.5e6 / plan->burst);
    report_pingpong(run, "RDMA write", plan->burst, size, seconds * 1e6);
}

void report_call(const char *function, double seconds)
{
    for (struct call_time *entry = call_times; entry < call_times + COUNT_OF(call_times); entry++)
        if (!entry->function || strcmp(entry->function, function) == 0) {
            *entry = (struct call_time){function, entry->calls + 1, entry->seconds + seconds};
            return;
        }
}

static void print_call_times(const struct run *run)
{
    static const char *const upstream_labels[][2] = {
        {"dat_ia_open", "open:"},          {"dat_ia_close", "close:"},
        {"dat_pz_create", "PZ create:"},   {"dat_pz_free", "PZ free:"},
        {"dat_lmr_create", "LMR create:"}, {"dat_lmr_free", "LMR free:"},
        {"dat_evd_create", "EVD create:"}, {"dat_evd_free", "EVD free:"},
        {"dat_cno_create", "CNO create:"}, {"dat_cno_free", "CNO free:"},
        {"dat_ep_create", "EP create:"},   {"dat_ep_free", "EP free:"},
    };
    const struct call_time *end = call_times;
    double total_us = 0;

    for (; end < call_times + COUNT_OF(call_times) && end->function; end++)
        printf("%-20s %4u x %10.1f us\n", end->function, end->calls,
               end->seconds * 1e6 / end->calls);
    for (size_t i = 0; i < COUNT_OF(upstream_labels); i++)
        for (const struct call_time *entry = call_times; entry < end; entry++)
            if (strcmp(entry->function, upstream_labels[i][0]) == 0) {
                double us = entry->seconds * 1e6 / entry->calls;

                printf("%d: %-11s%10.2f usec\n", getpid(), upstream_labels[i][1], us);
                total_us += us;
            }
    /* A connect is always waited for, never polled. */
    if (!run->session.is_server)
        printf("%d: connect:   %10.2f usec, poll_cnt=0\n", getpid(),
               run->session.connect_seconds * 1e6);
    printf("%d: TOTAL:     %10.2f usec\n", getpid(), total_us);
}

void report_passed(const struct run *run)
{
    if (program.on_call)
        print_call_times(run);
    printf("%d: DAPL Test Complete. PASSED\nPASSED\n", getpid());
    flush_output();
}
