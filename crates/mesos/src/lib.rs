//! Mesos's tasks as jobs: from the JSON of a `TaskInfo` or a `TaskGroupInfo` to a [`JobSpec`], and from a
//! [`Report`](jobcell_core::Report) to each task's [`Update`]. Nothing here does I/O.

mod container;
mod health;
mod message;
mod resources;
mod status;
mod task;

use std::{mem, path::Path};

use jobcell_core::{JobSpec, Member, MemberName, Text, group::MOST_MEMBERS};
use serde_json::Value;

use self::message::Message;
pub use self::status::Update;

/// What cannot be honoured, with the name of its field.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

type Result<T, E = Refusal> = std::result::Result<T, E>;

/// One task, or a group of them.
#[derive(Debug, Clone, PartialEq)]
pub struct Tasks {
    /// The job that runs them.
    pub spec: JobSpec,
    /// Their ids, for a group in the order of its members.
    pub ids: Vec<String>,
}

impl Tasks {
    /// Translates a `TaskInfo`, or a `TaskGroupInfo` if it has `tasks`. `resources` is a resource string that takes the
    /// place of each task's own.
    pub fn translate(json: &str, resources: Option<&str>) -> Result<Self> {
        let value: Value = serde_json::from_str(json).map_err(|error| Refusal(format!("it is not JSON: {error}")))?;
        let mut top = Message::new(String::new(), value)?;
        let tasks = if top.has("tasks") {
            let tasks = top.each("tasks", |task| task::translate(task, resources))?;
            top.finish().and_then(|()| Self::group(tasks))?
        } else {
            let (id, spec) = task::translate(&mut top, resources)?;
            top.finish().map(|()| Self { spec, ids: vec![id] })?
        };
        tasks.spec.validate().map_err(|invalid| Refusal(invalid.to_string()))?;
        Ok(tasks)
    }

    /// Each task has the directory `tasks/ID` of one scratch, and all share the disk, the ports and the network.
    fn group(tasks: Vec<(String, JobSpec)>) -> Result<Self> {
        if tasks.len() > MOST_MEMBERS {
            return Err(Refusal(format!("tasks has more than {MOST_MEMBERS} members: split the group")));
        }
        let (mut spec, mut ids) = (JobSpec::default(), Vec::new());
        spec.scratch = true;
        spec.user = tasks.first().ok_or_else(|| Refusal("tasks is empty: give at least one".into()))?.1.user.clone();
        spec.cpu_weight = tasks.iter().flat_map(|(_, job)| job.cpu_weight).reduce(|a, b| (a + b).min(10_000));
        let limits_disk = tasks.iter().all(|(_, job)| job.disk.is_some());
        for (index, (id, mut job)) in tasks.into_iter().enumerate() {
            let refuse = |field, why| Err(Refusal(format!("tasks[{index}].{field} {why}")));
            if ids.contains(&id) {
                return refuse("task_id", "is that of another task: change one");
            }
            if job.user.take() != spec.user {
                return refuse("command.user", "differs from the first task's, and a group's sandbox has one owner");
            }
            if job.disk.is_some() && !limits_disk {
                return refuse("resources", "has disk, which the tasks of a group share: give it to all, or to none");
            }
            if let Some(network) = job.network.take()
                && *spec.network.get_or_insert(network.clone()) != network
            {
                return refuse("container", "names another network than an earlier task, and a group has one");
            }
            let disk = job.disk.take().map(|own| own.bytes().saturating_add(spec.disk.unwrap_or_default().bytes()));
            spec.disk = disk.map(jobcell_core::Size::from_bytes);
            spec.port.append(&mut job.port);

            let name: MemberName =
                id.parse().or_else(|_| format!("task-{index}").parse()).map_err(|_| Refusal(id.clone()))?;
            let directory = Path::new("tasks").join(name.as_str());
            for mut input in mem::take(&mut job.fetch) {
                input.to = Some(Text::new(task::destination(&input, &directory)));
                spec.fetch.push(input);
            }
            if job.image.is_some() {
                job.env.insert(Text::new(task::SANDBOX), Text::new(Path::new(task::SCRATCH).join(&directory)));
            }
            job.workdir =
                Some(Text::new(Path::new(if job.image.is_some() { task::SCRATCH } else { "" }).join(directory)));
            job.scratch = false;
            spec.member.push(Member::new(name, job));
            ids.push(id);
        }
        Ok(Self { spec, ids })
    }
}
