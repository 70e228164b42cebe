/* Each file of tests adds its own to the suite. */
#ifndef TEST_UNIT_CASES_H
#define TEST_UNIT_CASES_H

#include "test/kit/runner.h"

/* A case of its own, so that a failure is reported by the test's name. */
#define ADD(test) ADD_LOOP(test, 1)
#define ADD_LOOP(test, rounds)                                                                     \
    do {                                                                                           \
        TCase *only = tcase_create(#test);                                                         \
        tcase_set_timeout(only, 60);                                                               \
        tcase_add_loop_test(only, test, 0, rounds);                                                \
        suite_add_tcase(suite, only);                                                              \
    } while (0)

void add_table_tests(Suite *suite);
void add_lock_tests(Suite *suite);
void add_object_tests(Suite *suite);
void add_util_tests(Suite *suite);
void add_device_tests(Suite *suite);
void add_teardown_tests(Suite *suite);

#endif
