//! Links `jobcell` statically, which saves a sixth of a job's launch. The other programs need NSS, and stay dynamic.
//!
//! Cargo cannot set `crt-static` for one program, and `cargo install` reads no configuration from a checkout. So the
//! linker is given a directory in which the names of the shared libraries stand for the static ones.

use std::{env, fs, path::Path, process::Command};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let var = |name| env::var(name).unwrap_or_default();
    let is_native_glibc = var("CARGO_CFG_TARGET_ENV") == "gnu" && var("HOST") == var("TARGET");
    if !is_native_glibc || var("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        return Ok(());
    }
    let has = |file: &str| {
        let found = Command::new("cc").arg(format!("-print-file-name={file}")).output();
        found.is_ok_and(|found| found.stdout.starts_with(b"/"))
    };
    if !["libc.a", "libgcc_eh.a"].into_iter().all(has) {
        println!("cargo::warning=there is no static libc (glibc-static), so `jobcell run` starts more slowly");
        return Ok(());
    }
    let out = var("OUT_DIR");
    for library in ["c", "gcc_s", "util", "rt", "pthread", "m", "dl"] {
        fs::write(Path::new(&out).join(format!("lib{library}.so")), "GROUP(-l:libc.a -l:libgcc_eh.a -l:libgcc.a)\n")?;
    }
    // At a fixed address, the program has no pointers to relocate at each start.
    for argument in [&format!("-L{out}"), "-static", "-no-pie"] {
        println!("cargo::rustc-link-arg-bin=jobcell={argument}");
    }
    Ok(())
}
