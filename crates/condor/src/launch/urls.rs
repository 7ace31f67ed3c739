//! The URLs that a job moves itself, through HTCondor's file transfer plugins.

use std::{collections::BTreeSet, path::Path};

use jobcell_core::surroundings::Url;
use serde::{Deserialize, Serialize};

use super::{Fault, fault, transfer::pairs};
use crate::{classad::Ad, words};

/// The schemes that `curl` uploads to, where the job has no plugin.
const CURL: [&str; 3] = ["http", "https", "ftp"];

/// A file or a directory of the scratch, and its URL.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// The plugin's name in the scratch. Without one, `curl` serves.
    pub plugin: Option<String>,
    /// Where it comes from, or goes to.
    pub url: String,
    /// Its path in the scratch.
    pub name: String,
}

impl Remote {
    /// The same for a path in this directory.
    pub fn below(&self, name: &str) -> Self {
        let (path, query) = self.url.split_at(self.url.find('?').unwrap_or(self.url.len()));
        let url = if name == "." { self.url.clone() } else { format!("{}/{name}{query}", path.trim_end_matches('/')) };
        Self { url, name: Path::new(&self.name).join(name).to_string_lossy().into(), plugin: self.plugin.clone() }
    }
}

/// All that a job moves itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Remotes {
    /// Before its program starts.
    pub inputs: Vec<Remote>,
    /// After it has ended.
    pub outputs: Vec<Remote>,
    /// Whether a job that succeeds must have made each of those.
    pub are_required: bool,
    /// Gets all other new files.
    pub rest: Option<Remote>,
    /// Nothing is sent after any other exit code.
    pub only_with_code: Option<u8>,
}

/// A `file://` URL as its path, and anything else as it is.
pub(super) fn local(name: &str) -> &str {
    let is_file = name.get(..8).is_some_and(|start| start.eq_ignore_ascii_case("file:///"));
    if is_file { &name[7..] } else { name }
}

/// A job's `transfer_plugins`: each scheme in lower case, with the path of its plugin.
pub(super) struct Plugins(Vec<(String, String)>);

impl Plugins {
    pub(super) fn of(ad: &Ad) -> Result<Self, Fault> {
        let mut plugins = Vec::new();
        for (schemes, path) in pairs(ad, "TransferPlugins") {
            if path.is_empty() || Url::split(&path).is_some() {
                return Err(fault("TransferPlugins")("write scheme = path; other,schemes = path"));
            }
            plugins.extend(words::files(&schemes).map(|scheme| (scheme.to_ascii_lowercase(), path.clone())));
        }
        Ok(Self(plugins))
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// Each plugin once.
    pub(super) fn paths(&self) -> BTreeSet<&str> {
        self.0.iter().map(|(_, path)| &**path).collect()
    }

    fn remote(&self, url: &str, name: &str) -> Option<(Remote, String)> {
        let scheme = Url::split(url)?.scheme.to_ascii_lowercase();
        let path = self.0.iter().find(|(known, _)| *known == scheme).map(|(_, path)| path);
        let plugin = path.and_then(|path| path.rsplit('/').next()).map(Into::into);
        Some((Remote { plugin, url: url.into(), name: name.into() }, scheme))
    }

    /// `None` for an input that the steward fetches.
    pub(super) fn input(&self, url: &str, name: &str, machine: &Ad) -> Result<Option<Remote>, Fault> {
        let Some((remote, scheme)) = self.remote(url, name) else { return Ok(None) };
        let known = machine.text("HasFileTransferPluginMethods").unwrap_or_default();
        if remote.plugin.is_none() && !words::files(&known).any(|known| known == scheme) {
            return Err(fault("TransferInput")(format!(
                "nothing here fetches {scheme}:// URLs: name a plugin in transfer_plugins, or start the agent with \
                 JOBCELL_FETCHER_{}",
                scheme.to_ascii_uppercase()
            )));
        }
        Ok(remote.plugin.is_some().then_some(remote))
    }

    /// `None` if `to` is a path.
    pub(super) fn output(&self, attribute: &str, name: &str, to: &str) -> Result<Option<Remote>, Fault> {
        match self.remote(to, name) {
            Some((Remote { plugin: None, .. }, scheme)) if !CURL.contains(&&*scheme) => Err(fault(attribute)(format!(
                "nothing here sends to {scheme}:// URLs: name a plugin in transfer_plugins"
            ))),
            remote => Ok(remote.map(|(remote, _)| remote)),
        }
    }
}
