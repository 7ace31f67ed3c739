//! Job control across a PID namespace.
//!
//! A job normally stays in its caller's process group, and the terminal needs no care. But inside a PID namespace that
//! group has no number, which breaks a shell. So a job that has the terminal to itself gets a group of its own, led by
//! its keeper, and we stop and go on in step with it.

use std::{os::unix::ffi::OsStrExt, path::Path};

use jobcell_core::{Signal, Text};
use jobcell_sys::signals::{self, Inbox, Set};
use rustix::{
    process::{Pid, getpid, test_kill_process_group},
    stdio::{stdin, stdout},
    termios::{isatty, tcgetpgrp, tcsetpgrp},
};

/// Our standard input, where that is the terminal and we are in its foreground. Dropping it takes the terminal back.
#[derive(Debug)]
pub struct Terminal {
    ours: Pid,
    /// The job's process group, if it has one of its own.
    job: Option<Pid>,
}

impl Terminal {
    pub fn find() -> Option<Self> {
        // Our group has no number if we are ourselves in a job.
        let foreground = tcgetpgrp(stdin()).ok()?;
        (Some(foreground) == jobcell_sys::process_group()).then_some(Self { ours: foreground, job: None })
    }

    /// Whether nobody else needs it: no script that has started us, and no pager that reads what the job prints. A shell
    /// with no script to run would take it from them anyway.
    pub fn can_be_lent(&self, command: &[Text]) -> bool {
        let last_word = command.iter().rfind(|word| !word.as_bytes().starts_with(b"-"));
        let name = last_word.and_then(|word| Path::new(word).file_name()?.to_str());
        let is_shell = matches!(name, Some("sh" | "ash" | "dash" | "bash" | "ksh" | "mksh" | "zsh" | "tcsh" | "fish"));
        (self.ours == getpid() || is_shell) && isatty(stdout())
    }

    pub fn lent_to(&mut self, group: Option<Pid>) {
        self.job = group;
    }

    pub fn is_lent(&self) -> bool {
        self.job.is_some()
    }

    pub fn signal_job(&self, signal: Signal) {
        self.job.iter().for_each(|group| _ = signals::kill(-group.as_raw_pid(), signal.number()));
    }

    /// Stops as the job has, so that our shell sees it, unless the job only wants the terminal that we have.
    pub fn stop_too(&self, signal: Signal) {
        if !(matches!(signal, Signal::TTIN | Signal::TTOU) && tcgetpgrp(stdin()) == Ok(self.ours)) {
            super::raise(signal);
            // The SIGCONT that woke us is answered below. A second answer could undo a Ctrl-Z that came in between.
            let _ = Inbox::new([Signal::CONT.number()].into_iter().collect()).map(|inbox| inbox.take());
        }
        // If no shell watches over us, only SIGSTOP stops us, and the job must not stay stopped alone.
        self.resume();
    }

    /// Lets the job go on, in the foreground if we are there.
    pub fn resume(&self) {
        if let Some(group) = self.job.filter(|_| tcgetpgrp(stdin()) == Ok(self.ours)) {
            give(group);
        }
        self.signal_job(Signal::CONT);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let is_the_jobs =
            |group| Some(group) == self.job || test_kill_process_group(group) == Err(rustix::io::Errno::SRCH);
        if tcgetpgrp(stdin()).is_ok_and(is_the_jobs) {
            give(self.ours);
        }
    }
}

fn give(group: Pid) {
    let mask = [Signal::TTOU.number()].into_iter().collect::<Set>().block();
    let _ = tcsetpgrp(stdin(), group);
    mask.mask();
}
