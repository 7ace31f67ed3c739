//! Builds `floor`, and the static `true` that every contender runs.

use std::{env, fs, process::Command};

fn main() {
    let out = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let (floor, empty) = ("../../tools/floor.c", format!("{out}/true.c"));
    println!("cargo::rerun-if-changed={floor}");
    fs::write(&empty, "int main(void) { return 0; }\n").expect("cannot write true.c");
    for (source, program) in [(floor, "floor"), (&empty, "true")] {
        let status = Command::new("cc").args(["-O2", "-static", "-o", &format!("{out}/{program}"), source]).status();
        assert!(status.expect("cannot run cc").success(), "cannot build {source}");
    }
}
