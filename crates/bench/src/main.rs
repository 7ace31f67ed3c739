//! The benchmarks. `make bench` runs this inside `tools/nest`, with the peers on `PATH`; arguments pick sections.

mod condor;
mod contenders;
mod doors;
mod kill;
mod large;
mod launch;
mod measure;
mod nomad;
mod queue;
mod sandbox;
mod surroundings;
mod verdicts;
mod views;
mod watch;

use std::{env, process::ExitCode, thread};

use jobcell_tests::{Hierarchy, is_v2, read};

/// Each prints its own figures.
const SECTIONS: &[(&str, fn())] = &[
    ("launch", launch::back_to_back),
    ("rest", launch::after_a_rest),
    ("library", launch::through_the_library),
    ("sandbox", sandbox::beside_crun),
    ("kill", kill::a_large_job),
    ("watch", watch::a_long_job),
    ("verdicts", verdicts::of_each_runner),
    ("rate", queue::many_short_jobs),
    ("submit", queue::one_job),
    ("memory", queue::memory_for_each_job),
    ("watch-many", queue::watching_many_jobs),
    ("restart", queue::restart),
    ("million", queue::a_million_jobs),
    ("output", queue::output),
    ("doors", doors::into_the_queue),
    ("mounts", large::many_mounts),
    ("environment", large::a_large_environment),
    ("caller", large::a_large_caller),
    ("crowd", large::a_crowd),
    ("log", large::a_large_log),
    ("views", views::at_100_000_jobs),
    ("condor-parse", condor::parsing),
    ("condor-pool", condor::beside_a_pool),
    ("nomad-memory", nomad::memory),
    ("nomad-rate", nomad::rate),
    ("fetch", surroundings::archives),
    ("pull", surroundings::a_new_image),
    ("image", surroundings::a_cached_image),
];

fn main() -> ExitCode {
    let wanted: Vec<_> = env::args().skip(1).collect();
    let names: Vec<_> = SECTIONS.iter().map(|(name, _)| *name).collect();
    if env::var_os("NEST_HIERARCHIES").is_none() || wanted.iter().any(|name| !names.contains(&name.as_str())) {
        eprintln!("usage: make bench [ONLY=\"{}\"]", names.join(" "));
        return ExitCode::FAILURE;
    }
    describe_the_machine();
    for (name, section) in SECTIONS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name)) {
        print!("\n{name}: ");
        section();
    }
    ExitCode::SUCCESS
}

fn describe_the_machine() {
    let cpuinfo = read("/proc/cpuinfo");
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cgroups = match (is_v2(), Hierarchy::all().iter().any(Hierarchy::is_unified)) {
        (true, _) => "v2",
        (false, true) => "hybrid",
        (false, false) => "v1",
    };
    println!(
        "{} x {}, Linux {}, {cgroups} cgroups",
        thread::available_parallelism().map_or(1, usize::from),
        model.map_or("CPU", |(_, model)| model),
        read("/proc/sys/kernel/osrelease").trim(),
    );
}
