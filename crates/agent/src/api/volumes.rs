//! The requests about named volumes. Each caller has their own.

use hyper::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Operation, Removed, VolumeName, requests::requests};

requests! {
    /// Lists the caller's named volumes.
    ListVolumes: GET "/v1/volumes" (()) -> Vec<NamedVolume> {}

    /// Removes a named volume with all its files, unless a running job has it.
    RemoveVolume: DELETE "/v1/volumes/{id}" (VolumeName) -> Removed {}
}

/// A directory that outlives the jobs that use it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct NamedVolume {
    /// Its name.
    pub name: VolumeName,
    /// Where it is on the host.
    pub path: jobcell::Text,
    /// Whether a running job has it.
    pub in_use: bool,
}
