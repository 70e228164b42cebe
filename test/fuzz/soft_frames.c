/* The soft provider's stream of frames, as a TCP peer sends it: whole, in pieces, or as noise. */
#include "test/fuzz/soft_bench.h"

#include "dapl/soft/link/tcp.h"

struct soft_link *peer_make_link(int own_fd)
{
    return soft_tcp_create(own_fd);
}

static void say(int fd, const void *bytes, size_t size)
{
    send(fd, bytes, size, MSG_NOSIGNAL);
}

void peer_move(struct script *script, struct soft_link *link, int fd)
{
    (void)link;
    static const uint8_t payload[32768];
    static uint8_t heard[32768];
    const uint8_t move = script_byte(script);
    if (move < 192) {
        const struct soft_frame frame = script_frame(script);
        say(fd, &frame, sizeof(frame));
        say(fd, payload, DAPL_MIN(move < 176 ? frame.size : frame.size / 2, sizeof(payload)));
    } else if (move < 208) {
        say(fd, payload, script_byte(script) * (move < 200 ? 1UL : 84UL));
    } else if (move < 224) {
        uint8_t noise[sizeof(struct soft_frame)];
        const size_t size = 2 * (move - 207UL);
        script_read(script, noise, size);
        say(fd, noise, size);
    } else if (move < 255) {
        recv(fd, heard, sizeof(heard) >> (move - 224) % 8, 0);
    } else {
        shutdown(fd, SHUT_RD);
    }
}
