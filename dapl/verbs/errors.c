/* Saying that a driver has refused something, and which limit is the cause. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "dapl/util/log.h"
#include "dapl/verbs/objects.h"

static const char *name_of(const struct dapl_device *device)
{
    return device && device->ia ? device->ia->name : "an RDMA adapter";
}

int dapl_verbs_errno(int result)
{
    return result == -1 && errno ? errno : abs(result);
}

DAT_RETURN dapl_verbs_refused(const struct dapl_device *device, const char *call,
                              DAT_RETURN_SUBTYPE resource, const char *format, ...)
{
    const int error = errno;
    char what[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof(what), format, arguments);
    va_end(arguments);

    struct rlimit limit;
    if ((error == ENOMEM || error == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        dapl_error("%s: %s cannot pin memory for %s: the memlock limit is %ju KiB; raise it with "
                   "`ulimit -l unlimited`, in /etc/security/limits.conf, or with "
                   "LimitMEMLOCK=infinity for the batch system's daemon",
                   name_of(device), call, what, (uintmax_t)limit.rlim_cur / 1024);
    else if (error == EMFILE)
        dapl_error("%s: %s is out of file descriptors for %s; raise the limit with `ulimit -n`",
                   name_of(device), call, what);
    else
        dapl_error("%s: %s refused %s: %s", name_of(device), call, what,
                   error ? strerror(error) : "the driver gives no reason");
    return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, resource);
}

bool dapl_verbs_check(const struct dapl_device *device, const char *call, int result)
{
    const int error = dapl_verbs_errno(result);
    /* The kernel has destroyed all the objects of a removed device, and answers so. */
    if (error == 0 || error == EIO)
        return true;
    dapl_error("%s: %s failed: %s; dmesg may say why", name_of(device), call, strerror(error));
    return false;
}
