#include "test/kit/stderr.h"

#include <check.h>
#include <unistd.h>

#include "test/kit/log_file.h"

void divert_stderr(void)
{
    ck_assert_int_ge(dup2(log_file_make(), STDERR_FILENO), 0);
}

const char *stderr_text(void)
{
    static char text[16384];
    ssize_t length = pread(STDERR_FILENO, text, sizeof(text) - 1, 0);
    ck_assert_int_ge(length, 0);
    text[length] = '\0';
    return text;
}
