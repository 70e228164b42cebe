#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/programs/dtest/dtest.h"

enum { DEFAULT_PORT = 45248, UPSTREAM_BURST = 1000 };
enum { OPTION_BOTH = 256, OPTION_PORT, OPTION_TIMEOUT, OPTION_VERSION };

static const char usage[] =
    "Usage: dtest [OPTION...] [-s | -h HOST | --both]\n"
    "Connect, check RDMA writes, RDMA reads and sends, close, and say PASSED or FAILED.\n"
    "The peer may be the dtest of OpenFabrics DAPL.\n"
    "\n"
    "  -s           be the server (the default)\n"
    "  -h HOST      be the client of HOST\n"
    "  --both       run a server and its client on this host\n"
    "  -P NAME      the adapter (" DEFAULT_IA_NAME ", or the server's); datinfo lists them\n"
    "  --port N     the server's connection qualifier (45248)\n"
    "  --timeout S  give up when nothing happens for S seconds (30)\n"
    "\n"
    "  -b BYTES     size of each transfer (64; 1 with -W; 64K with -a)\n"
    "  -B COUNT     transfers of each kind (10; 1000 with -w or -W)\n"
    "  -S COUNT     ask for a completion on every COUNTth RDMA operation (10)\n"
    "  -u           only the client starts RDMA\n"
    "  -w           only RDMA writes, in a stream\n"
    "  -W           only RDMA writes, in ping-pong, spinning on the last byte\n"
    "  -D           -W, and validate data: check the other bytes too\n"
    "  -a           -W at each power of two up to -b\n"
    "  -i STEP      -W at each multiple of STEP up to -b\n"
    "\n"
    "  -p           poll for completions\n"
    "  -c           wait for completions on a CNO\n"
    "  -d SECONDS   delay before accepting, and before closing\n"
    "  -t           show the time spent in each DAT call that sets up or tears down\n"
    "  -v           trace those calls\n"
    "  -U, --help   show this page\n";

/* Upstream's takes 0, which in a plan would mean that the option was not given. */
static uint32_t at_least_one(const char *what, uint32_t number)
{
    if (number == 0)
        note("%s: 0 is taken as 1", what);
    return number ? number : 1;
}

static void take_option(struct options *options, int option, char *const *argv)
{
    struct plan *plan = &options->plan;
    /* Upstream's manual spells its options -P=NAME. */
    const char *value = optarg ? optarg + (*optarg == '=') : "";

    if (option < OPTION_BOTH && strchr("WDai", option))
        plan->mode = MODE_WRITE_PINGPONG;
    /* clang-format off */
    switch (option) {
    case 's': options->venue.host = NULL; break;
    case 'h': options->venue.host = value; break;
    case 'P': options->venue.ia_name = value; options->ia_given = true; break;
    case 'b': plan->size = at_least_one("-b", parse_leading_number("-b", value, 0, MAX_TRANSFER)); break;
    case 'B':
        options->upstream_burst = parse_leading_number("-B", value, 0, UINT32_MAX);
        plan->burst = at_least_one("-B", options->upstream_burst);
        break;
    case 'S': plan->signal_rate = parse_leading_number("-S", value, 1, UINT32_MAX); break;
    case 'u': plan->one_way = true; break;
    case 'w': plan->mode = plan->mode ? plan->mode : MODE_WRITE_STREAM; break;
    case 'D': plan->validates = true; /* fall through */
    case 'W': options->upstream_burst = UPSTREAM_BURST; break;
    case 'i': plan->size_step = parse_leading_number("-i", value, 0, MAX_TRANSFER); /* fall through */
    case 'a': plan->all_sizes = true; break;
    case 'p': options->polls = true; break;
    case 'c': options->uses_cno = true; break;
    case 'd': options->venue.accept_delay_s = parse_leading_number("-d", value, 0, 600); break;
    case 't': program.on_call = report_call; break;
    case 'v': program.verbosity = 2; break;
    case 'U': fputs(usage, stdout); exit(EXIT_SUCCESS);
    case OPTION_BOTH: options->venue.both = true; break;
    case OPTION_PORT:
        options->venue.port = parse_number("--port", value, 1, 65535);
        options->venue.port_given = true;
        break;
    case OPTION_TIMEOUT: program.timeout_s = parse_number("--timeout", value, 1, MAX_TIMEOUT_S); break;
    case OPTION_VERSION: puts("dtest (dapl-ng) " DAPL_VERSION); exit(EXIT_SUCCESS);
    default: bad_option(option, argv);
    }
    /* clang-format on */
}

/* Where options clash, the one wins that does with upstream's dtest. */
void options_parse(struct options *options, int argc, char **argv)
{
    static const struct option words[] = {
        {"both", no_argument, NULL, OPTION_BOTH},
        {"port", required_argument, NULL, OPTION_PORT},
        {"timeout", required_argument, NULL, OPTION_TIMEOUT},
        {"version", no_argument, NULL, OPTION_VERSION},
        {"help", no_argument, NULL, 'U'},
        {0},
    };
    int option;

    *options = (struct options){.venue = {.ia_name = DEFAULT_IA_NAME, .port = DEFAULT_PORT},
                                .upstream_burst = UPSTREAM_BURST};
    while ((option = getopt_long(argc, argv, ":sh:P:b:B:S:uwWDai:pcd:tvU", words, NULL)) != -1)
        take_option(options, option, argv);
    for (; optind < argc; optind++)
        note("ignoring '%s'; a client names its server with -h", argv[optind]);
    if (options->venue.both && options->venue.host)
        usage_error("give only one of -h and --both");
    options->polls &= !options->uses_cno;
    program.timeout_s += options->venue.accept_delay_s;
}
