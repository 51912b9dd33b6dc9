/*
 * Drops each peer when its port dies, and ends when none is left.
 *
 *     cc drop_dead_peers.c $(pkg-config --cflags --libs ibwatch) -o drop_dead_peers
 *     ./drop_dead_peers GID...
 */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

#include <ibwatch.h>

#define MAX_PEERS 64

struct peer {
    const char *address;
    int dropped;
};

/* Returns how many peers the event made us drop. */
static int handle(const ibwatch_event *event)
{
    int dropped = 0;

    switch (event->kind) {
    case IBWATCH_EVENT_PORT_DOWN:
        for (size_t i = 0; i < event->context_count; i++) {
            struct peer *peer = event->contexts[i];

            printf("dropping %s\n", peer->address);
            dropped += !peer->dropped;
            peer->dropped = 1;
        }
        break;
    case IBWATCH_EVENT_GAP: /* Keep every peer: those that died are reported when the gap ends. */
        printf("blind: %s\n", event->detail);
        break;
    case IBWATCH_EVENT_SYNCED:
        printf("watching: %llu up\n", (unsigned long long)event->count);
        break;
    case IBWATCH_EVENT_DIAGNOSTIC:
        fprintf(stderr, "%s; %s\n", event->detail, event->remedy);
        break;
    }
    fflush(stdout);
    return dropped;
}

int main(int argc, char **argv)
{
    struct peer peers[MAX_PEERS];
    int left = argc - 1;
    ibwatch *watcher;
    sigset_t stop;

    if (left < 1 || left > MAX_PEERS) {
        fprintf(stderr, "usage: %s GID... (at most %d)\n", argv[0], MAX_PEERS);
        return 2;
    }

    /* A process that a signal kills would leave its subscriptions behind. */
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);

    int result = ibwatch_open(NULL, &watcher);
    for (int i = 0; i < left && result == 0; i++) {
        ibwatch_gid gid;

        peers[i] = (struct peer){ .address = argv[i + 1] };
        result = ibwatch_gid_parse(peers[i].address, &gid);
        if (result == 0)
            result = ibwatch_register(watcher, IBWATCH_LISTED_PORTS, &gid, 1, &peers[i], NULL);
    }

    struct pollfd fds[] = {
        { .fd = result == 0 ? ibwatch_fd(watcher) : -1, .events = POLLIN },
        { .fd = signalfd(-1, &stop, SFD_CLOEXEC), .events = POLLIN },
    };
    while (result == 0 && left > 0 && poll(fds, 2, -1) > 0 && !fds[1].revents) {
        ibwatch_event *event;

        while ((result = ibwatch_wait(watcher, 0, &event)) == 0) {
            left -= handle(event);
            ibwatch_event_free(event);
        }
        if (result == -ETIMEDOUT)
            result = 0;
    }

    if (result < 0)
        fprintf(stderr, "error: %s\n%s\n", ibwatch_error(), ibwatch_remedy());
    ibwatch_close(watcher);
    return result < 0;
}
