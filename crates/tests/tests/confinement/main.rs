//! Roots, volumes, the sandbox, networks and devices.

mod cni;
mod common;
mod devices;
mod networks;
mod roots;
mod sandbox;
mod shared;
mod volumes;

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[
        volumes::TESTS,
        roots::TESTS,
        sandbox::TESTS,
        networks::TESTS,
        cni::TESTS,
        devices::TESTS,
        shared::TESTS,
    ])
}
