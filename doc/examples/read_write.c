/*
 * RDMA. The server lends a buffer, and then only waits. The client reads the text that is there,
 * and writes its own in its place.
 *
 *   cc -o read_write read_write.c $(pkg-config --cflags --libs dat2)
 *   ./read_write soft 7471 &                       the server: adapter and port
 *   ./read_write soft 7471 127.0.0.1 'Hello'       the client: also an address and the text
 */
#include <arpa/inet.h>
#include <string.h>

#include "example.h"

static DAT_IA_HANDLE ia;
static DAT_EP_HANDLE ep;
static DAT_EVD_HANDLE completions, connections;
static DAT_LMR_CONTEXT local_key;
static DAT_RMR_CONTEXT remote_key;
static char buffer[256];

static void open_endpoint(char *adapter, DAT_MEM_PRIV_FLAGS privileges)
{
    DAT_EVD_HANDLE errors = DAT_HANDLE_NULL;
    DAT_PZ_HANDLE pz;
    DAT_LMR_HANDLE lmr;

    CHECK(dat_ia_open(adapter, QUEUE_LENGTH, &errors, &ia));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_DTO_FLAG, &completions));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_CONNECTION_FLAG, &connections));
    CHECK(dat_pz_create(ia, &pz));
    CHECK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = buffer},
                         sizeof buffer, pz, privileges, DAT_VA_TYPE_VA, &lmr, &local_key,
                         &remote_key, NULL, NULL));
    CHECK(dat_ep_create(ia, pz, completions, completions, connections, NULL, &ep));
}

static void run_server(char *adapter, DAT_CONN_QUAL port)
{
    DAT_EVD_HANDLE requests;
    DAT_PSP_HANDLE listener;

    open_endpoint(adapter, DAT_MEM_PRIV_ALL_FLAG);
    snprintf(buffer, sizeof buffer, "Write here");
    /* RDMA has no completion at its target, so the client sends an empty message when it is done.
     */
    CHECK(dat_ep_post_recv(ep, 0, NULL, (DAT_DTO_COOKIE){0}, DAT_COMPLETION_DEFAULT_FLAG));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_CR_FLAG, &requests));
    CHECK(dat_psp_create(ia, port, requests, DAT_PSP_CONSUMER_FLAG, &listener));
    fputs("listening\n", stderr);

    /* The accept's private data tells the client where the buffer is, in this host's byte order. */
    DAT_RMR_TRIPLET lent = {(DAT_VADDR)buffer, sizeof buffer, remote_key};
    DAT_EVENT_DATA request = await(requests, DAT_CONNECTION_REQUEST_EVENT);
    CHECK(dat_cr_accept(request.cr_arrival_event_data.cr_handle, ep, sizeof lent, &lent));
    await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);

    await_completion(completions);
    printf("the client wrote: %.*s\n", (int)sizeof buffer, buffer);
}

static void run_client(char *adapter, struct sockaddr_in *server, DAT_CONN_QUAL port,
                       const char *text)
{
    DAT_RMR_TRIPLET remote;

    /* An iWARP adapter fills the sink of a read as if the peer wrote to it. */
    open_endpoint(adapter, DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_WRITE_FLAG);
    CHECK(dat_ep_connect(ep, (DAT_IA_ADDRESS_PTR)server, port, CONNECT_TIMEOUT_US, 0, NULL,
                         DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
    DAT_CONNECTION_EVENT_DATA accept =
        await(connections, DAT_CONNECTION_EVENT_ESTABLISHED).connect_event_data;
    if (accept.private_data_size < (DAT_COUNT)sizeof remote) {
        fputs("the server has lent no buffer\n", stderr);
        exit(1);
    }
    memcpy(&remote, accept.private_data, sizeof remote);

    DAT_LMR_TRIPLET local = {(DAT_VADDR)buffer, sizeof buffer, local_key};
    CHECK(dat_ep_post_rdma_read(ep, 1, &local, (DAT_DTO_COOKIE){0}, &remote,
                                DAT_COMPLETION_DEFAULT_FLAG));
    await_completion(completions);
    printf("the server had: %.*s\n", (int)sizeof buffer, buffer);

    /* A send never overtakes a write, and its completion stands for both. */
    snprintf(buffer, sizeof buffer, "%s", text);
    CHECK(dat_ep_post_rdma_write(ep, 1, &local, (DAT_DTO_COOKIE){0}, &remote,
                                 DAT_COMPLETION_SUPPRESS_FLAG));
    CHECK(dat_ep_post_send(ep, 0, NULL, (DAT_DTO_COOKIE){0}, DAT_COMPLETION_DEFAULT_FLAG));
    await_completion(completions);
    CHECK(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
}

int main(int argc, char **argv)
{
    struct sockaddr_in server = {.sin_family = AF_INET};
    int is_client = argc == 5 && inet_pton(AF_INET, argv[3], &server.sin_addr) == 1 &&
                    strlen(argv[4]) < sizeof buffer;

    if (argc != 3 && !is_client) {
        fputs("usage: read_write ADAPTER PORT [IPV4_ADDRESS SHORT_TEXT]\n", stderr);
        return 2;
    }
    if (is_client)
        run_client(argv[1], &server, strtoul(argv[2], NULL, 10), argv[4]);
    else
        run_server(argv[1], strtoul(argv[2], NULL, 10));
    await(connections, DAT_CONNECTION_EVENT_DISCONNECTED);
    CHECK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
