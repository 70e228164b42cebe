/* Consumer notification objects: waiting on many EVDs, proxy agents and descriptors. */
#include "test/kit/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

static DAT_CNO_HANDLE cno_make(struct node *node)
{
    DAT_CNO_HANDLE cno;
    OK(dat_cno_create(node->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
    return cno;
}

static DAT_EVD_HANDLE software_evd(DAT_CNO_HANDLE cno)
{
    DAT_EVD_HANDLE evd;
    OK(dat_evd_create(client_node()->ia, 8, cno, DAT_EVD_SOFTWARE_FLAG, &evd));
    return evd;
}

static DAT_EVD_HANDLE next_trigger(DAT_CNO_HANDLE cno)
{
    DAT_EVD_HANDLE evd;
    OK(dat_cno_wait(cno, options.limit, &evd));
    return evd;
}

static void expect_no_trigger(DAT_CNO_HANDLE cno)
{
    DAT_EVD_HANDLE evd = cno;
    FAILS(DAT_QUEUE_EMPTY, dat_cno_wait(cno, MOMENT, &evd));
    EQUAL(evd, DAT_HANDLE_NULL);
}

static DAT_CNO_PARAM cno_parameters(DAT_CNO_HANDLE cno)
{
    DAT_CNO_PARAM parameters;
    OK(dat_cno_query(cno, DAT_CNO_FIELD_ALL, &parameters));
    EQUAL(parameters.ia_handle, client_node()->ia);
    return parameters;
}

TEST(each_evd_is_remembered_once)
{
    DAT_CNO_HANDLE cno = cno_make(client_node());
    DAT_EVD_HANDLE first = software_evd(cno), second = software_evd(cno);
    EQUAL(cno_parameters(cno).proxy_type, DAT_PROXY_TYPE_NONE);
    expect_no_trigger(cno);
    OK(post_software_event(second, 0));
    OK(post_software_event(first, 0));
    OK(post_software_event(second, 1));
    EQUAL(next_trigger(cno), second);
    EQUAL(next_trigger(cno), first);
    expect_no_trigger(cno);
}

TEST(every_kind_of_event_wakes_a_sleeper)
{
    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    DAT_CNO_HANDLE cno = cno_make(p.server.node);
    OK(dat_evd_modify_cno(listener->evd, cno));
    OK(dat_evd_modify_cno(p.server.connection, cno));
    OK(dat_evd_modify_cno(p.server.receives, cno));
    OK(dat_evd_modify_cno(p.server.requests, cno));

    struct waiter *waiter = wait_on_cno(cno);
    start_connect(&p.client, listener);
    OK(waiter_result(waiter));
    EQUAL(waiter->triggered, listener->evd);
    OK(dat_cr_accept(ARRIVAL(poll_event(listener->evd)).cr_handle, p.server.ep, 0, NULL));
    EQUAL(next_trigger(cno), p.server.connection);
    expect_established(&p.server);
    expect_established(&p.client);

    post_receives(&p.server, 0, 8);
    for (int i = 0; i < 8; i++) {
        waiter = wait_on_cno(cno);
        post_sends(&p.client, i, 1);
        OK(waiter_result(waiter));
        EQUAL(waiter->triggered, p.server.receives);
        OK(dat_evd_dequeue(p.server.receives, &(DAT_EVENT){0}));
    }
    post_receives(&p.client, 9, 1);
    post_sends(&p.server, 9, 1);
    EQUAL(next_trigger(cno), p.server.requests);
}

TEST(disabled_or_awaited_evd_does_not_trigger)
{
    DAT_CNO_HANDLE cno = cno_make(client_node());
    DAT_EVD_HANDLE evd = software_evd(cno);
    OK(dat_evd_disable(evd));
    OK(post_software_event(evd, 0));
    expect_no_trigger(cno);
    expect_event(evd, DAT_SOFTWARE_EVENT);
    OK(dat_evd_enable(evd));

    struct waiter *waiter = wait_on_evd(evd, 1);
    OK(post_software_event(evd, 1));
    OK(waiter_result(waiter));
    expect_no_trigger(cno);
    OK(post_software_event(evd, 2));
    EQUAL(next_trigger(cno), evd);
}

TEST(evd_moves_between_cnos)
{
    DAT_CNO_HANDLE old = cno_make(client_node()), new = cno_make(client_node());
    DAT_EVD_HANDLE evd = software_evd(old);
    FAILS(DAT_INVALID_STATE, dat_cno_free(old));
    REFUSED(dat_evd_modify_cno(evd, cno_make(server_node())));
    OK(dat_evd_modify_cno(evd, new));
    OK(dat_cno_free(old));
    DAT_EVD_PARAM parameters;
    OK(dat_evd_query(evd, DAT_EVD_FIELD_ALL, &parameters));
    EQUAL(parameters.cno_handle, new);
    OK(post_software_event(evd, 0));
    EQUAL(next_trigger(new), evd);
    OK(dat_evd_modify_cno(evd, DAT_HANDLE_NULL));
    OK(dat_cno_free(new));
}

TEST(freed_evd_is_forgotten_and_the_last_one_releases_the_waiters)
{
    DAT_CNO_HANDLE cno = cno_make(client_node());
    DAT_EVD_HANDLE first = software_evd(cno), last = software_evd(cno);
    OK(post_software_event(first, 0));
    OK(dat_evd_free(first));
    struct waiter *waiters[] = {wait_on_cno(cno), wait_on_cno(cno)};
    FAILS(DAT_INVALID_STATE, dat_cno_free(cno));
    OK(dat_evd_free(last));
    for (int i = 0; i < COUNT(waiters); i++) {
        waiter_result(waiters[i]);
        EQUAL(waiters[i]->triggered, DAT_HANDLE_NULL);
    }
    OK(dat_cno_free(cno));
}

struct agent {
    DAT_CNO_HANDLE cno;
    atomic_int calls, events;
    _Atomic(DAT_EVD_HANDLE) evd;
};

static void note_call(void *data, DAT_EVD_HANDLE evd)
{
    struct agent *agent = data;
    agent->evd = evd;
    agent->calls++;
}

TEST(agent_is_called_once_each_time_it_is_set)
{
    struct agent *agent = kit_allocate(sizeof *agent);
    DAT_OS_WAIT_PROXY_AGENT proxy = {agent, note_call};
    DAT_CNO_HANDLE cno;
    OK(dat_cno_create(client_node()->ia, proxy, &cno));
    DAT_CNO_PARAM parameters = cno_parameters(cno);
    EQUAL(parameters.proxy_type, DAT_PROXY_TYPE_AGENT);
    EQUAL(parameters.proxy.agent.instance_data, agent);

    DAT_EVD_HANDLE first = software_evd(cno), second = software_evd(cno);
    OK(post_software_event(first, 0));
    AWAIT(agent->calls == 1);
    EQUAL(agent->evd, first);
    OK(post_software_event(first, 1));
    usleep(MOMENT);
    EQUAL(agent->calls, 1);

    while (dat_cno_trigger(cno, &first) == DAT_SUCCESS)
        continue;
    OK(dat_cno_modify_agent(cno, proxy));
    OK(post_software_event(second, 0));
    AWAIT(agent->calls == 2);
    EQUAL(agent->evd, second);
}

static void drain_and_rearm(void *data, DAT_EVD_HANDLE evd)
{
    struct agent *agent = data;
    OK(dat_cno_modify_agent(agent->cno, (DAT_OS_WAIT_PROXY_AGENT){agent, drain_and_rearm}));
    for (DAT_EVENT event; dat_evd_dequeue(evd, &event) == DAT_SUCCESS;)
        EQUAL(DTO(event).user_cookie.as_64, agent->events++);
    agent->calls++;
}

TEST(agent_may_call_the_library_and_needs_no_polling)
{
    struct pair p = pair_connected();
    struct agent *agent = kit_allocate(sizeof *agent);
    agent->cno = cno_make(p.server.node);
    OK(dat_cno_modify_agent(agent->cno, (DAT_OS_WAIT_PROXY_AGENT){agent, drain_and_rearm}));
    OK(dat_evd_modify_cno(p.server.receives, agent->cno));
    post_receives(&p.server, 0, 32);
    for (int i = 0; i < 32; i += 4) {
        post_sends(&p.client, i, 4);
        AWAIT(agent->events == i + 4);
    }
    OK(dat_evd_modify_cno(p.server.receives, DAT_HANDLE_NULL));
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 1;
}

TEST(descriptor_is_readable_while_a_trigger_is_remembered)
{
    DAT_CNO_HANDLE cno;
    DAT_FD fd;
    OK(dat_cno_fd_create(client_node()->ia, &fd, &cno));
    EQUAL(cno_parameters(cno).proxy_type, DAT_PROXY_TYPE_FD);
    EQUAL(cno_parameters(cno).proxy.fd, fd);
    DAT_EVD_HANDLE evds[] = {software_evd(cno), software_evd(cno)}, got;
    CHECK(!is_readable(fd));
    for (int i = 0; i < 2; i++)
        OK(post_software_event(evds[i], 0));
    for (int i = 0; i < 2; i++) {
        CHECK(is_readable(fd));
        OK(dat_cno_trigger(cno, &got));
        EQUAL(got, evds[i]);
        OK(dat_evd_free(got));
    }
    CHECK(!is_readable(fd));
    FAILS(DAT_QUEUE_EMPTY, dat_cno_trigger(cno, &got));
    EQUAL(got, DAT_HANDLE_NULL);
    OK(dat_cno_free(cno));
    CHECK(fcntl(fd, F_GETFD) < 0);
}

TEST(epoll_loop_sees_a_whole_connection)
{
    enum { MESSAGES = 32 };
    struct pair p = pair_connected();
    DAT_CNO_HANDLE cno;
    DAT_FD fd;
    OK(dat_cno_fd_create(p.server.node->ia, &fd, &cno));
    OK(dat_evd_modify_cno(p.server.receives, cno));
    OK(dat_evd_modify_cno(p.server.connection, cno));
    int loop = epoll_create1(EPOLL_CLOEXEC);
    CHECK(epoll_ctl(loop, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0);
    post_receives(&p.server, 0, MESSAGES);
    post_sends(&p.client, 0, 1);

    int received = 0;
    for (bool over = false; !over;) {
        EQUAL(epoll_wait(loop, &(struct epoll_event){0}, 1, options.limit / 1000), 1);
        DAT_EVD_HANDLE evd;
        OK(dat_cno_trigger(cno, &evd));
        for (DAT_EVENT event; dat_evd_dequeue(evd, &event) == DAT_SUCCESS;) {
            if (event.event_number == DISCONNECTED)
                over = true;
            else if (++received < MESSAGES)
                post_sends(&p.client, received, 1);
            else
                OK(dat_ep_disconnect(p.client.ep, GRACEFUL));
        }
    }
    EQUAL(received, MESSAGES);
    close(loop);
}

TEST(missing_outputs_are_refused)
{
    DAT_IA_HANDLE ia = client_node()->ia;
    DAT_CNO_HANDLE cno = cno_make(client_node()), other;
    FAILS(DAT_INVALID_PARAMETER, dat_cno_create(ia, DAT_OS_WAIT_PROXY_AGENT_NULL, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_cno_fd_create(ia, NULL, &other));
    FAILS(DAT_INVALID_PARAMETER, dat_cno_query(cno, DAT_CNO_FIELD_ALL, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_cno_wait(cno, 0, NULL));
    FAILS(DAT_INVALID_PARAMETER, dat_cno_trigger(cno, NULL));
}
