use std::{fmt, str::FromStr, time::Duration};

use crate::{
    CleanupState, Outcome, Report,
    values::{InvalidValue, invalid, stored_as_text},
};

/// When a job is started again, written `no`, `on-failure` or `always`, then perhaps `:N` for the most restarts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Restart {
    /// Never.
    #[default]
    No,
    /// Unless it has succeeded, at most this often.
    OnFailure(Option<u32>),
    /// Also after a success, at most this often.
    Always(Option<u32>),
}

impl Restart {
    /// The first pause, unless the spec has another.
    pub const DELAY: Duration = Duration::from_secs(1);
    pub(super) const SHORTEST_DELAY: Duration = Duration::from_millis(10);
    /// The pause doubles up to this.
    pub const LONGEST_DELAY: Duration = Duration::from_mins(5);
    /// After an attempt that has lasted this long, the pause is the first one again.
    pub const RECOVERED: Duration = Duration::from_mins(10);

    pub(super) fn is_endless(self) -> bool {
        self == Self::Always(None)
    }

    /// Whether a restart follows an attempt with this report, after `so_far` others. A command that cannot be started
    /// will not get better, and nothing is started beside what the kernel has not released.
    pub fn follows(self, report: &Report, so_far: u32) -> bool {
        let most = match self {
            Self::OnFailure(most) if !report.success() => most,
            Self::Always(most) => most,
            _ => return false,
        };
        most.is_none_or(|most| so_far < most)
            && !matches!(report.outcome, Outcome::Canceled | Outcome::FailedToStart | Outcome::Lost)
            && report.cleanup.state == CleanupState::Complete
    }
}

impl FromStr for Restart {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let usage = || invalid("a restart policy is no, on-failure or always, with a limit as in on-failure:3");
        let (when, most) = text.split_once(':').map_or((text, None), |(when, most)| (when, Some(most.trim())));
        let when = when.to_ascii_lowercase().replace(['-', '_', ' '], "");
        match (&*when, most.map(str::parse).transpose().map_err(|_| usage())?) {
            ("no" | "never", None) => Ok(Self::No),
            ("onfailure", most) => Ok(Self::OnFailure(most)),
            ("always", most) => Ok(Self::Always(most)),
            _ => Err(usage()),
        }
    }
}

impl fmt::Display for Restart {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (when, most) = match *self {
            Self::No => ("no", None),
            Self::OnFailure(most) => ("on-failure", most),
            Self::Always(most) => ("always", most),
        };
        f.write_str(when).and_then(|()| most.iter().try_for_each(|most| write!(f, ":{most}")))
    }
}

stored_as_text!(Restart, "string", "no, on-failure or always, with a limit as in \"on-failure:3\"");
