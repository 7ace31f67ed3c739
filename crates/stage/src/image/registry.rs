//! The pulling half of the OCI distribution protocol.

use std::{
    io::{self, Read},
    sync::{Arc, Mutex, PoisonError},
};

use indicatif::ProgressBar;
use jobcell_core::surroundings::{ImageName, Url};
use serde::Deserialize;
use ureq::{Agent, ResponseExt, http::Uri};

use super::{
    Origin, challenge,
    login::{self, Login},
    manifest::{self, Blob, Config, MANIFESTS},
};
use crate::{
    Context, Settings,
    download::{Body, Download},
    error::refuse,
    http::{self, Response},
    stream::Stream,
};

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

#[derive(Default, Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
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

    /// The `Authorization` that answers a challenge. The user's login is only for the registry's `own`.
    fn log_in(&self, refusal: &Response, own: bool) -> io::Result<String> {
        let registry = &self.name.registry;
        let logins = self.settings.logins.as_ref().filter(|_| own);
        let login = logins.map(|file| login::find(file, registry)).transpose()?.flatten();
        let parameters = challenge::bearer(&http::list(refusal, "www-authenticate")).unwrap_or_default();
        let realm = match (parameters.get("realm"), &login) {
            (Some(realm), _) => realm,
            (None, Some(Login::Password(user, password))) => return Ok(http::basic(user, password)),
            (None, _) if !own => return refuse("the registry redirects to another host, which wants a login"),
            (None, _) => return refuse(format!("the registry wants a login: run docker login {registry}")),
        };
        if self.has_tls() && Url::split(realm).is_none_or(|realm| !realm.scheme.eq_ignore_ascii_case("https")) {
            return refuse("the registry wants the login sent without TLS");
        }
        let usual = format!("repository:{}:pull", self.name.repository);
        let scopes = parameters.get("scope").filter(|scopes| !scopes.trim().is_empty()).unwrap_or(&usual);
        let service = parameters.get("service").map(|service| ("service", service.as_str()));
        let answer = if let Some(Login::Token(token)) = &login {
            let fields = [("scope", &**scopes), ("grant_type", "refresh_token"), ("client_id", "jobcell")];
            let request = self.agent.post(realm).config().https_only(self.has_tls()).build();
            request.send_form(fields.into_iter().chain(service).chain([("refresh_token", &**token)]))
        } else {
            let fields = scopes.split_whitespace().map(|scope| ("scope", scope)).chain(service);
            let mut request = self.agent.get(realm).query_pairs(fields);
            if let Some(Login::Password(user, password)) = &login {
                request = request.header("authorization", http::basic(user, password));
            }
            request.config().https_only(self.has_tls()).build().call()
        };
        let body = answer.map_err(http::failure).and_then(|answer| http::body(answer, 0));
        let body = body.context(|| format!("cannot log in to {registry}"))?;
        let Token { token, access_token } = manifest::read(body.reader, None).unwrap_or_default();
        match token.into_iter().chain(access_token).find(|token| !token.is_empty()) {
            Some(token) => Ok(format!("Bearer {token}")),
            None => refuse("the registry's login service sent no token"),
        }
    }

    fn has_tls(&self) -> bool {
        self.api.starts_with("https:")
    }

    /// Logs in when the registry asks for it, as it does again when a token has run out.
    fn get(&self, path: &str, offset: u64) -> io::Result<Body> {
        let request = |url: &str, authorization: Option<&str>| {
            let range = (offset > 0).then(|| ("range", format!("bytes={offset}-")));
            let headers = authorization.map(|it| ("authorization", it.to_owned())).into_iter().chain(range);
            let request = self.agent.get(url).header("accept", MANIFESTS.join(", "));
            let request = headers.fold(request, |request, (name, value)| request.header(name, value));
            // All else has a digest to be checked against, wherever it comes from.
            request.config().https_only(self.has_tls() && !path.contains(':')).build().call().map_err(http::failure)
        };
        let authorization = || self.authorization.lock().unwrap_or_else(PoisonError::into_inner);
        let (url, known) = (format!("{}{}/{path}", self.api, self.name.repository), authorization().clone());
        let mut answer = request(&url, known.as_deref())?;
        if answer.status() == 401 {
            // After a redirect, another host may be asking.
            let own = url.parse::<Uri>().is_ok_and(|asked| asked.host() == answer.get_uri().host());
            let fresh = self.log_in(&answer, own)?;
            answer = request(&answer.get_uri().to_string(), Some(&fresh))?;
            if own {
                *authorization() = Some(fresh);
            }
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
        let digest = layer.digest()?;
        Ok(Box::new(self.download(format!("blobs/{digest}"), progress)?.take(layer.size)))
    }
}
