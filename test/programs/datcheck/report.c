#include "test/programs/datcheck/report.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <stdarg.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static FILE *report;

static void save(void)
{
    if (fflush(report) != 0 || ferror(report))
        fail_with_errno("cannot write the report");
    fdatasync(fileno(report));
}

const char *report_open(const char *path, const char *ia_name)
{
    static char made[PATH_MAX];
    if (path) {
        report = fopen(path, "we");
    } else {
        /* Many nodes may share the directory, and no earlier report is to be lost. */
        struct utsname system;
        uname(&system);
        int number = 1;
        do {
            snprintf(made, sizeof(made), "datcheck-%s-%.100s-%d.txt", system.nodename, ia_name,
                     number++);
            for (char *c = made; *c; c++)
                *c = isalnum((unsigned char)*c) || strchr("-._", *c) ? *c : '_';
            report = fopen(made, "wxe");
        } while (!report && errno == EEXIST);
    }
    if (!report) {
        fprintf(stderr, "datcheck: cannot write %s: %s; name another file with -o\n",
                path ? path : made, strerror(errno));
        exit(EXIT_TROUBLE);
    }
    return path ? path : made;
}

static void write_distribution(void)
{
    static const char key[] = "PRETTY_NAME=";
    FILE *file = fopen("/etc/os-release", "r");
    if (!file)
        return;
    for (char line[256]; fgets(line, sizeof(line), file);)
        if (strncmp(line, key, strlen(key)) == 0)
            fprintf(report, "Distribution:  %s", line + strlen(key));
    fclose(file);
}

static void write_limit(const char *label, int resource, unsigned divisor, const char *unit)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
        fprintf(report, "%-14s unlimited\n", label);
    else
        fprintf(report, "%-14s %ju%s\n", label, (uintmax_t)limit.rlim_cur / divisor, unit);
}

/* rdma-core's release is part of its libraries' real names. */
static int write_library(struct dl_phdr_info *library, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    char path[PATH_MAX];
    const char *name = library->dlpi_name;
    if ((strstr(name, "/libda") || strstr(name, "/libibverbs") || strstr(name, "/librdmacm")) &&
        realpath(name, path))
        fprintf(report, "Library:       %s\n", path);
    return 0;
}

/* In a child, so that the tests start from a process that has loaded no provider. */
static void write_libraries(const struct survey *survey)
{
    pid_t child = test_fork();
    if (child == 0) {
        struct dat_path storage;
        for (size_t i = 0; i < survey->count; i++)
            if (survey->ias[i].entry->library[0])
                dlopen(dat_library_path(survey->ias[i].entry->library, &storage), RTLD_NOW);
        dl_iterate_phdr(write_library, NULL);
        fflush(report);
        _exit(EXIT_SUCCESS);
    }
    waitpid(child, NULL, 0);
}

static void write_ia(const struct ia *ia)
{
    const struct verdict *verdict = &ia->verdict;
    fprintf(report, "\nIA %s: %s \"%s\" %s\n", ia->entry->info.ia_name, ia->entry->library,
            ia->entry->instance, verdict->address);
    if (verdict->port)
        fprintf(report, "  %s port %u, %s, %s\n", verdict->port->device, verdict->port->number,
                link_name(verdict->port->link), verdict->port->state);
    facts_print(report, &verdict->facts);
}

void report_machine(const struct survey *survey, char *const *argv)
{
    struct utsname system;
    char date[32];
    uname(&system);
    strftime(date, sizeof(date), "%F %T UTC", gmtime(&(time_t){time(NULL)}));
    fprintf(report, "datcheck (dapl-ng) " DAPL_VERSION ", %s\n\nCommand:      ", date);
    for (; *argv; argv++)
        fprintf(report, " %s", *argv);
    fprintf(report, "\nKernel:        %s %s %s\n", system.sysname, system.release, system.machine);
    write_distribution();
    fprintf(report, "glibc:         %s\n", gnu_get_libc_version());
    fprintf(report, "Processors:    %ld\n", sysconf(_SC_NPROCESSORS_ONLN));
    fprintf(report, "User:          %s\n", geteuid() == 0 ? "root" : "ordinary");
    write_limit("Locked memory:", RLIMIT_MEMLOCK, 1024, " KiB");
    write_limit("Open files:", RLIMIT_NOFILE, 1, "");
    fprintf(report, "dat.conf:      %s\n", survey->conf.path ? survey->conf.path : "none");
    for (char **setting = environ; *setting; setting++)
        if (strncmp(*setting, "DAPL_", 5) == 0 || strncmp(*setting, "DAT_", 4) == 0)
            fprintf(report, "Setting:       %s\n", *setting);
    write_libraries(survey);
    for (size_t i = 0; i < survey->count; i++)
        write_ia(&survey->ias[i]);
    fputc('\n', report);
    save();
}

void report_begin_test(const struct test *test)
{
    fprintf(report, "%s: ", test->name);
    save();
}

void report_end_test(const struct test_result *result, double seconds)
{
    if (result->outcome == TEST_SKIPPED) {
        fprintf(report, "skipped: %s\n", result->message);
    } else if (result->outcome == TEST_PASSED) {
        fprintf(report, "passed, %.2f s\n", seconds);
    } else {
        fprintf(report, "FAILED, %.2f s\n    %s\n", seconds, result->message);
        for (const char *line = result->output, *end; *line; line = end + (*end == '\n')) {
            end = strchrnul(line, '\n');
            fprintf(report, "    | %.*s\n", (int)(end - line), line);
        }
    }
}

void report_say(const char *format, ...)
{
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    puts(line);
    fprintf(report, "%s\n", line);
}

void report_close(void)
{
    save();
    if (fclose(report) != 0)
        fail_with_errno("cannot write the report");
}
