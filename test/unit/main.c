#include "test/unit/cases.h"

int main(void)
{
    Suite *suite = suite_create("unit");
    add_table_tests(suite);
    add_lock_tests(suite);
    add_object_tests(suite);
    add_util_tests(suite);
    add_device_tests(suite);
    add_teardown_tests(suite);
    return test_run_suite(suite);
}
