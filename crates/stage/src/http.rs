//! The HTTP client, for inputs and registries alike.

use std::{
    io::{self, ErrorKind, Read},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ureq::{
    Agent, Proxy,
    config::RedirectAuthHeaders,
    tls::{RootCerts, TlsConfig, TlsConfigBuilder},
};

use crate::{
    Settings,
    download::{BUSY, Body, Refusal},
    error::refuse,
};

pub(crate) type Response = ureq::http::Response<ureq::Body>;

/// Whether `HOST[:PORT]` is this machine.
pub(crate) fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// The settings of TLS that all clients begin with: ring's ciphers, and the system's certificates.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is far smaller than aws-lc")]
pub fn tls() -> TlsConfigBuilder {
    TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
}

/// A client for `host`, which takes its proxy from the environment.
pub(crate) fn agent(host: &str, settings: &Settings) -> Agent {
    let stall = Some(settings.stall);
    Agent::config_builder()
        .tls_config(tls().build())
        .proxy(Proxy::try_from_env().filter(|_| !is_loopback(host)))
        .user_agent(concat!("jobcell/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_resolve(stall)
        .timeout_connect(stall)
        .timeout_per_read(stall)
        .timeout_per_write(stall)
        .build()
        .into()
}

/// The `Authorization` for a password.
pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// The client's error, without the URL that some of them quote.
pub(crate) fn failure(error: ureq::Error) -> io::Error {
    use ureq::Error::*;
    match error {
        Io(error) if error.get_ref().is_some_and(|inner| inner.is::<ureq::Error>()) => failure(error.into()),
        Io(error) => error,
        Timeout(_) => ErrorKind::TimedOut.into(),
        ConnectionFailed => ErrorKind::ConnectionRefused.into(),
        BadUri(_) | Http(_) => io::Error::other("the URL is malformed"),
        Protocol(_) => io::Error::other("the server's answer is not valid HTTP"),
        RequireHttpsOnly(_) => io::Error::other("the server redirects from HTTPS to plain HTTP"),
        other => io::Error::other(other.to_string()),
    }
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// A header that is a list, and so may come in several lines.
pub(crate) fn list(response: &Response, name: &str) -> String {
    Vec::from_iter(response.headers().get_all(name).iter().flat_map(|line| line.to_str())).join(", ")
}

/// The error for an answer that is not the content.
fn refusal(response: &Response) -> io::Error {
    let kind = match response.status().as_u16() {
        408 | 429 | 500 | 502..=504 => BUSY,
        _ => ErrorKind::Other,
    };
    let until =
        |date| jiff::fmt::rfc2822::parse(date).ok()?.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok();
    let pause =
        header(response, "retry-after").and_then(|it| it.parse().ok().map(Duration::from_secs).or_else(|| until(it)));
    io::Error::new(kind, Refusal(format!("the server answered {}", response.status()), pause.unwrap_or_default()))
}

struct Reader(ureq::BodyReader<'static>);

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| failure(error.into()))
    }
}

/// The content of the answer to a request from `offset` on.
pub(crate) fn body(response: Response, offset: u64) -> io::Result<Body> {
    let range = header(&response, "content-range").unwrap_or_default();
    let resumed = match response.status().as_u16() {
        200 | 203 => false,
        206 if offset > 0 && range.starts_with(&format!("bytes {offset}-")) => true,
        206 => return refuse("the server sent another part than the one asked for"),
        _ => return Err(refusal(&response)),
    };
    let whole = || range.rsplit_once('/')?.1.parse().ok();
    let length = if resumed { whole() } else { response.body().content_length() };
    Ok(Body { reader: Box::new(Reader(response.into_body().into_reader())), resumed, length })
}
