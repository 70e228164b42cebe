#define KIT_SOURCE
#include "test/inspect/report.h"

#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/wait.h>

enum { MOST_OUTPUT = 1 << 20, MOST_TEXT = 2048 };

#define FORMAT(text, format)                                                                       \
    char text[MOST_TEXT];                                                                          \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    vsnprintf(text, sizeof(text), format, arguments);                                              \
    va_end(arguments)

char *output_of(int status, const char *format, ...)
{
    FORMAT(command, format);
    char program[PATH_MAX], script[PATH_MAX + 2 * MOST_TEXT];
    CHECK(realpath("/proc/self/exe", program));
    snprintf(script, sizeof script, "exec 2>&1; BUILD='%s/..'; PATH=$BUILD/bin:$PATH; %s",
             dirname(program), command);
    FILE *stream = popen(script, "re");
    CHECK(stream);
    char *output = kit_allocate(MOST_OUTPUT);
    CHECK(fread(output, 1, MOST_OUTPUT - 1, stream) < MOST_OUTPUT - 1);
    int ending = pclose(stream);
    bool as_expected = WIFEXITED(ending) && WEXITSTATUS(ending) == status;
    if (options.verbose || !as_expected)
        fprintf(stderr, "$ %s\n%s", command, output);
    if (!as_expected)
        FAIL("'%s' ended with %#x, not status %d", command, ending, status);
    return output;
}

void check_says(const char *output, const char *format, ...)
{
    FORMAT(text, format);
    if (strstr(output, text))
        return;
    fputs(output, stderr);
    FAIL("datinfo did not say '%s'", text);
}

void check_holds(const char *json, const char *format, ...)
{
    FORMAT(condition, format);
    char command[2 * MOST_TEXT];
    snprintf(command, sizeof command,
             "jq -e 'def endpoints: [.ias[].endpoints[]]; def kinds: [.findings[].kind];"
             " .processes[0] | %s' >/dev/null",
             condition);
    FILE *stream = popen(command, "we");
    CHECK(stream && *json && fputs(json, stream) >= 0);
    if (pclose(stream) == 0)
        return;
    fputs(json, stderr);
    FAIL("not true of the report: %s", condition);
}

bool provider_is(const char *name)
{
    return strcmp(node_attribute(client_node(), "DAT_IB_PROVIDER_NAME"), name) == 0;
}
