/* Counts the protocol's memory apart from the simulator's, and makes its allocations fail. */
#include <malloc.h>
#include <stdlib.h>

#include "test/ucm/sim.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names */
void *__real_calloc(size_t count, size_t size);
void __real_free(void *memory);

static struct dapl_map blocks;    /* Check frees much that did not come from calloc */
static volatile bool bookkeeping; /* the compiler cannot know that calloc reads it */
static size_t in_use, peak;
static struct sim_world *starved;

void *__wrap_calloc(size_t count, size_t size)
{
    if (bookkeeping)
        return __real_calloc(count, size);
    if (starved && sim_below(starved, 1000) < starved->weather.allocation_failures)
        return NULL;
    void *memory = sim_allocate(count * size);
    bookkeeping = true;
    if (!dapl_map_put(&blocks, (uintptr_t)memory, memory))
        abort();
    bookkeeping = false;
    in_use += malloc_usable_size(memory);
    peak = DAPL_MAX(peak, in_use);
    return memory;
}

void __wrap_free(void *memory)
{
    if (!bookkeeping && dapl_map_get(&blocks, (uintptr_t)memory)) {
        dapl_map_remove(&blocks, (uintptr_t)memory);
        in_use -= malloc_usable_size(memory);
    }
    __real_free(memory);
}
/* NOLINTEND(bugprone-reserved-identifier) */

size_t sim_memory(void)
{
    return in_use;
}

size_t sim_peak_memory(void)
{
    const size_t result = peak;
    peak = in_use;
    return result;
}

void sim_starve(struct sim_world *world)
{
    starved = world;
}

void *sim_allocate(size_t size)
{
    void *memory = __real_calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

void sim_release(void *memory)
{
    __real_free(memory);
}
