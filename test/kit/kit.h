/*
 * What the tests are made of: IAs, memory, endpoints and waits, all through the DAT API.
 * A helper that cannot do its job fails the test. Whatever a test leaves open is closed after it.
 */
#ifndef TEST_KIT_KIT_H
#define TEST_KIT_KIT_H

#include "test/kit/check.h"

#define ALL_ACCESS ((DAT_MEM_PRIV_FLAGS)(DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC))
#define LOCAL_ACCESS (DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG)
#define ABRUPT DAT_CLOSE_ABRUPT_FLAG
#define GRACEFUL DAT_CLOSE_GRACEFUL_FLAG
#define ESTABLISHED DAT_CONNECTION_EVENT_ESTABLISHED
#define DISCONNECTED DAT_CONNECTION_EVENT_DISCONNECTED
#define BROKEN DAT_CONNECTION_EVENT_BROKEN

#define QUEUE_DEPTH 64 /* of an end's receive and request queues */
#define MAX_SEGMENTS 3 /* in one of its operations: all that Intel's X722 takes */
#define SLOT 256       /* operation number N uses the Nth SLOT bytes of the end's memory */
#define MOMENT 10000   /* microseconds in which to watch for what must not happen */
#define DTO(event) ((event).event_data.dto_completion_event_data)
#define BIND(event) ((event).event_data.rmr_completion_event_data)
#define ARRIVAL(event) ((event).event_data.cr_arrival_event_data)
#define CONNECTION(event) ((event).event_data.connect_event_data)
#define ASYNC(event) ((event).event_data.asynch_error_event_data)
#define COOKIE(number) ((DAT_DTO_COOKIE){.as_64 = (number)})

/* An open IA with one PZ. */
struct node {
    DAT_IA_HANDLE ia;
    DAT_EVD_HANDLE async;
    DAT_PZ_HANDLE pz;
    DAT_IA_ATTR attr;
    DAT_PROVIDER_ATTR provider;
    struct sockaddr_in6 address; /* or a sockaddr_in */
    struct listener *listener;   /* see listener_of() */
};

struct listener {
    struct node *node;
    DAT_EVD_HANDLE evd;
    DAT_PSP_HANDLE psp;
    DAT_CONN_QUAL qualifier;
    struct sockaddr_in6 address;
};

struct region {
    unsigned char *bytes;
    size_t size;
    DAT_LMR_HANDLE lmr;
    DAT_LMR_CONTEXT lmr_context;
    DAT_RMR_CONTEXT rmr_context;
};

/* An endpoint with its EVDs and QUEUE_DEPTH slots of memory. */
struct end {
    struct node *node;
    DAT_EP_HANDLE ep;
    DAT_EVD_HANDLE receives, requests, connection;
    struct region memory;
};

/* How an end differs from the usual one. */
struct end_plan {
    const DAT_EP_ATTR *attr;
    DAT_EVD_HANDLE receives, requests, connection;
    DAT_SRQ_HANDLE srq;
    const struct region *memory;
};

struct pair {
    struct end client, server;
};

/* node.c */
struct node *client_node(void); /* both are opened on first use */
struct node *server_node(void);
struct node *node_open(char *name);
void node_close(struct node *node, DAT_CLOSE_FLAGS how);
const char *node_attribute(const struct node *node, const char *name);
bool node_offers(const struct node *node, const char *name);
bool is_soft_roce(const struct node *node);      /* its known faults are in doc/testing.md */
void require_atomics(void);                      /* skips the test if the device has none */
struct listener *listener_of(struct node *node); /* the one that the node's tests share */
struct listener listener_make(struct node *node, DAT_COUNT queue_length, DAT_PSP_FLAGS flags);
DAT_CONN_QUAL unused_qualifier(struct node *node);
DAT_EVD_HANDLE evd_make(struct node *node, DAT_COUNT length, DAT_EVD_FLAGS streams);
DAT_RETURN post_software_event(DAT_EVD_HANDLE evd, uintptr_t number);
DAT_SRQ_HANDLE srq_make(struct node *node, DAT_COUNT depth);
uint64_t counter(DAT_HANDLE object, int which);
bool same_host(const void *address, const void *other);
void *kit_allocate(size_t size); /* zeroed, page-aligned, and freed after the test */
void kit_tear_down(void);

/* fabric.c */
bool is_iwarp(const struct node *node);
bool is_siw(const struct node *node); /* its known faults are in doc/testing.md */
void require_waiting_sends(void);     /* these two skip the test */
void require_immediate_data(void);
/* After its requests have completed, which on iWARP does not show that they have arrived. */
void await_arrival(const struct end *from);
void expect_broken(const struct end *end);         /* on siw it may be DISCONNECTED */
void expect_accept_in_vain(const struct end *end); /* the requester had given up */

/* memory.c */
struct region region_make(struct node *node, size_t size, DAT_MEM_PRIV_FLAGS access);
/* With the least access that lets a read land in it, which on iWARP includes remote write. */
struct region region_for_reads(struct node *node, size_t size);
struct region region_in_zone(struct node *node, DAT_PZ_HANDLE pz, size_t size,
                             DAT_MEM_PRIV_FLAGS access);
DAT_LMR_TRIPLET local_part(const struct region *region, size_t offset, size_t length);
DAT_RMR_TRIPLET remote_part(const struct region *region, size_t offset, size_t length);
/* As arguments of a post. */
#define LOCAL(region, offset, length) ((DAT_LMR_TRIPLET[]){local_part(&(region), offset, length)})
#define REMOTE(region, offset, length) ((DAT_RMR_TRIPLET[]){remote_part(&(region), offset, length)})
void pattern_fill(void *bytes, size_t length, uint64_t seed); /* no byte of a pattern is zero */
void zero_fill(void *bytes, size_t length);
bool has_pattern(const void *bytes, size_t length, uint64_t seed);
void expect_pattern(const void *bytes, size_t length, uint64_t seed);
void expect_zeros(const void *bytes, size_t length);
uint64_t load_word(const void *word);
void await_byte(const void *byte, unsigned char value); /* spins, and makes no DAT call */

/* end.c */
DAT_EP_ATTR usual_attributes(void);
struct end end_make(struct node *node);
struct end end_planned(struct node *node, struct end_plan plan);
struct end_plan end_like(const struct end *end);           /* shares its EVDs and memory */
struct end end_adopt(struct node *node, DAT_EP_HANDLE ep); /* fits out the endpoint of a PSP */
void end_free(struct end *end);
struct pair pair_make(void);
struct pair pair_connected(void);
DAT_RETURN connect_with(const struct end *end, const struct listener *to, DAT_TIMEOUT timeout,
                        DAT_COUNT size, void *private_data);
void start_connect(const struct end *end, const struct listener *to);
DAT_CR_HANDLE next_request(const struct listener *listener);
DAT_CR_PARAM request_parameters(DAT_CR_HANDLE request);
DAT_EP_PARAM ep_parameters(DAT_EP_HANDLE ep);
void accept_and_establish(DAT_CR_HANDLE request, const struct end *client,
                          const struct end *server);
void join(const struct end *client, const struct end *server);
unsigned char *slot(const struct end *end, uint64_t number);
/* A message's number is its cookie, its slot and the seed of its bytes. */
DAT_RETURN try_receive(const struct end *end, uint64_t number);
DAT_RETURN try_send(const struct end *end, uint64_t number, DAT_COMPLETION_FLAGS flags);
void post_receives(const struct end *end, uint64_t first, int count);
void post_sends(const struct end *end, uint64_t first, int count);
void expect_received(const struct end *end, uint64_t first, int count);
void expect_sent(const struct end *end, uint64_t first, int count);
void pass_message(const struct end *from, const struct end *to, uint64_t number);
void expect_working(const struct end *one, const struct end *other);

/* wait.c */
double seconds_now(void);
void pause_briefly(void);
DAT_EVENT next_event(DAT_EVD_HANDLE evd);
DAT_EVENT poll_event(DAT_EVD_HANDLE evd); /* without dat_evd_wait */
DAT_EVENT expect_event(DAT_EVD_HANDLE evd, int number);
void expect_empty(DAT_EVD_HANDLE evd); /* now */
void expect_quiet(DAT_EVD_HANDLE evd); /* for a MOMENT */
DAT_EVENT expect_completion(DAT_EVD_HANDLE evd, uint64_t cookie, DAT_DTO_COMPLETION_STATUS status);
void expect_done(DAT_EVD_HANDLE evd, uint64_t cookie, DAT_DTOS operation, size_t length);
DAT_IB_EXTENSION_EVENT_DATA extension_of(const DAT_EVENT *event);
DAT_IB_EXTENSION_EVENT_DATA expect_extended(DAT_EVD_HANDLE evd, uint64_t cookie,
                                            DAT_IB_EXT_TYPE type, DAT_IB_DTOS operation,
                                            size_t length);
void expect_flushed(DAT_EVD_HANDLE evd, uint64_t first, int count);
/* Each completes once and in order, and none succeeds after one has failed. Counts successes. */
int expect_settled(DAT_EVD_HANDLE evd, uint64_t first, int count);
void expect_state(const struct end *end, DAT_EP_STATE state);
DAT_EVENT expect_established(const struct end *end);
DAT_EVENT expect_end(const struct end *end, DAT_EVENT_NUMBER why); /* and nothing after it */
DAT_EVENT_NUMBER expect_loss(const struct end *end);               /* DISCONNECTED or BROKEN */
DAT_EVENT_NUMBER expect_any_end(const struct end *end);            /* ESTABLISHED may come first */

#define AWAIT(condition)                                                                           \
    for (double give_up = seconds_now() + 1e-6 * options.limit; !(condition); pause_briefly())     \
        if (seconds_now() > give_up)                                                               \
    FAIL("never became true: %s", #condition)

#include "test/kit/positions.h"

#endif
