//! Inputs. The formats and the cache have their own tests in the stage crate.

use jobcell_core::Outcome;
use jobcell_tests::{Signal, Terminal, Test, tests, wait_for_file, wait_until, wait_until_clean};

use crate::{
    HOME, job, nothing_remains, run,
    server::{Daemon, Web},
};

pub const TESTS: &[Test] = tests![
    a_source_archive_is_fetched_once_and_built,
    https_trusts_the_certificates_of_the_system,
    a_job_that_is_being_prepared_is_canceled_at_once,
    a_cancel_ends_a_fetch_command_with_all_its_processes,
    a_stalled_download_fails_the_job_and_tells_no_secret,
    an_input_is_read_with_the_rights_of_the_job,
    a_terminal_shows_progress,
];

const OLD: &str = "Last-Modified: Mon, 01 Jan 2001 00:00:00 GMT\r\n";

/// Sends the start of a file, and then nothing.
pub fn stalling() -> Web {
    Web::new(|request| {
        request.send_part(200, OLD, 1 << 20, &[b'x'; 1024]);
        request.go_quiet();
    })
}

fn a_source_archive_is_fetched_once_and_built() {
    let sum = run("mkdir src; echo 'echo built >app' >src/build; tar -czf src.tgz src; sha256sum src.tgz | cut -c-64");
    let web = Web::new(|request| request.send(200, "", std::fs::read("src.tgz").unwrap()));
    for _ in 0..2 {
        let url = web.url("src.tgz");
        job(format!("--fetch {url}#sha256={sum} --workdir src --output src/app:bin/ sh build")).run().exited(0);
        assert_eq!((&*run("cat bin/app; rm bin/app"), web.requests().len()), ("built", 1));
    }
    nothing_remains();
}

fn https_trusts_the_certificates_of_the_system() {
    run("echo hello >f; openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
    let server = Daemon::start(".".as_ref(), "exec openssl s_server -WWW -key key -cert cert -accept 127.0.0.1:$PORT");
    let fetch = || job(format!("--fetch https://{}/f cat f", server.host));
    fetch().run().refused("certificate");
    assert_eq!(fetch().after("export SSL_CERT_FILE=$HOME/cert").run().output(), "hello");
}

fn a_job_that_is_being_prepared_is_canceled_at_once() {
    let patient = "export JOBCELL_STALL_TIMEOUT=1h";
    for (option, signal, status) in [("--fetch http://", Signal::TERM, 143), ("--image ", Signal::INT, 130)] {
        let web = stalling();
        let running = job(format!("--grace 1h {option}{}/f touch ~/ran", web.host)).after(patient).start();
        wait_until("a request", || !web.requests().is_empty());
        let report = running.end_with(signal).says("before").outcome(Outcome::Canceled, status);
        assert_eq!((report.exit_code, report.signal), (None, None));
    }
    run("test ! -e ran");
    nothing_remains();
}

fn a_cancel_ends_a_fetch_command_with_all_its_processes() {
    let fetcher =
        "export JOBCELL_STALL_TIMEOUT=1h JOBCELL_FETCHER_HDFS='setsid sleep 999 & touch ~/began; sleep 999 #'";
    let running = job("--fetch hdfs://name/f true").after(fetcher).start();
    wait_for_file("began");
    running.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
    wait_until_clean();
}

fn a_stalled_download_fails_the_job_and_tells_no_secret() {
    let web = stalling();
    let fetch = job(format!("--fetch 'http://me:secret@{}/f?secret' true", web.host));
    let ended = fetch.after("export JOBCELL_STALL_TIMEOUT=0.5 JOBCELL_RETRIES=0").run();
    ended.says("nothing came for 0.5s").outcome(Outcome::FailedToStart, 125);
    assert!(!ended.stderr.contains("secret"));
    assert_eq!(run("grep -rl secret .; find home/cache -type f"), "");
}

fn an_input_is_read_with_the_rights_of_the_job() {
    run("echo secret >secret; chmod 640 secret");
    job("--user nobody --fetch secret cat secret").run().refused("Permission denied");
    assert_eq!(job("--user nobody:root --fetch secret cat secret").run().output(), "secret");
    nothing_remains();
}

fn a_terminal_shows_progress() {
    let (web, mut terminal) = (stalling(), Terminal::open());
    terminal.press(&format!("{HOME}; jobcell run --fetch {} true\n", web.url("f"))).expect("1.00 KiB of 1.00 MiB");
    terminal.press("\x03").expect_status(130);
    nothing_remains();
}
