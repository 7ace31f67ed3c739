//! Builds `misbehave`, the job that the tests run, and `sabotage`, which makes system calls fail.

use std::{env, process::Command};

fn main() {
    for name in ["misbehave", "sabotage"] {
        let source = format!("../../tools/{name}.c");
        println!("cargo::rerun-if-changed={source}");
        let program = format!("{}/{name}", env::var("OUT_DIR").expect("cargo sets OUT_DIR"));
        let status = Command::new("cc").args(["-O2", "-static", "-pthread", "-o", &program, &source]).status();
        assert!(status.expect("cannot run cc").success(), "cannot build {source}");
    }
}
