//! A blocking client, which starts the agent if there is none and rides through its restarts.

mod exec;
mod start;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::Child,
    time::{Duration, Instant},
};

use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    header,
};
use hyper_util::rt::TokioIo;
use tokio::runtime::Runtime;

use crate::{
    Home,
    api::{
        Code, JobId, LOG_GAP, LOG_NEXT, LOG_START, LogCursor, Operation, Problem, ReadLog, Submission, Submitted,
        Target,
    },
};

/// How long a request is repeated while the agent says that it cannot serve.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often in a row the agent may die at once on getting a request.
const MOST_DEATHS: u32 = 100;

/// Speaks to the agent of one home.
pub struct Client {
    home: Home,
    /// The `jobcell` program.
    program: PathBuf,
    notify: fn(&str),
    runtime: Runtime,
    /// The agent that this client started last.
    child: Option<Child>,
    /// Whether an agent has been reached before.
    met: bool,
    /// Whether the last request was sent more than once.
    repeated: bool,
}

impl Drop for Client {
    /// An agent that outlives its client must not become a zombie of a program that goes on.
    fn drop(&mut self) {
        if let Some(mut agent) = self.child.take() {
            let _ = std::thread::Builder::new().spawn(move || agent.wait());
        }
    }
}

fn unreadable(error: impl std::fmt::Display) -> Problem {
    Code::Unavailable.because(format_args!("cannot read the agent's answer: {error}; is it of another version?"))
}

fn request<O: Operation>(target: &O::Target, operation: &O) -> Result<Request<Full<Bytes>>, Problem> {
    let invalid = |error: &dyn std::fmt::Display| Code::Invalid.because(error);
    let mut path = O::PATH.replace("{id}", &target.segment());
    let mut body = Vec::new();
    if O::has_body() {
        body = serde_json::to_vec(operation).map_err(|error| invalid(&error))?;
    } else {
        path = format!("{path}?{}", serde_urlencoded::to_string(operation).map_err(|error| invalid(&error))?);
    }
    if body.len() > O::MOST_BYTES {
        let most = jobcell::Size::from_bytes(O::MOST_BYTES as u64);
        return Err(Code::TooLarge.because(format_args!("the request is larger than {most}: split it")));
    }
    let request = Request::builder().method(O::METHOD).uri(path).header(header::HOST, "jobcell");
    request.header(header::CONTENT_TYPE, "application/json").body(body.into()).map_err(|error| invalid(&error))
}

impl Client {
    /// A client of the agent in `home`, which it starts with `program` if need be. `notify` gets lines for the user.
    pub fn new(home: Home, program: PathBuf, notify: fn(&str)) -> Result<Self, Problem> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
        let runtime = runtime.map_err(|error| Code::Unavailable.because(error))?;
        Ok(Self { home, program, notify, runtime, child: None, met: false, repeated: false })
    }

    /// Sends a request that names nothing in its path.
    pub fn get<O: Operation<Target = ()>>(&mut self, operation: &O) -> Result<O::Reply, Problem> {
        self.call(&(), operation)
    }

    /// Sends a request.
    pub fn call<O: Operation>(&mut self, target: &O::Target, operation: &O) -> Result<O::Reply, Problem> {
        serde_json::from_slice(self.relay(target, operation)?.body()).map_err(unreadable)
    }

    /// Sends a request, and gives the answer as it came.
    pub fn relay<O: Operation>(&mut self, target: &O::Target, operation: &O) -> Result<Response<Bytes>, Problem> {
        self.send(&request(target, operation)?, O::REPEATABLE, async |response| {
            let (head, body) = response.into_parts();
            Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
        })
    }

    /// Whether the last request had to be sent again, and so may have been done by an agent that then died.
    pub fn repeated(&self) -> bool {
        self.repeated
    }

    /// Submits once, however often the agent dies meanwhile.
    pub fn submit(&mut self, mut submission: Submission) -> Result<Submitted, Problem> {
        if submission.id.is_none() && submission.token.is_none() {
            let mut random = [0; 16];
            rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
                .map_err(|error| Code::Unavailable.because(error))?;
            submission.token = Some(format!("t{:x}", u128::from_ne_bytes(random)).parse()?);
        }
        self.get(&submission)
    }

    /// Copies a job's output to `sink`, each byte once. With `wait`, it goes on until the job has ended.
    ///
    /// The inner error is the sink's.
    pub fn copy_log(&mut self, id: &JobId, mut read: ReadLog, sink: &mut dyn Write) -> Result<io::Result<()>, Problem> {
        loop {
            let response = self.send(&request(id, &read)?, true, async |response| Ok(response))?;
            let cursor = |name| response.headers().get(name)?.to_str().ok()?.parse::<LogCursor>().ok();
            let (mut here, next) = (cursor(LOG_START).unwrap_or_default(), cursor(LOG_NEXT));
            if response.headers().contains_key(LOG_GAP) {
                (self.notify)("the log's size cap removed some output before it could be shown");
            }
            let mut body = response.into_body();
            read.from = loop {
                match self.runtime.block_on(body.frame()) {
                    Some(Ok(frame)) => {
                        let bytes = frame.into_data().unwrap_or_default();
                        here.offset += bytes.len() as u64;
                        if let Err(error) = sink.write_all(&bytes).and_then(|()| sink.flush()) {
                            return Ok(Err(error));
                        }
                    }
                    Some(Err(_)) => break Some(here),
                    None => break next.filter(|_| read.wait.is_some()),
                }
            };
            if read.from.is_none() {
                return Ok(Ok(()));
            }
        }
    }

    /// Sends a request on a connection of its own, and lets `read` have a response that is no refusal.
    fn send<T>(
        &mut self,
        request: &Request<Full<Bytes>>,
        repeatable: bool,
        read: impl AsyncFn(Response<Incoming>) -> hyper::Result<T>,
    ) -> Result<T, Problem> {
        let (mut refused_since, mut deaths) = (None, 0);
        self.repeated = false;
        loop {
            let (stream, began) = (self.connect()?, Instant::now());
            let answer = self.runtime.block_on(async {
                let stream = TokioIo::new(tokio::net::UnixStream::from_std(stream)?);
                let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
                tokio::spawn(connection.with_upgrades());
                let response = sender.send_request(request.clone()).await?;
                if response.status().as_u16() < 400 {
                    return Ok::<_, Box<dyn std::error::Error>>(Ok(read(response).await?));
                }
                Ok(Err(serde_json::from_slice(&response.collect().await?.to_bytes()).unwrap_or_else(unreadable)))
            });
            let pause = match answer {
                Ok(Err(Problem { code: Code::Unavailable, .. }))
                    if repeatable && refused_since.get_or_insert(began).elapsed() < PATIENCE =>
                {
                    100
                }
                Ok(answer) => return answer,
                Err(_) if repeatable && deaths < MOST_DEATHS => {
                    deaths = if began.elapsed() < Duration::from_millis(20) { deaths + 1 } else { 0 };
                    deaths
                }
                Err(error) => {
                    let fix = "see with `jobcell ps --all` whether it was done";
                    return Err(Code::Unavailable.because(format_args!("the agent did not answer ({error}): {fix}")));
                }
            };
            self.repeated = true;
            std::thread::sleep(Duration::from_millis(pause.into()));
        }
    }
}
