/* Objects that meet another provider, a fork, an agent, a refusal or a consumer that lags. */
#include "test/kit/process.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "dapl/util/compiler.h"

#define REMOTE_ACCESS (DAT_MEM_PRIV_REMOTE_READ_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG)

static void expect_strangers(struct node *own, char *own_name, struct node *other)
{
    DAT_EVD_HANDLE async = other->async;
    DAT_HANDLE made;
    FAILS(DAT_INVALID_HANDLE, dat_ia_open(own_name, 8, &async, &made));

    const struct end mine = end_make(own), theirs = end_make(other);
    FAILS(DAT_INVALID_HANDLE, dat_ep_dup_connect(mine.ep, theirs.ep, 1000, 0, NULL, 0));
    FAILS(DAT_INVALID_HANDLE, dat_ep_create(own->ia, other->pz, NULL, NULL, NULL, NULL, &made));
    FAILS(DAT_INVALID_HANDLE,
          dat_ep_create(own->ia, own->pz, theirs.receives, NULL, NULL, NULL, &made));
    FAILS(DAT_INVALID_HANDLE,
          dat_rsp_create(own->ia, unused_qualifier(own), theirs.ep, listener_of(own)->evd, &made));
    FAILS(DAT_INVALID_HANDLE,
          dat_lmr_create(own->ia, DAT_MEM_TYPE_LMR,
                         (DAT_REGION_DESCRIPTION){.for_lmr_handle = theirs.memory.lmr}, 0, own->pz,
                         LOCAL_ACCESS, DAT_VA_TYPE_VA, &made, NULL, NULL, NULL, NULL));
    DAT_CNO_HANDLE cno;
    OK(dat_cno_create(other->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
    FAILS(DAT_INVALID_HANDLE, dat_evd_modify_cno(mine.receives, cno));
}

TEST(another_providers_handles_are_refused)
{
    if (strcmp(node_attribute(client_node(), "DAT_IB_PROVIDER_NAME"), "SOFT") == 0)
        test_skip("it takes two providers, and soft is the second when a verbs one is tested");
    struct node *soft = node_open("soft");
    expect_strangers(client_node(), options.ia, soft);
    expect_strangers(soft, "soft", client_node());
}

static void use_an_ia(char *name)
{
    DAT_EVD_HANDLE async = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia;
    DAT_PZ_HANDLE pz;
    OK(dat_ia_open(name, 8, &async, &ia));
    OK(dat_pz_create(ia, &pz));
    OK(dat_ia_close(ia, ABRUPT));
}

static void fork_children(void)
{
    const double give_up = seconds_now() + 1;
    for (int i = 0; i < 5 || (i < 200 && seconds_now() < give_up); i++) {
        const pid_t child = test_fork();
        if (child == 0) {
            signal(SIGALRM, SIG_DFL);
            alarm(options.limit / 1000000);
            use_an_ia(options.ia);
            use_an_ia("soft");
            _exit(EXIT_SUCCESS);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child);
        EQUAL(status, 0);
    }
}

static void fork_or_churn(void *shared, int index)
{
    atomic_bool *done = shared;
    for (DAT_PZ_HANDLE pz; index == 1 && !*done; OK(dat_pz_free(pz)))
        OK(dat_pz_create(client_node()->ia, &pz));
    while (index == 2 && !*done)
        use_an_ia("soft");
    if (index == 0)
        fork_children();
    *done = true;
}

TEST(child_can_open_an_ia_whatever_other_threads_were_doing)
{
#if defined(__SANITIZE_ADDRESS__) || DAPL_THREAD_SANITIZER
    test_skip("the sanitizer's own locks do not survive such a fork");
#endif
    client_node();
    in_parallel(3, fork_or_churn, kit_allocate(sizeof(atomic_bool)));
}

struct handover {
    DAT_EVD_HANDLE evd;
    struct waiter *waiter;
    atomic_int outcome; /* 1 if the waiter woke while the agent ran, or else -1 */
};

static void wake_and_wait(void *data, DAT_EVD_HANDLE evd)
{
    (void)evd;
    struct handover *handover = data;
    post_software_event(handover->evd, 1);
    const double give_up = seconds_now() + 0.5e-6 * options.limit;
    while (!handover->waiter->done && seconds_now() < give_up)
        pause_briefly();
    handover->outcome = handover->waiter->done ? 1 : -1;
}

TEST(thread_that_an_agent_wakes_runs_before_the_agent_returns)
{
    struct node *node = client_node();
    struct handover *handover = kit_allocate(sizeof *handover);
    handover->evd = evd_make(node, 4, DAT_EVD_SOFTWARE_FLAG);
    handover->waiter = wait_on_evd(handover->evd, 1);
    DAT_CNO_HANDLE cno;
    DAT_EVD_HANDLE trigger;
    OK(dat_cno_create(node->ia, ((DAT_OS_WAIT_PROXY_AGENT){handover, wake_and_wait}), &cno));
    OK(dat_evd_create(node->ia, 4, cno, DAT_EVD_SOFTWARE_FLAG, &trigger));
    OK(post_software_event(trigger, 0));
    AWAIT(handover->outcome);
    OK(waiter_result(handover->waiter));
    EQUAL(handover->outcome, 1);
}

static const struct scope {
    const char *name;
    DAT_RETURN (*create)(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr);
} scopes[] = {{"zone_scope", dat_rmr_create}, {"endpoint_scope", dat_rmr_create_for_ep}};

struct window {
    struct pair pair;
    DAT_RMR_HANDLE rmr;
    struct region region;
};

static DAT_RETURN try_bind(struct window *w, const struct end *through, DAT_RMR_CONTEXT *context)
{
    return dat_rmr_bind(w->rmr, w->region.lmr, LOCAL(w->region, 0, SLOT), REMOTE_ACCESS,
                        DAT_VA_TYPE_VA, through->ep, COOKIE(7), 0, context);
}

static struct window bound_window(const struct scope *scope)
{
    struct window w = {.region = region_make(server_node(), SLOT, LOCAL_ACCESS)};
    if (DAT_GET_TYPE(scope->create(server_node()->pz, &w.rmr)) == DAT_MODEL_NOT_SUPPORTED)
        test_skip("the device has no memory windows of this scope");
    w.pair = pair_connected();
    OK(try_bind(&w, &w.pair.server, &w.region.rmr_context));
    EQUAL(BIND(next_event(w.pair.server.requests)).status, DAT_DTO_SUCCESS);
    return w;
}

static DAT_DTO_COMPLETION_STATUS read_through(const struct window *w)
{
    const struct end *client = &w->pair.client;
    OK(dat_ep_post_rdma_read(client->ep, 1, LOCAL(client->memory, 0, SLOT), COOKIE(0),
                             REMOTE(w->region, 0, SLOT), 0));
    return DTO(next_event(client->requests)).status;
}

TEST_EACH(bind_that_a_full_queue_refuses_leaves_the_old_key, scopes)
{
    struct window w = bound_window(row);
    DAT_EP_ATTR attr = usual_attributes();
    attr.max_request_dtos = 0;
    const struct end full = end_planned(server_node(), (struct end_plan){.attr = &attr});
    const struct end other = end_make(client_node());
    join(&other, &full);
    FAILS(DAT_INSUFFICIENT_RESOURCES, try_bind(&w, &full, &(DAT_RMR_CONTEXT){0}));
    EQUAL(read_through(&w), DAT_DTO_SUCCESS);
}

TEST_EACH(bind_that_is_flushed_at_once_leaves_no_key, scopes)
{
    struct window w = bound_window(row);
    const struct pair ended = pair_connected();
    OK(dat_ep_disconnect(ended.server.ep, ABRUPT));
    expect_end(&ended.server, DISCONNECTED);
    OK(try_bind(&w, &ended.server, &(DAT_RMR_CONTEXT){0}));
    EQUAL(BIND(next_event(ended.server.requests)).status, DAT_RMR_BIND_FAILURE);
    CHECK(read_through(&w) != DAT_DTO_SUCCESS);
    OK(dat_lmr_free(w.region.lmr));
}

static DAT_RETURN try_supply(DAT_SRQ_HANDLE srq, const struct end *end, int number)
{
    return dat_srq_post_recv(srq, 1, LOCAL(end->memory, number * SLOT, SLOT), COOKIE(number));
}

static DAT_SRQ_PARAM srq_parameters(DAT_SRQ_HANDLE srq)
{
    DAT_SRQ_PARAM parameters;
    OK(dat_srq_query(srq, DAT_SRQ_FIELD_ALL, &parameters));
    return parameters;
}

TEST(srq_holds_to_its_size_while_its_consumer_takes_no_completion)
{
    enum { DEPTH = 8 };
    DAT_SRQ_HANDLE srq = srq_make(server_node(), DEPTH);
    const struct end client = end_make(client_node());
    const struct end server = end_planned(server_node(), (struct end_plan){.srq = srq});
    join(&client, &server);
    for (int i = 0; i < DEPTH; i++)
        OK(try_supply(srq, &server, i));
    post_sends(&client, 0, DEPTH);
    AWAIT(srq_parameters(srq).available_dto_count == 0);
    EQUAL(srq_parameters(srq).outstanding_dto_count, DEPTH);
    FAILS(DAT_INSUFFICIENT_RESOURCES, try_supply(srq, &server, DEPTH));

    expect_received(&server, 0, 1);
    OK(try_supply(srq, &server, DEPTH));
    FAILS(DAT_INSUFFICIENT_RESOURCES, try_supply(srq, &server, DEPTH + 1));
    post_sends(&client, DEPTH, 1);
    expect_received(&server, 1, DEPTH);
    EQUAL(srq_parameters(srq).outstanding_dto_count, 0);
}

TEST(listener_is_counted_once)
{
    struct node *node = node_open(options.ia);
    listener_of(node);
    EQUAL(counter(node->ia, DCNT_IA_CM_LISTEN), 1);
}

TEST(connect_that_fails_at_once_changes_nothing)
{
    setenv("DAPL_INJECT", "fail-call=none", 1);
    const struct end end = end_make(node_open(options.ia));
    const struct listener *listener = listener_of(server_node());
    /* Each open starts the plan afresh, and then fails by it. */
    setenv("DAPL_INJECT", "fail-call=calloc", 1);
    DAT_IA_HANDLE ia;
    REFUSED(dat_ia_open(options.ia, 8, &(DAT_EVD_HANDLE){DAT_HANDLE_NULL}, &ia));
    unsetenv("DAPL_INJECT");
    FAILS(DAT_INSUFFICIENT_RESOURCES, connect_with(&end, listener, DAT_TIMEOUT_INFINITE, 0, NULL));
    EQUAL(ep_parameters(end.ep).remote_port_qual, 0);
    EQUAL(counter(end.ep, DCNT_EP_CONNECT), 0);
}
