/* Declaring tests, and assertions about DAT calls. */
#ifndef TEST_KIT_CHECK_H
#define TEST_KIT_CHECK_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include <dat2/udat.h>

#include <dat2/dat_ib_extensions.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof(array)[0]))

extern struct options {
    char *ia;                      /* the client's side */
    char *peer_ia;                 /* the server's side */
    bool ipv6;                     /* the IAs are meant to have IPv6 addresses */
    bool one_process;              /* for all the tests */
    bool verbose;                  /* report as it goes */
    int count;                     /* how far the tests of scale go */
    unsigned seed;                 /* of the chaos test */
    DAT_TIMEOUT limit;             /* a wait that lasts this many microseconds has hung */
    bool shared_node;              /* datcheck: other people's jobs may be running here */
    const char *library_directory; /* if it is not ../lib from the program */
} options;

/* TEST(name) { ... } is listed as "file/name". */
#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    TEST_REGISTER(name, name(), NULL, 1, 0)                                                        \
    static void name(void)

/* One test for each row of an array of structures that begin with the row's name. */
#define TEST_EACH(name, rows)                                                                      \
    static void name(const __typeof__((rows)[0]) *row);                                            \
    TEST_REGISTER(name, name(&(rows)[i]), rows, COUNT(rows), sizeof(rows)[0])                      \
    static void name(const __typeof__((rows)[0]) *row)

#define TEST_REGISTER(name, call, rows, row_count, row_size)                                       \
    static void name##_run(int i __attribute__((unused)))                                          \
    {                                                                                              \
        call;                                                                                      \
    }                                                                                              \
    __attribute__((constructor)) static void name##_register(void)                                 \
    {                                                                                              \
        test_register(#name, (struct position){__FILE__, __LINE__}, name##_run, rows, row_count,   \
                      row_size);                                                                   \
    }

/* A failure is reported at the last line that the test itself reached, not inside the kit. */
extern _Thread_local struct position {
    const char *file;
    int line;
} position;
void position_set(const char *file, int line);
#ifdef KIT_SOURCE
#define HERE ((void)0)
#else
#define HERE position_set(__FILE__, __LINE__)
#endif

void test_register(const char *name, struct position start, void (*run)(int row), const void *rows,
                   int row_count, size_t row_size);
_Noreturn void test_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void test_skip(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Keeps a test out of datcheck: one that uses up a device's resources, say, or much memory. */
void require_private_node(const char *why);
pid_t test_fork(void); /* failures in the child go to stderr and end it */
void check_return(const char *call, DAT_RETURN got, DAT_RETURN_TYPE wanted);
void check_refused(const char *call, DAT_RETURN got);
void check_equal(const char *what, uint64_t got, uint64_t wanted);

#define FAIL(...) (HERE, test_fail(__VA_ARGS__))
#define CHECK(condition) (HERE, (condition) ? (void)0 : test_fail("not true: %s", #condition))
#define EQUAL(got, wanted) (HERE, check_equal(#got, (uint64_t)(got), (uint64_t)(wanted)))
#define OK(call) (HERE, check_return(#call, call, DAT_SUCCESS))
#define FAILS(type, call) (HERE, check_return(#call, call, type))
/* For mistakes to which the specification gives no one code. */
#define REFUSED(call) (HERE, check_refused(#call, call))

const char *return_name(DAT_RETURN result);
const char *event_name(DAT_EVENT_NUMBER number);

#endif
