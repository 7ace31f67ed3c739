//! What `docker login` has stored.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use jobcell_core::surroundings::ImageName;
use serde::Deserialize;

use super::manifest;
use crate::{
    Context,
    error::{if_there, refuse, show},
};

/// The name under which Docker keeps the login for its default registry.
const DEFAULT_SERVER: &str = "https://index.docker.io/v1/";

pub(super) enum Login {
    Password(String, String),
    /// An OAuth refresh token.
    Token(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Logins {
    auths: BTreeMap<String, Stored>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

/// An entry of the file, or a helper's answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    identitytoken: String,
}

impl Stored {
    fn login(&self) -> io::Result<Option<Login>> {
        let login = if !self.identitytoken.is_empty() {
            Login::Token(self.identitytoken.clone())
        } else if self.username == "<token>" {
            Login::Token(self.password.clone())
        } else if !self.auth.is_empty() {
            let both = BASE64_STANDARD.decode(self.auth.trim()).ok().and_then(|both| String::from_utf8(both).ok());
            let Some((user, password)) = both.as_deref().and_then(|both| both.split_once(':')) else {
                return refuse("an \"auth\" is not USER:PASSWORD in base64: log in again");
            };
            Login::Password(user.to_owned(), password.trim_end_matches(['\r', '\n']).to_owned())
        } else if !self.username.is_empty() {
            Login::Password(self.username.clone(), self.password.clone())
        } else {
            return Ok(None);
        };
        Ok(Some(login))
    }
}

/// A key may be a host or a URL. The one that Docker writes today goes first.
fn entry<'a, T>(all: &'a BTreeMap<String, T>, registry: &str) -> Option<&'a T> {
    let is_for = |key: &str| {
        let host = key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or_default();
        host.eq_ignore_ascii_case(registry) || (host == "index.docker.io" && registry == ImageName::DEFAULT_REGISTRY)
    };
    all.get(server(registry)).or_else(|| all.iter().find(|(key, _)| is_for(key)).map(|(_, entry)| entry))
}

fn server(registry: &str) -> &str {
    if registry == ImageName::DEFAULT_REGISTRY { DEFAULT_SERVER } else { registry }
}

fn ask(helper: &str, registry: &str) -> io::Result<Option<Login>> {
    let program = format!("docker-credential-{helper}");
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().context(|| format!("cannot run {program}"))?;
    let _ = child.stdin.take().map(|mut input| input.write_all(server(registry).as_bytes()));
    // A helper that has no login for the server fails, and says so in plain words.
    let stored = child.stdout.take().and_then(|answer| manifest::read::<Stored>(answer, None).ok());
    child.wait()?;
    stored.map_or(Ok(None), |stored| stored.login())
}

pub(super) fn find(file: &Path, registry: &str) -> io::Result<Option<Login>> {
    let find = || {
        // Docker takes an empty file for none.
        let is_empty = |file: &File| file.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
        let Some(file) = if_there(File::open(file))?.filter(|file| !is_empty(file)) else { return Ok(None) };
        // The parser's own message could quote a password.
        let logins: Logins =
            manifest::read(file, None).or_else(|_| refuse("it is not Docker's JSON, or is larger than 4 MiB"))?;
        match (entry(&logins.cred_helpers, registry), entry(&logins.auths, registry).map(Stored::login).transpose()?) {
            (Some(helper), _) => ask(helper, registry),
            (None, Some(None)) if !logins.creds_store.is_empty() => ask(&logins.creds_store, registry),
            (None, login) => Ok(login.flatten()),
        }
    };
    find().context(|| format!("cannot use the logins in {}", show(file)))
}
