//! `jobcell-steward`: prepares what one job needs, runs the job, and undoes it all. The library starts it in the
//! keeper's place; see [`jobcell::steward`].
//!
//! It is a list of [`STEPS`]. Before the first, it makes a [`Record`] and holds its lock. A record whose lock is free
//! belongs to a steward that was killed, and the next one undoes its steps by the same call.

mod condor;
mod delivery;
mod disk;
mod errand;
mod home;
mod image;
mod inputs;
mod members;
mod network;
mod outputs;
mod record;
mod scratch;

use std::{
    env,
    ffi::{OsStr, c_int},
    io, thread,
};

use jobcell::{
    CleanupState, ENDED_AT_LIMIT, JobSpec, OWN_FAILURE, Outcome, Report, Size, Text,
    steward::{Canceled, Post, Warden},
    surroundings::Output,
};
use jobcell_cli::say;
use jobcell_stage::{Rights, Settings};

use self::{home::Home, record::Record};

/// Prepared from first to last; concluded and undone from last to first.
const STEPS: &[Step] = &[
    condor::BEGIN,
    image::STEP,
    scratch::MAKE,
    condor::BEFORE_TRANSFER,
    inputs::STEP,
    scratch::ENTER,
    members::STEP,
    network::STEP,
    outputs::STEP,
    disk::STEP,
    condor::FINISH,
];

/// One thing that a job may need.
struct Step {
    /// Does nothing unless the spec asks for it. It takes its fields out of [`Task::spec`], and puts in what the
    /// keeper needs. What `undo` cannot tell from the job's id goes into the record first.
    prepare: fn(&mut Task) -> Result<(), Halt>,
    /// After a job that has been started.
    conclude: fn(&mut Task, &mut Report),
    /// Called for every job, however far it got, and again after a failure or a crash.
    undo: fn(&Record) -> io::Result<()>,
}

impl Step {
    const NOTHING: Self = Self { prepare: |_| Ok(()), conclude: |_, _| {}, undo: |_| Ok(()) };
}

/// One job on its way through the steps.
struct Task<'a> {
    /// Has the job as it was asked for.
    post: &'a mut Post,
    /// The job as the keeper will get it.
    spec: JobSpec,
    record: &'a Record,
    /// Whose rights read the inputs and write the outputs.
    rights: Rights,
    /// The user and group of the job, where its image has chosen others than those of `rights`.
    runs_as: Option<(u32, u32)>,
    outputs: Vec<Output>,
    delivery: Option<delivery::Delivery>,
    disk: Option<disk::Limit>,
    /// The words that will precede the command.
    first_step: Vec<Text>,
    hooked: Option<condor::Hooked>,
}

/// Why a job does not start.
#[derive(Debug)]
enum Halt {
    Canceled(Canceled),
    DiskExceeded(String),
    Failed(String),
}

impl From<Canceled> for Halt {
    fn from(canceled: Canceled) -> Self {
        Self::Canceled(canceled)
    }
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<jobcell::Error> for Halt {
    fn from(error: jobcell::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<Halt> for Report {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Canceled(Canceled(signal)) => {
                let message = format!("canceled with {signal} before the command had started");
                Self::unmeasured(Outcome::Canceled, signal.exit_status(), message)
            }
            Halt::DiskExceeded(why) => Self::unmeasured(Outcome::DiskExceeded, ENDED_AT_LIMIT, why),
            Halt::Failed(why) => Self::unmeasured(Outcome::FailedToStart, OWN_FAILURE, why),
        }
    }
}

/// Sets a variable, unless the spec sets or unsets it.
fn offer_variable(spec: &mut JobSpec, name: &str, value: impl AsRef<OsStr>) {
    if !spec.unset_env.iter().any(|unset| unset.0 == name) {
        spec.env.entry(Text::new(name)).or_insert_with(|| Text::new(value));
    }
}

fn carry_out(post: &mut Post, record: &Record) -> Result<Report, Halt> {
    let mut spec = post.spec().clone();
    if let Ok(here) = env::current_dir() {
        spec.anchor(&here);
    }
    let account = post.account(spec.user.as_deref().filter(|_| spec.image.is_none()))?;
    let fence = spec.prepared.is_vetted.then(|| spec.prepared.allowed_paths.clone());
    let rights = account.map_or(Rights::Own, |it| Rights::Of { uid: it.uid, gid: it.gid, groups: it.groups, fence });
    let mut task = Task {
        post,
        spec,
        record,
        rights,
        runs_as: None,
        outputs: Vec::new(),
        delivery: None,
        disk: None,
        first_step: Vec::new(),
        hooked: None,
    };
    STEPS.iter().try_for_each(|step| (step.prepare)(&mut task))?;
    let hooked = task.hooked.as_mut().map(|hooked| hooked as &mut dyn Warden);
    let mut report =
        task.post.run(&task.spec, task.disk.as_mut().map(|limit| limit as &mut dyn Warden).or(hooked))??;
    // An earlier attempt or another member may have made outputs, though the last one to start did not.
    if report.outcome != Outcome::FailedToStart || report.restarts > 0 || !report.members.is_empty() {
        STEPS.iter().rev().for_each(|step| (step.conclude)(&mut task, &mut report));
    }
    Ok(report)
}

/// Undoes every step, and says what is left. The record stays until nothing is.
fn tear_down(record: &Record) -> Vec<String> {
    let left: Vec<_> = STEPS.iter().rev().filter_map(|step| (step.undo)(record).err()).collect();
    let left = if left.is_empty() { record.remove().err().into_iter().collect() } else { left };
    left.iter().map(ToString::to_string).collect()
}

fn serve(mut post: Post) {
    let record = match Home::find().and_then(Record::open) {
        Ok(record) => record,
        Err(error) => return post.publish(Halt::from(error).into()),
    };
    let report = thread::scope(|scope| {
        let orphans = Record::abandoned(&record.home);
        if !orphans.is_empty() {
            let _ = thread::Builder::new()
                .spawn_scoped(scope, || orphans.into_iter().for_each(|it| _ = tear_down(&it.hurried())));
        }
        carry_out(&mut post, &record).unwrap_or_else(Report::from)
    });
    conclude(post, &record, report);
}

fn conclude(post: Post, record: &Record, mut report: Report) {
    if report.cleanup.state == CleanupState::Stuck {
        // What the kernel will not release may still use the scratch and the image.
        post.publish(report);
        tear_down(record);
        return;
    }
    report.cleanup.left = tear_down(record);
    if let Some(first) = report.cleanup.left.first() {
        report.cleanup.state = CleanupState::Stuck;
        report.message += &format!("; {first}; later jobs and `jobcell gc` try again");
    }
    post.publish(report);
}

/// Finishes for stewards that were killed, and removes all cached inputs and unused layers beyond `cap`, or beyond
/// their own caps.
fn collect(cap: Option<Size>) -> io::Result<()> {
    let (home, settings) = (Home::find()?, Settings::from_env()?);
    Record::abandoned(&home).iter().flat_map(tear_down).for_each(say);
    home.cache(cap.unwrap_or(settings.cache_size)).trim()?;
    home.all_images().try_for_each(|store| store.collect(cap.unwrap_or(settings.images_size)).map(drop))
}

/// The whole life of the program.
pub fn run() -> c_int {
    // A starter runs it by the number of a descriptor, which would be its name.
    let _ = rustix::thread::set_name(c"jobcell-steward");
    let argument = env::args_os().nth(1).and_then(|argument| argument.into_string().ok()).unwrap_or_default();
    let done = match (&*argument, argument.parse()) {
        (_, Ok(commission)) => Post::take(commission).map(serve).map_err(io::Error::other),
        (errand::ARGUMENT, _) => errand::obey(),
        ("--gc", _) => collect(None),
        ("--gc-all", _) => collect(Some(Size::default())),
        _ => Err(io::Error::other("jobcell-steward is started by jobcell; by hand it takes --gc or --gc-all")),
    };
    done.map_err(say).map_or(OWN_FAILURE.into(), |()| 0)
}
