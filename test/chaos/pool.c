/* A lane's SRQ and its buffers, which the lane supplies again as they complete. */
#include "test/chaos/chaos.h"

/* Few enough to run dry, except where a send that finds no buffer ends its connection. */
enum { FEW_BUFFERS = 8 };

void pool_supply(const struct pool *pool, int buffer)
{
    OK(dat_srq_post_recv(pool->srq, 1, LOCAL(pool->memory, (size_t)buffer * LARGEST, LARGEST),
                         COOKIE(IS_FROM_POOL | buffer)));
}

struct pool pool_make(struct node *node, int most_messages)
{
    if (!node->provider.srq_supported)
        return (struct pool){0};
    struct pool pool = {.buffers = is_iwarp(node) ? most_messages : FEW_BUFFERS};
    pool.srq = srq_make(node, pool.buffers);
    pool.memory = region_make(node, (size_t)pool.buffers * LARGEST, LOCAL_ACCESS);
    for (int i = 0; i < pool.buffers; i++)
        pool_supply(&pool, i);
    return pool;
}

void pool_expect_full(const struct pool *pool)
{
    if (!pool->srq)
        return;
    DAT_SRQ_PARAM parameters;
    OK(dat_srq_query(pool->srq, DAT_SRQ_FIELD_ALL, &parameters));
    EQUAL(parameters.available_dto_count, pool->buffers);
    EQUAL(parameters.outstanding_dto_count, pool->buffers);
}
