#include "test/programs/common/session.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PROTOCOL_VERSION = 1, RETRY_MS = 50, PORTS_TO_TRY = 4096 };
/* The inboxes are followed by one outbox. Each starts with a word that gives the length. */
enum { INBOXES = 4, MAILBOX_BYTES = 4 + MAX_CONTROL_BYTES };
/* The private data of a reject. */
enum refusal { REFUSAL_BUSY = 'b', REFUSAL_STRANGER = 's' };

/* The private data of a connect. */
struct greeting {
    char program[32];
    char purpose[8];
};

static struct greeting greeting_for(const char *purpose)
{
    struct greeting greeting = {0};

    snprintf(greeting.program, sizeof greeting.program, "dapl-ng %s %d", program.name,
             PROTOCOL_VERSION);
    snprintf(greeting.purpose, sizeof greeting.purpose, "%s", purpose);
    return greeting;
}

const char *session_server_name(const struct session *session)
{
    static char name[NI_MAXHOST];

    if (getnameinfo(&session->server.any, sizeof session->server.longest, name, sizeof name, NULL,
                    0, NI_NUMERICHOST) != 0)
        return "an unknown address";
    return name;
}

static void set_server_address(struct session *session, const struct sockaddr *address)
{
    memcpy(&session->server.longest, address,
           address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof *address);
}

/* Control messages */

static void post_inbox(struct session *session, uint64_t number)
{
    DAT_LMR_TRIPLET inbox =
        region_part(&session->mailboxes, number % INBOXES * MAILBOX_BYTES, MAILBOX_BYTES);

    link_post_receive(&session->control, 1, &inbox);
}

static void post_inboxes(struct session *session)
{
    for (unsigned i = 0; i < INBOXES; i++)
        post_inbox(session, i);
}

static void reorder_words(void *to, const void *from, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += 4) {
        uint32_t word;

        memcpy(&word, (const char *)from + at, 4);
        word = htonl(word);
        memcpy((char *)to + at, &word, 4);
    }
}

static void post_mail(struct session *session, const void *words, size_t bytes)
{
    uint8_t *outbox = session->mailboxes.bytes + INBOXES * MAILBOX_BYTES;
    DAT_LMR_TRIPLET message = region_part(&session->mailboxes, INBOXES * MAILBOX_BYTES, 4 + bytes);
    uint32_t length = bytes;

    reorder_words(outbox, &length, 4);
    reorder_words(outbox + 4, words, bytes);
    link_post(&session->control, TRANSFER_SEND, 1, &message, NULL);
}

void session_send(struct session *session, const void *words, size_t bytes)
{
    post_mail(session, words, bytes);
    link_drain(&session->control, 0);
}

void session_receive(struct session *session, void *words, size_t bytes)
{
    uint64_t number = session->mail_read++;
    const uint8_t *inbox = session->mailboxes.bytes + number % INBOXES * MAILBOX_BYTES;
    uint32_t length;

    link_await_messages(&session->control, number + 1);
    reorder_words(&length, inbox, 4);
    if (length != bytes)
        fail("the peer sent a control message of %u bytes, not %zu", length, bytes);
    reorder_words(words, inbox + 4, bytes);
    post_inbox(session, number);
}

void session_swap(struct session *session, const void *mine, void *theirs, size_t bytes)
{
    if (session->is_server)
        session_receive(session, theirs, bytes);
    session_send(session, mine, bytes);
    if (!session->is_server)
        session_receive(session, theirs, bytes);
}

void session_barrier(struct session *session)
{
    session_swap(session, NULL, NULL, 0);
}

DAT_RMR_TRIPLET session_share(struct session *session, const struct region *region)
{
    uint64_t address = (uintptr_t)region->bytes;
    uint32_t mine[] = {address >> 32, (uint32_t)address, region->rmr_context}, theirs[3] = {0};

    session_swap(session, mine, theirs, sizeof mine);
    return (DAT_RMR_TRIPLET){(uint64_t)theirs[0] << 32 | theirs[1], 0, theirs[2]};
}

/* Connections */

static void refuse(DAT_CR_HANDLE request, enum refusal refusal)
{
    char reason = refusal;

    /* The caller may have gone already, which is no failure of ours. */
    dat_cr_reject(request, sizeof reason, &reason);
}

static DAT_CR_HANDLE await_request(struct session *session, const char *purpose, bool patient)
{
    struct greeting wanted = greeting_for(purpose);

    for (;;) {
        DAT_EVENT event = await_event(session->requests, patient, "the client to connect");
        DAT_CR_HANDLE request = event.event_data.cr_arrival_event_data.cr_handle;
        DAT_CR_PARAM caller;

        MUST(dat_cr_query, request, DAT_CR_FIELD_ALL, &caller);
        if (caller.private_data_size < (DAT_COUNT)sizeof wanted ||
            memcmp(caller.private_data, wanted.program, sizeof wanted.program) != 0) {
            note("refused a caller that is another program, or another version");
            refuse(request, REFUSAL_STRANGER);
        } else if (memcmp(caller.private_data, &wanted, sizeof wanted) != 0) {
            refuse(request, REFUSAL_BUSY);
        } else {
            return request;
        }
    }
}

static void stop_listening(struct session *session)
{
    DAT_EVENT event;

    MUST(dat_psp_free, session->psp);
    while (dat_evd_dequeue(session->requests, &event) == DAT_SUCCESS)
        refuse(event.event_data.cr_arrival_event_data.cr_handle, REFUSAL_BUSY);
}

/* Returns the port. */
static uint32_t listen_above(struct session *session, uint32_t port, DAT_EP_HANDLE reserved,
                             DAT_HANDLE *point)
{
    DAT_RETURN status;
    unsigned tries = 0;

    do
        status =
            service_point_create(&session->adapter, ++port, reserved, session->requests, point);
    while (DAT_GET_TYPE(status) == DAT_CONN_QUAL_IN_USE && ++tries < PORTS_TO_TRY);
    if (status != DAT_SUCCESS)
        fail_call(reserved ? "dat_rsp_create" : "dat_psp_create", status);
    return port;
}

static void dial(struct session *session, DAT_EP_HANDLE ep, DAT_CONN_QUAL port, const char *purpose)
{
    struct greeting greeting = greeting_for(purpose);

    /* The provider's timer is the shorter, since its event says more than ours. */
    MUST(dat_ep_connect, ep, &session->server.any, port, program.timeout_s * 1000000 - 100000,
         sizeof greeting, &greeting, session->venue->qos, DAT_CONNECT_DEFAULT_FLAG);
}

void session_begin_connection(struct session *session, DAT_EP_HANDLE ep)
{
    if (session->is_server) {
        DAT_CR_HANDLE request = await_request(session, "data", false);

        MUST(dat_cr_accept, request, ep, 0, NULL);
    } else {
        dial(session, ep, session->server.port, "data");
    }
}

void session_connect(struct session *session, struct link *link)
{
    session_begin_connection(session, link->ep);
    expect_event(link->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
}

void session_connect_reserved(struct session *session, struct link *link)
{
    DAT_RSP_HANDLE rsp;
    uint32_t port;

    if (session->is_server) {
        port = listen_above(session, session->server.port, link->ep, &rsp);
        session_send(session, &port, sizeof port);
        session_begin_connection(session, DAT_HANDLE_NULL);
        expect_event(link->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
        MUST(dat_rsp_free, rsp);
    } else {
        session_receive(session, &port, sizeof port);
        dial(session, link->ep, port, "data");
        expect_event(link->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    }
}

void session_disconnect(struct session *session, struct link *link)
{
    if (!session->is_server)
        MUST(dat_ep_disconnect, link->ep, DAT_CLOSE_GRACEFUL_FLAG);
    expect_event(link->connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    link_free(link);
}

/* Meeting */

static void listen_at_venue(struct session *session, int announcement)
{
    const struct venue *venue = session->venue;
    struct service_address *server = &session->server;
    DAT_IA_HANDLE ia = session->adapter.ia;

    set_server_address(session, session->adapter.attr.ia_address_ptr);
    session->requests = adapter_evd(
        &session->adapter, MIN(MAX_BURST, session->adapter.attr.max_evd_qlen), DAT_EVD_CR_FLAG);
    if (venue->both) {
        MUST(dat_psp_create_any, ia, &server->port, session->requests, DAT_PSP_CONSUMER_FLAG,
             &session->psp);
        if (write(announcement, server, sizeof *server) != sizeof *server)
            fail("cannot reach the client: %s", strerror(errno));
        close(announcement);
        return;
    }
    server->port = venue->port;
    DAT_RETURN status =
        dat_psp_create(ia, server->port, session->requests, DAT_PSP_CONSUMER_FLAG, &session->psp);
    if (status != DAT_SUCCESS)
        fail("cannot listen on port %u: %s", venue->port, status_name(status));
    if (venue->on_listening)
        venue->on_listening(venue, session_server_name(session));
}

/* Data connections get a port of their own, so that the advertised one is free for others. */
static void meet_client(struct session *session)
{
    const struct venue *venue = session->venue;
    DAT_CR_HANDLE request = await_request(session, "control", true);

    stop_listening(session);
    if (venue->on_port_free)
        venue->on_port_free();
    sleep_ms(venue->accept_delay_s * 1000);
    post_inboxes(session);
    MUST(dat_cr_accept, request, session->control.ep, 0, NULL);
    expect_event(session->control.connection, DAT_CONNECTION_EVENT_ESTABLISHED);

    uint32_t port = listen_above(session, session->server.port, DAT_HANDLE_NULL, &session->psp);
    session->server.port = port;
    session_receive(session, NULL, 0);
    session_send(session, &port, sizeof port);
    session->control.patient = true;
}

static void resolve_server(struct session *session)
{
    const char *host = session->venue->host;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *all;
    int error = getaddrinfo(host, NULL, &hints, &all);

    if (error)
        fail("cannot resolve '%s': %s", host, gai_strerror(error));
    const struct addrinfo *choice = all;
    while (choice->ai_family != session->adapter.attr.ia_address_ptr->sa_family && choice->ai_next)
        choice = choice->ai_next;
    set_server_address(session, choice->ai_addr);
    session->server.port = session->venue->port;
    freeaddrinfo(all);
}

static bool worth_retrying(const DAT_EVENT *answer)
{
    const DAT_CONNECTION_EVENT_DATA *data = &answer->event_data.connect_event_data;

    if (answer->event_number != DAT_CONNECTION_EVENT_PEER_REJECTED)
        return true;
    return data->private_data_size > 0 && *(const char *)data->private_data == REFUSAL_BUSY;
}

static void meet_server(struct session *session)
{
    double deadline = seconds_now() + program.timeout_s;
    uint32_t port = session->server.port;

    for (unsigned attempt = 0;; attempt++) {
        dial(session, session->control.ep, port, "control");
        DAT_EVENT answer = await_event(session->control.connection, false, "the server's answer");
        const char *outcome = event_name(answer.event_number);

        if (answer.event_number == DAT_CONNECTION_EVENT_ESTABLISHED)
            break;
        if (!worth_retrying(&answer))
            fail("the server at %s port %u is another program, or another version",
                 session_server_name(session), port);
        if (seconds_now() >= deadline || session->forked_server)
            fail("no server answered at %s port %u (%s)", session_server_name(session), port,
                 outcome);
        if (attempt == 0)
            note("waiting up to %u s for a server at %s port %u (%s)", program.timeout_s,
                 session_server_name(session), port, outcome);
        MUST(dat_ep_reset, session->control.ep);
        sleep_ms(RETRY_MS);
    }
    /* Only now, since a refusal would have flushed them; so the client has to speak first. */
    post_inboxes(session);
    session_send(session, NULL, 0);
    session_receive(session, &port, sizeof port);
    session->server.port = port;
}

/* Returns, in the server, where to announce its address. The client waits for that. */
static int fork_server(struct session *session)
{
    pid_t client = getpid();
    int ends[2];

    fflush(stdout);
    if (pipe(ends) != 0 || (session->forked_server = fork()) < 0)
        fail("cannot start the server: %s", strerror(errno));
    session->is_server = session->forked_server == 0;
    close(ends[!session->is_server]);
    if (session->is_server) {
        program.last_words = NULL;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != client)
            _exit(EXIT_FAILURE);
        return ends[1];
    }
    if (read(ends[0], &session->server, sizeof session->server) != sizeof session->server)
        fail("the server did not start");
    close(ends[0]);
    return -1;
}

void session_start(struct session *session, const struct venue *venue)
{
    static const struct link_shape control = {.requests = 1, .receives = INBOXES, .segments = 1};

    *session = (struct session){.venue = venue, .is_server = !venue->host};
    int announcement = venue->both ? fork_server(session) : -1;
    program.side = session->is_server ? "server" : "client";
    /* Before the IA opens, so that the provider's threads are pinned too. */
    if (venue->cpu_count > 0)
        pin_to_cpu(venue->cpus[venue->both && session->is_server]);
    adapter_open(&session->adapter, venue->ia_name);
    region_create(&session->mailboxes, &session->adapter, (INBOXES + 1) * MAILBOX_BYTES);
    link_create(&session->control, &session->adapter, &control);
    if (session->is_server) {
        listen_at_venue(session, announcement);
        meet_client(session);
    } else {
        if (!venue->both)
            resolve_server(session);
        meet_server(session);
    }
    trace("connected; data goes to port %u", (unsigned)session->server.port);
}

void session_finish(struct session *session)
{
    int status;

    if (session->is_server) {
        session_receive(session, NULL, 0);
        stop_listening(session);
        MUST(dat_evd_free, session->requests);
        /* Not waited for: the disconnect that answers it may overtake its acknowledgement. */
        post_mail(session, NULL, 0);
    } else {
        session_barrier(session);
    }
    session_disconnect(session, &session->control);
    region_free(&session->mailboxes);
    adapter_close(&session->adapter);
    trace("closed");
    if (!session->venue->both)
        return;
    if (session->is_server)
        exit(EXIT_SUCCESS);
    if (waitpid(session->forked_server, &status, 0) < 0 || status != 0)
        fail("the server failed");
}
