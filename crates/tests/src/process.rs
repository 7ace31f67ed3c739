//! Processes, as `/proc` shows them.

use std::{fmt, fs, path::PathBuf};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait_for;

/// A process, which may have ended. Pids are not reused within a test's namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process {
    /// Its number in the test's namespace.
    pub pid: u32,
}

impl Process {
    /// The process of this number.
    pub fn new(pid: u32) -> Self {
        Self { pid }
    }

    /// Every process of the test.
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").expect("/proc").flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Self::new).collect()
    }

    /// Every living process of this name.
    pub fn named(name: &str) -> Vec<Self> {
        Self::all().into_iter().filter(|process| process.name() == name && process.is_alive()).collect()
    }

    /// One of its files in `/proc`; empty if it has gone.
    pub fn file(self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(format!("/proc/{}/{name}", self.pid)).unwrap_or_default()).into_owned()
    }

    /// A field of its `status`, such as `Threads`; empty if it has gone.
    pub fn status(self, field: &str) -> String {
        let status = self.file("status");
        status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().trim().into()
    }

    /// Its `comm`.
    pub fn name(self) -> String {
        self.file("comm").trim_end().into()
    }

    /// Its state as `ps` shows it, such as `T` for stopped; `None` if it has gone.
    pub fn state(self) -> Option<char> {
        self.status("State").chars().next()
    }

    /// Whether it exists and is no zombie.
    pub fn is_alive(self) -> bool {
        !matches!(self.state(), None | Some('Z' | 'X'))
    }

    pub(crate) fn directory(self) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/cwd", self.pid)).ok()
    }

    /// Itself and all its descendants, parents first.
    pub fn family(self) -> Vec<Self> {
        let parents: Vec<_> = Self::all().into_iter().map(|process| (process, process.status("PPid"))).collect();
        let (mut family, mut next) = (vec![self], 0);
        while let Some(pid) = family.get(next).map(|parent| parent.pid.to_string()) {
            family.extend(parents.iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| child));
            next += 1;
        }
        family
    }

    /// Waits until it has a descendant of this name.
    #[track_caller]
    pub fn descendant(self, name: &str) -> Self {
        wait_for(name, || self.family().into_iter().skip(1).find(|process| process.name() == name))
    }

    /// Sends it a signal.
    #[track_caller]
    pub fn signal(self, signal: Signal) {
        let pid = Pid::from_raw(self.pid as i32).expect("a pid");
        kill_process(pid, signal).expect("cannot signal a process");
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (state, command) = (self.state().unwrap_or('?'), self.file("cmdline").replace('\0', " "));
        write!(f, "{} [{}] {state} {}: {command}", self.pid, self.name(), self.file("wchan"))
    }
}
