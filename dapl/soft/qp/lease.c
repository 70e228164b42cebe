#include "dapl/soft/qp/lease.h"

#include <sys/timerfd.h>

/*
 * Renewals fall due together on the whole host. So an IA's leases share one setting of the timer,
 * and peers that wait for each other lose that time once.
 */
#define MARGIN (SOFT_LEASE_TIME / 4)
#define PERIOD (SOFT_LEASE_TIME - MARGIN)

/* A later one may end sooner, but this one ends within SOFT_LEASE_TIME of that one's renewal. */
static struct soft_lease *oldest(const struct dapl_device *device)
{
    return dapl_list_is_empty(&device->leases)
               ? NULL
               : dapl_container_of(device->leases.next, struct soft_lease, link);
}

static void set_timer(const struct soft_lease_timer *timer, uint64_t time)
{
    const struct itimerspec when = {.it_value = dapl_timespec(time)};
    timerfd_settime(timer->watch.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

/*
 * Linux programs the processor's timer twice to move one of ours, but once to set a later one and
 * stop the first. In a virtual machine each time costs microseconds.
 */
static void time_oldest(struct dapl_device *device)
{
    const struct soft_lease *lease = oldest(device);
    const uint64_t end = lease ? lease->end : 0;
    if (end == device->timer_end)
        return;
    device->timer_end = end;
    if (end)
        set_timer(&device->lease_timers[!device->timer_in_use], end);
    set_timer(&device->lease_timers[device->timer_in_use], 0);
    device->timer_in_use = !device->timer_in_use;
}

static void set_end(struct dapl_device *device, struct soft_lease *lease, uint64_t end)
{
    dapl_list_remove(&lease->link);
    lease->end = end;
    if (end)
        dapl_list_append(&device->leases, &lease->link);
    time_oldest(device);
}

void soft_lease_keep(struct dapl_device *device, struct soft_lease *lease, uint64_t now)
{
    if (lease->end > now + MARGIN || now < lease->refused_until)
        return;
    dapl_lock(&device->lease_lock);
    lease->was_renewed = lease->end != 0;
    const uint64_t period_start = lease->was_renewed ? now - now % PERIOD : now;
    set_end(device, lease, period_start + SOFT_LEASE_TIME);
    dapl_unlock(&device->lease_lock);
}

bool soft_lease_give_up(struct dapl_device *device, struct soft_lease *lease)
{
    if (!soft_lease_is_held(lease))
        return false;
    dapl_lock(&device->lease_lock);
    set_end(device, lease, 0);
    dapl_unlock(&device->lease_lock);
    return true;
}

void soft_lease_refuse(struct dapl_device *device, struct soft_lease *lease, uint64_t duration)
{
    if (device->ia->settings.soft_lease == SOFT_LEASE_AUTO && !lease->was_renewed)
        lease->refused_until = dapl_now() + duration;
}

struct soft_lease *soft_lease_take_expired(struct dapl_device *device)
{
    dapl_lock(&device->lease_lock);
    struct soft_lease *lease = oldest(device);
    if (lease && lease->end <= dapl_now())
        set_end(device, lease, 0);
    else
        lease = NULL;
    dapl_unlock(&device->lease_lock);
    return lease;
}
