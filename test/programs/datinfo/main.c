#include <getopt.h>
#include <stdlib.h>

#include "dapl/util/settings.h"
#include "test/programs/datinfo/datinfo.h"

static const char usage[] =
    "Usage: datinfo [--json] [--all]       say which IAs are usable, and why others are not\n"
    "       datinfo [--json] NAME...       try these, and show their limits and abilities\n"
    "       datinfo [--json] --check FILE  show how a dat.conf is read, and its bad lines\n"
    "       datinfo [--json] --settings    list the environment settings\n"
    "       datinfo --generate             print a dat.conf with the usable entries first\n"
    "\n"
    "Exit status 0: every NAME is usable or, with no NAME, some IA besides the built-in 'soft';\n"
    "with --check, no line is bad. 1: otherwise. 2: datinfo itself could not run.\n";

static int misuse(const char *complaint)
{
    if (complaint)
        fprintf(stderr, "datinfo: %s\n", complaint);
    fputs("Try 'datinfo --help'.\n", stderr);
    return EXIT_TROUBLE;
}

static bool check(const char *path, bool json)
{
    struct conf conf;
    conf_load(&conf, path);
    (json ? json_check : print_check)(&conf);
    bool clean = conf.problem_count == 0;
    conf_free(&conf);
    return clean;
}

static bool report(void (*print)(const struct survey *), char *const *names, size_t name_count,
                   bool all)
{
    struct survey survey;
    survey_take(&survey, names, name_count);
    survey.lists_absent = all;
    print(&survey);
    bool healthy = survey.healthy;
    survey_free(&survey);
    return healthy;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"all", no_argument, NULL, 'a'},      {"check", required_argument, NULL, 'c'},
        {"generate", no_argument, NULL, 'g'}, {"help", no_argument, NULL, 'h'},
        {"json", no_argument, NULL, 'j'},     {"settings", no_argument, NULL, 's'},
        {"version", no_argument, NULL, 'V'},  {0},
    };
    const char *file = NULL;
    bool json = false, good = true;
    int mode = 0;
    for (int option; (option = getopt_long(argc, argv, "ac:ghjsV", options, NULL)) != -1;) {
        if (option == '?')
            return misuse(NULL);
        if (option != 'j' && mode)
            return misuse(
                "give only one of --all, --check, --generate, --settings, --help and --version");
        if (option == 'j')
            json = true;
        else
            mode = option;
        if (option == 'c')
            file = optarg;
    }
    if (mode == 'g' && (json || optind < argc))
        return misuse("--generate takes nothing else; it prints the file on standard output");
    if (mode && optind < argc)
        return misuse("names of IAs go with no option but --json");

    struct dapl_settings settings;
    dapl_settings_load(&settings);
    dapl_settings_check();

    if (mode == 'h')
        fputs(usage, stdout);
    else if (mode == 'V')
        puts("datinfo (dapl-ng) " DAPL_VERSION);
    else if (mode == 's')
        (json ? json_settings : print_settings)();
    else if (mode == 'c')
        good = check(file, json);
    else if (mode == 'g')
        report(print_generated_conf, NULL, 0, true);
    else
        good = report(json ? json_survey : print_survey, argv + optind, argc - optind, mode == 'a');

    if (fflush(stdout) != 0 || ferror(stdout))
        fail_with_errno("cannot write the output");
    return good ? EXIT_GOOD : EXIT_BAD;
}
