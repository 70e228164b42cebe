#include "dapl/evd/async.h"

#include "dapl/evd/ring.h"
#include "dapl/util/process_lock.h"

static struct dapl_list open_ias;

static void forget_all_ias(void)
{
    dapl_list_init(&open_ias);
}

static struct dapl_process_lock lock = {.rank = DAPL_RANK_ASYNC, .reset = forget_all_ias};

DAT_RETURN dapl_async_open(struct dapl_ia *ia, DAT_EVD_HANDLE handle)
{
    dapl_process_lock(&lock);
    struct dapl_evd *evd = dapl_object_from(handle, DAPL_KIND_EVD);
    const bool is_async = evd && (evd->flags & DAT_EVD_ASYNC_FLAG);
    ia->async_evd = is_async ? evd : NULL;
    dapl_list_append(&open_ias, &ia->async_link);
    dapl_process_unlock(&lock);
    return is_async || handle == DAT_EVD_ASYNC_EXISTS ? DAT_SUCCESS : DAPL_BAD_HANDLE(EVD_ASYNC);
}

void dapl_async_close(struct dapl_ia *ia)
{
    dapl_process_lock(&lock);
    dapl_list_remove(&ia->async_link);
    ia->async_evd = NULL;
    dapl_process_unlock(&lock);
}

DAT_EVD_HANDLE dapl_async_handle(struct dapl_ia *ia)
{
    dapl_process_lock(&lock);
    DAT_EVD_HANDLE handle = ia->async_evd ? ia->async_evd : DAT_EVD_OUT_OF_SCOPE;
    dapl_process_unlock(&lock);
    return handle;
}

void dapl_async_adopt(struct dapl_evd *evd)
{
    dapl_process_lock(&lock);
    if (!evd->object.ia->async_evd)
        evd->object.ia->async_evd = evd;
    dapl_process_unlock(&lock);
}

bool dapl_async_is_shared(const struct dapl_evd *evd)
{
    bool shared = false;
    dapl_process_lock(&lock);
    dapl_list_each (struct dapl_ia, ia, &open_ias, async_link)
        shared |= ia->async_evd == evd && ia != evd->object.ia;
    dapl_process_unlock(&lock);
    return shared;
}

void dapl_async_forget(const struct dapl_evd *evd)
{
    dapl_process_lock(&lock);
    dapl_list_each (struct dapl_ia, ia, &open_ias, async_link)
        if (ia->async_evd == evd)
            ia->async_evd = NULL;
    dapl_process_unlock(&lock);
}

void dapl_async_post(struct dapl_ia *ia, DAT_EVENT_NUMBER number, DAT_HANDLE subject,
                     DAT_COUNT reason)
{
    dapl_assert_ia_locked(ia);
    const DAT_EVENT event = {.event_number = number,
                             .event_data.asynch_error_event_data = {subject, reason}};
    dapl_count(ia, DCNT_IA_ASYNC_ERROR);
    dapl_process_lock(&lock);
    if (ia->async_evd)
        dapl_evd_post(ia->async_evd, &event);
    dapl_process_unlock(&lock);
}
