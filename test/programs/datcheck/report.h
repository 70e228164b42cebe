/* The report that datcheck leaves: the machine, the adapter, and each test as it runs. */
#ifndef TEST_DATCHECK_REPORT_H
#define TEST_DATCHECK_REPORT_H

#include "test/kit/run.h"
#include "test/programs/datinfo/datinfo.h"

/* With no path, makes a new file in the current directory. Returns the file's name. */
const char *report_open(const char *path, const char *ia_name);
void report_machine(const struct survey *survey, char *const *argv);

/* The name reaches the disk first, so that it is there even if the driver takes the node down. */
void report_begin_test(const struct test *test);
void report_end_test(const struct test_result *result, double seconds);

/* A line for both the report and stdout. */
void report_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void report_close(void);

#endif
