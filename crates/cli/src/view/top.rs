//! `jobcell top`. Threads bring keys, signals and the agent's answers to one loop, so a slow agent never blocks a key.

mod draw;
mod model;
mod terminal;

use std::{
    collections::HashMap,
    io::{self, IsTerminal},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use jobcell_agent::{
    Client,
    api::{
        Code, GetStatus, JobId, Kill, Problem, ReadLog, Selector,
        views::{GetOverview, ListRunning, Live, Search, Stage},
    },
};
use signal_hook::{consts::*, iterator::Signals};

use crate::Result;
use model::{Model, Row, Snapshot, Step, Subject, Tab};
use terminal::{Key, Terminal};

/// The time between refreshes is at least this, and [`REST`] times as long as one takes.
const REFRESH: Duration = Duration::from_secs(1);
const REST: u32 = 20;
/// It is also at least this for each running job.
const REST_FOR_EACH: Duration = Duration::from_millis(4);
/// How many of the newest jobs that do not run are listed.
const NEWEST: u32 = 200;
const LOG_TAIL: u64 = 128 << 10;

enum Event {
    Key(Key),
    Signal(i32),
    Jobs(Tab, Box<Snapshot>),
    Log(Subject, Vec<u8>),
    /// The answer to what the user did.
    Said(String),
    Failed(Problem),
}

enum Order {
    Watch(Subject),
    Kill(JobId),
}

/// Asks the agent for what is on the screen.
struct Fetcher {
    client: Client,
    /// The wall time and the CPU time of each running job at the last look, and its load then.
    earlier: HashMap<String, (f64, f64, f64)>,
}

impl Fetcher {
    fn running(&mut self) -> Result<Vec<Row>, Problem> {
        let (running, earlier) = (self.client.get(&ListRunning {})?, std::mem::take(&mut self.earlier));
        let row = |Live { job, limits }| {
            let key = format!("{} {}", job.id, job.attempt);
            let times = job.stats.and_then(|stats| stats.usage.wall_seconds.zip(stats.usage.cpu_seconds));
            let load = times.map(|(wall, cpu)| {
                let look = match earlier.get(&key) {
                    Some(&(then, spent, load)) if wall - then < 0.5 => (then, spent, load),
                    Some(&(then, spent, _)) => (wall, cpu, (cpu - spent).max(0.0) / (wall - then)),
                    None => (wall, cpu, cpu / wall.max(0.1)),
                };
                self.earlier.insert(key, look);
                look.2
            });
            Row::new(&job, limits.memory, load)
        };
        Ok(running.into_iter().map(row).collect())
    }

    fn fetch(&mut self, subject: &Subject) -> Result<Event, Problem> {
        let tab = match subject {
            Subject::Jobs(tab) => *tab,
            Subject::Log(id, stderr) => {
                let read = ReadLog { stderr: *stderr, last: Some(LOG_TAIL), ..Default::default() };
                return Ok(Event::Log(subject.clone(), self.client.relay(id, &read)?.into_body().into()));
            }
        };
        let (overview, running) = (self.client.get(&GetOverview {})?, self.running()?);
        let (stage, exist) = match tab {
            Tab::Active => (Stage::Waiting, overview.tally.queued + overview.tally.held),
            Tab::Ended => (Stage::Ended, overview.tally.succeeded + overview.tally.failed),
            Tab::Failed => (Stage::Failed, overview.tally.failed),
        };
        let (mut search, mut others) = (Search { stage: Some(stage), ..Default::default() }, Vec::new());
        while exist > 0 && others.len() < NEWEST as usize {
            search.limit = Some(NEWEST - others.len() as u32);
            let page = self.client.get(&search)?;
            others.extend(page.jobs.iter().map(|job| Row::new(job, None, None)));
            search.page = page.next;
            if search.page.is_none() {
                break;
            }
        }
        others.reverse();
        Ok(Event::Jobs(tab, Snapshot { overview, running, others, partial: search.page.is_some() }.into()))
    }

    fn serve(mut self, orders: &Receiver<Order>, events: &Sender<Event>) {
        let mut subject = Subject::Jobs(Tab::Active);
        loop {
            let began = Instant::now();
            let _ = events.send(self.fetch(&subject).unwrap_or_else(Event::Failed));
            let listed = if matches!(subject, Subject::Jobs(_)) { self.earlier.len() as u32 } else { 0 };
            let rest = (began.elapsed() * REST).max(REST_FOR_EACH * listed);
            let first = match orders.recv_timeout(rest.clamp(REFRESH, REFRESH * 10)) {
                Err(RecvTimeoutError::Disconnected) => return,
                order => order.ok(),
            };
            for order in first.into_iter().chain(orders.try_iter()) {
                match order {
                    Order::Watch(other) => subject = other,
                    Order::Kill(id) => {
                        let killed = self.client.call(&Selector::Id(id.clone()), &Kill::default());
                        let said = killed.map_or_else(|problem| problem.message, |_| format!("told {id} to end"));
                        let _ = events.send(Event::Said(said));
                    }
                }
            }
        }
    }
}

pub fn run(mut client: Client) -> Result<u8> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() || std::env::var("TERM").is_ok_and(|it| it == "dumb") {
        return Err(Code::Invalid.because("top needs a terminal: in a script, use `jobcell ps --json`").into());
    }
    // What is said about starting an agent stays on the shell's screen.
    client.get(&GetStatus {})?;
    let fetcher = Fetcher { client: crate::client(|_| {})?, earlier: HashMap::new() };
    let mut signals = Signals::new([SIGWINCH, SIGTSTP, SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGHUP])?;
    let terminal = Terminal::take()?;
    let ((send, events), (orders, ordered)) = (mpsc::channel(), mpsc::channel());
    let [for_keys, for_signals] = [send.clone(), send.clone()];
    thread::spawn(move || fetcher.serve(&ordered, &send));
    thread::spawn(move || signals.forever().try_for_each(|signal| for_signals.send(Event::Signal(signal)).ok()));
    thread::spawn(move || {
        terminal::read_keys(|key| drop(for_keys.send(Event::Key(key))));
        drop(for_keys.send(Event::Signal(SIGHUP)));
    });

    let mut model = Model::default();
    loop {
        terminal.show(&draw::screen(&mut model, terminal.size()))?;
        for event in events.recv().into_iter().chain(events.try_iter()) {
            let before = model.subject();
            match event {
                Event::Key(key) => match model.press(key) {
                    Step::Stay => {}
                    Step::Kill(id) => drop(orders.send(Order::Kill(id))),
                    Step::Quit => return Ok(0),
                },
                Event::Signal(SIGWINCH) => {}
                Event::Signal(SIGTSTP) => terminal.pause()?,
                Event::Signal(SIGCONT) => terminal.enter()?,
                Event::Signal(signal) => return Ok(128 + signal as u8),
                Event::Jobs(tab, snapshot) => model.take_jobs(tab, *snapshot),
                Event::Log(subject, bytes) => model.take_log(&subject, bytes),
                Event::Said(said) => model.said = Some(said),
                Event::Failed(problem) => model.trouble = Some(problem.message),
            }
            if model.subject() != before {
                drop(orders.send(Order::Watch(model.subject())));
            }
        }
    }
}
