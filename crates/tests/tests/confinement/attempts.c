// Tries what a sandbox must stop, and prints each attempt that was not refused. The argument is a socket's path.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define REFUSED(error, call) \
    if ((call) != -1 || errno != (error)) printf("%s: %s\n", #call, strerror(errno))

static int reach(int socket, const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    return socket == -1 ? -1 : connect(socket, (struct sockaddr *)&address, sizeof address);
}

int main(int, char **arguments) {
    int pair[2];
    struct rlimit none = {0, 0};
    REFUSED(EPERM, reach(socket(AF_UNIX, SOCK_STREAM, 0), arguments[1]));
    REFUSED(EPERM, socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair));
    REFUSED(EPERM, socketpair(AF_UNIX, SOCK_RAW, 0, pair));
    REFUSED(EISCONN, socketpair(AF_UNIX, SOCK_STREAM, 0, pair) ?: reach(pair[0], arguments[1]));
    REFUSED(EPERM, socket(AF_VSOCK, SOCK_STREAM, 0));
    REFUSED(EPERM, socket(AF_INET, SOCK_RAW, 1));
    REFUSED(EPERM, ioctl(0, TIOCSTI, "x"));
    REFUSED(EPERM, syscall(SYS_ioctl, 0, 1ul << 32 | TIOCSTI, "x"));
    REFUSED(EPERM, ioctl(0, TIOCLINUX, "\3"));
    REFUSED(EPERM, unshare(CLONE_NEWUSER));
    REFUSED(EPERM, syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0));
    REFUSED(ENOSYS, syscall(SYS_clone3, 0, 0));
    REFUSED(ENOSYS, syscall(SYS_io_uring_setup, 0, 0));
    REFUSED(EPERM, syscall(SYS_keyctl, 0, -3, 0));
    REFUSED(EPERM, syscall(SYS_bpf, 0, 0, 0));
    REFUSED(EPERM, umount2("/root", MNT_DETACH));
    REFUSED(EPERM, chroot("/tmp"));
    REFUSED(EPERM, open("/tmp/file", O_CREAT | O_WRONLY, 04755));
    REFUSED(EPERM, fchmod(creat("/tmp/file", 0755), 02755));
    REFUSED(EPERM, ptrace(PTRACE_SEIZE, 1, 0, 0));
    REFUSED(EPERM, prlimit(1, RLIMIT_CORE, &none, 0));
    REFUSED(ENOENT, open("/proc/1/root", O_PATH));
    REFUSED(EROFS, open("/proc/self/comm", O_WRONLY));
    REFUSED(EBADF, fcntl(7, F_GETFD));
    puts("tried");
}
