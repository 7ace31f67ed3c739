//! The HTTP API. Each request is a type, from which the client, the server and the OpenAPI document all work.

pub mod condor;
mod id;
mod job;
mod problem;
mod requests;
mod submission;
pub mod views;
pub mod volumes;
mod words;

pub use id::{BatchId, Indexes, JobId, LogCursor, Name, Selector, VolumeName};
pub use job::{Attempt, Event, EventKind, Job, Resources, State, Tally};
pub use problem::{Code, Problem};
pub use requests::*;
pub use submission::{Submission, Submitted};
pub use words::{command_line, result};

use hyper::Method;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

/// A request. Its fields are the query of a GET or DELETE, and the JSON body of any other.
pub trait Operation: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    /// The HTTP method.
    const METHOD: Method;
    /// The path, where `{id}` stands for the target.
    const PATH: &'static str;
    /// Whether it may be sent again when the agent died before it answered.
    const REPEATABLE: bool = true;
    /// Whether its work is given up when the caller goes away, as that of a GET is.
    const ENDS_WITH_CALLER: bool = false;
    /// The most bytes that its body may have.
    const MOST_BYTES: usize = 4 << 20;
    /// What the path names.
    type Target: Target;
    /// The answer.
    type Reply: Serialize + DeserializeOwned + JsonSchema + Send + 'static;

    /// Whether the fields travel as a body.
    fn has_body() -> bool {
        !matches!(Self::METHOD, Method::GET | Method::DELETE)
    }
}

/// What the path of a request names.
pub trait Target: JsonSchema + Sized + Send + 'static {
    /// Reads what stands for `{id}`.
    fn from_segment(segment: &str) -> Result<Self, Problem>;
    /// What stands for `{id}`.
    fn segment(&self) -> String;
}

impl Target for () {
    fn from_segment(_: &str) -> Result<Self, Problem> {
        Ok(())
    }

    fn segment(&self) -> String {
        String::new()
    }
}

/// The header that says where the body of a log begins.
pub const LOG_START: &str = "jobcell-start";
/// The header that says where a log goes on. It is absent once the job has ended.
pub const LOG_NEXT: &str = "jobcell-next";
/// The header that says that a size cap or `last` removed output before it was read.
pub const LOG_GAP: &str = "jobcell-gap";
/// The protocol to which [`Exec`] is upgraded to pass descriptors.
pub const PASS_FDS: &str = "jobcell-fds";
