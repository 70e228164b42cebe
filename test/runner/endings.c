/* Tests that end in every way, to show that the kit's runner tells each one for what it is. */
#include "test/kit/process.h"

#include <signal.h>
#include <unistd.h>

TEST(fails)
{
    fputs("dapl[1]: before a failure\n", stderr);
    EQUAL(getpid(), 0);
}

TEST(skips)
{
    test_skip("for reason %d", 1);
}

TEST(passes)
{
    CHECK(fputs("dapl[1]: provoked\nanother line\n", stderr) >= 0);
}

static void fail_here(void *unused, int index)
{
    (void)unused;
    FAIL("thread %d", index);
}

TEST(fatal_failure_on_another_thread)
{
    in_parallel(2, fail_here, NULL);
}

TEST(fatal_crash)
{
    fputs("dapl[1]: before a crash\n", stderr);
    raise(SIGABRT);
}

TEST(fatal_exit)
{
    exit(EXIT_SUCCESS);
}

TEST(fatal_hang)
{
    raise(SIGSTOP);
}
