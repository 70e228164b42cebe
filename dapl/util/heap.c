#include "dapl/util/heap.h"

#include <stddef.h>

static void put(struct dapl_heap_node **slot, struct dapl_heap_node *node)
{
    *slot = node;
    if (node)
        node->slot = slot;
}

/* Joins two trees. The caller sets the sibling and slot of the root that results. */
static struct dapl_heap_node *meld(struct dapl_heap_node *a, struct dapl_heap_node *b)
{
    if (!a || !b)
        return a ? a : b;
    struct dapl_heap_node *parent = b->key < a->key ? b : a, *child = parent == a ? b : a;
    put(&child->sibling, parent->child);
    put(&parent->child, child);
    return parent;
}

static struct dapl_heap_node *meld_siblings(struct dapl_heap_node *first)
{
    struct dapl_heap_node *pairs = NULL, *tree = NULL;
    while (first) {
        struct dapl_heap_node *second = first->sibling, *rest = second ? second->sibling : NULL;
        struct dapl_heap_node *pair = meld(first, second);
        pair->sibling = pairs;
        pairs = pair;
        first = rest;
    }
    while (pairs) {
        struct dapl_heap_node *rest = pairs->sibling;
        tree = meld(tree, pairs);
        pairs = rest;
    }
    return tree;
}

static void add_tree(struct dapl_heap *heap, struct dapl_heap_node *tree)
{
    put(&heap->least, meld(heap->least, tree));
    if (heap->least)
        heap->least->sibling = NULL;
}

void dapl_heap_remove(struct dapl_heap *heap, struct dapl_heap_node *node)
{
    if (!dapl_heap_holds(node))
        return;
    put(node->slot, node->sibling);
    add_tree(heap, meld_siblings(node->child));
    *node = (struct dapl_heap_node){.key = node->key};
}

void dapl_heap_set(struct dapl_heap *heap, struct dapl_heap_node *node, uint64_t key)
{
    dapl_heap_remove(heap, node);
    node->key = key;
    add_tree(heap, node);
}
