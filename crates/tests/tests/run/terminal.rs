//! Job control, on a real terminal under an interactive shell.

use jobcell_core::{Outcome, Report};
use jobcell_tests::{Terminal, Test, jitter, read, repeats, sh, tests, wait_for_file, wait_until, write};

use crate::common::{MODES, time};

pub const TESTS: &[Test] = tests![
    ctrl_c_goes_to_the_job_alone,
    ctrl_c_ends_a_job_quietly_and_the_loop_around_it,
    ctrl_z_stops_the_job_and_fg_resumes_it,
    a_background_job_waits_for_the_terminal,
    the_job_sees_the_window_and_its_changes,
    a_shell_with_an_editor_in_it_works,
    a_script_gets_the_terminal_back_from_an_interactive_job,
    a_hangup_ends_the_job,
    ctrl_c_during_the_launch_is_not_lost,
];

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
/// Prints `ready`, which its own echo does not hold.
const READY: &str = "echo re\\ady";
/// Answers a line of input with `got LINE.`
const ANSWER: &str = "read line; echo got $line.";

fn report() -> Report {
    wait_for_file("r");
    serde_json::from_str(&read("r")).unwrap()
}

fn ctrl_c_goes_to_the_job_alone() {
    let mut terminal = Terminal::open();
    for mode in MODES {
        let script = format!("trap \"echo c\\aught\" INT; {READY}; read line; {ANSWER}; exit 7");
        terminal.press(&format!("jobcell run {mode} --grace 0 sh -c '{script}'\n")).expect("ready");
        let main = terminal.shell().descendant("sh");
        wait_until("the job to read", || main.state() == Some('S'));
        terminal.press(CTRL_C).expect("caught").press("on\n").expect("got on.").expect_status(7);
    }
    assert_eq!(terminal.screen().matches("caught").count(), 2);
}

/// A shell leaves a loop only if its child died of the signal.
fn ctrl_c_ends_a_job_quietly_and_the_loop_around_it() {
    let mut terminal = Terminal::open();
    let script = "for i in 1 2; do jobcell run --report r misbehave hold 1 600000; done";
    terminal.press(&format!("bash -c '{script}'\n")).expect("ready").press(CTRL_C).expect_status(130);
    assert!(!terminal.screen().contains("jobcell: "), "{}", terminal.screen());
    assert_eq!((report().outcome, report().signal.map(i32::from)), (Outcome::Signaled, Some(2)));
}

fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    let mut terminal = Terminal::open();
    for mode in MODES {
        terminal.press(&format!("jobcell run {mode} -m 64M sh -c '{READY}; {ANSWER}; exit 3'\n")).expect("ready");
        let main = terminal.shell().descendant("sh");
        for _ in 0..2 {
            terminal.press(CTRL_Z).expect("Stopped").expect(Terminal::PROMPT);
            wait_until("the job to stop", || main.state() == Some('T'));
            terminal.press("fg\n");
            wait_until("the job to go on", || main.state() == Some('S'));
        }
        terminal.press("on\n").expect("got on.").expect_status(3);
    }
}

fn a_background_job_waits_for_the_terminal() {
    let mut terminal = Terminal::open();
    terminal.press(&format!("set -b; jobcell run sh -c '{ANSWER}' &\n")).expect("Stopped");
    let main = terminal.shell().descendant("sh");
    terminal.press("fg\n");
    wait_until("the job to go on", || main.state() == Some('S'));
    terminal.press("on\n").expect("got on.").expect_status(0);
}

fn the_job_sees_the_window_and_its_changes() {
    let mut terminal = Terminal::open();
    let script = "trap \"stty size </dev/tty; exit\" WINCH; stty size; tty; while :; do sleep 0.1; done";
    terminal.press(&format!("jobcell run sh -c '{script}'\n")).expect("24 80").expect("/dev/pts/");
    terminal.resize(50, 132).expect("50 132").expect_status(0);
}

fn a_shell_with_an_editor_in_it_works() {
    let mut terminal = Terminal::open();
    terminal
        .press("jobcell run --report r --memory 128M env PS1=inner\\>\\  bash --norc --noediting\n")
        .expect("inner> ");
    terminal.press("vim -u NONE -n -N --cmd 'set noesckeys' notes\n").expect("[New]");
    terminal.press("ihello\x1b").expect("hello").press(CTRL_Z).expect("Stopped").expect("inner> ");
    terminal.press("fg\n").expect("hello").press(":wq\n").expect("inner> ");
    terminal.press("misbehave hold 1 600000\n").expect("ready").press(CTRL_C).expect("inner> ");
    terminal.press("exit 5\n").expect_status(5);
    assert_eq!((read("notes").as_str(), report().exit_code), ("hello\n", Some(5)));
    let screen = terminal.screen();
    assert!(!screen.contains("job control") && !screen.contains("process group"), "{screen}");
}

/// The inner shell takes the terminal for a process group of its own, and hands it back as it exits.
fn a_script_gets_the_terminal_back_from_an_interactive_job() {
    let mut terminal = Terminal::open();
    for shell in ["bash --norc --noediting", "dash"] {
        let script = format!("jobcell run env PS1=inner\\>\\  {shell}; echo ended with $?; {ANSWER}");
        terminal.press(&format!("sh -c '{script}'\n")).expect("inner> ").press("exit 4\n");
        terminal.expect("ended with 4").press("on\n").expect("got on.").expect_status(0);
    }
}

fn a_hangup_ends_the_job() {
    let mut terminal = Terminal::open();
    let script = format!("trap \"\" HUP; {READY}; sleep 600");
    terminal.press(&format!("jobcell run --report r --grace 0.5 sh -c '{script}'\n")).expect("ready");
    drop(terminal);
    assert_eq!((report().outcome, report().exit_status), (Outcome::Canceled, 129));
}

/// The shell's child waits in a redirection, since in a subshell bash itself can lose a key just before `exec`.
fn ctrl_c_during_the_launch_is_not_lost() {
    let mut terminal = Terminal::open();
    let launch = time(|| drop(sh("mkfifo go; exec jobcell run true").run()));
    for round in 0..repeats(80) {
        let output = ["", ">/dev/null"][round % 2];
        terminal.press(&format!("jobcell run sleep 600 3<go {output}\n"));
        write("go", "");
        jitter(round, launch);
        terminal.press(CTRL_C).expect_status(130);
    }
}
