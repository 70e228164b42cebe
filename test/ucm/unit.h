/* The parts of the unit tests, which need no device. */
#ifndef TEST_UCM_UNIT_H
#define TEST_UCM_UNIT_H

#include "test/kit/runner.h"

/* A case of its own for each test, so that a failure is reported by name. */
#define add_test(suite, test)                                                                      \
    do {                                                                                           \
        TCase *one = tcase_create(#test);                                                          \
        tcase_set_timeout(one, 120);                                                               \
        tcase_add_test(one, test);                                                                 \
        suite_add_tcase(suite, one);                                                               \
    } while (0)

void add_port_tests(Suite *suite);
void add_protocol_tests(Suite *suite);
void add_scm_wire_tests(Suite *suite);

#endif
