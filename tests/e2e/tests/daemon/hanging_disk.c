/* Preloaded into a daemon: its writes to files wait while its folder has a file named `hang`. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset)
{
    while (access("hang", F_OK) == 0)
        usleep(20000);
    return syscall(SYS_pwrite64, fd, bytes, count, offset);
}
