//! The submit language: from a file to the ads of its jobs.

mod commands;
mod condition;
mod functions;
mod job;
mod json;
mod macros;
mod queue;
mod source;

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc};

use jobcell_core::Text;
use serde::{Deserialize, Serialize};

pub use self::commands::{NOTED, REFUSED};
use self::{
    condition::Conditions,
    macros::Macros,
    queue::Queue,
    source::{Lines, Statement},
};
use crate::classad::Ad;

/// The most jobs of one file.
pub const MOST_JOBS: usize = 100_000;
const DEEPEST_INCLUDE: u32 = 20;
const MOST_INCLUDES: u32 = 1000;

/// A line of a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    file: Arc<str>,
    /// 0 for the whole file.
    line: u32,
}

impl Place {
    fn blame(&self, why: impl fmt::Display) -> Remark {
        Remark { place: self.clone(), why: why.to_string() }
    }
}

/// An error or a note.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Remark {
    place: Place,
    why: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line = if self.place.line > 0 { format!(":{}", self.place.line) } else { String::new() };
        write!(f, "{}{line}: {}", Text::new(&*self.place.file), Text::new(&self.why))
    }
}

type Result<T, E = Remark> = std::result::Result<T, E>;

/// All that a submit depends on besides its file.
#[derive(Debug, Clone, Default)]
pub struct Submitter {
    /// The number that the cluster will have.
    pub cluster: i64,
    /// Where relative paths begin.
    pub directory: PathBuf,
    /// For `getenv` and `$ENV`.
    pub environment: BTreeMap<String, String>,
    /// Lines to read before the file.
    pub before: Vec<String>,
    /// Lines to read before each `queue`.
    appended: Vec<String>,
    /// What follows `queue`, for a file that has none.
    pub queue: Option<String>,
}

/// The jobs of one submit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    /// The first job's ad, without its `ProcId`.
    pub base: Ad,
    /// How each job differs from that.
    pub jobs: Vec<Ad>,
}

impl Cluster {
    /// Each job's whole ad.
    pub fn ads(&self) -> impl Iterator<Item = Ad> {
        self.jobs.iter().zip(0..).map(|(changes, proc): (_, i64)| {
            let mut ad = self.base.patched(changes);
            ad.set("ProcId", proc);
            ad
        })
    }

    fn add(&mut self, ad: Ad) {
        self.jobs.push(if self.jobs.is_empty() { Ad::default() } else { ad.changes_from(&self.base) });
        if self.jobs.len() == 1 {
            self.base = ad;
        }
    }
}

/// A submit file that has been read.
#[derive(Debug)]
pub struct Description {
    /// Its jobs.
    pub cluster: Cluster,
    /// What its author should know.
    pub notes: Vec<Remark>,
    file: Place,
    /// The attributes that it sets with `+`.
    custom: Vec<String>,
    /// From each `queue` on: the first job, and the lines that had set its attributes.
    origins: Vec<(usize, job::Origins)>,
}

impl Description {
    /// Puts a fault of one job's attribute down to the line that has set it.
    pub fn blame(&self, proc: usize, attribute: &str, why: impl fmt::Display) -> Remark {
        let origins = self.origins.iter().rev().find(|(first, _)| *first <= proc).map(|(_, origins)| origins);
        let found =
            origins.and_then(|origins| origins.iter().rev().find(|(name, _)| name.eq_ignore_ascii_case(attribute)));
        found.map_or(&self.file, |(_, place)| place).blame(why)
    }
}

impl Submitter {
    /// One who submits from `directory`, with this environment.
    pub fn new(directory: PathBuf, environment: BTreeMap<String, String>) -> Self {
        Self { cluster: 1, directory, environment, ..Self::default() }
    }

    /// Adds lines to read before each `queue`, or the `queue` of a file that has none.
    pub fn append(&mut self, lines: &str) {
        for line in lines.split(['\n', '\r']) {
            match source::after(line.trim(), "queue") {
                Some(queue) => self.queue = Some(queue.into()),
                None => self.appended.push(line.into()),
            }
        }
    }

    /// Reads a submit file, or standard input for `-`. It runs the commands that the file names as sources.
    pub fn read(&self, file: &str) -> Result<Description> {
        let place = Place { file: if file == "-" { "standard input" } else { file }.into(), line: 0 };
        let text = source::read(&self.directory, file).map_err(|why| place.blame(why))?;
        let description = Description {
            cluster: Cluster::default(),
            notes: Vec::new(),
            file: place.clone(),
            custom: Vec::new(),
            origins: Vec::new(),
        };
        let mut reader =
            Reader { submitter: self, macros: Macros::new(self, file), description, queued: false, includes: 0 };
        reader.arguments(&self.before)?;
        reader.read(Lines::new(place.file.clone(), &text), 0)?;
        match (&self.queue, reader.queued) {
            (Some(_), true) => return Err(place.blame("it has a queue line, so -queue cannot be given: leave out one")),
            (Some(queue), false) => reader.arguments(&[format!("queue {queue}")])?,
            (None, false) => return Err(place.blame("there is no queue line, so no job: end the file with `queue`")),
            (None, true) => {}
        }
        let Reader { mut description, macros, .. } = reader;
        description.custom = macros.all().iter().filter_map(|it| it.after("my.").map(Into::into)).collect();
        if !description.cluster.jobs.is_empty() {
            description.notes.extend(commands::notes(&macros));
        }
        Ok(description)
    }
}

struct Reader<'a> {
    submitter: &'a Submitter,
    macros: Macros<'a>,
    description: Description,
    queued: bool,
    includes: u32,
}

impl Reader<'_> {
    fn arguments(&mut self, lines: &[String]) -> Result<()> {
        self.read(Lines::new("command line".into(), &lines.join("\n")), 0)
    }

    fn read(&mut self, mut lines: Lines, depth: u32) -> Result<()> {
        let mut conditions = Conditions::default();
        while let Some((place, line)) = lines.next_logical() {
            let blame = |why: String| place.blame(why);
            let statement = Statement::read(&line, &mut lines);
            match (statement, conditions.are_met()) {
                (Ok(Statement::Condition(word, test)), _) => {
                    conditions.obey(word, test, &place, &self.macros).map_err(blame)?
                }
                (_, false) => {}
                (Err(why), _) => return Err(blame(why)),
                (Ok(Statement::Assign(name, value)), _) => self.macros.assign(name, &value, &place).map_err(blame)?,
                (Ok(Statement::Queue(head, body)), _) => self.queue(head, body.as_deref(), &place)?,
                (Ok(Statement::Directive(words, argument)), _) => {
                    self.directive(&words, &self.macros.expand(argument).map_err(blame)?, &place, depth)?;
                }
            }
        }
        conditions.finish()
    }

    fn directive(&mut self, words: &str, argument: &str, place: &Place, depth: u32) -> Result<()> {
        let directory = &self.submitter.directory;
        let text = match (words, argument.strip_suffix('|')) {
            ("error", _) => return Err(place.blame(argument)),
            ("warning", _) => {
                self.description.notes.push(place.blame(argument));
                return Ok(());
            }
            _ if depth == DEEPEST_INCLUDE || self.includes == MOST_INCLUDES => Err(format!(
                "includes go {DEEPEST_INCLUDE} deep and number {MOST_INCLUDES} at most: does a file include itself?"
            )),
            ("include" | "include command", Some(command)) => source::run(directory, command),
            ("include command", None) => source::run(directory, argument),
            ("include ifexist", _) if !directory.join(argument).exists() => return Ok(()),
            ("include" | "include ifexist", _) => source::read(directory, argument),
            _ => {
                return Err(place
                    .blame(format_args!("`{words} :` is not supported: write out the commands that it stands for")));
            }
        };
        self.includes += 1;
        let text = text.map_err(|why| place.blame(format_args!("{argument}: {why}")))?;
        self.macros.charge(text.len()).map_err(|why| place.blame(why))?;
        self.read(Lines::new(argument.into(), &text), depth + 1)
    }

    fn queue(&mut self, head: &str, body: Option<&str>, place: &Place) -> Result<()> {
        let blame = |why: String| place.blame(why);
        self.arguments(&self.submitter.appended)?;
        self.queued = true;
        // Each `queue` looks at every macro, even if it makes no job.
        self.macros.charge(512 + 16 * self.macros.count()).map_err(blame)?;
        let queue =
            Queue::read(&self.macros.expand(head).map_err(blame)?, body, &self.submitter.directory).map_err(blame)?;
        self.macros.charge(queue.cost).map_err(blame)?;
        let Description { cluster, origins, notes, .. } = &mut self.description;
        if queue.count.saturating_mul(queue.rows.len()) > MOST_JOBS - cluster.jobs.len() {
            return Err(place.blame(format_args!("one file makes at most {MOST_JOBS} jobs: split it")));
        }
        if queue.rows.is_empty() {
            notes.push(place.blame("the list is empty, so this line makes no job"));
        }
        let hidden = self.macros.lend(&queue.variables, place);
        let maker = job::Maker::new(&self.macros, place)?;
        origins.push((cluster.jobs.len(), maker.origins()));
        for (row, text) in &queue.rows {
            queue.variables.iter().zip(queue.fields(text)).for_each(|(name, value)| self.macros.fill(name, value));
            for step in 0..queue.count {
                self.macros.position = [cluster.jobs.len(), step, *row];
                cluster.add(maker.make(&self.macros)?);
            }
        }
        self.macros.take_back(hidden);
        Ok(())
    }
}
