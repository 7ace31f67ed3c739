/* sabotage LOG FAULT PROCESS CALL COMMAND [ARG...]
 *
 * Runs COMMAND, and spoils one system call of one process that runs a program whose name begins with "jobcell".
 * PROCESS counts those from 0, in the order of their birth. CALL counts, from 0, its calls that can have that FAULT:
 *
 *   ENOSPC EIO ENOMEM EMFILE EAGAIN EINTR   the call fails so
 *   ENOMEM*N and so on                      so do the next N - 1 that can, as when a shortage lasts
 *   ENOSYS                                  so does every later one of its kind, in any process
 *   KILL                                    the process gets SIGKILL before the call
 *   CRASH                                   all of those processes do
 *
 * LOG gets a line "spoilt ..." with the call, and "ended" when COMMAND has. With -1 for PROCESS nothing is spoilt, and
 * it gets "calls FAULT PROCESS COUNT" for each fault and process. The exit status is COMMAND's, or 128 and its signal,
 * once all that it has started has ended. Needs root.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define TROUBLE 99

enum { SPACE = 1, IO = 2, MEMORY = 4, FILES = 8, AGAIN = 16, INTERRUPT = 32, NEW = 64, DEATH = 128 };
/* What the first arguments are. An error of a disk needs a descriptor that is a file. */
enum { FD = 256, PATH = 512, AT_PATH = 1024 };
enum { READS = IO | MEMORY, WRITES = READS | SPACE, OPENS = MEMORY | FILES };

static const struct {
    const char *name;
    int kind, error;
} FAULTS[] = {
    {"ENOSPC", SPACE, ENOSPC}, {"EIO", IO, EIO},          {"ENOMEM", MEMORY, ENOMEM},
    {"EMFILE", FILES, EMFILE}, {"EAGAIN", AGAIN, EAGAIN}, {"EINTR", INTERRUPT, EINTR},
    {"ENOSYS", NEW, ENOSYS},   {"KILL", DEATH, 0},        {"CRASH", DEATH, 0},
};

#define CALL(name, kinds) {#name, SYS_##name, (kinds) | DEATH}
static const struct call {
    const char *name;
    int number, kinds;
} CALLS[] = {
#ifdef SYS_open
    CALL(open, OPENS | IO | PATH),
    CALL(mkdir, WRITES | PATH),
    CALL(rename, WRITES | PATH),
    CALL(unlink, READS | PATH),
    CALL(rmdir, READS | PATH),
    CALL(access, READS | PATH),
    CALL(poll, MEMORY | INTERRUPT),
    CALL(epoll_wait, INTERRUPT),
#endif
    CALL(openat, OPENS | IO | AT_PATH),
    CALL(openat2, OPENS | IO | AT_PATH),
    CALL(mkdirat, WRITES | AT_PATH),
    CALL(renameat, WRITES | AT_PATH),
    CALL(renameat2, WRITES | AT_PATH),
    CALL(linkat, WRITES | AT_PATH),
    CALL(symlinkat, WRITES | PATH),
    CALL(unlinkat, READS | AT_PATH),
    CALL(faccessat, READS | AT_PATH),
    CALL(faccessat2, READS | NEW | AT_PATH),
    CALL(newfstatat, READS | AT_PATH),
    CALL(statx, READS | NEW | AT_PATH),
    CALL(chdir, READS | PATH),
    CALL(read, READS | FD),
    CALL(pread64, READS | FD),
    CALL(getdents64, READS | FD),
    CALL(write, WRITES | FD),
    CALL(writev, WRITES | FD),
    CALL(pwrite64, WRITES | FD),
    CALL(fsync, WRITES | FD),
    CALL(fdatasync, WRITES | FD),
    CALL(ftruncate, WRITES | FD),
    CALL(fallocate, WRITES | FD),
    CALL(copy_file_range, WRITES | NEW | FD),
    CALL(splice, WRITES),
    CALL(socket, OPENS),
    CALL(socketpair, OPENS),
    CALL(accept4, OPENS | INTERRUPT),
    CALL(bind, MEMORY | SPACE),
    CALL(connect, MEMORY),
    CALL(sendto, MEMORY),
    CALL(sendmsg, MEMORY | INTERRUPT),
    CALL(recvfrom, INTERRUPT),
    CALL(recvmsg, INTERRUPT),
    CALL(pipe2, OPENS),
    CALL(eventfd2, OPENS),
    CALL(signalfd4, OPENS),
    CALL(memfd_create, OPENS),
    CALL(epoll_create1, OPENS),
    CALL(inotify_init1, OPENS),
    CALL(pidfd_open, OPENS),
    CALL(open_tree, OPENS),
    CALL(fsopen, OPENS),
    CALL(fsmount, OPENS),
    CALL(mount, MEMORY),
    CALL(move_mount, MEMORY),
    CALL(unshare, MEMORY),
    CALL(setns, MEMORY),
    CALL(mmap, MEMORY),
    CALL(clone, MEMORY | AGAIN),
    CALL(clone3, MEMORY | AGAIN | NEW),
    CALL(execve, READS | AGAIN | PATH),
    CALL(close_range, NEW),
    CALL(ppoll, MEMORY | INTERRUPT),
    CALL(epoll_pwait, INTERRUPT),
    CALL(wait4, INTERRUPT),
    CALL(waitid, INTERRUPT),
    CALL(flock, INTERRUPT),
    CALL(futex, INTERRUPT),
    CALL(kill, 0),
    CALL(exit, 0),
    CALL(exit_group, 0),
};

static struct {
    int pid, pidfd, calls[COUNT(FAULTS)];
} processes[256];
static size_t born;
static FILE *log_file;

static char *in_proc(int task, const char *name, int fd) {
    static char path[64];
    snprintf(path, sizeof path, fd < 0 ? "/proc/%d/%s" : "/proc/%d/%s/%d", task, name, fd);
    return path;
}

/* The number of the task's process, or -1 if it runs another's program. */
static int number_of(int task) {
    char program[4096] = "", line[256];
    if (readlink(in_proc(task, "exe", -1), program, sizeof program - 1) < 0) return -1;
    if (strncmp(basename(program), "jobcell", 7)) return -1;
    int pid = 0;
    FILE *status = fopen(in_proc(task, "status", -1), "re");
    while (status && !pid && fgets(line, sizeof line, status)) sscanf(line, "Tgid: %d", &pid);
    if (status) fclose(status);
    size_t number = 0;
    while (number < born && processes[number].pid != pid) number++;
    if (!pid || number == COUNT(processes)) return -1;
    if (number == born) {
        processes[born].pid = pid;
        processes[born++].pidfd = syscall(SYS_pidfd_open, pid, 0);
    }
    return number;
}

static int can_have(const struct call *call, const struct seccomp_notif *news, int kind) {
    const __u64 *arguments = news->data.args;
    struct stat file;
    if (call->number == SYS_futex) {
        int operation = arguments[1] & FUTEX_CMD_MASK;
        return kind == INTERRUPT && (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET);
    }
    if (call->number == SYS_openat && kind == SPACE) return !!(arguments[2] & O_CREAT);
    if (call->kinds & FD && kind != DEATH) {
        if (stat(in_proc(news->pid, "fd", arguments[0]), &file)) return 0;
        /* An eventfd may pass for a file, with no name. */
        char name;
        if (readlink(in_proc(news->pid, "fd", arguments[0]), &name, 1) < 1 || name != '/') return 0;
        if (!S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode)) return 0;
    }
    return !!(call->kinds & kind);
}

static void describe(const struct call *call, const struct seccomp_notif *news) {
    char subject[200] = "", name[32] = "";
    struct iovec here = {subject, sizeof subject - 1};
    struct iovec there = {(void *)news->data.args[call->kinds & AT_PATH ? 1 : 0], sizeof subject - 1};
    if (call->kinds & (PATH | AT_PATH)) process_vm_readv(news->pid, &here, 1, &there, 1, 0);
    if (call->kinds & FD && readlink(in_proc(news->pid, "fd", news->data.args[0]), subject, sizeof subject - 1) < 0)
        strcpy(subject, "?");
    FILE *comm = fopen(in_proc(news->pid, "comm", -1), "re");
    if (!comm || fscanf(comm, "%31s", name) < 1) strcpy(name, "?");
    if (comm) fclose(comm);
    fprintf(log_file, "spoilt %s: %s(%s)\n", name, call->name, subject);
}

/* Starts the command under a filter that asks us about each of the CALLS, and returns where the questions come. */
static int start(char **command, int *child) {
    struct sock_filter code[2 * COUNT(CALLS) + 2] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    for (size_t i = 0; i < COUNT(CALLS); i++) {
        code[2 * i + 1] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALLS[i].number, 0, 1);
        code[2 * i + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    }
    code[COUNT(code) - 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {COUNT(code), code};
    volatile int *listener = mmap(NULL, sizeof *listener, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *child = syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
    if (*child < 0) err(TROUBLE, "clone");
    if (!*child) {
        *listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
        if (*listener >= 0) execvp(*command, command);
        err(TROUBLE, "%s", *command);
    }
    while (!*listener) usleep(50);
    if (*listener < 0 || unshare(CLONE_FILES)) exit(TROUBLE);
    return *listener;
}

int main(int argc, char **argv) {
    size_t fault = 0;
    char *star = argc > 5 ? strchr(argv[2], '*') : NULL;
    int lasting = star ? (*star = 0, atoi(star + 1)) : 1;
    while (argc > 5 && fault < COUNT(FAULTS) && strcmp(FAULTS[fault].name, argv[2])) fault++;
    if (argc < 6 || fault == COUNT(FAULTS)) errx(TROUBLE, "usage: sabotage LOG FAULT PROCESS CALL COMMAND [ARG...]");
    if (!(log_file = fopen(argv[1], "we"))) err(TROUBLE, "%s", argv[1]);
    setvbuf(log_file, NULL, _IOLBF, 0);
    int victim = atoi(argv[3]), countdown = atoi(argv[4]), kind = FAULTS[fault].kind, missing = -1, child, status = 0;
    int listener = start(argv + 5, &child);
    struct pollfd waits[] = {{listener, POLLIN, 0}, {syscall(SYS_pidfd_open, child, 0), POLLIN, 0}};
    /* Whoever reads the command's output is not to wait for us. */
    for (int fd = 0; fd < 3; fd++) dup2(open("/dev/null", O_RDWR), fd);

    while (poll(waits, COUNT(waits), -1) >= 0 && !(waits[0].revents & POLLHUP)) {
        if (waits[1].revents && waitpid(child, &status, 0) == child) {
            waits[1].fd = -1;
            fputs("ended\n", log_file);
        }
        struct seccomp_notif news = {0};
        if (!(waits[0].revents & POLLIN) || ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &news)) continue;
        struct seccomp_notif_resp answer = {.id = news.id};
        const struct call *call = CALLS;
        while (call->number != news.data.nr) call++;
        int process = countdown > -lasting || call->number == missing ? number_of(news.pid) : -1;
        for (size_t i = 0; victim < 0 && process >= 0 && i < COUNT(FAULTS); i++)
            processes[process].calls[i] += can_have(call, &news, FAULTS[i].kind);
        if (process >= 0 && process == victim && countdown > -lasting && can_have(call, &news, kind) && countdown-- <= 0) {
            describe(call, &news);
            answer.error = -FAULTS[fault].error;
            missing = kind == NEW ? call->number : -1;
            for (size_t i = 0; kind == DEATH && i < born; i++)
                if ((int)i == victim || !strcmp(argv[2], "CRASH"))
                    syscall(SYS_pidfd_send_signal, processes[i].pidfd, SIGKILL, 0, 0);
            if (kind == DEATH) continue;
        }
        if (process >= 0 && call->number == missing) answer.error = -ENOSYS;
        answer.flags = answer.error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE;
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
    if (waits[1].fd >= 0 && waitpid(child, &status, 0) == child) fputs("ended\n", log_file);
    for (size_t process = 0; victim < 0 && process < born; process++)
        for (size_t i = 0; i < COUNT(FAULTS); i++)
            fprintf(log_file, "calls %s %zu %d\n", FAULTS[i].name, process, processes[process].calls[i]);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
