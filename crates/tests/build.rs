//! Builds `misbehave`, the job that the tests run.

use std::{env, process::Command};

fn main() {
    let source = "../../tools/misbehave.c";
    println!("cargo::rerun-if-changed={source}");
    let program = format!("{}/misbehave", env::var("OUT_DIR").expect("cargo sets OUT_DIR"));
    let status = Command::new("cc").args(["-O2", "-static", "-pthread", "-o", &program, source]).status();
    assert!(status.expect("cannot run cc").success(), "cannot build {source}");
}
