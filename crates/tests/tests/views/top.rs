//! `jobcell top`, as tmux shows it.

use jobcell_core::Outcome;
use jobcell_tests::{Process, Signal, Test, sh, tests, wait_for, wait_until, write};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    top_sorts_filters_and_kills: Native,
    output_and_commands_stay_text_in_top: Native,
    top_gives_the_terminal_back: Native,
];

fn tmux(arguments: &str) -> String {
    cli(format_args!("LANG=C.UTF-8 tmux -u -S socket {arguments}")).run().output()
}

/// A shell in which `jobcell top` has been typed.
struct Window;

impl Window {
    fn open() -> Self {
        tmux("-f /dev/null new-session -d -x 100 -y 24 env PS1='shell$ ' bash --norc");
        let window = Self;
        window.shows("shell$");
        window.press("'jobcell top' Enter").shows("COMMAND");
        window
    }

    fn press(&self, keys: &str) -> &Self {
        tmux(&format!("send-keys {keys}"));
        self
    }

    #[track_caller]
    fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let mut last = String::new();
        wait_for(what, || {
            let screen = tmux("capture-pane -p");
            if std::mem::replace(&mut last, screen.clone()) != screen {
                eprintln!("{screen}\n");
            }
            holds(&screen).then_some(screen)
        })
    }

    #[track_caller]
    fn shows(&self, text: &str) -> String {
        self.until(text, |screen| screen.contains(text))
    }

    /// Waits until the table has these ids.
    #[track_caller]
    fn lists(&self, ids: &str) {
        self.until(ids, |screen| {
            let rows = screen.lines().skip_while(|line| !line.contains("COMMAND")).skip(1);
            rows.map_while(|row| row.split_whitespace().next()).collect::<Vec<_>>().join(" ") == ids
        });
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        tmux("kill-server");
    }
}

fn top_sorts_filters_and_kills() {
    let _agent = Agent::start("--cpus 4");
    ok("submit --id small --memory 16M misbehave hold 10 600000");
    ok("submit --id large --memory 200M misbehave hold 40 600000");
    ok("submit --id later --hold --array 1-100000 true");
    let window = Window::open();
    window.lists("large small later:1-100000");
    window.shows("2 running, 100000 held");
    window.press("%").lists("small large later:1-100000");
    window.press("%").lists("large small later:1-100000");
    window.press("End").shows("it is held until");
    window.press("k").shows("Kill the 100000 jobs later:1-100000?");
    window.press("n / 'hold 10' Enter").lists("small");
    window.press("k").shows("Kill small?");
    window.press("y");
    ends("small", Outcome::Canceled, 143);
    window.press("Escape").lists("large later:1-100000");
    window.press("Tab").lists("small");
    assert_eq!(ps("", "state"), "running held");
    kill_all();
}

fn output_and_commands_stay_text_in_top() {
    let _agent = Agent::start("");
    write("script", format!("seq 100; printf '\\033]2;owned\\007\\033[2J\\n'; echo oops >&2; {GATE}; echo the end"));
    ok("submit sh script \"$(printf '\\033]2;owned\\007')\"");
    let window = Window::open();
    window.shows(r"\u{1b}]2;owned\u{7}");
    window.press("Enter").shows("100\n\\u{1b}]2;owned\\u{7}\\u{1b}[2J");
    window.press("Home").shows("End follows)\n1\n2\n");
    open_gate();
    window.press("End").shows("the end");
    window.press("Tab").shows("oops");
    assert_ne!(tmux("display -p '#{pane_title}'"), "owned");
    ends(1, Outcome::Exited, 0);
}

fn top_gives_the_terminal_back() {
    let _agent = Agent::start("");
    jobcell("top").refused("needs a terminal");
    ok("submit --hold true");
    let window = Window::open();
    let modes = || sh(format!("stty -g <{}", tmux("display -p '#{pane_tty}'"))).run().output();
    let is_back = |status: u8| {
        wait_until("the shell's screen", || tmux("display -p '#{alternate_on}#{cursor_flag}#{wrap_flag}'") == "011");
        window.until("the prompt", |screen| screen.ends_with("shell$"));
        window.press("'echo status=$?; stty | grep -c -e -echo' Enter").shows(&format!("status={status}\n0"));
    };
    let own = modes();
    tmux("resize-window -x 12 -y 2");
    window.until("a small screen", |screen| screen.ends_with("↑↓ select  E"));
    tmux("resize-window -x 100 -y 24");
    window.lists("1");
    window.press("C-z");
    is_back(147);
    window.press("fg Enter").lists("1");
    assert_eq!(modes(), own);
    window.press("q");
    is_back(0);
    window.press("'jobcell top' Enter").lists("1");
    Process::named("jobcell-view")[0].signal(Signal::TERM);
    is_back(143);
}
