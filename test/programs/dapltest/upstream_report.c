/* The blocks of figures that upstream's dapltest prints, which scripts cut up by their labels. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "test/programs/dapltest/report.h"

void print_transaction_totals(const struct plan *plan, const struct transaction_totals *totals)
{
    const struct {
        const char *label;
        uint64_t bytes;
    } rows[] = {{"Send", totals->bytes[TRANSFER_SEND]},
                {"Recv", totals->bytes_received},
                {"RDMA Read", totals->bytes[TRANSFER_READ]},
                {"RDMA Write", totals->bytes[TRANSFER_WRITE]}};

    printf("----- Stats ---- : %u threads, %u EPs\n", plan->threads, plan->endpoints);
    printf("Total WQE        : %10.2f WQE/Sec\n", totals->operations / totals->seconds);
    printf("Total Time       : %10.2f sec\n", totals->seconds);
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        printf("Total %-11s: %10.2f MB - %10.2f MB/Sec\n", rows[i].label, rows[i].bytes / 1e6,
               rows[i].bytes / 1e6 / totals->seconds);
}

struct host_load host_load_now(void)
{
    FILE *file = fopen("/proc/stat", "r");
    char line[256], *rest = line + sizeof "cpu";
    struct host_load load = {0};

    /* The columns are user, nice, system and idle time. */
    if (file && fgets(line, sizeof line, file))
        for (unsigned column = 0; column < 4; column++) {
            load.busy = load.total;
            load.total += strtoull(rest, &rest, 10);
        }
    if (file)
        fclose(file);
    return load;
}

struct spread {
    double sum_us, most_us, least_us;
    unsigned count;
};

static void spread_add(struct spread *spread, double seconds)
{
    double us = seconds * 1e6;

    spread->sum_us += us;
    spread->most_us = MAX(spread->most_us, us);
    spread->least_us = spread->count++ ? MIN(spread->least_us, us) : us;
}

/* Returns the mean. */
static double print_spread(const char *title, const struct spread *spread)
{
    double mean_us = spread->sum_us / spread->count;

    printf("\n%s\n    Arithmetic mean      : %.2f us\n    maximum              : %.2f us\n"
           "    minimum              : %.2f us\n",
           title, mean_us, spread->most_us, spread->least_us);
    return mean_us;
}

void print_performance(const struct plan *plan, const struct result *stream,
                       struct host_load before, struct link *link, DAT_LMR_TRIPLET *local,
                       const DAT_RMR_TRIPLET *remote)
{
    static const char rule[] = "--------------------------------------------------------------";
    const struct op *op = &plan->ops[0];
    const struct summary *times = &stream->times;
    struct host_load after = host_load_now();
    double load = 100.0 * (after.busy - before.busy) / MAX(1, after.total - before.total);
    double mebibytes = (double)stream->bytes * times->count / (1 << 20);
    double rate = times->count / times->seconds;
    uint64_t segment_size = stream->bytes / op->segments;
    struct spread latency = {0}, posts = {0}, reaps = {0};

    for (uint64_t n = 0; n < times->count; n++) {
        double began = seconds_now();
        link_post(link, op->transfer, op->segments, local, remote);
        double posted = seconds_now();
        link_drain(link, 0);
        double reaped = seconds_now();

        spread_add(&posts, posted - began);
        spread_add(&reaps, reaped - posted);
        spread_add(&latency, reaped - began);
    }

    printf("%.25s Statistics %.25s\n", rule, rule);
    printf("    Mode                 : %s\n", plan->polls ? "polling" : "blocking");
    printf("    Operation Type       : %s\n", stream->operation);
    printf("    Number of Operations : %" PRIu64 "\n", times->count);
    printf("    Segment Size         : %" PRIu64 "\n", segment_size);
    printf("    Number of Segments   : %u\n", op->segments);
    printf("    Pipeline Length      : %u\n\n", stream->window);
    printf("    Total Time           : %.2f sec\n", times->seconds);
    printf("    Total Data Exchanged : %.2f MB\n", mebibytes);
    printf("    CPU Utilization      : %.2f\n", load);
    printf("    Operation Throughput : %.2f ops/sec\n", rate);
    printf("    Bandwidth            : %.2f MB/sec\n", mebibytes / times->seconds);
    double latency_us = print_spread("Latency", &latency);
    double post_us = print_spread("Time Per Post", &posts);
    double reap_us = print_spread("Time Per Reap", &reaps);
    printf("\nNOTE: 1 MB = 1024 KB = 1048576 B\n%s\n", rule);
    printf("raw: %s, %" PRIu64 ", %" PRIu64 ", %u, %u, %.2f, %.2f, %.2f, %.2f, %.2f, %.2f\n%s\n",
           stream->operation, times->count, segment_size, op->segments, stream->window, load, rate,
           mebibytes / times->seconds, latency_us, post_us, reap_us, rule);
}
