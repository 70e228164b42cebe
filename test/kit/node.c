#define KIT_SOURCE
#include "test/kit/kit.h"
#include "test/kit/process.h"

#include <pthread.h>

#define PAGE 4096

static struct block {
    struct block *next;
    void *bytes;
    bool is_node;
} * blocks;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;
static struct node *client, *server;

static void *allocate(size_t size, bool is_node)
{
    struct block *block = malloc(sizeof *block);
    CHECK(block && posix_memalign(&block->bytes, PAGE, size) == 0);
    memset(block->bytes, 0, size);
    block->is_node = is_node;
    pthread_mutex_lock(&blocks_lock);
    block->next = blocks;
    blocks = block;
    pthread_mutex_unlock(&blocks_lock);
    return block->bytes;
}

void *kit_allocate(size_t size)
{
    return allocate(size, false);
}

void kit_tear_down(void)
{
    position_set("closing what the test left open", 0);
    for (struct block *block = blocks; block; block = block->next)
        if (block->is_node && ((struct node *)block->bytes)->ia)
            node_close(block->bytes, ABRUPT);
    peers_kill();
    for (struct block *next; blocks; blocks = next) {
        next = blocks->next;
        free(blocks->bytes);
        free(blocks);
    }
    client = server = NULL;
}

struct node *node_open(char *name)
{
    struct node *node = allocate(sizeof *node, true);
    DAT_RETURN result = dat_ia_open(name, 8, &node->async, &node->ia);
    if (result != DAT_SUCCESS)
        FAIL("cannot open %s: %s", name, return_name(result));
    OK(dat_ia_query(node->ia, NULL, DAT_IA_FIELD_ALL, &node->attr, DAT_PROVIDER_FIELD_ALL,
                    &node->provider));
    OK(dat_pz_create(node->ia, &node->pz));

    /* MPI libraries pass 16 bytes of an IPv4 address around, so no more may be needed. */
    const struct sockaddr *address = node->attr.ia_address_ptr;
    memcpy(&node->address, address,
           address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof node->address);
    return node;
}

void node_close(struct node *node, DAT_CLOSE_FLAGS how)
{
    OK(dat_ia_close(node->ia, how));
    node->ia = NULL;
}

struct node *client_node(void)
{
    if (!client || !client->ia)
        client = node_open(options.ia);
    return client;
}

struct node *server_node(void)
{
    if (!server || !server->ia)
        server = node_open(options.peer_ia);
    return server;
}

const char *node_attribute(const struct node *node, const char *name)
{
    for (int i = 0; i < node->provider.num_provider_specific_attr; i++)
        if (strcmp(node->provider.provider_specific_attr[i].name, name) == 0)
            return node->provider.provider_specific_attr[i].value;
    return NULL;
}

bool node_offers(const struct node *node, const char *name)
{
    const char *value = node_attribute(node, name);
    return value && strcmp(value, "TRUE") == 0;
}

bool is_soft_roce(const struct node *node)
{
    const char *device = node_attribute(node, "DAT_IB_DEVICE_NAME");
    return device && strncmp(device, "rxe", 3) == 0;
}

void require_atomics(void)
{
    if (!node_offers(client_node(), DAT_IB_ATTR_FETCH_AND_ADD) ||
        !node_offers(server_node(), DAT_IB_ATTR_CMP_AND_SWAP))
        test_skip("the device has no atomic operations");
}

DAT_RETURN post_software_event(DAT_EVD_HANDLE evd, uintptr_t number)
{
    DAT_EVENT event = {.event_number = DAT_SOFTWARE_EVENT};
    event.event_data.software_event_data.pointer = (void *)number;
    return dat_evd_post_se(evd, &event);
}

DAT_EVD_HANDLE evd_make(struct node *node, DAT_COUNT length, DAT_EVD_FLAGS streams)
{
    DAT_EVD_HANDLE evd;
    OK(dat_evd_create(node->ia, length, DAT_HANDLE_NULL, streams, &evd));
    return evd;
}

DAT_SRQ_HANDLE srq_make(struct node *node, DAT_COUNT depth)
{
    if (!node->provider.srq_supported)
        test_skip("the device has no shared receive queues");
    DAT_SRQ_HANDLE srq;
    DAT_SRQ_ATTR attr = {.max_recv_dtos = depth, .max_recv_iov = 2};
    OK(dat_srq_create(node->ia, node->pz, &attr, &srq));
    return srq;
}

struct listener listener_make(struct node *node, DAT_COUNT queue_length, DAT_PSP_FLAGS flags)
{
    struct listener listener = {.node = node, .address = node->address};
    listener.evd = evd_make(node, queue_length, DAT_EVD_CR_FLAG);
    OK(dat_psp_create_any(node->ia, &listener.qualifier, listener.evd, flags, &listener.psp));
    return listener;
}

struct listener *listener_of(struct node *node)
{
    if (!node->listener) {
        node->listener = kit_allocate(sizeof *node->listener);
        *node->listener = listener_make(node, 8, DAT_PSP_CONSUMER_FLAG);
    }
    return node->listener;
}

DAT_CONN_QUAL unused_qualifier(struct node *node)
{
    struct listener listener = listener_make(node, 1, DAT_PSP_CONSUMER_FLAG);
    OK(dat_psp_free(listener.psp));
    OK(dat_evd_free(listener.evd));
    return listener.qualifier;
}

uint64_t counter(DAT_HANDLE object, int which)
{
    DAT_UINT64 values[DCNT_IA_ALL_COUNTERS];
    memset(values, 0xff, sizeof values);
    OK(dat_ib_query_counters(object, which, values, 0));
    return values[which];
}

bool same_host(const void *address, const void *other)
{
    const struct sockaddr_in *in = address, *other_in = other;
    const struct sockaddr_in6 *in6 = address, *other_in6 = other;
    if (!address || !other || in->sin_family != other_in->sin_family)
        return false;
    return in->sin_family == AF_INET ? in->sin_addr.s_addr == other_in->sin_addr.s_addr
                                     : IN6_ARE_ADDR_EQUAL(&in6->sin6_addr, &other_in6->sin6_addr);
}
