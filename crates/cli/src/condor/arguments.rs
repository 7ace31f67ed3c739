//! HTCondor's command lines, in which an option has one dash or two, and may be cut short.

use std::{collections::VecDeque, str::FromStr};

use jobcell_condor::classad::{Dialect, Expr};

use crate::{Error, Result};

pub struct Arguments(VecDeque<String>);

impl Iterator for Arguments {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        self.0.pop_front()
    }
}

impl Arguments {
    pub fn new(words: VecDeque<String>) -> Self {
        Self(words)
    }

    pub fn asks_for_help(&self) -> bool {
        self.0.front().is_some_and(|word| is(word, "h|elp"))
    }

    /// The value of an option.
    pub fn value(&mut self, option: &str) -> Result<String> {
        Ok(self.next().ok_or_else(|| format!("{option} needs a value: see -help"))?)
    }

    pub fn number<T: FromStr>(&mut self, option: &str) -> Result<T> {
        Ok(self.value(option)?.parse().map_err(|_| format!("{option} takes a number"))?)
    }

    /// The next word, unless it is an option.
    pub fn operand(&mut self) -> Option<String> {
        self.0.pop_front_if(|word| !word.starts_with('-'))
    }
}

/// Whether `word` is the option that is written `NEEDED|OPTIONAL`. What follows a colon in it is not looked at.
pub fn is(word: &str, option: &str) -> bool {
    let (needed, optional) = option.split_once('|').unwrap_or((option, ""));
    let name = word.split(':').next().unwrap_or_default().trim_start_matches('-');
    word.starts_with('-') && name.strip_prefix(needed).is_some_and(|rest| optional.starts_with(rest))
}

pub fn unknown(word: &str) -> Error {
    format!("`{word}` is not supported here: see -help").into()
}

pub fn expression(text: &str) -> Result<Expr> {
    Ok(Expr::parse(text, Dialect::Old).map_err(|why| format!("`{text}` is no expression: {why}"))?)
}
