//! `condor_rm`, `condor_hold`, `condor_release`, `condor_vacate_job` and `condor_qedit`.

use std::io::Write;

use jobcell_agent::api::{
    Code, Problem, Selector,
    condor::{Command, Verb},
};
use jobcell_condor::classad::Name;

use crate::{
    Result, Session,
    arguments::{Arguments, expression, is, unknown},
    query::{Choice, read_id, selector},
};

/// Gives the count of jobs that it has changed.
pub fn send(session: &mut Session, jobs: &Selector, command: &Command) -> Result<u64> {
    let client = session.client()?;
    match client.call(jobs, command) {
        Err(Problem { code: Code::NotFound, .. }) => Ok(0),
        // An agent may have done it, and died before it could say so.
        reply => Ok(reply?.count.max(client.repeated().into())),
    }
}

fn send_to_chosen(session: &mut Session, choice: &Choice, command: &Command) -> Result<u64> {
    if choice.owners.is_empty() && choice.constraints.is_empty() && choice.ids.is_empty() {
        return send(session, &Selector::All, command);
    }
    let mut runs: Vec<[i64; 3]> = Vec::new();
    choice.each(session, false, usize::MAX, |_, ad| {
        let [cluster, proc] = ["ClusterId", "ProcId"].map(|name| ad.int(name).unwrap_or(0));
        match runs.last_mut() {
            Some([known, _, last]) if (*known, *last + 1) == (cluster, proc) => *last = proc,
            _ => runs.push([cluster, proc, proc]),
        }
        Ok(())
    })?;
    // From the last on, so that a job that is stopped does not make room for one that is about to be.
    runs.iter()
        .rev()
        .map(|[cluster, first, last]| send(session, &format!("{cluster}:{first}-{last}").parse()?, command))
        .sum()
}

pub fn order(session: &mut Session, mut arguments: Arguments, verb: Verb) -> Result {
    let (name, done) = match verb {
        Verb::Remove => ("rm", "marked for removal"),
        Verb::Hold => ("hold", "held"),
        Verb::Release => ("release", "released"),
        _ => ("vacate_job", "vacated"),
    };
    let user = std::env::var("USER").unwrap_or_else(|_| rustix::process::getuid().as_raw().to_string());
    let mut command = Command { verb, reason: format!("via condor_{name} (by user {user})"), ..Command::default() };
    let mut choice = Choice::default();
    while let Some(word) = arguments.next() {
        if is(&word, "r|eason") {
            command.reason = format!("{} (by user {user})", arguments.value(&word)?);
        } else if is(&word, "subc|ode") {
            command.subcode = arguments.number(&word)?;
        } else if !(is(&word, "f|orcex") || choice.take(&word, &mut arguments)?) {
            return Err(unknown(&word));
        }
    }
    if choice.is_empty() {
        return Err("name the jobs: by CLUSTER, CLUSTER.PROCESS, OWNER, -constraint or -all".into());
    }
    if !choice.owners.is_empty() || !choice.constraints.is_empty() || choice.ids.is_empty() {
        return match (send_to_chosen(session, &choice, &command)?, choice.everyones) {
            (0, false) => Err(format!("there is no such job that can be {done}").into()),
            _ => Ok(writeln!(
                session.out,
                "All jobs{} have been {done}",
                if choice.everyones { "" } else { " matching the query" }
            )?),
        };
    }
    let mut missed = Vec::new();
    for id in choice.ids {
        match (send(session, &selector(id)?, &command)?, id) {
            (0, (cluster, proc)) => {
                missed.push(format!("{cluster}{}", proc.map(|it| format!(".{it}")).unwrap_or_default()))
            }
            (_, (cluster, None)) => writeln!(session.out, "All jobs in cluster {cluster} have been {done}")?,
            (_, (cluster, Some(proc))) => writeln!(session.out, "Job {cluster}.{proc} {done}")?,
        }
    }
    if missed.is_empty() {
        Ok(())
    } else {
        Err(format!("{} not found among the jobs that can be {done}: see condor_q", missed.join(", ")).into())
    }
}

pub fn assignment(command: &mut Command, name: &str, value: &str) -> Result {
    if !Name::is_plain(name) {
        return Err(format!("`{name}` is no name for an attribute").into());
    }
    expression(value).map(|value| command.attributes.set(name, value))
}

pub fn edit(session: &mut Session, mut arguments: Arguments) -> Result {
    let (mut choice, mut command, mut names) = (Choice::default(), Command::default(), Vec::new());
    while let Some(word) = arguments.next() {
        if choice.is_empty() || word.starts_with('-') || read_id(&word).is_some() {
            choice.take(&word, &mut arguments)?.then_some(()).ok_or_else(|| unknown(&word))?;
            continue;
        }
        let (name, value) = match word.split_once('=') {
            Some((name, value)) => (name.trim(), value.into()),
            None => (&*word, arguments.value(&word)?),
        };
        assignment(&mut command, name, &value)?;
        names.push(name.to_owned());
    }
    names.first().ok_or("name the jobs, and then each attribute with its value")?;
    match send_to_chosen(session, &choice, &command)? {
        0 => Err("there is no such job in the queue: see condor_q".into()),
        count => names
            .iter()
            .try_for_each(|name| Ok(writeln!(session.out, "Set attribute \"{name}\" for {count} matching jobs.")?)),
    }
}
