//! What a job is asked, and when, to learn whether it is well.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    InvalidSpec, JobSpec, Span, Text,
    lifecycle::back_off,
    spec::require,
    values::{InvalidValue, invalid, stored_as_text},
};

const SHORTEST: Duration = Duration::from_millis(10);

/// A check that is made again and again. A field `x` is the option `--health-x`. It has one of `cmd`, `http` and `tcp`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Health {
    /// A script for `/bin/sh`, which must exit 0 inside the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cmd: Option<Text>,
    /// In place of `cmd`, a program and its arguments.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<Text>,
    /// Where a GET must be answered with a status from 200 to 399.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<Endpoint>,
    /// Where a connection must be accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp: Option<Endpoint>,
    /// The pause between two checks; 10 seconds by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Span>,
    /// How long one check may take; 10 seconds by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// How many checks in a row must fail for the job to be unhealthy; 3 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// How long after its start the job may fail checks, unless it has passed one; 30 seconds by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_period: Option<Span>,
    /// How long after its start the job is not checked at all; none by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<Span>,
}

fn seconds_or(span: Option<Span>, seconds: u64) -> Duration {
    span.map_or(Duration::from_secs(seconds), |span| span.0)
}

impl Health {
    /// The program to run and its arguments, if the check is one.
    pub fn program(&self) -> Option<Vec<Text>> {
        let script = self.cmd.clone().map(|script| vec![Text::new("/bin/sh"), Text::new("-c"), script]);
        script.or_else(|| (!self.command.is_empty()).then(|| self.command.clone()))
    }

    /// How long one check may take.
    pub fn timeout(&self) -> Duration {
        seconds_or(self.timeout, 10)
    }

    pub(super) fn validate(&self) -> Result<(), InvalidSpec> {
        let kinds = [self.cmd.is_some(), !self.command.is_empty(), self.http.is_some(), self.tcp.is_some()];
        require(
            kinds.into_iter().filter(|is_given| *is_given).count() == 1,
            "a health check is of one kind: give one of --health-cmd, --health-http and --health-tcp",
        )?;
        require(self.tcp.as_ref().is_none_or(|tcp| tcp.path == "/"), "--health-tcp takes no path: give only the port")?;
        require(self.retries != Some(0), "--health-retries is the number of failures in a row: give at least 1")?;
        require(
            self.interval.iter().chain(&self.timeout).all(|span| span.0 >= SHORTEST),
            "--health-interval and --health-timeout are at least 10ms",
        )?;
        self.program().map_or(Ok(()), |program| JobSpec::new(program).validate())
    }
}

/// A port on a job's loopback interface, written `PORT[/PATH]` or `http://localhost:PORT[/PATH]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// A number, or the name of one of the job's ports.
    port: String,
    path: String,
}

impl Endpoint {
    /// The port's number, or else the variable that holds it.
    pub fn port(&self) -> Result<u16, String> {
        self.port.parse().map_err(|_| format!("PORT_{}", self.port.to_ascii_uppercase().replace('-', "_")))
    }

    /// It begins with a slash, and holds only visible ASCII.
    pub fn path(&self) -> &str {
        &self.path
    }
}

impl FromStr for Endpoint {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let usage =
            || invalid("a check goes to the job's own loopback, without TLS: write PORT[/PATH], as in 8080/health");
        let text = text.trim();
        let url = text.split_at_checked(7).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("http://"));
        let rest = url.map_or(text, |(_, rest)| rest);
        let (place, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let place = place.to_ascii_lowercase();
        let port = match ["localhost", "127.0.0.1", "[::1]", ""].iter().find_map(|host| place.strip_prefix(host)) {
            Some("") if url.is_some() => "80",
            Some(port) if port.starts_with(':') => &port[1..],
            _ if url.is_some() => return Err(usage()),
            _ => &place,
        };
        let is_name = port.starts_with(|c: char| c.is_ascii_alphabetic())
            && port.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !is_name && port.parse::<std::num::NonZeroU16>().is_err() {
            return Err(usage());
        }
        if !path.bytes().all(|byte| byte.is_ascii_graphic()) || path.len() > 2000 {
            return Err(invalid("a check's path is up to 2000 visible ASCII characters: write a space as %20"));
        }
        Ok(Self { port: port.into(), path: if path.is_empty() { "/" } else { path }.into() })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.port, if self.path == "/" { "" } else { &self.path })
    }
}

stored_as_text!(
    Endpoint,
    ["string", "integer"],
    "a port's number or name, and perhaps a path, such as \"8080/health\""
);

/// The results of one attempt's checks so far. Times are measured from any one instant.
#[derive(Debug, Clone, Copy)]
pub struct Vitals {
    started: Duration,
    due: Duration,
    has_passed: bool,
    failures: u32,
}

impl Vitals {
    /// Of an attempt that starts now.
    pub fn new(health: &Health, now: Duration) -> Self {
        let due = now.saturating_add(seconds_or(health.delay, 0).max(SHORTEST));
        Self { started: now, due, has_passed: false, failures: 0 }
    }

    /// When the next check is to begin.
    pub fn due(&self) -> Duration {
        self.due
    }

    /// Whether the last check that counts has passed.
    pub fn is_healthy(&self) -> Option<bool> {
        (self.has_passed || self.failures > 0).then_some(self.failures == 0)
    }

    /// Takes a result. If the job is now unhealthy, returns how many checks in a row have failed.
    ///
    /// While the job starts it is asked more often, so that members which wait for it need not wait an interval.
    pub fn record(&mut self, health: &Health, passed: bool, now: Duration) -> Option<u32> {
        self.has_passed |= passed;
        let is_starting = !self.has_passed && now - self.started < seconds_or(health.start_period, 30);
        let soon = if is_starting { back_off(self.started, now).max(SHORTEST) } else { Duration::MAX };
        self.due = now.saturating_add(seconds_or(health.interval, 10).min(soon));
        self.failures = if passed || is_starting { 0 } else { self.failures + 1 };
        Some(self.failures).filter(|failures| *failures >= health.retries.unwrap_or(3))
    }
}
