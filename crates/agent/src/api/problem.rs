use std::fmt::Display;

use hyper::StatusCode;
use jobcell::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a request failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// The kind of failure.
    pub code: Code,
    /// The cause and the fix, on one line.
    pub message: String,
}

/// A kind of failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The request is malformed.
    Invalid,
    /// The caller may not do this.
    Forbidden,
    /// The caller has no such job.
    NotFound,
    /// The path does not take this method.
    WrongMethod,
    /// The request does not fit the state of the job or of the agent.
    Conflict,
    /// The request is too large.
    TooLarge,
    /// The agent cannot serve at the moment.
    Unavailable,
    /// The agent's disk is full.
    DiskFull,
}

impl Code {
    /// A problem of this kind.
    pub fn because(self, message: impl Display) -> Problem {
        Problem { code: self, message: Text::brief(Text::show(Text::brief(message).as_bytes())) }
    }

    /// The HTTP status that goes with it.
    pub fn status(self) -> StatusCode {
        match self {
            Self::Invalid => StatusCode::BAD_REQUEST,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::Conflict => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        }
    }
}
