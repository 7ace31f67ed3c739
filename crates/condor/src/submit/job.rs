//! From the macros, as they stand for one job, to its ad.

use std::{cell::RefCell, collections::BTreeMap, path::Path};

use jobcell_core::{Signal, Size};

use super::{
    Place, Remark,
    commands::{self, HONOURED, Kind},
    functions::evaluate,
    macros::Macros,
};
use crate::{
    classad::{Ad, Dialect, Expr, Name, Value},
    universe, words,
};

/// Attributes, and the lines that set them.
pub type Origins = Vec<(String, Place)>;

/// A command that the file has.
struct Given {
    /// The name that the file uses.
    name: String,
    /// Its first name; empty for `+Attribute`.
    command: &'static str,
    attribute: String,
    kind: Kind,
    place: Place,
    /// Its last text, and what that came to. Most commands are the same for each job.
    last: RefCell<Option<(String, Expr)>>,
}

/// Makes the jobs of one `queue`.
pub struct Maker {
    given: Vec<Given>,
    defaults: Ad,
    place: Place,
}

fn expression(text: &str) -> Result<Expr, String> {
    Expr::parse(text, Dialect::Old)
        .map_err(|why| format!("`{text}` is no expression ({why}); a string needs \"quotes\""))
}

fn flag(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "yes" | "t" => Some(true),
        "no" | "f" => Some(false),
        _ => evaluate(text).truth(),
    }
}

fn unquoted(text: &str) -> &str {
    text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)
}

fn size(text: &str, unit: u64) -> Result<Expr, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let has_prefix = text.contains(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']);
    match (text.parse::<f64>(), text.parse::<Size>()) {
        (Ok(number), _) if is_plain => Ok((number.ceil() as i64).into()),
        (_, Ok(size)) if has_prefix => Ok((size.bytes().div_ceil(unit) as i64).into()),
        _ => {
            expression(text).map_err(|_| format!("`{text}` is neither a size, such as 512MB or 2GB, nor an expression"))
        }
    }
}

fn read(kind: Kind, text: &str) -> Result<Expr, String> {
    Ok(match kind {
        Kind::Text | Kind::Special => text.into(),
        Kind::Unquoted => unquoted(text).into(),
        Kind::Flag => flag(text).ok_or("write true or false")?.into(),
        Kind::Integer => evaluate(text).int().ok_or("write a whole number")?.into(),
        Kind::Expression => expression(text)?,
        Kind::Size(unit) => size(text, unit)?,
        Kind::Sizes(unit) => match text.split(',').map(|text| size(text.trim(), unit)).collect::<Result<Vec<_>, _>>() {
            Ok(sizes) => {
                let sizes: Vec<_> = sizes.iter().map(|size| size.show(Dialect::Old).to_string()).collect();
                expression(&format!("{{{}}}", sizes.join(",")))?
            }
            Err(why) => expression(&format!("{{{text}}}")).map_err(|_| why)?,
        },
        Kind::Files => words::files(unquoted(text)).collect::<Vec<_>>().join(",").into(),
        Kind::Signal => text.parse::<Signal>().map_err(|why| why.to_string())?.to_string().into(),
        Kind::Choice(choices) => {
            let first = |names: &'static str| names.split(' ').next().unwrap_or_default();
            let chosen =
                choices.iter().find(|names| names.split(' ').any(|name| name.eq_ignore_ascii_case(unquoted(text))));
            let all = || choices.iter().map(|names| first(names)).collect::<Vec<_>>().join(", ");
            first(chosen.ok_or_else(|| format!("write one of {}", all()))?).into()
        }
    })
}

/// The variables that `getenv` chooses: all, none, or those that fit some patterns and none that begins with `!`.
fn inherited(text: &str, macros: &Macros) -> Result<BTreeMap<String, String>, String> {
    let text = flag(text).map_or(text, |all| if all { "*" } else { "!*" });
    let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
    for word in text.split([',', ';', ' ', '\t']).filter(|word| !word.is_empty()) {
        let (list, pattern) = word.strip_prefix('!').map_or((&mut wanted, word), |pattern| (&mut unwanted, pattern));
        list.push(glob::Pattern::new(&pattern.to_ascii_lowercase()).map_err(|error| error.msg)?);
    }
    let fits = |list: &[glob::Pattern], name: &str| list.iter().any(|it| it.matches(&name.to_ascii_lowercase()));
    let is_chosen = |name: &str| (wanted.is_empty() || fits(&wanted, name)) && !fits(&unwanted, name);
    Ok(macros
        .submitter
        .environment
        .iter()
        .filter(|(name, _)| is_chosen(name))
        .map(|(a, b)| (a.clone(), b.clone()))
        .collect())
}

fn environment(variables: &BTreeMap<String, String>) -> Expr {
    words::join(variables.iter().map(|(name, value)| format!("{name}={value}"))).into()
}

fn joined(directory: impl AsRef<Path>, path: &str) -> String {
    directory.as_ref().join(path).to_string_lossy().into()
}

impl Given {
    /// What `make` gives for `text`, which must depend on nothing else that differs between jobs.
    fn cached(&self, text: &str, make: impl FnOnce() -> Result<Expr, String>) -> Result<Expr, String> {
        let mut last = self.last.borrow_mut();
        match &*last {
            Some((known, expr)) if known == text => Ok(expr.clone()),
            _ => Ok(last.insert((text.into(), make()?)).1.clone()),
        }
    }

    fn apply(&self, text: &str, ad: &mut Ad, macros: &Macros) -> Result<(), String> {
        let value = match self.command {
            "" if text.is_empty() => Value::Undefined.into(),
            _ if text.is_empty() => return Ok(()),
            "request" => {
                let others = ad.text("CustomRequests").unwrap_or_default();
                ad.set("CustomRequests", format!("{others}{},", &self.attribute["Request".len()..]));
                expression(text)?
            }
            _ if self.kind != Kind::Special => self.cached(text, || read(self.kind, text))?,
            "universe" => {
                let (number, wanted) = universe::named(text)?;
                wanted.into_iter().for_each(|attribute| ad.set(attribute, true));
                number.into()
            }
            "initialdir" => joined(&macros.submitter.directory, text).into(),
            "arguments" => match words::unwrap(text)? {
                Some(inner) => words::join(words::split(&inner)?).into(),
                None => {
                    ad.remove("Arguments");
                    ad.set("Args", words::old_arguments(text)?);
                    return Ok(());
                }
            },
            "shell" if ad.get("Cmd").is_some() => return Err("it takes the place of executable: give one".into()),
            "shell" => {
                ad.remove("Args");
                ad.set("Arguments", words::join(["-c", text]));
                ad.set("TransferExecutable", false);
                "/bin/sh".into()
            }
            "getenv" => self.cached(text, || Ok(environment(&inherited(text, macros)?)))?,
            "environment" => self.cached(&format!("{text}\0{}", ad.text("Environment").unwrap_or_default()), || {
                let mut variables = words::environment(ad)?;
                variables.extend(match words::unwrap(text)? {
                    Some(inner) => words::variables(words::split(&inner)?.iter().map(String::as_str))?,
                    None => words::variables(text.split([';', '\n']).map(str::trim_start).filter(|it| !it.is_empty()))?,
                });
                Ok(environment(&variables))
            })?,
            "log" | "dagman_log" => joined(ad.text("Iwd").unwrap_or_default(), text).into(),
            _ => text.into(),
        };
        ad.set(&self.attribute, value);
        Ok(())
    }
}

impl Maker {
    pub fn new(macros: &Macros, place: &Place) -> Result<Self, Remark> {
        commands::check(macros)?;
        let mut given = Vec::new();
        let mut add = |name: &str, command, attribute: String, kind| {
            let place = macros.get(name).map_or(place, |found| &found.place).clone();
            given.push(Given { name: name.into(), command, attribute, kind, place, last: None.into() });
        };
        for (names, attribute, kind) in HONOURED {
            if let Some(name) = names.split(' ').find(|name| macros.get(name).is_some()) {
                add(name, names.split(' ').next().unwrap_or_default(), attribute.to_string(), *kind);
            }
        }
        for found in macros.all() {
            match (found.after("my."), found.after("request_")) {
                (Some(name), _) if Name::is_plain(name) => add(&found.name, "", name.into(), Kind::Expression),
                (Some(name), _) => return Err(found.place.blame(format_args!("`{name}` is no name for an attribute"))),
                (_, Some(name))
                    if !HONOURED.iter().any(|(names, ..)| commands::is_among(names, &found.name))
                        && !["cpu", "gpu"].contains(&&*name.to_ascii_lowercase()) =>
                {
                    add(&found.name, "request", format!("Request{name}"), Kind::Expression);
                }
                _ => {}
            }
        }
        let defaults = r#"JobUniverse = 5; In = "/dev/null"; Out = "/dev/null"; Err = "/dev/null"; Arguments = "";
            Environment = ""; RequestCpus = 1; MinHosts = 1; MaxHosts = 1; JobPrio = 0; Requirements = true;
            RequestDisk = MAX({1024, (TransferInputSizeMB + 1) * 1.25}) * 1024; TransferInputSizeMB = 1"#;
        let mut defaults = Ad::parse(defaults).map_err(|why| place.blame(why))?;
        defaults.set("ClusterId", macros.submitter.cluster);
        defaults.set("JobSubmitFile", macros.file);
        defaults.set("Iwd", &*macros.submitter.directory.to_string_lossy());
        defaults.set("ShouldTransferFiles", "IF_NEEDED");
        Ok(Self { given, defaults, place: place.clone() })
    }

    pub fn origins(&self) -> Origins {
        self.given.iter().map(|given| (given.attribute.clone(), given.place.clone())).collect()
    }

    pub fn make(&self, macros: &Macros) -> Result<Ad, Remark> {
        let mut ad = self.defaults.clone();
        let apply = |given: &Given, ad: &mut Ad| {
            let text = macros.expand(&macros.raw(&given.name).unwrap_or_default());
            let applied = text.and_then(|text| given.apply(text.trim_ascii(), ad, macros));
            applied.map_err(|why| given.place.blame(format_args!("{}: {why}", given.name)))
        };
        self.given.iter().filter(|given| !given.command.is_empty()).try_for_each(|given| apply(given, &mut ad))?;
        finish(&mut ad, macros).map_err(|(attribute, why)| {
            self.given
                .iter()
                .find(|given| given.attribute == attribute)
                .map_or(&self.place, |given| &given.place)
                .blame(why)
        })?;
        self.given.iter().filter(|given| given.command.is_empty()).try_for_each(|given| apply(given, &mut ad))?;
        Ok(ad)
    }
}

/// What follows from several commands together. An error names the attribute at fault.
fn finish(ad: &mut Ad, macros: &Macros) -> Result<(), (&'static str, String)> {
    let has = |ad: &Ad, name| ad.get(name).is_some();
    let (universe, has_image) = (ad.int("JobUniverse"), has(ad, "DockerImage") || has(ad, "ContainerImage"));
    if !has_image && (has(ad, "WantDocker") || has(ad, "WantContainer")) {
        return Err(("JobUniverse", "this universe needs a docker_image or a container_image".into()));
    }
    match ad.text("Cmd") {
        Some(program) if program.starts_with('/') && has_image && !has(ad, "TransferExecutable") => {
            ad.set("TransferExecutable", false)
        }
        Some(program) if program.starts_with('/') || ad.denies("TransferExecutable") => {}
        Some(program) => ad.set("Cmd", joined(&macros.submitter.directory, &program)),
        None if has_image => ad.set("Cmd", ""),
        None => return Err(("Cmd", "there is no executable: name the program before this line".into())),
    }
    if !has(ad, "RequestMemory") {
        ad.set("RequestMemory", 128);
        if universe::is_local(universe) {
            ad.set("MemoryIsUnlimited", true);
        }
    }
    if universe == Some(universe::PARALLEL) {
        let nodes = ad.int("MaxHosts").filter(|nodes| {
            *nodes > 0
                && ["machine_count", "node_count", "machinecount", "nodecount"]
                    .iter()
                    .any(|it| macros.get(it).is_some())
        });
        ad.set(
            "MinHosts",
            nodes.ok_or(("JobUniverse", "the parallel universe needs a machine_count of at least 1".into()))?,
        );
    } else {
        ad.set("MaxHosts", 1);
    }
    if ad.value("ShouldTransferFiles").str() == Some("NO")
        && let Some(list) = ["TransferInput", "TransferOutput"].into_iter().find(|list| has(ad, list))
    {
        return Err((list, "files are listed for transfer, but should_transfer_files is NO: change one".into()));
    }
    if has(ad, "RetryRequestMemoryIncrease") && !has(ad, "RetryRequestMemoryMax") {
        return Err(("RetryRequestMemoryIncrease", "give retry_request_memory_max too".into()));
    }
    if ["JobMaxRetries", "JobSuccessExitCode", "RetryUntil"].into_iter().any(|name| has(ad, name)) {
        retries(ad).map_err(|why| ("RetryUntil", why))?;
    }
    Ok(())
}

/// Says with `OnExitRemove` when a job is not run again.
fn retries(ad: &mut Ad) -> Result<(), String> {
    let success = if ad.get("JobSuccessExitCode").is_some() { "JobSuccessExitCode" } else { "0" };
    let mut text = format!("NumJobCompletions > JobMaxRetries || ExitCode =?= {success}");
    for (expr, is_code) in [(ad.remove("RetryUntil"), true), (ad.remove("OnExitRemove"), false)] {
        let Some(expr) = expr else { continue };
        text += &match (expr.literal(), expr.show(Dialect::Old).to_string()) {
            (Some(Value::Int(code)), _) if is_code => format!(" || ExitCode =?= {code}"),
            (_, shown) if shown.contains(" ? ") => format!(" || ({shown})"),
            (_, shown) => format!(" || {shown}"),
        };
    }
    ad.set("OnExitRemove", expression(&text)?);
    for (name, default) in [("JobMaxRetries", Value::Int(2)), ("OnExitHold", false.into())] {
        ad.set(name, ad.get(name).cloned().unwrap_or(default.into()));
    }
    Ok(())
}
