/*
 * An iWARP card completes a request once TCP has it, and a reset then discards it. siw's socket
 * delivers it all the same. So with $ADAPTER_SLOW_WIRE set, each QP's newest send or write
 * completes but stays behind: until the next post, an rdma_disconnect, or the end of a delay.
 */
#include "test/adapters/model.h"

#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { DELAY_MICROSECONDS = 300000, LARGEST_COPY = 1 << 16 };

/* It lasts as long as its QP, since nothing tells when the real device has read the copy. */
struct unsent {
    struct unsent *next;
    struct qp *qp;
    struct ibv_send_wr wr;
    struct ibv_mr *copy;
    bool is_gone;
};

static struct unsent *all;

bool wire_is_slow(void)
{
    return family->fabric == IWARP && getenv("ADAPTER_SLOW_WIRE");
}

void wire_send(const struct qp *qp)
{
    for (struct unsent *unsent = all; unsent; unsent = unsent->next) {
        if (unsent->is_gone || (qp && unsent->qp != qp))
            continue;
        struct ibv_sge segment = whole_of(unsent->copy);
        struct ibv_send_wr wr = unsent->wr, *refused;
        wr.sg_list = &segment;
        unsent->qp->device->real.post_send(unsent->qp->verbs, &wr, &refused);
        unsent->is_gone = true;
    }
}

void wire_reset(const struct qp *qp)
{
    for (struct unsent *unsent = all; unsent; unsent = unsent->next)
        unsent->is_gone |= unsent->qp == qp;
}

void wire_forget(const struct qp *qp)
{
    for (struct unsent **link = &all, *unsent; (unsent = *link);) {
        if (unsent->qp != qp) {
            link = &unsent->next;
            continue;
        }
        *link = unsent->next;
        buffer_free(unsent->copy);
        free(unsent);
    }
}

static void *send_later(void *unused)
{
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    usleep(DELAY_MICROSECONDS);
    LOCKED();
    wire_send(NULL);
    return unused;
}

/* An empty write goes in its place, and makes the completion. */
void wire_hold(struct qp *qp, struct ibv_send_wr *wr, uint64_t length)
{
    if ((wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_RDMA_WRITE) || !length ||
        length > LARGEST_COPY || (wr->send_flags & IBV_SEND_FENCE))
        return;
    struct unsent *unsent = model_allocate(sizeof *unsent);
    *unsent = (struct unsent){all, qp, *wr, buffer_make(qp->verbs->pd, length), false};
    all = unsent;
    segments_gather(unsent->copy->addr, wr->sg_list, length);
    unsent->wr.wr_id = 0;
    unsent->wr.num_sge = 1;
    unsent->wr.send_flags &= IBV_SEND_SOLICITED;
    *wr = (struct ibv_send_wr){.wr_id = wr->wr_id,
                               .opcode = IBV_WR_RDMA_WRITE,
                               .send_flags = wr->send_flags & IBV_SEND_SIGNALED};
    pthread_t thread;
    if (pthread_create(&thread, NULL, send_later, NULL) != 0)
        model_abort("cannot start a thread");
    pthread_detach(thread);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
    {
        LOCKED();
        wire_send(NULL);
    }
    return REAL(rdma_disconnect)(id);
}
