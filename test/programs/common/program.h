/*
 * What dtest and dapltest share as programs: messages, exit status, numbers on the command line
 * and checked DAT calls. `program` is set before any thread starts. A failure ends the process.
 */
#ifndef COMMON_PROGRAM_H
#define COMMON_PROGRAM_H

#include <dat2/udat.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

enum { EXIT_USAGE = 2 };
enum { DEFAULT_TIMEOUT_S = 30, MAX_TIMEOUT_S = 3600, MAX_TRANSFER = 1 << 30 };

struct program {
    const char *name;
    const char *side;       /* "client" or "server", once known */
    const char *last_words; /* for stdout after a failure */
    unsigned timeout_s;     /* the longest wait in which nothing happens */
    unsigned verbosity;     /* 1 traces the steps, 2 every DAT call but those of the data path */
    void (*on_call)(const char *function, double seconds);
    void (*on_failure)(const char *reason); /* if set, it is told in place of stderr */
};
extern struct program program;

_Noreturn void fail(const char *format, ...) PRINTF_LIKE;
_Noreturn void usage_error(const char *format, ...) PRINTF_LIKE;
_Noreturn void fail_call(const char *function, DAT_RETURN status);
/* For the '?' or ':' that getopt_long returned. */
_Noreturn void bad_option(int result, char *const *argv);
void note(const char *format, ...) PRINTF_LIKE;
void trace(const char *format, ...) PRINTF_LIKE;
/* Fails if anything written to stdout was lost. */
void flush_output(void);

/* A whole number, which may end in K, M or G (powers of 1024). */
uint32_t parse_number(const char *what, const char *text, uint32_t least, uint32_t most);
/* The same for what upstream's programs read with atoi: text after the number gets a note. */
uint32_t parse_leading_number(const char *what, const char *text, uint32_t least, uint32_t most);
void *allocate(size_t count, size_t size);
double seconds_now(void);
void sleep_ms(unsigned milliseconds);
void pin_to_cpu(unsigned cpu);
/* As fork, but the child does not outlive its parent. */
pid_t fork_child(void);

/* Valid until this thread's next call. */
const char *status_name(DAT_RETURN status);

void call_begin(void);
void call_end(const char *function, DAT_RETURN status);
#define MUST(function, ...) (call_begin(), call_end(#function, function(__VA_ARGS__)))

#endif
