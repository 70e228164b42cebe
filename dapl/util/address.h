/* IP addresses as DAT uses them, and the ports that stand for connection qualifiers. */
#ifndef DAPL_UTIL_ADDRESS_H
#define DAPL_UTIL_ADDRESS_H

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

/* Zero-padded to 28 bytes, which programs built against upstream may copy. */
union dapl_address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
};

struct dapl_address_text {
    char text[INET6_ADDRSTRLEN];
};

/* Takes the host part alone, reading no more than its family has. False if it is not IP. */
bool dapl_address_from(union dapl_address *address, const struct sockaddr *source);
/* Whether it is no IP address, but the LID, QP number and GID that upstream's ucm packs as one. */
bool dapl_address_is_packed(const struct sockaddr *address);
socklen_t dapl_address_size(const union dapl_address *address);
uint16_t dapl_address_port(const struct sockaddr *address);
union dapl_address dapl_address_with_port(const union dapl_address *address, uint16_t port);
bool dapl_address_same_host(const union dapl_address *a, const union dapl_address *b);
bool dapl_address_is_wildcard(const union dapl_address *address);
struct dapl_address_text dapl_address_format(const union dapl_address *address);

/*
 * The local address that a dat.conf entry means by an interface (IPv4 first), a literal address or
 * a host name. If there is none, records the reason for the open and returns false.
 */
bool dapl_address_find_local(const char *name, union dapl_address *address);

/* Whether an interface has this address now; and whether one has, but is down. */
bool dapl_address_is_local(const union dapl_address *address);
bool dapl_address_link_is_down(const union dapl_address *address);

/* Upstream's mapping, which the rdma_cm provider must keep to talk to it. */
static inline uint16_t dapl_qualifier_port(uint64_t qualifier)
{
    return (uint16_t)(qualifier <= UINT16_MAX ? qualifier : qualifier % 32001 + 33534);
}

#endif
