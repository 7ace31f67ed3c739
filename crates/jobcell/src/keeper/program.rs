//! The last steps of a new process, from its birth in the job's cgroups to `exec`.

use std::{
    convert::Infallible,
    ffi::CStr,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    sync::atomic::AtomicUsize,
};

use arrayvec::ArrayVec;
use jobcell_core::{Resource, Rlimit, Signal};
use jobcell_sys::{Strings, signals};
use rustix::{
    fs::{Access, Mode},
    io::{self, Errno},
    process::{self, Gid, Pid, Uid},
    thread,
};

use super::confinement;
use crate::{
    cgroup::Dir,
    confine::{Confinement, Part},
    failure::{Failure, Step, at},
    plan::{Credentials, Owner, Plan},
};

/// The caller's `/proc`, if the job's `oom_score_adj` is to be set.
pub type Proc = Option<io::Result<Dir>>;

pub struct Program<'a> {
    pub plan: &'a Plan,
    pub proc: Proc,
    pub keeper: Pid,
    pub ignores_children: bool,
    pub args: Strings<'a>,
    /// For a guest, whether its standard input is to be its terminal.
    pub guest: Option<bool>,
    pub stdio: [Option<BorrowedFd<'a>>; 3],
    pub table: &'a [AtomicUsize],
}

impl Program<'_> {
    /// Becomes the program, or says why not.
    pub fn run(&self) -> Failure {
        let Err(failure) = self.prepare().and_then(|()| self.search());
        failure
    }

    fn prepare(&self) -> Result<(), Failure> {
        let plan = self.plan;
        if let Some((proc, score)) = self.proc.as_ref().zip(plan.oom_score) {
            // A job that cannot be killed would hang at its limit.
            let exposed =
                proc.as_ref().map_err(|errno| *errno).and_then(|proc| proc.write("self/oom_score_adj", score));
            // A higher score only orders the victims, which is no reason not to run.
            exposed.or_else(|errno| if score > 0 { Ok(()) } else { Err(errno) }).map_err(at(Step::OomScore))?;
        }
        self.take_streams().map_err(at(Step::Streams))?;
        let own_job = plan.credentials.as_ref().is_some_and(|credentials| credentials.own_job);
        if !own_job {
            plan.spec.rlimit.iter().try_for_each(set_rlimit)?;
        }
        let confine = |step: &dyn Fn(&Confinement) -> io::Result<()>| {
            plan.confinement.as_deref().map_or(Ok(()), step).map_err(at(Step::Confine(Part::Privileges)))
        };
        confine(&|it| confinement::before_user(plan, it))?;
        plan.credentials.iter().try_for_each(take_credentials).map_err(at(Step::User))?;
        if own_job {
            plan.spec.rlimit.iter().try_for_each(set_rlimit)?;
        }
        confine(&|it| confinement::after_user(plan, it, self.guest.is_some()))?;
        // As the job's user, who may be the only one that can enter it, or may not.
        plan.workdir.iter().try_for_each(|workdir| process::chdir(&**workdir)).map_err(at(Step::Workdir))?;
        if !plan.namespaces {
            die_with(self.keeper)?;
        }
        match plan.owner {
            // Rust programs ignore it, and their children should not.
            Owner::Program { .. } => _ = signals::set_ignored(Signal::PIPE.number(), false),
            Owner::Pool { umask } => _ = process::umask(Mode::from_raw_mode(umask & 0o777)),
            Owner::Wrapper { .. } | Owner::Steward => {}
        }
        if self.ignores_children {
            signals::set_ignored(Signal::CHLD.number(), true);
        }
        plan.signal_mask.mask();
        Ok(())
    }

    #[expect(unsafe_code)]
    fn take_streams(&self) -> io::Result<()> {
        // One that has the number of a stream would be overwritten before its turn.
        let moved = self.stdio.map(|fd| fd.filter(|fd| fd.as_raw_fd() < 3).map(|fd| io::fcntl_dupfd_cloexec(fd, 3)));
        for (stream, (fd, moved)) in self.stdio.into_iter().zip(moved).enumerate() {
            let moved = moved.transpose()?;
            if let Some(fd) = moved.as_ref().map(AsFd::as_fd).or(fd) {
                // SAFETY: the process is done with every descriptor that it had, but these.
                unsafe { jobcell_sys::install(fd, stream)? };
            }
        }
        if self.guest.is_some() || matches!(self.plan.owner, Owner::Pool { .. } | Owner::Steward) {
            process::setsid()?;
        }
        if self.guest == Some(true) { process::ioctl_tiocsctty(rustix::stdio::stdin()) } else { Ok(()) }
    }

    /// Does what `execvp` does.
    fn search(&self) -> Result<Infallible, Failure> {
        let mut failure = Failure::new(Step::Exec, Errno::NOENT);
        self.each_candidate(|path| match self.exec(path) {
            Errno::NOENT | Errno::NOTDIR | Errno::STALE | Errno::NODEV | Errno::TIMEDOUT => true,
            errno => {
                failure.errno = errno;
                errno == Errno::ACCESS
            }
        });
        // "Permission denied" may also come from a directory of the PATH, and "not found" from an interpreter.
        if matches!(failure.errno, Errno::NOENT | Errno::ACCESS) {
            let (mut exists, mut searched) = (false, false);
            self.each_candidate(|path| {
                searched |= Some(path) != self.args.clone().next();
                exists = rustix::fs::access(path, Access::EXISTS).is_ok();
                !exists
            });
            match failure.errno {
                Errno::NOENT if exists => failure.step = Step::Interpreter,
                Errno::ACCESS if searched && !exists => failure.errno = Errno::NOENT,
                _ => {}
            }
        }
        Err(failure)
    }

    /// Visits each path that the program may have, for as long as `visit` says to go on.
    fn each_candidate(&self, mut visit: impl FnMut(&CStr) -> bool) {
        let Some(name) = self.args.clone().next().filter(|name| !name.is_empty()) else { return };
        if name.to_bytes().contains(&b'/') {
            visit(name);
            return;
        }
        let mut path = ArrayVec::<u8, 4096>::new();
        for directory in self.plan.search_path.split(|byte| *byte == b':') {
            path.clear();
            let parts = [if directory.is_empty() { b"." } else { directory }, b"/", name.to_bytes_with_nul()];
            let fits = parts.into_iter().all(|part| path.try_extend_from_slice(part).is_ok());
            if fits && !CStr::from_bytes_with_nul(&path).is_ok_and(&mut visit) {
                return;
            }
        }
    }

    fn exec(&self, path: &CStr) -> Errno {
        let env = Strings(&self.plan.env);
        match jobcell_sys::exec(path, self.args, env, self.table) {
            // A script without a #! line.
            Errno::NOEXEC => {
                jobcell_sys::exec(c"/bin/sh", [c"/bin/sh", path].into_iter().chain(self.args.skip(1)), env, self.table);
                Errno::NOEXEC
            }
            errno => errno,
        }
    }
}

/// Has the kernel kill the calling process when its parent dies.
pub fn die_with(parent: Pid) -> Result<(), Failure> {
    process::set_parent_process_death_signal(Some(process::Signal::KILL)).map_err(at(Step::Watch))?;
    (process::getppid() == Some(parent)).then_some(()).ok_or(Failure::new(Step::Watch, Errno::SRCH))
}

fn take_credentials(Credentials { uid, gid, groups, .. }: &Credentials) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(*uid), Gid::from_raw(*gid));
    thread::set_thread_groups(groups)?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)
}

fn set_rlimit(limit: &Rlimit) -> Result<(), Failure> {
    use process::Resource as Kernel;
    let resource = match limit.resource {
        Resource::As => Kernel::As,
        Resource::Core => Kernel::Core,
        Resource::Cpu => Kernel::Cpu,
        Resource::Data => Kernel::Data,
        Resource::Fsize => Kernel::Fsize,
        Resource::Memlock => Kernel::Memlock,
        Resource::Msgqueue => Kernel::Msgqueue,
        Resource::Nice => Kernel::Nice,
        Resource::Nofile => Kernel::Nofile,
        Resource::Nproc => Kernel::Nproc,
        Resource::Rtprio => Kernel::Rtprio,
        Resource::Rttime => Kernel::Rttime,
        Resource::Sigpending => Kernel::Sigpending,
        Resource::Stack => Kernel::Stack,
    };
    let values = process::Rlimit { current: limit.soft, maximum: limit.hard };
    process::setrlimit(resource, values).map_err(at(Step::Rlimit(limit.resource)))
}
