/* What a Check test, in its own process, has printed to stderr. */
#ifndef TEST_KIT_STDERR_H
#define TEST_KIT_STDERR_H

void divert_stderr(void);
const char *stderr_text(void); /* all of it since the last diversion */

#endif
