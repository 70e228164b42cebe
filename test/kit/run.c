#define KIT_SOURCE
#include "test/kit/run.h"
#include "test/kit/log_file.h"
#include "test/kit/process.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_TESTS = 2048, SECONDS_TO_DIE = 30 };

struct options options = {.count = 100, .limit = 30000000};
struct test tests[MAX_TESTS];
int test_count;

static const char *running = "the end of the run";
static struct test_result *result; /* shared with the test's process */
static pid_t test_process;
static pthread_t test_thread;
static jmp_buf test_exit;
static int output_file = -1, real_stderr = -1; /* while a test's output is being kept */

void test_register(const char *name, struct position start, void (*run)(int row), const void *rows,
                   int row_count, size_t row_size)
{
    const char *file = strrchr(start.file, '/') + 1;
    for (int row = 0; row < row_count; row++) {
        if (test_count == MAX_TESTS)
            FAIL("more than %d tests", MAX_TESTS);
        struct test *test = &tests[test_count++];
        *test = (struct test){.run = run, .row = row, .start = start};
        snprintf(test->name, sizeof test->name, "%.*s/%s%s%s", (int)strcspn(file, "."), file, name,
                 rows ? ":" : "",
                 rows ? *(const char *const *)((const char *)rows + row * row_size) : "");
    }
}

static bool matches(const char *name, const struct patterns *patterns)
{
    for (int i = 0; i < patterns->count; i++)
        if (strstr(name, patterns->text[i]))
            return true;
    return false;
}

bool test_is_chosen(const struct test *test, const struct patterns *wanted,
                    const struct patterns *unwanted)
{
    return (!wanted->count || matches(test->name, wanted)) && !matches(test->name, unwanted);
}

pid_t test_fork(void)
{
    fflush(NULL);
    pid_t child = fork();
    CHECK(child >= 0);
    return child;
}

static _Noreturn void end_test(enum test_outcome outcome, const char *format, va_list arguments)
{
    char message[sizeof result->message];
    int length = outcome == TEST_FAILED
                     ? snprintf(message, sizeof message, "%s:%d: ", position.file, position.line)
                     : 0;
    vsnprintf(message + length, sizeof message - length, format, arguments);
    capture_abandon();

    /* Only the test's own process can tell the runner, and without a fork only its first thread. */
    bool elsewhere = getpid() != test_process;
    bool stranded = options.one_process && !pthread_equal(pthread_self(), test_thread);
    if (elsewhere || stranded || (options.verbose && outcome == TEST_FAILED))
        fprintf(stderr, "%s\n", message);
    if (elsewhere)
        _Exit(EXIT_FAILURE);
    if (stranded)
        abort();

    static atomic_flag ending = ATOMIC_FLAG_INIT;
    while (!options.one_process && atomic_flag_test_and_set(&ending))
        pause();
    result->outcome = outcome;
    memcpy(result->message, message, sizeof message);
    if (options.one_process)
        longjmp(test_exit, 1);
    _Exit(EXIT_SUCCESS);
}

void test_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    end_test(TEST_FAILED, format, arguments);
}

void test_skip(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    end_test(TEST_SKIPPED, format, arguments);
}

void require_private_node(const char *why)
{
    if (options.shared_node)
        test_skip("not for a shared node: %s", why);
}

static unsigned time_allowed(void)
{
    return 8 * (options.limit / 1000000);
}

static void run_body(const struct test *test)
{
    position = test->start;
    test->run(test->row);
    kit_tear_down();
    result->outcome = TEST_PASSED;
}

static void begin_keeping_output(void)
{
    output_file = log_file_make();
    real_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    CHECK(output_file >= 0 && real_stderr >= 0 && dup2(output_file, STDERR_FILENO) >= 0);
}

/* Gives the last of it. Safe in a signal handler. */
static const char *end_keeping_output(void)
{
    static char text[1 << 16];
    if (output_file < 0)
        return "";
    const off_t room = sizeof text - 1, size = lseek(output_file, 0, SEEK_END);
    lseek(output_file, size > room ? size - room : 0, SEEK_SET);
    const ssize_t length = read(output_file, text, room);
    text[length > 0 ? length : 0] = '\0';
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    close(output_file);
    output_file = -1;
    return text;
}

static void name_the_culprit(int number)
{
    const char *parts[] = {getpid() == test_process ? end_keeping_output() : "", "FAIL ", running,
                           number == SIGALRM ? ": hung\n" : ": crashed\n"};
    for (int i = 0; i < COUNT(parts); i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0)
            break;
    _Exit(EXIT_FAILURE);
}

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>

static void name_the_culprit_of_a_report(void)
{
    name_the_culprit(SIGABRT);
}
#endif

/* Without a process to itself, a test must not inherit what the last one left behind. */
static void start_afresh(void)
{
    static char *settings[4096], *copy[COUNT(settings)];
    if (!settings[0]) {
        for (int i = 0; environ[i] && i < COUNT(settings) - 1; i++)
            settings[i] = environ[i];
        signal(SIGALRM, name_the_culprit);
        signal(SIGABRT, name_the_culprit);
#ifdef __SANITIZE_ADDRESS__
        __sanitizer_set_death_callback(name_the_culprit_of_a_report);
#else
        signal(SIGSEGV, name_the_culprit);
#endif
    }
    alarm(time_allowed());
    kit_tear_down();
    environ = memcpy(copy, settings, sizeof copy);
}

static void run_here(const struct test *test)
{
    running = test->name;
    test_process = getpid();
    test_thread = pthread_self();
    if (setjmp(test_exit) == 0) {
        start_afresh();
        run_body(test);
    }
    running = "the end of the run";
}

/* Returns SIGCHLD once it has ended, another of the blocked signals, or 0 if the time runs out. */
static int await_end(pid_t child, const sigset_t *signals, unsigned seconds)
{
    for (double give_up = seconds_now() + seconds; seconds_now() < give_up;) {
        /* It is left a zombie, so that its number still names our group and nobody else's. */
        siginfo_t ended = {0};
        if (waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid)
            return SIGCHLD;
        int number = sigtimedwait(signals, NULL, &(struct timespec){.tv_sec = 1});
        if (number > 0 && number != SIGCHLD)
            return number;
    }
    return 0;
}

__attribute__((format(printf, 2, 3))) static void blame(const struct test *test, const char *format,
                                                        ...)
{
    int length = snprintf(result->message, sizeof result->message, "%s:%d: ", test->start.file,
                          test->start.line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result->message + length, sizeof result->message - length, format, arguments);
    va_end(arguments);
    result->outcome = TEST_FAILED;
}

static void run_in_child(const struct test *test)
{
    sigset_t signals, previous;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    signal(SIGCHLD, SIG_DFL); /* a parent that ignores it would cost us the child's status */
    sigprocmask(SIG_BLOCK, &signals, &previous);

    pid_t child = test_fork();
    setpgid(child, child);
    if (child == 0) {
        sigprocmask(SIG_SETMASK, &previous, NULL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        test_process = getpid();
        run_body(test);
        exit(EXIT_SUCCESS); /* which lets a sanitizer look for leaks */
    }

    int ending = await_end(child, &signals, time_allowed()), status = 0;
    kill(-child, SIGKILL);
    result->unkillable = await_end(child, &signals, SECONDS_TO_DIE) != SIGCHLD;
    waitpid(child, &status, WNOHANG);
    sigprocmask(SIG_SETMASK, &previous, NULL);
    if (ending != SIGCHLD && ending != 0)
        raise(ending);

    if (result->outcome == TEST_FAILED && result->message[0])
        return;
    if (ending == 0)
        blame(test, "hung for %u seconds", time_allowed());
    else if (WIFSIGNALED(status))
        blame(test, "crashed: %s", strsignal(WTERMSIG(status)));
    else if (status != 0 || result->outcome == TEST_FAILED)
        blame(test, "its process exited with status %d", WEXITSTATUS(status));
}

struct test_result test_run(const struct test *test, bool keep_output)
{
    if (!result)
        result =
            mmap(NULL, sizeof *result, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(result != MAP_FAILED);
    *result = (struct test_result){0};
    if (options.verbose)
        fprintf(stderr, "%.3f %s\n", seconds_now(), test->name);
    if (keep_output)
        begin_keeping_output();
    (options.one_process ? run_here : run_in_child)(test);
    result->output = end_keeping_output();
    return *result;
}
