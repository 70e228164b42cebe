/*
 * What an MPI's launcher provides outside DAT: a process for each rank, an exchange of addresses,
 * and a barrier. The launcher ends the job when a rank fails, or when none has moved for too long.
 */
#ifndef MPI_JOB_H
#define MPI_JOB_H

#include <netinet/in.h>
#include <stdatomic.h>

#include "test/programs/common/program.h"

enum { MAX_RANKS = 256 };

/* Set before the ranks start. */
struct job {
    unsigned size, rank;
    const char *ia[2];   /* of even and of odd ranks */
    bool on_demand;      /* a pair connects when it first has something to say */
    bool use_sends;      /* packets are sends, not writes into a ring */
    bool separate_mark;  /* a packet's last byte has a write of its own */
    bool yield;          /* after a poll that found nothing */
    bool unawaited_last; /* a last packet to each peer is posted, and nobody polls again */
};
extern struct job job;

struct contact {
    struct sockaddr_in6 address; /* or a sockaddr_in */
    DAT_CONN_QUAL qualifier;
    atomic_bool is_connected_to[MAX_RANKS];
};

/* Runs `rank_main` in job.size processes, and returns once they have all succeeded. */
void job_run(void (*rank_main)(void));
void job_barrier(void);
/* A rank fills in its own, and reads the others' after a barrier. */
struct contact *job_contact(unsigned rank);
/* Tells the launcher that this rank has moved, and what it does next. `what` is a constant. */
void job_report(const char *what, unsigned peer);

#endif
