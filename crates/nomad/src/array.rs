//! A submission on its way through Nomad: the [`Array`] goes out in the task's configuration, and each allocation's
//! [`Progress`] comes back in the task's events, which the servers keep.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Read},
    str::FromStr,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::ZlibDecoder, write::ZlibEncoder};
use jiff::Timestamp;
use jobcell::{JobSpec, OWN_FAILURE, Outcome, Report, Signal, Text};
use jobcell_agent::api::{Indexes, Submission};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The driver's name.
pub const DRIVER: &str = "jobcell";
/// The annotation of an event that holds a [`Progress`].
pub const PROGRESS: &str = "progress";
/// The node's attribute that lists the operator's `allowed_paths`, in JSON.
pub const ALLOWED_PATHS: &str = "driver.jobcell.allowed_paths";
/// The driver's directory in a task's, with the journal and an array's logs. The task does not see it.
pub const STATE: &str = ".jobcell";
/// The most jobs of one allocation, since each of its events repeats all their reports.
pub const MOST_IN_ALLOCATION: u32 = 250;
/// The most that is read of an answer of Nomad's.
pub const LONGEST_ANSWER: u64 = 256 << 20;
/// The most that a packed value may unpack to.
const MOST_UNPACKED: u64 = 64 << 20;

/// JSON that is compressed, in letters that HCL does not interpolate.
pub fn pack(value: &impl Serialize) -> String {
    let mut packer = ZlibEncoder::new(Vec::new(), Compression::default());
    let json = serde_json::to_vec(value).expect("its keys are strings");
    BASE64_STANDARD.encode(io::Write::write_all(&mut packer, &json).and_then(|()| packer.finish()).expect("in memory"))
}

pub fn unpack<T: DeserializeOwned>(text: &str) -> io::Result<T> {
    let (packed, mut json) = (BASE64_STANDARD.decode(text).map_err(io::Error::other)?, Vec::new());
    ZlibDecoder::new(&packed[..]).take(MOST_UNPACKED + 1).read_to_end(&mut json)?;
    if json.len() as u64 > MOST_UNPACKED {
        return Err(io::Error::other("it unpacks to more than 64 MiB"));
    }
    Ok(serde_json::from_slice(&json)?)
}

/// All that one submit has asked for. A single job is an array of one, whose index is 0.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Array {
    pub submission: Submission,
    /// The task's user, which is taken out of the spec.
    pub user: Option<String>,
    /// The submitter's.
    pub uid: u32,
    /// Among how many allocations the jobs are dealt out, in turn.
    pub allocations: u32,
    /// How often a job that was lost with its allocation is run again.
    pub reschedule: u32,
}

impl Array {
    pub fn indexes(&self) -> Indexes {
        self.submission.indexes().unwrap_or(Indexes { first: 0, last: 0 })
    }

    /// Whether it is the same but for who has submitted it.
    pub fn matches(mut self, other: &Self) -> bool {
        (self.uid, self.submission.umask) = (other.uid, other.submission.umask);
        self == *other
    }

    /// The jobs of the allocation with this index.
    pub fn share(&self, allocation: u32) -> impl Iterator<Item = u32> + use<> {
        let Indexes { first, last } = self.indexes();
        (first.saturating_add(allocation)..=last).step_by(self.allocations.max(1) as usize)
    }

    pub fn line(&self, index: u32) -> Option<&Text> {
        self.submission.each.as_ref()?.get(index.checked_sub(1)? as usize)
    }

    /// What one job runs.
    pub fn spec(&self, index: u32, attempt: u32) -> Result<JobSpec, String> {
        let (submission, line) = (&self.submission, self.line(index));
        let (mut spec, mut id) =
            (submission.spec.clone(), submission.id.iter().map(|id| id.as_str()).collect::<String>());
        spec.command = submission.command_for(line);
        if submission.indexes().is_some() {
            let number = Text::new(index.to_string());
            spec.fill_in(line.unwrap_or(&number)).map_err(|why| why.to_string())?;
            spec.env.insert(Text::new("JOBCELL_INDEX"), number);
            id += &format!(":{index}");
        }
        let variables = [("JOBCELL_ID", id), ("JOBCELL_ATTEMPT", attempt.to_string())];
        spec.env.extend(variables.map(|(name, value)| (Text::new(name), Text::new(value))));
        Ok(spec)
    }
}

/// What has become of the jobs of one allocation. Each tells all that the one before has told.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub jobs: BTreeMap<u32, Item>,
}

/// A job that has started or ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Item {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Report>,
    /// Whether it was canceled because Nomad stopped the allocation.
    pub cut_short: bool,
    /// Whether it has left a file of standard output, and one of standard error.
    pub logs: [bool; 2],
}

impl Item {
    /// Whether no other allocation is to run it again.
    pub fn is_settled(&self) -> bool {
        self.report.is_some() && !self.cut_short
    }
}

/// The name of a job's log, in [`STATE`].
pub fn log_name(index: u32, stderr: bool) -> String {
    format!("{index}.{}", if stderr { "stderr" } else { "stdout" })
}

pub fn lost(why: impl fmt::Display) -> Report {
    Report::unmeasured(Outcome::Lost, OWN_FAILURE, format!("lost: {why}"))
}

pub fn failed(why: impl fmt::Display) -> Report {
    Report::unmeasured(Outcome::FailedToStart, OWN_FAILURE, format!("failed to start: {why}"))
}

pub fn canceled(signal: Signal) -> Report {
    Report::unmeasured(Outcome::Canceled, signal.exit_status(), "canceled before it had started")
}

/// Cancels some jobs of an allocation. It travels as the name of a signal, which Nomad passes on as it is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cancel {
    pub indexes: Indexes,
    pub signal: Signal,
}

impl Cancel {
    pub fn covers(&self, index: u32) -> bool {
        (self.indexes.first..=self.indexes.last).contains(&index)
    }
}

impl fmt::Display for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cancel {} {}", self.indexes, self.signal.number())
    }
}

impl FromStr for Cancel {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (indexes, signal) = text.strip_prefix("cancel ").and_then(|rest| rest.split_once(' ')).ok_or(())?;
        Ok(Self { indexes: indexes.parse().map_err(drop)?, signal: signal.parse().map_err(drop)? })
    }
}

/// An allocation, as Nomad's lists have it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    /// `JOB.GROUP[INDEX]`. One that replaces another has the same.
    pub name: String,
    pub node_name: String,
    pub client_status: String,
    pub desired_status: String,
    pub desired_description: String,
    pub create_index: u64,
    pub modify_time: i64,
    pub task_states: Option<BTreeMap<String, TaskState>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskState {
    pub events: Option<Vec<TaskEvent>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskEvent {
    #[serde(rename = "Type")]
    pub kind: String,
    pub display_message: String,
    pub details: Option<BTreeMap<String, String>>,
}

impl Allocation {
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &TaskEvent> {
        self.task_states.iter().flat_map(BTreeMap::values).flat_map(|state| state.events.iter().flatten())
    }

    /// The last that its driver has told, still packed.
    pub fn packed_progress(&self) -> Option<&str> {
        self.events().rev().find_map(|event| event.details.as_ref()?.get(PROGRESS)).map(String::as_str)
    }

    pub fn progress(&self) -> io::Result<Progress> {
        self.packed_progress().map_or(Ok(Progress::default()), unpack)
    }
}

#[cfg(test)]
mod tests {
    use jobcell_tests::{mutated, seeded};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn each_job_is_in_exactly_one_share(first in 0..50u32, more in 0..300u32, allocations in 1..40u32) {
            let submission = Submission { array: Some(Indexes { first, last: first + more }), ..Default::default() };
            let array = Array { submission, user: None, uid: 0, allocations, reschedule: 0 };
            let mut all: Vec<_> = (0..allocations).flat_map(|allocation| array.share(allocation)).collect();
            all.sort_unstable();
            prop_assert_eq!(all, Vec::from_iter(first..=first + more));
        }

        #[test]
        fn a_damaged_array_or_order_is_of_use_or_refused(edits in prop::collection::vec(any::<(usize, u8, u8)>(), 0..3)) {
            let json = br#"{"submission": {"command": ["a", "{}"], "fetch": ["{}#to={}"], "array": "2-5"},
                "user": null, "uid": 0, "allocations": 2, "reschedule": 1}"#;
            match serde_json::from_slice::<Array>(&mutated(json, &edits)) {
                Ok(array) => array.share(1).take(3).for_each(|index| drop(array.spec(index, 1))),
                Err(why) => prop_assert!(!edits.is_empty(), "{why}"),
            }
            if let Ok(cancel) = String::from_utf8_lossy(&mutated(b"cancel 2-5 15", &edits)).parse::<Cancel>() {
                prop_assert_eq!(cancel.to_string().parse(), Ok(cancel));
            }
        }

        #[test]
        fn a_packed_array_comes_back_and_holds_nothing_for_hcl(lines in prop::collection::vec("[$%{}a\"\n]{1,9}", 1..9)) {
            let each = Some(lines.iter().map(Text::new).collect());
            let submission = Submission { spec: JobSpec::new(&lines), each, ..Default::default() };
            let array = Array { submission, user: None, uid: 0, allocations: 1, reschedule: 0 };
            prop_assert!(!pack(&array).contains(['$', '%']));
            prop_assert_eq!(unpack::<Array>(&pack(&array)).unwrap(), array);
        }
    }
}
