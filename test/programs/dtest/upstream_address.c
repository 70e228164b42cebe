/*
 * The notice is 128 bytes, which start with the string "LID:QPN:SCOPE:ADDRESS:NAME". The numbers
 * are hexadecimal, and the first three are for upstream's ucm, whose addresses are not IP ones.
 * Ours ends with a mark, in bytes that upstream's client does not read.
 */
#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test/programs/dtest/upstream.h"

enum { NOTICE_PORT = 15828, CONNECT_LIMIT_S = 1 };

#define OUR_MARK "dapl-ng"

struct wire_notice {
    char text[128 - sizeof OUR_MARK];
    char mark[sizeof OUR_MARK];
};

static struct {
    bool runs;
    int socket;
    pthread_t thread;
    struct wire_notice notice;
} service;

static void *serve(void *unused)
{
    for (int peer; (peer = accept(service.socket, NULL, NULL)) >= 0 || errno == ECONNABORTED;)
        if (peer >= 0) {
            send(peer, &service.notice, sizeof service.notice, MSG_NOSIGNAL);
            close(peer);
        }
    return unused;
}

void notice_start_serving(const struct session *session)
{
    const struct sockaddr_in *ia = (const struct sockaddr_in *)&session->server.any;
    in_addr_t address = ia->sin_family == AF_INET ? ia->sin_addr.s_addr : 0;
    /* A client may name any address of this host. */
    struct sockaddr_in where = {.sin_family = AF_INET, .sin_port = htons(NOTICE_PORT)};
    int on = 1;

    snprintf(service.notice.text, sizeof service.notice.text, "0000:00000000:00000000:%08x:%s",
             address, session->venue->ia_name);
    strcpy(service.notice.mark, OUR_MARK);
    service.socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    service.runs = service.socket >= 0 &&
                   setsockopt(service.socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                   bind(service.socket, (struct sockaddr *)&where, sizeof where) == 0 &&
                   listen(service.socket, 1) == 0 &&
                   (errno = pthread_create(&service.thread, NULL, serve, NULL)) == 0;
    if (!service.runs)
        note("upstream's dtest will not find this server: TCP port %d: %s", NOTICE_PORT,
             strerror(errno));
}

void notice_stop_serving(void)
{
    if (!service.runs)
        return;
    shutdown(service.socket, SHUT_RDWR);
    pthread_join(service.thread, NULL);
    close(service.socket);
}

/* The time limit is for a firewall that lets only DAT through. */
static int connect_to(const struct addrinfo *where)
{
    struct timeval to_connect = {.tv_sec = CONNECT_LIMIT_S},
                   to_read = {.tv_sec = program.timeout_s};
    int peer = socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (peer < 0)
        return -1;
    setsockopt(peer, SOL_SOCKET, SO_SNDTIMEO, &to_connect, sizeof to_connect);
    setsockopt(peer, SOL_SOCKET, SO_RCVTIMEO, &to_read, sizeof to_read);
    if (connect(peer, where->ai_addr, where->ai_addrlen) == 0)
        return peer;
    close(peer);
    return -1;
}

static bool read_notice(int peer, struct server_notice *notice)
{
    struct wire_notice wire;
    char digits[9];

    if (recv(peer, &wire, sizeof wire, MSG_WAITALL) != sizeof wire)
        return false;
    *notice = (struct server_notice){.is_ours = memcmp(wire.mark, OUR_MARK, sizeof wire.mark) == 0};
    wire.mark[0] = '\0';
    if (sscanf((char *)&wire, "%*x:%*x:%*x:%8[0-9a-f]:%99s", digits, notice->ia_name) != 2)
        return false;

    struct in_addr address = {strtoul(digits, NULL, 16)};
    if (address.s_addr)
        inet_ntop(AF_INET, &address, notice->address, sizeof notice->address);
    return true;
}

bool notice_fetch(const char *host, struct server_notice *notice)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *all;
    char port[8];
    int peer = -1;

    snprintf(port, sizeof port, "%d", NOTICE_PORT);
    if (getaddrinfo(host, port, &hints, &all) != 0)
        return false;
    for (const struct addrinfo *where = all; where && peer < 0; where = where->ai_next)
        peer = connect_to(where);
    freeaddrinfo(all);
    if (peer < 0)
        return false;

    bool is_read = read_notice(peer, notice);
    close(peer);
    return is_read;
}
