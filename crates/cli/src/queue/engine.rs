//! Where jobs go: to this machine's agent, or to a Nomad cluster. The commands that both serve know only [`Engine`].

use std::{
    env,
    io::{self, Write},
    time::Duration,
};

use clap::ValueEnum;
use jobcell::Signal;
use jobcell_agent::{
    Client,
    api::{self, Code, EventPage, Job, JobId, JobPage, Problem, Selector, State, Submission, Submitted, Tally},
};
use jobcell_nomad::{Nomad, Placement};

use crate::args::Command;

type Answer<T> = Result<T, Problem>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    /// This machine's agent
    Local,
    /// The cluster at NOMAD_ADDR
    Nomad,
}

impl Kind {
    /// The option's, or else that of `JOBCELL_ENGINE`. A command that the engine lacks is refused.
    pub fn choose(given: Option<Self>, command: &Command) -> Answer<Self> {
        let variable = env::var_os("JOBCELL_ENGINE").unwrap_or_default();
        use Command::{Agent, Events, Kill, Logs, Mesos, Ps, Run, Schema, Show, Submit, Wait};
        let kind = match (given, variable.to_string_lossy().trim()) {
            (Some(kind), _) => kind,
            (None, "") => Self::Local,
            (None, name) => Self::from_str(name, true)
                .map_err(|_| Code::Invalid.because(format_args!("JOBCELL_ENGINE is '{name}': write local or nomad")))?,
        };
        let why = match command {
            _ if kind == Self::Local => return Ok(kind),
            Events(events) if events.consumer.is_some() || events.after.is_some() => {
                "on Nomad, events have no lasting numbers: leave out --consumer and --after"
            }
            Submit(_) | Ps(_) | Show { .. } | Wait { .. } | Logs { .. } | Kill { .. } | Events(_) => return Ok(kind),
            Command::Explain(explain) if explain.job().is_none() => return Ok(Self::Local),
            Run(_) | Mesos(_) | Agent(_) | Schema { .. } | Command::Completions { .. } | Command::Man { .. }
                if given.is_none() =>
            {
                return Ok(Self::Local);
            }
            _ => {
                "on Nomad there are only submit, ps, show, wait, logs, kill and events: use `nomad`, or --engine local"
            }
        };
        Err(Code::Invalid.because(why))
    }
}

/// The requests are those of the agent's API.
pub trait Engine {
    fn submit(&mut self, submission: Submission, placement: Placement) -> Answer<Submitted>;
    fn list(&mut self, list: &api::ListJobs) -> Answer<JobPage>;
    fn show(&mut self, id: &JobId) -> Answer<Job>;
    fn wait(&mut self, jobs: &Selector, timeout: Duration) -> Answer<Tally>;
    /// Whether a job that has not started waits for something else than the end of others.
    fn is_stalled(&mut self, job: &Job) -> Answer<bool>;
    /// The inner error is the sink's.
    fn copy_log(&mut self, id: &JobId, read: api::ReadLog, sink: &mut dyn Write) -> Answer<io::Result<()>>;
    fn kill(&mut self, jobs: &Selector, signal: Signal) -> Answer<()>;
    fn events(&mut self, list: &api::ListEvents) -> Answer<EventPage>;
}

pub fn either<'a>(client: &'a mut Client, nomad: &'a mut Option<Nomad>) -> &'a mut dyn Engine {
    match nomad {
        Some(nomad) => nomad,
        None => client,
    }
}

impl Engine for Client {
    fn submit(&mut self, submission: Submission, placement: Placement) -> Answer<Submitted> {
        if placement != Placement::default() {
            return Err(Code::Invalid.because("--allocations and --reschedule are for a cluster: give --engine nomad"));
        }
        self.submit(submission)
    }

    fn list(&mut self, list: &api::ListJobs) -> Answer<JobPage> {
        self.get(list)
    }

    fn show(&mut self, id: &JobId) -> Answer<Job> {
        self.call(id, &api::Show {})
    }

    fn wait(&mut self, jobs: &Selector, timeout: Duration) -> Answer<Tally> {
        self.call(jobs, &api::Wait { timeout: Some(timeout.into()) })
    }

    fn is_stalled(&mut self, job: &Job) -> Answer<bool> {
        Ok(job.state == State::Held || self.get(&api::GetStatus {})?.running == 0)
    }

    fn copy_log(&mut self, id: &JobId, read: api::ReadLog, sink: &mut dyn Write) -> Answer<io::Result<()>> {
        self.copy_log(id, read, sink)
    }

    fn kill(&mut self, jobs: &Selector, signal: Signal) -> Answer<()> {
        self.call(jobs, &api::Kill { signal: Some(signal) }).map(drop)
    }

    fn events(&mut self, list: &api::ListEvents) -> Answer<EventPage> {
        self.get(list)
    }
}

impl Engine for Nomad {
    fn submit(&mut self, submission: Submission, placement: Placement) -> Answer<Submitted> {
        self.submit(submission, placement)
    }

    fn list(&mut self, list: &api::ListJobs) -> Answer<JobPage> {
        self.list(list)
    }

    fn show(&mut self, id: &JobId) -> Answer<Job> {
        self.show(id)
    }

    fn wait(&mut self, jobs: &Selector, timeout: Duration) -> Answer<Tally> {
        self.wait(jobs, timeout)
    }

    fn is_stalled(&mut self, job: &Job) -> Answer<bool> {
        Ok(Self::cannot_place(job))
    }

    fn copy_log(&mut self, id: &JobId, read: api::ReadLog, sink: &mut dyn Write) -> Answer<io::Result<()>> {
        self.copy_log(id, read, sink)
    }

    fn kill(&mut self, jobs: &Selector, signal: Signal) -> Answer<()> {
        self.kill(jobs, signal)
    }

    fn events(&mut self, list: &api::ListEvents) -> Answer<EventPage> {
        self.events(list)
    }
}
