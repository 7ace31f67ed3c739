//! `jobcell --condor-start PROGRAM ARGUMENT...`: the first step of a job that came from a submit file. It runs inside
//! the job, as its user, so it opens the job's files with no more rights than the job has. It then becomes the program,
//! and stays only to start the nodes of a parallel job, to keep checkpoints, or to move URLs.

mod files;
mod plugins;

use std::{
    env,
    fs::{self, File},
    io,
    os::unix::{
        fs::PermissionsExt,
        process::{CommandExt, ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use jobcell::OWN_FAILURE;
use jobcell_cli::say;
use jobcell_condor::{
    launch::{ORDER, START_VARIABLE, Start, leave_failure},
    log::Reason,
    universe::NODE,
};
use rustix::process::{Resource, Rlimit};
use signal_hook::consts::signal::*;

use self::files::Stamps;

/// HTCondor's codes for a hold.
const CANNOT_EXECUTE: i64 = 6;
const CANNOT_OPEN: [i64; 3] = [8, 7, 7];
const CANNOT_CHECKPOINT: i64 = 36;

fn failed(code: i64, what: impl std::fmt::Display) -> impl FnOnce(io::Error) -> Reason {
    move |error| Reason::new(format!("{what}: {error}"), code, error.raw_os_error().unwrap_or(0).into())
}

/// One copy of the program.
struct Node {
    program: PathBuf,
    command: Command,
}

impl Node {
    fn new(start: &Start, number: u32) -> Result<Self, Reason> {
        let numbered = |text: &str| text.replace(NODE, &number.to_string());
        let mut words = env::args_os().skip(2).map(|word| numbered(&word.to_string_lossy()));
        let directory = Path::new(&start.directory);
        let scratch = if start.in_scratch { env::current_dir() } else { Ok(directory.into()) };
        let mut scratch = scratch.map_err(failed(CANNOT_EXECUTE, "Failed to find the scratch"))?;
        if start.nodes.is_some() {
            scratch.push(number.to_string());
            fs::create_dir_all(&scratch).map_err(failed(CANNOT_EXECUTE, "Failed to make a node's scratch"))?;
        }
        let mut program = PathBuf::from(words.next().unwrap_or_default());
        if let Some(name) = program.strip_prefix(".").ok().filter(|_| start.in_scratch) {
            program = scratch.join(name);
        } else if start.may_copy
            && rustix::fs::access(&program, rustix::fs::Access::EXEC_OK) == Err(rustix::io::Errno::ACCESS)
        {
            let copy = scratch.join(program.file_name().unwrap_or_default());
            if fs::copy(&program, &copy)
                .and_then(|_| fs::set_permissions(&copy, PermissionsExt::from_mode(0o700)))
                .is_ok()
            {
                program = copy;
            }
        }

        let mut command = Command::new(&program);
        command.args(words).env_remove(START_VARIABLE).env("_CONDOR_SCRATCH_DIR", &scratch);
        command
            .env("_CONDOR_JOB_AD", directory.join(".job.ad"))
            .env("_CONDOR_MACHINE_AD", directory.join(".machine.ad"));
        if start.in_scratch {
            command.current_dir(&scratch).env("PWD", &scratch);
        }
        command.env(
            "_CONDOR_JOB_IWD",
            if start.in_scratch { scratch.clone() } else { env::current_dir().unwrap_or_default() },
        );
        let temporary = env::var_os("TMPDIR").unwrap_or(scratch.into());
        command.envs(
            ["TMPDIR", "TMP", "TEMP"]
                .into_iter()
                .filter(|name| env::var_os(name).is_none())
                .map(|name| (name, &temporary)),
        );
        if let Some(nodes) = start.nodes {
            let variables = env::vars_os().filter_map(|(name, value)| Some((name, value.into_string().ok()?)));
            command.envs(
                variables
                    .filter(|(name, _)| name != START_VARIABLE)
                    .filter(|(_, value)| value.contains(NODE))
                    .map(|(name, value)| (name, numbered(&value))),
            );
            command.env("_CONDOR_PROCNO", number.to_string()).env("_CONDOR_NPROCS", nodes.to_string());
            command.env("_CONDOR_REMOTE_SPOOL_DIR", directory);
            let gpus = env::var("CUDA_VISIBLE_DEVICES").ok().filter(|_| env::var_os("JOBCELL_GIVEN_GPUS").is_some());
            let gpus: Vec<_> = gpus.iter().flat_map(|gpus| gpus.split(',')).collect();
            let own = gpus.chunks((gpus.len() / nodes.max(1) as usize).max(1)).nth(number as usize);
            command.envs(own.map(|own| ("CUDA_VISIBLE_DEVICES", own.join(","))));
        }
        for (stream, path) in start.streams.iter().enumerate().filter_map(|(at, it)| Some((at, numbered(it.as_ref()?))))
        {
            // Streams and nodes that share a file all append to it.
            let opened =
                File::options().read(stream == 0).append(stream > 0).create(stream > 0).open(&path).and_then(|file| {
                    if stream > 0 && !start.append && file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0) {
                        file.set_len(0)?;
                    }
                    Ok(file)
                });
            let name = ["input", "output", "error"][stream];
            let file = opened
                .map_err(failed(CANNOT_OPEN[stream], format_args!("Failed to open '{path}' as standard {name}")))?;
            [Command::stdin, Command::stdout, Command::stderr][stream](&mut command, file);
        }
        Ok(Self { program, command })
    }

    fn all(start: &Start) -> Result<Vec<Self>, Reason> {
        (0..start.nodes.unwrap_or(1).max(1)).map(|number| Self::new(start, number)).collect()
    }

    fn failure(&self, error: io::Error) -> Reason {
        let is_there = error.kind() == io::ErrorKind::NotFound && self.program.is_file();
        let cause = if is_there { ", whose interpreter is missing or whose first line ends in CRLF" } else { "" };
        failed(CANNOT_EXECUTE, format_args!("Failed to execute '{}'{cause}", self.program.display()))(error)
    }

    fn spawn(&mut self) -> Result<Child, Reason> {
        self.command.spawn().map_err(|error| self.failure(error))
    }
}

/// Starts all nodes or none, and gives how the first has ended. The keeper stops those that outlive it.
fn run_nodes(nodes: &mut [Node], wait_for_all: bool) -> Result<ExitStatus, Reason> {
    let mut children = Vec::new();
    for node in nodes {
        let child =
            node.spawn().inspect_err(|_| children.iter_mut().for_each(|child: &mut Child| drop(child.kill())))?;
        children.push(child);
    }
    if wait_for_all {
        children.iter_mut().for_each(|child| drop(child.wait()));
    }
    children[0].wait().map_err(failed(CANNOT_EXECUTE, "Failed to wait for the program"))
}

fn start_program(start: &mut Start) -> Result<ExitStatus, Reason> {
    if let Some(refusal) = &start.refusal {
        return Err(Reason::new(refusal, CANNOT_EXECUTE, 0));
    }
    if start.nodes.is_none() && start.spool.is_none() && start.remotes.inputs.is_empty() {
        let mut node = Node::new(start, 0)?;
        let error = node.command.exec();
        return Err(node.failure(error));
    }
    let directory = PathBuf::from(&start.directory.0);
    plugins::fetch(&start.remotes, &directory)?;
    let cannot_save = || failed(CANNOT_CHECKPOINT, "Failed to keep or restore the checkpoint");
    let stamps = start.in_scratch.then(Stamps::now).transpose().map_err(cannot_save())?;
    if let Some(stamps) = stamps.as_ref().filter(|_| !start.remotes.inputs.is_empty()) {
        stamps.leave(&directory).map_err(failed(CANNOT_EXECUTE, "Failed to list the inputs"))?;
    }
    let changed = || stamps.as_ref().map_or(Ok(Vec::new()), Stamps::changed);
    let spool = start.spool.as_ref().map(|[spool, _]| PathBuf::from(&spool.0));
    start.append |= spool.as_deref().map_or(Ok(false), files::restore).map_err(cannot_save())?;
    let mut nodes = Node::all(start)?;
    // The keeper signals every process of the job, so there is nothing to pass on.
    let signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGTSTP, SIGXCPU] {
        let _ = signal_hook::flag::register(signal, signalled.clone());
    }
    loop {
        let status = run_nodes(&mut nodes, start.wait_for_all || start.checkpoint.is_some())?;
        let is_signalled = signalled.load(Ordering::Relaxed);
        // A signal may also be the job's own, and an order may have come too late.
        let is_stopped = is_signalled && directory.join(ORDER).is_symlink();
        let has_checkpoint = start.checkpoint.is_some() && status.code() == start.checkpoint;
        if let Some(spool) = spool.as_ref().filter(|_| has_checkpoint || (is_stopped && start.saves_when_stopped)) {
            let names = start.saved.as_ref().map_or_else(changed, |names| Ok(names.iter().map(Into::into).collect()));
            names.and_then(|names| files::save(spool, &names)).map_err(cannot_save())?;
        }
        if has_checkpoint && !is_signalled {
            // It reads its input from the beginning again.
            start.append = true;
            nodes = Node::all(start)?;
            continue;
        }
        let new = changed().map_err(failed(CANNOT_EXECUTE, "Failed to list the scratch"))?;
        let sent = start.spool.as_ref().filter(|_| !is_stopped);
        let sent = sent.map(|spool| plugins::send(&start.remotes, status, &new, &directory, spool)).transpose()?;
        if !start.remotes.are_required {
            // The steward would take them for new files to bring back.
            sent.iter().flatten().for_each(|name| drop(fs::remove_file(name)));
        }
        return Ok(status);
    }
}

/// Ends this process with a signal, and without a core.
pub fn die_of(signal: i32) {
    let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    let _ = signal_hook::low_level::raise(signal);
}

/// Ends as the program has.
pub fn run() -> u8 {
    let Some(mut start) = env::var(START_VARIABLE).ok().and_then(|json| serde_json::from_str::<Start>(&json).ok())
    else {
        say("this job's ad is missing from the agent's store: submit it again");
        return OWN_FAILURE;
    };
    match start_program(&mut start) {
        Ok(status) => {
            status.signal().into_iter().for_each(die_of);
            status.code().map_or(OWN_FAILURE, |code| code as u8)
        }
        Err(reason) => {
            let _ = leave_failure(Path::new(&start.directory), &reason);
            say(jobcell::Text::new(reason.text));
            OWN_FAILURE
        }
    }
}
