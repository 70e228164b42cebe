#include "openib_ucm/descriptor.h"

#include <errno.h>
#include <unistd.h>

#include "dapl/util/inject.h"

enum { FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

static pthread_mutex_t fork_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct dapl_list open_descriptors = {&open_descriptors, &open_descriptors};
static bool inherited_handlers;

static void hold_forks(void)
{
    pthread_mutex_lock(&fork_mutex);
}

static void allow_forks(void)
{
    pthread_mutex_unlock(&fork_mutex);
}

static void disown(struct ucm_descriptor *descriptor)
{
    if (ucm_descriptor_is_open(descriptor))
        close(descriptor->watch.fd);
    dapl_list_remove(&descriptor->open_link);
}

static void disown_all_in_child(void)
{
    dapl_list_each (struct ucm_descriptor, descriptor, &open_descriptors, open_link)
        disown(descriptor);
    inherited_handlers = true;
    allow_forks();
}

/* Not a constructor: dat/locks.c says why. A fork can make pthread_once run it again. */
static void watch_forks(void)
{
    if (!inherited_handlers)
        pthread_atfork(hold_forks, allow_forks, disown_all_in_child);
}

static int own_and_allow_forks(struct ucm_descriptor *descriptor, int fd)
{
    const int error = fd < 0 ? errno : 0;
    descriptor->watch.fd = fd;
    if (!error)
        dapl_list_append(&open_descriptors, &descriptor->open_link);
    allow_forks();
    return error;
}

int ucm_descriptor_open(struct ucm_descriptor *descriptor, int family, int type)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    hold_forks();
    return own_and_allow_forks(descriptor, DAPL_TRY(-1, socket, family, type | FLAGS, 0));
}

int ucm_descriptor_accept(struct ucm_descriptor *descriptor, int listener, struct sockaddr_in *peer)
{
    socklen_t size = sizeof(*peer);
    hold_forks();
    return own_and_allow_forks(
        descriptor, DAPL_TRY(-1, accept4, listener, (struct sockaddr *)peer, &size, FLAGS));
}

void ucm_descriptor_close(struct ucm_descriptor *descriptor, struct dapl_loop *loop)
{
    dapl_watch_remove(loop, &descriptor->watch);
    hold_forks();
    disown(descriptor);
    allow_forks();
}
