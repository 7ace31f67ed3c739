//! What jobcell's programs share: the job options, and how they talk to a person.

pub mod doctor;
pub mod options;
pub mod run;
pub mod show;

use std::{fmt::Display, io::Write};

use clap::error::{ContextKind, ErrorKind};
use jobcell::{OWN_FAILURE, Text};

/// Tells the user something, in one line on standard error.
pub fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("jobcell: {}\n", Text::brief(message)).as_bytes());
}

/// Reads the command line. A mistake in it gets one line and exit status 125.
pub fn parse<T: clap::Parser>() -> T {
    T::try_parse().unwrap_or_else(|error| refuse(&error))
}

/// Exits on a mistake in the command line, or after printing the help that was asked for.
pub fn refuse(error: &clap::Error) -> ! {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
        std::process::exit(if error.use_stderr() { OWN_FAILURE.into() } else { 0 });
    }
    let text = error.to_string();
    let cause = text.strip_prefix("error: ").unwrap_or(&text).split("\n\n").next().unwrap_or_default();
    let cause = cause.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    let meant =
        [ContextKind::SuggestedArg, ContextKind::SuggestedSubcommand].into_iter().find_map(|kind| error.get(kind));
    let fix = match (meant, error.kind()) {
        (Some(meant), _) => format!(": did you mean {meant}?"),
        (None, ErrorKind::ValueValidation) => String::new(),
        (None, _) => "; see --help".into(),
    };
    say(format_args!("{}{fix}", Text::new(cause)));
    std::process::exit(OWN_FAILURE.into())
}
