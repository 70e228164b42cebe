/* The command line of every suite built on the kit. */
#define KIT_SOURCE
#include "test/kit/kit.h"
#include "test/kit/process.h"

#include <getopt.h>
#include <signal.h>
#include <unistd.h>

#define MAX_TESTS 1024
#define MAX_PATTERNS 32

struct options options = {.count = 100, .limit = 30000000};

static struct entry {
    char name[160];
    const TTest *test;
    int row;
} entries[MAX_TESTS];
static int entry_count;

struct patterns {
    const char *text[MAX_PATTERNS];
    int count;
};

void test_register(const TTest *test, const void *rows, int row_count, size_t row_size)
{
    const char *file = strrchr(test->file, '/') + 1;
    for (int row = 0; row < row_count; row++) {
        if (entry_count == MAX_TESTS)
            FAIL("more than %d tests", MAX_TESTS);
        struct entry *entry = &entries[entry_count++];
        *entry = (struct entry){.test = test, .row = row};
        snprintf(entry->name, sizeof entry->name, "%.*s/%s%s%s", (int)strcspn(file, "."), file,
                 test->name, rows ? ":" : "",
                 rows ? *(const char *const *)((const char *)rows + row * row_size) : "");
    }
}

static bool matches(const char *name, const struct patterns *patterns)
{
    for (int i = 0; i < patterns->count; i++)
        if (strstr(name, patterns->text[i]))
            return true;
    return false;
}

static _Noreturn void usage(const char *program)
{
    fprintf(stderr,
            "usage: %s IA [PEER_IA] [OPTION...]\n"
            "Connects from IA to PEER_IA, which is IA unless given. Both are on this host.\n"
            "  -k TEXT     run only the tests with TEXT in their name; may be repeated\n"
            "  -x TEXT     leave out the tests with TEXT in their name; may be repeated\n"
            "  -l          list the tests\n"
            "  -v          name each test as it starts, and report a failure at once\n"
            "  -t SECONDS  give up a wait after this long (30)\n"
            "  -n COUNT    connections in the tests of scale and chaos (100)\n"
            "  -s SEED     for the chaos test (0)\n"
            "  -1          run all tests in one process, which is faster; a crash ends the run\n"
            "  -6          require that the IAs have IPv6 addresses\n",
            program);
    exit(2);
}

static const char *running = "";

static void name_the_culprit(int number)
{
    const char *parts[] = {"FAIL ", running, number == SIGALRM ? ": hung\n" : ": crashed\n"};
    for (int i = 0; i < COUNT(parts); i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0)
            break;
    _Exit(EXIT_FAILURE);
}

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>

static void name_the_culprit_of_a_report(void)
{
    name_the_culprit(SIGABRT);
}
#endif

static unsigned time_allowed(void)
{
    return 8 * (options.limit / 1000000);
}

/* Without a process to itself, a test must not inherit what the last one left behind. */
static void start_afresh(void)
{
    static char *settings[4096], *copy[COUNT(settings)];
    if (!settings[0]) {
        for (int i = 0; environ[i] && i < COUNT(settings) - 1; i++)
            settings[i] = environ[i];
        signal(SIGALRM, name_the_culprit);
        signal(SIGABRT, name_the_culprit);
#ifdef __SANITIZE_ADDRESS__
        __sanitizer_set_death_callback(name_the_culprit_of_a_report);
#else
        signal(SIGSEGV, name_the_culprit);
#endif
    }
    alarm(time_allowed());
    kit_tear_down();
    environ = memcpy(copy, settings, sizeof copy);
}

START_TEST(run_entry)
{
    const struct entry *entry = &entries[_i];
    running = entry->name;
    _mark_point(entry->test->file, entry->test->line);
    if (options.verbose)
        fprintf(stderr, "%.3f %s\n", seconds_now(), entry->name);
    if (options.one_process)
        start_afresh();
    entry->test->fn(entry->row);
}
END_TEST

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

    if (options.one_process)
        setenv("CK_FORK", "no", 1);

    Suite *suite = list ? NULL : suite_create(argv[0]);
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
        if ((wanted.count && !matches(entry->name, &wanted)) || matches(entry->name, &unwanted))
            continue;
        if (list) {
            puts(entry->name);
            continue;
        }
        TCase *one = tcase_create(entry->name);
        tcase_add_checked_fixture(one, NULL, kit_tear_down);
        tcase_set_timeout(one, time_allowed());
        tcase_add_loop_test(one, run_entry, entry - entries, entry - entries + 1);
        suite_add_tcase(suite, one);
    }
    int status = list ? EXIT_SUCCESS : test_run_suite(suite);
    running = "the end of the run";
    fflush(stdout);
    return status;
}
