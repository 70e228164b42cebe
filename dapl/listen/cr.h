/*
 * Connection requests, from their arrival at a service point to the consumer's answer. The IA's
 * lock guards them.
 */
#ifndef DAPL_LISTEN_CR_H
#define DAPL_LISTEN_CR_H

#include "dapl/listen/sp.h"

void dapl_cr_disown_all(struct dapl_sp *sp); /* it is being freed, and they live on */
void dapl_cr_destroy(struct dapl_object *object);

#endif
