/* Intrusive, circular, doubly linked lists. A zeroed link is on no list. */
#ifndef DAPL_UTIL_LIST_H
#define DAPL_UTIL_LIST_H

#include <stdbool.h>

#include "dapl/util/compiler.h"

struct dapl_list {
    struct dapl_list *next, *prev;
};

static inline void dapl_list_init(struct dapl_list *head)
{
    head->next = head->prev = head;
}

static inline bool dapl_list_is_empty(const struct dapl_list *head)
{
    return head->next == head;
}

static inline bool dapl_list_is_linked(const struct dapl_list *link)
{
    return link->next != NULL;
}

static inline void dapl_list_append(struct dapl_list *head, struct dapl_list *link)
{
    link->next = head;
    link->prev = head->prev;
    head->prev->next = link;
    head->prev = link;
}

/* Does nothing to a link that is on no list. */
static inline void dapl_list_remove(struct dapl_list *link)
{
    if (!dapl_list_is_linked(link))
        return;
    link->prev->next = link->next;
    link->next->prev = link->prev;
    link->next = link->prev = NULL;
}

/* Removes and returns the first link, or NULL. */
static inline struct dapl_list *dapl_list_shift(struct dapl_list *head)
{
    struct dapl_list *link = head->next;
    if (link == head)
        return NULL;
    head->next = link->next;
    link->next->prev = head;
    link->next = link->prev = NULL;
    return link;
}

/*
 * The body may remove or free the current item, but no other. The inner loop runs once to declare
 * the item; a break leaves it with the mark still set, which ends the outer loop too.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and names */
#define dapl_list_each(type, item, head, member)                                                   \
    for (struct dapl_list *item##_link = (head)->next, *item##_after = item##_link->next,          \
                          *item##_ended = NULL;                                                    \
         item##_link != (head) && !item##_ended;                                                   \
         item##_link = item##_after, item##_after = item##_link->next)                             \
        for (type *item =                                                                          \
                 (item##_ended = item##_link, dapl_container_of(item##_link, type, member));       \
             item##_ended; item##_ended = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
