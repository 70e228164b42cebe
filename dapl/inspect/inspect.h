/*
 * Lets `datinfo --pid` look at a provider's IAs. It owns one thread and two descriptors while any
 * IA is open. The thread sleeps until a reader connects. No lock may be held at these calls.
 */
#ifndef DAPL_INSPECT_INSPECT_H
#define DAPL_INSPECT_INSPECT_H

struct dapl_ia;

/* An IA works whether or not it can be inspected, so this does not fail. */
void dapl_inspect_add(struct dapl_ia *ia);
/* Does nothing to an IA that this process did not add. */
void dapl_inspect_remove(const struct dapl_ia *ia);

#endif
