//! Nomad's HTTP API, reached as its own command line would reach it.

use std::{
    cell::Cell,
    thread,
    time::{Duration, Instant},
};

use jobcell::{Span, Text};
use jobcell_agent::api::{Code, Problem};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::{
    Agent, Body,
    config::Config,
    http::{Method, Request, Response, Uri},
    unversioned::{
        resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver},
        transport::{DefaultConnector, NextTimeout},
    },
};

use super::variables::{tls, unusable, variable};
use crate::array::LONGEST_ANSWER;

const TIMEOUT: &str = "JOBCELL_NOMAD_TIMEOUT";
/// For how many timeouts a Nomad that has answered before is tried again.
const PATIENCE: u32 = 4;
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// What a server says while it, or the way to it, is coming back.
const PASSING: &str =
    "leader|EOF|connect|no servers|No path to|shutdown|Not ready|timeout|timed out|broken pipe|stream closed";

pub type Query<'a> = &'a [(&'a str, &'a str)];

pub struct Http {
    agent: Agent,
    /// As the user has given it.
    address: String,
    /// With the name that the certificate must have.
    base: String,
    query: Vec<(&'static str, String)>,
    headers: Vec<(&'static str, String)>,
    timeout: Duration,
    has_answered: Cell<bool>,
    pub notify: fn(&str),
}

/// An answer with what Nomad says about it.
pub struct Page<T> {
    pub body: T,
    /// What a blocking query waits to pass.
    pub index: u64,
    pub next: Option<String>,
}

/// Connects to one address, whatever the name in the URL.
#[derive(Debug)]
struct Pinned(Uri);

impl Resolver for Pinned {
    fn resolve(&self, _: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        DefaultResolver::default().resolve(&self.0, config, timeout)
    }
}

impl Http {
    pub fn from_env(notify: fn(&str)) -> Result<Self, Problem> {
        let given = variable("NOMAD_ADDR").unwrap_or("http://127.0.0.1:4646".into());
        let uri = given.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.ok_or_else(|| unusable("NOMAD_ADDR", "write it as in http://127.0.0.1:4646"))?;
        let (scheme, authority) = (uri.scheme_str().unwrap_or_default(), uri.authority().map_or("", |it| it.as_str()));
        let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
        let named = variable("NOMAD_TLS_SERVER_NAME").filter(|_| scheme == "https");
        let base = format!("{scheme}://{}{}", named.as_deref().unwrap_or(host), uri.path().trim_end_matches('/'));
        let timeout = variable(TIMEOUT).unwrap_or("30".into()).parse::<Span>();
        let timeout = timeout.map_err(|why| unusable(TIMEOUT, why))?.0.min(Duration::from_hours(1));
        // A redirect would take the token along.
        let config =
            Agent::config_builder().tls_config(tls()?).proxy(None).max_redirects(0).http_status_as_error(false);
        let login = variable("NOMAD_HTTP_AUTH").or(login.map(|it| percent_decode_str(it).decode_utf8_lossy().into()));
        let basic = login.as_deref().map(|login| login.split_once(':').unwrap_or((login, "")));
        let basic = basic.map(|(user, password)| jobcell_stage::http::basic(user, password));
        // Lists would have the jobs of all namespaces, and none of them could then be asked for.
        if variable("NOMAD_NAMESPACE").is_some_and(|it| it == "*") {
            return Err(unusable("NOMAD_NAMESPACE", "name one namespace, not *"));
        }
        let set = |pairs: [(_, Option<_>); 2]| pairs.into_iter().flat_map(|(name, it)| Some((name, it?))).collect();
        Ok(Self {
            address: format!("{scheme}://{host}"),
            agent: Agent::with_parts(config.build(), DefaultConnector::default(), Pinned(uri.clone())),
            base,
            query: set([("namespace", variable("NOMAD_NAMESPACE")), ("region", variable("NOMAD_REGION"))]),
            headers: set([("x-nomad-token", variable("NOMAD_TOKEN")), ("authorization", basic)]),
            timeout,
            has_answered: Cell::new(false),
            notify,
        })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, query: Query) -> Result<Page<T>, Problem> {
        self.wait(path, query, 0, Duration::ZERO)
    }

    /// A blocking query: it is answered when there is something newer than `index`, or after `wait`.
    pub fn wait<T: DeserializeOwned>(
        &self,
        path: &str,
        query: Query,
        index: u64,
        wait: Duration,
    ) -> Result<Page<T>, Problem> {
        // With 0, which is the index of a cluster that has never had an allocation, it would not wait.
        let (index, millis) = (index.max(1).to_string(), format!("{}ms", wait.as_millis()));
        let blocking = [("index", &*index), ("wait", &*millis)];
        let query = [query, if wait.as_millis() == 0 { &[] } else { &blocking }].concat();
        let Page { body, index, next } = self.send(Method::GET, path, &query, &Value::Null, wait)?;
        Ok(Page { body: serde_json::from_slice(&body).map_err(|error| self.odd(error))?, index, next })
    }

    fn odd(&self, why: impl std::fmt::Display) -> Problem {
        Code::Invalid.because(format_args!("is {} Nomad? Its answer is odd: {why}", self.address))
    }

    /// Gives `each` every page of a list, until it returns false.
    pub fn pages<T: DeserializeOwned>(
        &self,
        path: &str,
        query: Query,
        mut each: impl FnMut(Vec<T>) -> bool,
    ) -> Result<(), Problem> {
        let mut token = String::new();
        loop {
            let page = self.get(path, &[query, &[("per_page", "100"), ("next_token", &token)]].concat())?;
            match (each(page.body), page.next) {
                (true, Some(next)) if next == token => return Err(self.odd("a page leads to itself")),
                (true, Some(next)) => token = next,
                _ => return Ok(()),
            }
        }
    }

    /// The request must be safe to repeat.
    pub fn send(
        &self,
        method: Method,
        path: &str,
        query: Query,
        body: &Value,
        wait: Duration,
    ) -> Result<Page<Vec<u8>>, Problem> {
        let mut all = form_urlencoded::Serializer::new(String::new());
        let url = format!("{}/v1/{path}?{}", self.base, all.extend_pairs(&self.query).extend_pairs(query).finish());
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let mut failing_since = None;
        loop {
            let request = Request::builder().method(&method).uri(&url);
            let request = self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
            let request = request.body(&body[..]).map_err(|error| unusable("a NOMAD_ variable", error))?;
            // Nomad adds up to a sixteenth to a wait.
            let request = self.agent.configure_request(request).timeout_global(Some(self.timeout + wait + wait / 8));
            let answer = self.agent.run(request.build()).and_then(|response| self.read(response));
            let problem = match answer.unwrap_or_else(|error| Err(self.unreached(&error))) {
                Err(problem) if problem.code == Code::Unavailable && self.has_answered.get() => problem,
                answer => return answer,
            };
            if failing_since.is_none() {
                (self.notify)(&format!("{problem}; trying again for {}", Span(self.timeout * PATIENCE)));
            }
            if failing_since.get_or_insert_with(Instant::now).elapsed() >= self.timeout * PATIENCE {
                return Err(problem);
            }
            thread::sleep(RETRY_AFTER);
        }
    }

    fn unreached(&self, error: &ureq::Error) -> Problem {
        let (address, why) = (&self.address, error.to_string());
        let why = why.trim_start_matches("io: ");
        match error {
            ureq::Error::Timeout(_) => Code::Unavailable.because(format_args!(
                "Nomad at {address} has not answered in {}: see to its servers, or raise {TIMEOUT}",
                Span(self.timeout)
            )),
            ureq::Error::BodyExceedsLimit(_) => self.odd("it is larger than 256 MiB"),
            _ if why.to_lowercase().contains("certificate") => Code::Forbidden.because(format_args!(
                "no TLS with Nomad at {address} ({why}): check NOMAD_CACERT, NOMAD_CLIENT_CERT and NOMAD_TLS_SERVER_NAME"
            )),
            _ => Code::Unavailable.because(format_args!("cannot reach Nomad at {address} ({why}): check NOMAD_ADDR")),
        }
    }

    fn read(&self, mut response: Response<Body>) -> Result<Result<Page<Vec<u8>>, Problem>, ureq::Error> {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).map(String::from);
        let index = header("x-nomad-index").and_then(|index| index.parse().ok()).unwrap_or(0);
        let (next, status) = (header("x-nomad-nexttoken").filter(|next| !next.is_empty()), response.status());
        if response.body().content_length().is_some_and(|length| length > LONGEST_ANSWER) {
            return Err(ureq::Error::BodyExceedsLimit(LONGEST_ANSWER));
        }
        let body = response.body_mut().with_config().limit(LONGEST_ANSWER).read_to_vec()?;
        if status.is_success() {
            self.has_answered.set(true);
            return Ok(Ok(Page { body, index, next }));
        }
        let text =
            String::from_utf8_lossy(&body[..body.len().min(600)]).split_whitespace().collect::<Vec<_>>().join(" ");
        // What it quotes are users' names.
        let is_passing = |own: &str| PASSING.split('|').any(|words| own.contains(words));
        let forbidden = (Code::Forbidden, ": check NOMAD_TOKEN, and its policy for this NOMAD_NAMESPACE");
        let (code, fix) = match status.as_u16() {
            401 | 403 => forbidden,
            500 if text.ends_with("ACL token expired") || text.ends_with("ACL token is invalid") => forbidden,
            404 => (Code::NotFound, ""),
            429 | 502..=504 => (Code::Unavailable, ""),
            500 if text.split('"').step_by(2).any(is_passing) => (Code::Unavailable, ""),
            _ => (Code::Conflict, ""),
        };
        Ok(Err(code.because(format_args!("Nomad at {} answered {status} ({}){fix}", self.address, Text::new(text)))))
    }
}
