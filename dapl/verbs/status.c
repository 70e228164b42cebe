/* A work completion's status, in DAT's terms. */
#include "dapl/verbs/objects.h"

DAT_DTO_COMPLETION_STATUS dapl_verbs_status(enum ibv_wc_status status, bool is_receive)
{
    switch (status) {
    case IBV_WC_SUCCESS:
        return DAT_DTO_SUCCESS;
    case IBV_WC_WR_FLUSH_ERR:
        return DAT_DTO_ERR_FLUSHED;
    case IBV_WC_LOC_LEN_ERR:
        return DAT_DTO_ERR_LOCAL_LENGTH;
    /* Soft-RoCE says one of these two of a message that is longer than its receive. */
    case IBV_WC_LOC_QP_OP_ERR:
        return is_receive ? DAT_DTO_ERR_LOCAL_LENGTH : DAT_DTO_ERR_LOCAL_EP;
    case IBV_WC_REM_INV_REQ_ERR:
        return is_receive ? DAT_DTO_ERR_LOCAL_LENGTH : DAT_DTO_ERR_REMOTE_RESPONDER;
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
        return DAT_DTO_ERR_LOCAL_PROTECTION;
    case IBV_WC_MW_BIND_ERR:
        return DAT_RMR_OPERATION_FAILED;
    case IBV_WC_BAD_RESP_ERR:
        return DAT_DTO_ERR_BAD_RESPONSE;
    case IBV_WC_REM_ACCESS_ERR:
        return DAT_DTO_ERR_REMOTE_ACCESS;
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_REM_ABORT_ERR:
        return DAT_DTO_ERR_REMOTE_RESPONDER;
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return DAT_DTO_ERR_RECEIVER_NOT_READY;
    default:
        return DAT_DTO_ERR_TRANSPORT;
    }
}
