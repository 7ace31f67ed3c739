//! What `jobcell-queue` and `jobcell-view` share. It is no part of the library, so that `jobcell` links none of the agent.

use std::{io, path::PathBuf, process::ExitCode};

use jobcell::{OWN_FAILURE, Signal};
use jobcell_agent::{
    Client, Home,
    api::{Code, Problem},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

/// By default, an exit status.
pub type Result<T = u8, E = Error> = std::result::Result<T, E>;

/// The `jobcell` program, which lies beside this one.
pub fn program() -> Result<PathBuf, Problem> {
    let unknown = |error| Code::Unavailable.because(format_args!("is /proc mounted? {error}"));
    Ok(std::env::current_exe().map_err(unknown)?.with_file_name("jobcell"))
}

/// A client of the caller's agent. `notify` gets lines for the user.
pub fn client(notify: fn(&str)) -> Result<Client, Problem> {
    Client::new(Home::find()?, program()?, notify)
}

/// Tells the user why, and gives the exit status.
pub fn fail(why: impl std::fmt::Display) -> u8 {
    jobcell_cli::say(why);
    OWN_FAILURE
}

pub fn exit(result: Result) -> ExitCode {
    ExitCode::from(match result {
        Ok(status) => status,
        Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Signal::PIPE.exit_status(),
        Err(error) => fail(error),
    })
}
