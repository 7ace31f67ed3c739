//! An interactive shell on a real pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Command},
};

use rustix::{
    fs::OFlags,
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{Winsize, tcsetwinsize},
};

use crate::{Process, wait::patiently};

/// A terminal of 24 rows and 80 columns, on which bash runs with job control. Dropping it hangs up.
pub struct Terminal {
    master: Option<File>,
    shell: Child,
    screen: String,
    seen: usize,
}

impl Terminal {
    /// What the shell prompts with.
    pub const PROMPT: &str = "outer$ ";

    /// Opens one, and waits for the prompt.
    pub fn open() -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).expect("a pseudo-terminal");
        unlockpt(&master).expect("unlockpt");
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK).expect("fcntl");
        let slave = || ioctl_tiocgptpeer(&master, flags).expect("the terminal's other end");
        let shell = Command::new("setsid")
            .args(["--ctty", "bash", "--norc", "--noediting", "-i"])
            .envs([("PS1", Self::PROMPT), ("TERM", "xterm")])
            .stdin(slave())
            .stdout(slave())
            .stderr(slave())
            .spawn()
            .expect("cannot start bash");
        let mut terminal = Self { master: Some(master.into()), shell, screen: String::new(), seen: 0 };
        terminal.resize(24, 80).expect(Self::PROMPT);
        terminal
    }

    fn master(&self) -> &File {
        self.master.as_ref().expect("it is open")
    }

    /// The shell.
    pub fn shell(&self) -> Process {
        Process::new(self.shell.id())
    }

    /// Types `keys`. The terminal echoes them, so expect only text that they do not hold.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master().write_all(keys.as_bytes()).expect("cannot type");
        self
    }

    /// Changes the window's size.
    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(self.master(), size).expect("cannot resize");
        self
    }

    /// Waits until `text` appears, after what was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        let found = patiently(|| {
            let mut bytes = Vec::new();
            let _would_block = self.master().read_to_end(&mut bytes);
            self.screen += &String::from_utf8_lossy(&bytes);
            self.screen[self.seen..].find(text)
        });
        let Some(at) = found else {
            panic!("no {text:?} on the terminal, which shows:\n{}", self.screen.replace('\x1b', "^["))
        };
        self.seen += at + text.len();
        self
    }

    /// Waits for the prompt, and checks the status of the last command.
    #[track_caller]
    pub fn expect_status(&mut self, status: i32) -> &mut Self {
        self.expect(Self::PROMPT).press("echo status=$?.\n").expect(&format!("status={status}.")).expect(Self::PROMPT)
    }

    /// All that has appeared so far.
    pub fn screen(&self) -> &str {
        &self.screen
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.master = None;
        self.shell.wait().expect("the shell's status");
    }
}
