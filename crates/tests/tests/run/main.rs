//! `jobcell run`, `jobcell doctor` and the library, with real processes and real cgroups.

mod callers;
mod common;
mod crashes;
mod doctor;
mod harness;
mod input;
mod library;
mod limits;
mod oom;
mod package;
mod report;
mod signals;
mod stuck;
mod systemd;
mod teardown;
mod terminal;
mod transparency;
mod users;

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[
        harness::TESTS,
        stuck::TESTS,
        oom::TESTS,
        teardown::TESTS,
        crashes::TESTS,
        library::TESTS,
        limits::TESTS,
        report::TESTS,
        signals::TESTS,
        transparency::TESTS,
        terminal::TESTS,
        callers::TESTS,
        users::TESTS,
        systemd::TESTS,
        package::TESTS,
        doctor::TESTS,
        input::TESTS,
    ])
}
