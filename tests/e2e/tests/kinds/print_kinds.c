/* Prints the kind and the JSON of every event from the daemon on the socket argv[1]. */
#include <stdio.h>

#include <ibwatch.h>

int main(int argc, char **argv)
{
    ibwatch_options options = { .size = sizeof options, .socket = argv[argc - 1] };
    ibwatch *watcher;
    ibwatch_event *event;

    if (ibwatch_open(&options, &watcher) == 0 &&
        ibwatch_register_trap(watcher, 0xffff, NULL, NULL) == 0 &&
        ibwatch_register(watcher, IBWATCH_SRP_TARGETS | IBWATCH_WITH_SNAPSHOT, NULL, 0, NULL, NULL) == 0) {
        while (ibwatch_wait(watcher, -1, &event) == 0) {
            /* The JSON of an event is an object, to which this adds two fields. */
            if (event->kind != IBWATCH_EVENT_DIAGNOSTIC)
                printf("{\"c_kind\":%u,\"c_kind_name\":\"%s\",%s\n", event->kind, event->kind_name, event->json + 1);
            fflush(stdout);
            ibwatch_event_free(event);
        }
    }
    fprintf(stderr, "error: %s\n", ibwatch_error());
    return 1;
}
