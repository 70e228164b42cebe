# shellcheck shell=bash
# Sourced by what runs Debian's programs, whose connects siw fails now and then in two ways. Their
# acceptors send first, which costs about one connect in 70 on either library. And rdma_cm may choose
# a port that TCP holds, after which upstream's library gives up. siw's log tells both from the rest.

again_if_siw_fails_a_connect() { # CLEAN_UP COMMAND...
    [[ ${VM_DRIVER:-} == siw && ${RDMA_ADDR0:-} ]] || { "${@:2}"; return; }
    local early_send='reason=2, status=-22' # IW_CM_EVENT_CONNECT_REPLY, EINVAL
    local port_in_use='failed: -9[89]'      # EADDRINUSE, EADDRNOTAVAIL
    echo 'module siw func siw_cm_upcall +p; module siw func siw_connect +p' >/proc/dynamic_debug/control
    for _ in 1 2; do
        dmesg --clear
        ! "${@:2}" || return 0
        [[ $(dmesg) =~ $early_send|$port_in_use ]] || return 1
        echo 'siw failed the connect; starting again'
        "$1"
    done
    "${@:2}"
}
