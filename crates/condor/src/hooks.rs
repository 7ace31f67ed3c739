//! The operator's programs around a job, set as in HTCondor: by `_CONDOR_KEYWORD_HOOK_...` in the agent's environment.

use std::{collections::BTreeMap, env, time::Duration};

use crate::{classad::Ad, words};

/// The settings that name a hook, after the keyword.
const KINDS: [&str; 4] =
    ["_HOOK_PREPARE_JOB_BEFORE_TRANSFER", "_HOOK_PREPARE_JOB", "_HOOK_UPDATE_JOB_INFO", "_HOOK_JOB_EXIT"];
/// The settings that choose a keyword: for all jobs, and for those that name none.
const CHOICES: [&str; 2] = ["STARTER_JOB_HOOK_KEYWORD", "STARTER_DEFAULT_JOB_HOOK_KEYWORD"];

/// By their names in upper case, without `_CONDOR_`.
fn settings() -> BTreeMap<String, String> {
    let variables = env::vars_os().filter_map(|(name, value)| {
        Some((name.to_str()?.to_ascii_uppercase().strip_prefix("_CONDOR_")?.into(), value.into_string().ok()?))
    });
    variables.filter(|(_, value): &(String, String)| !value.is_empty()).collect()
}

/// The hooks of one keyword, each a program with its arguments.
#[derive(Debug, Clone)]
pub struct Hooks {
    /// Before the inputs come.
    pub before_transfer: Option<Vec<String>>,
    /// Before the program starts.
    pub prepare: Option<Vec<String>>,
    /// While it runs.
    pub update: Option<Vec<String>>,
    /// Before the outputs go back.
    pub exit: Option<Vec<String>>,
    /// The time to the first update, and between the others.
    pub intervals: [Duration; 2],
    /// How long `exit` may take.
    pub exit_timeout: Duration,
}

impl Hooks {
    /// Reads them from this process's environment.
    pub fn of(keyword: &str) -> Result<Self, String> {
        let settings = settings();
        let seconds = |name: &str, default| {
            let given = settings.get(name).map(|text| text.parse::<u32>().ok().filter(|seconds| *seconds > 0));
            let seconds = given.unwrap_or(Some(default)).ok_or(format!("_CONDOR_{name} is no number of seconds"))?;
            Ok::<_, String>(Duration::from_secs(seconds.into()))
        };
        let [before_transfer, mut prepare, update, exit] =
            KINDS.map(|kind| settings.get(&format!("{keyword}{kind}")).map(|program| vec![program.clone()]));
        if let Some((command, text)) = prepare.as_mut().zip(settings.get(&format!("{keyword}_HOOK_PREPARE_JOB_ARGS"))) {
            command.extend(words::split(text)?);
        }
        let intervals = [seconds("STARTER_INITIAL_UPDATE_INTERVAL", 8)?, seconds("STARTER_UPDATE_INTERVAL", 300)?];
        let exit_timeout = seconds(&format!("{keyword}_HOOK_JOB_EXIT_TIMEOUT"), 30)?;
        Ok(Self { before_transfer, prepare, update, exit, intervals, exit_timeout })
    }
}

/// Says in the machine's ad which hooks there are.
pub(crate) fn advertise(machine: &mut Ad) {
    let settings = settings();
    let keywords = settings.keys().filter_map(|name| KINDS.iter().find_map(|kind| name.strip_suffix(kind)));
    let mut keywords: Vec<_> = keywords.collect();
    keywords.dedup();
    machine.set("HookKeywords", keywords.join(","));
    for (name, keyword) in CHOICES.iter().filter_map(|name| Some((name, settings.get(*name)?))) {
        machine.set(name, &**keyword);
    }
}

/// The keyword of a job's hooks, in upper case.
pub(crate) fn keyword(ad: &Ad, machine: &Ad) -> Result<Option<String>, String> {
    let chosen = machine.given(CHOICES[0]).or_else(|| ad.given("HookKeyword")).or_else(|| machine.given(CHOICES[1]));
    let Some(keyword) = chosen.map(|keyword| keyword.to_ascii_uppercase()) else { return Ok(None) };
    if words::files(&machine.text("HookKeywords").unwrap_or_default()).any(|known| known == keyword) {
        return Ok(Some(keyword));
    }
    Err(format!("the agent has no hook for {keyword}: start it with _CONDOR_{keyword}_HOOK_PREPARE_JOB or its like"))
}
