#include "test/programs/common/session.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RETRY_MS = 50, PORTS_TO_TRY = 4096 };
/* The inboxes are followed by one outbox. Each starts with a word that gives the length. */
enum { INBOXES = 4, MAILBOX_BYTES = 4 + MAX_CONTROL_BYTES };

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

/* Opening and closing */

void session_open(struct session *session, const struct venue *venue, bool is_server)
{
    static const struct link_shape control = {.requests = 1, .receives = INBOXES, .segments = 1};
    struct adapter *adapter = &session->adapter;

    *session = (struct session){.venue = venue, .is_server = is_server, .opened = seconds_now()};
    if (!program.side)
        program.side = is_server ? "server" : "client";
    /* Before the IA opens, so that the provider's threads are pinned too. */
    if (venue->cpu_count > 0)
        pin_to_cpu(venue->cpus[venue->both && is_server]);
    adapter_open(adapter, venue->ia_name);
    region_create(&session->mailboxes, adapter, (INBOXES + 1) * MAILBOX_BYTES);
    link_create(&session->control, adapter, &control);
    session->server.port = venue->port;
    if (is_server) {
        set_server_address(session, adapter->attr.ia_address_ptr);
        session->requests =
            adapter_evd(adapter, MIN(MAX_BURST, adapter->attr.max_evd_qlen), DAT_EVD_CR_FLAG);
    }
}

void session_close(struct session *session)
{
    if (session->is_server) {
        session_stop_listening(session);
        MUST(dat_evd_free, session->requests);
    }
    link_free(&session->control);
    region_free(&session->mailboxes);
    adapter_close(&session->adapter);
    trace("closed");
}

void session_finish(struct session *session)
{
    int status;

    if (session->is_server) {
        session_receive(session, NULL, 0);
        /* Not waited for: the disconnect that answers it may overtake its acknowledgement. */
        post_mail(session, NULL, 0);
    } else {
        session_barrier(session);
        MUST(dat_ep_disconnect, session->control.ep, DAT_CLOSE_GRACEFUL_FLAG);
    }
    expect_event(session->control.connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    session_close(session);
    if (!session->venue->both)
        return;
    if (session->is_server)
        exit(EXIT_SUCCESS);
    if (waitpid(session->forked_server, &status, 0) < 0 || status != 0)
        fail("the server failed");
}

/* Meeting: the server */

DAT_RETURN session_try_to_listen(struct session *session, uint32_t port)
{
    DAT_RETURN status = service_point_create(&session->adapter, port, DAT_HANDLE_NULL,
                                             session->requests, &session->psps[session->psp_count]);

    session->psp_count += status == DAT_SUCCESS;
    return status;
}

void session_listen(struct session *session)
{
    DAT_RETURN status = session_try_to_listen(session, session->venue->port);

    if (status != DAT_SUCCESS)
        fail("cannot listen on port %u: %s", session->venue->port, status_name(status));
}

/* Returns the port. */
static uint32_t listen_above(struct session *session, DAT_EP_HANDLE reserved, DAT_HANDLE *point)
{
    uint32_t port = session->server.port;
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

uint32_t session_listen_above(struct session *session)
{
    return session->server.port =
               listen_above(session, DAT_HANDLE_NULL, &session->psps[session->psp_count++]);
}

void session_stop_listening(struct session *session)
{
    while (session->psp_count > 0)
        MUST(dat_psp_free, session->psps[--session->psp_count]);
    callers_refuse_all(session->requests);
}

struct caller session_await(struct session *session, enum purpose purpose)
{
    for (;;) {
        struct caller caller = caller_await(session->requests, false);

        if (caller.purpose == purpose)
            return caller;
        caller_refuse(&caller);
    }
}

/* Data connections get a port of their own, so that the advertised one is free for others. */
void session_accept(struct session *session, const struct caller *caller)
{
    sleep_ms(session->venue->accept_delay_s * 1000);
    post_inboxes(session);
    MUST(dat_cr_accept, caller->request, session->control.ep, 0, NULL);
    expect_event(session->control.connection, DAT_CONNECTION_EVENT_ESTABLISHED);

    uint32_t port = session->psp_count ? session->server.port : session_listen_above(session);
    session_receive(session, NULL, 0);
    session_send(session, &port, sizeof port);
    session->control.patient = true;
    trace("connected; data goes to port %u", port);
}

/* Meeting: the client */

void session_resolve(struct session *session, const char *host)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *all;
    int error = getaddrinfo(host, NULL, &hints, &all);

    if (error)
        fail("cannot resolve '%s': %s", host, gai_strerror(error));
    const struct addrinfo *choice = all;
    while (choice->ai_family != session->adapter.attr.ia_address_ptr->sa_family && choice->ai_next)
        choice = choice->ai_next;
    set_server_address(session, choice->ai_addr);
    freeaddrinfo(all);
}

struct answer session_dial(struct session *session, uint32_t port, enum purpose purpose)
{
    dial(session->control.ep, &session->server.any, port, session->venue->qos, purpose);
    struct answer answer = answer_await(session->control.connection);

    if (answer.kind == ANSWER_STRANGER)
        fail("the server at %s port %u is another program, or another version",
             session_server_name(session), port);
    if (answer.kind != ANSWER_ACCEPTED)
        MUST(dat_ep_reset, session->control.ep);
    return answer;
}

void session_wait_to_retry(struct session *session, const struct answer *answer)
{
    uint32_t port = session->server.port;

    if (seconds_now() - session->opened >= program.timeout_s - 0.1 || session->forked_server)
        fail("no server answered at %s port %u (%s)", session_server_name(session), port,
             answer->outcome);
    if (session->retries++ == 0 && !program.on_failure)
        note("waiting up to %u s for a server at %s port %u (%s)", program.timeout_s,
             session_server_name(session), port, answer->outcome);
    sleep_ms(RETRY_MS);
}

void session_join(struct session *session)
{
    uint32_t port;

    /* Only now, since a refusal would have flushed them; so the client has to speak first. */
    post_inboxes(session);
    session_send(session, NULL, 0);
    session_receive(session, &port, sizeof port);
    session->server.port = port;
    trace("connected; data goes to port %u", port);
}

void session_call(struct session *session, uint32_t port)
{
    struct answer answer;

    while ((answer = session_dial(session, port, PURPOSE_CONTROL)).kind != ANSWER_ACCEPTED)
        session_wait_to_retry(session, &answer);
    session_join(session);
}

/* Meeting: both on this host */

static void serve_parent(struct session *session, int announcement)
{
    struct service_address *server = &session->server;

    MUST(dat_psp_create_any, session->adapter.ia, &server->port, session->requests,
         DAT_PSP_CONSUMER_FLAG, &session->psps[session->psp_count++]);
    if (write(announcement, server, sizeof *server) != sizeof *server)
        fail("cannot reach the client: %s", strerror(errno));
    struct caller caller = session_await(session, PURPOSE_CONTROL);
    session_accept(session, &caller);
}

void session_start_both(struct session *session, const struct venue *venue)
{
    struct service_address server;
    int ends[2];

    if (pipe(ends) != 0)
        fail("cannot start the server: %s", strerror(errno));
    pid_t child = fork_child();
    bool is_server = child == 0;

    close(ends[!is_server]);
    if (!is_server && read(ends[0], &server, sizeof server) != sizeof server)
        fail("the server did not start");
    session_open(session, venue, is_server);
    if (is_server) {
        serve_parent(session, ends[1]);
    } else {
        session->forked_server = child;
        session->server = server;
        session_call(session, server.port);
    }
    close(ends[is_server]);
}

/* Data connections */

void session_begin_connection(struct session *session, DAT_EP_HANDLE ep)
{
    if (session->is_server) {
        struct caller caller = session_await(session, PURPOSE_DATA);

        MUST(dat_cr_accept, caller.request, ep, 0, NULL);
    } else {
        dial(ep, &session->server.any, session->server.port, session->venue->qos, PURPOSE_DATA);
    }
}

void session_connect(struct session *session, struct link *link)
{
    double began = seconds_now();

    session_begin_connection(session, link->ep);
    expect_event(link->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    session->connect_seconds = seconds_now() - began;
}

void session_connect_reserved(struct session *session, struct link *link)
{
    DAT_RSP_HANDLE rsp;
    uint32_t port;

    if (session->is_server) {
        port = listen_above(session, link->ep, &rsp);
        session_send(session, &port, sizeof port);
        session_begin_connection(session, DAT_HANDLE_NULL);
        expect_event(link->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
        MUST(dat_rsp_free, rsp);
    } else {
        session_receive(session, &port, sizeof port);
        dial(link->ep, &session->server.any, port, session->venue->qos, PURPOSE_DATA);
        expect_event(link->connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    }
}

void session_disconnect(struct session *session, struct link *link)
{
    if (!session->is_server)
        MUST(dat_ep_disconnect, link->ep, DAT_CLOSE_GRACEFUL_FLAG);
    link_await_close(link);
}
