//! `if`, `elif`, `else` and `endif`.

use std::cmp::Ordering;

use super::{Place, Remark, macros::Macros};

struct Level {
    place: Place,
    /// Whether this branch is the one that counts.
    chosen: bool,
    /// Whether no later branch can be.
    settled: bool,
    has_else: bool,
}

/// The `if`s that are open in one file.
#[derive(Default)]
pub struct Conditions(Vec<Level>);

impl Conditions {
    pub fn are_met(&self) -> bool {
        self.0.last().is_none_or(|level| level.chosen)
    }

    pub fn obey(&mut self, word: &str, test: &str, place: &Place, macros: &Macros) -> Result<(), String> {
        if word == "if" {
            self.0.push(Level { place: place.clone(), chosen: false, settled: !self.are_met(), has_else: false });
        }
        let level = self.0.last_mut().ok_or_else(|| format!("this {word} has no if"))?;
        match word {
            "else" | "endif" if !test.is_empty() && !test.starts_with('#') => {
                return Err(format!("{word} stands alone on its line: for a further condition write elif"));
            }
            "endif" => drop(self.0.pop()),
            _ if level.has_else => return Err(format!("this {word} comes after an else")),
            _ => {
                level.has_else = word == "else";
                level.chosen = !level.settled && (level.has_else || holds(&macros.expand(test)?, macros)?);
                level.settled |= level.chosen;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Remark> {
        self.0.pop().map_or(Ok(()), |level| Err(level.place.blame("this if has no endif")))
    }
}

fn holds(text: &str, macros: &Macros) -> Result<bool, String> {
    let lower = text.trim().to_ascii_lowercase();
    let test = lower.trim_start_matches(['!', ' ', '\t']);
    let negated = lower[..lower.len() - test.len()].matches('!').count() % 2 == 1;
    let holds = match (test, test.strip_prefix("defined"), test.strip_prefix("version")) {
        ("true" | "yes", ..) => Some(true),
        ("false" | "no" | "" | "defined", ..) => Some(false),
        (_, Some(name), _) if name.starts_with(char::is_whitespace) => {
            let name = name.trim();
            let is_name = crate::classad::Name::is_plain(&name.replace('.', "_"));
            Some(!is_name || macros.raw(name).is_some_and(|value| !value.is_empty()))
        }
        (_, _, Some(comparison)) => version_is(comparison.trim()),
        _ => test.parse::<f64>().ok().map(|number| number != 0.0),
    };
    let fix = "write true, false, a number, `defined NAME` or `version >= X.Y`, or set a macro with $INT() first";
    holds.map(|holds| holds != negated).ok_or_else(|| format!("`{text}` is no condition: {fix}"))
}

/// Compares as many parts of the version as are given.
fn version_is(comparison: &str) -> Option<bool> {
    let numbers = |text: &str| text.trim().split('.').map(|part| part.parse::<u32>().ok()).collect::<Option<Vec<_>>>();
    let version = comparison.trim_start_matches(['<', '>', '=', '!']);
    let holds = match &comparison[..comparison.len() - version.len()] {
        "==" | "=" => Ordering::is_eq,
        "!=" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return None,
    };
    let wanted = numbers(version)?;
    Some(holds(numbers(crate::VERSION)?.get(..wanted.len())?.cmp(&wanted)))
}
