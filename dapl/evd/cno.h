/* Consumer notification objects. A CNO's own lock guards it, and the triggers that it has. */
#ifndef DAPL_EVD_CNO_H
#define DAPL_EVD_CNO_H

#include "dapl/base/ia.h"

struct dapl_cno;

/* All that a CNO knows of one of its EVDs. */
struct dapl_trigger {
    DAT_EVD_HANDLE evd;
    struct dapl_list link; /* while the CNO remembers it */
};

/* These have the EVD's lock; the last two the IA's as well. */
void dapl_cno_notify(struct dapl_cno *cno, struct dapl_trigger *trigger);
void dapl_cno_attach(struct dapl_cno *cno);
void dapl_cno_detach(struct dapl_cno *cno, struct dapl_trigger *trigger);

void dapl_cno_destroy(struct dapl_object *object);

#endif
