//! Health checks and restarts of one job.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use jobcell_core::{OomLimit, Outcome};
use jobcell_tests::{Process, Signal, Terminal, Test, read, tests, wait_for_file, wait_until};

use crate::job;

pub const TESTS: &[Test] = tests![
    a_job_that_stops_passing_is_unhealthy,
    a_check_that_hangs_fails,
    http_and_tcp_are_checked,
    a_job_is_restarted_until_it_succeeds_or_the_limit,
    an_unhealthy_job_is_restarted,
    limits_hold_for_all_attempts_together,
    a_job_that_waits_for_its_restart_can_be_canceled,
    ctrl_c_is_not_answered_with_a_restart,
    mistakes_are_refused,
];

const EAGER: &str = "--health-interval 20ms --health-start-period 0";

fn a_job_that_stops_passing_is_unhealthy() {
    let check = "--health-cmd 'test -e /dev/shm/well && echo >>passed' --health-interval 20ms --health-retries 2";
    let script = "trap 'exit 0' TERM; sleep 0.2; : >/dev/shm/well; until [ -e passed ]; do sleep 0.05; done
                  rm /dev/shm/well; sleep 99 & wait";
    let ended = job(format!("{check} sh -c \"{script}\"")).run();
    let report = ended.says("unhealthy: 2 checks in a row failed (the command's status was 1)");
    assert_eq!(report.outcome(Outcome::Unhealthy, 124).exit_code, Some(0));
    assert_eq!(job("--health-cmd false sh -c 'cat; exit 3' <passed").run().status(3).stdout, read("passed"));
}

fn a_check_that_hangs_fails() {
    let ended = job(format!("--health-cmd 'sleep 99' --health-timeout 0.1 {EAGER} sleep 99")).run();
    ended.says("it took more than 0.1s").outcome(Outcome::Unhealthy, 124);
}

fn http_and_tcp_are_checked() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = thread::spawn(move || {
        for (status, stream) in [204, 500, 302, 500, 503].into_iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
            assert_eq!(head[0], "GET /well?a=1 HTTP/1.1");
            write!(stream, "HTTP/1.1 {status} So\r\n\r\n").unwrap();
        }
        listener.incoming().take(3).count()
    });
    let ended = job(format!("--health-http '{port}/well?a=1' --health-retries 2 {EAGER} sleep 99")).run();
    ended.says("status was 503").outcome(Outcome::Unhealthy, 124);
    let ended = job(format!("--health-tcp {port} --health-retries 1 {EAGER} sleep 99")).run();
    ended.says("refused").outcome(Outcome::Unhealthy, 124);
    assert_eq!(server.join().unwrap(), 3);
}

fn a_job_is_restarted_until_it_succeeds_or_the_limit() {
    let script = "sh -c 'echo $JOBCELL_RESTARTS >>runs; cat runs | xargs; [ $JOBCELL_RESTARTS = 2 ]'";
    let ended = job(format!("--scratch --restart on-failure --restart-delay 0.1 {script}")).run();
    let report = ended.says("2 restarts").exited(0);
    assert_eq!((report.restarts, &*ended.stdout), (2, "0\n0 1\n0 1 2\n"));
    assert!(report.usage.wall_seconds >= Some(0.1 + 0.2), "{ended}");
    assert_eq!(job("--restart on-failure:1 --restart-delay 10ms sh -c 'exit 7'").run().exited(7).restarts, 1);
    assert_eq!(job("--restart always:2 --restart-delay 10ms echo a").run().output(), "a\na\na");
    assert_eq!(job("--restart always /nonexistent").run().outcome(Outcome::FailedToStart, 127).restarts, 0);
}

fn an_unhealthy_job_is_restarted() {
    let options = format!("--health-cmd 'test ! -e once' {EAGER} --restart on-failure --restart-delay 10ms");
    let ended = job(format!("{options} sh -c 'rm once 2>&- || {{ : >once; sleep 99; }}'")).run();
    assert_eq!(ended.exited(0).restarts, 1);
}

fn limits_hold_for_all_attempts_together() {
    let again = "--restart on-failure --restart-delay 10ms";
    job(format!("{again} --timeout 0.5 false")).run().says("0.5s limit").outcome(Outcome::TimedOut, 124);
    let busy = "sh -c 'i=0; while [ $i -lt 80000 ]; do i=$((i + 1)); done; exit 1'";
    job(format!("{again} --cpu-time 0.3 {busy}")).run().outcome(Outcome::CpuTimeExceeded, 124);
    let ended = job("--restart on-failure:1 --restart-delay 10ms --memory 16M misbehave alloc 64").run();
    let report = ended.says("at this job's 16 MiB limit").outcome(Outcome::OutOfMemory, 137);
    assert_eq!((report.restarts, report.oom.kills, report.oom.limit), (1, 2, Some(OomLimit::Job)));
}

fn a_job_that_waits_for_its_restart_can_be_canceled() {
    let running = job("--restart on-failure --restart-delay 99 sh -c ': >ran; exit 5'").start();
    wait_for_file("ran");
    wait_until("the attempt's end", || Process::named("jobcell-keeper").is_empty());
    assert_eq!(running.end_with(Signal::TERM).outcome(Outcome::Canceled, 143).exit_code, Some(5));
}

fn ctrl_c_is_not_answered_with_a_restart() {
    let mut terminal = Terminal::open();
    terminal.press("JOBCELL_HOME=home jobcell run --restart always sh -c 'read word; echo got $word; sleep 99'\nit\n");
    terminal.expect("got it").press("\x03").expect_status(130);
}

fn mistakes_are_refused() {
    for (options, cause) in [
        ("--health-interval 5", "give one of --health-cmd"),
        ("--health-http http://example.invalid/", "own loopback"),
        ("--health-tcp web", "give --port too"),
        ("--restart sometimes", "on-failure:3"),
        ("--restart-delay 5", "give --restart too"),
    ] {
        job(format!("{options} echo ran")).run().refused(cause);
    }
}
