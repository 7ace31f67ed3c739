//! HTCondor's two ways to write arguments, and to write an environment.

use std::collections::BTreeMap;

use crate::classad::Ad;

/// What is between the double quotes of the new syntax, where `""` stands for one. `None` for the old syntax.
pub(crate) fn unwrap(text: &str) -> Result<Option<String>, &'static str> {
    let Some(rest) = text.strip_prefix('"') else { return Ok(None) };
    let inner = rest.strip_suffix('"').filter(|inner| !inner.replace("\"\"", "").contains('"'));
    let fix = "a value that begins with \" must end with one: write \"\" for a quote inside it, and group words with '";
    inner.map(|inner| Some(inner.replace("\"\"", "\""))).ok_or(fix)
}

/// The words of the new syntax, in which `'` groups, and `''` inside a group stands for one.
pub fn split(text: &str) -> Result<Vec<String>, &'static str> {
    let (mut words, mut word, mut quoted) = (Vec::new(), None::<String>, false);
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\'' if !quoted || chars.next_if_eq(&'\'').is_none() => {
                quoted = !quoted;
                word.get_or_insert_default();
            }
            c if c.is_ascii_whitespace() && !quoted => words.extend(word.take()),
            c => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    if quoted { Err("a ' is not closed: write '' inside '...' for a single quote itself") } else { Ok(words) }
}

/// The reverse of [`split`], written as HTCondor does.
pub(crate) fn join(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut text = String::new();
    for (at, word) in words.into_iter().enumerate() {
        let (word, mut quoted) = (word.as_ref(), false);
        text += if at > 0 { " " } else { "" };
        text += if word.is_empty() { "''" } else { "" };
        for c in word.chars() {
            if quoted != (c.is_ascii_whitespace() || c == '\'') {
                quoted = !quoted;
                text.push('\'');
            }
            text.extend((c == '\'').then_some(c).into_iter().chain([c]));
        }
        text += if quoted { "'" } else { "" };
    }
    text
}

/// The words of the old syntax, as it stands in a submit file, with one space between them.
pub(crate) fn old_arguments(text: &str) -> Result<String, &'static str> {
    if text.replace("\\\"", "").contains('"') {
        return Err(
            "a \" inside arguments does not group words: write arguments = \"one 'two words'\", or \\\" for a quote",
        );
    }
    Ok(text.replace("\\\"", "\"").split_ascii_whitespace().collect::<Vec<_>>().join(" "))
}

pub(crate) fn variables<'a>(pairs: impl Iterator<Item = &'a str>) -> Result<BTreeMap<String, String>, &'static str> {
    let pair =
        |pair: &str| pair.split_once('=').filter(|(name, _)| !name.is_empty()).map(|(a, b)| (a.into(), b.into()));
    pairs
        .map(pair)
        .collect::<Option<_>>()
        .ok_or("each variable is written NAME=VALUE, and a value with spaces 'like this'")
}

/// A job's arguments, without its program.
pub fn arguments(ad: &Ad) -> Result<Vec<String>, &'static str> {
    let old = || Ok(ad.text("Args").unwrap_or_default().split_ascii_whitespace().map(Into::into).collect());
    ad.text("Arguments").map_or_else(old, |text| split(&text))
}

/// The variables that a job has asked for.
pub fn environment(ad: &Ad) -> Result<BTreeMap<String, String>, &'static str> {
    variables(split(&ad.text("Environment").unwrap_or_default())?.iter().map(String::as_str))
}

/// The items of a list of files, which commas separate.
pub fn files(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim_ascii).filter(|item| !item.is_empty())
}
