use std::io;

use crate::InvalidSpec;

/// Why a request was not carried out. Each displays as one line, with the fix where there is one.
///
/// How a job ended is never an error, not even that its program was not found: that is in its
/// [`Report`](crate::Report).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No host could run the spec.
    #[error(transparent)]
    Spec(#[from] InvalidSpec),
    /// A value, such as a user's name, means nothing on this host.
    #[error("{0}")]
    Invalid(String),
    /// A limit was asked for that this caller cannot have enforced on this host.
    #[error("{option} cannot be enforced: {reason}")]
    Unenforceable {
        /// The limit, by its name on the command line.
        option: &'static str,
        /// The cause and the fix.
        reason: String,
    },
    /// The job has ended, or is being stopped.
    #[error("the job has ended or is being stopped")]
    Ended,
    /// The job's keeper could not do what was asked.
    #[error("{0}")]
    Refused(String),
    /// A system call failed.
    #[error("cannot {doing}: {source}")]
    Io {
        /// What it was for.
        doing: String,
        /// What the kernel said.
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn io<E: Into<io::Error>>(doing: impl std::fmt::Display) -> impl FnOnce(E) -> Self {
        move |source| Self::Io { doing: doing.to_string(), source: source.into() }
    }
}
