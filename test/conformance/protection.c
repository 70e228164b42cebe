/* A forbidden access fails, breaks the connection on both sides, and touches no memory. */
#include "test/kit/kit.h"

#define SIZE 4096

enum access { SEND, WRITE, READ, ADD };
enum mistake { WRONG_KEY, FREED, PAST_THE_END, BEFORE_THE_START, WRAPS, NO_PRIVILEGE, OTHER_ZONE };

struct fault {
    const char *name;
    enum access access;
    enum mistake mistake;
};

/* The region is the middle third of its memory, so that a stray access has somewhere to land. */
struct victim {
    unsigned char *memory;
    DAT_LMR_TRIPLET local;
    DAT_RMR_TRIPLET remote;
};

static struct victim victim_make(struct node *node, enum mistake mistake, DAT_MEM_PRIV_FLAGS needed,
                                 size_t length)
{
    struct victim victim = {.memory = kit_allocate(3 * SIZE)};
    DAT_PZ_HANDLE pz = node->pz;
    if (mistake == OTHER_ZONE)
        OK(dat_pz_create(node->ia, &pz));
    struct region region = {.bytes = victim.memory + SIZE};
    OK(dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL,
                      (DAT_REGION_DESCRIPTION){.for_va = region.bytes}, SIZE, pz,
                      mistake == NO_PRIVILEGE ? ALL_ACCESS & ~needed : ALL_ACCESS, DAT_VA_TYPE_VA,
                      &region.lmr, &region.lmr_context, &region.rmr_context, NULL, NULL));
    if (mistake == FREED)
        OK(dat_lmr_free(region.lmr));
    if (mistake == WRONG_KEY) {
        region.lmr_context ^= 0x55;
        region.rmr_context ^= 0x55;
    }

    /* An atomic has to stay aligned, or it would fail for that reason. */
    size_t step = length == 8 ? 8 : 1;
    size_t offset = mistake == PAST_THE_END       ? SIZE - length + step
                    : mistake == BEFORE_THE_START ? -step
                    : mistake == WRAPS            ? -(uintptr_t)region.bytes - step
                                                  : 0;
    victim.local = local_part(&region, offset, length);
    victim.remote = remote_part(&region, offset, length);
    return victim;
}

static DAT_RETURN post(const struct end *end, enum access access, DAT_LMR_TRIPLET *near,
                       DAT_RMR_TRIPLET *far)
{
    switch (access) {
    case SEND:
        return dat_ep_post_send(end->ep, 1, near, COOKIE(0), 0);
    case WRITE:
        return dat_ep_post_rdma_write(end->ep, 1, near, COOKIE(0), far, 0);
    case READ:
        return dat_ep_post_rdma_read(end->ep, 1, near, COOKIE(0), far, 0);
    default:
        return dat_ib_post_fetch_and_add(end->ep, 1, near, COOKIE(0), far, 0);
    }
}

static void expect_both_broken(const struct pair *p)
{
    expect_broken(&p->client);
    expect_broken(&p->server);
}

/* On iWARP a write may have completed before it is refused, and a read is told no reason. */
static void expect_access_refused(const struct end *end, enum access access)
{
    if (!is_iwarp(end->node)) {
        expect_completion(end->requests, 0, DAT_DTO_ERR_REMOTE_ACCESS);
        return;
    }
    const DAT_EVENT event = expect_event(end->requests, DAT_DTO_COMPLETION_EVENT);
    EQUAL(DTO(event).user_cookie.as_64, 0);
    CHECK(access == WRITE || DTO(event).status != DAT_DTO_SUCCESS);
}

static const struct fault remote_faults[] = {
    {"write_with_a_wrong_key", WRITE, WRONG_KEY},
    {"write_to_a_freed_region", WRITE, FREED},
    {"write_past_the_end", WRITE, PAST_THE_END},
    {"write_before_the_start", WRITE, BEFORE_THE_START},
    {"write_that_wraps_around", WRITE, WRAPS},
    {"write_without_privilege", WRITE, NO_PRIVILEGE},
    {"write_to_another_zone", WRITE, OTHER_ZONE},
    {"read_with_a_wrong_key", READ, WRONG_KEY},
    {"read_from_a_freed_region", READ, FREED},
    {"read_past_the_end", READ, PAST_THE_END},
    {"read_without_privilege", READ, NO_PRIVILEGE},
    {"read_from_another_zone", READ, OTHER_ZONE},
    {"atomic_with_a_wrong_key", ADD, WRONG_KEY},
    {"atomic_past_the_end", ADD, PAST_THE_END},
    {"atomic_without_privilege", ADD, NO_PRIVILEGE},
};

TEST_EACH(remote, remote_faults)
{
    static const DAT_MEM_PRIV_FLAGS needed[] = {
        [WRITE] = DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
        [READ] = DAT_MEM_PRIV_REMOTE_READ_FLAG,
        [ADD] = (DAT_MEM_PRIV_FLAGS)DAT_IB_MEM_PRIV_REMOTE_ATOMIC};
    if (row->access == ADD)
        require_atomics();
    struct pair p = pair_connected();
    size_t length = row->access == ADD ? 8 : SLOT;
    struct victim victim = victim_make(p.server.node, row->mistake, needed[row->access], length);
    pattern_fill(victim.memory, 3 * SIZE, 1);
    pattern_fill(slot(&p.client, 0), SLOT, 2);
    post_receives(&p.client, 8, 2);
    post_receives(&p.server, 1, 2);

    OK(post(&p.client, row->access, LOCAL(p.client.memory, 0, length), &victim.remote));
    post_sends(&p.client, 1, 2);
    expect_access_refused(&p.client, row->access);
    expect_broken(&p.client);
    /* siw tells its own side only of a write whose key it knows. */
    if (is_siw(p.server.node) && (row->access == READ || row->mistake == WRONG_KEY ||
                                  row->mistake == FREED || row->mistake == WRAPS))
        expect_loss(&p.server);
    else
        expect_end(&p.server, BROKEN);
    if (is_iwarp(p.client.node) && row->access == WRITE)
        expect_settled(p.client.requests, 1, 2);
    else
        expect_flushed(p.client.requests, 1, 2);
    expect_flushed(p.client.receives, 8, 2);
    /* iWARP checks a read when it comes to answer it, and the sends may have landed by then. */
    const int landed = expect_settled(p.server.receives, 1, 2);
    CHECK(landed == 0 || (is_iwarp(p.server.node) && row->access == READ));
    zero_fill(slot(&p.server, 1), (size_t)landed * SLOT);
    expect_pattern(victim.memory, 3 * SIZE, 1);
    expect_pattern(slot(&p.client, 0), SLOT, 2);
    expect_zeros(p.server.memory.bytes, p.server.memory.size);
}

static const struct fault local_faults[] = {
    {"send_with_a_wrong_key", SEND, WRONG_KEY},
    {"send_from_a_freed_region", SEND, FREED},
    {"send_past_the_end", SEND, PAST_THE_END},
    {"send_from_another_zone", SEND, OTHER_ZONE},
    {"write_before_the_start", WRITE, BEFORE_THE_START},
    {"read_into_a_wrong_key", READ, WRONG_KEY},
    {"read_past_the_end", READ, PAST_THE_END},
    {"read_without_privilege", READ, NO_PRIVILEGE},
};

static bool is_refusal(DAT_RETURN result)
{
    DAT_UINT32 type = DAT_GET_TYPE(result);
    if (type == DAT_INVALID_PARAMETER || type == DAT_PROTECTION_VIOLATION ||
        type == DAT_PRIVILEGES_VIOLATION)
        return true;
    OK(result);
    return false;
}

#define WRITABLE (ALL_ACCESS & ~DAT_MEM_PRIV_READ_FLAG)
/* Too long to be sent inline, where the adapter never looks at the key. */
#define LONG 2000

TEST_EACH(local, local_faults)
{
    struct pair p = pair_connected();
    struct victim victim = victim_make(p.client.node, row->mistake, WRITABLE, LONG);
    pattern_fill(victim.memory, 3 * SIZE, 1);
    struct region far = region_make(p.server.node, LONG, ALL_ACCESS);
    if (row->access == SEND)
        OK(dat_ep_post_recv(p.server.ep, 1, LOCAL(far, 0, LONG), COOKIE(0), 0));

    if (is_refusal(post(&p.client, row->access, &victim.local, REMOTE(far, 0, LONG)))) {
        pass_message(&p.server, &p.client, 1);
        expect_empty(p.client.requests);
    } else {
        DAT_DTO_COMPLETION_STATUS status = DTO(next_event(p.client.requests)).status;
        if (!(is_soft_roce(p.client.node) && status == DAT_DTO_ERR_FLUSHED) &&
            !(is_siw(p.client.node) && status == DAT_DTO_ERR_LOCAL_EP))
            EQUAL(status, DAT_DTO_ERR_LOCAL_PROTECTION);
        expect_broken(&p.client);
        expect_loss(&p.server);
    }
    expect_pattern(victim.memory, 3 * SIZE, 1);
    expect_zeros(far.bytes, LONG);
}

static const struct fault receive_faults[] = {
    {"with_a_wrong_key", SEND, WRONG_KEY},
    {"past_the_end", SEND, PAST_THE_END},
    {"without_privilege", SEND, NO_PRIVILEGE},
    {"in_another_zone", SEND, OTHER_ZONE},
};

static void expect_receive_fails(const struct pair *p, DAT_DTO_COMPLETION_STATUS status)
{
    post_receives(&p->server, 1, 2);
    post_sends(&p->client, 0, 2);
    CHECK(expect_settled(p->client.requests, 0, 2) == 0 || is_iwarp(p->client.node));
    DAT_DTO_COMPLETION_STATUS got = DTO(next_event(p->server.receives)).status;
    if (!(is_soft_roce(p->server.node) && got == DAT_DTO_ERR_LOCAL_LENGTH) &&
        !(is_siw(p->server.node) && got == DAT_DTO_ERR_TRANSPORT))
        EQUAL(got, status);
    expect_broken(&p->client);
    expect_end(&p->server, BROKEN);
    expect_flushed(p->server.receives, 1, 2);
}

TEST_EACH(receive, receive_faults)
{
    struct pair p = pair_connected();
    struct victim victim = victim_make(p.server.node, row->mistake, WRITABLE, SLOT);
    if (is_refusal(dat_ep_post_recv(p.server.ep, 1, &victim.local, COOKIE(0), 0)))
        expect_working(&p.client, &p.server);
    else
        expect_receive_fails(&p, DAT_DTO_ERR_LOCAL_PROTECTION);
    expect_zeros(victim.memory, 3 * SIZE);
}

TEST(receive_whose_region_was_freed_after_the_post)
{
    struct pair p = pair_connected();
    struct region gone = region_make(p.server.node, SLOT, LOCAL_ACCESS);
    OK(dat_ep_post_recv(p.server.ep, 1, LOCAL(gone, 0, SLOT), COOKIE(0), 0));
    OK(dat_lmr_free(gone.lmr));
    expect_receive_fails(&p, DAT_DTO_ERR_LOCAL_PROTECTION);
    expect_zeros(gone.bytes, SLOT);
}

TEST(message_longer_than_its_receive)
{
    struct pair p = pair_connected();
    OK(dat_ep_post_recv(p.server.ep, 1, LOCAL(p.server.memory, 0, SLOT - 1), COOKIE(0), 0));
    expect_receive_fails(&p, DAT_DTO_ERR_LOCAL_LENGTH);
    expect_zeros(slot(&p.server, 1) - 1, SLOT);
}

TEST(long_write_that_ends_out_of_bounds_is_refused)
{
    const size_t size = 200000;
    struct pair p = pair_connected();
    struct region source = region_make(p.client.node, size + 1, LOCAL_ACCESS);
    struct region target = region_make(p.server.node, size, ALL_ACCESS);
    pattern_fill(source.bytes, size + 1, 1);
    OK(post(&p.client, WRITE, LOCAL(source, 0, size + 1), REMOTE(target, 0, size + 1)));
    expect_access_refused(&p.client, WRITE);
    expect_both_broken(&p);
    /* iWARP checks each packet on its own, so all but the last have landed. */
    const size_t intact = is_iwarp(p.server.node) ? 1 : size;
    expect_zeros(target.bytes + size - intact, intact);
}

TEST(key_that_worked_stops_working_when_its_region_is_freed)
{
    struct pair p = pair_connected(), bystanders = pair_connected();
    struct region target = region_make(p.server.node, SLOT, ALL_ACCESS);
    OK(post(&p.client, WRITE, LOCAL(p.client.memory, 0, SLOT), REMOTE(target, 0, SLOT)));
    expect_done(p.client.requests, 0, DAT_DTO_RDMA_WRITE, SLOT);
    await_arrival(&p.client);
    OK(dat_lmr_free(target.lmr));

    pattern_fill(slot(&p.client, 0), SLOT, 1);
    OK(post(&p.client, WRITE, LOCAL(p.client.memory, 0, SLOT), REMOTE(target, 0, SLOT)));
    expect_access_refused(&p.client, WRITE);
    expect_both_broken(&p);
    expect_zeros(target.bytes, SLOT);
    expect_working(&bystanders.client, &bystanders.server);

    OK(dat_ep_reset(p.client.ep));
    OK(dat_ep_reset(p.server.ep));
    join(&p.client, &p.server);
    expect_working(&p.client, &p.server);
}

TEST(fault_that_meets_a_close_gives_one_event_each)
{
    struct pair p = pair_make();
    struct victim victim = victim_make(p.server.node, FREED, 0, SLOT);
    for (int round = 0; round < 8; round++) {
        join(&p.client, &p.server);
        OK(post(&p.client, WRITE, LOCAL(p.client.memory, 0, SLOT), &victim.remote));
        if (round >= 4)
            expect_quiet(p.client.receives);
        OK(dat_ep_disconnect((round & 1 ? &p.client : &p.server)->ep,
                             round & 2 ? ABRUPT : GRACEFUL));
        CHECK(expect_settled(p.client.requests, 0, 1) == 0 || is_iwarp(p.client.node));
        expect_loss(&p.client);
        expect_loss(&p.server);
        OK(dat_ep_reset(p.client.ep));
        OK(dat_ep_reset(p.server.ep));
    }
    expect_quiet(p.client.connection);
    expect_empty(p.server.connection);
}
