/*
 * A shared receive queue: several connections draw on one small pool of buffers. The program
 * connects to itself, so that one command shows both sides.
 *
 *   cc -o srq srq.c $(pkg-config --cflags --libs dat2)
 *   ./srq soft
 */
#include "example.h"

enum { CLIENTS = 4, MESSAGES = 3, BUFFERS = 2, TEXT = 64 };

static DAT_IA_HANDLE ia;
static DAT_PZ_HANDLE pz;
static DAT_SRQ_HANDLE srq;
static DAT_EVD_HANDLE receives, sends, connections, requests;
static DAT_EP_HANDLE clients[CLIENTS];
static DAT_LMR_CONTEXT context;
static struct {
    char pool[BUFFERS][TEXT], out[CLIENTS][MESSAGES][TEXT];
} memory;

/* The cookie says which buffer was filled: connections take them in no fixed order. */
static void post_buffer(char *buffer)
{
    DAT_LMR_TRIPLET segment = {(DAT_VADDR)buffer, TEXT, context};

    CHECK(dat_srq_post_recv(srq, 1, &segment, (DAT_DTO_COOKIE){.as_ptr = buffer}));
}

static void connect_to_ourselves(void)
{
    DAT_IA_ATTR attr;
    DAT_CONN_QUAL port;
    DAT_PSP_HANDLE listener;

    CHECK(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    CHECK(dat_psp_create_any(ia, &port, requests, DAT_PSP_CONSUMER_FLAG, &listener));
    for (int i = 0; i < CLIENTS; i++) {
        DAT_EP_HANDLE server;

        CHECK(dat_ep_create(ia, pz, NULL, sends, connections, NULL, &clients[i]));
        CHECK(dat_ep_connect(clients[i], attr.ia_address_ptr, port, CONNECT_TIMEOUT_US, 0, NULL,
                             DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));

        DAT_EVENT_DATA request = await(requests, DAT_CONNECTION_REQUEST_EVENT);
        CHECK(dat_ep_create_with_srq(ia, pz, receives, NULL, connections, srq, NULL, &server));
        CHECK(dat_set_consumer_context(server, (DAT_CONTEXT){.as_64 = i}));
        CHECK(dat_cr_accept(request.cr_arrival_event_data.cr_handle, server, 0, NULL));
        await(connections, DAT_CONNECTION_EVENT_ESTABLISHED); /* one for each side */
        await(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    }
}

/* There are more messages than buffers. A send waits until there is one. */
static void send_all(void)
{
    for (int i = 0; i < CLIENTS; i++)
        for (int n = 0; n < MESSAGES; n++) {
            char *text = memory.out[i][n];
            int length = snprintf(text, TEXT, "message %d of client %d", n, i);
            DAT_LMR_TRIPLET segment = {(DAT_VADDR)text, length, context};

            CHECK(dat_ep_post_send(clients[i], 1, &segment, (DAT_DTO_COOKIE){0},
                                   DAT_COMPLETION_DEFAULT_FLAG));
        }
}

/* Each connection's messages come in order, and the completion names its endpoint. */
static void receive_all(void)
{
    for (int left = CLIENTS * MESSAGES; left > 0; left--) {
        DAT_DTO_COMPLETION_EVENT_DATA done = await_completion(receives);
        char *buffer = done.user_cookie.as_ptr;
        DAT_CONTEXT connection;

        CHECK(dat_get_consumer_context(done.ep_handle, &connection));
        printf("connection %d: %.*s\n", (int)connection.as_64, (int)done.transfered_length, buffer);
        post_buffer(buffer);
    }
}

int main(int argc, char **argv)
{
    DAT_EVD_HANDLE errors = DAT_HANDLE_NULL;
    DAT_SRQ_ATTR attr = {.max_recv_dtos = BUFFERS, .max_recv_iov = 1};
    DAT_LMR_HANDLE lmr;

    if (argc != 2) {
        fputs("usage: srq ADAPTER\n", stderr);
        return 2;
    }
    CHECK(dat_ia_open(argv[1], QUEUE_LENGTH, &errors, &ia));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_DTO_FLAG, &receives));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_DTO_FLAG, &sends));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_CONNECTION_FLAG, &connections));
    CHECK(dat_evd_create(ia, QUEUE_LENGTH, NULL, DAT_EVD_CR_FLAG, &requests));
    CHECK(dat_pz_create(ia, &pz));
    CHECK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = &memory},
                         sizeof memory, pz,
                         DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG,
                         DAT_VA_TYPE_VA, &lmr, &context, NULL, NULL, NULL));
    CHECK(dat_srq_create(ia, pz, &attr, &srq));
    for (int i = 0; i < BUFFERS; i++)
        post_buffer(memory.pool[i]);

    connect_to_ourselves();
    send_all();
    receive_all();
    for (int left = CLIENTS * MESSAGES; left > 0; left--)
        await_completion(sends);
    CHECK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
    return 0;
}
