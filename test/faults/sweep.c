/*
 * Makes each allocation and device call of a whole session fail in turn. The failure must show as
 * a DAT error or as the end of a connection, the same step must then succeed, and nothing may
 * leak. Run it under AddressSanitizer to see leaks of memory.
 */
#include "test/kit/process.h"

#define MARK "injected"

static int errors, losses;

static void note_error(const char *call, DAT_RETURN result)
{
    if (!(result & DAT_CLASS_ERROR) || DAT_GET_TYPE(result) == DAT_INVALID_HANDLE ||
        DAT_GET_TYPE(result) == DAT_INVALID_PARAMETER || DAT_GET_TYPE(result) == DAT_INVALID_STATE)
        FAIL("%s gave %s (%#x), which does not tell of a shortage", call, return_name(result),
             result);
    errors++;
}

/* Only one call is made to fail, so the second try has to work. */
#define TWICE(call)                                                                                \
    do {                                                                                           \
        DAT_RETURN first_try = (HERE, call);                                                       \
        if (first_try != DAT_SUCCESS) {                                                            \
            note_error(#call, first_try);                                                          \
            OK(call);                                                                              \
        }                                                                                          \
    } while (0)

struct side {
    struct node *node;
    struct end end;
    struct listener listener;
    DAT_CNO_HANDLE cno;
    DAT_SRQ_HANDLE srq;
    bool has_windows;
    DAT_RMR_HANDLE rmr;
};

static void create_objects(struct side *side, bool with_srq, DAT_SERVICE_TYPE service)
{
    struct node *node = side->node;
    struct end *end = &side->end;
    DAT_IA_HANDLE ia = node->ia;
    static unsigned char memory[2][QUEUE_DEPTH * SLOT];
    *end = (struct end){node, .memory = {memory[with_srq], sizeof memory[0], 0, 0, 0}};
    side->listener = (struct listener){.node = node, .address = node->address};

    TWICE(dat_cno_fd_create(ia, &(DAT_FD){0}, &side->cno));
    TWICE(dat_evd_create(ia, 1, side->cno, DAT_EVD_DTO_FLAG, &end->receives));
    TWICE(dat_evd_create(ia, 1, NULL, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG, &end->requests));
    TWICE(dat_evd_create(ia, 1, NULL, DAT_EVD_CONNECTION_FLAG, &end->connection));
    TWICE(dat_evd_create(ia, 1, NULL, DAT_EVD_CR_FLAG, &side->listener.evd));
    TWICE(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL,
                         (DAT_REGION_DESCRIPTION){.for_va = end->memory.bytes}, end->memory.size,
                         node->pz, ALL_ACCESS, DAT_VA_TYPE_VA, &end->memory.lmr,
                         &end->memory.lmr_context, &end->memory.rmr_context, NULL, NULL));
    if (side->has_windows)
        TWICE(dat_rmr_create(node->pz, &side->rmr));
    DAT_EP_PARAM wanted = {.ep_attr = usual_attributes()};
    wanted.ep_attr.service_type = service;
    wanted.ep_attr.max_message_size = SLOT;
    if (with_srq) {
        TWICE(dat_srq_create(ia, node->pz, &(DAT_SRQ_ATTR){8, 1, 0}, &side->srq));
        if (!is_siw(node)) /* which cannot enlarge one */
            TWICE(dat_srq_resize(side->srq, QUEUE_DEPTH));
        TWICE(dat_ep_create_with_srq(ia, node->pz, end->receives, end->requests, end->connection,
                                     side->srq, &wanted.ep_attr, &end->ep));
        TWICE(dat_psp_create_any(ia, &side->listener.qualifier, side->listener.evd, 0,
                                 &side->listener.psp));
    } else {
        TWICE(dat_ep_create(ia, node->pz, end->receives, end->requests, end->connection,
                            &wanted.ep_attr, &end->ep));
        wanted.ep_attr.max_recv_dtos *= 2;
        TWICE(dat_ep_modify(end->ep, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &wanted));
        TWICE(dat_evd_resize(end->requests, 1000));
    }
}

/* A graceful close succeeds only if no object was left behind. */
static void free_objects(struct side *side)
{
    if (side->has_windows)
        OK(dat_rmr_free(side->rmr));
    end_free(&side->end);
    if (side->srq) {
        OK(dat_srq_free(side->srq));
        OK(dat_psp_free(side->listener.psp));
    }
    OK(dat_evd_free(side->listener.evd));
    OK(dat_cno_free(side->cno));
    OK(dat_pz_free(side->node->pz));
    node_close(side->node, GRACEFUL);
}

static DAT_EVENT take(DAT_EVD_HANDLE evd)
{
    DAT_EVENT event;
    TWICE(dat_evd_wait(evd, options.limit, 1, &event, &(DAT_COUNT){0}));
    return event;
}

static bool completes(DAT_EVD_HANDLE evd, uint64_t cookie)
{
    DAT_EVENT event = take(evd);
    EQUAL(DTO(event).user_cookie.as_64, cookie);
    return DTO(event).status == DAT_DTO_SUCCESS;
}

static bool is_success(DAT_EVENT event)
{
    CHECK(event.event_number != DAT_CONNECTION_EVENT_PEER_REJECTED &&
          (int)event.event_number != DAT_IB_UD_CONNECTION_REJECT_EVENT);
    return event.event_number == ESTABLISHED ||
           (int)event.event_number == DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED;
}

static bool try_to_connect(const struct side *client, const struct side *server)
{
    TWICE(connect_with(&client->end, &server->listener, options.limit / 2, 5, "hello"));
    DAT_EVENT event;
    bool refused = false;
    AWAIT(dat_evd_dequeue(server->listener.evd, &event) == DAT_SUCCESS ||
          (refused = dat_evd_dequeue(client->end.connection, &event) == DAT_SUCCESS));
    if (refused) {
        CHECK(!is_success(event) && event.event_number != DAT_CONNECTION_EVENT_TIMED_OUT);
        return false;
    }
    TWICE(dat_cr_accept(ARRIVAL(event).cr_handle, server->end.ep, 5, "hello"));
    bool client_is_up = is_success(event = take(client->end.connection));
    CHECK(event.event_number != DAT_CONNECTION_EVENT_TIMED_OUT);
    return is_success(take(server->end.connection)) && client_is_up;
}

static bool try_to_transfer(const struct side *client, const struct side *server)
{
    const struct end *from = &client->end, *to = &server->end;
    DAT_LMR_TRIPLET *near = LOCAL(from->memory, 8 * SLOT, 8 * SLOT);
    DAT_RMR_TRIPLET *far = REMOTE(to->memory, 8 * SLOT, 8 * SLOT);
    TWICE(dat_srq_post_recv(server->srq, 1, LOCAL(to->memory, 0, SLOT), COOKIE(0)));
    TWICE(try_send(from, 0, 0));
    TWICE(dat_ep_post_rdma_write(from->ep, 1, near, COOKIE(1), far, 0));
    TWICE(dat_ep_post_rdma_read(from->ep, 1, near, COOKIE(2), far, 0));
    int done = 0;
    for (int i = 0; i < 3; i++)
        done += completes(from->requests, i);
    if (done < 3)
        return false;
    CHECK(completes(to->receives, 0));
    expect_pattern(slot(to, 0), SLOT, 0);
    if (!client->has_windows)
        return true;
    TWICE(dat_rmr_bind(client->rmr, from->memory.lmr, near, DAT_MEM_PRIV_REMOTE_READ_FLAG,
                       DAT_VA_TYPE_VA, from->ep, COOKIE(3), 0, &(DAT_RMR_CONTEXT){0}));
    return BIND(take(from->requests)).status == DAT_DTO_SUCCESS;
}

/* After a failure, both ends have to stop by themselves. */
static void recover(const struct end *end)
{
    AWAIT(ep_parameters(end->ep).ep_state == DAT_EP_STATE_UNCONNECTED ||
          ep_parameters(end->ep).ep_state == DAT_EP_STATE_DISCONNECTED);
    TWICE(dat_ep_reset(end->ep));
    DAT_EVD_HANDLE evds[] = {end->connection, end->receives, end->requests};
    for (int i = 0; i < COUNT(evds); i++)
        while (dat_evd_dequeue(evds[i], &(DAT_EVENT){0}) == DAT_SUCCESS)
            continue;
}

static void converse(const struct side *client, const struct side *server)
{
    for (int finished = 0, lost = 0; finished < 2;) {
        TWICE(try_receive(&client->end, 1));
        if (try_to_connect(client, server) && try_to_transfer(client, server)) {
            OK(dat_ep_disconnect((finished ? client : server)->end.ep,
                                 finished ? ABRUPT : GRACEFUL));
            CHECK(!is_success(take(client->end.connection)));
            CHECK(!is_success(take(server->end.connection)));
            finished++;
        } else {
            CHECK(lost++ == 0);
            losses++;
        }
        CHECK(!completes(client->end.receives, 1));
        recover(&client->end);
        recover(&server->end);
    }
}

static void resolve(const struct side *client, const struct side *server)
{
    if (try_to_connect(client, server))
        return;
    losses++;
    CHECK(try_to_connect(client, server));
}

static const struct session {
    const char *name;
    int service;
    void (*run)(const struct side *client, const struct side *server);
} sessions[] = {{"connected", DAT_SERVICE_TYPE_RC, converse},
                {"datagram", DAT_IB_SERVICE_TYPE_UD, resolve}};

/* The count starts when the client's IA opens, and takes in the server's calls from then on. */
static void run_session(const struct session *session, int failing_call)
{
    char plan[32];
    struct side server = {.node = node_open(options.peer_ia)};
    struct node node = {0};
    struct side client = {.node = &node};
    client.has_windows = server.has_windows = server.node->attr.max_rmrs > 0;
    snprintf(plan, sizeof plan, "fail=%d", failing_call);
    setenv("DAPL_INJECT", plan, 1);
    DAT_RETURN result = dat_ia_open(options.ia, 8, &node.async, &node.ia);
    unsetenv("DAPL_INJECT");
    if (result != DAT_SUCCESS) {
        note_error("dat_ia_open", result);
        node_close(server.node, ABRUPT);
        return;
    }
    TWICE(dat_pz_create(node.ia, &node.pz));
    create_objects(&client, false, session->service);
    create_objects(&server, true, session->service);
    session->run(&client, &server);
    free_objects(&server);
    free_objects(&client);
}

TEST_EACH(each_call_fails_in_turn, sessions)
{
    if (row->service == DAT_IB_SERVICE_TYPE_UD && !node_offers(client_node(), DAT_IB_ATTR_UD))
        test_skip("the provider does not offer UD endpoints");
    errors = losses = 0;
    run_session(row, 0);

    /* The number of calls varies a little from run to run, so go on until a few are not reached. */
    int call = 0, injected = 0;
    for (int unreached = 0; unreached < 3;) {
        int noticed = errors + losses;
        capture_begin();
        struct usage before = usage_now();
        run_session(row, ++call);
        expect_released(before);
        bool reached = strstr(capture_end(), MARK);
        CHECK(errors + losses - noticed <= reached);
        injected += reached;
        unreached = reached ? 0 : unreached + 1;
    }
    printf("%s: %d failures injected: %d returned an error, %d ended a connection, %d were "
           "worked around\n",
           row->name, injected, errors, losses, injected - errors - losses);
    fflush(stdout);
    CHECK(errors > 0 && losses > 0);
}
