/* The command line of every suite built on the kit. */
#define KIT_SOURCE
#include "test/kit/process.h"
#include "test/kit/run.h"

#include <getopt.h>

static _Noreturn void usage(const char *program)
{
    fprintf(stderr,
            "usage: %s IA [PEER_IA] [OPTION...]\n"
            "Connects from IA to PEER_IA, which is IA unless given. Both are on this host.\n"
            "  -k TEXT     run only the tests with TEXT in their name; may be repeated\n"
            "  -x TEXT     leave out the tests with TEXT in their name; may be repeated\n"
            "  -l          list the tests\n"
            "  -v          name each test as it starts, and hold back none of its output\n"
            "  -t SECONDS  give up a wait after this long (30)\n"
            "  -n COUNT    connections in the tests of scale and chaos (100)\n"
            "  -s SEED     for the chaos test (0)\n"
            "  -1          run all tests in one process, which is faster; a crash ends the run\n"
            "  -6          require that the IAs have IPv6 addresses\n",
            program);
    exit(2);
}

/* A sanitizer ends a process without warning, and its report must not end with it. */
static bool should_keep_output(void)
{
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    if (options.one_process)
        return false;
#endif
    return !options.verbose && !getenv("DAPL_DBG_TYPE");
}

/* Its further lines are indented, which is how a log's summary knows that they belong to it. */
static void show_ending(const struct test *test, const struct test_result *result)
{
    printf("%s %s: ", result->outcome == TEST_SKIPPED ? "skip" : "FAIL", test->name);
    for (const char *at = result->message; *at; at++)
        printf(*at == '\n' ? "%c    " : "%c", *at);
    putchar('\n');
}

/* Many tests provoke the library's messages, which are of interest only after a failure. */
static void show_output(const struct test_result *result)
{
    for (const char *line = result->output, *end; *line; line = end + (*end == '\n')) {
        end = strchrnul(line, '\n');
        if (result->outcome == TEST_FAILED)
            printf("    %.*s\n", (int)(end - line), line);
        else if (strncmp(line, "dapl[", strlen("dapl[")) != 0)
            fprintf(stderr, "%.*s\n", (int)(end - line), line);
    }
}

int main(int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], PEER_OPTION) == 0) {
        options.ia = options.peer_ia = argv[3];
        return peer_main(argv[2]);
    }

    struct patterns wanted = {0}, unwanted = {0};
    bool list = false;
    for (int option; (option = getopt(argc, argv, "k:x:lvt:n:s:16")) != -1;) {
        struct patterns *patterns = option == 'k' ? &wanted : &unwanted;
        if ((option == 'k' || option == 'x') && patterns->count < MAX_PATTERNS)
            patterns->text[patterns->count++] = optarg;
        else if (option == 'l')
            list = true;
        else if (option == 'v')
            options.verbose = true;
        else if (option == '1')
            options.one_process = true;
        else if (option == '6')
            options.ipv6 = true;
        else if (option == 't' && atoi(optarg) > 0 && atoi(optarg) < 4000)
            options.limit = (DAT_TIMEOUT)atoi(optarg) * 1000000;
        else if (option == 's')
            options.seed = atoi(optarg);
        else if (option == 'n' && atoi(optarg) >= 10)
            options.count = atoi(optarg);
        else
            usage(argv[0]);
    }
    if (!list && (optind == argc || argc - optind > 2))
        usage(argv[0]);
    options.ia = argv[optind];
    options.peer_ia = argv[argc - 1];

    const bool keep_output = should_keep_output();
    int counts[TEST_OUTCOMES] = {0};
    for (const struct test *test = tests; test < tests + test_count; test++) {
        if (!test_is_chosen(test, &wanted, &unwanted))
            continue;
        if (list) {
            puts(test->name);
            continue;
        }
        struct test_result result = test_run(test, keep_output);
        counts[result.outcome]++;
        if (result.outcome != TEST_PASSED)
            show_ending(test, &result);
        show_output(&result);
        fflush(stdout);
    }
    if (list)
        return EXIT_SUCCESS;
    printf("%d passed, %d failed, %d skipped\n", counts[TEST_PASSED], counts[TEST_FAILED],
           counts[TEST_SKIPPED]);
    fflush(stdout);
    bool good = counts[TEST_FAILED] == 0 && counts[TEST_PASSED] + counts[TEST_SKIPPED] > 0;
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}
