#include "test/programs/dapltest/report.h"

#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

_Static_assert((int)MAX_THREADS <= MAX_SIZES, "there is a result for each size, or each thread");

#define CLIENT_EXITING "DT_cs_Client: ========== End of Work -- Client Exiting"

static const struct options *settings;
static struct result results[MAX_SIZES];
static unsigned result_count;

static double per_second(const struct result *result)
{
    return 1e6 / result->times.mean_us;
}

static double megabytes_per_second(const struct result *result)
{
    return result->bytes / result->times.mean_us;
}

/* Scripts that were written for upstream's tests wait for its last line. */
static bool ends_as_upstreams(void)
{
    return report_is_table() && settings->plan.test <= TEST_PERFORMANCE;
}

void report_begin(const struct options *options)
{
    settings = options;
    if (ends_as_upstreams())
        program.last_words = CLIENT_EXITING "\nFAILED";
}

bool report_is_table(void)
{
    return settings->format == FORMAT_TABLE;
}

static void print_heading(const struct result *first)
{
    const struct plan *plan = &settings->plan;

    printf("%s test on %s: %s", test_name(plan->test), settings->venue.ia_name,
           plan->polls      ? "polling"
           : plan->uses_cno ? "waiting on a CNO"
                            : "waiting");
    if (first->target)
        printf(", target %s", first->target);
    if (first->window > 1)
        printf(", %u at a time", first->window);
    printf("%s\n%-11s %10s %10s %9s %9s %9s %9s %10s %11s\n",
           plan->validates ? ", data checked" : "", "operation", "bytes", "iterations", "min us",
           "median us", "p99 us", "mean us", "MB/s", "per second");
}

void report_result(const struct result *result)
{
    const struct summary *times = &result->times;

    results[result_count++] = *result;
    if (settings->format != FORMAT_TABLE)
        return;
    if (result_count == 1)
        print_heading(result);
    printf("%-11s %10" PRIu64 " %10" PRIu64 " %9.3f %9.3f %9.3f %9.3f %10.1f %11.0f\n",
           result->operation, result->bytes, times->count, times->min_us, times->median_us,
           times->p99_us, times->mean_us, megabytes_per_second(result), per_second(result));
}

void print_quoted(FILE *file, const char *text, enum format format)
{
    fputc('"', file);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (format == FORMAT_JSON && (*c < ' ' || *c == '"' || *c == '\\'))
            fprintf(file, "\\u%04x", *c);
        else
            fprintf(file, *c == '"' ? "\"%c" : "%c", *c);
    fputc('"', file);
}

static void print_csv(void)
{
    const struct plan *plan = &settings->plan;

    puts("format_version,test,ia,polling,validated,operation,target,window,bytes,iterations,"
         "min_us,median_us,p99_us,mean_us,mb_per_second,per_second");
    for (const struct result *row = results; row < results + result_count; row++) {
        printf("%d,%s,", FORMAT_VERSION, test_name(plan->test));
        print_quoted(stdout, settings->venue.ia_name, FORMAT_CSV);
        printf(",%u,%u,%s,%s,%u,%" PRIu64 ",%" PRIu64 ",%.4f,%.4f,%.4f,%.4f,%.3f,%.1f\n",
               plan->polls, plan->validates, row->operation, row->target ? row->target : "",
               row->window, row->bytes, row->times.count, row->times.min_us, row->times.median_us,
               row->times.p99_us, row->times.mean_us, megabytes_per_second(row), per_second(row));
    }
}

static void print_json(void)
{
    const struct plan *plan = &settings->plan;

    printf("{\"format_version\": %d, \"test\": \"%s\", \"ia\": ", FORMAT_VERSION,
           test_name(plan->test));
    print_quoted(stdout, settings->venue.ia_name, FORMAT_JSON);
    printf(", \"polling\": %s, \"validated\": %s, \"results\": [", plan->polls ? "true" : "false",
           plan->validates ? "true" : "false");
    for (const struct result *row = results; row < results + result_count; row++) {
        printf("%s\n  {\"operation\": \"%s\", ", row > results ? "," : "", row->operation);
        if (row->target)
            printf("\"target\": \"%s\", ", row->target);
        printf("\"window\": %u, \"bytes\": %" PRIu64 ", \"iterations\": %" PRIu64
               ", \"min_us\": %.4f, \"median_us\": %.4f, \"p99_us\": %.4f, \"mean_us\": %.4f"
               ", \"mb_per_second\": %.3f, \"per_second\": %.1f}",
               row->window, row->bytes, row->times.count, row->times.min_us, row->times.median_us,
               row->times.p99_us, row->times.mean_us, megabytes_per_second(row), per_second(row));
    }
    puts("\n]}");
}

void report_end(void)
{
    if (settings->format == FORMAT_JSON)
        print_json();
    else if (settings->format == FORMAT_CSV)
        print_csv();
    else
        printf("%s%s\n", ends_as_upstreams() ? CLIENT_EXITING "\n" : "",
               settings->plan.test == TEST_QUIT ? "the server is quitting" : "PASSED");
}

/* A thread draws the progress, so that the loops being timed need not. */
static struct {
    bool shown;
    pthread_t thread;
    sem_t stop;
    const char *label;
    const _Atomic uint64_t *done;
    uint64_t total;
} progress;

static void *draw_progress(void *unused)
{
    struct timespec next;

    do {
        fprintf(stderr, "\r\033[K%s: %.0f%%", progress.label,
                100.0 * *progress.done / progress.total);
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec++;
    } while (sem_timedwait(&progress.stop, &next) != 0);
    fputs("\r\033[K", stderr);
    return unused;
}

void progress_start(const char *label, const _Atomic uint64_t *done, uint64_t total)
{
    progress.label = label;
    progress.done = done;
    progress.total = total;
    progress.shown = isatty(STDERR_FILENO) && sem_init(&progress.stop, 0, 0) == 0 &&
                     pthread_create(&progress.thread, NULL, draw_progress, NULL) == 0;
}

void progress_stop(void)
{
    if (!progress.shown)
        return;
    sem_post(&progress.stop);
    pthread_join(progress.thread, NULL);
    sem_destroy(&progress.stop);
    progress.shown = false;
}
