//! The commands of the queue. They are a program of their own, to which `jobcell` hands over, so that `jobcell run`
//! does not pay for loading them.

mod args;
#[path = "../companion.rs"]
mod companion;
mod engine;
mod events;
mod exec;
mod explain;
mod file;
mod input;
mod list;
mod manual;
mod mesos;
mod submit;
#[path = "../view/args.rs"]
mod view;
mod volume;
mod wait;

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
    time::Duration,
};

use jobcell::Resize;
use jobcell_agent::{
    Client, Home,
    api::{self, Code, Filter, Job, JobId, ListJobs, Operation, Problem, Selector},
};
use jobcell_cli::say;
use jobcell_nomad::Nomad;

use args::{Command, Jobs, Schema};
use companion::{Result, fail, program};

/// How long one request waits for news, before it is made again.
const LONG_POLL: Duration = Duration::from_hours(1);

/// What every command works with.
struct Session {
    client: Client,
    /// Where it is given, it takes the place of the agent.
    nomad: Option<Nomad>,
    out: BufWriter<io::StdoutLock<'static>>,
}

impl Session {
    fn engine(&mut self) -> &mut dyn engine::Engine {
        engine::either(&mut self.client, &mut self.nomad)
    }

    fn json(&mut self, value: &impl serde::Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.out, value).map_err(io::Error::from)?;
        Ok(writeln!(self.out)?)
    }

    /// Calls `each` for every page of a list, until it returns false.
    fn pages(&mut self, mut list: ListJobs, mut each: impl FnMut(&mut Self, Vec<Job>) -> Result<bool>) -> Result<()> {
        loop {
            let page = self.engine().list(&list)?;
            list.page = page.next;
            if !each(self, page.jobs)? || list.page.is_none() {
                return Ok(());
            }
        }
    }

    /// Makes a request for each id, and goes on after one that is refused.
    fn each<O: Operation>(&mut self, ids: &[O::Target], request: &O, then: fn(O::Reply) -> u8) -> u8 {
        let one = |id| match self.client.call(id, request) {
            Ok(reply) => then(reply),
            // The agent removed it, and died before it could say so.
            Err(Problem { code: Code::NotFound, .. }) if O::METHOD == "DELETE" && self.client.repeated() => 0,
            Err(problem) => fail(problem),
        };
        ids.iter().map(one).max().unwrap_or(0)
    }

    fn change<O: Operation<Target = Selector>>(&mut self, jobs: Jobs, request: O) -> Result {
        Ok(self.each(&jobs.selectors(), &request, |_| 0))
    }

    /// The output of each job in turn.
    fn logs(&mut self, id: JobId, read: api::ReadLog) -> Result {
        let list = ListJobs { id: Selector::Id(id), only: Filter::All, ..Default::default() };
        self.pages(list, |session, jobs| {
            for job in jobs {
                engine::either(&mut session.client, &mut session.nomad).copy_log(
                    &job.id,
                    read.clone(),
                    &mut session.out,
                )??;
                if let Some(lost) =
                    job.report.and_then(|report| report.usage.output_lost_bytes).filter(|lost| *lost > 0)
                {
                    say(format_args!(
                        "{} of the output of {} is not in its logs",
                        jobcell::Size::from_bytes(lost),
                        job.id
                    ));
                }
            }
            Ok(true)
        })?;
        Ok(0)
    }

    fn drain(&mut self, off: bool, wait: bool) -> Result {
        let mut running = self.client.get(&api::Drain { off })?.running;
        if wait && running > 0 {
            say(format_args!("no job starts until `jobcell drain --off`; waiting for {running} still running"));
        }
        while wait && running > 0 {
            std::thread::sleep(Duration::from_millis(100));
            // The agent's status also counts jobs that have ended and that the kernel will not release.
            running = self.client.call(&Selector::All, &api::Wait { timeout: Some(Duration::ZERO.into()) })?.running;
        }
        Ok(0)
    }

    fn run(&mut self, command: Command) -> Result {
        match command {
            Command::Submit(args) => self.submit(*args),
            Command::Ps(args) => self.ps(args),
            Command::Show { id, json } => self.show(&id, json),
            Command::Explain(args) => self.explain(args),
            Command::Status { json } => self.status(json),
            Command::Logs { id, follow, stderr, attempt } => {
                let wait = follow.then_some(LONG_POLL.into());
                self.logs(id, api::ReadLog { stderr, attempt, wait, ..Default::default() })
            }
            Command::Wait { jobs, timeout, json } => self.wait(&jobs.selectors(), timeout, json),
            Command::Events(args) => self.events(args),
            Command::Kill { mut jobs, signal } => {
                // Last first, so that a job that is killed does not make room for one that is about to be.
                jobs.ids.reverse();
                let kill = |id| self.engine().kill(id, signal).map_or_else(fail, |()| 0);
                Ok(jobs.selectors().iter().map(kill).max().unwrap_or(0))
            }
            Command::Signal { signal, jobs } => self.change(jobs, api::SendSignal { signal: Some(signal) }),
            Command::Hold(jobs) => self.change(jobs, api::Hold {}),
            Command::Release(jobs) => self.change(jobs, api::Release {}),
            Command::Suspend(jobs) => self.change(jobs, api::Suspend {}),
            Command::Resume(jobs) => self.change(jobs, api::Resume {}),
            Command::Resize { jobs, limits } => self.change(jobs, Resize::from(limits)),
            Command::Retry { jobs, limits, wait } => {
                match self.change(jobs.clone(), api::Retry { resize: limits.into() })? {
                    0 if wait => self.wait(&jobs.selectors(), None, false),
                    status => Ok(status),
                }
            }
            Command::Exec { id, command } => exec::run(&mut self.client, &id, command),
            Command::Rm(jobs) => Ok(self.each(&jobs.selectors(), &api::Remove {}, |removed| tell_left(&removed))),
            Command::Gc { older_than, cache, json } => {
                let removed = self.client.get(&api::Collect { older_than, cache })?;
                if json {
                    self.json(&removed)?;
                } else if older_than.is_some() {
                    writeln!(self.out, "removed {}", list::jobs(removed.count))?;
                }
                Ok(tell_left(&removed))
            }
            Command::Volume(command) => self.volume(command),
            Command::Drain { off, no_wait } => self.drain(off, !off && !no_wait),
            Command::Schema { of } => {
                let schema = match of {
                    Schema::Job => schemars::schema_for!(api::Submission).to_value(),
                    Schema::Report => schemars::schema_for!(jobcell::Report).to_value(),
                    Schema::Openapi => jobcell_agent::openapi(),
                };
                writeln!(self.out, "{schema:#}")?;
                Ok(0)
            }
            Command::Completions { .. }
            | Command::Man { .. }
            | Command::Run(_)
            | Command::Mesos(_)
            | Command::Doctor(_)
            | Command::Condor
            | Command::View(_) => {
                Err(Code::Invalid.because("this command belongs to `jobcell`: run that, not `jobcell-queue`").into())
            }
            Command::Agent(options) => Ok(jobcell_agent::run(Home::find()?, options, &program()?).map(|()| 0)?),
        }
    }
}

fn tell_left(removed: &api::Removed) -> u8 {
    removed.left.iter().for_each(|left| say(format_args!("not deleted yet: {left}")));
    0
}

fn run(args::Cli { engine, command }: args::Cli) -> Result {
    let is_nomad = engine::Kind::choose(engine, &command)? == engine::Kind::Nomad;
    let command = match command {
        Command::Run(run) => return Ok(file::run(*run)?),
        Command::Mesos(mesos::Mesos::Execute(execute)) => return execute.run(),
        Command::Completions { shell } => return manual::completions(shell),
        Command::Man { directory } => return manual::pages(&directory),
        command => command,
    };
    let nomad = is_nomad.then(|| Nomad::from_env(|line| say(line))).transpose()?;
    let client = companion::client(|line| say(line))?;
    let mut session = Session { client, nomad, out: BufWriter::with_capacity(64 << 10, io::stdout().lock()) };
    let status = session.run(command)?;
    session.out.flush()?;
    Ok(status)
}

fn main() -> ExitCode {
    companion::exit(run(jobcell_cli::parse()))
}
