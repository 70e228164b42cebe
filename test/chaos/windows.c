/* A slot's RMRs. One that a connection has bound is what the next connection's peer is given. */
#include "test/chaos/chaos.h"

#define REMOTE_ACCESS (DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG)

struct windows windows_make(const struct node *node)
{
    struct windows windows = {0};
    if (!ledger->has_windows)
        return windows;
    OK(dat_rmr_create(node->pz, &windows.offered));
    OK(dat_rmr_create(node->pz, &windows.spare));
    OK(dat_rmr_create_for_ep(node->pz, &windows.endpoints));
    return windows;
}

DAT_RETURN windows_bind(struct windows *windows, enum operation operation,
                        const struct region *memory, DAT_EP_HANDLE ep, DAT_RMR_COOKIE cookie,
                        DAT_COMPLETION_FLAGS flags)
{
    DAT_RMR_CONTEXT context;
    return dat_rmr_bind(operation == BIND_FOR_ZONE ? windows->spare : windows->endpoints,
                        memory->lmr, LOCAL(*memory, 0, memory->size), REMOTE_ACCESS, DAT_VA_TYPE_VA,
                        ep, cookie, flags, &context);
}

static DAT_RMR_CONTEXT context_of(DAT_RMR_HANDLE rmr)
{
    DAT_RMR_PARAM parameters;
    OK(dat_rmr_query(rmr, DAT_RMR_FIELD_ALL, &parameters));
    return parameters.lmr_triplet.segment_length ? parameters.rmr_context : 0;
}

void windows_after_connection(struct windows *windows, const struct script *script,
                              const struct account *account)
{
    if (!windows->spare)
        return;
    EQUAL(context_of(windows->endpoints), 0);
    int last = account->posted - 1;
    while (last >= 0 && script->steps[last].operation != BIND_FOR_ZONE)
        last--;
    if (last < 0)
        return;
    const DAT_RMR_CONTEXT context = context_of(windows->spare);
    EQUAL(context != 0, last < account->succeeded);
    if (context)
        *windows = (struct windows){windows->spare, windows->offered, windows->endpoints, context};
}
