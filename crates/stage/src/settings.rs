//! What the operator sets, for all jobs.

use std::{collections::BTreeMap, env, fmt::Display, io, path::PathBuf, str::FromStr, time::Duration};

use jobcell_core::{Size, Span};

use crate::error::refuse;

/// The bounds and helpers of downloads, each with its environment variable.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// How long a source may send nothing: `JOBCELL_STALL_TIMEOUT`.
    pub stall: Duration,
    /// Further tries after a failure that may pass: `JOBCELL_RETRIES`.
    pub retries: u32,
    /// The cap on cached inputs: `JOBCELL_CACHE_SIZE`.
    pub cache_size: Size,
    /// The size above which layers that no job uses are removed: `JOBCELL_IMAGES_SIZE`.
    pub images_size: Size,
    /// The most that one job's inputs, or one layer, may unpack to: `JOBCELL_UNPACK_SIZE`.
    pub unpack_size: Size,
    /// The most files in one job's inputs, or in one layer: `JOBCELL_UNPACK_ENTRIES`.
    pub unpack_entries: u64,
    /// By scheme in lower case, the shell command that prints a URL's content: `JOBCELL_FETCHER_SCHEME`.
    pub fetchers: BTreeMap<String, String>,
    /// Registries that speak plain HTTP: `JOBCELL_INSECURE_REGISTRIES`, with commas between them.
    pub insecure_registries: Vec<String>,
    /// Docker's login file: `config.json` in `DOCKER_CONFIG` or `~/.docker`.
    pub logins: Option<PathBuf>,
    /// Whether a fetcher gets this process's variables, and not only its `PATH`.
    pub shares_variables: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            stall: Duration::from_secs(20),
            retries: 3,
            cache_size: Size::gib(10),
            images_size: Size::gib(20),
            unpack_size: Size::gib(256),
            unpack_entries: 5_000_000,
            fetchers: BTreeMap::new(),
            insecure_registries: Vec::new(),
            logins: None,
            shares_variables: true,
        }
    }
}

fn variable<T: FromStr<Err: Display>>(name: &str, default: T) -> io::Result<T> {
    match env::var_os(name).filter(|value| !value.is_empty()) {
        None => Ok(default),
        Some(value) => value.to_string_lossy().trim().parse().or_else(|why| refuse(format!("{name} is wrong: {why}"))),
    }
}

impl Settings {
    /// The defaults, as this process's environment changes them.
    pub fn from_env() -> io::Result<Self> {
        let default = Self::default();
        let stall = variable("JOBCELL_STALL_TIMEOUT", Span(default.stall))?.0;
        if stall.is_zero() {
            return refuse("JOBCELL_STALL_TIMEOUT is zero: give the time that a source may stay silent");
        }
        let fetchers = env::vars_os().filter_map(|(name, command)| {
            Some((name.to_str()?.strip_prefix("JOBCELL_FETCHER_")?.to_ascii_lowercase(), command.into_string().ok()?))
        });
        let insecure = variable("JOBCELL_INSECURE_REGISTRIES", String::new())?;
        let docker = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")));
        Ok(Self {
            stall,
            retries: variable("JOBCELL_RETRIES", default.retries)?,
            cache_size: variable("JOBCELL_CACHE_SIZE", default.cache_size)?,
            images_size: variable("JOBCELL_IMAGES_SIZE", default.images_size)?,
            unpack_size: variable("JOBCELL_UNPACK_SIZE", default.unpack_size)?,
            unpack_entries: variable("JOBCELL_UNPACK_ENTRIES", default.unpack_entries)?,
            fetchers: fetchers.collect(),
            insecure_registries: insecure.split(',').map(|host| host.trim().to_ascii_lowercase()).collect(),
            logins: docker.map(|directory| directory.join("config.json")),
            shares_variables: true,
        })
    }

    /// Without the secrets of this process's own user, if the work is another's.
    pub fn on_behalf_of(self, rights: &crate::Rights) -> Self {
        if matches!(rights, crate::Rights::Own) { self } else { Self { logins: None, shares_variables: false, ..self } }
    }
}
