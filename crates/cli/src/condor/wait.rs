//! `condor_wait`.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    time::{Duration, Instant},
};

use jobcell_agent::{Home, api::condor::GetMachine};
use jobcell_condor::log::Tally;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::inotify,
};

use crate::{
    Result, Session,
    arguments::{Arguments, is, unknown},
    query::read_id,
    trouble,
};

const LONGEST_LINE: u64 = 16 << 20;
/// How often the log is read without a notification, which a network's filesystem may not give.
const PERIOD: Duration = Duration::from_secs(1);
/// Closing a watch waits for an RCU grace period, which outlasts a short job. So the first looks need none.
const GLANCES: u32 = 20;
const GLANCE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Options {
    deadline: Option<Instant>,
    enough: Option<usize>,
    status: bool,
    echo: bool,
    operands: Vec<String>,
}

fn options(mut arguments: Arguments) -> Result<Options> {
    let mut options = Options::default();
    while let Some(word) = arguments.next() {
        match () {
            () if is(&word, "w|ait") => {
                options.deadline = Instant::now().checked_add(Duration::from_secs(arguments.number(&word)?))
            }
            () if is(&word, "n|um") => options.enough = Some(arguments.number(&word)?),
            () if is(&word, "s|tatus") => options.status = true,
            () if is(&word, "e|cho") => options.echo = true,
            () if word.starts_with('-') || options.operands.len() == 2 => return Err(unknown(&word)),
            () => options.operands.push(word),
        }
    }
    Ok(options)
}

pub fn run(session: &mut Session, arguments: Arguments) -> Result {
    let Options { deadline, enough, status, echo, operands } = options(arguments)?;
    let path = operands.first().ok_or("name the event log")?;
    let only =
        operands.get(1).map(|word| read_id(word).ok_or_else(|| format!("`{word}` is no job's id"))).transpose()?;
    let is_meant = |job: (i64, i64)| {
        only.is_none_or(|(cluster, proc)| job.0 == cluster && proc.is_none_or(|it| job.1 == i64::from(it)))
    };
    let mut log = BufReader::new(File::open(path).map_err(trouble("read", path))?);
    let (mut changes, mut glances) = (None, 0);

    let (mut tally, mut line) = (Tally::default(), Vec::new());
    let (mut seen, mut ended) = (0, 0);
    loop {
        while (&mut log)
            .take(LONGEST_LINE - line.len() as u64)
            .read_until(b'\n', &mut line)
            .map_err(trouble("read", path))?
            > 0
            && line.ends_with(b"\n")
        {
            session.out.write_all(if echo { &line } else { b"" })?;
            if let Some((kind, job)) = tally.read(&String::from_utf8_lossy(&line)).filter(|(_, job)| is_meant(*job)) {
                let words =
                    [(0, "submitted"), (1, "executing on host <127.0.0.1:0>"), (5, "completed"), (9, "aborted")];
                if let Some((_, what)) = words.into_iter().find(|(known, _)| status && *known == kind) {
                    writeln!(session.out, "{}.{}.0 {what}", job.0, job.1)?;
                }
                seen += 1;
            }
            line.clear();
        }
        if line.len() as u64 == LONGEST_LINE {
            return Err(format!("{path} has a line of more than 16 MiB: is it an event log?").into());
        }
        let mut jobs = tally.jobs.iter().filter(|(job, _)| is_meant(**job));
        if enough.is_some() {
            ended = jobs.clone().filter(|(_, has_ended)| **has_ended).count();
        }
        if enough.is_some_and(|enough| ended >= enough) {
            return Ok(writeln!(session.out, "Specifed number of jobs ({}) done.", enough.unwrap_or(0))?);
        }
        if seen == 0 && only.is_some() {
            return Err(format!("{path} does not mention that job").into());
        }
        if seen > 0 && enough.is_none() && jobs.all(|(_, has_ended)| *has_ended) {
            return Ok(writeln!(session.out, "All jobs done.")?);
        }
        session.out.flush()?;
        let left = deadline.map_or(PERIOD, |deadline| deadline.saturating_duration_since(Instant::now()).min(PERIOD));
        if left.is_zero() {
            writeln!(session.out, "Time expired.")?;
            return Err("the jobs have not ended: condor_q tells where they are".into());
        }
        if glances < GLANCES {
            glances += 1;
            std::thread::sleep(GLANCE);
            if glances == GLANCES {
                changes = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok();
                changes
                    .iter()
                    .for_each(|changes| _ = inotify::add_watch(changes, &**path, inotify::WatchFlags::MODIFY));
            }
            continue;
        }
        let mut watched: Vec<_> = changes.iter().map(|changes| PollFd::new(changes, PollFlags::IN)).collect();
        if poll(&mut watched, Timespec::try_from(left).ok().as_ref()) == Ok(0)
            && Home::find().is_ok_and(|home| home.socket().exists())
        {
            // The agent writes the log, and this starts one in the place of one that was killed.
            let _ = session.client()?.get(&GetMachine {});
        }
        changes.iter().for_each(|changes| _ = rustix::io::read(changes, &mut [0; 4096]));
    }
}
