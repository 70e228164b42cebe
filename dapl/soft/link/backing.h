/* The file behind memory that a program mapped as shared, by which a peer can map it too. */
#ifndef DAPL_SOFT_BACKING_H
#define DAPL_SOFT_BACKING_H

#include <stdint.h>

struct soft_backing {
    int fd; /* O_PATH, so closing it leaves the program's file locks alone */
    uint64_t device, inode;
    uint64_t offset; /* of the region's first byte */
};

/* NULL unless the range lies in one writable mapping of a file in memory, open or with a name. */
struct soft_backing *soft_backing_find(uint64_t address, uint64_t length);
void soft_backing_free(struct soft_backing *backing);

#endif
