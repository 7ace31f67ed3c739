//! `jobcell exec`. On a terminal the command gets a terminal of its own, since the caller's belongs to another session.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::fd::{AsFd, OwnedFd},
    thread,
};

use jobcell::Text;
use jobcell_agent::{
    Client,
    api::{Code, Exec, JobId},
};
use rustix::{
    event::{PollFd, PollFlags},
    pty::OpenptFlags,
    termios::{self, OptionalActions, Termios},
};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH},
    iterator::Signals,
};

use crate::Result;

pub fn run(client: &mut Client, id: &JobId, command: Vec<OsString>) -> Result {
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    let exec = Exec {
        command: command.into_iter().map(Text).collect(),
        terminal: stdin.is_terminal() && stdout.is_terminal(),
    };
    if !exec.terminal {
        return Ok(client.exec(id, &exec, [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()])?);
    }
    let relay =
        Relay::open().map_err(|error| Code::Unavailable.because(format_args!("cannot open a terminal: {error}")))?;
    let inner = relay.inner.as_fd();
    let status = client.exec(id, &exec, [inner, inner, if stderr.is_terminal() { inner } else { stderr.as_fd() }]);
    relay.close();
    Ok(status?)
}

/// Joins the caller's terminal to a new one.
struct Relay {
    inner: OwnedFd,
    /// The caller's modes, to put back.
    modes: Termios,
    /// Closing it tells the output's thread to end.
    done: io::PipeWriter,
    output: thread::JoinHandle<io::Result<()>>,
}

fn set_modes(modes: &Termios) {
    let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, modes);
}

fn copy_size(to: &File) {
    let _ = termios::tcgetwinsize(io::stdin()).and_then(|size| termios::tcsetwinsize(to, size));
}

impl Relay {
    fn open() -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let outer = File::from(rustix::pty::openpt(flags)?);
        rustix::pty::unlockpt(&outer)?;
        let inner = rustix::pty::ioctl_tiocgptpeer(&outer, flags)?;
        let modes = termios::tcgetattr(io::stdin())?;
        termios::tcsetattr(&inner, OptionalActions::Now, &modes)?;
        copy_size(&outer);

        let (mut signals, sized, restored) =
            (Signals::new([SIGWINCH, SIGHUP, SIGINT, SIGTERM])?, outer.try_clone()?, modes.clone());
        thread::spawn(move || {
            for signal in &mut signals {
                if signal == SIGWINCH {
                    copy_size(&sized);
                } else {
                    set_modes(&restored);
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            }
        });
        let (mut typed, (is_done, done)) = (outer.try_clone()?, io::pipe()?);
        let screen = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let mut raw = modes.clone();
        raw.make_raw();
        set_modes(&raw);
        thread::spawn(move || io::copy(&mut io::stdin(), &mut typed));
        Ok(Self { inner, modes, done, output: thread::spawn(move || show(outer, screen, &is_done)) })
    }

    fn close(self) {
        drop(self.done);
        let _ = self.output.join();
        set_modes(&self.modes);
    }
}

/// Copies output until the command is done and what it wrote is shown. A process that it left behind may write on.
fn show(mut outer: File, mut screen: File, is_done: &io::PipeReader) -> io::Result<()> {
    let (mut buffer, mut last_reads) = ([0; 4096], 64);
    while last_reads > 0 {
        let mut fds = [PollFd::new(&outer, PollFlags::IN), PollFd::new(is_done, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))?;
        let [has_output, done] = fds.map(|fd| !fd.revents().is_empty());
        if !has_output {
            break;
        }
        last_reads -= u32::from(done);
        let count = outer.read(&mut buffer)?;
        screen.write_all(&buffer[..count])?;
    }
    Ok(())
}
