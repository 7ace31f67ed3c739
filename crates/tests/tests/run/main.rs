//! `jobcell run`, `jobcell doctor` and the library, with real processes and real cgroups.

mod harness;

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[harness::TESTS])
}
