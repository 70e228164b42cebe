#include "dapl/provider/open.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/ep/lifecycle.h"
#include "dapl/evd/async.h"
#include "dapl/evd/lifecycle.h"
#include "dapl/inspect/inspect.h"
#include "dapl/listen/cr.h"
#include "dapl/listen/listen.h"
#include "dapl/memory/register.h"
#include "dapl/provider/names.h"
#include "dapl/provider/query.h"
#include "dapl/util/inject.h"
#include "dapl/util/log.h"
#include "dapl/util/random.h"

static DAT_RETURN open_adapter(struct dapl_ia *ia, const char *instance)
{
    char where[DAT_NAME_MAX_LENGTH], port[8] = "", rest[2];
    const int words = sscanf(instance, "%255s %7s %1s", where, port, rest);
    if (words < 1 || words > 2 || port[strspn(port, "0123456789")]) {
        dapl_open_fault("%s: the instance data \"%s\" in dat.conf should be a device, interface or "
                        "address, then a port number",
                        ia->name, instance);
        return DAPL_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
    }
    dapl_ia_lock(ia);
    return dapl_ia_leave(ia,
                         dapl_cm_open(ia, where, words == 2 ? (int)strtol(port, NULL, 10) : -1));
}

static DAT_RETURN out_of_resources(const char *name, int error)
{
    const char *limits = error == EMFILE   ? "ulimit -n"
                         : error == EAGAIN ? "ulimit -u and ulimit -v" /* a thread, or its stack */
                                           : "ulimit -v";
    dapl_open_fault("cannot open %s: %s; check %s", name, strerror(error), limits);
    return DAPL_NO_MEMORY;
}

static void release(struct dapl_ia *ia)
{
    if (ia->injecting)
        dapl_inject_stop();
    dapl_object_recycle(&ia->object, DAPL_KIND_IA);
}

static DAT_RETURN create(const char *name, struct dapl_ia **result)
{
    dapl_open_reason_clear();
    const struct dapl_provider *provider = name ? dapl_provider_find(name) : NULL;
    if (!provider)
        return DAPL_BAD_ARGUMENT(1);
    struct dapl_ia *ia = dapl_object_new(NULL, DAPL_KIND_IA, sizeof(*ia));
    if (!ia)
        return out_of_resources(name, ENOMEM);

    dapl_settings_load(&ia->settings);
    dapl_settings_check();
    if (ia->settings.inject[0] && !(ia->injecting = dapl_inject_start(ia->settings.inject))) {
        release(ia);
        return DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_NO_SUBTYPE);
    }
    ia->object.ia = ia;
    ia->table =
        ia->injecting && dapl_inject_wants_breaks() ? &provider->breaking_table : &provider->table;
    ia->name = provider->info.ia_name;
    ia->random = dapl_random_fresh();
    pthread_mutex_init(&ia->mutex, NULL);
    for (enum dapl_kind kind = 0; kind < DAPL_KINDS; kind++)
        dapl_list_init(&ia->objects[kind]);

    const int error = dapl_loop_init(&ia->loop, &ia->mutex);
    const DAT_RETURN status =
        error ? out_of_resources(name, error) : open_adapter(ia, provider->instance);
    if (status != DAT_SUCCESS) {
        if (!error)
            dapl_loop_destroy(&ia->loop);
        release(ia);
        return status;
    }
    dapl_ia_finish_attrs(ia);
    dapl_ia_lock(ia);
    dapl_object_publish(&ia->object, DAPL_KIND_IA);
    dapl_ia_unlock(ia);
    *result = ia;
    return DAT_SUCCESS;
}

DAT_RETURN dapl_ia_open_for_query(const char *name, DAT_IA_HANDLE *handle)
{
    struct dapl_ia *ia;
    const DAT_RETURN status = create(name, &ia);
    if (status == DAT_SUCCESS)
        *handle = ia;
    return status;
}

static DAT_RETURN open_async_evd(struct dapl_ia *ia, DAT_COUNT length, DAT_EVD_HANDLE *handle)
{
    enum { SHORTEST = 8 };
    if (*handle == DAT_HANDLE_NULL) {
        if (!dapl_ia_allows(ia, "an EVD's length", length, ia->attr.max_evd_qlen))
            return DAPL_BAD_ARGUMENT(2);
        struct dapl_evd *evd;
        const DAT_RETURN status =
            dapl_evd_new(ia, DAPL_MAX(length, SHORTEST), DAT_EVD_ASYNC_FLAG, &evd);
        if (status != DAT_SUCCESS)
            return status;
        ia->owns_async_evd = true;
        *handle = evd;
    }
    return dapl_async_open(ia, *handle);
}

DAT_RETURN dapl_ia_open(const DAT_NAME_PTR name, DAT_COUNT async_length, DAT_EVD_HANDLE *async_evd,
                        DAT_IA_HANDLE *handle)
{
    if (async_length < 0)
        return DAPL_BAD_ARGUMENT(2);
    if (!async_evd)
        return DAPL_BAD_ARGUMENT(3);
    if (!handle)
        return DAPL_BAD_ARGUMENT(4);
    struct dapl_ia *ia;
    DAT_RETURN status = create(name, &ia);
    if (status != DAT_SUCCESS)
        return status;

    DAT_EVD_HANDLE evd = *async_evd;
    dapl_ia_lock(ia);
    status = dapl_ia_leave(ia, open_async_evd(ia, async_length, &evd));
    const int error = status == DAT_SUCCESS ? dapl_loop_start(&ia->loop) : 0;
    if (error)
        status = out_of_resources(name, error);
    if (status != DAT_SUCCESS) {
        dapl_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
        return status;
    }
    dapl_inspect_add(ia);
    *async_evd = evd;
    *handle = ia;
    return DAT_SUCCESS;
}

/* Unanswered requests, and the EPs that were made for them, are not the consumer's doing. */
static bool is_consumers(struct dapl_ia *ia, enum dapl_kind kind, const struct dapl_object *object)
{
    if (kind == DAPL_KIND_EP)
        return ((const struct dapl_ep *)object)->state != DAPL_EP_TENTATIVE;
    if (kind != DAPL_KIND_EVD)
        return kind != DAPL_KIND_CR;
    const struct dapl_evd *evd = (const struct dapl_evd *)object;
    if (ia->owns_async_evd && evd == dapl_async_handle(ia))
        return dapl_async_is_shared(evd);
    return !evd->discards;
}

static bool is_in_use(struct dapl_ia *ia)
{
    for (enum dapl_kind kind = 0; kind <= DAPL_KIND_CNO; kind++)
        dapl_list_each (struct dapl_object, object, &ia->objects[kind], link)
            if (is_consumers(ia, kind, object))
                return true;
    return false;
}

static void destroy_objects(struct dapl_ia *ia)
{
    static void (*const destroy[])(struct dapl_object *) = {
        [DAPL_KIND_CR] = dapl_cr_destroy,   [DAPL_KIND_RSP] = dapl_sp_destroy,
        [DAPL_KIND_PSP] = dapl_sp_destroy,  [DAPL_KIND_CSP] = dapl_sp_destroy,
        [DAPL_KIND_EP] = dapl_ep_destroy,   [DAPL_KIND_RMR] = dapl_rmr_destroy,
        [DAPL_KIND_SRQ] = dapl_srq_destroy, [DAPL_KIND_LMR] = dapl_lmr_destroy,
        [DAPL_KIND_PZ] = dapl_pz_destroy,   [DAPL_KIND_EVD] = dapl_evd_destroy,
        [DAPL_KIND_CNO] = dapl_cno_destroy,
    };
    /* A waiter is to learn that the IA closed, not to be handed the flushes that follow. */
    dapl_list_each (struct dapl_evd, evd, &ia->objects[DAPL_KIND_EVD], object.link) {
        dapl_lock(&evd->object.lock);
        evd->discards = true;
        dapl_unlock(&evd->object.lock);
    }
    for (size_t kind = 0; kind < DAPL_COUNT_OF(destroy); kind++)
        while (!dapl_list_is_empty(&ia->objects[kind]))
            destroy[kind](dapl_container_of(ia->objects[kind].next, struct dapl_object, link));
}

DAT_RETURN dapl_ia_close(DAT_IA_HANDLE handle, DAT_CLOSE_FLAGS flags)
{
    struct dapl_ia *ia = dapl_object_enter(handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    if (flags != DAT_CLOSE_ABRUPT_FLAG && flags != DAT_CLOSE_GRACEFUL_FLAG)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(2));
    /* A CNO agent runs on the thread that this call has to join. */
    if (dapl_loop_is_current(&ia->loop) || (flags == DAT_CLOSE_GRACEFUL_FLAG && is_in_use(ia)))
        return dapl_ia_leave(ia, DAPL_BAD_STATE(IA_IN_USE));

    ia->closing = true;
    dapl_object_retire(&ia->object);
    dapl_ia_await_slow_calls(ia);
    dapl_async_close(ia);
    destroy_objects(ia);
    dapl_ia_unlock(ia);
    dapl_loop_stop(&ia->loop);

    dapl_ia_lock(ia);
    dapl_cm_close(ia);
    dapl_ia_unlock(ia);
    dapl_inspect_remove(ia);
    dapl_loop_destroy(&ia->loop);
    dapl_map_clear(&ia->service_points);
    dapl_map_clear(&ia->remote_keys);
    release(ia);
    return DAT_SUCCESS;
}
