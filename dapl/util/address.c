#include "dapl/util/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <string.h>

#include "dapl/util/inject.h"
#include "dapl/util/log.h"

bool dapl_address_from(union dapl_address *address, const struct sockaddr *source)
{
    /* Programs pass copies at any alignment. */
    union dapl_address copy = {0};
    memcpy(&copy, source, sizeof(copy.v4));
    *address = (union dapl_address){0};
    if (copy.any.sa_family == AF_INET) {
        address->v4.sin_addr = copy.v4.sin_addr;
    } else if (copy.any.sa_family == AF_INET6) {
        memcpy(&copy, source, sizeof(copy.v6));
        address->v6.sin6_addr = copy.v6.sin6_addr;
        if (IN6_IS_ADDR_LINKLOCAL(&copy.v6.sin6_addr))
            address->v6.sin6_scope_id = copy.v6.sin6_scope_id;
    } else {
        return false;
    }
    address->any.sa_family = copy.any.sa_family;
    return true;
}

/* The flow label holds the QP's number, and the scope's last byte its type, UD. */
bool dapl_address_is_packed(const struct sockaddr *address)
{
    enum { QP_TYPE_UD = 4 };
    union dapl_address copy = {0};
    memcpy(&copy, address, sizeof(copy.v4));
    if (copy.any.sa_family != AF_INET6)
        return false;
    memcpy(&copy, address, sizeof(copy.v6));
    return copy.v6.sin6_flowinfo && (ntohl(copy.v6.sin6_scope_id) & UINT8_MAX) == QP_TYPE_UD;
}

socklen_t dapl_address_size(const union dapl_address *address)
{
    return address->any.sa_family == AF_INET6 ? sizeof(address->v6) : sizeof(address->v4);
}

/* Both families keep the port in the same place. */
uint16_t dapl_address_port(const struct sockaddr *address)
{
    struct sockaddr_in copy;
    memcpy(&copy, address, sizeof(copy));
    return ntohs(copy.sin_port);
}

union dapl_address dapl_address_with_port(const union dapl_address *address, uint16_t port)
{
    union dapl_address result = *address;
    result.v4.sin_port = htons(port);
    return result;
}

bool dapl_address_same_host(const union dapl_address *a, const union dapl_address *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return false;
    return a->any.sa_family == AF_INET6 ? IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr)
                                        : a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
}

bool dapl_address_is_wildcard(const union dapl_address *address)
{
    return address->any.sa_family == AF_INET6 ? IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)
                                              : address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

struct dapl_address_text dapl_address_format(const union dapl_address *address)
{
    struct dapl_address_text result = {"none"};
    if (address->any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, &address->v6.sin6_addr, result.text, sizeof(result.text));
    else if (address->any.sa_family == AF_INET)
        inet_ntop(AF_INET, &address->v4.sin_addr, result.text, sizeof(result.text));
    return result;
}

static int merit(const union dapl_address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr) ? 1 : 2;
    return address->any.sa_family == AF_INET ? 3 : 0;
}

static void keep_better(union dapl_address *best, const struct sockaddr *source)
{
    union dapl_address candidate;
    if (source && dapl_address_from(&candidate, source) && merit(&candidate) > merit(best))
        *best = candidate;
}

static bool find_on_interface(const char *name, union dapl_address *address)
{
    struct ifaddrs *all;
    if (DAPL_TRY(-1, getifaddrs, &all) != 0) {
        dapl_open_fault("cannot list the addresses of %s: %s", name, strerror(errno));
        return false;
    }
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (strcmp(entry->ifa_name, name) == 0)
            keep_better(address, entry->ifa_addr);
    freeifaddrs(all);
    if (!merit(address))
        dapl_open_absent("interface %s has no IP address; give it one with: ip address add "
                         "ADDRESS/PREFIX dev %s",
                         name, name);
    return merit(address);
}

/* Stock dat.conf files name many absent interfaces, and probing them must not wait for DNS. */
static bool looks_like_interface(const char *name)
{
    static const char *const stems[] = {"ib",  "ibp", "ibs",  "eth", "eno",
                                        "enp", "ens", "bond", "mic", "scif"};
    for (size_t i = 0; i < DAPL_COUNT_OF(stems); i++) {
        const size_t length = strlen(stems[i]);
        if (strncmp(name, stems[i], length) == 0 && isdigit((unsigned char)name[length]))
            return !name[length + strspn(name + length, "0123456789.:dfnps")];
    }
    return false;
}

bool dapl_address_find_local(const char *name, union dapl_address *address)
{
    *address = (union dapl_address){0};
    if (if_nametoindex(name))
        return find_on_interface(name, address);

    const bool is_no_host = looks_like_interface(name) || strchr(name, ':');
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                                   .ai_flags = is_no_host ? AI_NUMERICHOST : 0};
    struct addrinfo *all;
    if (getaddrinfo(name, NULL, &hints, &all) == 0) {
        for (const struct addrinfo *entry = all; entry; entry = entry->ai_next)
            keep_better(address, entry->ai_addr);
        freeaddrinfo(all);
    }
    if (!merit(address))
        dapl_open_absent("there is no interface, address or host called %s; `ip address` lists "
                         "this machine's",
                         name);
    return merit(address);
}

enum presence { ABSENT, DOWN, UP };

static enum presence presence_of(const union dapl_address *address)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return UP;
    enum presence presence = ABSENT;
    union dapl_address found;
    for (const struct ifaddrs *entry = all; entry && presence != UP; entry = entry->ifa_next)
        if (entry->ifa_addr && dapl_address_from(&found, entry->ifa_addr) &&
            dapl_address_same_host(&found, address))
            presence = entry->ifa_flags & IFF_RUNNING ? UP : DOWN;
    freeifaddrs(all);
    return presence;
}

bool dapl_address_is_local(const union dapl_address *address)
{
    return presence_of(address) != ABSENT;
}

bool dapl_address_link_is_down(const union dapl_address *address)
{
    return presence_of(address) == DOWN;
}
