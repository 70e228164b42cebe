/* pthread_cancel ends a thread that waits, and leaves nothing locked. */
#include "test/kit/process.h"

static void cancel(struct waiter *waiter)
{
    void *result;
    CHECK(pthread_cancel(waiter->thread) == 0);
    AWAIT(pthread_tryjoin_np(waiter->thread, &result) == 0);
    CHECK(result == PTHREAD_CANCELED);
}

TEST(waiter_for_a_connection_event_leaves_the_evd_usable)
{
    struct pair p = pair_make();
    cancel(wait_on_evd(p.client.connection, 1));
    join(&p.client, &p.server);
    end_free(&p.client);
}

TEST(waiter_for_a_completion_leaves_the_evd_usable)
{
    struct pair p = pair_connected();
    cancel(wait_on_evd(p.client.receives, 1));
    expect_working(&p.client, &p.server);
    end_free(&p.client);
}

TEST(waiter_on_a_cno_leaves_it_to_the_others)
{
    DAT_CNO_HANDLE cno;
    DAT_EVD_HANDLE evd;
    OK(dat_cno_create(client_node()->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
    OK(dat_evd_create(client_node()->ia, 4, cno, DAT_EVD_SOFTWARE_FLAG, &evd));
    struct waiter *first = wait_on_cno(cno), *second = wait_on_cno(cno);
    cancel(first);
    expect_still_waiting(second);
    OK(post_software_event(evd, 1));
    OK(waiter_result(second));
    EQUAL(second->triggered, evd);
    OK(dat_evd_free(evd));
    OK(dat_cno_free(cno));
}

/* The test's own helpers are full of cancellation points, so only the call is exposed. */
#define EXPOSED(call) (pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL), sheltered(call))

static DAT_RETURN sheltered(DAT_RETURN result)
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    return result;
}

static DAT_EVENT dequeue_exposed(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number)
{
    DAT_EVENT event;
    AWAIT(EXPOSED(dat_evd_dequeue(evd, &event)) == DAT_SUCCESS);
    EQUAL(event.event_number, number);
    return event;
}

static void live_a_life(void *finished, int index)
{
    (void)index;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    CHECK(pthread_cancel(pthread_self()) == 0);
    DAT_IA_HANDLE ia;
    OK(EXPOSED(dat_ia_open(options.ia, 8, &(DAT_EVD_HANDLE){NULL}, &ia)));
    OK(EXPOSED(dat_ia_close(ia, ABRUPT)));

    struct pair p = pair_make();
    struct listener *listener = listener_of(p.server.node);
    OK(EXPOSED(try_receive(&p.server, 0)));
    OK(EXPOSED(connect_with(&p.client, listener, options.limit, 0, NULL)));
    DAT_EVENT request = dequeue_exposed(listener->evd, DAT_CONNECTION_REQUEST_EVENT);
    OK(EXPOSED(dat_cr_accept(ARRIVAL(request).cr_handle, p.server.ep, 0, NULL)));
    dequeue_exposed(p.client.connection, ESTABLISHED);
    dequeue_exposed(p.server.connection, ESTABLISHED);
    OK(is_soft_roce(p.client.node) ? try_send(&p.client, 0, 0)
                                   : EXPOSED(try_send(&p.client, 0, 0)));
    dequeue_exposed(p.server.receives, DAT_DTO_COMPLETION_EVENT);
    dequeue_exposed(p.client.requests, DAT_DTO_COMPLETION_EVENT);
    OK(EXPOSED(dat_ep_disconnect(p.client.ep, GRACEFUL)));
    dequeue_exposed(p.client.connection, DISCONNECTED);
    OK(EXPOSED(dat_ep_free(p.client.ep)));
    OK(EXPOSED(dat_evd_free(p.client.requests)));
    *(bool *)finished = true;
}

TEST(calls_that_do_not_wait_run_to_their_end)
{
    bool finished = false;
    in_parallel(1, live_a_life, &finished);
    CHECK(finished);
}
