/*
 * The LMR or RMR behind each remote key, in ia->remote_keys. Posts and completions read it, so it
 * has a leaf lock, ia->key_lock. These change it, and need the IA's lock and no other.
 */
#ifndef DAPL_MEMORY_KEYS_H
#define DAPL_MEMORY_KEYS_H

#include "dapl/base/ia.h"

bool dapl_key_reserve(struct dapl_ia *ia); /* so that the next add cannot fail */
bool dapl_key_add(struct dapl_object *owner, DAT_RMR_CONTEXT key);
void dapl_key_remove(struct dapl_object *owner, DAT_RMR_CONTEXT key);

#endif
