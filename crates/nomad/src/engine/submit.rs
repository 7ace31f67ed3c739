//! From a submission to a batch job of Nomad's, in which each allocation runs its share of the jobs in turn.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    time::Duration,
};

use jobcell::{Cpus, Size, Text};
use jobcell_agent::api::{BatchId, Code, JobId, Name, Problem, Submission, Submitted};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Nomad, TASK, job_name};
use crate::{
    array::{self, ALLOWED_PATHS, Array, DRIVER, MOST_IN_ALLOCATION},
    paths,
};

const MOST_JOBS: u32 = 100_000;
const MOST_ALLOCATIONS: u32 = 1000;
/// Raft takes entries of up to 512K well, and each allocation has a copy.
const LONGEST_PACKED: usize = 400 << 10;
/// Nomad's own, for a task that names none.
const USUAL_MEMORY: Size = Size::mib(300);
const LEAST_MEMORY: Size = Size::mib(10);
const USUAL_PRIORITY: i32 = 50;

/// What only a cluster has options for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Placement {
    /// The most jobs that run at once; by default as many as the nodes hold.
    pub allocations: Option<u32>,
    /// How often a job is run again when its node is lost or drained.
    pub reschedule: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    status: String,
    scheduling_eligibility: String,
    drivers: Option<BTreeMap<String, Value>>,
    #[serde(default)]
    node_resources: Value,
}

/// What a node with a healthy driver has.
struct Offer {
    cores: u64,
    megahertz: u64,
    megabytes: u64,
    allowed_paths: Vec<PathBuf>,
}

impl Node {
    fn offer(self) -> Option<Offer> {
        let driver = self.drivers?.remove(DRIVER)?;
        let allowed_paths =
            driver["Attributes"][ALLOWED_PATHS].as_str().and_then(|json| serde_json::from_str(json).ok());
        let (cpu, memory) = (&self.node_resources["Cpu"], &self.node_resources["Memory"]);
        (self.status == "ready" && self.scheduling_eligibility == "eligible" && driver["Healthy"] == true).then(|| {
            Offer {
                cores: cpu["TotalCpuCores"].as_u64().unwrap_or(1).max(1),
                megahertz: cpu["CpuShares"].as_u64().unwrap_or(0),
                megabytes: memory["MemoryMB"].as_u64().unwrap_or(0),
                allowed_paths: allowed_paths.unwrap_or_default(),
            }
        })
    }
}

fn require(holds: bool, otherwise: impl std::fmt::Display) -> Result<(), Problem> {
    holds.then_some(()).ok_or_else(|| Code::Invalid.because(otherwise))
}

/// The nodes' paths that the jobs name, each with its option.
type Paths = BTreeSet<(&'static str, PathBuf)>;

/// A path that begins with `{}` is what the lines make of it, which may be a URL.
fn paths_of(job: &Submission) -> Result<Paths, Problem> {
    let mut all = Paths::from_iter(paths::named(&job.spec));
    let is_open = |(_, path): &(_, PathBuf)| {
        ["{}", "/./{}"].iter().any(|open| path.as_os_str().as_bytes().starts_with(open.as_bytes()))
    };
    if let Some(lines) = job.each.as_ref().filter(|_| all.iter().any(is_open)) {
        all.clear();
        for line in lines {
            let mut spec = job.spec.clone();
            spec.fill_in(line).map_err(|why| Code::Invalid.because(why))?;
            all.extend(paths::named(&spec));
        }
    }
    Ok(all)
}

/// Refuses what has no meaning on another machine, or in Nomad.
fn check(job: &Submission) -> Result<(), Problem> {
    // Each is named, so that a new one is not dropped unnoticed.
    let Submission {
        spec,
        grow_memory,
        hold,
        after,
        priority,
        request_memory,
        id: _,
        array: _,
        each: _,
        request_cpus: _,
        log_cap: _,
        inherit: _,
        directory,
        umask: _,
        token: _,
    } = job;
    require(directory.is_none(), "`directory` is on this machine only: give a `workdir` of the node's")?;
    require(grow_memory.is_none(), "an allocation's memory cannot grow: leave out --grow-memory, and give --memory")?;
    if let Some((option, path)) = paths_of(job)?.iter().find(|(_, path)| path.is_relative()) {
        let fix = match *option {
            "fetch" => "give a URL, or an absolute path that the nodes share",
            "image" => "push it to a registry, or give an absolute path that the nodes share",
            _ => "give an absolute path that the nodes share",
        };
        return Err(
            Code::Invalid.because(format_args!("--{option} {} is on this machine only: {fix}", Text::new(path)))
        );
    }
    let is_here = |program: &Text| program.as_bytes().contains(&b'/') && !program.as_bytes().starts_with(b"/");
    require(
        spec.starts_elsewhere() || spec.workdir.is_some() || !spec.command.first().is_some_and(is_here),
        "the program is on this machine only: bring it with --fetch URL#executable, --image or --volume",
    )?;
    require(
        spec.starts_elsewhere() || spec.workdir.as_ref().is_none_or(|dir| dir.as_bytes().starts_with(b"/")),
        "a relative --workdir is on this machine only: give an absolute one, such as a --volume's",
    )?;
    require(!hold && after.is_empty(), "Nomad has no --hold and no --after: `jobcell wait` first, then submit")?;
    require(spec.all_gpus() == 0, "Nomad would not count what --gpus takes: write a Nomad job with a `device` block")?;
    require(!spec.no_namespaces, "a job on Nomad has a root of its own: leave out --no-namespaces")?;
    require((-49..=50).contains(priority), "on Nomad, --priority is from -49 to 50")?;
    require(
        request_memory.zip(spec.memory).is_none_or(|(request, limit)| request == limit),
        "on Nomad, the memory that is set aside is the limit: give --memory alone",
    )?;
    let count = job.indexes().map_or(1, |all| all.count());
    require(count <= MOST_JOBS.into(), "an array on Nomad has at most 100000 jobs: split it")
}

fn invent_name() -> Result<Name, Problem> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
        .map_err(|error| Code::Unavailable.because(error))?;
    format!("j{:012x}", u64::from_ne_bytes(random) >> 16).parse()
}

impl Nomad {
    /// Enough of the nodes that could run the job to run `wanted` at once.
    fn offers(&self, paths: &Paths, megabytes: u64, wanted: u32) -> Result<Vec<Offer>, Problem> {
        // Most nodes allow the same.
        let (mut offers, mut outside, mut lacks) = (Vec::<Offer>::new(), BTreeMap::new(), None);
        let listed = self.http.pages("nodes", &[("resources", "true")], |nodes: Vec<Node>| {
            for offer in nodes.into_iter().flat_map(Node::offer) {
                let find = |allowed: &Vec<_>| paths.iter().find(|(_, it)| !paths::is_within(it, allowed));
                if let Some((option, path)) = *outside.entry(offer.allowed_paths.clone()).or_insert_with_key(find) {
                    let fix = "use a URL or an image, or have the operator add a shared path to allowed_paths";
                    lacks = Some(format!("no node allows --{option} {}: {fix}", Text::new(path)));
                } else if offer.megabytes < megabytes {
                    lacks = Some(format!("no node has {}: lower --memory", Size::mib(megabytes)));
                } else {
                    offers.push(offer);
                }
            }
            offers.len() < wanted as usize
        });
        listed.map_err(|problem| match problem.code {
            Code::Forbidden if problem.message.contains("NOMAD_TOKEN") => {
                problem.code.because(format_args!("{problem}; a submit needs to read nodes too"))
            }
            _ => problem,
        })?;
        let none = "no node of Nomad's is ready with the driver: put nomad-driver-jobcell into a client's plugin_dir";
        require(!offers.is_empty(), lacks.as_deref().unwrap_or(none)).map(|()| offers)
    }

    /// Registers the job unless it is there. Its name makes that safe to repeat.
    pub fn submit(&mut self, mut job: Submission, placement: Placement) -> Result<Submitted, Problem> {
        check(&job)?;
        // All that is still relative begins with `{}`.
        job.spec.anchor("/".as_ref());
        job.validate()?;
        job.spec.inherit(std::mem::take(&mut job.inherit));
        let is_named = job.id.is_some();
        let name = job.id.take().or(job.token.take()).map_or_else(invent_name, Ok)?;
        job.id = Some(name.clone());
        let (id, indexes) = (JobId { batch: BatchId::Name(name.clone()), indexes: None }, job.indexes());
        let (user, uid) = (job.spec.user.take(), rustix::process::getuid().as_raw());
        let mut array = Array { submission: job, user, uid, allocations: 0, reschedule: placement.reschedule };
        let mut submitted = Submitted { id, array: indexes, created: false, notices: Vec::new() };
        if is_named && self.is_registered(&name, &array)? {
            return Ok(submitted);
        }
        let body = self.describe(&name, &mut array, placement.allocations, &mut submitted.notices)?;
        let body = json!({"Job": body, "EnforceIndex": true, "JobModifyIndex": 0});
        let in_doubt = |problem: Problem| match problem.code {
            Code::Unavailable => problem
                .code
                .because(format_args!("{problem}; it may have been taken, so repeat the submit with --id {name}")),
            _ => problem,
        };
        submitted.created = match self.http.send(Method::POST, "jobs", &[], &body, Duration::ZERO) {
            Ok(answer) => !is_named || self.was_first(&name, &array, &answer.body)?,
            // An earlier try has got through, or another submit of this name.
            Err(problem)
                if problem.code == Code::Conflict && self.is_registered(&name, &array).map_err(in_doubt)? =>
            {
                !is_named
            }
            Err(problem) => return Err(in_doubt(problem)),
        };
        Ok(submitted)
    }

    /// Nomad lets submits through that ask for one name at the same instant, and makes them versions of one job. The
    /// driver runs alike ones once.
    fn was_first(&self, name: &Name, array: &Array, answer: &[u8]) -> Result<bool, Problem> {
        let (answer, path) =
            (serde_json::from_slice::<Value>(answer).unwrap_or_default(), format!("job/{}", job_name(name)));
        let versions: Value = self.http.get(&format!("{path}/versions"), &[])?.body;
        let all = versions["Versions"].as_array().map_or(&[][..], Vec::as_slice);
        if all.iter().all(|job| super::array_of(job).is_ok_and(|it| it.matches(array))) {
            return Ok(all.first().is_none_or(|job| job["CreateIndex"] == answer["JobModifyIndex"]));
        }
        self.http.send(Method::DELETE, &path, &[], &Value::Null, Duration::ZERO)?;
        let why = format_args!(
            "something else was submitted as {name} at the same instant, so both are stopped: choose another --id"
        );
        Err(Code::Conflict.because(why))
    }

    /// Refuses to go on if the name is that of something else.
    fn is_registered(&self, name: &Name, array: &Array) -> Result<bool, Problem> {
        let mut there = match self.array(name) {
            Err(Problem { code: Code::NotFound, .. }) => return Ok(false),
            there => there?.ok_or_else(|| super::foreign(name))?.0,
        };
        there.allocations = array.allocations;
        let other = format!("{name} was submitted with another command or other options: choose another --id");
        there.matches(array).then_some(true).ok_or_else(|| Code::Conflict.because(other))
    }

    /// Also deals the jobs out.
    fn describe(
        &self,
        name: &Name,
        array: &mut Array,
        asked: Option<u32>,
        notices: &mut Vec<String>,
    ) -> Result<Value, Problem> {
        let count = array.indexes().count() as u32;
        let (least, most) = (count.div_ceil(MOST_IN_ALLOCATION), count.min(MOST_ALLOCATIONS));
        require(
            asked.is_none_or(|asked| (least..=MOST_ALLOCATIONS).contains(&asked)),
            format_args!(
                "an allocation runs up to {MOST_IN_ALLOCATION} jobs: give --allocations {least} to {MOST_ALLOCATIONS}"
            ),
        )?;
        let job = &array.submission;
        if job.spec.memory.or(job.request_memory).is_none() {
            notices.push(format!("Nomad limits every job's memory, so it is {USUAL_MEMORY}: --memory changes that"));
        }
        let megabytes = memory(job).bytes() >> 20;
        let paths = paths_of(job)?;
        let offers = self.offers(&paths, megabytes, most)?;
        let core = offers.iter().map(|offer| offer.megahertz / offer.cores).min().unwrap_or(0);
        let biggest = offers.iter().map(|offer| offer.megahertz).max().unwrap_or(0);
        let megahertz = (u64::from(cpus(job).millis()) * core / 1000).max(1);
        require(megahertz <= biggest, format_args!("no node has {} CPUs: lower --cpus", cpus(job)))?;
        let room = offers.iter().map(|it| (it.megahertz / megahertz).min(it.megabytes / megabytes)).sum::<u64>();
        let (priority, grace) = (USUAL_PRIORITY + job.priority, job.spec.grace());
        array.allocations = asked.unwrap_or(room.try_into().unwrap_or(most)).clamp(least, most);
        let packed = array::pack(array);
        // Many lines that are alike would fit, and then be more than a driver unpacks.
        if packed.len() > LONGEST_PACKED || array::unpack::<serde::de::IgnoredAny>(&packed).is_err() {
            return Err(
                Code::TooLarge.because("for Nomad, a submit is at most 64M, and 300K when compressed: split it")
            );
        }
        let nanos = |seconds: u64| seconds * 1_000_000_000;
        let task = json!({
            "Name": TASK,
            "Driver": DRIVER,
            "User": array.user.as_deref().unwrap_or_default(),
            "Config": {"array": packed},
            "Resources": {"CPU": megahertz, "MemoryMB": megabytes},
            "KillTimeout": nanos(grace.as_secs().clamp(1, 86_400)),
            "Identity": {"Env": true},
        });
        // Nomad gives a task up if the plugin dies while it recovers that. A restart takes it up again where it is, and
        // the driver refuses one after the end.
        let group = json!({
            "Name": "jobs",
            "Count": array.allocations,
            "RestartPolicy": {"Attempts": 1000, "Delay": nanos(1), "Interval": nanos(86_400), "Mode": "fail"},
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": false},
            "Tasks": [task],
        });
        // Only a node that allows the paths may get the job. It has them in a JSON list.
        let allowed: BTreeSet<_> = offers.iter().flat_map(|offer| &offer.allowed_paths).collect();
        let patterns = paths.iter().map(|(_, path)| {
            let tops = allowed.iter().filter(|top| path.starts_with(top));
            Vec::from_iter(tops.map(|top| format!(r"\Q{}\E", json!(top)))).join("|")
        });
        let constraints = BTreeSet::from_iter(patterns).into_iter().map(
            |pattern| json!({"LTarget": format!("${{attr.{ALLOWED_PATHS}}}"), "Operand": "regexp", "RTarget": pattern}),
        );
        Ok(json!({
            "ID": job_name(name),
            "Name": job_name(name),
            "Type": "batch",
            "Priority": priority,
            "Datacenters": ["*"],
            "Constraints": constraints.collect::<Vec<_>>(),
            "TaskGroups": [group],
        }))
    }
}

pub fn cpus(job: &Submission) -> Cpus {
    job.request_cpus.or(job.spec.cpus).unwrap_or(Cpus::ONE)
}

/// The memory that is set aside for each job. Nomad counts no swap, so that is a part of it.
pub fn memory(job: &Submission) -> Size {
    let own = job.spec.memory.or(job.request_memory).unwrap_or(USUAL_MEMORY);
    let whole = own.bytes().saturating_add(job.spec.swap.unwrap_or_default().bytes());
    Size::mib(whole.clamp(LEAST_MEMORY.bytes(), u64::MAX >> 1).div_ceil(1 << 20))
}
