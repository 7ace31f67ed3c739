//! Roots, volumes, the sandbox, networks and devices.

mod common;
mod devices;
mod networks;
mod roots;
mod sandbox;
mod shared;
mod volumes;

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[volumes::TESTS, roots::TESTS, sandbox::TESTS, networks::TESTS, devices::TESTS, shared::TESTS])
}
