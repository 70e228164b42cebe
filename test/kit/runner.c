#include "test/kit/runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int test_run_suite(Suite *suite)
{
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_SILENT);

    int passed = 0, failed = 0, skipped = 0;
    TestResult **results = srunner_results(runner);
    for (int i = 0; i < srunner_ntests_run(runner); i++) {
        TestResult *result = results[i];
        const char *message = tr_msg(result);
        if (tr_rtype(result) == CK_PASS) {
            passed++;
        } else if (strncmp(message, TEST_SKIP_MARK, strlen(TEST_SKIP_MARK)) == 0) {
            printf("skip %s: %s\n", tr_tcname(result), message + strlen(TEST_SKIP_MARK));
            skipped++;
        } else {
            printf("FAIL %s: %s:%d: %s\n", tr_tcname(result), tr_lfile(result), tr_lno(result),
                   message);
            failed++;
        }
    }
    free(results);
    srunner_free(runner);

    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    return failed == 0 && passed + skipped > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
