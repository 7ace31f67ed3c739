use std::{fmt, str::FromStr};

use super::{InvalidValue, invalid};

/// The signals from 1 up, as x86 and Arm number them.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

/// A Linux signal, written `TERM`, `SIGTERM` or `15`, and stored as its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "i32", into = "i32")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Signal(u8);

macro_rules! signals {
    ($($name:ident = $number:literal),*) => {
        $(#[doc = concat!("`SIG", stringify!($name), "`")] pub const $name: Self = Self($number);)*
    };
}

impl Signal {
    signals!(HUP = 1, INT = 2, QUIT = 3, KILL = 9, USR1 = 10, USR2 = 12, PIPE = 13, ALRM = 14, TERM = 15);
    signals!(CHLD = 17, CONT = 18, STOP = 19, TSTP = 20, TTIN = 21, TTOU = 22, XFSZ = 25, WINCH = 28);

    /// The signal of this number, from 1 to 64.
    pub fn new(number: i32) -> Option<Self> {
        (1..=64).contains(&number).then_some(Self(number as u8))
    }

    /// The signal's number.
    pub const fn number(self) -> i32 {
        self.0 as i32
    }

    /// The exit status by which a shell tells of this signal.
    pub const fn exit_status(self) -> u8 {
        128 + self.0
    }
}

impl TryFrom<i32> for Signal {
    type Error = InvalidValue;

    fn try_from(number: i32) -> Result<Self, InvalidValue> {
        Self::new(number).ok_or_else(|| invalid("a signal is a name such as TERM, or a number from 1 to 64"))
    }
}

impl From<Signal> for i32 {
    fn from(signal: Signal) -> i32 {
        signal.number()
    }
}

impl FromStr for Signal {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let text = text.trim().to_ascii_uppercase();
        let name = text.strip_prefix("SIG").unwrap_or(&text);
        let known = (1..).zip(NAMES).find(|(_, known)| *known == name).map(|(number, _)| number);
        known.or(text.parse().ok()).unwrap_or(0).try_into()
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match NAMES.get(usize::from(self.0) - 1) {
            Some(name) => write!(f, "SIG{name}"),
            None => write!(f, "signal {}", self.0),
        }
    }
}
