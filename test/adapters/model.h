/*
 * What a model knows of each verbs object. The program holds the real device's objects, and these
 * records are found by their addresses. One lock guards them all, and is never held across a call
 * that may wait for another thread.
 */
#ifndef TEST_ADAPTERS_MODEL_H
#define TEST_ADAPTERS_MODEL_H

#include <netinet/in.h>

#include "test/adapters/family.h"

/* The function of this name in libibverbs, librdmacm or libc. */
#define REAL(function)                                                                             \
    __extension__({                                                                                \
        static void *_Atomic address;                                                              \
        if (!address)                                                                              \
            address = real_function(#function);                                                    \
        (__typeof__(function) *)address;                                                           \
    })

/* Holds the lock to the end of the block. */
#define LOCKED() __attribute__((cleanup(model_unlock), unused)) const int held = model_lock()

#define MIN(a, b) ((a) < (b) ? (a) : (b))

enum { NOBODY = 0xfffff0 /* a QP number that is never given out */ };

/* It owns the records of its UD queue pairs, by number. */
struct device {
    struct ibv_context *verbs;
    struct ibv_context_ops real;
    int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);
    struct ibv_device_attr real_attr, attr;
    struct ibv_pd *pd; /* for pinning CQs */
    struct in_addr address;
    uint8_t address_gid; /* its index on the real device */
};

/* A work request, from its post until it is polled. The real device knows it by `number`. */
struct work {
    struct work *next, *previous;
    struct queue *queue;
    uint64_t number, due;
    struct ibv_wc wc;         /* has the program's wr_id */
    struct ibv_mr *scattered; /* where a small receive waits to be polled */
    bool is_signalled;
    int segment_count;
    struct ibv_sge segments[]; /* of a receive */
};

/* Work that has not completed, oldest first; or a CQ's completions. */
struct queue {
    struct work *first, *last;
    uint32_t count, capacity, segments;
    uint32_t scatter_to_cqe;
    struct qp *sender; /* if it is a send queue */
};

struct cq {
    struct ibv_cq *verbs;
    struct device *device;
    struct queue ready;
    struct ibv_mr *ring;
    int arms; /* since the last event was read */
    bool solicited_only;
};

struct qp {
    struct ibv_qp *verbs;
    struct device *device;
    struct queue sends, receives;
    uint32_t inline_size, real_inline_size;
    uint16_t pkey_index;
    bool has_failed, was_initialised;
};

struct srq {
    struct queue receives;
    uint32_t reported_depth;
};

/* model.c. A record is filed under its object and 0, or under its owner and a number. */
void *real_function(const char *name);
int model_lock(void);
void model_unlock(const int *cancel_state);
void *model_allocate(size_t size);
void record_add(const void *owner, uint64_t number, void *record);
void *record_find(const void *owner, uint64_t number);
void *record_remove(const void *owner, uint64_t number);
void *record_of(const void *object); /* takes the lock itself */
uint64_t power_of_two(uint64_t least);
uint64_t nanoseconds_now(void);
_Noreturn void model_abort(const char *why);

/* memory.c */
bool key_allows(const struct ibv_pd *pd, const struct ibv_sge *segment, unsigned access);
struct ibv_mw *model_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
struct ibv_mr *buffer_make(struct ibv_pd *pd, size_t size); /* the model's own, registered */
void buffer_free(struct ibv_mr *buffer);
struct ibv_sge whole_of(const struct ibv_mr *buffer);
void segments_gather(void *to, const struct ibv_sge *from, size_t length);
void segments_scatter(const struct ibv_sge *to, const void *from, size_t length);

/* cq.c. All but the two operations need the lock. */
struct work *work_add(struct queue *queue, uint64_t wr_id, int segment_count);
void work_drop(struct work *work);
void queue_clear(struct queue *queue);
void qp_fail(struct qp *qp);
void qp_purge(struct qp *qp);
int model_poll_cq(struct ibv_cq *verbs, int count, struct ibv_wc *wc);
int model_req_notify_cq(struct ibv_cq *verbs, int solicited_only);

/* post.c */
int model_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **refused);
int model_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused);
int model_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr,
                        struct ibv_recv_wr **refused);
int model_bind_mw(struct ibv_qp *verbs, struct ibv_mw *mw, struct ibv_mw_bind *bind);

/* wire.c. All but the first need the lock. */
bool wire_is_slow(void);
void wire_hold(struct qp *qp, struct ibv_send_wr *wr, uint64_t length);
void wire_send(const struct qp *qp); /* what it holds of this QP's, or of all */
void wire_reset(const struct qp *qp);
void wire_forget(const struct qp *qp);

/* fabric.c */
enum { IPOIB_PKEY = 0x8001, IPOIB_PKEY_INDEX = 1, OPA_MTU_10240 = 7 };
extern _Thread_local uint32_t qp_number_from_cm; /* the peer of the path that rdma_cm last gave */
void port_describe(struct device *device, struct ibv_port_attr *attr);
uint16_t lid_of(const union ibv_gid *gid);
bool needs_grh(uint16_t lid);
void gid_to_infiniband(union ibv_gid *gid);
void gid_to_roce(union ibv_gid *gid);
int path_to_real(struct device *device, struct ibv_ah_attr *path, bool *leads_nowhere);
void path_to_nowhere(struct device *device, struct ibv_ah_attr *path);
void datagram_arrives(struct device *device, struct work *work);

#endif
