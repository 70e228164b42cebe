/* Checking a request, wherever it is posted. These need no lock. */
#ifndef DAPL_EP_POST_REQUEST_H
#define DAPL_EP_POST_REQUEST_H

#include "dapl/base/dto.h"

/* Checks the segment list, notes whether any is empty, and adds up their lengths. */
DAT_RETURN dapl_request_measure(struct dapl_request *request, int max_segments, uint32_t *length);
DAT_RETURN dapl_check_flags(DAT_COMPLETION_FLAGS flags, DAT_COMPLETION_FLAGS attribute);
/* What the errno value from a transport's post means to the consumer. */
DAT_RETURN dapl_post_error(int error);

#endif
