/* An intrusive heap of deadlines (a pairing heap). It never allocates. Zeroed means empty. */
#ifndef DAPL_UTIL_HEAP_H
#define DAPL_UTIL_HEAP_H

#include <stdbool.h>
#include <stdint.h>

struct dapl_heap_node {
    uint64_t key;
    struct dapl_heap_node *child, *sibling;
    struct dapl_heap_node **slot; /* the pointer to this node; NULL when it is in no heap */
};

struct dapl_heap {
    struct dapl_heap_node *least;
};

static inline bool dapl_heap_holds(const struct dapl_heap_node *node)
{
    return node->slot != 0;
}

/* Inserts the node, or moves it if it is in the heap already. */
void dapl_heap_set(struct dapl_heap *heap, struct dapl_heap_node *node, uint64_t key);
/* Does nothing to a node that is in no heap. */
void dapl_heap_remove(struct dapl_heap *heap, struct dapl_heap_node *node);

#endif
