#include "dapl/evd/watch.h"

#include "dapl/evd/ring.h"

static void arm_and_reap(struct dapl_evd *evd)
{
    dapl_tp_cq_arm(evd->cq, dapl_evd_wants_solicited_only(evd));
    dapl_evd_reap(evd);
}

static void cq_ready(struct dapl_watch *watch, uint32_t events)
{
    (void)events;
    struct dapl_evd *evd = dapl_container_of(watch, struct dapl_evd, watch);
    dapl_lock(&evd->object.lock);
    if (evd->watched) {
        evd->counters[DCNT_EVD_DTO_CALLBACK]++;
        dapl_tp_cq_acknowledge(evd->cq);
        arm_and_reap(evd);
    }
    dapl_unlock(&evd->object.lock);
    /* A removed device's descriptor is ready for ever. */
    if (evd->object.ia->failed)
        dapl_watch_remove(&evd->object.ia->loop, watch);
}

/* It waits for nothing yet. Adding it now means that closing an EP cannot fail to. */
bool dapl_evd_start_watch(struct dapl_evd *evd)
{
    evd->watch.ready = cq_ready;
    return dapl_watch_add(&evd->object.ia->loop, &evd->watch, dapl_tp_cq_fd(evd->cq), EPOLLET) == 0;
}

void dapl_evd_update_watch(struct dapl_evd *evd)
{
    dapl_assert_ia_locked(evd->object.ia);
    dapl_evd_update_short_path(evd);
    const bool wanted = evd->cq && (evd->watchers || (evd->cno && evd->enabled));
    if (wanted != evd->watched)
        dapl_watch_change(&evd->object.ia->loop, &evd->watch, wanted ? EPOLLIN : EPOLLET);
    evd->watched = wanted;
    if (wanted)
        arm_and_reap(evd);
}

void dapl_evd_watch(struct dapl_evd *evd, bool *watching, bool wanted)
{
    if (*watching == wanted)
        return;
    *watching = wanted;
    dapl_lock(&evd->object.lock);
    evd->watchers += wanted ? 1 : -1;
    dapl_evd_update_watch(evd);
    dapl_unlock(&evd->object.lock);
}

void dapl_evd_account(struct dapl_evd *evd, int streams, int solicited_streams, int64_t depth)
{
    dapl_assert_ia_locked(evd->object.ia);
    dapl_lock(&evd->object.lock);
    const bool was_solicited_only = dapl_evd_wants_solicited_only(evd);
    evd->streams += streams;
    evd->solicited_streams += solicited_streams;
    evd->depth += depth;
    if (depth > 0)
        dapl_tp_cq_reserve(evd->cq, evd->depth);
    if (was_solicited_only && !dapl_evd_wants_solicited_only(evd) && (evd->watched || evd->waiter))
        arm_and_reap(evd);
    dapl_unlock(&evd->object.lock);
}
