//! The agent and the commands of the queue, with real keepers and real crashes.

mod api;
mod common;
mod control;
mod crashes;
mod damage;
mod disk;
mod events;
mod limits;
mod logs;
mod neighbours;
mod python;
mod scheduling;
mod start;
mod submit;
mod users;

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[
        crashes::TESTS,
        damage::TESTS,
        disk::TESTS,
        start::TESTS,
        submit::TESTS,
        scheduling::TESTS,
        control::TESTS,
        logs::TESTS,
        events::TESTS,
        users::TESTS,
        neighbours::TESTS,
        limits::TESTS,
        api::TESTS,
        python::TESTS,
    ])
}
