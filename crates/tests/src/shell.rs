//! Commands as a user would type them, and what came of them.

use std::{
    fmt, fs,
    io::{Read, Write},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
};

use jobcell_core::{CleanupState, Outcome, Report};

use crate::{Cgroup, Process, Signal, scratch, wait_for_file};

/// The id of an ordinary user that every host has, and of its group.
pub const USER: u32 = 65534;
/// Runs the words that follow it as [`USER`].
pub const AS_USER: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// A script for `sh`. To signal the program and not the shell, begin with `exec`.
pub fn sh(script: impl Into<String>) -> Script {
    Script { setup: String::new(), wrappers: String::new(), text: script.into(), report: None }
}

/// `jobcell run --report FILE ARGUMENTS`, where the shell reads `arguments`.
pub fn job(arguments: impl fmt::Display) -> Script {
    static JOBS: AtomicUsize = AtomicUsize::new(0);
    let report = scratch().join(format!("report-{}.json", JOBS.fetch_add(1, Ordering::Relaxed)));
    let text = format!("jobcell run --report {} {arguments}", report.display());
    Script { setup: String::new(), wrappers: "exec ".into(), text, report: Some(report) }
}

/// A command that has yet to start.
#[must_use]
pub struct Script {
    setup: String,
    wrappers: String,
    text: String,
    report: Option<PathBuf>,
}

impl Script {
    /// Runs `commands` first, in the same shell.
    pub fn after(mut self, commands: &str) -> Self {
        self.setup += &format!("{commands} && ");
        self
    }

    /// Starts it in `cgroup`.
    pub fn under(mut self, cgroup: &Cgroup) -> Self {
        self.setup += &cgroup.entrance();
        self
    }

    /// Puts a command such as `nice -n 5` before its first word.
    pub fn through(mut self, wrapper: &str) -> Self {
        self.wrappers += &format!("{wrapper} ");
        self
    }

    /// Runs its first command as [`USER`].
    pub fn as_user(self) -> Self {
        self.through(AS_USER)
    }

    /// Starts it, with pipes for its input and output.
    pub fn start(self) -> Running {
        let script = format!("{}{}{}", self.setup, self.wrappers, self.text);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Running { child: shell.spawn().expect("cannot start sh"), script, report: self.report }
    }

    /// Runs it to its end, with no input.
    pub fn run(self) -> Ended {
        self.start().finish()
    }
}

/// A command that has started.
#[must_use]
pub struct Running {
    child: Child,
    script: String,
    report: Option<PathBuf>,
}

impl Running {
    /// The shell, or what it has become: for a [`job`], the runner.
    pub fn process(&self) -> Process {
        Process::new(self.child.id())
    }

    /// Waits for a job's keeper.
    #[track_caller]
    pub fn keeper(&self) -> Process {
        self.process().descendant("jobcell-keeper")
    }

    /// Sends [`process`](Self::process) a signal.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.process().signal(signal);
    }

    /// Writes to its input.
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        self.child.stdin.as_mut().expect("a pipe").write_all(input.as_ref()).expect("cannot write to the command");
    }

    /// The next line of its output, which is then no part of [`Ended::stdout`].
    #[track_caller]
    pub fn line(&mut self) -> String {
        let (stdout, mut line, mut byte) = (self.child.stdout.as_mut().expect("a pipe"), Vec::new(), [0]);
        while stdout.read_exact(&mut byte).is_ok() {
            match byte {
                [b'\n'] => return String::from_utf8_lossy(&line).into_owned(),
                [byte] => line.push(byte),
            }
        }
        let mut stderr = String::new();
        self.child.stderr.as_mut().expect("a pipe").read_to_string(&mut stderr).expect("its messages");
        panic!("the output of `{}` ended early; it said: {stderr}", self.script);
    }

    /// Waits until it prints the line `ready`.
    #[track_caller]
    pub fn ready(mut self) -> Self {
        assert_eq!(self.line(), "ready", "from `{}`", self.script);
        self
    }

    /// Closes its input, and waits until it has ended and nothing holds its output open.
    pub fn finish(self) -> Ended {
        let output = self.child.wait_with_output().expect("cannot wait for the command");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Ended { status: output.status, stdout, stderr, script: self.script, report: self.report }
    }

    /// Sends it a signal, and [finishes](Self::finish) it.
    #[track_caller]
    pub fn end_with(mut self, signal: Signal) -> Ended {
        self.signal(signal);
        let _open_until_the_end = self.child.stdin.take();
        self.finish()
    }
}

/// A command that has ended. Its methods assert, and show all of this when they fail.
pub struct Ended {
    /// How it ended.
    pub status: ExitStatus,
    /// Its output.
    pub stdout: String,
    /// Its messages.
    pub stderr: String,
    script: String,
    report: Option<PathBuf>,
}

impl Ended {
    /// Its status as a shell would give it.
    pub fn code(&self) -> i32 {
        self.status.code().or(self.status.signal().map(|signal| 128 + signal)).expect("it has ended")
    }

    /// Checks its status.
    #[track_caller]
    pub fn status(&self, code: i32) -> &Self {
        assert_eq!(self.code(), code, "{self}");
        self
    }

    /// Checks that it succeeded, and gives its output without the white space around it.
    #[track_caller]
    pub fn output(&self) -> String {
        self.status(0).stdout.trim().into()
    }

    /// Checks that it printed exactly one message of jobcell's, which holds `words`.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        let messages: Vec<_> = self.stderr.lines().filter(|line| line.starts_with("jobcell: ")).collect();
        assert!(matches!(messages[..], [line] if line.contains(words)), "expected one message with {words:?}: {self}");
        self
    }

    /// Checks that jobcell refused it with one line that holds `words`, and ran nothing that printed.
    #[track_caller]
    pub fn refused(&self, words: &str) {
        self.status(125).says(words);
        assert!(self.stderr.lines().count() == 1 && self.stdout.is_empty(), "expected one line: {self}");
    }

    /// The report of a [`job`], which must be there already unless the runner was killed.
    #[track_caller]
    pub fn report(&self) -> Report {
        let path = self.report.as_ref().expect("only a job has a report");
        if self.status.signal() == Some(Signal::KILL.as_raw()) {
            wait_for_file(path);
        }
        match fs::read(path).map(|json| serde_json::from_slice(&json)) {
            Ok(Ok(report)) => report,
            bad => panic!("no report ({bad:?}): {self}"),
        }
    }

    /// Checks a [`job`]'s outcome and status, and that its clean-up is complete.
    #[track_caller]
    pub fn outcome(&self, outcome: Outcome, status: u8) -> Report {
        let report = self.status(status.into()).report();
        let found = (report.outcome, report.exit_status, report.cleanup.state);
        assert_eq!(found, (outcome, status, CleanupState::Complete), "{self}");
        report
    }

    /// Checks that a [`job`] ended by itself with `code`, and that the OOM killer had no part in it.
    #[track_caller]
    pub fn exited(&self, code: u8) -> Report {
        let report = self.outcome(Outcome::Exited, code);
        assert_eq!((report.exit_code, report.signal, report.oom), (Some(code), None, Default::default()), "{self}");
        report
    }
}

impl fmt::Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "\n$ {}\n{}\nstdout: {:.2000}\nstderr: {:.4000}",
            self.script, self.status, self.stdout, self.stderr
        )?;
        let report = self.report.as_ref().and_then(|path| fs::read_to_string(path).ok());
        report.map_or(Ok(()), |report| write!(f, "\nreport: {report}"))
    }
}
