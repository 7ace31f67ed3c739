//! `queue [COUNT] [VARIABLES] [in | from | matching] [SLICE] [LIST]`.

use std::{collections::HashSet, path::Path};

use super::{functions::evaluate, macros::is_name, source};
use crate::classad::Value;

/// The most items of a list, of which a slice may choose some.
const MOST_ITEMS: usize = 2_000_000;

pub struct Queue {
    /// Jobs for each row.
    pub count: usize,
    pub variables: Vec<String>,
    /// Each with its place in the whole list.
    pub rows: Vec<(usize, String)>,
    /// The work of getting the whole list, in bytes.
    pub cost: usize,
}

fn is_separator(c: char) -> bool {
    c == ',' || c.is_ascii_whitespace()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_separator).filter(|word| !word.is_empty())
}

/// Splits at the first of `keywords` that stands as a word.
fn split_at<'a>(text: &'a str, keywords: &[&'static str]) -> Option<(&'a str, &'static str, &'a str)> {
    let mut start = 0;
    text.split([' ', '\t', '(', '[']).find_map(|word| {
        let at = start;
        start += word.len() + 1;
        let keyword = keywords.iter().find(|keyword| word.eq_ignore_ascii_case(keyword))?;
        Some((&text[..at], *keyword, text[at + word.len()..].trim()))
    })
}

fn count(text: &str) -> Result<usize, String> {
    match evaluate(if text.trim().is_empty() { "1" } else { text }) {
        Value::Str(_) | Value::Bool(_) => None,
        value => value.int().and_then(|count| count.try_into().ok()),
    }
    .ok_or_else(|| format!("`{}` is no count of jobs: write `queue 5`, or `queue NAME in (a, b)`", text.trim()))
}

/// `[START:END:STEP]`, as in Python.
#[derive(Default)]
struct Slice([Option<i64>; 3]);

impl Slice {
    fn take(text: &str) -> Option<(Self, &str)> {
        let (inner, rest) = text.strip_prefix('[')?.split_once(']').filter(|(inner, _)| inner.contains(':'))?;
        let mut slice = Self::default();
        for (at, part) in inner.split(':').map(str::trim).enumerate().filter(|(_, part)| !part.is_empty()) {
            *slice.0.get_mut(at)? = Some(part.parse().ok()?);
        }
        Some((slice, rest.trim()))
    }

    fn apply(&self, items: Vec<String>) -> Result<Vec<(usize, String)>, String> {
        let (size, [start, end, step]) = (items.len() as i64, self.0);
        let bound = |at: i64| (if at < 0 { at + size } else { at }).clamp(0, size) as usize;
        let step =
            usize::try_from(step.unwrap_or(1)).ok().filter(|step| *step > 0).ok_or("a slice's step is at least 1")?;
        let items = items.into_iter().enumerate().take(bound(end.unwrap_or(size)));
        Ok(items.skip(bound(start.unwrap_or(0))).step_by(step).collect())
    }
}

fn items<'a>(all: impl Iterator<Item = &'a str>) -> Result<Vec<String>, String> {
    let items: Vec<_> = all.take(MOST_ITEMS + 1).map(Into::into).collect();
    (items.len() <= MOST_ITEMS).then_some(items).ok_or_else(too_many)
}

fn too_many() -> String {
    format!("a list has at most {MOST_ITEMS} items: split it")
}

fn matching(patterns: &str, kind: &str, directory: &Path, cost: &mut usize) -> Result<Vec<String>, String> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let mut room = MOST_ITEMS;
    for pattern in words(patterns) {
        let relative = pattern.trim_start_matches("./");
        let whole = Path::new(&glob::Pattern::escape(&directory.to_string_lossy())).join(relative.replace("**", "*"));
        let paths =
            glob::glob_with(&whole.to_string_lossy(), options).map_err(|error| format!("{pattern}: {}", error.msg))?;
        let mut names = Vec::new();
        *cost += 256;
        for path in paths.flatten().filter(|path| kind == "any" || path.is_dir() == (kind == "dirs")) {
            (room, *cost) = (room.checked_sub(1).ok_or_else(too_many)?, *cost + 64);
            let name = path.strip_prefix(directory).ok().filter(|_| !relative.starts_with('/')).unwrap_or(&path);
            let name = name.to_str().ok_or_else(|| format!("the name {} is not UTF-8: rename it", name.display()))?;
            let slash = if kind == "any" && path.is_dir() { "/" } else { "" };
            names.push(format!("{}{}{slash}", &pattern[..pattern.len() - relative.len()], name.trim_end_matches('/')));
        }
        names.sort();
        found.extend(names.into_iter().filter(|name| seen.insert(name.clone())));
    }
    Ok(found)
}

impl Queue {
    /// `body` is a list that took several lines.
    pub fn read(head: &str, body: Option<&str>, directory: &Path) -> Result<Self, String> {
        let Some((before, keyword, rest)) = split_at(head, &["in", "from", "matching"]) else {
            return Ok(Self { count: count(head)?, variables: Vec::new(), rows: vec![(0, String::new())], cost: 0 });
        };
        let is_variable = |word: &&str| is_name(word) && !word.starts_with(|c: char| c.is_ascii_digit() || c == '/');
        let (mut variables, mut number) = (Vec::new(), before.trim_end_matches(is_separator));
        while let Some(word) = number.rsplit(is_separator).next().filter(is_variable) {
            variables.push(word.to_owned());
            number = number[..number.len() - word.len()].trim_end_matches(is_separator);
        }
        variables.reverse();
        if variables.is_empty() {
            variables.push("Item".into());
        }
        let (kind, rest) = match split_at(rest, &["files", "dirs", "any"]) {
            Some(("", kind, rest)) if keyword == "matching" => (kind, rest),
            _ => ("any", rest),
        };
        let (slice, rest) = Slice::take(rest).unwrap_or((Slice::default(), rest));
        let inline = body.or_else(|| rest.strip_prefix('(')?.strip_suffix(')'));
        let lines = |text: &str| items(text.lines().map(str::trim).filter(|row| !row.is_empty()));
        let mut cost = 0;
        let items = match (keyword, inline) {
            (_, None) if rest.is_empty() => return Err(format!("nothing follows `{keyword}`")),
            (_, None) if rest.starts_with('(') => return Err("something follows the ) of the list: remove it".into()),
            ("in", _) => items(words(inline.unwrap_or(rest)))?,
            ("matching", _) => matching(inline.unwrap_or(rest), kind, directory, &mut cost)?,
            (_, Some(text)) => lines(text)?,
            (_, None) => {
                let text = rest
                    .strip_suffix('|')
                    .map_or_else(|| source::read(directory, rest), |it| source::run(directory, it));
                let text = text.map_err(|why| format!("{rest}: {why}"))?;
                cost = text.len();
                lines(&text)?
            }
        };
        let rows = slice.apply(items)?;
        Ok(Self { count: count(number)?, cost: cost + 16 * rows.len() * variables.len(), variables, rows })
    }

    /// A row's value for each variable. The last takes all that is left.
    pub fn fields<'a>(&self, row: &'a str) -> impl Iterator<Item = &'a str> {
        let (mut rest, has_units) = (row, row.contains('\x1f'));
        (1..=self.variables.len()).rev().map(move |left| {
            let end = if has_units { rest.find('\x1f') } else { rest.find(is_separator).filter(|_| left > 1) };
            let (field, after) = rest.split_at(end.unwrap_or(rest.len()));
            let after = after.trim_ascii_start();
            rest = after.strip_prefix([',', '\x1f']).unwrap_or(after).trim_ascii_start();
            field.trim_ascii()
        })
    }
}
