/* libdaploucm.so.2 never uses TCP. */
#include "openib_ucm/scm/scm.h"

const bool scm_is_spoken = false;
