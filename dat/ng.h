/* What dapl-ng's libdat2 offers beyond DAT 2.0. Installed as <dat2/ng.h>. */
#ifndef DAT_NG_H
#define DAT_NG_H

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Why this thread's last dat_ia_open or dat_ib_open_query failed, and what to do about it: one
 * line with no newline. Empty if it succeeded; never NULL. Valid until the thread's next open.
 */
const char *dat_open_failure(void);

#ifdef __cplusplus
}
#endif

#endif
