/* What the command line means. For -m, -w and the operands, that depends on -T. */
#include <ctype.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "test/programs/dapltest/dapltest.h"
#include "test/programs/dapltest/words.h"

static const char usage[] =
    "Usage: dapltest [-T S]                          serve until told to quit\n"
    "       dapltest -T Q -s HOST                    tell it to\n"
    "       dapltest -T latency|bandwidth|rate WHERE [SR|RW|RR [SIZE [SEGMENTS]]]\n"
    "       dapltest -T connect WHERE                connections a second\n"
    "       dapltest -T eager WHERE [-p COUNT]       an MPI's small messages, by RDMA write\n"
    "       dapltest -T exchange WHERE [--compute US]    compute (5000), then swap a message\n"
    "       dapltest -T fabric -s HOSTS|--hostfile FILE    check every pair of servers\n"
    "       dapltest -T P WHERE RW|RR [SIZE [SEGMENTS]]\n"
    "       dapltest -T T WHERE {client|server SR|RW|RR [SIZE [SEGMENTS]] [-f]}...\n"
    "       dapltest -T L [-m MOST] [-w SETS] [limit_KIND...]\n"
    "       dapltest -T F -f hwconn|endpoint|pz|mem|connmgt|queryinfo [caseN...]\n"
    "WHERE is -s HOST, or --both to run the server here too.\n"
    "SR is send and receive, RW an RDMA write, RR an RDMA read. Numbers may end in K, M or G.\n"
    "\n"
    "  -D NAME        the adapter (" DEFAULT_IA_NAME "); datinfo lists them\n"
    "  -n PORT        the server's connection qualifier (45278, and 62000 as upstream's)\n"
    "  -R QOS         BE (the default), HT, LL, EC or PM\n"
    "  -f FILE        take more arguments from FILE\n"
    "  -d             trace the steps; twice, the DAT calls too\n"
    "  -i COUNT       iterations\n"
    "  -V             check the data\n"
    "  --cpu N[,M]    run on CPU N, and with --both the server on M\n"
    "  --timeout S    give up when nothing happens for S seconds (30)\n"
    "  --json, --csv  print the results for a program\n"
    "Measurements:\n"
    "  --size LIST    sizes such as 8,100,4K; 8:1M doubles from the one to the other\n"
    "  --warmup COUNT iterations before the clock starts\n"
    "  -p COUNT       operations or connections in flight\n"
    "  -m p|b         poll for completions (the default, but for -T P), or block\n"
    "  --target WHAT  the target of RDMA is idle, will spin on its memory, or will poll\n"
    "The fabric (HOSTS is like a,b,node[01-16]; -i, -m and --size apply too):\n"
    "  --json=FILE, --csv=FILE, --svg FILE   write the results, or a heat map, there too\n"
    "  --slow FACTOR  a link is slow if it is this many times worse than the median (2)\n"
    "  --min-bandwidth MB/S, --max-latency US   or if it is worse than these\n"
    "Transactions:\n"
    "  -t THREADS, -w ENDPOINTS for each, -P poll, -Q wait on a CNO, -r connect through RSPs\n"
    "Limits: limit_ia, _pz, _cno, _evd, _ep, _rsp, _psp, _lmr, _rpost, _size_lmr\n";

#define FOR_ALL 'T', 'D', 'n', 'R', 'd', OPTION_TIMEOUT
#define FOR_CLIENTS FOR_ALL, 's', 'i', OPTION_BOTH, OPTION_CPU, OPTION_JSON, OPTION_CSV
#define FOR_TRANSACTIONS 't', 'w', 'V', 'P', 'Q', 'r'
#define FOR_PATTERNS FOR_CLIENTS, 'V', OPTION_SIZE, OPTION_WARMUP
#define FOR_TRANSFERS FOR_PATTERNS, 'm', OPTION_TARGET
#define FOR_FABRIC                                                                                 \
    's', 'i', 'm', OPTION_SIZE, OPTION_JSON, OPTION_CSV, OPTION_SVG, OPTION_HOSTFILE, OPTION_SLOW, \
        OPTION_MIN_BANDWIDTH, OPTION_MAX_LATENCY

enum { FABRIC_TIMEOUT_S = 10, DEFAULT_COMPUTE_US = 5000, MOST_COMPUTE_US = 1000000 };

static const struct test_kind {
    const char *letter, *name;
    uint32_t iterations, window, size; /* defaults */
    char options[24];
} kinds[TEST_KINDS] = {
    [TEST_SERVER] = {"S", "server", 0, 1, 0, {FOR_ALL, OPTION_CPU}},
    [TEST_QUIT] = {"Q", "quit", 0, 1, 0, {FOR_ALL, 's'}},
    [TEST_LIMITS] = {"L", "limit", 0, 1, 0, {FOR_ALL, 'm', 'w'}},
    [TEST_TRANSACTION] = {"T", "transaction", 1000, 1, 4096, {FOR_CLIENTS, FOR_TRANSACTIONS}},
    [TEST_PERFORMANCE] = {"P", "performance", 1000, MAX_BURST, 4096, {FOR_TRANSFERS, 'p'}},
    [TEST_LATENCY] = {NULL, "latency", 0, 1, 8, {FOR_TRANSFERS}},
    [TEST_BANDWIDTH] = {NULL, "bandwidth", 0, 32, 1 << 20, {FOR_TRANSFERS, 'p'}},
    [TEST_RATE] = {NULL, "rate", 0, 64, 8, {FOR_TRANSFERS, 'p'}},
    [TEST_CONNECT] = {NULL, "connect", 256, 1, 0, {FOR_CLIENTS, 'p', OPTION_WARMUP}},
    [TEST_FUNCTIONS] = {"F", "function", 0, 1, 0, {FOR_ALL, 'f', 's', 'i', 't', 'v'}},
    [TEST_EAGER] = {NULL, "eager", 0, 1, 52, {FOR_PATTERNS, 'p'}},
    [TEST_EXCHANGE] = {NULL, "exchange", 200, 1, 8, {FOR_PATTERNS, 'm', OPTION_COMPUTE}},
    [TEST_FABRIC] = {NULL, "fabric", 16, 16, 1 << 20, {FOR_ALL, FOR_FABRIC}},
    [TEST_PAIR] = {NULL, "pair", 0, 1, 0, {0}},
};

const char *test_name(enum test test)
{
    return kinds[test].name;
}

/* As in upstream's dapltest, a word need only start with one of the names. */
static int choose(const char *word, const char *const *names, int count, const char *complaint)
{
    for (int index = 0; index < count; index++)
        if (strncmp(word, names[index], strlen(names[index])) == 0)
            return index;
    usage_error("%s, not '%s'", complaint, word);
}

static enum test choose_test(const char *word)
{
    for (enum test test = 0; test < TEST_PAIR; test++)
        if (strcmp(word, kinds[test].name) == 0 ||
            (kinds[test].letter && *word == *kinds[test].letter))
            return test;
    usage_error("-T takes S, Q, T, P, L, F, latency, bandwidth, rate, connect, eager, exchange or "
                "fabric, not '%s'",
                word);
}

static void refuse_foreign_options(const struct words *words, const struct test_kind *kind)
{
    for (int code = 1; code < (int)COUNT_OF(words->given); code++) {
        const char *name = long_option_name(code);

        if (!words->given[code] || strchr(kind->options, code))
            continue;
        if (name)
            usage_error("--%s does not go with the %s test", name, kind->name);
        usage_error("-%c does not go with the %s test", code, kind->name);
    }
}

static uint32_t number_or(const struct words *words, char code, uint32_t least, uint32_t most,
                          uint32_t otherwise)
{
    const char *text = words->given[(int)code];

    return text ? parse_leading_number((char[]){'-', code, '\0'}, text, least, most) : otherwise;
}

/* Cuts the next item from a list, into `item`. Returns the rest, or NULL after the last. */
static const char *next_item(const char *list, char separator, char (*item)[32])
{
    const char *end = strchrnul(list, separator);

    if ((size_t)(end - list) >= sizeof *item)
        usage_error("cannot read '%s'", list);
    snprintf(*item, sizeof *item, "%.*s", (int)(end - list), list);
    return *end ? end + 1 : NULL;
}

static void add_size(struct options *options, uint32_t size)
{
    if (options->size_count == MAX_SIZES)
        usage_error("--size takes at most %d sizes", MAX_SIZES);
    options->sizes[options->size_count++] = size;
    options->plan.ops[0].segment_size = MAX(options->plan.ops[0].segment_size, size);
}

static void parse_sizes(struct options *options, const char *list)
{
    char range[32], first[32];

    while (list) {
        list = next_item(list, ',', &range);
        const char *last = next_item(range, ':', &first);
        uint32_t size = parse_number("a size", first, 1, MAX_TRANSFER);
        uint32_t end = last ? parse_number("the end of a range", last, size, MAX_TRANSFER) : size;

        for (; size < end; size *= 2)
            add_size(options, size);
        add_size(options, end);
    }
}

static void parse_cpus(struct venue *venue, const char *list)
{
    unsigned wanted = venue->both ? 2 : 1;
    char item[32];

    while (list && venue->cpu_count < wanted) {
        list = next_item(list, ',', &item);
        venue->cpus[venue->cpu_count++] = parse_number("--cpu", item, 0, CPU_SETSIZE - 1);
    }
    if (list || venue->cpu_count < wanted)
        usage_error("--cpu takes two CPUs with --both, and otherwise one");
}

static void parse_venue(struct venue *venue, const struct words *words, enum test test)
{
    static const char *const qos_names[] = {"BE", "HT", "LL", "EC", "PM"};
    static const DAT_QOS qos[] = {DAT_QOS_BEST_EFFORT, DAT_QOS_HIGH_THROUGHPUT, DAT_QOS_LOW_LATENCY,
                                  DAT_QOS_ECONOMY, DAT_QOS_PREMIUM};
    const char *const *given = words->given;

    venue->ia_name = given['D'] ? given['D'] : DEFAULT_IA_NAME;
    venue->host = given['s'];
    venue->both = given[OPTION_BOTH];
    venue->port = number_or(words, 'n', 1, UINT32_MAX, DEFAULT_PORT);
    venue->port_given = given['n'];
    for (unsigned i = 0; given['R'] && i < COUNT_OF(qos); i++)
        if (strcmp(given['R'], qos_names[i]) == 0)
            venue->qos = qos[i];
    if (given['R'] && venue->qos == DAT_QOS_BEST_EFFORT && strcmp(given['R'], "BE") != 0)
        note("-R takes BE, HT, LL, EC or PM: '%s' is taken as BE", given['R']);
    if (given[OPTION_CPU])
        parse_cpus(venue, given[OPTION_CPU]);
    if (test == TEST_QUIT && !venue->host)
        usage_error("name the server with -s");
    if (strchr(kinds[test].options, OPTION_BOTH) && venue->both == (venue->host != NULL))
        usage_error("give either -s HOST or --both");
}

static bool is_number(const char *word)
{
    return word && isdigit((unsigned char)*word);
}

/* Reads "SR|RW|RR [SIZE [SEGMENTS]]", and returns what follows it. */
static const char *const *parse_op(struct op *op, const char *const *word, uint32_t size)
{
    op->transfer = choose(*word ? *word++ : "", transfer_names, TRANSFER_KINDS,
                          "an operation is SR, RW or RR");
    op->segment_size =
        is_number(*word) ? parse_leading_number("a size", *word++, 0, MAX_TRANSFER) : size;
    op->segments = is_number(*word)
                       ? parse_leading_number("a count of segments", *word++, 0, MAX_SEGMENTS)
                       : 1;
    if (op->segments == 0)
        *op = (struct op){.by_server = op->by_server, .transfer = op->transfer, .segments = 1};
    return word;
}

static void parse_transaction(struct plan *plan, const struct words *words)
{
    static const char *const sides[] = {"client", "server"};

    plan->threads = number_or(words, 't', 1, MAX_THREADS, 1);
    plan->endpoints = number_or(words, 'w', 1, MAX_ENDPOINTS, 1);
    plan->polls = words->given['P'] != NULL;
    plan->uses_cno = words->given['Q'] != NULL;
    plan->uses_rsps = words->given['r'] != NULL;
    for (const char *const *word = words->operands; *word;) {
        if (plan->op_count == MAX_OPS)
            usage_error("a transaction has at most %d operations", MAX_OPS);
        struct op *op = &plan->ops[plan->op_count++];

        op->by_server = choose(*word, sides, 2, "an operation starts with client or server");
        word = parse_op(op, word + 1, kinds[TEST_TRANSACTION].size);
        op->reaped_late = *word && strcmp(*word, "-f") == 0;
        word += op->reaped_late;
    }
}

static bool polls_or(const struct words *words, bool otherwise)
{
    static const char *const modes[] = {"b", "p"};

    return words->given['m'] ? choose(words->given['m'], modes, 2, "-m takes b or p") : otherwise;
}

static void parse_transfers(struct options *options, const struct words *words)
{
    const char *const usual[] = {options->plan.test == TEST_EAGER ? "RW" : "SR", NULL};
    const char *const *given = words->given;
    struct plan *plan = &options->plan;
    struct op *op = &plan->ops[plan->op_count++];
    bool is_classic = plan->test == TEST_PERFORMANCE;
    const char *const *rest = parse_op(
        op, words->operand_count || is_classic ? words->operands : usual, kinds[plan->test].size);

    if (*rest)
        usage_error("unexpected argument '%s'", *rest);
    if (given[OPTION_SIZE]) {
        op->segment_size = 0;
        parse_sizes(options, given[OPTION_SIZE]);
    } else {
        add_size(options, op->segment_size);
    }
    plan->polls = polls_or(words, !is_classic);
    if (given[OPTION_TARGET] && op->transfer == TRANSFER_SEND)
        usage_error("--target goes with RW and RR");
    if (given[OPTION_TARGET])
        plan->target = choose(given[OPTION_TARGET], target_names, TARGET_KINDS,
                              "--target takes idle, spin or poll");
    else if (plan->test == TEST_LATENCY && op->transfer == TRANSFER_WRITE)
        plan->target = TARGET_SPIN;
    else if (plan->test == TEST_EAGER)
        plan->target = TARGET_POLL;
    if (plan->test == TEST_EXCHANGE)
        plan->compute_us = given[OPTION_COMPUTE] ? parse_number("--compute", given[OPTION_COMPUTE],
                                                                0, MOST_COMPUTE_US)
                                                 : DEFAULT_COMPUTE_US;
}

static void parse_limits(struct options *options, const struct words *words)
{
    options->most_objects = number_or(words, 'm', 0, UINT32_MAX, UINT32_MAX);
    options->width = number_or(words, 'w', 1, MAX_ENDPOINTS, 1);
    for (const char *const *word = words->operands; *word; word++) {
        if (!limit_named(*word))
            usage_error("there is no limit test '%s'", *word);
        options->chosen |= limit_named(*word);
    }
}

static void parse_functions(struct options *options, const struct words *words)
{
    options->feature = words->given['f'];
    unsigned count = options->feature ? feature_case_count(options->feature) : 0;

    if (count == 0)
        usage_error("the function test needs -f hwconn, endpoint, pz, mem, connmgt or queryinfo");
    for (const char *const *word = words->operands; *word; word++) {
        if (strncmp(*word, "case", 4) != 0)
            usage_error("a case is named like case0, not '%s'", *word);
        options->chosen |= 1U << parse_number("the number of a case", *word + 4, 0, count - 1);
    }
}

static double figure_or(const char *what, const char *text, double least, double otherwise)
{
    char *end;
    double value = text ? strtod(text, &end) : otherwise;

    if (text && (*end || !(value > least && value < 1e12)))
        usage_error("%s must be a number above %g, not '%s'", what, least, text);
    return value;
}

static const char *path_or_null(const char *given)
{
    return given && *given ? given : NULL;
}

static void parse_fabric(struct options *options, const struct words *words)
{
    const char *const *given = words->given;
    struct plan *plan = &options->plan;

    if (!given['s'] == !given[OPTION_HOSTFILE])
        usage_error("give either -s HOSTS or --hostfile FILE");
    options->fabric = (struct fabric_options){
        .host_file = given[OPTION_HOSTFILE],
        .json_path = path_or_null(given[OPTION_JSON]),
        .csv_path = path_or_null(given[OPTION_CSV]),
        .svg_path = given[OPTION_SVG],
        .slow_factor = figure_or("--slow", given[OPTION_SLOW], 1, 2),
        .least_mb_per_second = figure_or("--min-bandwidth", given[OPTION_MIN_BANDWIDTH], 0, 0),
        .most_latency_us = figure_or("--max-latency", given[OPTION_MAX_LATENCY], 0, 0),
    };
    plan->polls = polls_or(words, false);
    plan->ops[plan->op_count++] =
        (struct op){.transfer = TRANSFER_WRITE,
                    .segment_size = given[OPTION_SIZE] ? parse_number("--size", given[OPTION_SIZE],
                                                                      1, MAX_TRANSFER)
                                                       : kinds[TEST_FABRIC].size,
                    .segments = 1};
    if (!given[OPTION_TIMEOUT])
        program.timeout_s = FABRIC_TIMEOUT_S;
}

static void parse_format(struct options *options, const struct words *words)
{
    const char *json = words->given[OPTION_JSON], *csv = words->given[OPTION_CSV];

    if ((path_or_null(json) || path_or_null(csv)) && options->plan.test != TEST_FABRIC)
        usage_error("--json and --csv name a file only in the fabric test");
    if (json && !*json && csv && !*csv)
        usage_error("--json does not go with --csv");
    options->format = json && !*json ? FORMAT_JSON : csv && !*csv ? FORMAT_CSV : FORMAT_TABLE;
}

static void parse_common(struct options *options, const struct words *words)
{
    const char *const *given = words->given;
    struct plan *plan = &options->plan;
    const struct test_kind *kind = &kinds[plan->test];
    uint32_t window = number_or(words, 'p', 0, UINT32_MAX, kind->window);
    bool may_be_idle = plan->test == TEST_TRANSACTION || plan->test == TEST_FUNCTIONS;

    plan->window = window == 0 ? MAX_BURST : MIN(window, MAX_BURST);
    plan->iterations = number_or(words, 'i', !may_be_idle, UINT32_MAX, kind->iterations);
    plan->validates = given['V'] != NULL;
    program.verbosity = words->debug;
    if (given[OPTION_TIMEOUT])
        program.timeout_s = parse_number("--timeout", given[OPTION_TIMEOUT], 1, MAX_TIMEOUT_S);
    options->warmup_given = given[OPTION_WARMUP];
    if (options->warmup_given)
        options->warmup = parse_number("--warmup", given[OPTION_WARMUP], 0, UINT32_MAX);
    parse_format(options, words);
}

void options_parse(struct options *options, int argc, char **argv)
{
    static struct words words;
    struct plan *plan = &options->plan;

    words_sort(&words, argc, argv);
    if (words.given['h'] || words.given[OPTION_VERSION]) {
        fputs(words.given['h'] ? usage : "dapltest (dapl-ng) " DAPL_VERSION "\n", stdout);
        exit(EXIT_SUCCESS);
    }
    plan->test = words.given['T'] ? choose_test(words.given['T']) : TEST_SERVER;
    refuse_foreign_options(&words, &kinds[plan->test]);
    parse_common(options, &words);
    parse_venue(&options->venue, &words, plan->test);
    if (plan->test == TEST_LIMITS)
        parse_limits(options, &words);
    else if (plan->test == TEST_TRANSACTION)
        parse_transaction(plan, &words);
    else if (is_measurement(plan->test))
        parse_transfers(options, &words);
    else if (plan->test == TEST_FUNCTIONS)
        parse_functions(options, &words);
    else if (words.operand_count > 0 && plan->test <= TEST_QUIT)
        note("ignoring '%s'", words.operands[0]);
    else if (words.operand_count > 0)
        usage_error("unexpected argument '%s'", words.operands[0]);
    else if (plan->test == TEST_FABRIC)
        parse_fabric(options, &words);

    const char *fault = plan_fault(plan);
    if (fault)
        usage_error("%s", fault);
}
