/* Every call refuses a handle that is null, of another kind, or freed. */
#include "test/kit/kit.h"

#define KINDS (DAT_HANDLE_TYPE_CSP + 1)
#define INVALID(call) FAILS(DAT_INVALID_HANDLE, call)

/* One live object of each kind that the device has, and arguments that are good apart from `h`. */
static struct {
    DAT_HANDLE of[KINDS];
    struct end end;
    DAT_EVD_HANDLE evd;
    struct sockaddr_in6 address;
    DAT_COMM comm;
} live;
#define LIVE(kind) live.of[DAT_HANDLE_TYPE_##kind]
#define ADDRESS ((DAT_IA_ADDRESS_PTR)&live.address)
#define NEAR LOCAL(live.end.memory, 0, 8)
#define FAR REMOTE(live.end.memory, 0, 8)

static void make_one_of_each(void)
{
    struct node *node = server_node();
    struct listener *listener = listener_of(node);
    struct end client = end_make(client_node()), reserved = end_make(node);
    start_connect(&client, listener);

    memset(&live, 0, sizeof live);
    live.end = end_make(node);
    live.evd = listener->evd;
    LIVE(IA) = node->ia;
    LIVE(CR) = next_request(listener);
    LIVE(EP) = live.end.ep;
    LIVE(EVD) = evd_make(node, 1, DAT_EVD_DEFAULT_FLAG & ~DAT_EVD_ASYNC_FLAG);
    LIVE(LMR) = live.end.memory.lmr;
    LIVE(PSP) = listener->psp;
    OK(dat_pz_create(node->ia, &LIVE(PZ)));
    OK(dat_cno_create(node->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &LIVE(CNO)));
    OK(dat_rsp_create(node->ia, unused_qualifier(node), reserved.ep, live.evd, &LIVE(RSP)));
    if (node->attr.max_rmrs > 0)
        OK(dat_rmr_create(node->pz, &LIVE(RMR)));
    if (node->provider.srq_supported)
        LIVE(SRQ) = srq_make(node, 4);
    live.address = node->address;
    live.address.sin6_port = htons(unused_qualifier(node));
    live.comm = (DAT_COMM){live.address.sin6_family, SOCK_STREAM, 0};
    OK(dat_csp_create(node->ia, &live.comm, ADDRESS, live.evd, &LIVE(CSP)));
}

static void as_ia(DAT_HANDLE h)
{
    DAT_HANDLE made;
    DAT_FD fd;
    DAT_PZ_HANDLE pz = live.end.node->pz;
    INVALID(dat_ia_query(h, &made, 0, NULL, 0, NULL));
    INVALID(dat_ia_close(h, ABRUPT));
    INVALID(dat_pz_create(h, &made));
    INVALID(dat_evd_create(h, 1, NULL, DAT_EVD_DTO_FLAG, &made));
    INVALID(dat_cno_create(h, DAT_OS_WAIT_PROXY_AGENT_NULL, &made));
    INVALID(dat_cno_fd_create(h, &fd, &made));
    INVALID(dat_ep_create(h, pz, NULL, NULL, NULL, NULL, &made));
    INVALID(dat_ep_create_with_srq(h, pz, LIVE(EVD), NULL, NULL, LIVE(SRQ), NULL, &made));
    INVALID(dat_srq_create(h, pz, &(DAT_SRQ_ATTR){1, 1, 0}, &made));
    INVALID(dat_lmr_create(h, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = &live}, 8,
                           pz, LOCAL_ACCESS, DAT_VA_TYPE_VA, &made, NULL, NULL, NULL, NULL));
    INVALID(dat_lmr_sync_rdma_read(h, NEAR, 1));
    INVALID(dat_lmr_sync_rdma_write(h, NEAR, 1));
    INVALID(dat_psp_create(h, 1, live.evd, 0, &made));
    INVALID(dat_psp_create_any(h, &(DAT_CONN_QUAL){0}, live.evd, 0, &made));
    INVALID(dat_rsp_create(h, 1, LIVE(EP), live.evd, &made));
    INVALID(dat_csp_create(h, &live.comm, ADDRESS, live.evd, &made));
}

static void as_ep(DAT_HANDLE h)
{
    DAT_EP_PARAM parameters = {.ep_attr = usual_attributes()};
    DAT_COUNT count;
    DAT_HANDLE made;
    INVALID(dat_ep_query(h, DAT_EP_FIELD_ALL, &parameters));
    INVALID(dat_ep_modify(h, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &parameters));
    INVALID(dat_ep_get_status(h, &parameters.ep_state, NULL, NULL));
    INVALID(dat_ep_connect(h, ADDRESS, 1, options.limit, 0, NULL, 0, 0));
    INVALID(dat_ep_dup_connect(h, LIVE(EP), options.limit, 0, NULL, 0));
    INVALID(dat_ep_common_connect(h, ADDRESS, options.limit, 0, NULL));
    INVALID(dat_ep_disconnect(h, ABRUPT));
    INVALID(dat_ep_reset(h));
    INVALID(dat_ep_free(h));
    INVALID(dat_ep_post_recv(h, 1, NEAR, COOKIE(0), 0));
    INVALID(dat_ep_post_send(h, 1, NEAR, COOKIE(0), 0));
    INVALID(dat_ep_post_send_with_invalidate(h, 1, NEAR, COOKIE(0), 0, DAT_FALSE, 0));
    INVALID(dat_ep_post_rdma_write(h, 1, NEAR, COOKIE(0), FAR, 0));
    INVALID(dat_ep_post_rdma_read(h, 1, NEAR, COOKIE(0), FAR, 0));
    INVALID(dat_ep_post_rdma_read_to_rmr(h, FAR, COOKIE(0), FAR, 0));
    INVALID(dat_ep_recv_query(h, &count, &count));
    INVALID(dat_ep_set_watermark(h, 1, 2));
    INVALID(dat_ib_post_rdma_write_immed(h, 1, NEAR, COOKIE(0), FAR, 0, 0));
    INVALID(dat_ib_post_fetch_and_add(h, 1, NEAR, COOKIE(0), FAR, 0));
    INVALID(dat_ib_post_cmp_and_swap(h, 1, 2, NEAR, COOKIE(0), FAR, 0));
    INVALID(dat_ib_post_send_ud(h, 1, NEAR, &(DAT_IB_ADDR_HANDLE){0}, COOKIE(0), 0));
    INVALID(dat_ib_ud_ah_free(h, &(DAT_IB_ADDR_HANDLE){0}));
    INVALID(dat_ib_ud_cm_free(h, COOKIE(0)));
    INVALID(dat_cr_accept(LIVE(CR), h, 0, NULL));
    INVALID(dat_rsp_create(LIVE(IA), 1, h, live.evd, &made));
}

static void as_evd(DAT_HANDLE h)
{
    DAT_EVENT event = {.event_number = DAT_SOFTWARE_EVENT};
    DAT_HANDLE made;
    DAT_PZ_HANDLE pz = live.end.node->pz;
    INVALID(dat_evd_query(h, DAT_EVD_FIELD_ALL, &(DAT_EVD_PARAM){0}));
    INVALID(dat_evd_dequeue(h, &event));
    INVALID(dat_evd_wait(h, 0, 1, &event, &(DAT_COUNT){0}));
    INVALID(dat_evd_post_se(h, &event));
    INVALID(dat_evd_resize(h, 8));
    INVALID(dat_evd_enable(h));
    INVALID(dat_evd_disable(h));
    INVALID(dat_evd_set_unwaitable(h));
    INVALID(dat_evd_clear_unwaitable(h));
    INVALID(dat_evd_modify_cno(h, NULL));
    INVALID(dat_evd_free(h));
    INVALID(dat_psp_create(LIVE(IA), 1, h, 0, &made));
    if (!h)
        return;
    INVALID(dat_ep_create(LIVE(IA), pz, h, NULL, NULL, NULL, &made));
    INVALID(dat_ep_create(LIVE(IA), pz, NULL, h, NULL, NULL, &made));
    INVALID(dat_ep_create(LIVE(IA), pz, NULL, NULL, h, NULL, &made));
}

static void as_cno(DAT_HANDLE h)
{
    DAT_HANDLE made;
    INVALID(dat_cno_query(h, DAT_CNO_FIELD_ALL, &(DAT_CNO_PARAM){0}));
    INVALID(dat_cno_modify_agent(h, DAT_OS_WAIT_PROXY_AGENT_NULL));
    INVALID(dat_cno_wait(h, 0, &made));
    INVALID(dat_cno_trigger(h, &made));
    INVALID(dat_cno_free(h));
    if (!h)
        return;
    INVALID(dat_evd_create(LIVE(IA), 1, h, DAT_EVD_DTO_FLAG, &made));
    INVALID(dat_evd_modify_cno(LIVE(EVD), h));
}

static void as_cr(DAT_HANDLE h)
{
    INVALID(dat_cr_query(h, DAT_CR_FIELD_ALL, &(DAT_CR_PARAM){0}));
    INVALID(dat_cr_accept(h, LIVE(EP), 0, NULL));
    INVALID(dat_cr_reject(h, 0, NULL));
    INVALID(dat_cr_handoff(h, 1));
}

static void as_pz(DAT_HANDLE h)
{
    DAT_HANDLE made;
    INVALID(dat_pz_query(h, DAT_PZ_FIELD_ALL, &(DAT_PZ_PARAM){0}));
    INVALID(dat_pz_free(h));
    INVALID(dat_rmr_create(h, &made));
    INVALID(dat_rmr_create_for_ep(h, &made));
    INVALID(dat_srq_create(LIVE(IA), h, &(DAT_SRQ_ATTR){1, 1, 0}, &made));
    INVALID(dat_lmr_create(LIVE(IA), DAT_MEM_TYPE_VIRTUAL,
                           (DAT_REGION_DESCRIPTION){.for_va = &live}, 8, h, LOCAL_ACCESS,
                           DAT_VA_TYPE_VA, &made, NULL, NULL, NULL, NULL));
    if (h)
        INVALID(dat_ep_create(LIVE(IA), h, NULL, NULL, NULL, NULL, &made));
}

static void as_lmr(DAT_HANDLE h)
{
    DAT_HANDLE made;
    INVALID(dat_lmr_query(h, DAT_LMR_FIELD_ALL, &(DAT_LMR_PARAM){0}));
    INVALID(dat_lmr_free(h));
    INVALID(dat_lmr_create(LIVE(IA), DAT_MEM_TYPE_LMR,
                           (DAT_REGION_DESCRIPTION){.for_lmr_handle = h}, 8, LIVE(PZ), LOCAL_ACCESS,
                           DAT_VA_TYPE_VA, &made, NULL, NULL, NULL, NULL));
}

static void as_rmr(DAT_HANDLE h)
{
    INVALID(dat_rmr_query(h, DAT_RMR_FIELD_ALL, &(DAT_RMR_PARAM){0}));
    INVALID(dat_rmr_bind(h, LIVE(LMR), NEAR, DAT_MEM_PRIV_REMOTE_READ_FLAG, DAT_VA_TYPE_VA,
                         LIVE(EP), COOKIE(0), 0, &(DAT_RMR_CONTEXT){0}));
    INVALID(dat_rmr_free(h));
}

static void as_srq(DAT_HANDLE h)
{
    DAT_HANDLE made;
    INVALID(dat_srq_query(h, DAT_SRQ_FIELD_ALL, &(DAT_SRQ_PARAM){0}));
    INVALID(dat_srq_post_recv(h, 1, NEAR, COOKIE(0)));
    INVALID(dat_srq_resize(h, 8));
    INVALID(dat_srq_set_lw(h, 1));
    INVALID(dat_srq_free(h));
    INVALID(
        dat_ep_create_with_srq(LIVE(IA), live.end.node->pz, LIVE(EVD), NULL, NULL, h, NULL, &made));
}

static void as_psp(DAT_HANDLE h)
{
    INVALID(dat_psp_query(h, DAT_PSP_FIELD_ALL, &(DAT_PSP_PARAM){0}));
    INVALID(dat_psp_free(h));
}

static void as_rsp(DAT_HANDLE h)
{
    INVALID(dat_rsp_query(h, DAT_RSP_FIELD_ALL, &(DAT_RSP_PARAM){0}));
    INVALID(dat_rsp_free(h));
}

static void as_csp(DAT_HANDLE h)
{
    INVALID(dat_csp_query(h, DAT_CSP_FIELD_ALL, &(DAT_CSP_PARAM){0}));
    INVALID(dat_csp_free(h));
}

static DAT_RETURN reject(DAT_HANDLE request)
{
    return dat_cr_reject(request, 0, NULL);
}

static const struct kind {
    const char *name;
    DAT_HANDLE_TYPE type;
    void (*expect_refused)(DAT_HANDLE h);
    DAT_RETURN (*release)(DAT_HANDLE h);
} kinds[] = {
    {"cr", DAT_HANDLE_TYPE_CR, as_cr, reject},
    {"ep", DAT_HANDLE_TYPE_EP, as_ep, dat_ep_free},
    {"evd", DAT_HANDLE_TYPE_EVD, as_evd, dat_evd_free},
    {"lmr", DAT_HANDLE_TYPE_LMR, as_lmr, dat_lmr_free},
    {"psp", DAT_HANDLE_TYPE_PSP, as_psp, dat_psp_free},
    {"pz", DAT_HANDLE_TYPE_PZ, as_pz, dat_pz_free},
    {"rmr", DAT_HANDLE_TYPE_RMR, as_rmr, dat_rmr_free},
    {"rsp", DAT_HANDLE_TYPE_RSP, as_rsp, dat_rsp_free},
    {"cno", DAT_HANDLE_TYPE_CNO, as_cno, dat_cno_free},
    {"srq", DAT_HANDLE_TYPE_SRQ, as_srq, dat_srq_free},
    {"csp", DAT_HANDLE_TYPE_CSP, as_csp, dat_csp_free},
    {"ia", DAT_HANDLE_TYPE_IA, as_ia, NULL},
};

static void expect_dead(DAT_HANDLE h)
{
    INVALID(dat_get_handle_type(h, &(DAT_HANDLE_TYPE){0}));
    INVALID(dat_set_consumer_context(h, COOKIE(1)));
    INVALID(dat_get_consumer_context(h, &(DAT_CONTEXT){0}));
}

TEST_EACH(null_foreign_and_freed_are_refused_as, kinds)
{
    make_one_of_each();
    row->expect_refused(DAT_HANDLE_NULL);
    for (int other = 0; other < KINDS; other++)
        if (other != (int)row->type)
            row->expect_refused(live.of[other]);

    DAT_HANDLE freed = live.of[row->type];
    if (!row->release) {
        freed = client_node()->ia;
        node_close(client_node(), ABRUPT);
    } else if (freed) {
        OK(row->release(freed));
    }
    row->expect_refused(freed);
    expect_dead(freed);
}

TEST(objects_die_with_their_ia)
{
    make_one_of_each();
    node_close(server_node(), ABRUPT);
    for (int i = 0; i < COUNT(kinds); i++) {
        expect_dead(live.of[kinds[i].type]);
        if (kinds[i].release)
            INVALID(kinds[i].release(live.of[kinds[i].type]));
    }
}

TEST(freed_handle_is_not_at_once_handed_out_again)
{
    struct node *node = client_node();
    DAT_EVD_HANDLE freed = evd_make(node, 1, DAT_EVD_SOFTWARE_FLAG);
    OK(dat_evd_free(freed));
    for (int i = 0; i < 4; i++)
        evd_make(node, 1, DAT_EVD_SOFTWARE_FLAG);
    INVALID(dat_evd_free(freed));
}

TEST(each_object_tells_its_type_and_keeps_a_context)
{
    make_one_of_each();
    DAT_CONTEXT context;
    DAT_HANDLE_TYPE type;
    for (int kind = 0; kind < KINDS; kind++) {
        if (!live.of[kind])
            continue;
        OK(dat_get_handle_type(live.of[kind], &type));
        EQUAL(type, kind);
        OK(dat_get_consumer_context(live.of[kind], &context));
        EQUAL(context.as_64, 0);
        OK(dat_set_consumer_context(live.of[kind], COOKIE(~(uint64_t)kind)));
        FAILS(DAT_INVALID_PARAMETER, dat_get_handle_type(live.of[kind], NULL));
        FAILS(DAT_INVALID_PARAMETER, dat_get_consumer_context(live.of[kind], NULL));
    }
    for (int kind = 0; kind < KINDS; kind++) {
        if (!live.of[kind])
            continue;
        OK(dat_get_consumer_context(live.of[kind], &context));
        EQUAL(context.as_64, ~(uint64_t)kind);
    }
}
