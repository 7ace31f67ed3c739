//! Servers on loopback.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

/// An HTTP server that leaves each answer to the test.
pub struct Web {
    /// `HOST:PORT`.
    pub host: String,
    requests: Arc<Mutex<Vec<String>>>,
    listener: TcpListener,
    thread: Option<thread::JoinHandle<()>>,
}

/// A request that waits for its answer.
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    /// How many came before it.
    pub number: usize,
    socket: TcpStream,
}

impl Request {
    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|it| it.0.eq_ignore_ascii_case(name))
            .map(|it| it.1)
    }

    /// Promises `length` bytes, and sends `body`. Each of `headers` ends in CRLF.
    pub fn send_part(&self, status: u16, headers: &str, length: usize, body: &[u8]) {
        let head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n");
        let body = if self.head.starts_with("HEAD") { &[] } else { body };
        let _ = (&self.socket).write_all(&[head.as_bytes(), body].concat());
    }

    /// Sends a whole answer.
    pub fn send(&self, status: u16, headers: &str, body: impl AsRef<[u8]>) {
        self.send_part(status, headers, body.as_ref().len(), body.as_ref());
    }

    /// Says no more until the client has gone.
    pub fn go_quiet(&self) {
        let _ = std::io::copy(&mut &self.socket, &mut std::io::sink());
    }
}

impl Web {
    /// Calls `answer` for each request, on a thread of its own.
    pub fn new(answer: impl Fn(&Request) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let (seen, incoming) = (requests.clone(), listener.try_clone().unwrap());
        let serve = move |socket: TcpStream| {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head = lines.collect::<Vec<_>>().join("\n");
            let mut seen = seen.lock().unwrap();
            let number = seen.len();
            seen.push(head.clone());
            drop(seen);
            answer(&Request { head, number, socket });
        };
        let thread = thread::spawn(move || {
            thread::scope(|scope| {
                incoming.incoming().map_while(Result::ok).for_each(|it| drop(scope.spawn(|| serve(it))))
            });
        });
        Self { host: listener.local_addr().unwrap().to_string(), requests, listener, thread: Some(thread) }
    }

    /// The URL of `path`.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.host)
    }

    /// The head of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Read);
        let _ = self.thread.take().filter(|_| !thread::panicking()).map(thread::JoinHandle::join);
    }
}

/// Another program that listens on loopback, until it is dropped.
pub struct Daemon {
    /// `HOST:PORT`.
    pub host: String,
    child: Child,
}

impl Daemon {
    /// Runs a script that ends in `exec`, with a free port in `PORT`.
    pub fn start(directory: &std::path::Path, script: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("sh");
        command.args(["-ec", script]).env("PORT", address.port().to_string()).current_dir(directory);
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut daemon = Self { host: address.to_string(), child };
        let deadline = Instant::now() + Duration::from_secs(60);
        while TcpStream::connect(address).is_err() {
            assert!(daemon.child.try_wait().unwrap().is_none() && Instant::now() < deadline, "no server: {script}");
            thread::sleep(Duration::from_millis(20));
        }
        daemon
    }

    /// Debian's `docker-registry`, with `settings` as further variables.
    pub fn registry(directory: &std::path::Path, settings: &str) -> Self {
        let config =
            "version: 0.1\\nstorage: {filesystem: {rootdirectory: $PWD/registry}}\\nhttp: {addr: '127.0.0.1:$PORT'}";
        Self::start(
            directory,
            &format!("printf \"{config}\" >$PORT.yml; exec env {settings} docker-registry serve $PORT.yml"),
        )
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
