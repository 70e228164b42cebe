/* A file in memory that takes the place of a test's output. */
#ifndef TEST_KIT_LOG_FILE_H
#define TEST_KIT_LOG_FILE_H

#include <fcntl.h>
#include <sys/mman.h>

/* Linux does not lock a memfd's position: unless they append, threads overwrite each other. */
static inline int log_file_make(void)
{
    const int file = memfd_create("output", MFD_CLOEXEC);
    return fcntl(file, F_SETFL, O_APPEND) == 0 ? file : -1;
}

#endif
