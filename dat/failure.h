/* Each thread's reason for its last failed open, which dat_open_failure returns. */
#ifndef DAT_FAILURE_H
#define DAT_FAILURE_H

void dat_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void dat_failure_clear(void);

/* Puts this thread's reason on stderr, unless the process has said the same before. */
void dat_failure_announce(void);

void dat_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
