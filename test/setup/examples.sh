# shellcheck shell=bash
# Cases that run the examples of RDMA and of an SRQ on any adapter. Sources programs.sh.
. test/kit/programs.sh

buffer_is_read_and_written() { # IA ADDRESS
    start server read_write "$1" $port && says server listening &&
        gives 0 '^the server had: Write here$' read_write "$1" $port "$2" Hello &&
        ends server 0 '^the client wrote: Hello$'
}

each_connections_messages_come_in_order() { # IA
    local n
    gives 0 connection srq "$1" && diff <(sort -sk 2,2 "$scratch/it") \
        <(for n in {0..3}; do printf "connection $n: message %d of client $n\n" 0 1 2; done)
}
