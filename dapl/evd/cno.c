#include "dapl/evd/cno.h"

#include <limits.h>
#include <sys/eventfd.h>

#include "dapl/base/entry.h"
#include "dapl/base/handle.h"
#include "dapl/util/futex.h"
#include "dapl/util/inject.h"

struct dapl_cno {
    struct dapl_object object;
    struct dapl_list triggers; /* EVDs, each at most once, oldest first */
    int fd;                    /* readable while there is a trigger; -1 if it has none */
    int evds, waiters;
    unsigned desertions; /* how often it has lost its last EVD */
    bool destroyed;
    atomic_uint futex;
    DAT_OS_WAIT_PROXY_AGENT agent;
    DAT_EVD_HANDLE agent_evd;
    struct dapl_task agent_task;
};

static void wake(struct dapl_cno *cno, int waiters)
{
    atomic_fetch_add(&cno->futex, 1);
    if (cno->waiters)
        dapl_futex_wake(&cno->futex, waiters);
}

static void drop_trigger(struct dapl_cno *cno, struct dapl_trigger *trigger)
{
    dapl_list_remove(&trigger->link);
    if (cno->fd >= 0 && dapl_list_is_empty(&cno->triggers))
        dapl_eventfd_clear(cno->fd);
}

static DAT_EVD_HANDLE take_trigger(struct dapl_cno *cno)
{
    if (dapl_list_is_empty(&cno->triggers))
        return DAT_HANDLE_NULL;
    struct dapl_trigger *trigger = dapl_container_of(cno->triggers.next, struct dapl_trigger, link);
    drop_trigger(cno, trigger);
    return trigger->evd;
}

void dapl_cno_notify(struct dapl_cno *cno, struct dapl_trigger *trigger)
{
    dapl_lock(&cno->object.lock);
    if (!dapl_list_is_linked(&trigger->link)) {
        dapl_list_append(&cno->triggers, &trigger->link);
        if (cno->fd >= 0)
            dapl_eventfd_set(cno->fd);
        wake(cno, 1);
    }
    if (cno->agent.proxy_agent_func && !cno->agent_evd) {
        cno->agent_evd = trigger->evd;
        dapl_task_defer(&cno->object.ia->loop, &cno->agent_task);
    }
    dapl_unlock(&cno->object.lock);
}

static void call_agent(struct dapl_task *task)
{
    struct dapl_cno *cno = dapl_container_of(task, struct dapl_cno, agent_task);
    struct dapl_ia *ia = cno->object.ia;
    dapl_lock(&cno->object.lock);
    const DAT_OS_WAIT_PROXY_AGENT agent = cno->agent;
    DAT_EVD_HANDLE evd = cno->agent_evd;
    if (evd)
        cno->agent = DAT_OS_WAIT_PROXY_AGENT_NULL;
    cno->agent_evd = NULL;
    dapl_unlock(&cno->object.lock);

    if (evd && agent.proxy_agent_func) {
        dapl_loop_unlock(&ia->loop);
        dapl_assert_no_lock();
        agent.proxy_agent_func(agent.instance_data, evd);
        dapl_loop_lock(&ia->loop);
    }
}

void dapl_cno_attach(struct dapl_cno *cno)
{
    dapl_assert_ia_locked(cno->object.ia);
    cno->evds++;
}

void dapl_cno_detach(struct dapl_cno *cno, struct dapl_trigger *trigger)
{
    dapl_lock(&cno->object.lock);
    drop_trigger(cno, trigger);
    if (cno->agent_evd == trigger->evd)
        cno->agent_evd = NULL;
    if (--cno->evds == 0) {
        cno->desertions++;
        wake(cno, INT_MAX);
    }
    dapl_unlock(&cno->object.lock);
}

static DAT_RETURN create(DAT_IA_HANDLE ia_handle, DAT_OS_WAIT_PROXY_AGENT agent, DAT_FD *fd,
                         DAT_CNO_HANDLE *handle)
{
    struct dapl_ia *ia = dapl_object_enter(ia_handle, DAPL_KIND_IA);
    if (!ia)
        return DAPL_BAD_HANDLE(IA);
    if (!handle)
        return dapl_ia_leave(ia, DAPL_BAD_ARGUMENT(3));
    struct dapl_cno *cno = dapl_object_new(ia, DAPL_KIND_CNO, sizeof(*cno));
    if (!cno)
        return dapl_ia_leave(ia, DAPL_NO_MEMORY);
    dapl_list_init(&cno->triggers);
    cno->agent = agent;
    cno->agent_task.run = call_agent;
    cno->fd = fd ? DAPL_TRY(-1, eventfd, 0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    if (cno->fd >= 0 && fd)
        *fd = cno->fd;
    const DAT_RETURN status = fd && cno->fd < 0 ? DAPL_NO_MEMORY : DAT_SUCCESS;
    return dapl_ia_leave(ia, dapl_object_conclude(&cno->object, DAPL_KIND_CNO, status, handle));
}

DAT_RETURN dapl_cno_create(DAT_IA_HANDLE ia, DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE *handle)
{
    return create(ia, agent, NULL, handle);
}

DAT_RETURN dapl_cno_fd_create(DAT_IA_HANDLE ia, DAT_FD *fd, DAT_CNO_HANDLE *handle)
{
    if (!fd && dapl_object_from(ia, DAPL_KIND_IA))
        return DAPL_BAD_ARGUMENT(2);
    return create(ia, DAT_OS_WAIT_PROXY_AGENT_NULL, fd, handle);
}

DAT_RETURN dapl_cno_modify_agent(DAT_CNO_HANDLE handle, DAT_OS_WAIT_PROXY_AGENT agent)
{
    struct dapl_cno *cno = dapl_object_lock(handle, DAPL_KIND_CNO);
    if (!cno)
        return DAPL_BAD_HANDLE(CNO);
    cno->agent = agent;
    return dapl_object_unlock(&cno->object, DAT_SUCCESS);
}

DAT_RETURN dapl_cno_query(DAT_CNO_HANDLE handle, DAT_CNO_PARAM_MASK mask, DAT_CNO_PARAM *param)
{
    (void)mask;
    struct dapl_cno *cno = dapl_object_enter(handle, DAPL_KIND_CNO);
    if (!cno)
        return DAPL_BAD_HANDLE(CNO);
    if (!param)
        return dapl_ia_leave(cno->object.ia, DAPL_BAD_ARGUMENT(3));
    *param = (DAT_CNO_PARAM){.ia_handle = dapl_ia_handle(cno->object.ia)};
    dapl_lock(&cno->object.lock);
    if (cno->fd >= 0) {
        param->proxy_type = DAT_PROXY_TYPE_FD;
        param->proxy.fd = cno->fd;
    } else if (cno->agent.proxy_agent_func) {
        param->proxy_type = DAT_PROXY_TYPE_AGENT;
        param->proxy.agent = cno->agent;
    }
    dapl_unlock(&cno->object.lock);
    return dapl_ia_leave(cno->object.ia, DAT_SUCCESS);
}

static void end_wait_and_unlock(struct dapl_cno *cno)
{
    const bool is_last_out = --cno->waiters == 0 && cno->destroyed;
    dapl_unlock(&cno->object.lock);
    if (is_last_out)
        dapl_object_recycle(&cno->object, DAPL_KIND_CNO);
}

static void end_cancelled_wait(void *argument)
{
    struct dapl_cno *cno = argument;
    dapl_lock(&cno->object.lock);
    wake(cno, 1); /* this thread may have used up another waiter's wake-up */
    end_wait_and_unlock(cno);
}

/* False if a signal handler cut it short. */
static bool sleep_unlocked(struct dapl_cno *cno, uint64_t deadline)
{
    const unsigned seen = atomic_load(&cno->futex);
    bool undisturbed;
    dapl_unlock(&cno->object.lock);
    pthread_cleanup_push(end_cancelled_wait, cno);
    undisturbed = dapl_futex_wait_or_cancel(&cno->futex, seen, deadline);
    pthread_cleanup_pop(false);
    dapl_lock(&cno->object.lock);
    return undisturbed;
}

DAT_RETURN dapl_cno_wait(DAT_CNO_HANDLE handle, DAT_TIMEOUT timeout, DAT_EVD_HANDLE *evd)
{
    if (timeout)
        pthread_testcancel();
    struct dapl_cno *cno = dapl_object_lock(handle, DAPL_KIND_CNO);
    if (!cno)
        return DAPL_BAD_HANDLE(CNO);
    if (!evd)
        return dapl_object_unlock(&cno->object, DAPL_BAD_ARGUMENT(3));

    const uint64_t deadline = dapl_deadline(timeout);
    const unsigned desertions = cno->desertions;
    DAT_RETURN status = DAT_SUCCESS;
    bool undisturbed = true;
    cno->waiters++;
    dapl_loop_lend_priority(&cno->object.ia->loop);
    while (!(*evd = take_trigger(cno)) && !cno->destroyed && cno->desertions == desertions) {
        if (!undisturbed || dapl_now() >= deadline) {
            status = undisturbed ? DAT_QUEUE_EMPTY : DAPL_INTERRUPTED;
            break;
        }
        undisturbed = sleep_unlocked(cno, deadline);
    }
    end_wait_and_unlock(cno);
    return status;
}

DAT_RETURN dapl_cno_trigger(DAT_CNO_HANDLE handle, DAT_EVD_HANDLE *evd)
{
    if (!evd && dapl_object_from(handle, DAPL_KIND_CNO))
        return DAPL_BAD_ARGUMENT(2);
    return dapl_cno_wait(handle, 0, evd);
}

void dapl_cno_destroy(struct dapl_object *object)
{
    struct dapl_cno *cno = (struct dapl_cno *)object;
    dapl_object_retire(object);
    dapl_task_cancel(&object->ia->loop, &cno->agent_task);
    dapl_lock(&object->lock);
    if (cno->fd >= 0)
        close(cno->fd);
    cno->destroyed = true;
    const bool has_waiters = cno->waiters > 0;
    wake(cno, INT_MAX);
    dapl_unlock(&object->lock);
    if (!has_waiters)
        dapl_object_recycle(object, DAPL_KIND_CNO);
}

DAT_RETURN dapl_cno_free(DAT_CNO_HANDLE handle)
{
    struct dapl_cno *cno = dapl_object_enter(handle, DAPL_KIND_CNO);
    if (!cno)
        return DAPL_BAD_HANDLE(CNO);
    struct dapl_ia *ia = cno->object.ia;
    dapl_lock(&cno->object.lock);
    const bool in_use = cno->evds || cno->waiters;
    dapl_unlock(&cno->object.lock);
    if (in_use)
        return dapl_ia_leave(ia, DAPL_BAD_STATE(CNO_IN_USE));
    dapl_cno_destroy(&cno->object);
    return dapl_ia_leave(ia, DAT_SUCCESS);
}
