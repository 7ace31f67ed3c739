//! The terminal: its modes, its keys and its screen.

use std::io::{self, Read, Write};

use rustix::termios::{self, InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    Enter,
    Tab,
    Backspace,
    Escape,
}

/// The keys in what one read gave. Sequences that are not known are dropped whole.
fn keys(input: &str) -> impl Iterator<Item = Key> {
    let mut chars = input.chars().peekable();
    let next = move || {
        Some(match chars.next()? {
            '\x1b' if chars.next_if(|c| matches!(c, '[' | 'O')).is_some() => {
                let parameters: String = std::iter::from_fn(|| chars.next_if(|c| *c < '@')).collect();
                match (parameters.as_str(), chars.next()?) {
                    (_, 'A') => Some(Key::Up),
                    (_, 'B') => Some(Key::Down),
                    ("5", '~') => Some(Key::PageUp),
                    ("6", '~') => Some(Key::PageDown),
                    (_, 'H') | ("1" | "7", '~') => Some(Key::Home),
                    (_, 'F') | ("4" | "8", '~') => Some(Key::End),
                    _ => None,
                }
            }
            '\x1b' => Some(Key::Escape),
            '\r' | '\n' => Some(Key::Enter),
            '\t' => Some(Key::Tab),
            '\x7f' | '\x08' => Some(Key::Backspace),
            c => (!c.is_control()).then_some(Key::Char(c)),
        })
    };
    std::iter::from_fn(next).flatten()
}

/// Returns when the terminal has hung up.
pub fn read_keys(mut each: impl FnMut(Key)) {
    let mut bytes = [0; 4096];
    while let Ok(count @ 1..) = io::stdin().read(&mut bytes) {
        keys(&String::from_utf8_lossy(&bytes[..count])).for_each(&mut each);
    }
}

/// The whole screen, until it is dropped. It holds the modes that the shell had.
pub struct Terminal(Termios);

fn send(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
}

impl Terminal {
    pub fn take() -> io::Result<Self> {
        let terminal = Self(termios::tcgetattr(io::stdin())?);
        terminal.enter()?;
        Ok(terminal)
    }

    /// Switches to single keys, and to the alternate screen without a cursor or wrapping.
    pub fn enter(&self) -> io::Result<()> {
        let mut modes = self.0.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        modes.input_modes -= InputModes::IXON;
        modes.special_codes[SpecialCodeIndex::VMIN] = 1;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        send("\x1b[?1049h\x1b[?25l\x1b[?7l")
    }

    fn leave(&self) -> io::Result<()> {
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0)?;
        send("\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l")
    }

    /// Gives the terminal back and stops, as Ctrl-Z asks, until it is continued.
    pub fn pause(&self) -> io::Result<()> {
        self.leave()?;
        signal_hook::low_level::emulate_default_handler(signal_hook::consts::SIGTSTP)?;
        self.enter()
    }

    /// Its columns and rows.
    pub fn size(&self) -> (usize, usize) {
        let size = termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
    }

    /// Draws each row anew, in one write.
    pub fn show(&self, rows: &[String]) -> io::Result<()> {
        send(&rows.iter().zip(1..).map(|(row, at)| format!("\x1b[{at}H\x1b[K{row}\x1b[m")).collect::<String>())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_sequence_presses_no_key() {
        let pressed: Vec<_> = keys("\x1b[1;5Ck\x1bOB\x1b[6~é\x1b").collect();
        assert_eq!(pressed, [Key::Char('k'), Key::Down, Key::PageDown, Key::Char('é'), Key::Escape]);
    }
}
