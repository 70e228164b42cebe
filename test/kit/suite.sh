# shellcheck shell=bash
# Sourced by suites: counts cases, and ends with the line that run-suites reads.

passed=0 failed=0 skipped=0
# Those of the guest's ports: iWARP has no datagrams.
# shellcheck disable=SC2034
if [ "${VM_DRIVER:-}" = siw ]; then verbs_providers=(cma); else verbs_providers=(cma ucm); fi
scratch=$(mktemp -d); trap 'rm -rf "$scratch"' EXIT

check() { # NAME COMMAND...  One case. Its output is shown only if it fails.
    if "${@:2}" >"$scratch/case.log" 2>&1; then
        echo "ok $1"; passed=$((passed + 1))
    else
        echo "FAIL $1"; failed=$((failed + 1))
        tail -n 40 "$scratch/case.log" | sed 's/^/    /'
    fi
}

skip() { # NAME REASON
    echo "skip $1: $2"; skipped=$((skipped + 1))
}

include() { # NAME COMMAND...  Adds the counts of a command that prints a summary line itself.
    local summary='^([0-9]+) passed, ([0-9]+) failed(, ([0-9]+) skipped)?$' status bad=1
    "${@:2}" 2>&1 | tee "$scratch/included.log" | sed -u "s|^|$1: |"
    status=${PIPESTATUS[0]}
    if [[ $(tail -n 1 "$scratch/included.log") =~ $summary ]]; then
        passed=$((passed + BASH_REMATCH[1])) skipped=$((skipped + ${BASH_REMATCH[4]:-0}))
        bad=${BASH_REMATCH[2]}
        ((bad > 0 || status == 0)) || bad=1
    fi
    failed=$((failed + bad))
}

loads() { # LIBRARY... -- COMMAND...  It succeeds, having loaded these DAT libraries and no others.
    local wanted=() record found
    while [ "$1" != -- ]; do wanted+=("$1"); shift; done
    record=$(mktemp -d -p "$scratch")
    LD_DEBUG=libs LD_DEBUG_OUTPUT=$record/log "${@:2}" || return
    found=$(sed -nE 's/.*calling init: (.*libda(t2|pl).*)/\1/p' "$record"/log.* | xargs -r realpath | sort -u)
    [ "$found" = "$(realpath "${wanted[@]}" | sort -u)" ] || { echo "FAIL: it loaded: $found"; return 1; }
}

finish() {
    echo "$passed passed, $failed failed, $skipped skipped"
    ((failed == 0))
}
