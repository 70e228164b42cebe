/* Copies an IA's objects into the records of format.h. Only the inspecting thread uses it. */
#ifndef DAPL_INSPECT_SNAPSHOT_H
#define DAPL_INSPECT_SNAPSHOT_H

#include <stdbool.h>
#include <stddef.h>

#include "dapl/inspect/format.h"

struct dapl_ia;

/* Empty when zeroed. Its memory is mapped, since a stuck thread may hold malloc's lock. */
struct dapl_snapshot {
    char *bytes;
    size_t size, capacity;
    bool out_of_memory;
};

/* Waits for the IA's lock until the deadline, and then makes do without it. */
void dapl_snapshot_add(struct dapl_snapshot *snapshot, struct dapl_ia *ia, uint64_t deadline);
void dapl_snapshot_free(struct dapl_snapshot *snapshot);

#endif
