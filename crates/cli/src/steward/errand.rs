//! The steward's long pieces of work. Each runs in another copy of this program, as a small job of its own, so that a
//! cancel ends it at once wherever it hangs, and it cannot outlive the steward.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek, Write},
};

use jobcell::{
    Command, JobSpec, Size, Span, Stdio, Text,
    surroundings::{Fetch, ImageSource, Output, Pull},
};
use jobcell_stage::{ProgressBar, Rights, Settings, fetch::Fetcher, image::Puller, output};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, to_value};

use crate::steward::{Halt, Task, condor, home::Home};

pub const ARGUMENT: &str = "--errand";

#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// Gives the `Image`.
    Pull(ImageSource, Pull),
    /// With the disk limit.
    Fetch(Vec<Fetch>, Option<Size>),
    /// Gives the outputs that are missing.
    Deliver(Vec<Output>),
    /// Gives its status and what it has printed.
    Hook(condor::Call),
}

/// The job that an errand is for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sender {
    home: Home,
    id: String,
    rights: Rights,
}

impl Sender {
    pub fn of(task: &Task) -> Self {
        Self { home: task.record.home.clone(), id: task.record.id.clone(), rights: task.rights.clone() }
    }
}

/// An errand's standard input.
#[derive(Serialize, Deserialize)]
struct Order {
    errand: Errand,
    sender: Sender,
    shows_progress: bool,
}

/// Its standard output.
#[derive(Serialize, Deserialize)]
enum Answer {
    Done(Value),
    DiskExceeded(String),
    Failed(String),
}

pub fn memory_file() -> io::Result<File> {
    Ok(memfd_create(c"errand", MemfdFlags::CLOEXEC)?.into())
}

/// One that reads as the JSON of `content`.
pub fn memory_file_with(content: &impl Serialize) -> io::Result<File> {
    let mut file = memory_file()?;
    file.write_all(&serde_json::to_vec(content)?).and_then(|()| file.rewind()).map(|()| file)
}

impl Errand {
    /// What runs it, and the file that gets its answer.
    pub fn command(self, sender: &Sender, shows_progress: bool) -> io::Result<(Command, File)> {
        let mut spec = JobSpec::new(["/proc/self/exe", ARGUMENT]);
        spec.no_namespaces = true;
        spec.timeout = if let Self::Hook(call) = &self { call.timeout.map(Span) } else { None };
        let order = memory_file_with(&Order { errand: self, sender: sender.clone(), shows_progress })?;
        let (mut command, answer) = (Command::from(spec), memory_file()?);
        command.stdin(order).stdout(answer.try_clone()?);
        command.stderr(if shows_progress { Stdio::inherit() } else { Stdio::null() });
        Ok((command, answer))
    }

    pub fn run<T: DeserializeOwned>(self, task: &mut Task) -> Result<T, Halt> {
        let shows_progress = task.post.is_attended() && io::stderr().is_terminal() && !matches!(self, Self::Deliver(_));
        let (mut command, mut answer) = self.command(&Sender::of(task), shows_progress)?;
        let ended = task.post.errand(&mut command)?;
        if shows_progress && ended.is_err() {
            let _ = io::stderr().write_all(b"\r\x1b[2K");
        }
        let (report, mut json) = (ended?, Vec::new());
        answer.rewind().and_then(|()| answer.read_to_end(&mut json))?;
        match serde_json::from_slice(&json) {
            Ok(Answer::Done(value)) => Ok(serde_json::from_value(value).map_err(io::Error::from)?),
            Ok(Answer::DiskExceeded(why)) => Err(Halt::DiskExceeded(why)),
            Ok(Answer::Failed(why)) => Err(Halt::Failed(why)),
            Err(_) => Err(Halt::Failed(format!("the process that moves the job's files failed: {}", report.message))),
        }
    }
}

impl Order {
    fn carry_out(&self) -> io::Result<Value> {
        let Sender { home, id, rights } = &self.sender;
        let progress = &if self.shows_progress { jobcell_stage::progress_bar() } else { ProgressBar::hidden() };
        let work = home.scratch(id).work();
        let done = match &self.errand {
            Errand::Pull(source, pull) => {
                let (settings, store) = (&Settings::from_env()?.on_behalf_of(rights), &home.images(rights));
                let image = Puller { settings, store, rights, holder: id, progress }.pull(source, *pull);
                // A layer that cannot be removed is no reason to fail this job.
                let _ = store.collect(settings.images_size);
                image.and_then(|image| Ok(to_value(image)?))
            }
            Errand::Fetch(inputs, disk) => {
                let settings = &Settings::from_env()?.on_behalf_of(rights);
                let cache = &home.cache(settings.cache_size);
                let fetched = Fetcher { settings, cache, rights, disk: *disk, progress }.fetch(inputs, &work);
                let _ = cache.trim();
                fetched.map(|()| Value::Null)
            }
            Errand::Hook(call) => rights.run(|| Ok(to_value(call.make(&work)?)?)),
            Errand::Deliver(outputs) => {
                rights.run_fenced(&[&work], || Ok(to_value(output::deliver(&work, outputs, id)?)?))
            }
        };
        progress.finish_and_clear();
        done
    }
}

/// The whole life of an errand.
pub fn obey() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"jobcell-errand");
    let order: Order = serde_json::from_reader(io::stdin().lock())?;
    let answer = match order.carry_out() {
        Ok(value) => Answer::Done(value),
        Err(error) => match (Text::new(error.to_string()).to_string(), error.kind(), &order.errand) {
            (why, io::ErrorKind::QuotaExceeded, Errand::Fetch(_, Some(_))) => Answer::DiskExceeded(why),
            (why, ..) => Answer::Failed(why),
        },
    };
    let mut output = io::stdout().lock();
    output.write_all(&serde_json::to_vec(&answer)?).and_then(|()| output.flush())
}
