//! The manual's examples, the man pages and the completions.

mod examples;
mod shells;

fn main() -> std::process::ExitCode {
    if std::env::args().len() == 1 && jobcell_tests::Need::Native.is_met() {
        examples::name_those_left_out();
    }
    jobcell_tests::main(&[examples::TESTS, shells::TESTS])
}
