/* Runs a Check suite and ends with the line that test/run-suites reads. */
#ifndef TEST_KIT_RUNNER_H
#define TEST_KIT_RUNNER_H

#include <check.h>

/* Check has no skipped result, so a skip is a failure that the runner knows by this mark. */
#define TEST_SKIP_MARK "skipped: "
#define test_skip(...) ck_abort_msg(TEST_SKIP_MARK __VA_ARGS__)

/* Frees the suite and returns the exit status. CK_RUN_CASE and Check's other settings apply. */
int test_run_suite(Suite *suite);

#endif
