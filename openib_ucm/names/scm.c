/* libdaploscm.so.2 also talks to the upstream library of that name. */
#include "openib_ucm/scm/scm.h"

const bool scm_is_spoken = true;
