/* Runs datinfo on a test's own processes. What it printed lasts until the test ends. */
#ifndef TEST_INSPECT_REPORT_H
#define TEST_INSPECT_REPORT_H

#include "test/kit/process.h"

#define PRINTF_LIKE(text) __attribute__((format(printf, text, (text) + 1)))

/* A shell command, with this build's programs on its path. Gives its stdout and stderr. */
char *output_of(int status, const char *format, ...) PRINTF_LIKE(2);
void check_says(const char *output, const char *format, ...) PRINTF_LIKE(2);
/* The jq condition is put to the first process, and may use `endpoints` and `kinds`. */
void check_holds(const char *json, const char *format, ...) PRINTF_LIKE(2);

#define OUTPUT_OF(...) (HERE, output_of(__VA_ARGS__))
#define SAYS(...) (HERE, check_says(__VA_ARGS__))
#define HOLDS(...) (HERE, check_holds(__VA_ARGS__))

bool provider_is(const char *name);

#endif
