/*
 * Every IA name there is: dat.conf's, then the ports', then `soft`. dat.conf is read once, on
 * first use, and never changes afterwards. The ports are looked up afresh, since they come and go.
 */
#ifndef DAT_CATALOG_H
#define DAT_CATALOG_H

#include "dat/entry.h"

/* Whether an IA registered as `have` can serve a request for `want`. */
bool dat_key_serves(const DAT_PROVIDER_INFO *have, const DAT_PROVIDER_INFO *want);

/*
 * Appends the entries to try for a request, in order; they all have one key. If there are none,
 * returns false and sets the failure to what is wrong with the request.
 */
bool dat_catalog_match(const DAT_PROVIDER_INFO *want, struct dat_entries *matches);

#endif
