//! `condor_q`, `condor_history` and `condor_status`, and the choice of jobs that other commands share.

use std::io::Write;

use jobcell::Text;
use jobcell_agent::api::{
    Code, GetStatus, Problem, Selector, Show,
    condor::{GetMachine, ListAds},
};
use jobcell_condor::{
    classad::{Ad, Expr},
    life::Status,
};

use crate::{
    Result, Session,
    arguments::{Arguments, expression, is, unknown},
    show::Format,
    tables::{self, id},
};

/// A cluster, and perhaps one of its processes.
pub type Id = (i64, Option<u32>);

pub fn read_id(word: &str) -> Option<Id> {
    let (cluster, proc) = word.split_once('.').unwrap_or((word, ""));
    Some((cluster.parse::<u32>().ok()?.into(), if proc.is_empty() { None } else { Some(proc.parse().ok()?) }))
}

pub fn selector((cluster, proc): Id) -> Result<Selector, Problem> {
    format!("{cluster}{}", proc.map(|proc| format!(":{proc}")).unwrap_or_default()).parse()
}

/// Jobs that have any of the ids and owners, and meet all the constraints.
#[derive(Default)]
pub struct Choice {
    pub ids: Vec<Id>,
    pub owners: Vec<String>,
    pub constraints: Vec<Expr>,
    /// Whether other users' jobs count, as they do once any job is named.
    pub everyones: bool,
}

impl Choice {
    /// Takes a word of the command line, if it is about this.
    pub fn take(&mut self, word: &str, arguments: &mut Arguments) -> Result<bool> {
        match read_id(word) {
            Some(id) => self.ids.push(id),
            None if is(word, "con|straint") => self.constraints.push(expression(&arguments.value(word)?)?),
            None if is(word, "all|users") || is(word, "g|lobal") || word == "-a" => self.everyones = true,
            None if is(word, "sub|mitter") => self.owners.push(arguments.value(word)?),
            None if word.starts_with('-') => return Ok(false),
            None => self.owners.push(word.into()),
        }
        Ok(true)
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty() && self.owners.is_empty() && self.constraints.is_empty() && !self.everyones
    }

    fn meets_constraints(&self, ad: &Ad) -> bool {
        self.constraints.iter().all(|constraint| ad.eval(constraint).truth() == Some(true))
    }

    fn has(&self, ad: &Ad) -> bool {
        let has_id = |(cluster, proc): &Id| {
            ad.int("ClusterId") == Some(*cluster) && proc.is_none_or(|it| ad.int("ProcId") == Some(it.into()))
        };
        let is_named =
            self.ids.iter().any(has_id) || ad.text("Owner").is_some_and(|owner| self.owners.contains(&owner));
        (is_named || (self.ids.is_empty() && self.owners.is_empty())) && self.meets_constraints(ad)
    }

    /// Calls `each` for the first `limit` of the jobs that have ended, or else of those that have not.
    pub fn each(
        &self,
        session: &mut Session,
        ended: bool,
        mut limit: usize,
        mut each: impl FnMut(&mut Session, Ad) -> Result,
    ) -> Result {
        let id = if let ([id], []) = (&self.ids[..], &self.owners[..]) { selector(*id)? } else { Selector::All };
        let mut list = ListAds { id, ended, page: None };
        loop {
            let page = match session.client()?.get(&list) {
                Err(Problem { code: Code::NotFound, .. }) => return Ok(()),
                page => page?,
            };
            for ad in page.ads.into_iter().filter(|ad| self.has(ad)).take(limit) {
                limit -= 1;
                each(session, ad)?;
            }
            list.page = page.next;
            if list.page.is_none() || limit == 0 {
                return Ok(());
            }
        }
    }
}

struct Query {
    choice: Choice,
    format: Format,
    limit: usize,
    /// The options that choose a table.
    views: Vec<&'static str>,
}

impl Query {
    fn read(mut arguments: Arguments, views: &[&'static str]) -> Result<Self> {
        let mut query =
            Self { choice: Choice::default(), format: Format::default(), limit: usize::MAX, views: Vec::new() };
        while let Some(word) = arguments.next() {
            if let Some(view) = views.iter().find(|view| is(&word, view)) {
                query.views.push(view);
            } else if is(&word, "lim|it") || is(&word, "match") {
                query.limit = arguments.number(&word)?;
            } else if !(is(&word, "w|ide")
                || query.format.take(&word, &mut arguments)?
                || query.choice.take(&word, &mut arguments)?)
            {
                return Err(unknown(&word));
            }
        }
        Ok(query)
    }

    fn views(&self, name: &str) -> bool {
        self.views.iter().any(|view| view.replace('|', "") == name)
    }
}

pub fn queue(session: &mut Session, arguments: Arguments) -> Result {
    let views = ["nob|atch", "bat|ch", "ho|ld", "held", "r|un", "idle", "tot|als", "ana|lyze", "bet|ter-analyze"];
    let mut query = Query::read(arguments, &views)?;
    let filters = [("hold", Status::Held), ("held", Status::Held), ("run", Status::Running), ("idle", Status::Idle)];
    for (_, status) in filters.into_iter().filter(|(view, _)| query.views(view)).collect::<Vec<_>>() {
        query.choice.constraints.push(expression(&format!("JobStatus == {}", status as u8))?);
    }
    let mut ads = Vec::new();
    query.choice.each(session, false, query.limit, |session, ad| {
        if query.format.is_given() {
            return query.format.print(&mut session.out, &ad);
        }
        ads.push(ad);
        Ok(())
    })?;
    if query.format.is_given() {
        return query.format.finish(&mut session.out);
    }
    if query.views("analyze") || query.views("better-analyze") {
        for ad in &ads {
            let job = session.client()?.call(&id(ad).replace('.', ":").parse()?, &Show {})?;
            let why = ad.text("HoldReason").map(|why| format!("it is held: {why}")).or(job.waiting);
            writeln!(session.out, "{}: {}", id(ad), Text::new(why.unwrap_or_else(|| format!("it is {}", job.state))))?;
        }
        return Ok(());
    }
    let table = match () {
        () if query.views("totals") => String::new(),
        () if query.views("hold") || query.views("held") => tables::holds(&ads),
        () if query.views("nobatch") || query.views("run") || query.views("idle") => tables::jobs(&ads),
        () => tables::batches(&ads),
    };
    Ok(write!(session.out, "{}{table}{}", tables::banner(), tables::totals(&ads))?)
}

pub fn history(session: &mut Session, arguments: Arguments) -> Result {
    let Query { choice, mut format, limit, .. } = Query::read(arguments, &["back|wards"])?;
    if !format.is_given() {
        session.out.write_all(tables::HISTORY.as_bytes())?;
    }
    choice.each(session, true, limit, |session, ad| match format.is_given() {
        true => format.print(&mut session.out, &ad),
        false => Ok(session.out.write_all(tables::ended(&ad).as_bytes())?),
    })?;
    format.finish(&mut session.out)
}

pub fn status(session: &mut Session, arguments: Arguments) -> Result {
    let Query { choice, mut format, .. } = Query::read(arguments, &["startd", "compact"])?;
    let (mut ad, load) = (session.client()?.get(&GetMachine {})?.ad, session.client()?.get(&GetStatus {})?);
    ad.set("Cpus", (load.capacity.cpus - load.used.cpus).max(0.0) as i64);
    ad.set("Memory", (load.capacity.memory_bytes.saturating_sub(load.used.memory_bytes) >> 20) as i64);
    ad.set(
        "State",
        if load.draining {
            "Drained"
        } else if load.running > 0 {
            "Claimed"
        } else {
            "Unclaimed"
        },
    );
    ad.set("Activity", if load.running > 0 { "Busy" } else { "Idle" });
    ad.set("PartitionableSlot", true);
    let is_named =
        choice.owners.iter().any(|name| ["Name", "Machine"].iter().any(|it| ad.text(it).as_ref() == Some(name)));
    match (choice.meets_constraints(&ad) && (is_named || choice.owners.is_empty()), format.is_given()) {
        (true, true) => format.print(&mut session.out, &ad)?,
        (true, false) => session.out.write_all(tables::machine(&ad).as_bytes())?,
        (false, _) => {}
    }
    format.finish(&mut session.out)
}
