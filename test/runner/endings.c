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

enum { LINES = 20000 };

static void print_lines(void *unused, int index)
{
    (void)unused;
    for (int i = 0; i < LINES; i++)
        dprintf(index ? STDERR_FILENO : STDOUT_FILENO, "a line\n");
}

TEST(captures_every_line_of_threads_that_print_at_once)
{
    capture_begin();
    in_parallel(2, print_lines, NULL);
    EQUAL(strlen(capture_end()), 2 * LINES * strlen("a line\n"));
}

static void fail_here(void *unused, int index)
{
    (void)unused;
    FAIL("thread %d\nsays more", index);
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
