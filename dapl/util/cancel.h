/*
 * pthread_cancel may end a consumer's thread in a wait, and nowhere else: it would leave a lock
 * held. The IA's lock holds it off. Elsewhere, each call that libc makes a cancellation point needs
 * this.
 */
#ifndef DAPL_UTIL_CANCEL_H
#define DAPL_UTIL_CANCEL_H

#include <pthread.h>
#include <sys/eventfd.h>

static inline int dapl_cancel_hold_off(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void dapl_cancel_restore(const int *state)
{
    pthread_setcancelstate(*state, NULL);
}

/* Until the end of the block. */
#define DAPL_HOLD_OFF_CANCEL()                                                                     \
    __attribute__((cleanup(dapl_cancel_restore), unused)) const int cancel_state =                 \
        dapl_cancel_hold_off()

static inline void dapl_eventfd_set(int fd)
{
    DAPL_HOLD_OFF_CANCEL();
    eventfd_write(fd, 1);
}

static inline void dapl_eventfd_clear(int fd)
{
    DAPL_HOLD_OFF_CANCEL();
    eventfd_read(fd, &(eventfd_t){0});
}

#endif
