//! `jobcell web`: the dashboard's files and the part of the agent's API that it needs, on loopback.

mod guard;
mod routes;

use std::{
    collections::VecDeque,
    env, fs,
    io::{self, Write},
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use jobcell::Text;
use jobcell_agent::{
    Client,
    api::{Code, GetStatus, Problem},
};
use signal_hook::{consts::*, iterator::Signals};
use tempfile::NamedTempFile;
use tokio::task::JoinHandle;

use crate::{Result, args::Web};
use guard::{Tokens, Trust};

/// A connection that sends no request for this long is closed.
const IDLE: Duration = Duration::from_secs(10);
/// The connections that have shown no token. One more closes the oldest, so that no user can use up our descriptors.
const MOST_STRANGERS: usize = 128;
const SHORTEST_TOKEN: usize = 16;

fn cannot(what: impl std::fmt::Display) -> impl FnOnce(io::Error) -> Problem {
    move |error| Code::Unavailable.because(format_args!("cannot {what}: {error}"))
}

fn metrics_token(path: &Path) -> Result<String, Problem> {
    let text = fs::read_to_string(path).map_err(cannot(format_args!("read {}", path.display())))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Code::Invalid.because(format_args!(
            "{} is not one word of at least {SHORTEST_TOKEN} characters: fill it with `openssl rand -hex 16`",
            path.display()
        )));
    }
    Ok(token.into())
}

/// A file that only its user can read, and that sends a browser on to the dashboard. A link with the token in it would
/// show in the command line of the browser that a click starts.
fn opener(url: &str, token: &str) -> io::Result<NamedTempFile> {
    let private = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).unwrap_or_else(env::temp_dir);
    let create = |dir| tempfile::Builder::new().prefix("jobcell-web-").suffix(".html").tempfile_in(dir);
    let mut file = create(private).or_else(|_| create(env::temp_dir()))?;
    writeln!(file, r#"<!doctype html><meta http-equiv="refresh" content="0;url={url}#token={token}">"#)?;
    Ok(file)
}

async fn serve(listener: tokio::net::TcpListener, router: Router) {
    let mut strangers = VecDeque::<(Trust, JoinHandle<_>)>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, until idle connections have been closed.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        strangers.retain(|(trust, connection)| !trust.is_given() && !connection.is_finished());
        if strangers.len() == MOST_STRANGERS {
            strangers.pop_front().inspect(|(_, oldest)| oldest.abort());
        }
        let _ = stream.set_nodelay(true);
        let (mut http, trust) = (http1::Builder::new(), Trust::default());
        http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 << 10);
        let (service, given) = (TowerToHyperService::new(router.clone()), trust.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(given.clone());
            service.call(request)
        });
        strangers.push_back((trust, tokio::spawn(http.serve_connection(TokioIo::new(stream), service))));
        // Those that have sent a request are read before more can push them out.
        tokio::task::yield_now().await;
    }
}

pub fn run(mut client: Client, options: &Web) -> Result<u8> {
    let mut random = [0; 16];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty()).map_err(io::Error::from)?;
    let token = format!("{:032x}", u128::from_ne_bytes(random));
    let metrics = options.metrics_token_file.as_deref().map(metrics_token).transpose()?;
    let port = options.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
        Code::Conflict.because(format_args!("cannot listen on port {port}: {error}; choose another, or give no --port"))
    })?;
    client.get(&GetStatus {})?;
    // So that an agent that it has started is reaped.
    drop(client);

    let url = format!("http://{}/", listener.local_addr()?);
    let mut signals =
        Signals::new([SIGINT, SIGTERM, SIGHUP].into_iter().filter(|it| !jobcell_sys::signals::is_ignored(*it)))?;
    let file = opener(&url, &token).map_err(cannot("make the file that opens the dashboard"))?;
    let path = Text::new(file.path());
    let greeting = match options.json {
        true => serde_json::json!({ "url": url, "token": token, "file": path }).to_string(),
        false => {
            format!("Open file://{path}\nor go to {url} and paste this token: {token}\nCtrl-C ends the dashboard.")
        }
    };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let router = routes::router(Tokens { user: token, metrics });
    thread::spawn(move || runtime.block_on(serve(listener, router)));
    writeln!(io::stdout(), "{greeting}")?;
    signals.forever().next();
    Ok(0)
}
