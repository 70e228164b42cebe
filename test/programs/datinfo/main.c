#include <getopt.h>
#include <stdlib.h>

#include "dapl/util/settings.h"
#include "test/programs/datinfo/process/process.h"

static const char usage[] =
    "Usage: datinfo [--all]       say which IAs are usable, and why others are not\n"
    "       datinfo NAME...       try these, and show their limits and abilities\n"
    "       datinfo --pid PID     look inside a running process, and say what looks wrong\n"
    "       datinfo --processes   list your processes that have an IA open\n"
    "       datinfo --check FILE  show how a dat.conf is read, and its bad lines\n"
    "       datinfo --settings    list the environment settings\n"
    "       datinfo --generate    print a dat.conf with the usable entries first\n"
    "  --json   prints JSON, for all but --generate\n"
    "  --watch  repeats --pid or --processes each second\n"
    "\n"
    "Exit status 0: every NAME is usable or, with no NAME, some IA besides the built-in 'soft';\n"
    "with --check, no line is bad; with --pid or --processes, nothing looks wrong.\n"
    "1: otherwise. 2: datinfo itself could not run, or could not look at the process.\n";

static int misuse(const char *complaint)
{
    if (complaint)
        fprintf(stderr, "datinfo: %s\n", complaint);
    fputs("Try 'datinfo --help'.\n", stderr);
    return EXIT_TROUBLE;
}

/* 0 if it is not one. */
static pid_t parse_pid(const char *text)
{
    char *end;
    const long pid = strtol(text, &end, 10);
    return *end || pid < 1 || pid > INT_MAX ? 0 : (pid_t)pid;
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
        {"all", no_argument, NULL, 'a'},
        {"check", required_argument, NULL, 'c'},
        {"generate", no_argument, NULL, 'g'},
        {"help", no_argument, NULL, 'h'},
        {"json", no_argument, NULL, 'j'},
        {"settings", no_argument, NULL, 's'},
        {"pid", required_argument, NULL, 'p'},
        {"processes", no_argument, NULL, 'P'},
        {"version", no_argument, NULL, 'V'},
        {"watch", no_argument, NULL, 'w'},
        {0},
    };
    const char *file = NULL;
    bool json = false, watch = false, good = true;
    int mode = 0;
    pid_t pid = 0;
    for (int option; (option = getopt_long(argc, argv, "ac:ghjp:PsVw", options, NULL)) != -1;) {
        if (option == '?')
            return misuse(NULL);
        if (option == 'j' || option == 'w')
            *(option == 'j' ? &json : &watch) = true;
        else if (mode)
            return misuse("give only one option besides --json and --watch");
        else
            mode = option;
        if (option == 'c')
            file = optarg;
        if (option == 'p' && !(pid = parse_pid(optarg)))
            return misuse("--pid takes the number of one process");
    }
    if (mode == 'g' && (json || optind < argc))
        return misuse("--generate takes nothing else; it prints the file on standard output");
    if (mode && optind < argc)
        return misuse("names of IAs go with no option but --json");
    if (mode == 'p' || mode == 'P' || (watch && !mode && optind == argc))
        return show_processes(pid, watch, json);
    if (watch)
        return misuse("--watch goes with --pid or --processes");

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
