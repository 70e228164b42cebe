#include "test/programs/common/program.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

struct program program = {.timeout_s = DEFAULT_TIMEOUT_S};

/* One write for each line, since both sides may share a terminal. */
static void print_line(const char *format, va_list arguments)
{
    char text[1024];

    vsnprintf(text, sizeof text, format, arguments);
    fflush(stdout);
    fprintf(stderr, "%s%s%s%s: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", program.name,
            program.side ? " " : "", program.side ? program.side : "", text);
}

#define PRINT_LINE(format)                                                                         \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        print_line(format, arguments);                                                             \
        va_end(arguments);                                                                         \
    } while (0)

void fail(const char *format, ...)
{
    void (*on_failure)(const char *reason) = program.on_failure;
    char reason[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    if (on_failure) {
        program.on_failure = NULL; /* it may fail in its turn */
        on_failure(reason);
    } else {
        note("%s", reason);
    }
    if (program.last_words)
        puts(program.last_words);
    fflush(stdout);
    _exit(EXIT_FAILURE); /* other threads may still be at work */
}

void usage_error(const char *format, ...)
{
    PRINT_LINE(format);
    fprintf(stderr, "Try '%s --help'.\n", program.name);
    _exit(EXIT_USAGE);
}

void note(const char *format, ...)
{
    PRINT_LINE(format);
}

void trace(const char *format, ...)
{
    if (program.verbosity > 0)
        PRINT_LINE(format);
}

void fail_call(const char *function, DAT_RETURN status)
{
    fail("%s returned %s", function, status_name(status));
}

void bad_option(int result, char *const *argv)
{
    const char *word = argv[optind - 1];
    bool is_long = optopt == 0 || (strncmp(word, "--", 2) == 0 && strchr(word, '='));

    if (result == ':')
        usage_error("%s needs a value", word);
    if (is_long)
        usage_error("unknown option %s", word);
    usage_error("unknown option -%c", optopt);
}

void flush_output(void)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write the output");
}

uint32_t parse_number(const char *what, const char *text, uint32_t least, uint32_t most)
{
    static const char units[] = "KMG";
    char *end;
    unsigned long long value = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;

    if (unit && value <= UINT32_MAX) {
        value <<= 10 * (unit - units + 1);
        end++;
    }
    if (!isdigit((unsigned char)*text) || *end || value < least || value > most)
        usage_error("%s must be a number from %u to %u, not '%s'", what, least, most, text);
    return value;
}

uint32_t parse_leading_number(const char *what, const char *text, uint32_t least, uint32_t most)
{
    const char *digits = text + strspn(text, " \t+");
    int length = strspn(digits, "0123456789");
    const char *rest = digits + length;
    char number[32];

    if (length == 0 || !*rest || (!rest[1] && strchr("KMGkmg", *rest)))
        return parse_number(what, digits, least, most);
    snprintf(number, sizeof number, "%.*s", length, digits);
    note("%s: '%s' is taken as %s", what, text, number);
    return parse_number(what, number, least, most);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (!memory)
        fail("out of memory");
    return memory;
}

double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

void sleep_ms(unsigned milliseconds)
{
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};

    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void pin_to_cpu(unsigned cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        fail("cannot run on CPU %u: it is absent, or not allowed to this process", cpu);
}

pid_t fork_child(void)
{
    pid_t parent = getpid();

    fflush(stdout);
    pid_t child = fork();
    if (child < 0)
        fail("cannot fork: %s", strerror(errno));
    if (child == 0) {
        program.last_words = NULL;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            _exit(EXIT_FAILURE);
    }
    return child;
}

const char *status_name(DAT_RETURN status)
{
    static _Thread_local char name[128];
    const char *type, *subtype;

    if (dat_strerror(status, &type, &subtype) != DAT_SUCCESS)
        snprintf(name, sizeof name, "%#x", status);
    else if (*subtype)
        snprintf(name, sizeof name, "%s (%s)", type, subtype);
    else
        return type;
    return name;
}

static _Thread_local double call_began;

void call_begin(void)
{
    call_began = seconds_now();
}

void call_end(const char *function, DAT_RETURN status)
{
    double seconds = seconds_now() - call_began;

    if (status != DAT_SUCCESS)
        fail_call(function, status);
    if (program.verbosity > 1)
        note("%s took %.1f us", function, seconds * 1e6);
    if (program.on_call)
        program.on_call(function, seconds);
}
