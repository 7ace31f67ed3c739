//! Strings, lists that are written as strings, and regular expressions.

use std::cmp::Ordering;

use regex_lite::{Regex, RegexBuilder};

use super::numbers::summarize;
use crate::{
    classad::{
        Dialect,
        Value::{self, *},
        compare_folded,
        eval::Frame,
    },
    version_order, words,
};

/// What `string` makes of a value.
fn text(value: &Value) -> Option<String> {
    match value {
        Error | Undefined => None,
        Str(text) => Some(text.to_string()),
        other => Some(other.show(Dialect::New).to_string()),
    }
}

/// The last argument of a function, which may be left out.
fn optional<'a>(rest: &'a [Value], default: &'a str) -> Option<&'a str> {
    match rest {
        [] => Some(default),
        [Str(text)] => Some(text),
        _ => None,
    }
}

fn items<'a>(frame: &Frame, list: &'a str, delimiters: &[Value]) -> Option<Vec<&'a str>> {
    let delimiters = optional(delimiters, ", \t")?;
    frame.spend(list.len() * (1 + delimiters.len() / 16) / 4)?;
    Some(list.split(|c| delimiters.contains(c)).map(str::trim_ascii).filter(|item| !item.is_empty()).collect())
}

fn regex(frame: &Frame, pattern: &str, options: &str, subject: usize) -> Option<Regex> {
    let has = |option| options.to_ascii_lowercase().contains(option);
    // A counted repetition is as large as its copies.
    let size = if pattern.contains('{') { pattern.len().max(1024) } else { pattern.len() };
    frame.spend(100 + size * (subject + 16) / 64)?;
    let mut builder = RegexBuilder::new(pattern);
    builder.case_insensitive(has('i')).multi_line(has('m')).dot_matches_new_line(has('s')).ignore_whitespace(has('x'));
    builder.size_limit(1024 + 128 * size).build().ok()
}

/// `regexps`, `replace` or `replaceall`.
fn substitute(frame: &Frame, name: &str, [pattern, subject, with, options]: [&str; 4]) -> Option<Value> {
    let all = name == "replaceall" || options.contains(['g', 'G']);
    let keep_rest = name != "regexps" || options.contains(['f', 'F']);
    let (regex, mut result, mut done) = (regex(frame, pattern, options, subject.len())?, String::new(), 0);
    for groups in regex.captures_iter(subject).take(if all { usize::MAX } else { 1 }) {
        let found = groups.get(0)?;
        result += if keep_rest { &subject[done..found.start()] } else { "" };
        frame.spend(1 + subject.len() / 64)?;
        for (at, piece) in with.split('\\').enumerate() {
            let before = result.len();
            match piece.as_bytes() {
                [digit @ b'0'..=b'9', ..] if at > 0 => {
                    result += groups.get(usize::from(digit - b'0')).map_or("", |group| group.as_str());
                    result += &piece[1..];
                }
                _ => result.extend([if at > 0 { "\\" } else { "" }, piece]),
            }
            frame.spend(1 + (result.len() - before) / 16)?;
        }
        done = found.end();
    }
    Some((result + if keep_rest { &subject[done..] } else { "" }).into())
}

fn join(frame: &Frame, between: &str, values: &[Value]) -> Option<Value> {
    frame.spend(between.len() * values.len() / 16)?;
    let texts: Vec<_> = values.iter().filter(|value| **value != Undefined).map(text).collect::<Option<_>>()?;
    Some(if texts.is_empty() && !values.is_empty() { Undefined } else { texts.join(between).into() })
}

pub fn call(frame: &Frame, name: &str, arguments: &[Value]) -> Option<Value> {
    let sign = |order: Ordering| Int(order as i64);
    let any_undefined = arguments.contains(&Undefined);
    Some(match (name, arguments) {
        ("strcat", _) => match arguments.iter().find(|value| matches!(value, Undefined | Error)) {
            Some(value) => value.clone(),
            None => join(frame, "", arguments)?,
        },
        ("join", [Undefined]) => Undefined,
        ("join", [Error, ..]) => return None,
        ("join", [List(values)]) => join(frame, "", values)?,
        ("join", [between, List(values)]) => join(frame, &text(between).unwrap_or_default(), values)?,
        ("join", [between, values @ ..]) => join(frame, &text(between).unwrap_or_default(), values)?,
        ("regexp" | "regexps" | "replace" | "replaceall", _) if arguments.contains(&Error) => return None,
        ("toupper" | "tolower", [_])
        | ("substr" | "regexp" | "regexpmember" | "stringlistsintersect", [_, _] | [_, _, _])
        | ("regexps" | "replace" | "replaceall", [_, _, _] | [_, _, _, _])
        | ("strcmp" | "stricmp" | "versioncmp", [_, _])
        | ("versiongt" | "versionge" | "versionlt" | "versionle" | "versioneq", [_, _])
            if any_undefined =>
        {
            Undefined
        }
        ("string", [value]) => text(value)?.into(),
        ("toupper", [value]) => text(value)?.to_ascii_uppercase().into(),
        ("tolower", [value]) => text(value)?.to_ascii_lowercase().into(),
        ("substr", [Str(text), Int(start)]) => crate::substring(text, *start, None).into(),
        ("substr", [Str(text), Int(start), Int(length)]) => crate::substring(text, *start, Some(*length)).into(),
        ("strcmp", [a, b]) => sign(text(a)?.cmp(&text(b)?)),
        ("stricmp", [a, b]) => sign(compare_folded(&text(a)?, &text(b)?)),
        ("versioncmp", [a, b]) => sign(version_order(&text(a)?, &text(b)?)),
        ("versiongt", [a, b]) => version_order(&text(a)?, &text(b)?).is_gt().into(),
        ("versionge", [a, b]) => version_order(&text(a)?, &text(b)?).is_ge().into(),
        ("versionlt", [a, b]) => version_order(&text(a)?, &text(b)?).is_lt().into(),
        ("versionle", [a, b]) => version_order(&text(a)?, &text(b)?).is_le().into(),
        ("versioneq", [a, b]) => version_order(&text(a)?, &text(b)?).is_eq().into(),
        ("version_in_range", [Str(it), Str(low), Str(high)]) => {
            (version_order(low, it).is_le() && version_order(it, high).is_le()).into()
        }
        ("split", [Str(list), rest @ ..]) => List(items(frame, list, rest)?.into_iter().map(Value::from).collect()),
        ("splitusername" | "splitslotname", [Str(whole)]) => {
            let alone = if name == "splitusername" { (&**whole, "") } else { ("", &**whole) };
            let (before, after) = whole.split_once('@').unwrap_or(alone);
            vec![before.into(), after.into()].into()
        }
        ("stringlistsize", [Str(list), rest @ ..]) => Int(items(frame, list, rest)?.len() as i64),
        ("stringlistsum" | "stringlistavg" | "stringlistmin" | "stringlistmax", [Str(list), rest @ ..]) => {
            let number = |item: &str| item.parse().map(Int).or_else(|_| item.parse().map(Real)).ok();
            summarize(&name[10..], &items(frame, list, rest)?.into_iter().map(number).collect::<Option<Vec<_>>>()?)?
        }
        ("stringlistmember" | "stringlistimember", [Undefined, Undefined]) => Undefined,
        ("stringlistmember" | "stringlistimember", [Str(_), Undefined] | [Undefined, Str(_)]) => Bool(false),
        ("stringlistmember", [Str(item), Str(list), rest @ ..]) => items(frame, list, rest)?.contains(&&**item).into(),
        ("stringlistimember", [Str(item), Str(list), rest @ ..]) => {
            items(frame, list, rest)?.iter().any(|it| it.eq_ignore_ascii_case(item)).into()
        }
        ("stringlistsintersect" | "stringlistsubsetmatch", [Str(a), Str(b), rest @ ..]) => {
            let others: std::collections::HashSet<_> = items(frame, b, rest)?.into_iter().collect();
            let mut found = items(frame, a, rest)?.into_iter().map(|item| others.contains(item));
            Bool(if name == "stringlistsintersect" { found.any(|it| it) } else { found.all(|it| it) })
        }
        ("stringlistisubsetmatch", [Str(a), Str(b), rest @ ..]) => {
            let folded = [a, b].map(|list| Value::from(list.to_ascii_lowercase()));
            call(frame, "stringlistsubsetmatch", &[&folded, rest].concat())?
        }
        ("stringlist_regexpmember", [Str(pattern), Str(list), rest @ ..]) => {
            let (delimiters, options) = rest.split_at(rest.len().min(1));
            let (items, regex) =
                (items(frame, list, delimiters)?, regex(frame, pattern, optional(options, "")?, list.len())?);
            if items.is_empty() { Undefined } else { items.iter().any(|item| regex.is_match(item)).into() }
        }
        ("mergeenvironment", _) => {
            let mut all = std::collections::BTreeMap::new();
            for text in arguments.iter().filter(|value| **value != Undefined) {
                all.extend(words::variables(words::split(text.str()?).ok()?.iter().map(String::as_str)).ok()?);
            }
            words::join(all.iter().map(|(name, value)| format!("{name}={value}"))).into()
        }
        ("regexp", [Str(pattern), Str(subject), rest @ ..]) => {
            regex(frame, pattern, optional(rest, "")?, subject.len())?.is_match(subject).into()
        }
        ("regexpmember", [Str(pattern), list @ List(values), rest @ ..]) => {
            let regex = regex(frame, pattern, optional(rest, "")?, list.weight() * 16)?;
            values
                .iter()
                .map(|value| Some(regex.is_match(value.str()?)))
                .find(|it| *it != Some(false))
                .unwrap_or(Some(false))?
                .into()
        }
        ("regexps" | "replace" | "replaceall", [Str(pattern), Str(subject), Str(with), rest @ ..]) => {
            substitute(frame, name, [pattern, subject, with, optional(rest, "")?])?
        }
        ("interval", [seconds]) => {
            let (days, clock) = crate::days_and_clock(seconds.int()?);
            let short =
                || clock[..clock.len() - 1].trim_start_matches(['0', ':']).to_owned() + &clock[clock.len() - 1..];
            if days > 0 { format!("{days}+{clock}") } else { short() }.into()
        }
        ("formattime", [] | [_] | [_, _]) => {
            let time = jiff::Timestamp::from_second(arguments.first().map_or(Some(crate::now()), Value::int)?).ok()?;
            let format = optional(arguments.get(1..).unwrap_or_default(), "%c")?;
            frame.spend(format.len() * 4)?;
            jiff::fmt::strtime::format(format, &time.to_zoned_datetime(jiff::tz::TimeZone::system())).ok()?.into()
        }
        _ => return None,
    })
}
