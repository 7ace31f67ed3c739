use serde::{Deserialize, Serialize};

use super::Output;

/// What else comes back from the scratch, and when nothing does.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Delivery {
    /// Directories of the scratch, each with the one that gets the files which the job has made or changed directly in
    /// it. An `output` then only says where a file goes, and need not exist.
    pub new_files: Vec<Output>,
    /// Bring nothing back from a job that was canceled.
    pub unless_canceled: bool,
    /// Bring nothing back unless the job has exited with this code.
    pub only_with_code: Option<u8>,
}
