/*
 * librdmacm asks ibacm for each route, and waits. This plays one that is slow to answer. librdmacm
 * looks for it only once, so the test needs a process of its own.
 */
#include "test/kit/process.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define IBACM_SOCKET "/run/ibacm.sock"

static atomic_int asked;
static atomic_bool is_slow;

/* Answers each request with its own header, marked "no data", so that the kernel is asked next. */
static void *serve(void *listener)
{
    enum { STATUS = 2, LENGTH = 6, HEADER_SIZE = 16, NO_DATA = 3 };
    const int client = accept4((int)(intptr_t)listener, NULL, NULL, SOCK_CLOEXEC);
    for (unsigned char message[1024]; read(client, message, sizeof message) >= HEADER_SIZE;) {
        asked++;
        while (is_slow)
            pause_briefly();
        message[STATUS] = NO_DATA;
        memcpy(message + LENGTH, &(uint16_t){HEADER_SIZE}, sizeof(uint16_t));
        CHECK(write(client, message, HEADER_SIZE) == HEADER_SIZE);
    }
    return NULL;
}

static void remove_socket(void)
{
    unlink(IBACM_SOCKET);
}

static struct pair pair_connected_through_ibacm(void)
{
    if (!getenv("RDMA_ADDR0") || options.one_process)
        test_skip("it needs the guest, and a process of its own");
    if (strcmp(node_attribute(client_node(), "DAT_IB_PROVIDER_NAME"), "CMA") != 0 ||
        is_iwarp(client_node()))
        test_skip("this IA does not ask ibacm");
    const struct sockaddr_un address = {AF_UNIX, IBACM_SOCKET};
    const int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    remove_socket();
    CHECK(bind(listener, (const struct sockaddr *)&address, sizeof address) == 0);
    CHECK(listen(listener, 1) == 0 && atexit(remove_socket) == 0);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, serve, (void *)(intptr_t)listener) == 0);
    CHECK(pthread_detach(thread) == 0);
    const struct pair p = pair_connected();
    EQUAL(asked, 1);
    return p;
}

TEST(slow_answer_holds_up_only_the_connects_that_wait_for_it)
{
    struct pair other = pair_connected_through_ibacm(), patient = pair_make();
    struct end first = end_make(client_node()), hasty = end_make(client_node());
    struct listener *listener = listener_of(server_node());
    is_slow = true;
    start_connect(&first, listener);
    AWAIT(asked == 2);
    start_connect(&patient.client, listener);
    OK(connect_with(&hasty, listener, 10 * MOMENT, 0, NULL));

    expect_end(&hasty, DAT_CONNECTION_EVENT_TIMED_OUT);
    end_free(&first);
    OK(dat_ep_disconnect(other.server.ep, GRACEFUL));
    expect_end(&other.client, DISCONNECTED);

    is_slow = false;
    accept_and_establish(next_request(listener), &patient.client, &patient.server);
    expect_working(&patient.client, &patient.server);
    expect_quiet(listener->evd);
}

TEST(ia_closes_while_it_waits_and_the_rest_goes_with_the_answer)
{
    pair_connected_through_ibacm();
    node_close(client_node(), ABRUPT);
    const struct usage before = usage_now();
    struct end end = end_make(client_node());
    is_slow = true;
    start_connect(&end, listener_of(server_node()));
    AWAIT(asked == 2);
    node_close(client_node(), ABRUPT);
    is_slow = false;
    expect_released(before);
}
