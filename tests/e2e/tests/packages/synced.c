#include <stdio.h>

#include <ibwatch.h>

int main(void)
{
    ibwatch_options options = { .size = sizeof options, .scenario = "quiet" };
    ibwatch *watcher;

    if (ibwatch_open(&options, &watcher) < 0 || ibwatch_wait_synced(watcher, 60000) < 0) {
        fprintf(stderr, "%s\n", ibwatch_error());
        return 1;
    }
    ibwatch_close(watcher);
    puts("synced");
    return 0;
}
