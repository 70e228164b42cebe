/* What the verbs providers ask of a device's driver, and what they do when it says no. */
#include "test/kit/process.h"

#include <unistd.h>

/* Opens the client's IA with one setting, and keeps what it prints from then on. */
static struct node *open_verbs_client(const char *setting, const char *value)
{
    if (strcmp(node_attribute(server_node(), "DAT_IB_PROVIDER_NAME"), "SOFT") == 0)
        test_skip("the provider has no driver");
    capture_begin();
    setenv(setting, value, 1);
    struct node *node = client_node();
    unsetenv(setting);
    return node;
}

static void expect_report_of(const char *call)
{
    char words[64];
    snprintf(words, sizeof words, ": %s", call);
    CHECK(strstr(capture_end(), words));
}

static const struct refusal {
    const char *name, *plan;
} cq_failures[] = {{"ibv_poll_cq", "fail-call=ibv_poll_cq"},
                   {"ibv_req_notify_cq", "fail-call=ibv_req_notify_cq"}};

/* With no report, its waiter would sleep for ever. */
TEST_EACH(failed_completion_queue_ends_its_connections, cq_failures)
{
    struct node *node = open_verbs_client("DAPL_INJECT", row->plan);
    struct pair p = pair_connected();
    post_receives(&p.client, 0, 2);
    expect_flushed(p.client.receives, 0, 2);
    expect_end(&p.client, BROKEN);
    EQUAL(ASYNC(expect_event(node->async, DAT_ASYNC_ERROR_EVD_OVERFLOW)).dat_handle,
          p.client.receives);
    expect_report_of(row->name);
}

TEST(region_that_the_device_keeps_is_not_freed)
{
    struct node *node = open_verbs_client("DAPL_INJECT", "fail-call=ibv_dereg_mr");
    struct region region = region_make(node, SLOT, ALL_ACCESS);
    FAILS(DAT_INTERNAL_ERROR, dat_lmr_free(region.lmr));
    OK(dat_lmr_query(region.lmr, DAT_LMR_FIELD_ALL, &(DAT_LMR_PARAM){0}));
    node_close(node, ABRUPT);
    expect_report_of("ibv_dereg_mr");
}

TEST(queue_pair_that_the_device_keeps_is_heard_no_more)
{
    struct node *node = open_verbs_client("DAPL_INJECT", "fail-call=ibv_destroy_qp");
    struct pair first = pair_connected();
    struct pair second = {end_planned(node, end_like(&first.client)), end_make(server_node())};
    post_receives(&first.client, 0, 8);
    OK(dat_ep_free(first.client.ep));
    expect_flushed(first.client.receives, 0, 8);
    join(&second.client, &second.server);
    expect_working(&second.client, &second.server);
    expect_quiet(second.client.receives);
    node_close(node, ABRUPT);
    expect_report_of("ibv_destroy_qp");
}

static const struct refusal creations[] = {{"ibv_alloc_pd", "fail-call=ibv_alloc_pd"},
                                           {"ibv_create_qp", "fail-call=ibv_create_qp"},
                                           {"ibv_modify_qp", "fail-call=ibv_modify_qp"}};

TEST_EACH(refusal_names_the_call, creations)
{
    open_verbs_client("DAPL_DBG_TYPE", "1");
    /* The plan holds for all of a provider's IAs, while the one that brought it is open. */
    setenv("DAPL_INJECT", row->plan, 1);
    DAT_HANDLE ia = NULL, pz, ep;
    struct node *node = client_node();
    if (dat_ia_open(options.ia, 8, &(DAT_EVD_HANDLE){NULL}, &ia) != DAT_SUCCESS)
        test_skip("the connection manager needs that call to open");
    unsetenv("DAPL_INJECT");
    CHECK(dat_pz_create(node->ia, &pz) != DAT_SUCCESS ||
          dat_ep_create(node->ia, pz, NULL, NULL, NULL, NULL, &ep) != DAT_SUCCESS);
    OK(dat_ia_close(ia, ABRUPT));
    expect_report_of(row->name);
}

/* The kernel's own count. */
static long completion_entries(void)
{
    char command[64], word[64];
    snprintf(command, sizeof command, "rdma resource show cq pid %d", (int)getpid());
    FILE *listing = popen(command, "r");
    CHECK(listing);
    long total = 0;
    while (fscanf(listing, "%63s", word) == 1)
        if (strcmp(word, "cqe") == 0 && fscanf(listing, "%63s", word) == 1)
            total += strtol(word, NULL, 10);
    EQUAL(pclose(listing), 0);
    return total;
}

TEST(completion_queue_grows_with_the_work_and_not_with_the_depths)
{
    enum { ENDPOINTS = 4, WRITES = 600 };
    struct node *node = open_verbs_client("DAPL_DBG_TYPE", "0x21");
    if (strstr(capture_end(), "cannot be resized"))
        test_skip("the adapter's completion queues cannot be resized");
    DAT_EP_ATTR attr = usual_attributes();
    attr.max_recv_dtos = attr.max_request_dtos = 1024;
    struct end server = end_make(server_node()), client;
    const long before = completion_entries();

    DAT_EVD_HANDLE evd = evd_make(node, node->attr.max_evd_qlen, DAT_EVD_DTO_FLAG);
    for (int i = 0; i < ENDPOINTS; i++)
        client = end_planned(node, (struct end_plan){&attr, .receives = evd, .requests = evd});
    const long idle = completion_entries() - before;
    CHECK(idle > 0 && idle < WRITES);

    join(&client, &server);
    for (int i = 0; i < WRITES; i++)
        OK(dat_ep_post_rdma_write(client.ep, 1, LOCAL(client.memory, 0, 8), COOKIE(i),
                                  REMOTE(server.memory, 0, 8), 0));
    const long busy = completion_entries() - before;
    CHECK(busy >= WRITES && busy < 8 * WRITES);
    for (int i = 0; i < WRITES; i++)
        expect_done(evd, i, DAT_DTO_RDMA_WRITE, 8);
}

/* Only a queue that is deeper than the device's largest CQ can overrun one. */
TEST(cq_overrun_is_one_async_event)
{
    struct node *node = open_verbs_client("DAPL_DBG_TYPE", "1");
    if (strcmp(node->attr.vendor_name, "0xffffff") != 0)
        test_skip("the adapter has no queue that is deeper than its completion queues");
    DAT_EP_ATTR attr = usual_attributes();
    attr.max_recv_iov = 1;
    attr.max_recv_dtos = node->attr.max_evd_qlen + 100;
    struct pair p = {end_planned(node, (struct end_plan){.attr = &attr}), end_make(server_node())};
    join(&p.client, &p.server);
    for (int i = 0; i < attr.max_recv_dtos; i++)
        OK(dat_ep_post_recv(p.client.ep, 1, LOCAL(p.client.memory, 0, 8), COOKIE(i), 0));

    /* The device flushes them all when a message is too long for the first. */
    post_sends(&p.server, 0, 1);
    DAT_EVENT event = expect_event(node->async, DAT_ASYNC_ERROR_EVD_OVERFLOW);
    EQUAL(ASYNC(event).dat_handle, p.client.receives);
    expect_end(&p.client, BROKEN);
    EQUAL(expect_settled(p.client.receives, 0, attr.max_recv_dtos), 0);
    expect_quiet(node->async);

    struct pair next = {end_planned(node, end_like(&p.client)), end_make(server_node())};
    join(&next.client, &next.server);
    expect_working(&next.client, &next.server);
    capture_end();
}
