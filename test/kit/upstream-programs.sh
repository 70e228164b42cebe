# shellcheck shell=bash
# Sourced by the suites that run our dtest and dapltest against Debian's. Debian's exit with 0
# after most failures, so they are judged by what they say. The suite sets $ia and $host.
# shellcheck disable=SC2154
. test/kit/programs.sh

ours() { exec "$BUILD/bin/$1" "${@:2}"; }
debian() { LD_LIBRARY_PATH=${DEBIAN_LIBRARIES-$BUILD/lib} exec stdbuf -oL "/usr/bin/$1" "${@:2}"; }

has_no_complaint() { # NAME
    ! grep -E '[Ee]rror|ERR|FAIL|[Ff]ail|[Mm]ismatch|unexpected|\bbad ' "$scratch/$1" ||
        { cat "$scratch/$1"; return 1; }
}

ends_well() { ends "$1" 0 "${@:2}" && has_no_complaint "$1"; } # NAME PATTERN...
hands_out_address() { grep -q ':3DD4 0*:0000 0A ' /proc/net/tcp || is_gone server; }

dtest_pair() { # ours|debian ours|debian OPTION...  The server, then the client.
    start server "$1" dtest -P "$ia" "${@:3}" && says server waiting && eventually hands_out_address &&
        start client "$2" dtest -P "$ia" -h "$host" "${@:3}" &&
        ends_well client 'Test Complete. PASSED' && ends_well server 'Test Complete. PASSED'
}

serve() { # ours|debian [OPTION...]
    start server "$1" dapltest -T S -D "$ia" "${@:2}" && says server 'Service Point Ready'
}

ask() { # ours|debian PATTERN ARGUMENT...
    start client "$1" dapltest "$3" "$4" -D "$ia" -s "$host" "${@:5}" &&
        ends_well client "$2" 'Client Exiting' && ! is_gone server
}

quit() { # ours|debian [OPTION...]
    start client "$1" dapltest -T Q -D "$ia" -s "$host" "${@:2}" && ends_well client 'Client Exiting' &&
        ends_well server '\): +Exiting'
}

dapltest_pair() { # ours|debian ours|debian  The server, then the clients.
    local stats='Total WQE|completed successfully' read_segments=3
    # On siw, upstream's library fills only the first segment of a read.
    [[ $1 != debian || ${VM_DRIVER:-} != siw ]] || read_segments=1
    serve "$1" &&
        ask "$2" "$stats" -T T -i 5 client SR 100 3 -f server SR 200 -f &&
        ask "$2" "$stats" -T T -i 5 -V -t 2 -w 2 client RW 512 2 server RR 256 $read_segments server RW 777 client RR 99 &&
        ask "$2" "$stats" -T T -i 3 -V -r -P -w 2 client SR 33 2 &&
        ask "$2" '^raw: RW, 20, 4096, 2, 4,' -T P -i 20 -p 4 RW 4096 2 &&
        ask "$2" '^raw: RR, 20, 100, 1,' -T P -i 20 -m p RR 100 &&
        quit "$2"
}
