/*
 * A hardware driver reports its removal as a fatal event. Soft-RoCE does not: it unlinks its device
 * file, and then waits for every process to close it. So that file is watched.
 */
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "openib_ucm/cm.h"

enum { SOFTWARE_VENDOR = 0xffffff };

static void on_change(struct dapl_watch *watch, uint32_t events)
{
    (void)events;
    struct dapl_ia *ia = dapl_container_of(watch, struct dapl_cm, removal)->link.ia;
    char notices[16 * sizeof(struct inotify_event)];
    struct stat status;
    if (read(watch->fd, notices, sizeof(notices)) > 0 &&
        fstat(ia->device->context->cmd_fd, &status) == 0 && status.st_nlink == 0)
        dapl_ia_fail(ia, true, "the adapter was removed");
}

/* A user has only a few inotify instances, so the IA does without if there is none left. */
int ucm_removal_watch(struct dapl_cm *cm)
{
    struct dapl_ia *ia = cm->link.ia;
    const int fd = ia->device->attr.vendor_id == SOFTWARE_VENDOR
                       ? inotify_init1(IN_NONBLOCK | IN_CLOEXEC)
                       : -1;
    if (fd < 0)
        return 0;
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", ia->device->context->cmd_fd);
    inotify_add_watch(fd, path, IN_ATTRIB);
    cm->removal.ready = on_change;
    const int error = dapl_watch_add(&ia->loop, &cm->removal, fd, EPOLLIN);
    if (error)
        close(fd);
    return error;
}

void ucm_removal_unwatch(struct dapl_cm *cm)
{
    if (!cm->removal.id)
        return;
    dapl_watch_remove(&cm->link.ia->loop, &cm->removal);
    close(cm->removal.fd);
}
