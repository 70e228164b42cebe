/* The command line. What -m, -w and the operands mean depends on -T, so they are read last. */
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "test/programs/dapltest/dapltest.h"

static const char usage[] =
    "Usage: dapltest [-T S]                          serve until told to quit\n"
    "       dapltest -T Q -s HOST                    tell it to\n"
    "       dapltest -T latency|bandwidth|rate WHERE [SR|RW|RR [SIZE [SEGMENTS]]]\n"
    "       dapltest -T connect WHERE                connections a second\n"
    "       dapltest -T P WHERE RW|RR [SIZE [SEGMENTS]]\n"
    "       dapltest -T T WHERE {client|server SR|RW|RR [SIZE [SEGMENTS]] [-f]}...\n"
    "       dapltest -T L [-m MOST] [-w SETS] [limit_KIND...]\n"
    "WHERE is -s HOST, or --both to run the server here too.\n"
    "SR is send and receive, RW an RDMA write, RR an RDMA read. Numbers may end in K, M or G.\n"
    "\n"
    "  -D NAME        the adapter (" DEFAULT_IA_NAME "); datinfo lists them\n"
    "  -n PORT        the server's connection qualifier (45278)\n"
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
    "Transactions:\n"
    "  -t THREADS, -w ENDPOINTS for each, -P poll, -Q wait on a CNO, -r connect through RSPs\n"
    "Limits: limit_ia, _pz, _cno, _evd, _ep, _rsp, _psp, _lmr, _rpost, _size_lmr\n";

/* Codes for the long options, as letters that no short option uses. */
enum {
    OPTION_BOTH = 'B',
    OPTION_CPU = 'C',
    OPTION_CSV = 'c',
    OPTION_JSON = 'j',
    OPTION_SIZE = 'S',
    OPTION_TARGET = 'g',
    OPTION_TIMEOUT = 'o',
    OPTION_VERSION = 'v',
    OPTION_WARMUP = 'W',
};

#define FOR_ALL 'T', 'D', 'n', 'R', 'd', OPTION_TIMEOUT
#define FOR_CLIENTS FOR_ALL, 's', 'i', OPTION_BOTH, OPTION_CPU, OPTION_JSON, OPTION_CSV
#define FOR_TRANSACTIONS 't', 'w', 'V', 'P', 'Q', 'r'
#define FOR_TRANSFERS FOR_CLIENTS, 'm', 'V', OPTION_SIZE, OPTION_WARMUP, OPTION_TARGET

enum { DEFAULT_PORT = 45278, MAX_WORDS = 1024, MAX_SCRIPT_BYTES = 1 << 16, OPERAND = 1 };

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
};

/* The command line, sorted but not yet understood. */
struct words {
    const char *given[128]; /* by option: its value, or "" for a flag */
    const char *operands[MAX_WORDS + 1];
    unsigned operand_count, debug;
};

static const struct option long_options[] = {
    {"both", no_argument, NULL, OPTION_BOTH},
    {"cpu", required_argument, NULL, OPTION_CPU},
    {"csv", no_argument, NULL, OPTION_CSV},
    {"help", no_argument, NULL, 'h'},
    {"json", no_argument, NULL, OPTION_JSON},
    {"size", required_argument, NULL, OPTION_SIZE},
    {"target", required_argument, NULL, OPTION_TARGET},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"version", no_argument, NULL, OPTION_VERSION},
    {"warmup", required_argument, NULL, OPTION_WARMUP},
    {0},
};

const char *test_name(enum test test)
{
    return kinds[test].name;
}

static void sort_words(struct words *words, int argc, char **argv, bool in_script);

/* Words are separated by white space, and '#' comments out the rest of its line. */
static void read_script(struct words *words, const char *path)
{
    static char text[MAX_SCRIPT_BYTES + 1];
    static char *script[MAX_WORDS + 2] = {"dapltest"};
    FILE *file = fopen(path, "r");
    size_t length = file ? fread(text, 1, sizeof text, file) : 0;
    int count = 1;

    if (!file || ferror(file))
        usage_error("cannot read %s: %s", path, strerror(errno));
    fclose(file);
    if (length > MAX_SCRIPT_BYTES || memchr(text, '\0', length))
        usage_error("%s is not a short text file", path);
    for (char *comment; (comment = strchr(text, '#'));)
        memset(comment, ' ', strcspn(comment, "\n"));
    for (char *word = strtok(text, " \t\r\n"); word; word = strtok(NULL, " \t\r\n")) {
        if (count > MAX_WORDS)
            usage_error("%s has more than %d words", path, MAX_WORDS);
        script[count++] = word;
    }
    sort_words(words, count, script, true);
}

static void add_operand(struct words *words, const char *operand)
{
    if (words->operand_count == MAX_WORDS)
        usage_error("too many arguments");
    words->operands[words->operand_count++] = operand;
}

static void sort_words(struct words *words, int argc, char **argv, bool in_script)
{
    int option;

    optind = 0;
    while ((option = getopt_long(argc, argv, "-:T:D:n:R:s:i:t:w:m:p:dVPQrfh", long_options,
                                 NULL)) != -1) {
        if (option == '?' || option == ':')
            bad_option(option, argv);
        if (option == OPERAND) {
            add_operand(words, optarg);
        } else if (option != 'f') {
            words->given[option] = optarg ? optarg : "";
            words->debug += option == 'd';
        } else if (words->operand_count > 0) {
            add_operand(words, "-f");
        } else if (in_script || optind == argc) {
            usage_error(in_script ? "only one script can be named" : "-f needs a file");
        } else {
            int path = optind;

            read_script(words, argv[path]);
            sort_words(words, argc - path, argv + path, true);
            return;
        }
    }
    for (; optind < argc; optind++)
        add_operand(words, argv[optind]);
}

static int choose(const char *word, const char *const *names, int count, const char *complaint)
{
    for (int index = 0; index < count; index++)
        if (strcmp(word, names[index]) == 0)
            return index;
    usage_error("%s, not '%s'", complaint, word);
}

static enum test choose_test(const char *word)
{
    for (enum test test = 0; test < TEST_KINDS; test++)
        if (strcmp(word, kinds[test].name) == 0 ||
            (kinds[test].letter && strcmp(word, kinds[test].letter) == 0))
            return test;
    usage_error("-T takes S, Q, T, P, L, latency, bandwidth, rate or connect, not '%s'", word);
}

static void refuse_foreign_options(const struct words *words, const struct test_kind *kind)
{
    for (int code = 1; code < (int)COUNT_OF(words->given); code++) {
        const struct option *option = long_options;

        if (!words->given[code] || strchr(kind->options, code))
            continue;
        while (option->name && option->val != code)
            option++;
        if (option->name)
            usage_error("--%s does not go with the %s test", option->name, kind->name);
        usage_error("-%c does not go with the %s test", code, kind->name);
    }
}

static uint32_t number_or(const struct words *words, char code, uint32_t least, uint32_t most,
                          uint32_t otherwise)
{
    const char *text = words->given[(int)code];

    return text ? parse_number((char[]){'-', code, '\0'}, text, least, most) : otherwise;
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
    venue->port = number_or(words, 'n', 1, UINT16_MAX, DEFAULT_PORT);
    if (given['R'])
        venue->qos =
            qos[choose(given['R'], qos_names, COUNT_OF(qos), "-R takes BE, HT, LL, EC or PM")];
    if (given[OPTION_CPU])
        parse_cpus(venue, given[OPTION_CPU]);
    if (test == TEST_QUIT && !venue->host)
        usage_error("name the server with -s");
    if (test >= TEST_TRANSACTION && venue->both == (venue->host != NULL))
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
    op->segment_size = is_number(*word) ? parse_number("a size", *word++, 1, MAX_TRANSFER) : size;
    op->segments =
        is_number(*word) ? parse_number("a count of segments", *word++, 1, MAX_SEGMENTS) : 1;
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

static void parse_transfers(struct options *options, const struct words *words)
{
    static const char *const modes[] = {"b", "p"}, *const send[] = {"SR", NULL};
    const char *const *given = words->given;
    struct plan *plan = &options->plan;
    struct op *op = &plan->ops[plan->op_count++];
    bool is_classic = plan->test == TEST_PERFORMANCE;
    const char *const *rest = parse_op(
        op, words->operand_count || is_classic ? words->operands : send, kinds[plan->test].size);

    if (*rest)
        usage_error("unexpected argument '%s'", *rest);
    if (given[OPTION_SIZE]) {
        op->segment_size = 0;
        parse_sizes(options, given[OPTION_SIZE]);
    } else {
        add_size(options, op->segment_size);
    }
    plan->polls = given['m'] ? choose(given['m'], modes, 2, "-m takes b or p") : !is_classic;
    if (given[OPTION_TARGET] && op->transfer == TRANSFER_SEND)
        usage_error("--target goes with RW and RR");
    if (given[OPTION_TARGET])
        plan->target = choose(given[OPTION_TARGET], target_names, TARGET_KINDS,
                              "--target takes idle, spin or poll");
    else if (plan->test == TEST_LATENCY && op->transfer == TRANSFER_WRITE)
        plan->target = TARGET_SPIN;
}

static void parse_limits(struct options *options, const struct words *words)
{
    options->most_objects = number_or(words, 'm', 1, UINT32_MAX, UINT32_MAX);
    options->width = number_or(words, 'w', 1, MAX_ENDPOINTS, 1);
    for (const char *const *word = words->operands; *word; word++) {
        if (!limit_named(*word))
            usage_error("there is no limit test '%s'", *word);
        options->limits |= limit_named(*word);
    }
}

static void parse_common(struct options *options, const struct words *words)
{
    const char *const *given = words->given;
    struct plan *plan = &options->plan;
    const struct test_kind *kind = &kinds[plan->test];
    uint32_t window = number_or(words, 'p', 0, UINT32_MAX, kind->window);

    plan->window = window == 0 ? MAX_BURST : MIN(window, MAX_BURST);
    plan->iterations = number_or(words, 'i', 1, UINT32_MAX, kind->iterations);
    plan->validates = given['V'] != NULL;
    program.verbosity = words->debug;
    if (given[OPTION_TIMEOUT])
        program.timeout_s = parse_number("--timeout", given[OPTION_TIMEOUT], 1, MAX_TIMEOUT_S);
    options->warmup_given = given[OPTION_WARMUP];
    if (options->warmup_given)
        options->warmup = parse_number("--warmup", given[OPTION_WARMUP], 0, UINT32_MAX);
    if (given[OPTION_JSON] && given[OPTION_CSV])
        usage_error("--json does not go with --csv");
    options->format = given[OPTION_JSON]  ? FORMAT_JSON
                      : given[OPTION_CSV] ? FORMAT_CSV
                                          : FORMAT_TABLE;
}

void options_parse(struct options *options, int argc, char **argv)
{
    static struct words words;
    struct plan *plan = &options->plan;

    sort_words(&words, argc, argv, false);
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
    else if (plan->test > TEST_TRANSACTION && plan->test != TEST_CONNECT)
        parse_transfers(options, &words);
    else if (words.operand_count > 0)
        usage_error("unexpected argument '%s'", words.operands[0]);

    const char *fault = plan_fault(plan);
    if (fault)
        usage_error("%s", fault);
}
