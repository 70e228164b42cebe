#include "openib_ucm/resolver.h"

#include <string.h>

#include "dapl/util/inject.h"

struct resolution {
    struct dapl_list link;  /* on no list while its handle is being made */
    struct dapl_conn *conn; /* NULL if it was forgotten meanwhile */
    struct ibv_ah_attr path;
    uint32_t remote_qpn;
    int size;
    uint8_t data[];
};

static const struct dapl_cm_report failure = {.what = DAPL_CM_BROKEN, .why = "no address handle"};

static void conclude(struct ucm_resolver *resolver, const struct resolution *resolution,
                     struct dapl_ah *ah)
{
    const struct dapl_cm_report success = {.what = DAPL_CM_ESTABLISHED,
                                           .data = {resolution->data, resolution->size},
                                           .ah = ah,
                                           .remote_qpn = resolution->remote_qpn};
    dapl_map_remove(&resolver->by_conn, (uintptr_t)resolution->conn);
    dapl_conn_report(resolution->conn, ah ? &success : &failure);
}

static void resolve_oldest(struct dapl_task *task)
{
    struct ucm_resolver *resolver = dapl_container_of(task, struct ucm_resolver, task);
    struct dapl_list *link = dapl_list_shift(&resolver->queue);
    if (!link)
        return;
    struct resolution *resolution = dapl_container_of(link, struct resolution, link);
    struct dapl_pd *pd = resolution->conn->ep->pd;
    pd->holders++;
    dapl_ia_begin_slow_call(resolver->ia);
    dapl_assert_no_lock();
    struct dapl_ah *ah = dapl_verbs_ah_create(pd, &resolution->path);
    dapl_ia_end_slow_call(resolver->ia);

    if (resolution->conn)
        conclude(resolver, resolution, ah);
    else if (ah)
        dapl_tp_ah_free(ah);
    dapl_tp_pd_destroy(pd);
    free(resolution);
    if (!dapl_list_is_empty(&resolver->queue))
        dapl_task_defer(&resolver->ia->loop, task);
}

void ucm_resolver_open(struct ucm_resolver *resolver, struct dapl_ia *ia)
{
    *resolver = (struct ucm_resolver){.ia = ia, .task.run = resolve_oldest};
    dapl_list_init(&resolver->queue);
}

void ucm_resolver_close(struct ucm_resolver *resolver)
{
    dapl_task_cancel(&resolver->ia->loop, &resolver->task);
    dapl_map_clear(&resolver->by_conn);
}

void ucm_resolver_add(struct ucm_resolver *resolver, struct dapl_conn *conn,
                      struct ibv_ah_attr path, uint32_t remote_qpn, struct dapl_private_data data)
{
    struct resolution *resolution = dapl_calloc(1, sizeof(*resolution) + (size_t)data.size);
    if (!resolution || !dapl_map_put(&resolver->by_conn, (uintptr_t)conn, resolution)) {
        free(resolution);
        dapl_conn_report(conn, &failure);
        return;
    }
    *resolution = (struct resolution){
        .conn = conn, .path = path, .remote_qpn = remote_qpn, .size = data.size};
    if (data.size)
        memcpy(resolution->data, data.bytes, (size_t)data.size);
    dapl_list_append(&resolver->queue, &resolution->link);
    dapl_task_defer(&resolver->ia->loop, &resolver->task);
}

void ucm_resolver_forget(struct ucm_resolver *resolver, struct dapl_conn *conn)
{
    dapl_assert_ia_locked(resolver->ia);
    struct resolution *resolution = dapl_map_get(&resolver->by_conn, (uintptr_t)conn);
    if (!resolution)
        return;
    dapl_map_remove(&resolver->by_conn, (uintptr_t)conn);
    resolution->conn = NULL;
    if (dapl_list_is_linked(&resolution->link)) {
        dapl_list_remove(&resolution->link);
        free(resolution);
    }
}
