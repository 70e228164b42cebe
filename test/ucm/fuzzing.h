/*
 * What the two fuzz targets share. The input is a script for two simulated nodes: ordinary calls
 * bring them into every state, and `forge` turns other bytes into a packet for one of them.
 * Whatever arrives, the rules of dapl/cm.h must hold, every timer must end and nothing may leak.
 */
#ifndef TEST_UCM_FUZZING_H
#define TEST_UCM_FUZZING_H

#include "test/ucm/sim.h"

struct script {
    const uint8_t *bytes;
    size_t left;
};

/* Past its end, a script reads as zeros. */
uint8_t script_byte(struct script *script);
/* In a block of exactly `size` bytes, so that a read beyond them shows. Free it. */
uint8_t *script_block(struct script *script, size_t size);

void script_play(struct script script,
                 void (*forge)(struct script *script, struct sim_node *to, struct sim_node *from));

#endif
