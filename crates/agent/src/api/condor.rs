//! The requests behind the `condor_*` commands. An ad is an object whose values are ClassAd expressions.

use std::collections::BTreeMap;

use hyper::Method;
use jobcell_condor::classad::Ad;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Changed, JobId, Operation, Selector, requests::requests};

type AdSchema = BTreeMap<String, String>;

requests! {
    /// Gives this machine's ad.
    GetMachine: GET "/v1/condor/machine" (()) -> Machine {}

    /// Sets a number aside for a cluster, since a submit file may use it.
    NewCluster: POST "/v1/condor/clusters" (()) -> Reserved {}

    /// Lists the ads of jobs that came from submit files, a page at a time.
    ListAds: GET "/v1/condor/jobs" (()) -> AdPage {
        /// Only these.
        id: Selector,
        /// Those that have ended, newest first, in place of those that have not.
        ended: bool,
        /// The `next` of the page before.
        page: Option<JobId>,
    }

    /// Does something to jobs that came from submit files and have not ended.
    Command: POST "/v1/condor/jobs/{id}/command" (Selector) -> Changed {
        /// What to do.
        verb: Verb,
        /// Why, for the event log; or the text of `log`.
        reason: String,
        /// The subcode of a hold.
        subcode: i64,
        /// What `edit` sets.
        #[schemars(with = "AdSchema")]
        attributes: Ad,
    }
}

/// Queues the jobs of a cluster, as the array `CLUSTER:0-N`. Sending it again changes nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SubmitCluster {
    /// A number that was set aside for the caller.
    pub cluster: i64,
    /// What the jobs' ads have in common.
    #[schemars(with = "AdSchema")]
    pub base: Ad,
    /// How each job's ad differs from that.
    #[schemars(with = "Vec<AdSchema>")]
    pub jobs: Vec<Ad>,
    /// The submitter's file mode mask.
    pub umask: u32,
}

impl Operation for SubmitCluster {
    const METHOD: Method = Method::POST;
    const PATH: &'static str = "/v1/condor/jobs";
    const MOST_BYTES: usize = 128 << 20;
    type Target = ();
    type Reply = Changed;
}

/// What a [`Command`] does.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    /// Sets attributes. A running job's limits stay as they are.
    #[default]
    Edit,
    /// Ends jobs.
    Remove,
    /// Keeps jobs from starting, and stops those that run.
    Hold,
    /// Lets held jobs start.
    Release,
    /// Stops running jobs, and queues them again.
    Vacate,
    /// Adds a line to their event logs.
    Log,
}

/// The machine, as HTCondor would describe it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    /// Its ad.
    #[schemars(with = "AdSchema")]
    pub ad: Ad,
}

/// A cluster that has no jobs yet.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Reserved {
    /// Its number, which is also its id in other requests.
    pub cluster: i64,
    /// What its jobs must fit.
    pub machine: Machine,
}

/// Some jobs' ads.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct AdPage {
    /// The ads. There may be none on a page that is not the last.
    #[schemars(with = "Vec<AdSchema>")]
    pub ads: Vec<Ad>,
    /// Asks for the next page; absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<JobId>,
}
