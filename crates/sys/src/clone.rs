//! Making processes. One that shares its parent's memory starts as fast from a parent of 100 GiB as from one of 1 MiB.

use std::{
    arch::asm,
    mem::ManuallyDrop,
    ops::Deref,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    ptr::{self, NonNull},
    sync::atomic::AtomicI32,
};

use linux_raw_sys::general::{
    CLONE_CLEAR_SIGHAND, CLONE_FILES, CLONE_INTO_CGROUP, CLONE_NEWPID, CLONE_NEWUSER, CLONE_PARENT,
    CLONE_PARENT_SETTID, CLONE_SETTLS, CLONE_VFORK, CLONE_VM, SIGCHLD, clone_args,
};
use rustix::{
    fs::{self, Mode, OFlags},
    io::{Errno, Result},
    mm::{MprotectFlags, mprotect},
    process::Pid,
};
use syscalls::Sysno;

use crate::{Mapping, exit, signals};

/// At least one page, whatever the page size.
const GUARD: usize = 64 << 10;
const STACK: usize = 1 << 20;
/// Room for libc's own thread-locals, `errno` above all, on either side of the thread pointer.
const THREAD_AREA: usize = 256 << 10;

/// A process that runs in our memory, on a stack of its own, and the value that we share with it.
///
/// It is only dropped by [`Child::release`]: otherwise the value and the stack stay, as the process may still use them.
#[derive(Debug)]
pub struct Child<T> {
    pid: Pid,
    shared: NonNull<T>,
    memory: ManuallyDrop<Mapping>,
}

// SAFETY: it owns a `T` that another process reads, like an `Arc<T>`.
unsafe impl<T: Send + Sync> Send for Child<T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Child<T> {}

/// What lies on top of a child's stack.
struct Start<T, H> {
    shared: T,
    handles: ManuallyDrop<H>,
    entry: fn(&T, H) -> u8,
}

impl<T: Sync> Child<T> {
    /// Starts a process that runs `entry` and exits with its result. It gets a copy of our descriptor table, and so its
    /// own `handles`. It has no signal handlers. With `announced`, its end sends SIGCHLD; otherwise it is hidden from
    /// any `wait` but [`reap`](crate::reap). With `init`, it is PID 1 of a new namespace.
    ///
    /// # Safety
    /// - The calling thread has all signals blocked.
    /// - `entry` does not allocate, take a lock, use a thread-local or unwind.
    /// - `handles` owns nothing but descriptors, and `shared` holds none that `entry` uses or that are not also there.
    /// - All that `shared` and `handles` borrow outlives the process.
    pub unsafe fn spawn<H>(
        shared: T,
        handles: &H,
        entry: fn(&T, H) -> u8,
        init: bool,
        announced: bool,
    ) -> Result<Self> {
        let memory = Mapping::new(GUARD + STACK + 2 * THREAD_AREA)?;
        // SAFETY: every offset lies in the new mapping, `start` is aligned, and the caller vouches for the rest.
        unsafe {
            mprotect(memory.start, GUARD, MprotectFlags::empty())?;
            let bottom = memory.start.byte_add(GUARD);
            let start = bottom.byte_add(STACK).cast::<Start<T, H>>().sub(1).map_addr(|at| at & !63);
            const { assert!(align_of::<Start<T, H>>() <= 64 && size_of::<Start<T, H>>() < STACK / 2) };
            start.write(Start { shared, handles: ManuallyDrop::new(ptr::read(handles)), entry });

            // libc's wrappers look at their thread's block, and ours may be gone by then. The child gets a blank one,
            // which on x86_64 points to itself in its first and third word.
            let thread = bottom.byte_add(STACK + THREAD_AREA).cast::<usize>();
            thread.write(thread.addr());
            thread.add(2).write(thread.addr());

            let args = clone_args {
                stack: bottom.addr() as u64,
                stack_size: (start.addr() - bottom.addr()) as u64,
                tls: thread.addr() as u64,
                exit_signal: if announced { SIGCHLD.into() } else { 0 },
                ..arguments(CLONE_VM | CLONE_SETTLS | init_flags(init))
            };
            let shared = NonNull::new_unchecked(&raw mut (*start).shared);
            match clone(args, enter::<T, H>, start.cast()) {
                Ok(pid) => Ok(Self { pid, shared, memory: ManuallyDrop::new(memory) }),
                Err(errno) => {
                    shared.drop_in_place();
                    Err(errno)
                }
            }
        }
    }
}

unsafe fn enter<T, H>(start: *mut ()) -> u8 {
    // SAFETY: `spawn` put a `Start` there. The parent only reads `shared`, and never touches `handles`.
    unsafe {
        let start = start.cast::<Start<T, H>>();
        ((*start).entry)(&(*start).shared, ManuallyDrop::take(&mut (*start).handles))
    }
}

impl<T> Child<T> {
    /// The process's id, which stays its own until it is reaped.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Drops the shared value and the stack.
    ///
    /// # Safety
    /// The process has ended, and so has, or has executed a program, each one that it gave our memory to.
    pub unsafe fn release(mut self) {
        // SAFETY: nobody else uses them any more.
        unsafe {
            self.shared.drop_in_place();
            ManuallyDrop::drop(&mut self.memory);
        }
    }
}

impl<T> Deref for Child<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it lives until `release`, and is only ever shared.
        unsafe { self.shared.as_ref() }
    }
}

/// Starts a copy of this process that runs `entry` and exits with its result. With `init`, the copy is PID 1 of a new
/// namespace.
///
/// # Safety
/// The calling thread has all signals blocked, and `entry` does not allocate, take a lock or unwind.
pub unsafe fn fork<F: FnOnce() -> u8>(init: bool, entry: F) -> Result<Pid> {
    let args = clone_args { exit_signal: SIGCHLD.into(), ..arguments(init_flags(init)) };
    let mut entry = Some(entry);
    // SAFETY: the child takes the closure from its own copy of our stack.
    unsafe { clone(args, call_once::<F>, (&raw mut entry).cast()) }
}

/// Starts a child of our parent, in our memory, and waits until it has executed a program or ended. Its id is in `pid`
/// before it runs. With `cgroup` it is born there, or the call fails with `NOSYS`.
///
/// # Safety
/// As for [`Child::spawn`].
pub unsafe fn vfork_sibling<F: FnOnce() -> u8>(cgroup: Option<BorrowedFd>, pid: &AtomicI32, entry: F) -> Result<()> {
    let mut args = arguments(CLONE_VM | CLONE_VFORK | CLONE_PARENT | CLONE_PARENT_SETTID);
    args.parent_tid = pid.as_ptr().addr() as u64;
    if let Some(cgroup) = cgroup {
        args.flags |= CLONE_INTO_CGROUP;
        args.cgroup = cgroup.as_raw_fd() as u64;
    }
    let mut entry = Some(entry);
    // SAFETY: we sleep while the child uses the stack below ours.
    unsafe { clone(args, call_once::<F>, (&raw mut entry).cast()).map(drop) }
}

/// An ordinary user can make a PID namespace only in a new user namespace, whose ids the process has yet to map.
fn init_flags(init: bool) -> u32 {
    match init {
        false => 0,
        true if rustix::process::geteuid().is_root() => CLONE_NEWPID,
        true => CLONE_NEWPID | CLONE_NEWUSER,
    }
}

/// A user namespace with these maps, and with no process in it.
pub fn user_namespace(uid_map: &str, gid_map: &str) -> Result<OwnedFd> {
    fn call<F: FnOnce() -> u8>(entry: F) -> Result<Pid> {
        let (mut entry, mask) = (Some(entry), signals::Set::ALL.block());
        let args = arguments(CLONE_VM | CLONE_VFORK | CLONE_FILES | CLONE_NEWUSER);
        // SAFETY: signals are blocked, the one closure below keeps the rules, and we sleep while it uses our stack.
        let pid = unsafe { clone(args, call_once::<F>, (&raw mut entry).cast()) };
        mask.mask();
        pid
    }
    let open = |path: &std::ffi::CStr| fs::open(path, OFlags::CLOEXEC, Mode::empty());
    let mut opened = Err(Errno::SRCH);
    let pid = call(|| {
        opened = open(c"/proc/self").and_then(|process| Ok((process, open(c"/proc/self/ns/user")?)));
        0
    })?;
    // Its files are there until it is reaped.
    let namespace = opened.and_then(|(process, namespace)| {
        for (file, map) in [(c"uid_map", uid_map), (c"gid_map", gid_map)] {
            rustix::io::write(
                fs::openat(&process, file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
                map.as_bytes(),
            )?;
        }
        Ok(namespace)
    });
    crate::reap(Some(pid)).and(namespace)
}

unsafe fn call_once<F: FnOnce() -> u8>(entry: *mut ()) -> u8 {
    // SAFETY: both callers pass an `Option<F>` that nobody else uses meanwhile.
    unsafe { (*entry.cast::<Option<F>>()).take().map_or(0, |entry| entry()) }
}

fn arguments(flags: u32) -> clone_args {
    // SAFETY: it is a struct of integers.
    clone_args { flags: u64::from(flags) | CLONE_CLEAR_SIGHAND, ..unsafe { std::mem::zeroed() } }
}

type Entry = unsafe fn(*mut ()) -> u8;

/// `clone3`, or `clone` where a seccomp filter, such as Docker's, hides it.
unsafe fn clone(args: clone_args, entry: Entry, argument: *mut ()) -> Result<Pid> {
    #[expect(improper_ctypes_definitions, reason = "only the assembly below calls it, with a pointer")]
    unsafe extern "C" fn begin(argument: *mut (), entry: Entry, has_handlers: usize) -> ! {
        if has_handlers != 0 {
            signals::drop_handlers();
        }
        // SAFETY: passed on from `clone`.
        exit(unsafe { entry(argument) })
    }
    let begin = begin as *const () as usize;
    let call = |number: Sysno, inputs: [u64; 5], has_handlers: bool| {
        // SAFETY: the child never returns into our frames, and the caller vouches for the arguments.
        let result =
            unsafe { branch(number as usize, inputs, begin, [argument.addr(), entry as usize, has_handlers.into()]) };
        Pid::from_raw(result.max(0) as i32).ok_or_else(|| Errno::from_raw_os_error(-result as i32))
    };
    match call(Sysno::clone3, [(&raw const args).addr() as u64, size_of_val(&args) as u64, 0, 0, 0], false) {
        Err(Errno::NOSYS) if args.flags & CLONE_INTO_CGROUP == 0 => {
            let flags = args.flags & !CLONE_CLEAR_SIGHAND | args.exit_signal;
            // The two architectures swap the thread pointer with an argument that no flag of ours asks for.
            call(Sysno::clone, [flags, args.stack + args.stack_size, args.parent_tid, args.tls, args.tls], true)
        }
        result => result,
    }
}

/// Makes a system call that returns twice. The child calls `begin` with `passed`.
#[cfg(target_arch = "x86_64")]
unsafe fn branch(number: usize, inputs: [u64; 5], begin: usize, passed: [usize; 3]) -> isize {
    let result;
    // SAFETY: the stack is aligned for a call, whether it is ours or new, and `begin` does not return.
    unsafe {
        asm!(
            "syscall", "test rax, rax", "jnz 2f",
            "xor ebp, ebp", "mov rdi, r12", "mov rsi, r13", "mov rdx, r14", "call r15",
            "2:",
            inlateout("rax") number => result, lateout("rcx") _, lateout("r11") _,
            in("rdi") inputs[0], in("rsi") inputs[1], in("rdx") inputs[2], in("r10") inputs[3], in("r8") inputs[4],
            in("r12") passed[0], in("r13") passed[1], in("r14") passed[2], in("r15") begin,
        );
    }
    result
}

/// Makes a system call that returns twice. The child calls `begin` with `passed`.
#[cfg(target_arch = "aarch64")]
unsafe fn branch(number: usize, inputs: [u64; 5], begin: usize, passed: [usize; 3]) -> isize {
    let result;
    // SAFETY: the stack is aligned for a call, whether it is ours or new, and `begin` does not return.
    unsafe {
        asm!(
            "svc 0", "cbnz x0, 2f",
            "mov x29, xzr", "mov x0, x20", "mov x1, x21", "mov x2, x22", "blr x23",
            "2:",
            in("x8") number, inlateout("x0") inputs[0] => result,
            in("x1") inputs[1], in("x2") inputs[2], in("x3") inputs[3], in("x4") inputs[4],
            in("x20") passed[0], in("x21") passed[1], in("x22") passed[2], in("x23") begin,
        );
    }
    result
}
