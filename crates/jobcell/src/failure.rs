//! What went wrong in a keeper, as a value that needs no allocation.

use std::{fmt, os::unix::ffi::OsStrExt};

use jobcell_core::{JobSpec, Resource, Text, verdict::OWN_FAILURE};
use rustix::io::Errno;

use crate::confine::Part;

/// A step that failed, and what the kernel said.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Failure {
    pub step: Step,
    pub errno: Errno,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    MakeCgroup,
    /// Writing this file of a cgroup.
    Set(&'static str),
    NoCgroup,
    Swap,
    Shrink,
    Watch,
    Signal,
    Fork,
    Namespaces,
    Confine(Part),
    Join,
    Streams,
    OomScore,
    Rlimit(Resource),
    User,
    Workdir,
    Exec,
    /// Executing a file that is there gave "not found".
    Interpreter,
}

/// For `map_err`.
pub fn at(step: Step) -> impl Fn(Errno) -> Failure {
    move |errno| Failure { step, errno }
}

impl Failure {
    pub const fn new(step: Step, errno: Errno) -> Self {
        Self { step, errno }
    }

    /// As a shell has it.
    pub fn exit_status(self) -> u8 {
        match (self.step, self.errno) {
            (Step::Exec, Errno::NOENT) | (Step::Interpreter, _) => 127,
            (Step::Exec, _) => 126,
            _ => OWN_FAILURE,
        }
    }

    /// The cause and the fix, for a job with this spec that was to run `program`.
    pub fn explain<'a>(self, spec: &'a JobSpec, program: &'a [u8]) -> impl fmt::Display + 'a {
        let short = |text: &'a [u8]| Text::show(&text[..text.len().min(200)]);
        let cause = jobcell_sys::describe(self.errno);
        fmt::from_fn(move |f| match (self.step, self.errno) {
            (Step::MakeCgroup, Errno::AGAIN) => f.write_str(
                "cannot make the job's cgroup: raise cgroup.max.descendants or cgroup.max.depth in the cgroups above",
            ),
            (Step::MakeCgroup, _) => write!(f, "cannot make the job's cgroup: {cause}"),
            (Step::Set("memory.limit_in_bytes"), Errno::BUSY) | (Step::Shrink, _) => {
                f.write_str("the job needs more memory than that right now: give a greater limit")
            }
            (Step::Set(file), _) => write!(f, "cannot set {file} of the job's cgroup: {cause}"),
            (Step::NoCgroup, _) => f.write_str("the job has no cgroup for that: `jobcell doctor` says why"),
            (Step::Swap, _) => {
                f.write_str("--memory cannot be enforced: the kernel does not count swap; boot it with swapaccount=1")
            }
            (Step::Watch, _) => write!(f, "cannot watch the job: {cause}"),
            (Step::Signal, _) => write!(f, "cannot signal the job: {cause}"),
            (Step::Fork, Errno::AGAIN) => f.write_str("cannot start a process: a limit on their number is reached"),
            (Step::Fork, _) => write!(f, "cannot start a process: {cause}"),
            (Step::Namespaces, _) => write!(f, "cannot set up the job's namespaces: {cause}; try --no-namespaces"),
            (Step::Confine(part), errno) => part.explain(errno, spec, f),
            (Step::Join, _) => write!(f, "cannot enter the job's cgroup: {cause}"),
            (Step::Streams, _) => write!(f, "cannot set up the job's standard streams: {cause}"),
            (Step::OomScore, _) => write!(f, "cannot expose the job to the OOM killer: {cause}"),
            (Step::Rlimit(resource), _) => {
                write!(
                    f,
                    "cannot set --rlimit {}: {cause}; stay within the hard limit that `prlimit` shows",
                    resource.name()
                )
            }
            (Step::User, _) => write!(f, "cannot become the job's user: {cause}"),
            (Step::Workdir | Step::Exec, Errno::NOENT) if spec.sandbox && !spec.has_own_root() => {
                let (path, what) = match (self.step, &spec.workdir) {
                    (Step::Workdir, Some(workdir)) => (workdir.as_bytes(), "directory"),
                    _ => (program, "command"),
                };
                write!(f, "{}: {what} not found; a sandbox sees homes and /tmp only through --volume", short(path))
            }
            (Step::Workdir, _) => {
                let workdir = spec.workdir.as_ref().map_or(&b"."[..], |workdir| workdir.as_bytes());
                write!(f, "cannot enter the directory {}: {cause}; check --workdir", short(workdir))
            }
            (Step::Exec, Errno::NOENT) => write!(f, "{}: command not found", short(program)),
            (Step::Exec, _) => write!(f, "cannot run {}: {cause}", short(program)),
            (Step::Interpreter, _) => write!(
                f,
                "cannot run {}: its interpreter was not found; check its #! line, which must not end in CRLF",
                short(program)
            ),
        })
    }
}
