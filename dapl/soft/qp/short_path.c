#include "dapl/soft/qp/short_path.h"

DAPL_NOINLINE bool soft_qp_learn_key(struct dapl_qp *qp, struct soft_known_key *known, uint32_t key,
                                     uint64_t address, uint32_t length, uint32_t rights)
{
    const struct soft_region *region = known == &qp->source_key
                                           ? soft_key_find(&qp->keys, key, address, length, rights)
                                           : soft_qp_expose(qp, key, address, length, rights);
    if (region)
        *known = (struct soft_known_key){key, region->start, region->length};
    return region;
}
