//! The pulling half of the OCI distribution protocol.

use std::{
    collections::HashMap,
    io::{self, Read},
    sync::{Arc, Mutex, PoisonError},
};

use indicatif::ProgressBar;
use jobcell_core::surroundings::{ImageName, Url};
use serde::Deserialize;
use ureq::Agent;

use super::{
    Origin,
    login::{self, Login},
    manifest::{self, Blob, Config},
};
use crate::{
    Context, Settings,
    download::{Body, Download},
    error::refuse,
    http::{self, Response, header},
    stream::Stream,
};

const ACCEPT: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

/// One repository of a registry.
#[derive(Clone)]
pub(super) struct Repository {
    agent: Agent,
    /// Up to and with `/v2/`.
    api: String,
    name: ImageName,
    settings: Settings,
    authorization: Arc<Mutex<Option<String>>>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

/// The `name="value"` pairs of a challenge.
fn parameters(mut text: &str) -> HashMap<String, &str> {
    let mut pairs = HashMap::new();
    while let Some((name, rest)) = text.split_once('=') {
        let end = rest.strip_prefix('"').map_or_else(|| rest.split_once(','), |quoted| quoted.split_once('"'));
        let (value, rest) = end.unwrap_or((rest, ""));
        pairs.insert(name.trim_matches([',', ' ']).to_ascii_lowercase(), value);
        text = rest;
    }
    pairs
}

impl Repository {
    pub(super) fn connect(name: &ImageName, settings: &Settings) -> Self {
        let host = if name.registry == ImageName::DEFAULT_REGISTRY { "registry-1.docker.io" } else { &name.registry };
        let agent = http::agent(host, settings);
        let mut api = format!("https://{host}/v2/");
        // As with Docker, a registry on this machine needs no TLS. One that has it answers plain HTTP with 400.
        if http::is_loopback(host) || settings.insecure_registries.contains(&name.registry) {
            let plain = format!("http://{host}/v2/");
            match agent.get(&plain).config().max_redirects(0).build().call().map_err(http::failure) {
                Ok(answer) if !matches!(answer.status().as_u16(), 300..=400) => api = plain,
                Err(error) if error.kind() == io::ErrorKind::TimedOut => api = plain,
                _ => {}
            }
        }
        Self { agent, api, name: name.clone(), settings: settings.clone(), authorization: Arc::default() }
    }

    /// The `Authorization` that answers a challenge.
    fn log_in(&self, challenge: &str) -> io::Result<String> {
        let registry = &self.name.registry;
        let login = self.settings.logins.as_ref().map(|file| login::find(file, registry)).transpose()?.flatten();
        let (scheme, rest) = challenge.split_once(' ').unwrap_or((challenge, ""));
        let parameters = parameters(rest);
        let realm = match (parameters.get("realm").filter(|_| scheme.eq_ignore_ascii_case("bearer")), &login) {
            (Some(realm), _) => *realm,
            (None, Some(Login::Password(user, password))) => return Ok(http::basic(user, password)),
            (None, _) => return refuse(format!("the registry wants a login: run docker login {registry}")),
        };
        if self.api.starts_with("https:") && Url::split(realm).is_none_or(|realm| realm.scheme != "https") {
            return refuse("the registry wants the login sent without TLS");
        }
        let scope = format!("repository:{}:pull", self.name.repository);
        let mut fields = vec![("scope", &*scope)];
        fields.extend(parameters.get("service").map(|service| ("service", *service)));
        let answer = match &login {
            Some(Login::Token(token)) => {
                fields.extend([("grant_type", "refresh_token"), ("client_id", "jobcell"), ("refresh_token", token)]);
                self.agent.post(realm).send_form(fields)
            }
            Some(Login::Password(user, password)) => {
                self.agent.get(realm).query_pairs(fields).header("authorization", http::basic(user, password)).call()
            }
            None => self.agent.get(realm).query_pairs(fields).call(),
        };
        let body = answer.map_err(http::failure).and_then(|answer| http::body(answer, 0));
        let body = body.context(|| format!("cannot log in to {registry}"))?;
        match manifest::read::<Token>(body.reader, None).ok().and_then(|it| it.token.or(it.access_token)) {
            Some(token) => Ok(format!("Bearer {token}")),
            None => refuse("the registry's login service sent no token"),
        }
    }

    fn request(&self, path: &str, offset: u64, authorization: Option<&str>) -> io::Result<Response> {
        let mut request =
            self.agent.get(format!("{}{}/{path}", self.api, self.name.repository)).header("accept", ACCEPT);
        if let Some(authorization) = authorization {
            request = request.header("authorization", authorization);
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        request.call().map_err(http::failure)
    }

    /// Logs in when the registry asks for it, as it does again when a token has run out.
    fn get(&self, path: &str, offset: u64) -> io::Result<Body> {
        let authorization = || self.authorization.lock().unwrap_or_else(PoisonError::into_inner);
        let known = authorization().clone();
        let mut answer = self.request(path, offset, known.as_deref())?;
        if answer.status() == 401 {
            let fresh = self.log_in(header(&answer, "www-authenticate").unwrap_or_default())?;
            answer = self.request(path, offset, Some(&fresh))?;
            *authorization() = Some(fresh);
        }
        match answer.status().as_u16() {
            401 | 403 => {
                refuse(format!("access is denied: check the name, or run docker login {}", self.name.registry))
            }
            404 => refuse("the registry does not have it: check the name and the tag"),
            _ => http::body(answer, offset),
        }
    }

    fn download(&self, path: String, progress: &ProgressBar) -> io::Result<Stream> {
        let this = self.clone();
        Ok(Box::new(Download::start(move |offset| this.get(&path, offset), &self.settings, progress)?))
    }

    pub(super) fn find(&self) -> io::Result<(Config, Vec<Blob>)> {
        let ImageName { tag, digest, .. } = &self.name;
        let reference = digest.as_ref().map_or_else(|| tag.clone(), ToString::to_string);
        let unseen = ProgressBar::hidden();
        let top = self.download(format!("manifests/{reference}"), &unseen)?;
        let top = manifest::read(top, digest.as_ref()).context(|| "its manifest")?;
        manifest::resolve(top, |kind, digest| self.download(format!("{kind}/{digest}"), &unseen))
    }
}

impl Origin for Repository {
    fn open(&self, layer: &Blob, progress: &ProgressBar) -> io::Result<Stream> {
        let Some(digest) = &layer.digest else { return refuse("its manifest lacks a digest") };
        Ok(Box::new(self.download(format!("blobs/{digest}"), progress)?.take(layer.size)))
    }
}
