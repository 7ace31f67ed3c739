//! Every request but a submission, and the replies.

use hyper::Method;
use jobcell::{Resize, Signal, Span, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Code, Event, Job, JobId, LogCursor, Name, Operation, Problem, Resources, Selector, Submission, Submitted, Tally,
};

/// The most jobs or events on one page.
const LONGEST_PAGE: u32 = 1000;

/// The size of the page for a request's `limit`.
pub(crate) fn page_size(limit: Option<u32>) -> Result<u32, Problem> {
    match limit.unwrap_or(LONGEST_PAGE) {
        0 => Err(Code::Invalid.because("limit is 0: give at least 1")),
        limit => Ok(limit.min(LONGEST_PAGE)),
    }
}

/// Declares requests: a struct each, in which any field may be left out, and its place in the API.
macro_rules! requests {
    ($(
        $(#[$about:meta])*
        $name:ident: $method:ident $path:literal ($target:ty) -> $reply:ty $(, $flag:ident = $set:literal)* {
            $($(#[$field_about:meta])* $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$about])*
        #[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$field_about])* pub $field: $type,)*
        }

        impl Operation for $name {
            const METHOD: Method = Method::$method;
            const PATH: &'static str = $path;
            $(const $flag: bool = $set;)*
            type Target = $target;
            type Reply = $reply;
        }
    )*};
}

pub(super) use requests;

impl Operation for Submission {
    const METHOD: Method = Method::POST;
    const PATH: &'static str = "/v1/jobs";
    /// [`Client::submit`](crate::Client::submit) gives each an `id` or a `token`.
    const REPEATABLE: bool = true;
    const MOST_BYTES: usize = 128 << 20;
    type Target = ();
    type Reply = Submitted;
}

requests! {
    /// Tells the agent's capacity and load.
    GetStatus: GET "/v1/agent" (()) -> Status {}

    /// Stops starting jobs, also after a restart. Running jobs go on, and submitted ones wait.
    Drain: POST "/v1/agent/drain" (()) -> Status {
        /// Start jobs again.
        off: bool,
    }

    /// Frees the disk of what is only the agent's, and of old results if asked.
    Collect: POST "/v1/agent/gc" (()) -> Removed {
        /// Also remove the reports and logs of jobs that ended this long ago.
        older_than: Option<Span>,
        /// Also remove all cached inputs, and all layers of images that no job uses.
        cache: bool,
    }

    /// Lists jobs in the order of their submission, a page at a time.
    ListJobs: GET "/v1/jobs" (()) -> JobPage {
        /// Only these.
        id: Selector,
        /// Only those in these states.
        only: Filter,
        /// Begin with the newest.
        newest_first: bool,
        /// Give more than this many alike jobs of an array that have not run as one entry; never by default.
        fold: Option<u32>,
        /// The most entries on the page; 1000 by default and at most.
        #[schemars(range(min = 1))]
        limit: Option<u32>,
        /// The `next` of the page before.
        page: Option<JobId>,
    }

    /// Tells all about a job, or sums up several jobs of an array.
    Show: GET "/v1/jobs/{id}" (JobId) -> Job {}

    /// Tells why a job died or is slow, with what it used over time.
    Explain: GET "/v1/jobs/{id}/explanation" (JobId) -> jobcell::explain::Explanation {
        /// That of an earlier attempt.
        attempt: Option<u32>,
    }

    /// Removes ended jobs with their reports and logs.
    Remove: DELETE "/v1/jobs/{id}" (Selector) -> Removed {}

    /// Answers when all the jobs have ended, or at the timeout.
    Wait: GET "/v1/jobs/{id}/wait" (Selector) -> Tally {
        /// How long to wait; without end by default.
        timeout: Option<Span>,
    }

    /// Gives a job's output as bytes. The header `Jobcell-Next` says where it goes on, until the job has ended.
    ReadLog: GET "/v1/jobs/{id}/logs" (JobId) -> () {
        /// Standard error in place of standard output.
        stderr: bool,
        /// That of an earlier attempt.
        attempt: Option<u32>,
        /// The `Jobcell-Next` of the answer before.
        from: Option<LogCursor>,
        /// Skip all but this many bytes at the end.
        last: Option<u64>,
        /// How long to wait for output if there is none yet.
        wait: Option<Span>,
    }

    /// Cancels jobs. Those that run get the signal, their grace and SIGKILL; the others never start.
    Kill: POST "/v1/jobs/{id}/kill" (Selector) -> Changed {
        /// The signal's number; 15 by default.
        signal: Option<Signal>,
    }

    /// Sends a signal to running jobs without ending them.
    SendSignal: POST "/v1/jobs/{id}/signal" (Selector) -> Changed, REPEATABLE = false {
        /// The signal's number; 15 by default.
        signal: Option<Signal>,
    }

    /// Keeps queued jobs from starting.
    Hold: POST "/v1/jobs/{id}/hold" (Selector) -> Changed {}

    /// Queues held jobs.
    Release: POST "/v1/jobs/{id}/release" (Selector) -> Changed {}

    /// Freezes running jobs.
    Suspend: POST "/v1/jobs/{id}/suspend" (Selector) -> Changed {}

    /// Thaws suspended jobs.
    Resume: POST "/v1/jobs/{id}/resume" (Selector) -> Changed {}

    /// Queues failed jobs again. Each attempt keeps its report and logs.
    Retry: POST "/v1/jobs/{id}/retry" (Selector) -> Changed, REPEATABLE = false {
        /// New limits for the next attempt.
        resize: Resize,
    }

    /// Runs a command inside a running job, with no input, and gives the first mebibyte of each output stream.
    Exec: POST "/v1/jobs/{id}/exec" (JobId) -> Executed, REPEATABLE = false, ENDS_WITH_CALLER = true {
        /// The program and its arguments.
        command: Vec<Text>,
        /// Make the first of the passed descriptors its controlling terminal.
        terminal: bool,
    }

    /// Lists events in order.
    ListEvents: GET "/v1/events" (()) -> EventPage {
        /// Only those after this `seq`.
        after: u64,
        /// Only those of these jobs.
        id: Selector,
        /// The most events on the page; 1000 by default and at most.
        #[schemars(range(min = 1))]
        limit: Option<u32>,
        /// How long to wait for an event if there is none yet.
        wait: Option<Span>,
    }

    /// Lists the caller's consumers of events.
    ListConsumers: GET "/v1/consumers" (()) -> Vec<Consumer> {}

    /// Makes a consumer or moves it forward, and tells where it is. Events are kept until it has acknowledged them.
    Acknowledge: PUT "/v1/consumers/{id}" (Name) -> Consumer {
        /// The last event that it has dealt with.
        seq: u64,
    }

    /// Removes a consumer, so that events are no longer kept for it.
    RemoveConsumer: DELETE "/v1/consumers/{id}" (Name) -> Consumer {}
}

impl Operation for Resize {
    const METHOD: Method = Method::POST;
    const PATH: &'static str = "/v1/jobs/{id}/resize";
    type Target = Selector;
    type Reply = Changed;
}

/// A choice of jobs by their state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    /// Every job.
    #[default]
    All,
    /// Those that have not ended.
    Unfinished,
    /// Those that ended other than by themselves with exit code 0.
    Failed,
}

/// Some jobs.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct JobPage {
    /// The jobs.
    pub jobs: Vec<Job>,
    /// Asks for the next page; absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<JobId>,
}

/// Some events.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct EventPage {
    /// The events.
    pub events: Vec<Event>,
    /// The `after` that asks for the next page.
    pub next: u64,
    /// Whether there may be more already.
    pub more: bool,
}

/// A named reader of events.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Consumer {
    /// Its name.
    pub name: Name,
    /// The last event that it acknowledged, or 0.
    pub seq: u64,
}

/// What a request did.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    /// The jobs that it changed.
    pub count: u64,
}

/// What was removed.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    /// The jobs, or the volumes.
    pub count: u64,
    /// What could not be deleted from the disk, and why. It is tried again later.
    pub left: Vec<String>,
}

/// How a command inside a job ended.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Executed {
    /// As a shell gives it.
    pub exit_status: u8,
    /// What it printed, with U+FFFD for bytes that are not UTF-8.
    pub stdout: String,
    /// The same for standard error.
    pub stderr: String,
}

/// The agent at one moment.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Its version.
    pub version: String,
    /// Its process.
    pub pid: u32,
    /// What it has for all jobs together.
    pub capacity: Resources,
    /// What is set aside for running jobs.
    pub used: Resources,
    /// Jobs of all users that hold resources.
    pub running: u64,
    /// Jobs of all users that wait for their turn.
    pub queued: u64,
    /// Whether it was told to start no jobs.
    pub draining: bool,
    /// What its owner should know.
    pub notices: Vec<String>,
}
