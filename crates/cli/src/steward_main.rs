//! `jobcell-steward` as a program of its own.

// Rust's own `main` would ignore SIGPIPE and reopen closed streams, and the job would inherit both.
#![no_main]

mod steward;

#[expect(unsafe_code, reason = "nothing else is named `main`")]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    steward::run()
}
