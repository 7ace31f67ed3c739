//! Who may ask. Every user of the machine can reach the port, and every site can make a browser send to it.
//!
//! The token comes in a header that only the page's own script adds. A cookie would go to every other port of this
//! host too, and would come with requests that other sites make.

use std::sync::{Arc, OnceLock};

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use jobcell_agent::api::Code;
use subtle::ConstantTimeEq;

const ON_EVERY_ANSWER: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Tokens {
    /// Acts as the user.
    pub user: String,
    /// Reads `/metrics`.
    pub metrics: Option<String>,
}

/// Whether a connection has shown a token. Each of its requests carries this.
#[derive(Clone, Default)]
pub struct Trust(Arc<OnceLock<()>>);

impl Trust {
    pub fn is_given(&self) -> bool {
        self.0.get().is_some()
    }
}

/// Whether the request names this machine, and not a name that a site has pointed at it. A tunnel may change the port.
fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

fn refusal(tokens: &Tokens, request: &Request) -> Option<Response> {
    let (path, headers) = (request.uri().path(), request.headers());
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let forbidden = |why| Some(Code::Forbidden.because(why).into_response());
    let Some(host) = text("host").filter(|host| is_loopback(host)) else {
        return forbidden("this server answers only as 127.0.0.1 or localhost");
    };
    // The files hold no secret, and a link from anywhere may lead to them.
    if super::routes::is_file(path) {
        return None;
    }
    if text("origin").is_some_and(|origin| origin.strip_prefix("http://") != Some(host))
        || text("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site))
    {
        return forbidden("other sites may not use this server");
    }
    let given = text("authorization").and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    let mut accepted = tokens.metrics.iter().filter(|_| path == "/metrics").chain([&tokens.user]);
    if accepted.any(|token| token.as_bytes().ct_eq(given.as_bytes()).into()) {
        request.extensions().get().inspect(|Trust(trust)| _ = trust.set(()));
        return None;
    }
    let problem = Code::Forbidden.because("the token is missing or wrong: `jobcell web` printed it when it started");
    Some((StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response())
}

pub async fn check(State(tokens): State<Arc<Tokens>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&tokens, &request) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    for (name, value) in ON_EVERY_ANSWER {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
