//! The system calls that a sandbox may make, on each architecture. Those that are not here are denied.

use linux_raw_sys::{general as linux, ioctl};
pub use syscalls::Sysno;

macro_rules! calls {
    ($($name:ident)*) => { &[$(Sysno::$name),*] };
}

/// What seccomp calls this architecture.
pub const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

/// The calls that are allowed with any arguments.
pub const FREE: [&[Sysno]; 2] = [COMMON, NATIVE];

const COMMON: &[Sysno] = calls! {
    // Files
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range dup dup3 fcntl flock
    fstat statx statfs fstatfs getdents64 getcwd chdir fchdir faccessat faccessat2 readlinkat mkdirat unlinkat symlinkat
    linkat renameat renameat2 fchown fchownat umask utimensat truncate ftruncate fallocate fadvise64 readahead fsync
    fdatasync sync syncfs sync_file_range sendfile splice tee vmsplice copy_file_range pipe2 memfd_create
    getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr removexattr lremovexattr
    fremovexattr inotify_init1 inotify_add_watch inotify_rm_watch io_setup io_destroy io_submit io_cancel io_getevents
    // Memory
    brk mmap munmap mremap mprotect madvise mincore msync mlock mlock2 munlock mlockall munlockall membarrier mbind
    get_mempolicy set_mempolicy pkey_alloc pkey_free pkey_mprotect mseal
    // Processes
    execve execveat exit exit_group wait4 waitid getpid getppid gettid getpgid setpgid getsid setsid set_tid_address
    set_robust_list get_robust_list rseq futex futex_waitv prctl seccomp landlock_create_ruleset landlock_add_rule
    landlock_restrict_self ptrace process_vm_readv process_vm_writev pidfd_open getrlimit setrlimit getrusage times
    getuid geteuid getresuid getgid getegid getresgid getgroups setuid setreuid setresuid setfsuid setgid setregid
    setresgid setfsgid setgroups capget capset
    // Scheduling
    sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getscheduler sched_setscheduler
    sched_getattr sched_setattr sched_get_priority_max sched_get_priority_min sched_rr_get_interval getpriority
    setpriority ioprio_get ioprio_set getcpu
    // Signals
    kill tkill tgkill pidfd_send_signal rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend
    rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo sigaltstack signalfd4 restart_syscall
    // Time and waiting
    clock_gettime clock_getres clock_nanosleep gettimeofday nanosleep getitimer setitimer timer_create timer_delete
    timer_gettime timer_settime timer_getoverrun timerfd_create timerfd_gettime timerfd_settime eventfd2 ppoll pselect6
    epoll_create1 epoll_ctl epoll_pwait epoll_pwait2
    // Sockets that it has
    bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt sendto recvfrom sendmsg
    recvmsg sendmmsg recvmmsg
    // Its own IPC namespace
    shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink mq_timedsend
    mq_timedreceive mq_notify mq_getsetattr
    // The machine
    uname sysinfo getrandom
};

#[cfg(target_arch = "x86_64")]
const NATIVE: &[Sysno] = calls! {
    stat lstat newfstatat access readlink mkdir rmdir unlink symlink link rename chown lchown utime utimes futimesat
    getdents dup2 pipe poll select epoll_create epoll_wait eventfd signalfd inotify_init fork vfork getpgrp pause alarm
    time arch_prctl
};
#[cfg(target_arch = "aarch64")]
const NATIVE: &[Sysno] = calls!(fstatat);

/// The calls that set a file's mode, each with the number of that argument.
pub const MODE_SETTERS: &[(Sysno, u32)] = &[
    (Sysno::fchmod, 1),
    (Sysno::fchmodat, 2),
    (Sysno::fchmodat2, 2),
    (Sysno::mknodat, 2),
    #[cfg(target_arch = "x86_64")]
    (Sysno::chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (Sysno::mknod, 1),
    #[cfg(target_arch = "x86_64")]
    (Sysno::creat, 1),
];

/// The calls that open a file, each with the number of the flags' argument. The mode is the next.
pub const OPENERS: &[(Sysno, u32)] = &[
    (Sysno::openat, 2),
    #[cfg(target_arch = "x86_64")]
    (Sysno::open, 1),
];

/// The flags with which they make a file.
pub const CREATING: u32 = linux::O_CREAT | linux::__O_TMPFILE;

/// The flags with which `clone` and `unshare` make a namespace.
pub const NEW_NAMESPACE: u32 = linux::CLONE_NEWNS
    | linux::CLONE_NEWCGROUP
    | linux::CLONE_NEWUTS
    | linux::CLONE_NEWIPC
    | linux::CLONE_NEWUSER
    | linux::CLONE_NEWPID
    | linux::CLONE_NEWNET;

/// The `ioctl` requests that type into a terminal, paste into it, or change its line discipline.
pub const TYPING: [u32; 3] = [ioctl::TIOCSTI, ioctl::TIOCLINUX, ioctl::TIOCSETD];
