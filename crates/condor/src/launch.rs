//! From a job's ad to what the agent starts.
//!
//! The command is `jobcell --condor-start PROGRAM ARGUMENT...`. As the job's user it does what a [`Start`] says, and
//! then becomes the program. The steward moves the files.

mod needs;
mod transfer;
mod urls;

use std::{
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use jobcell_core::{JobSpec, Rlimit, Size, Span, Text, surroundings::Url};
use serde::{Deserialize, Serialize};

pub use self::{
    needs::Needs,
    transfer::{inputs, transfers},
    urls::{Remote, Remotes},
};
use crate::{
    classad::{Ad, Dialect, Expr, Scope, Value},
    hooks,
    log::Reason,
    universe, words,
};

/// The argument of `jobcell` that starts a job.
pub const START_ARGUMENT: &str = "--condor-start";
/// The variable that holds the [`Start`].
pub const START_VARIABLE: &str = "JOBCELL_CONDOR_START";
/// In the job's directory: a link whose text is `CODE SUBCODE REASON`, if the program could not be started. A link
/// appears whole, and the agent reads it without opening anything of the user's.
pub const FAILURE: &str = ".failure";
/// In the job's directory: a link whose text is `hold`, `remove` or `evict`, once the job is being stopped for that.
pub const ORDER: &str = ".order";
/// In the job's directory: the [`Stamp`] of each file of the scratch by its name, as JSON, once plugins have fetched theirs.
pub const FETCHED: &str = ".fetched";
/// In the job's spool: outputs that have not reached their URLs.
pub const UNSENT: &str = "unsent";
/// Where a container finds the job's directory, and what else it needs of the host.
const INSIDE: &str = "/.condor";
/// The variables that tell libraries how many threads to use.
const THREADS: &str = "CUBACORES GOMAXPROCS JULIA_NUM_THREADS MKL_NUM_THREADS NUMEXPR_NUM_THREADS OMP_NUM_THREADS \
    OMP_THREAD_LIMIT OPENBLAS_NUM_THREADS PYTHON_CPU_COUNT ROOT_MAX_THREADS TF_LOOP_PARALLEL_ITERATIONS TF_NUM_THREADS";

/// What tells that a file has been written or replaced.
pub type Stamp = (u64, u64, i64, i64);

/// That of a file.
pub fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

/// What is wrong with one attribute of a job.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{attribute}: {why}")]
pub struct Fault {
    /// Its name.
    pub attribute: String,
    /// The cause and the fix.
    pub why: String,
}

fn fault<E: ToString>(attribute: &str) -> impl Fn(E) -> Fault {
    move |why| Fault { attribute: attribute.into(), why: why.to_string() }
}

/// What is done inside the job, before its program runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// The job's own directory, which has its ads.
    pub directory: Text,
    /// The same on the host.
    pub on_host: Text,
    /// The files of its input, output and error. Without one, the stream stays the agent's.
    pub streams: [Option<String>; 3],
    /// Whether to keep what earlier runs have printed.
    pub append: bool,
    /// Whether it is in a scratch with its inputs, where each node has a directory named by its number.
    pub in_scratch: bool,
    /// Whether a program that may not be executed is copied, as a transfer would have done.
    pub may_copy: bool,
    /// The nodes of a parallel job.
    pub nodes: Option<u32>,
    /// Whether a parallel job waits for all its nodes, not only the first.
    pub wait_for_all: bool,
    /// The exit code at which the program is started again.
    pub checkpoint: Option<i32>,
    /// A directory that outlasts this run, and its path on the host.
    pub spool: Option<[Text; 2]>,
    /// The files of a checkpoint. Without a list, they are the new ones.
    pub saved: Option<Vec<String>>,
    /// Whether it makes a checkpoint when it is stopped.
    pub saves_when_stopped: bool,
    /// The URLs that it moves itself.
    pub remotes: Remotes,
    /// The keyword of its hooks.
    pub hooks: Option<String>,
    /// Why it is to be held at once.
    pub refusal: Option<String>,
}

/// Where a job starts.
#[derive(Debug, Clone, Copy)]
pub struct Site<'a> {
    /// The `jobcell` program.
    pub program: &'a Path,
    /// A directory for this one run.
    pub directory: &'a Path,
    /// A directory for all its runs.
    pub spool: &'a Path,
    /// The agent's home.
    pub home: &'a Path,
    /// The machine's ad.
    pub machine: &'a Ad,
}

/// One run of a job.
#[derive(Debug)]
pub struct Launch {
    /// What to start.
    pub spec: JobSpec,
    /// Those of the job and of its slot.
    ads: [Ad; 2],
    /// Whether it needs its spool.
    pub spools: bool,
}

/// Expands `$$(Attribute)`, `$$(Attribute:default)` and `$$([expression])` from the machine's ad.
fn expand(text: &str, job: &Ad, slot: &Ad) -> Result<String, String> {
    let (mut result, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("$$(")
        && let Some((body, after)) = crate::closing(after)
    {
        let (name, default) = body.split_once(':').map_or((body, None), |(name, default)| (name, Some(default)));
        let value = match body.strip_prefix('[').and_then(|body| body.strip_suffix(']')) {
            Some(text) => {
                Expr::parse(text, Dialect::Old).map_or(Value::Error, |it| Scope::new(job, Some(slot)).eval(&it))
            }
            None if name.eq_ignore_ascii_case("DollarDollar") => "$$".into(),
            None => match (slot.value(name), job.value(name), default) {
                (Value::Undefined, Value::Undefined, Some(default)) => default.into(),
                (Value::Undefined, value, _) | (value, ..) => value,
            },
        };
        if matches!(value, Value::Undefined | Value::Error) {
            return Err(format!("$$({body}) has no value on this machine: give a default, as in $$(Name:default)"));
        }
        result.extend([before, &value.to_text()]);
        rest = after;
        if text.matches("$$(").nth(100).is_some() || result.len() > 2 << 20 {
            return Err("it has more than 100 of $$(), or grows beyond 2 MiB: shorten it".into());
        }
    }
    Ok(result + rest)
}

fn seconds(ad: &Ad, name: &str) -> Option<Span> {
    ad.int(name)
        .and_then(|seconds| u32::try_from(seconds).ok())
        .map(|seconds| Span(Duration::from_secs(seconds.into())))
}

/// The attribute that limits a run's time, and the limit.
pub(crate) fn time_limit(ad: &Ad) -> Option<(&'static str, Span)> {
    let limits =
        ["AllowedExecuteDuration", "AllowedJobDuration"].into_iter().filter_map(|it| Some((it, seconds(ad, it)?)));
    limits.filter(|(_, limit)| !limit.0.is_zero()).min_by_key(|(_, limit)| limit.0)
}

/// A path of a job's, from its initial directory.
pub fn path(ad: &Ad, name: &str) -> PathBuf {
    Path::new(&ad.text("Iwd").unwrap_or_default()).join(name)
}

/// The paths of a job's event logs.
pub(crate) fn logs(ad: &Ad) -> impl Iterator<Item = String> {
    ["UserLog", "DAGManNodesLog"]
        .into_iter()
        .filter_map(|name| ad.given(name))
        .filter(|path| path.starts_with('/') && path != "/dev/null")
}

/// The files of a job's input, output and error.
pub fn streams(ad: &Ad) -> [Option<String>; 3] {
    ["In", "Out", "Err"].map(|stream| {
        let name = ad.given(stream).filter(|name| name != "/dev/null")?;
        let remapped = transfer::remap(ad, "TransferOutputRemaps", &name).filter(|_| stream != "In" && transfers(ad));
        let name = remapped.unwrap_or(name);
        let name = urls::local(&name);
        Some(if Url::split(name).is_some() { name.into() } else { path(ad, name).to_string_lossy().into() })
    })
}

/// Leaves word in a job's directory that it is to be held.
pub fn leave_failure(directory: &Path, Reason { text, code, subcode }: &Reason) -> io::Result<()> {
    let text: String = text.chars().take(900).filter(|c| *c != '\0').collect();
    std::os::unix::fs::symlink(format!("{code} {subcode} {text}"), directory.join(FAILURE))
}

impl Launch {
    /// Translates an ad, or says why this machine cannot run it.
    pub fn new(ad: &Ad, site: Site) -> Result<(Self, Needs), Fault> {
        let needs = Needs::of(ad, site.machine)?;
        let (mut ad, slot) = (ad.clone(), needs.slot(site.machine));
        let late = ["Cmd", "Args", "Arguments", "Environment", "In", "Out", "Err", "TransferInput", "TransferOutput"];
        for name in
            late.into_iter().chain(["TransferOutputRemaps", "OutputDestination", "ContainerImage", "DockerImage"])
        {
            if let Some(text) = ad.text(name).filter(|text| text.contains("$$(")) {
                ad.set(name, expand(&text, &ad, &slot).map_err(fault(name))?);
            }
        }
        let (expanded, mut spec) = (ad, JobSpec::default());
        let ad = &expanded;
        let workdir = ad.text("Iwd").filter(|iwd| iwd.starts_with('/')).ok_or("it is not an absolute path");
        let workdir = workdir.map_err(fault("Iwd"))?;
        let mut start = Start {
            directory: Text::new(site.directory),
            on_host: Text::new(site.directory),
            streams: streams(ad),
            append: ad.denies("EraseOutputAndErrorOnRestart") && ad.int("NumJobStarts") > Some(1),
            in_scratch: transfers(ad),
            may_copy: !ad.denies("TransferExecutable"),
            nodes: (ad.int("JobUniverse") == Some(universe::PARALLEL)).then_some(needs.nodes),
            wait_for_all: ad.text("ParallelShutdownPolicy").is_some_and(|it| it.eq_ignore_ascii_case("WAIT_FOR_ALL")),
            checkpoint: ad.int("SuccessCheckpointExitCode").map(|code| code as i32),
            hooks: hooks::keyword(ad, site.machine).map_err(fault("HookKeyword"))?,
            ..Start::default()
        };
        if let Some(at) = start.streams.iter().position(|it| it.as_deref().and_then(Url::split).is_some()) {
            return Err(fault(["In", "Out", "Err"][at])("a standard stream cannot be a URL: name a file"));
        }
        // An image has a command of its own. A job whose ad is lost has no `Cmd` at all.
        let program = ad.text("Cmd").filter(|program| !program.is_empty() || transfer::image(ad).is_some());
        let program = program.ok_or("name the program to run").map_err(fault("Cmd"))?;
        let program = if start.in_scratch {
            transfer::arrange(ad, &program, site, &mut start, &mut spec)?
        } else {
            // Hooks are a steward's work.
            (spec.workdir, spec.scratch) = (Some(Text::new(workdir)), start.hooks.is_some());
            path(ad, &program).to_string_lossy().into()
        };
        let sends = !start.remotes.outputs.is_empty() || start.remotes.rest.is_some();
        let spools = start.nodes.is_none() && (start.checkpoint.is_some() || start.saves_when_stopped || sends);
        start.spool = spools.then(|| [site.spool; 2].map(Text::new));
        let arguments = words::arguments(ad).map_err(fault("Arguments"))?;
        let starter = transfer::contain(ad, site, &mut start, &mut spec)?;
        let words = [START_ARGUMENT, &program]
            .into_iter()
            .filter(|word| !word.is_empty())
            .chain(arguments.iter().map(String::as_str));
        spec.command = [Text::new(starter)].into_iter().chain(words.map(Text::new)).collect();

        let mut set = |name: &str, value: &str| spec.env.insert(Text::new(name), Text::new(value));
        THREADS.split(' ').for_each(|name| drop(set(name, &needs.cpus_each.to_string())));
        ad.given("OSHomeDir").filter(|_| transfer::image(ad).is_none()).map(|home| set("HOME", &home));
        words::environment(ad).map_err(fault("Environment"))?.iter().for_each(|(name, value)| drop(set(name, value)));
        set("BATCH_SYSTEM", "HTCondor");
        set("_CONDOR_SLOT", "slot1");
        if ad.holds("WantIOProxy") || start.nodes.is_some() {
            set("JOBCELL_HOME", &site.home.to_string_lossy());
        }
        start.attach(&mut spec);

        (spec.memory, spec.gpus) = (needs.memory, Some(needs.gpus).filter(|gpus| *gpus > 0));
        (spec.timeout, spec.grace) = (time_limit(ad).map(|(_, limit)| limit), seconds(ad, "JobMaxVacateTime"));
        for (name, resource, unit) in [("CoreSize", "core", 1), ("StackSize", "stack", 1024)] {
            let size = ad.int(name).and_then(|size| u64::try_from(size).ok()).map(|size| size.saturating_mul(unit));
            let limit = size.map(|size| format!("{resource}={}", Size::from_bytes(size)).parse::<Rlimit>());
            spec.rlimit.extend(limit.transpose().map_err(fault(name))?);
        }
        spec.validate().map_err(fault("Cmd"))?;
        if let Some(text) = spec.command.iter().chain(spec.env.values()).find(|text| text.len() >= 127 << 10) {
            let attribute = if spec.command.contains(text) { "Arguments" } else { "Environment" };
            return Err(fault(attribute)(
                "Linux passes a program at most 128K in one argument or variable: use a file",
            ));
        }
        Ok((Self { spec, ads: [expanded, slot], spools }, needs))
    }

    /// What to put into its directory: each name with its text.
    pub fn files(&self) -> Vec<(&'static str, String)> {
        let mut files = vec![(".job.ad", self.ads[0].to_string()), (".machine.ad", self.ads[1].to_string())];
        // They are mounted on these.
        files.extend(self.spec.image.iter().flat_map(|_| ["jobcell", "0", "1", "2"].map(|name| (name, String::new()))));
        files
    }

    /// A run that only says why the job is to be held.
    pub fn refusal(fault: &Fault, site: Site) -> Self {
        let mut spec = JobSpec::new([site.program, START_ARGUMENT.as_ref()]);
        spec.workdir = Some(Text::new("/"));
        let refusal = Some(fault.to_string().chars().take(500).collect());
        Start { directory: Text::new(site.directory), refusal, ..Start::default() }.attach(&mut spec);
        Self { spec, ads: Default::default(), spools: false }
    }
}

impl Start {
    /// That of a job which came from a submit file.
    pub fn of(spec: &JobSpec) -> Option<Self> {
        serde_json::from_str(spec.env.get(&Text::new(START_VARIABLE))?.to_str()?).ok()
    }

    fn attach(&self, spec: &mut JobSpec) {
        spec.env.insert(Text::new(START_VARIABLE), Text::new(serde_json::to_string(self).unwrap_or_default()));
    }
}
