//! Inputs of any other scheme, from a command that prints them.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    process::{Child, ChildStdout, Command, Stdio},
    time::Duration,
};

use jobcell_core::surroundings::Fetch;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{MemfdFlags, memfd_create},
};

use super::credentials;
use crate::{Settings, download::Body, error::refuse};

/// How much of the end of a command's standard error is searched for its last line.
const LAST_WORDS: u64 = 4096;

#[derive(Clone)]
pub(super) struct Fetcher {
    script: String,
    fetch: Fetch,
    stall: Duration,
    shares_variables: bool,
}

impl Fetcher {
    pub(super) fn new(command: &str, fetch: &Fetch, settings: &Settings) -> Self {
        let script = if command.contains("$1") { command.to_owned() } else { format!("{command} \"$1\"") };
        Self { script, fetch: fetch.clone(), stall: settings.stall, shares_variables: settings.shares_variables }
    }

    pub(super) fn open(&self) -> io::Result<Body> {
        let errors = File::from(memfd_create("errors", MemfdFlags::CLOEXEC)?);
        let mut command = Command::new("/bin/sh");
        if !self.shares_variables {
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        }
        command.args(["-c", &self.script, "sh"]).arg(&self.fetch.source);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors.try_clone()?).spawn()?;
        let output = child.stdout.take().expect("it was asked for");
        Ok(Body { reader: Box::new(Running { child, output, errors, of: self.clone() }), resumed: false, length: None })
    }
}

struct Running {
    child: Child,
    output: ChildStdout,
    errors: File,
    of: Fetcher,
}

impl Running {
    /// The last line that the command wrote to standard error, without the URL's secrets.
    fn last_words(&self) -> io::Result<String> {
        let length = self.errors.metadata()?.len();
        let mut end = vec![0; length.min(LAST_WORDS) as usize];
        self.errors.read_exact_at(&mut end, length.saturating_sub(LAST_WORDS))?;
        let line = String::from_utf8_lossy(&end).trim_end().lines().last().unwrap_or_default().to_owned();
        let Some(url) = self.of.fetch.url() else { return Ok(line) };
        let password = credentials(&url).map(|[_, password]| password);
        let secrets = [url.credentials, url.query, password.as_deref()].into_iter().flatten();
        Ok(secrets.filter(|secret| !secret.is_empty()).fold(line, |line, secret| line.replace(secret, "***")))
    }
}

impl Read for Running {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let stall = Timespec::try_from(self.of.stall).ok();
        if poll(&mut [PollFd::new(&self.output, PollFlags::IN)], stall.as_ref())? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let count = self.output.read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            let status = self.child.wait()?;
            if !status.success() {
                return refuse(format!("its command ended with {status}: {}", self.last_words()?));
            }
        }
        Ok(count)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
