//! Lists the tests, and runs each in an enclosure.

use std::{
    env,
    process::ExitCode,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::{Need, enclosure, leaks, needs};

/// A test that takes longer is named, so that the whole run can be kept short.
const SLOW: Duration = Duration::from_secs(10);
static SLOW_TESTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// One test. [`tests!`](crate::tests) makes these.
#[derive(Clone, Copy)]
pub struct Test {
    /// The suite, the module and the function.
    pub name: &'static str,
    /// What it needs beyond root and the memory, CPU and pids controllers.
    pub needs: &'static [Need],
    /// It fails by panicking.
    pub body: fn(),
}

/// Lists functions of this module as tests, each with its [`Need`](crate::Need)s: `tests![one, two: V2 + Swap]`.
/// A function that is left out is dead code, which the linter refuses.
#[macro_export]
macro_rules! tests {
    ($($name:ident $(: $($need:ident $(($argument:expr))? $(+)?)+)?),* $(,)?) => {
        &[$($crate::Test {
            name: concat!(module_path!(), "::", stringify!($name)),
            needs: &[$($($crate::Need::$need $(($argument))?),+)?],
            body: $name,
        }),*]
    };
}

/// The `main` of a suite. It takes the arguments of any Rust test program.
pub fn main(modules: &[&[Test]]) -> ExitCode {
    let mut tests = modules.iter().copied().flatten().copied();
    match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [stage, name] if stage == enclosure::INIT => enclosure::init(name),
        [stage, name] if stage == enclosure::BODY => {
            leaks::check(tests.find(|test| test.name == name).expect("no such test").body);
            ExitCode::SUCCESS
        }
        _ => {
            let mut arguments = Arguments::from_args();
            // Tests under systemd share the machine. The others spend much of their time waiting.
            let cpus = thread::available_parallelism().map_or(1, usize::from);
            arguments.test_threads.get_or_insert(if needs::under_systemd() { 1 } else { (cpus + 1).min(8) });
            let trials = tests
                .filter(|test| !needs::under_systemd() || test.needs.contains(&Need::Systemd))
                .map(|test| Trial::ignorable_test(test.name, move || run(test)));
            let conclusion = libtest_mimic::run(&arguments, trials.collect());
            SLOW_TESTS.lock().expect("a list").iter().for_each(|line| println!("{line}"));
            conclusion.exit_code()
        }
    }
}

fn run(test: Test) -> Result<Completion, Failed> {
    match needs::ALWAYS.iter().chain(test.needs).find(|need| !need.is_met()) {
        Some(need) => Ok(Completion::ignored_with(format_args!("needs {need}"))),
        None => {
            let start = Instant::now();
            let result = enclosure::run(test.name);
            if start.elapsed() > SLOW {
                SLOW_TESTS.lock().expect("a list").push(format!("slow: {} took {:.0?}", test.name, start.elapsed()));
            }
            result.map(|()| Completion::Completed).map_err(Failed::from)
        }
    }
}
