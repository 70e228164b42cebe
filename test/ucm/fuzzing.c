#include "test/ucm/fuzzing.h"

#include <stdlib.h>

enum { MOST_STEPS = 64, QUALIFIER = 5000 };

uint8_t script_byte(struct script *script)
{
    if (!script->left)
        return 0;
    script->left--;
    return *script->bytes++;
}

uint8_t *script_block(struct script *script, size_t size)
{
    uint8_t *block = malloc(size ? size : 1);
    for (size_t i = 0; i < size; i++)
        block[i] = script_byte(script);
    return block;
}

static void act_on_side(struct sim_world *world, uint8_t which, uint8_t what)
{
    static const enum dapl_ep_input endings[] = {DAPL_ON_GRACEFUL_CLOSE, DAPL_ON_ABRUPT_CLOSE,
                                                 DAPL_ON_DTO_FAILED};
    if (!world->side_count)
        return;
    struct sim_side *side = world->sides[which % world->side_count];
    side->drain_time = what % 2 * DAPL_SEC;
    if (what < 128)
        sim_accept(side);
    else if (what < 160)
        sim_reject(side);
    else
        sim_end(side, endings[what % DAPL_COUNT_OF(endings)]);
}

static void restart(struct sim_node *node, bool killed)
{
    (killed ? sim_kill : sim_close_ia)(node);
    sim_boot(node);
    sim_listen(node, QUALIFIER, 2);
}

void script_play(struct script script,
                 void (*forge)(struct script *script, struct sim_node *to, struct sim_node *from))
{
    struct sim_world world = {.forged = true};
    sim_start(&world, 2, 2);
    for (int i = 0; i < 2; i++)
        sim_listen(&world.nodes[i], QUALIFIER, 2);

    for (int steps = 0; script.left && steps < MOST_STEPS; steps++) {
        const uint8_t command = script_byte(&script), detail = script_byte(&script);
        struct sim_node *node = &world.nodes[command & 1], *other = &world.nodes[detail & 1];
        switch (command >> 1 & 7) {
        case 0:
            sim_connect(node, other, QUALIFIER + (detail > 240), DAPL_NEVER, detail & 2);
            break;
        case 1:
            act_on_side(&world, command >> 4, detail);
            break;
        case 2:
            sim_run(&world, DAPL_USEC << detail % 24);
            break;
        case 3:
            if (detail < 8)
                restart(node, detail & 1);
            else
                world.weather.loss = detail & 1 ? 100 : 0;
            break;
        default:
            forge(&script, node, other);
        }
    }
    world.weather.loss = 0;
    sim_finish(&world);
}
