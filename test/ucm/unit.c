#include "test/ucm/unit.h"

int main(void)
{
    Suite *suite = suite_create("ucm");
    add_port_tests(suite);
    add_protocol_tests(suite);
    add_scm_wire_tests(suite);
    return test_run_suite(suite);
}
