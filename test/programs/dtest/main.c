#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "test/programs/dtest/dtest.h"

enum { DEFAULT_PORT = 45248, DEFAULT_SIGNAL_RATE = 10 };

static const char usage[] =
    "Usage: dtest [OPTION...] [-s | -h HOST | --both]\n"
    "Connect, check RDMA writes, RDMA reads and sends, close, and say PASSED or FAILED.\n"
    "\n"
    "  -s           be the server (the default)\n"
    "  -h HOST      be the client of HOST\n"
    "  --both       run a server and its client on this host\n"
    "  -P NAME      the adapter (" DEFAULT_IA_NAME "); datinfo lists them\n"
    "  --port N     the server's connection qualifier (45248)\n"
    "  --timeout S  give up when nothing happens for S seconds (30)\n"
    "\n"
    "  -b BYTES     size of each transfer (64; 1 with -W; 64K with -a)\n"
    "  -B COUNT     transfers of each kind (10; 1000 with -w or -W)\n"
    "  -S COUNT     ask for a completion on every COUNTth RDMA operation (10)\n"
    "  -u           only the client starts RDMA\n"
    "  -w           only RDMA writes, in a stream\n"
    "  -W           only RDMA writes, in ping-pong, spinning on the last byte\n"
    "  -D           -W, and check the other bytes too\n"
    "  -a           -W at each power of two up to -b\n"
    "  -i STEP      -W at each multiple of STEP up to -b\n"
    "\n"
    "  -p           poll for completions\n"
    "  -c           wait for completions on a CNO\n"
    "  -d SECONDS   delay before accepting, and before closing\n"
    "  -t           show the time spent in each DAT call that sets up or tears down\n"
    "  -v           trace those calls\n"
    "  -U, --help   show this page\n";

struct options {
    struct venue venue;
    struct plan plan;
    bool serves, polls, uses_cno;
};

static struct call_time {
    const char *function;
    unsigned calls;
    double seconds;
} call_times[32];

static void record_call(const char *function, double seconds)
{
    for (struct call_time *entry = call_times; entry < call_times + COUNT_OF(call_times); entry++)
        if (!entry->function || strcmp(entry->function, function) == 0) {
            *entry = (struct call_time){function, entry->calls + 1, entry->seconds + seconds};
            return;
        }
}

static void print_call_times(void)
{
    for (size_t i = 0; i < COUNT_OF(call_times) && call_times[i].function; i++)
        printf("%-20s %4u x %10.1f us\n", call_times[i].function, call_times[i].calls,
               call_times[i].seconds * 1e6 / call_times[i].calls);
}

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

static void announce(const struct venue *venue, const char *address)
{
    printf("%-12s at %s port %u on %s\n", "listening", address, venue->port, venue->ia_name);
}

static void set_mode(struct plan *plan, enum mode mode)
{
    if (plan->mode != MODE_EVERYTHING && plan->mode != mode)
        usage_error("-w does not go with -W, -D, -a or -i");
    plan->mode = mode;
}

enum { OPTION_BOTH = 256, OPTION_PORT, OPTION_TIMEOUT, OPTION_VERSION };

static void take_option(struct options *options, int option, char *const *argv)
{
    struct plan *plan = &options->plan;

    if (option < OPTION_BOTH && strchr("WDai", option))
        set_mode(plan, MODE_WRITE_PINGPONG);
    /* clang-format off */
    switch (option) {
    case 's': options->serves = true; break;
    case 'h': options->venue.host = optarg; break;
    case 'P': options->venue.ia_name = optarg; break;
    case 'b': plan->size = parse_number("-b", optarg, 1, MAX_TRANSFER); break;
    case 'B': plan->burst = parse_number("-B", optarg, 1, UINT32_MAX); break;
    case 'S': plan->signal_rate = parse_number("-S", optarg, 1, UINT32_MAX); break;
    case 'u': plan->one_way = true; break;
    case 'w': set_mode(plan, MODE_WRITE_STREAM); break;
    case 'W': break;
    case 'D': plan->validates = true; break;
    case 'i': plan->size_step = parse_number("-i", optarg, 1, MAX_TRANSFER); /* fall through */
    case 'a': plan->all_sizes = true; break;
    case 'p': options->polls = true; break;
    case 'c': options->uses_cno = true; break;
    case 'd': options->venue.accept_delay_s = parse_number("-d", optarg, 0, 600); break;
    case 't': program.on_call = record_call; break;
    case 'v': program.verbosity = 2; break;
    case 'U': fputs(usage, stdout); exit(EXIT_SUCCESS);
    case OPTION_BOTH: options->venue.both = true; break;
    case OPTION_PORT: options->venue.port = parse_number("--port", optarg, 1, 65535); break;
    case OPTION_TIMEOUT: program.timeout_s = parse_number("--timeout", optarg, 1, MAX_TIMEOUT_S); break;
    case OPTION_VERSION: puts("dtest (dapl-ng) " DAPL_VERSION); exit(EXIT_SUCCESS);
    default: bad_option(option, argv);
    }
    /* clang-format on */
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option words[] = {
        {"both", no_argument, NULL, OPTION_BOTH},
        {"port", required_argument, NULL, OPTION_PORT},
        {"timeout", required_argument, NULL, OPTION_TIMEOUT},
        {"version", no_argument, NULL, OPTION_VERSION},
        {"help", no_argument, NULL, 'U'},
        {0},
    };
    struct options options = {
        .venue = {.ia_name = DEFAULT_IA_NAME, .port = DEFAULT_PORT, .on_listening = announce}};
    int option;

    while ((option = getopt_long(argc, argv, ":sh:P:b:B:S:uwWDai:pcd:tvU", words, NULL)) != -1)
        take_option(&options, option, argv);
    if (optind < argc)
        usage_error("unexpected argument '%s'", argv[optind]);
    if (options.serves + options.venue.both + (options.venue.host != NULL) > 1)
        usage_error("give only one of -s, -h and --both");
    if (options.polls && options.uses_cno)
        usage_error("-p does not go with -c");
    program.timeout_s += options.venue.accept_delay_s;
    return options;
}

static uint32_t first_given(uint32_t client, uint32_t server, uint32_t otherwise)
{
    return client ? client : server ? server : otherwise;
}

/* An option may be given on either side. Where they differ, the client's wins. */
static struct plan agree_on_plan(struct session *session, const struct plan *mine)
{
    struct plan theirs, plan;

    session_swap(session, mine, &theirs, sizeof theirs);
    const struct plan *client = session->is_server ? &theirs : mine;
    const struct plan *server = session->is_server ? mine : &theirs;
#define AGREE(field, otherwise) plan.field = first_given(client->field, server->field, otherwise)
    AGREE(mode, MODE_EVERYTHING);
    AGREE(one_way, false);
    AGREE(validates, false);
    AGREE(all_sizes, false);
    AGREE(size_step, 0);
    AGREE(signal_rate, DEFAULT_SIGNAL_RATE);
    AGREE(burst, plan.mode == MODE_EVERYTHING ? 10 : 1000);
    bool only_last_byte = plan.mode == MODE_WRITE_PINGPONG && !plan.validates;
    AGREE(size, plan.all_sizes ? 64 << 10 : only_last_byte ? 1 : 64);
#undef AGREE
    if (plan.mode > MODE_WRITE_PINGPONG || MAX(plan.size, plan.size_step) > MAX_TRANSFER)
        fail("the peer asked for a test that makes no sense");
    return plan;
}

int main(int argc, char **argv)
{
    program.name = "dtest";
    struct options options = parse_options(argc, argv);
    struct run run = {0};
    struct session *session = &run.session;
    struct link_shape shape = {.receives = 1, .segments = 1, .polls = options.polls};

    setvbuf(stdout, NULL, _IOLBF, 0);
    program.last_words = "FAILED";
    session_start(session, &options.venue);
    run.quiet = options.venue.both && session->is_server;
    run.plan = agree_on_plan(session, &options.plan);

    if (options.uses_cno)
        MUST(dat_cno_create, session->adapter.ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &shape.cno);
    shape.requests = stages_depth(&run.plan, &session->adapter);
    link_create(&run.link, &session->adapter, &shape);
    double began = seconds_now();
    session_connect(session, &run.link);
    report(&run, "%-12s %s %s on %s: %.0f us", "connect", session->is_server ? "at" : "to",
           session_server_name(session), options.venue.ia_name, (seconds_now() - began) * 1e6);

    stages_run(&run);

    sleep_ms(options.venue.accept_delay_s * 1000);
    session_barrier(session);
    began = seconds_now();
    session_disconnect(session, &run.link);
    report(&run, "%-12s gracefully: %.0f us", "disconnect", (seconds_now() - began) * 1e6);
    if (shape.cno)
        MUST(dat_cno_free, shape.cno);
    session_finish(session);

    print_call_times();
    puts("PASSED");
    flush_output();
    return EXIT_SUCCESS;
}
