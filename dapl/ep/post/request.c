#include "dapl/ep/post/request.h"

#include <errno.h>

DAT_RETURN dapl_request_measure(struct dapl_request *request, int max_segments, uint32_t *length)
{
    if (request->segment_count < 0 || request->segment_count > max_segments)
        return DAPL_BAD_ARGUMENT(2);
    if (request->segment_count && !request->segments)
        return DAPL_BAD_ARGUMENT(3);
    uint64_t total = 0;
    for (int i = 0; i < request->segment_count; i++) {
        total += request->segments[i].segment_length;
        request->has_empty_segments |= request->segments[i].segment_length == 0;
    }
    *length = (uint32_t)total;
    return total > UINT32_MAX ? DAPL_ERROR(DAT_LENGTH_ERROR, DAT_INVALID_ARG3) : DAT_SUCCESS;
}

DAT_RETURN dapl_check_flags(DAT_COMPLETION_FLAGS flags, DAT_COMPLETION_FLAGS attribute)
{
    const bool is_bad =
        (flags & ~DAPL_COMPLETION_FLAGS) || (flags & ~attribute & DAT_COMPLETION_UNSIGNALLED_FLAG);
    return is_bad ? DAPL_BAD_ARGUMENT(5) : DAT_SUCCESS;
}

DAPL_COLD DAT_RETURN dapl_post_error(int error)
{
    switch (error) {
    case 0:
        return DAT_SUCCESS;
    case ENOMEM:
    case ENOSPC:
    case EAGAIN:
        return DAPL_QUEUE_IS_FULL;
    case EINVAL:
    case EFAULT:
        return DAPL_BAD_ARGUMENT(3);
    case EMSGSIZE:
        return DAPL_ERROR(DAT_LENGTH_ERROR, DAT_NO_SUBTYPE);
    case EACCES:
        return DAPL_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_NO_SUBTYPE);
    case EPERM:
        return DAPL_ERROR(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE);
    case EOPNOTSUPP:
        return DAPL_UNSUPPORTED;
    default:
        return DAPL_ERROR(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE);
    }
}
