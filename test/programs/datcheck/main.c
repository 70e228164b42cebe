/* The conformance suite for an installed library: one adapter, a process for each test, a report.
 */
#include <dlfcn.h>
#include <getopt.h>
#include <libgen.h>
#include <unistd.h>

#include "test/kit/process.h"
#include "test/programs/datcheck/report.h"

enum {
    DEFAULT_WAIT_S = 10,
    MAX_WAIT_S = 3600,
    /* An adapter that fails everything slowly must not keep a node busy for an hour. */
    WAITS_LOST_BEFORE_GIVING_UP = 12,
};

static const char usage[] =
    "Usage: datcheck [OPTION...] NAME [PEER_NAME]\n"
    "Tests the IA of that name against itself, or against another on this host, and writes a\n"
    "report. 'datinfo' lists the names.\n"
    "  -o, --output FILE      the report (a new datcheck-HOST-NAME-N.txt)\n"
    "  -k, --only TEXT        run only the tests with TEXT in their name; may be repeated\n"
    "  -x, --except TEXT      leave out the tests with TEXT in their name; may be repeated\n"
    "  -t, --timeout SECONDS  give up a wait after this long (10)\n"
    "  -l, --list             list the tests\n"
    "  -h, --help   -V, --version\n"
    "\n"
    "Exit status 0: no test failed. 1: some did, or the IA is not usable. 2: datcheck itself\n"
    "could not run.\n";

struct plan {
    struct patterns wanted, unwanted;
    const char *output;
    bool list;
    int total;
};

static _Noreturn void misuse(const char *complaint)
{
    if (complaint)
        fprintf(stderr, "datcheck: %s\n", complaint);
    fputs("Try 'datcheck --help'.\n", stderr);
    exit(EXIT_TROUBLE);
}

static void add_pattern(struct patterns *patterns, const char *text)
{
    if (patterns->count == MAX_PATTERNS)
        misuse("too many patterns");
    patterns->text[patterns->count++] = text;
}

static DAT_TIMEOUT parse_wait(const char *text)
{
    char *end;
    const long seconds = strtol(text, &end, 10);
    if (*end || seconds < 1 || seconds > MAX_WAIT_S)
        misuse("the timeout is a whole number of seconds, from 1 to 3600");
    return (DAT_TIMEOUT)seconds * 1000000;
}

static struct plan parse(int argc, char **argv)
{
    static const struct option known[] = {
        {"except", required_argument, NULL, 'x'}, {"help", no_argument, NULL, 'h'},
        {"list", no_argument, NULL, 'l'},         {"only", required_argument, NULL, 'k'},
        {"output", required_argument, NULL, 'o'}, {"timeout", required_argument, NULL, 't'},
        {"version", no_argument, NULL, 'V'},      {0},
    };
    struct plan plan = {0};
    options.limit = DEFAULT_WAIT_S * 1000000;
    for (int option; (option = getopt_long(argc, argv, "hk:lo:t:Vx:", known, NULL)) != -1;) {
        if (option == 'k' || option == 'x') {
            add_pattern(option == 'k' ? &plan.wanted : &plan.unwanted, optarg);
        } else if (option == 'l') {
            plan.list = true;
        } else if (option == 'o') {
            plan.output = optarg;
        } else if (option == 't') {
            options.limit = parse_wait(optarg);
        } else if (option == 'h' || option == 'V') {
            fputs(option == 'h' ? usage : "datcheck (dapl-ng) " DAPL_VERSION "\n", stdout);
            exit(EXIT_GOOD);
        } else {
            misuse(NULL);
        }
    }
    if (!plan.list && (optind == argc || argc - optind > 2))
        misuse("give the name of an IA, or two; 'datinfo' lists them");
    for (int i = 0; i < test_count; i++)
        plan.total += test_is_chosen(&tests[i], &plan.wanted, &plan.unwanted);
    if (plan.total == 0)
        misuse("no test has such a name; 'datcheck --list' shows them");
    return plan;
}

/* A prefix may keep its libraries in lib, lib64 or elsewhere. Only our libdat2 has this symbol. */
static const char *library_directory(void)
{
    static char path[PATH_MAX];
    Dl_info registry;
    if (!dladdr(dlsym(RTLD_DEFAULT, "dat_open_failure"), &registry) ||
        !realpath(registry.dli_fname, path))
        fail_with_errno("cannot find dapl-ng's libdat2");
    return dirname(path);
}

static void show_progress(const char *name, int number, int total)
{
    if (isatty(STDOUT_FILENO) && name)
        printf("%d/%d %.60s", number, total, name);
    else if (isatty(STDOUT_FILENO))
        fputs("\r\033[K", stdout);
}

static bool run_tests(const struct plan *plan)
{
    const double start = seconds_now();
    const char *stopped = NULL;
    int counts[TEST_OUTCOMES] = {0}, done = 0;
    double lost = 0;
    for (const struct test *test = tests; test < tests + test_count && !stopped; test++) {
        if (!test_is_chosen(test, &plan->wanted, &plan->unwanted))
            continue;
        show_progress(test->name, ++done, plan->total);
        report_begin_test(test);
        const double began = seconds_now();
        const struct test_result result = test_run(test, true);
        const double seconds = seconds_now() - began;
        report_end_test(&result, seconds);
        show_progress(NULL, 0, 0);

        counts[result.outcome]++;
        if (result.outcome == TEST_FAILED) {
            printf("FAIL %s: %s\n", test->name, result.message);
            lost += seconds;
        }
        if (result.unkillable)
            stopped = "the last one's process is stuck in the kernel; look in dmesg";
        else if (lost > WAITS_LOST_BEFORE_GIVING_UP * 1e-6 * options.limit)
            stopped = "too many have waited in vain; choose others with -k or -x";
    }

    struct rusage used;
    getrusage(RUSAGE_CHILDREN, &used);
    if (done < plan->total)
        report_say("%d tests were not run, because %s.", plan->total - done, stopped);
    report_say("It took %.0f s, and at most %ld MiB in one process.", seconds_now() - start,
               used.ru_maxrss / 1024 + 1);
    report_say("%d passed, %d failed, %d skipped", counts[TEST_PASSED], counts[TEST_FAILED],
               counts[TEST_SKIPPED]);
    return counts[TEST_FAILED] == 0 && done == plan->total;
}

static void explain_faults(const struct survey *survey)
{
    for (const struct ia *ia = survey->ias; ia < survey->ias + survey->count; ia++)
        if (ia->verdict.fault != FAULT_NONE)
            report_say("%s is not usable: %s; %s", ia->entry->info.ia_name, ia->verdict.reason,
                       ia->verdict.cure);
}

int main(int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], PEER_OPTION) == 0) {
        options.ia = options.peer_ia = argv[3];
        return peer_main(argv[2]);
    }
    const struct plan plan = parse(argc, argv);
    if (plan.list) {
        for (int i = 0; i < test_count; i++)
            if (test_is_chosen(&tests[i], &plan.wanted, &plan.unwanted))
                puts(tests[i].name);
        return EXIT_GOOD;
    }
    options.ia = argv[optind];
    options.peer_ia = argv[argc - 1];
    options.shared_node = true;
    options.library_directory = library_directory();
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});

    struct survey survey;
    survey_take(&survey, argv + optind, argc - optind);
    for (const struct ia *ia = survey.ias; ia < survey.ias + survey.count; ia++)
        if (ia->source == SOURCE_NONE)
            misuse(ia->verdict.reason);

    const char *path = report_open(plan.output, options.ia);
    printf("Testing %s. The report goes to %s\n", options.ia, path);
    report_machine(&survey, argv);
    if (!survey.healthy)
        explain_faults(&survey);
    const bool good = survey.healthy && run_tests(&plan);
    report_close();
    survey_free(&survey);
    return good ? EXIT_GOOD : EXIT_BAD;
}
