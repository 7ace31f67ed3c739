//! `$ENV()`, `$INT()`, `$F()` and the other functions of macros.

use super::macros::{Macros, is_name};
use crate::{
    classad::{Ad, Dialect, Expr, Value},
    printf,
};

pub fn evaluate(text: &str) -> Value {
    Expr::parse(text, Dialect::Old).map_or(Value::Error, |expr| Ad::default().eval(&expr))
}

fn list(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).collect()
}

/// `None` if there is no such function.
pub fn call(macros: &Macros, function: &str, body: &str, depth: u32) -> Result<Option<String>, String> {
    let named = |name: &str| macros.value(name.trim(), depth).map(Option::unwrap_or_default);
    // An argument is a macro's name, or else stands for itself.
    let text = |argument: &str| {
        Ok::<_, String>(macros.value(argument.trim(), depth)?.unwrap_or_else(|| argument.trim().into()))
    };
    let integer = |argument: &str| {
        let text = text(argument)?;
        evaluate(&text).int().ok_or_else(|| format!("`{text}` is not a number"))
    };
    let (first, rest) = body.split_once(',').map_or((body, None), |(first, rest)| (first, Some(rest)));
    let formatted = |value: Value, default| {
        printf::format(rest.unwrap_or(default), &value).ok_or("the format does not suit the value: write one like %04d")
    };
    Ok(Some(match function {
        "ENV" => {
            let (name, default) = body.split_once(':').unwrap_or((body, "UNDEFINED"));
            macros.submitter.environment.get(name).map_or(default, String::as_str).into()
        }
        "INT" => formatted(integer(first)?.into(), "%d")?,
        "REAL" => formatted(evaluate(&text(first)?).real().ok_or("it is not a number")?.into(), "%.16G")?,
        "STRING" => {
            let text = text(first)?;
            formatted(Some(evaluate(&text)).filter(|value| value.str().is_some()).unwrap_or_else(|| text.into()), "%s")?
        }
        "EVAL" => evaluate(&text(body)?).to_text(),
        "SUBSTR" => match list(body)[..] {
            [name, start] => crate::substring(&named(name)?, integer(start)?, None),
            [name, start, length] => crate::substring(&named(name)?, integer(start)?, Some(integer(length)?)),
            _ => return Err("it takes a macro's name, a start and perhaps a length".into()),
        },
        "CHOICE" | "RANDOM_CHOICE" => {
            let items = if function == "CHOICE" { rest.unwrap_or_default() } else { body };
            let items = if is_name(items.trim()) { text(items)? } else { items.into() };
            let items = list(&items);
            let index = if function == "CHOICE" { integer(first)? } else { fastrand::usize(..items.len()) as i64 };
            let item = usize::try_from(index).ok().and_then(|index| items.get(index));
            item.ok_or_else(|| format!("there is no item {index}: they count from 0"))?.to_string()
        }
        "RANDOM_INTEGER" => {
            let numbers = list(body).into_iter().map(integer).collect::<Result<Vec<_>, _>>()?;
            let step = i128::from(numbers.get(2).copied().unwrap_or(1));
            let range = numbers.first().zip(numbers.get(1)).filter(|(least, most)| least <= most && step > 0);
            let (&least, &most) = range.ok_or("it takes the least, the most and perhaps a step")?;
            (i128::from(least) + step * fastrand::i128(0..=(i128::from(most) - i128::from(least)) / step)).to_string()
        }
        "DIRNAME" => path_parts(macros, "p", &named(body)?),
        "BASENAME" => {
            let name = path_parts(macros, "nx", &named(first)?);
            rest.and_then(|suffix| name.strip_suffix(suffix.trim())).unwrap_or(&name).into()
        }
        _ => match function.strip_prefix('F').map(str::to_ascii_lowercase) {
            Some(options) if options.chars().all(|option| "fpduwnxbqa".contains(option)) => {
                path_parts(macros, &options, &named(body)?)
            }
            _ => return Ok(None),
        },
    }))
}

/// `$F`, whose options choose parts of a path and quotes for it.
fn path_parts(macros: &Macros, options: &str, path: &str) -> String {
    let has = |option| options.contains(option);
    let path = ['"', '\''].iter().find_map(|quote| path.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(path);
    let path = if has('f') { macros.submitter.directory.join(path).display().to_string() } else { path.into() };
    let path = if has('u') { path.replace('\\', "/") } else { path };
    let (directory, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let (stem, extension) = file.split_at(file.rfind('.').unwrap_or(file.len()));
    let directory = match options.matches('d').count() {
        0 if has('p') => directory,
        0 => "",
        parts => &directory[directory.rmatch_indices('/').nth(parts).map_or(0, |(slash, _)| slash + 1)..],
    };
    let chosen = match (has('n'), has('x'), has('b')) {
        _ if !options.contains(['p', 'd', 'n', 'x']) => path.clone(),
        (false, false, true) => directory.strip_suffix('/').unwrap_or(directory).into(),
        (false, false, false) => directory.into(),
        (true, false, _) => format!("{directory}{stem}"),
        (false, true, true) if directory.is_empty() => extension.trim_start_matches('.').into(),
        (false, true, _) if directory.is_empty() => extension.into(),
        (_, true, _) => format!("{directory}{file}"),
    };
    let chosen = if has('w') { chosen.replace('/', "\\") } else { chosen };
    match (has('q'), has('a')) {
        (true, true) => format!("'{chosen}'"),
        (true, false) => format!("\"{chosen}\""),
        _ => chosen,
    }
}
