/* The registered tests, and running one. It needs only libc, since datcheck is made of it too. */
#ifndef TEST_KIT_RUN_H
#define TEST_KIT_RUN_H

#include "test/kit/check.h"

struct test {
    char name[160];
    void (*run)(int row);
    int row;
    struct position start;
};

extern struct test tests[];
extern int test_count;

enum { MAX_PATTERNS = 32 };

struct patterns {
    const char *text[MAX_PATTERNS];
    int count;
};

/* With no wanted pattern, every test is wanted. */
bool test_is_chosen(const struct test *test, const struct patterns *wanted,
                    const struct patterns *unwanted);

enum test_outcome { TEST_FAILED, TEST_PASSED, TEST_SKIPPED, TEST_OUTCOMES };

struct test_result {
    enum test_outcome outcome;
    bool unkillable;    /* its process is stuck in the kernel */
    char message[1280]; /* why it failed or was skipped */
    const char *output; /* its stderr, if that was kept; lasts until the next test */
};

/* In a process group of its own, which ends with it, unless options.one_process is set. */
struct test_result test_run(const struct test *test, bool keep_output);

#endif
