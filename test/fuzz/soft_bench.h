/*
 * One soft QP with no core around it, for a fuzzer to play the peer of. The input is a script: the
 * consumer's moves are made here, and the peer's by the target. Whatever the peer does, operations
 * complete once and in order, and memory that it has no right to stays as it was.
 */
#ifndef TEST_FUZZ_SOFT_BENCH_H
#define TEST_FUZZ_SOFT_BENCH_H

#include "dapl/soft/qp/qp.h"

struct script {
    const uint8_t *bytes;
    size_t left;
};

/* Zeros once the script has run out. */
void script_read(struct script *script, void *to, size_t size);
uint8_t script_byte(struct script *script);
/* Mostly one that is nearly right, with real keys and addresses. */
struct soft_frame script_frame(struct script *script);

/* The target's part. `fd` is the peer's end of the socket. */
struct soft_link *peer_make_link(int own_fd);
void peer_move(struct script *script, struct soft_link *link, int fd);

#endif
