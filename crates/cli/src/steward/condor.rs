//! What the steward does for a job from a submit file: it keeps the job's first step ahead of an image's entrypoint,
//! and runs the operator's hooks. They run as the job's user, outside its limits and its container.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io::{self, Read, Seek, Write},
    os::unix::{fs::OpenOptionsExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use jobcell::{Job, Outcome, Report, Stats, Text, Usage, steward::Warden};
use jobcell_condor::{
    classad::Ad,
    hooks::Hooks,
    launch::{self, FETCHED, ORDER, START_ARGUMENT, Stamp, Start},
    log::Reason,
    words,
};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::steward::{
    Halt, Step, Task,
    errand::{Errand, Sender, memory_file},
};

/// HTCondor's code for a hold.
const HOOK_FAILED: i64 = 19;
const LARGEST_AD: u64 = 8 << 20;
const LONGEST_LIST: u64 = 256 << 20;

/// Takes the first step off the command.
pub const BEGIN: Step = Step { prepare: begin, ..Step::NOTHING };
/// Once there is a scratch.
pub const BEFORE_TRANSFER: Step = Step { prepare: |task| prepare(task, |it| &it.before_transfer), ..Step::NOTHING };
/// Once all else is ready. It puts the first step back.
pub const FINISH: Step = Step { prepare: finish, conclude, ..Step::NOTHING };

/// One run of a hook.
#[derive(Serialize, Deserialize)]
pub struct Call {
    command: Vec<String>,
    ad: String,
    /// Has the job's ads.
    directory: PathBuf,
    pub timeout: Option<Duration>,
}

fn text_of(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take(LARGEST_AD).read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into())
}

/// A pipe in its place would keep the steward from hearing a cancel.
fn open(path: PathBuf, options: &mut OpenOptions) -> io::Result<File> {
    options.custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)
}

/// The directory of a job whose plugins fetch inputs, which they do after the steward has.
pub fn fetches_in(task: &Task) -> Option<PathBuf> {
    Start::of(&task.spec).filter(|start| !start.remotes.inputs.is_empty()).map(|start| start.on_host.0.into())
}

/// The files of such a job's scratch before its program started.
pub fn fetched(task: &Task, directory: &Path) -> io::Result<BTreeMap<String, Stamp>> {
    let file = task.rights.run(|| open(directory.join(FETCHED), File::options().read(true)))?;
    Ok(serde_json::from_reader(io::BufReader::new(file.take(LONGEST_LIST)))?)
}

impl Call {
    /// Gives the exit code, or the negative of the signal, and what it has printed.
    pub fn make(&self, scratch: &Path) -> io::Result<(i32, String)> {
        let (mut input, mut output) = (memory_file()?, memory_file()?);
        input.write_all(self.ad.as_bytes()).and_then(|()| input.rewind())?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("_CONDOR_SCRATCH_DIR", scratch).current_dir(scratch);
        command.env("_CONDOR_JOB_AD", self.directory.join(".job.ad"));
        command.env("_CONDOR_MACHINE_AD", self.directory.join(".machine.ad"));
        let status = command.stdin(input).stdout(output.try_clone()?).stderr(Stdio::null()).status()?;
        output.rewind()?;
        Ok((status.code().unwrap_or(-status.signal().unwrap_or(0)), text_of(output)?))
    }
}

/// A job that has hooks.
pub struct Hooked {
    hooks: Hooks,
    ad: Ad,
    directory: PathBuf,
    sender: Sender,
    /// How many of the command's last words come from the ad.
    own_words: usize,
    next_update: Instant,
    /// Dropping it ends it.
    update: Option<Job>,
}

impl Hooked {
    fn call(&self, command: Vec<String>, timeout: Option<Duration>) -> Errand {
        Errand::Hook(Call { command, ad: self.ad.to_string(), directory: self.directory.clone(), timeout })
    }

    fn measure(&mut self, usage: &Usage) {
        usage.cpu_seconds.iter().for_each(|seconds| self.ad.set("RemoteUserCpu", *seconds));
        usage.wall_seconds.iter().for_each(|seconds| self.ad.set("JobDuration", *seconds));
        for bytes in usage.memory_peak_bytes.iter() {
            ["ImageSize", "ResidentSetSize"].iter().for_each(|name| self.ad.set(name, bytes.div_ceil(1024) as i64));
            self.ad.set("MemoryUsage", bytes.div_ceil(1 << 20) as i64);
        }
    }
}

impl Warden for Hooked {
    fn period(&self) -> Duration {
        Duration::from_secs(if self.hooks.update.is_some() { 1 } else { 3600 })
    }

    /// An update is left out while the one before still runs.
    fn objects(&mut self, _keeper: u32) -> bool {
        self.update.take_if(|update| update.try_wait().is_some());
        if let Some(command) = &self.hooks.update
            && self.update.is_none()
            && Instant::now() >= self.next_update
        {
            self.next_update = Instant::now() + self.hooks.intervals[1];
            let errand = self.call(command.clone(), None).command(&self.sender, false);
            self.update = errand.ok().and_then(|(mut command, _)| command.spawn().ok());
        }
        false
    }

    fn overhear(&mut self, stats: &Stats) {
        self.measure(&stats.usage);
        self.ad.set("JobState", if stats.suspended { "Suspended" } else { "Running" });
        stats.pids.iter().for_each(|pids| self.ad.set("NumPids", *pids as i64));
    }
}

fn begin(task: &mut Task) -> Result<(), Halt> {
    let start = Start::of(&task.spec).filter(|_| task.spec.command.get(1).is_some_and(|it| it.0 == START_ARGUMENT));
    let Some(start) = start else { return Ok(()) };
    task.first_step = task.spec.command.drain(..2).collect();
    // Anyone can write a spec, so it names only the keyword, and its files are opened with its user's rights.
    let Some(keyword) = start.hooks else { return Ok(()) };
    let (hooks, directory) = (Hooks::of(&keyword).map_err(Halt::Failed)?, PathBuf::from(start.on_host.0));
    let ad =
        Ad::from_lines(&task.rights.run(|| text_of(open(directory.join(".job.ad"), File::options().read(true))?))?);
    let (sender, own_words) = (Sender::of(task), task.spec.command.len());
    task.hooked = Some(Hooked { hooks, ad, directory, sender, own_words, next_update: Instant::now(), update: None });
    Ok(())
}

/// Runs a hook that may refuse the job, or change its ad.
fn prepare(task: &mut Task, which: fn(&Hooks) -> &Option<Vec<String>>) -> Result<(), Halt> {
    let Some(mut hooked) = task.hooked.take() else { return Ok(()) };
    if let Some(command) = which(&hooked.hooks).clone() {
        let name = command[0].clone();
        let refusal = match hooked.call(command, None).run::<(i32, String)>(task) {
            Err(Halt::Failed(why)) => Some((0, why)),
            Err(halt) => return Err(halt),
            Ok((status, printed)) => {
                let changes = Ad::from_lines(&printed);
                let said = changes.int("HookStatusCode").filter(|code| *code >= 0 && status >= 0);
                match (said.unwrap_or(status.into()), changes.given("HookStatusMessage")) {
                    (0, _) => obey(task, &mut hooked, &changes).err().map(|why| (0, why)),
                    (code, why) => Some((code, why.unwrap_or(format!("its status is {code}")))),
                }
            }
        };
        if let Some((subcode, why)) = refusal {
            let reason = Reason::new(format!("The hook {name} failed: {why}"), HOOK_FAILED, subcode);
            let _ = task.rights.run(|| launch::leave_failure(&hooked.directory, &reason));
            return Err(Halt::Failed(reason.text));
        }
    }
    task.hooked = Some(hooked);
    Ok(())
}

/// Takes a hook's changes to the program, its arguments and its environment.
fn obey(task: &mut Task, hooked: &mut Hooked, changes: &Ad) -> Result<(), String> {
    let (has, spec) = (|name| changes.get(name).is_some(), &mut task.spec);
    let programs = usize::from(hooked.ad.given("Cmd").is_some()).min(hooked.own_words);
    if has("Args") {
        hooked.ad.remove("Arguments");
    }
    hooked.ad = hooked.ad.patched(changes);
    let mut own = spec.command.split_off(spec.command.len() - hooked.own_words);
    if has("Args") || has("Arguments") {
        own.truncate(programs);
        own.extend(words::arguments(&hooked.ad)?.into_iter().map(Text::new));
    }
    if let Some(program) = changes.given("Cmd") {
        own.splice(..programs, [Text::new(program)]);
    }
    hooked.own_words = own.len();
    spec.command.extend(own);
    if has("Environment") {
        spec.env
            .extend(words::environment(&hooked.ad)?.iter().map(|(name, value)| (Text::new(name), Text::new(value))));
    }
    let (directory, ad) = (&hooked.directory, hooked.ad.to_string());
    let write =
        || open(directory.join(".job.ad"), File::options().write(true).truncate(true))?.write_all(ad.as_bytes());
    task.rights.run(write).map_err(|error| format!("cannot write the job's ad: {error}"))
}

fn finish(task: &mut Task) -> Result<(), Halt> {
    prepare(task, |hooks| &hooks.prepare)?;
    task.spec.command.splice(..0, task.first_step.drain(..));
    if let Some(hooked) = &mut task.hooked {
        hooked.ad.set("JobState", "Running");
        hooked.next_update = Instant::now() + hooked.hooks.intervals[0];
    }
    Ok(())
}

fn conclude(task: &mut Task, report: &mut Report) {
    let Some(mut hooked) = task.hooked.take() else { return };
    hooked.update = None;
    let Some(mut command) = hooked.hooks.exit.clone() else { return };
    let ordered = || fs::read_link(hooked.directory.join(ORDER)).ok()?.into_os_string().into_string().ok();
    command.push(match report.outcome {
        Outcome::Exited | Outcome::Signaled => "exit".into(),
        Outcome::Canceled => ordered().unwrap_or("remove".into()),
        _ => "hold".into(),
    });
    hooked.measure(&report.usage);
    hooked.ad.set("JobState", "Exited");
    hooked.ad.set("ExitReason", &*report.message);
    jobcell_condor::life::note_exit(&mut hooked.ad, report);
    if let Err(Halt::Failed(why)) = hooked.call(command, Some(hooked.hooks.exit_timeout)).run::<(i32, String)>(task) {
        report.message += &format!("; its exit hook failed: {why}");
    }
}
