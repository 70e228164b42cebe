/*
 * A DAT client and server. The client sends a line of text, and the server sends it back.
 *
 *   cc -o hello hello.c $(pkg-config --cflags --libs dat2)
 *   ./hello soft 7471 &                            the server: adapter and port
 *   ./hello soft 7471 127.0.0.1 'Hello, DAT'       the client: also an address and the text
 */
#include <arpa/inet.h>
#include <string.h>

#include "example.h"

static DAT_IA_HANDLE ia;
static DAT_EP_HANDLE ep;
static DAT_EVD_HANDLE receives, sends, connections; /* event queues */
static DAT_LMR_CONTEXT context;                     /* the key to `memory` */
static struct {
    char in[256], out[256];
} memory;

static void open_endpoint(char *adapter)
{
    DAT_EVD_HANDLE errors = DAT_HANDLE_NULL; /* asks the provider to make this queue */
    DAT_PZ_HANDLE pz;
    DAT_LMR_HANDLE lmr;

    CHECK(dat_ia_open(adapter, QUEUE_LENGTH, &errors, &ia));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_DTO_FLAG, &receives));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_DTO_FLAG, &sends));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_CONNECTION_FLAG, &connections));

    /* An endpoint can use only memory that is registered in its own protection zone. */
    CHECK(dat_pz_create(ia, &pz));
    CHECK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = &memory},
                         sizeof memory, pz,
                         DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG,
                         DAT_VA_TYPE_VA, &lmr, &context, NULL, NULL, NULL));
    CHECK(dat_ep_create(ia, pz, receives, sends, connections, NULL, &ep));

    /* Posted before connecting, so that it is there for the peer's first message. */
    DAT_LMR_TRIPLET in = {(DAT_VADDR)memory.in, sizeof memory.in, context};
    CHECK(dat_ep_post_recv(ep, 1, &in, (DAT_DTO_COOKIE){0}, DAT_COMPLETION_DEFAULT_FLAG));
}

static void post_send(const char *text, size_t length)
{
    DAT_LMR_TRIPLET out = {(DAT_VADDR)memory.out, length, context};

    memcpy(memory.out, text, length);
    CHECK(dat_ep_post_send(ep, 1, &out, (DAT_DTO_COOKIE){0}, DAT_COMPLETION_DEFAULT_FLAG));
}

static void run_server(DAT_CONN_QUAL port)
{
    DAT_EVD_HANDLE requests;
    DAT_PSP_HANDLE listener;

    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_CR_FLAG, &requests));
    CHECK(dat_psp_create(ia, port, requests, DAT_PSP_CONSUMER_FLAG, &listener));
    fputs("listening\n", stderr);
    DAT_EVENT_DATA request = await(requests, DAT_CONNECTION_REQUEST_EVENT);
    CHECK(dat_cr_accept(request.cr_arrival_event_data.cr_handle, ep, 0, NULL));
    await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);

    int length = await_completion(receives).transfered_length;
    printf("the client says: %.*s\n", length, memory.in);
    post_send(memory.in, length);
}

static void run_client(struct sockaddr_in *server, DAT_CONN_QUAL port, const char *text)
{
    CHECK(dat_ep_connect(ep, (DAT_IA_ADDRESS_PTR)server, port, CONNECT_TIMEOUT_US, 0, NULL,
                         DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
    await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);

    post_send(text, strlen(text));
    await_completion(sends);
    int length = await_completion(receives).transfered_length;
    printf("the server says: %.*s\n", length, memory.in);
    CHECK(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
}

int main(int argc, char **argv)
{
    struct sockaddr_in server = {.sin_family = AF_INET};
    int is_client = argc == 5 && inet_pton(AF_INET, argv[3], &server.sin_addr) == 1 &&
                    strlen(argv[4]) <= sizeof memory.out;

    if (argc != 3 && !is_client) {
        fputs("usage: hello ADAPTER PORT [IPV4_ADDRESS SHORT_TEXT]\n", stderr);
        return 2;
    }
    open_endpoint(argv[1]);
    if (is_client)
        run_client(&server, strtoul(argv[2], NULL, 10), argv[4]);
    else
        run_server(strtoul(argv[2], NULL, 10));

    /* Each side gets exactly one event that ends the connection. */
    await(connections, DAT_CONNECTION_EVENT_DISCONNECTED);
    /* An abrupt close frees all that was made on the adapter. */
    CHECK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
