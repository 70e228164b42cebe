/* The fabric test's findings as text, JSON and CSV. A host's name never needs quoting. */
#include <errno.h>
#include <string.h>

#include "test/programs/dapltest/fabric.h"
#include "test/programs/dapltest/report.h"

static const char *const verdict_names[] = {"untested", "ok", "slow", "broken"};

static const char *name_of(const struct fabric *fabric, const struct pair *pair, unsigned end)
{
    return fabric->hosts[pair->hosts[end]].name;
}

static bool has_dead_host(const struct fabric *fabric, const struct pair *pair)
{
    return !fabric->hosts[pair->hosts[0]].is_alive || !fabric->hosts[pair->hosts[1]].is_alive;
}

static const char *reason_of(const struct fabric *fabric, const struct pair *pair)
{
    if (pair->verdict == LINK_UNTESTED)
        return has_dead_host(fabric, pair) ? "a host is dead" : "neither host answers this one";
    return pair->verdict == LINK_BROKEN ? pair->reason : NULL;
}

static void describe_link(const struct fabric *fabric, const struct pair *pair, char *line,
                          size_t size)
{
    const struct figures *best = &pair->best;
    int length = snprintf(line, size, "%s link %s - %s: ", verdict_names[pair->verdict],
                          name_of(fabric, pair, 0), name_of(fabric, pair, 1));

    if (pair->verdict == LINK_SLOW)
        snprintf(line + length, size - length, "%.2f us, %.1f MB/s there and %.1f MB/s back",
                 best->latency_us, best->mb_per_second[0], best->mb_per_second[1]);
    else
        snprintf(line + length, size - length, "%s", reason_of(fabric, pair));
}

void fabric_list_faults(const struct fabric *fabric, void (*show)(const char *line, void *context),
                        void *context)
{
    static const enum verdict faults[] = {LINK_BROKEN, LINK_SLOW, LINK_UNTESTED};
    char line[1024];

    for (unsigned i = 0; i < fabric->host_count; i++) {
        const struct host *host = &fabric->hosts[i];
        unsigned faulty = 0;

        for (unsigned other = 0; other < fabric->host_count; other++)
            faulty += other != i && pair_of(fabric, i, other)->verdict >= LINK_SLOW;
        if (!host->is_alive)
            snprintf(line, sizeof line, "dead host %s: %s", host->name, host->reason);
        else
            snprintf(line, sizeof line, "common host %s: %u of its %u links are slow or broken",
                     host->name, faulty, fabric->host_count - 1);
        if (!host->is_alive || host->is_common)
            show(line, context);
    }
    for (size_t kind = 0; kind < COUNT_OF(faults); kind++)
        for (unsigned i = 0; i < fabric->pair_count; i++) {
            const struct pair *pair = &fabric->pairs[i];

            if (pair->verdict == faults[kind] &&
                !(pair->verdict == LINK_UNTESTED && has_dead_host(fabric, pair))) {
                describe_link(fabric, pair, line, sizeof line);
                show(line, context);
            }
        }
}

static void print_line(const char *line, void *file)
{
    fprintf(file, "%s\n", line);
}

static void write_text(FILE *file, const struct fabric *fabric)
{
    const struct figures *typical = &fabric->typical;

    fprintf(file, "fabric test on %s: %u hosts, %u links, %u rounds\n",
            fabric->options->venue.ia_name, fabric->host_count, fabric->pair_count, fabric->rounds);
    if (typical->latency_us > 0)
        fprintf(file, "a typical link connects in %.0f us, and has %.2f us and %.1f MB/s\n",
                typical->connect_us, typical->latency_us, typical->mb_per_second[0]);
    for (const struct host *host = fabric->hosts; host < fabric->hosts + fabric->host_count; host++)
        if (host->is_alive && !host->answers_us)
            fprintf(file, "note: %s answers other hosts, but not this one\n", host->name);
    fabric_list_faults(fabric, print_line, file);
    fprintf(file, "links: %u ok, %u slow, %u broken, %u untested\n%s\n", fabric->counts[LINK_OK],
            fabric->counts[LINK_SLOW], fabric->counts[LINK_BROKEN], fabric->counts[LINK_UNTESTED],
            fabric_passed(fabric) ? "PASSED" : "FAILED");
}

static void write_json_figures(FILE *file, const struct figures *figures)
{
    fprintf(file,
            "\"connect_us\": %.3f, \"latency_us\": %.3f, \"mb_per_second\": %.3f, "
            "\"mb_per_second_back\": %.3f",
            figures->connect_us, figures->latency_us, figures->mb_per_second[0],
            figures->mb_per_second[1]);
}

static void end_json_object(FILE *file, const char *reason)
{
    if (reason) {
        fputs(", \"reason\": ", file);
        print_quoted(file, reason, FORMAT_JSON);
    }
    fputc('}', file);
}

static void write_json(FILE *file, const struct fabric *fabric)
{
    fprintf(file, "{\"format_version\": %d, \"test\": \"fabric\", \"ia\": ", FORMAT_VERSION);
    print_quoted(file, fabric->options->venue.ia_name, FORMAT_JSON);
    fprintf(file, ", \"passed\": %s, \"rounds\": %u,\n \"typical\": {",
            fabric_passed(fabric) ? "true" : "false", fabric->rounds);
    if (fabric->typical.latency_us > 0)
        write_json_figures(file, &fabric->typical);
    fputs("},\n \"hosts\": [", file);
    for (unsigned i = 0; i < fabric->host_count; i++) {
        const struct host *host = &fabric->hosts[i];

        fprintf(file, "%s\n  {\"name\": \"%s\", \"status\": \"%s\"", i ? "," : "", host->name,
                !host->is_alive   ? "dead"
                : host->is_common ? "common"
                                  : "ok");
        end_json_object(file, host->answers_us ? NULL : host->reason);
    }
    fputs("\n ],\n \"links\": [", file);
    for (unsigned i = 0; i < fabric->pair_count; i++) {
        const struct pair *pair = &fabric->pairs[i];

        fprintf(file, "%s\n  {\"from\": \"%s\", \"to\": \"%s\", \"status\": \"%s\"", i ? "," : "",
                name_of(fabric, pair, 0), name_of(fabric, pair, 1), verdict_names[pair->verdict]);
        if (is_measured(pair)) {
            fputs(", ", file);
            write_json_figures(file, &pair->best);
        }
        end_json_object(file, reason_of(fabric, pair));
    }
    fputs("\n ]}\n", file);
}

static void write_csv(FILE *file, const struct fabric *fabric)
{
    fputs("format_version,test,ia,from,to,status,connect_us,latency_us,mb_per_second,"
          "mb_per_second_back,reason\n",
          file);
    for (const struct pair *pair = fabric->pairs; pair < fabric->pairs + fabric->pair_count;
         pair++) {
        const struct figures *best = &pair->best;
        const char *reason = reason_of(fabric, pair);

        fprintf(file, "%d,fabric,", FORMAT_VERSION);
        print_quoted(file, fabric->options->venue.ia_name, FORMAT_CSV);
        fprintf(file, ",%s,%s,%s,", name_of(fabric, pair, 0), name_of(fabric, pair, 1),
                verdict_names[pair->verdict]);
        if (is_measured(pair))
            fprintf(file, "%.3f,%.3f,%.3f,%.3f,", best->connect_us, best->latency_us,
                    best->mb_per_second[0], best->mb_per_second[1]);
        else
            fputs(",,,,", file);
        /* The reason is another host's text, and a spreadsheet takes only a word for text. */
        if (reason)
            print_quoted(file, reason + strspn(reason, "=+-@ "), FORMAT_CSV);
        fputc('\n', file);
    }
}

static void write_file(const char *path, void (*write)(FILE *, const struct fabric *),
                       const struct fabric *fabric)
{
    if (!path)
        return;
    FILE *file = fopen(path, write ? "w" : "a");

    if (file && write)
        write(file, fabric);
    if (!file || (ferror(file) | fclose(file)) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
}

/* Before the test, which may take long; it changes no file that exists. */
void fabric_check_outputs(const struct options *options)
{
    write_file(options->fabric.json_path, NULL, NULL);
    write_file(options->fabric.csv_path, NULL, NULL);
    write_file(options->fabric.svg_path, NULL, NULL);
}

void fabric_report(const struct fabric *fabric)
{
    const struct options *options = fabric->options;

    write_text(options->format == FORMAT_TABLE ? stdout : stderr, fabric);
    if (options->format != FORMAT_TABLE)
        (options->format == FORMAT_JSON ? write_json : write_csv)(stdout, fabric);
    write_file(options->fabric.json_path, write_json, fabric);
    write_file(options->fabric.csv_path, write_csv, fabric);
    write_file(options->fabric.svg_path, heat_map_write, fabric);
}
