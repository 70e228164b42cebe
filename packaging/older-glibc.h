/* The Makefile includes this in every file. It supplies what we use and glibc 2.28 lacks. */
#ifndef PACKAGING_OLDER_GLIBC_H
#define PACKAGING_OLDER_GLIBC_H

#include <features.h>

#if !__GLIBC_PREREQ(2, 30)
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>
#define gettid() ((pid_t)syscall(SYS_gettid))
#define tgkill(process, thread, signal) ((int)syscall(SYS_tgkill, process, thread, signal))
#endif

#if !__GLIBC_PREREQ(2, 35)
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#endif
