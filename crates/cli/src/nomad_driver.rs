//! `nomad-driver-jobcell`: Nomad's plugin, its pool's starter and its jobs' steward in one file, which needs no other.

// As for the steward.
#![no_main]

mod steward;

use std::{env, ffi::c_int};

use jobcell::{OWN_FAILURE, Signal, pool};
use jobcell_cli::say;

#[expect(unsafe_code, reason = "nothing else is named `main`")]
#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    jobcell::steward::is_built_in();
    let called = env::args_os().next().unwrap_or_default();
    match env::args_os().nth(1) {
        Some(argument) if argument == pool::STARTER_ARGUMENT => pool::run_starter().into(),
        // A steward, or one of its errands.
        Some(_) if called == "jobcell-steward" || called == "/proc/self/exe" => steward::run(),
        Some(argument) if argument == "--version" || argument == "-V" => {
            println!("nomad-driver-jobcell {}", env!("CARGO_PKG_VERSION"));
            0
        }
        _ => {
            // Ctrl-C on Nomad's terminal is for Nomad, which then ends its plugins.
            for signal in [Signal::PIPE, Signal::INT] {
                jobcell_sys::signals::set_ignored(signal.number(), true);
            }
            jobcell_nomad::driver::run().map_err(say).map_or(OWN_FAILURE.into(), |()| 0)
        }
    }
}
