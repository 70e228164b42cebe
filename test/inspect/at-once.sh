# shellcheck shell=bash
# datinfo spends a second asleep in each report, so these tests run side by side.
. test/kit/providers.sh
parts=()

start() { # COMMAND...  One that adds to the counts, such as on_soft.
    local part
    part=$(mktemp -dp "$scratch")
    parts+=("$part")
    (scratch=$part; "$@"; finish) >"$part/log" 2>&1 &
}

gather() {
    wait
    for part in "${parts[@]}"; do include part cat "$part/log"; done
}

# shellcheck disable=SC2034
hung_programs=(-k send_with_no_receive -k after_broken -k stopped_peer)
