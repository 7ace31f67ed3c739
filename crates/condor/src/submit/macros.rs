//! The macros of a submit file, and their expansion. A value is kept as it was written, and expanded at each use.

use std::{borrow::Cow, cell::Cell, collections::HashMap};

use super::{Place, Submitter, functions};
use crate::closing;

const DEEPEST: u32 = 64;
/// What the expansion of one value may cost: its bytes, and 16 for each macro.
const LONGEST: usize = 4 << 20;
/// The same for a whole file, with what it includes.
const MOST_TEXT: usize = 256 << 20;

#[derive(Debug)]
pub struct Macro {
    /// As it was written, with `MY.` for `+`.
    pub name: String,
    pub value: String,
    pub place: Place,
    pub used: Cell<bool>,
}

impl Macro {
    /// The rest of its name, if that begins with `start`.
    pub fn after(&self, start: &str) -> Option<&str> {
        self.name
            .split_at_checked(start.len())
            .filter(|(head, _)| head.eq_ignore_ascii_case(start))
            .map(|(_, rest)| rest)
    }
}

pub struct Macros<'a> {
    pub submitter: &'a Submitter,
    pub file: &'a str,
    /// By their names in lower case.
    table: HashMap<String, Macro>,
    /// The job that is being made: its process, step and row.
    pub position: [usize; 3],
    /// The cost of all expansions so far.
    expanded: Cell<usize>,
    /// The same when the present one began.
    began: Cell<usize>,
    time: jiff::Timestamp,
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_./".contains(&byte))
}

fn lower(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) { name.to_ascii_lowercase().into() } else { name.into() }
}

impl<'a> Macros<'a> {
    pub fn new(submitter: &'a Submitter, file: &'a str) -> Self {
        let (table, position, expanded, began) = Default::default();
        Self { submitter, file, table, position, expanded, began, time: jiff::Timestamp::now() }
    }

    /// In the order of their lines.
    pub fn all(&self) -> Vec<&Macro> {
        let mut all: Vec<_> = self.table.values().collect();
        all.sort_by_key(|it| (it.place.line, &it.name));
        all
    }

    pub fn get(&self, name: &str) -> Option<&Macro> {
        self.table.get(&*lower(name)).inspect(|found| found.used.set(true))
    }

    /// Where a value names its own macro, it gets what that was before.
    pub fn assign(&mut self, name: &str, value: &str, place: &Place) -> Result<(), String> {
        let name = name.strip_prefix('+').map_or(name.into(), |attribute| format!("MY.{attribute}"));
        let (mut whole, mut rest) = (String::new(), value);
        while let Some((before, after)) = rest.split_once("$(") {
            let is_own = after.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(&name))
                && after[name.len()..].starts_with([')', ':'])
                && !before.ends_with('$');
            self.charge(if is_own { after.len() } else { 0 })?;
            whole += before;
            rest = match is_own.then(|| closing(after)).flatten() {
                Some((body, after)) => {
                    let default = body.split_once(':').map_or("", |(_, default)| default);
                    whole += self.raw(&name).filter(|old| !old.is_empty()).as_deref().unwrap_or(default);
                    after
                }
                None => {
                    whole += "$(";
                    after
                }
            };
            if whole.len() > LONGEST {
                return Err(format!("{name} grows beyond 4 MiB: shorten it"));
            }
        }
        // Copying is far cheaper than expanding, and a long list may be built an item to a line.
        self.charge(whole.len() / 64)?;
        let key = name.to_ascii_lowercase();
        let used = self.table.get(&key).map(|old| old.used.clone()).unwrap_or_default();
        self.table.insert(key, Macro { name, value: whole + rest, place: place.clone(), used });
        Ok(())
    }

    /// Makes the variables of a `queue`, and gives what they hide.
    pub fn lend(&mut self, names: &[String], place: &Place) -> Vec<(String, Option<Macro>)> {
        let mut lend = |name: &String| {
            let variable = Macro { name: name.clone(), value: String::new(), place: place.clone(), used: true.into() };
            (name.to_ascii_lowercase(), self.table.insert(name.to_ascii_lowercase(), variable))
        };
        names.iter().map(&mut lend).collect()
    }

    pub fn fill(&mut self, name: &str, value: &str) {
        self.table.get_mut(&*lower(name)).into_iter().for_each(|variable| value.clone_into(&mut variable.value));
    }

    pub fn take_back(&mut self, hidden: Vec<(String, Option<Macro>)>) {
        for (key, old) in hidden.into_iter().rev() {
            self.table.remove(&key);
            self.table.extend(old.map(|old| (key, old)));
        }
    }

    /// A macro's value before expansion.
    pub fn raw(&self, name: &str) -> Option<Cow<'_, str>> {
        let name = lower(name);
        if let Some(found) = self.get(&name) {
            return Some(found.value.as_str().into());
        }
        let date = |format| self.time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime(format).to_string();
        let [process, step, row] = self.position;
        Some(Cow::Owned(match &*name {
            "cluster" | "clusterid" => self.submitter.cluster.to_string(),
            "process" | "procid" => process.to_string(),
            "jobid" => format!("{}.{process}", self.submitter.cluster),
            "step" => step.to_string(),
            "row" | "itemindex" => row.to_string(),
            "node" if self.get("universe")?.value.eq_ignore_ascii_case("parallel") => crate::universe::NODE.into(),
            "submit_file" => self.file.into(),
            "submit_time" => self.time.as_second().to_string(),
            "year" => date("%Y"),
            "month" => date("%m"),
            "day" => date("%d"),
            "arch" => std::env::consts::ARCH.to_uppercase(),
            "opsys" => "LINUX".into(),
            "islinux" => "true".into(),
            "iswindows" => "false".into(),
            _ => return None,
        }))
    }

    pub fn expand(&self, text: &str) -> Result<String, String> {
        self.began.set(self.expanded.get());
        self.expand_at(text, 0)
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    /// Counts some work towards the file's limit.
    pub fn charge(&self, cost: usize) -> Result<(), String> {
        self.expanded.set(self.expanded.get() + cost);
        let fits = self.expanded.get() <= MOST_TEXT;
        fits.then_some(()).ok_or_else(|| "the file expands to more than 256 MiB: split it".into())
    }

    fn spend(&self, cost: usize) -> Result<(), String> {
        self.charge(cost)?;
        let fits = self.expanded.get() - self.began.get() <= LONGEST;
        fits.then_some(()).ok_or_else(|| "the macros of this line expand to more than 4 MiB: shorten them".into())
    }

    /// A macro's value after expansion.
    pub fn value(&self, name: &str, depth: u32) -> Result<Option<String>, String> {
        self.raw(name).map(|raw| self.expand_at(&raw, depth + 1)).transpose()
    }

    pub fn expand_at(&self, text: &str, depth: u32) -> Result<String, String> {
        if depth > DEEPEST {
            return Err(format!("macros are nested more than {DEEPEST} deep: are two defined by each other?"));
        }
        self.spend(16 + text.len())?;
        let (mut result, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            result += before;
            // `$$(...)` is expanded when the job starts.
            if let Some(after) = after.strip_prefix('$') {
                result += "$$";
                rest = after;
                continue;
            }
            let name = after.bytes().take_while(|byte| byte.is_ascii_alphabetic() || *byte == b'_').count();
            let (function, call) = after.split_at(name);
            let (value, after_call) = match call.strip_prefix('(').map(closing) {
                Some(Some((body, after))) => (self.call(function, body, depth)?, after),
                Some(None) => (self.spend(call.len()).map(|()| None)?, after),
                None => (None, after),
            };
            // A function's value may be far longer than its arguments.
            self.spend(value.as_ref().filter(|_| !function.is_empty()).map_or(0, String::len))?;
            result += value.as_deref().unwrap_or("$");
            rest = if value.is_some() { after_call } else { after };
        }
        Ok(result + rest)
    }

    /// `None` if it is no macro, as a shell's `$(ls -l)` is not.
    fn call(&self, function: &str, body: &str, depth: u32) -> Result<Option<String>, String> {
        let body = self.expand_at(body, depth + 1)?;
        let (name, default) = body.split_once(':').unwrap_or((&body, ""));
        match function {
            "" if name.eq_ignore_ascii_case("dollar") => Ok(Some("$".into())),
            "" if is_name(name) => {
                Ok(self.value(name, depth)?.filter(|value| !value.is_empty()).or(Some(default.into())))
            }
            "" => Ok(None),
            _ => functions::call(self, function, &body, depth).map_err(|why| format!("${function}({body}): {why}")),
        }
    }
}
