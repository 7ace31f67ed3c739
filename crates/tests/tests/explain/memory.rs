//! Each way to run out of memory.

use jobcell_core::explain::Cause;
use jobcell_tests::{Cgroup, Signal, Test, read, tests, write};

use crate::{assert_says, blames, common::ok, dies_of, leaking_script, names, run};

pub const TESTS: &[Test] = tests![
    a_leaking_python_script: Native,
    a_make_with_too_many_compilers: Native,
    a_job_that_fills_dev_shm,
    a_spike_after_a_quiet_time: Native,
    many_small_processes,
    the_victim_is_not_always_the_cause: Native,
    a_neighbour,
    the_limit_of_an_ancestor: Native,
    under_a_steward: Native,
    in_a_group: Native,
    a_name_stays_text: Native,
];

fn a_leaking_python_script() {
    let explanation = dies_of(format!("--memory 64M {}", leaking_script()), Cause::Leak);
    assert_eq!(names(&explanation), ["python3*"]);
    assert_eq!(explanation.option.as_deref(), Some("--memory 128M"));
    let shown = ok("explain report.json");
    for part in ["Cause: a memory leak", "64 MiB │╌╌╌", "████", "python3 (killed)", "Next time: --memory 128M"]
    {
        assert!(shown.contains(part), "no '{part}' in\n{shown}");
    }
}

fn a_make_with_too_many_compilers() {
    let function = |n| format!("int f{n}(int x) {{ int s = 0; while (x--) s += x * {n} % 7; return s; }}\n");
    write("big.c", (0..5000).map(function).collect::<String>());
    write("Makefile", "all: $(addsuffix .s, a b c d e f g h i j)\n%.s: ; gcc -O2 -S -o $@ big.c\n");
    let explanation = dies_of("--memory 128M --unset-env MAKEFLAGS make -j10", Cause::ManyProcesses);
    assert_says(&explanation, "cc1 processes ran at once");
    assert!(names(&explanation)[0].starts_with("cc1"), "{explanation:?}");
}

fn a_job_that_fills_dev_shm() {
    let script = "misbehave fill /dev/shm/a 24; sleep 2; misbehave fill /dev/shm/b 64; sleep 600";
    let explanation = dies_of(format!("--memory 32M sh -c '{script}'"), Cause::SharedMemory);
    assert_says(&explanation, "Files in /dev/shm");
}

fn a_spike_after_a_quiet_time() {
    let script = "misbehave hold 8 600000 & sleep 5; misbehave alloc 200; sleep 600";
    let explanation = dies_of(format!("--memory 48M sh -c '{script}'"), Cause::Spike);
    assert_says(&explanation, "jumped");
}

fn many_small_processes() {
    let script = "while :; do misbehave hold 4 600000 & sleep 0.1; done";
    let explanation = dies_of(format!("--memory 32M sh -c '{script}'"), Cause::ManyProcesses);
    assert_says(&explanation, "misbehave processes ran at once");
    assert!(explanation.processes.is_sorted_by(|a, b| a.memory_bytes >= b.memory_bytes), "{explanation:?}");
}

fn the_victim_is_not_always_the_cause() {
    let script = "choom -n 1000 ./bystander hold 12 600000 & exec misbehave alloc-slow 200 40";
    jobcell_tests::sh("ln -s $(which misbehave) bystander").run().status(0);
    run(format!("--memory 64M sh -c '{script}'")).run().status(137);
    let explanation = blames("report.json", Cause::Leak);
    assert_says(&explanation, "The largest process was misbehave");
    // A keeper that is held up finds that the kernel has gone on to kill the other too.
    let largest = if read("report.json").contains(r#""kills":1"#) { "misbehave" } else { "misbehave*" };
    assert_eq!(names(&explanation), [largest, "bystander*"]);
}

fn a_neighbour() {
    let shared = Cgroup::new("shared").with_memory(64 << 20);
    let [ours, theirs] = ["ours", "theirs"].map(|name| shared.child(name));
    let job = run("--memory 32M choom -n 1000 misbehave hold 12 600000").under(&ours).start().ready();
    let neighbour = jobcell_tests::sh("exec misbehave hold 54 600000").under(&theirs).start();
    job.finish().status(137);
    neighbour.end_with(Signal::KILL);
    let explanation = blames("report.json", Cause::Neighbour);
    assert_says(&explanation, "of the 64 MiB that it shares");
    assert_eq!((names(&explanation), explanation.option), (vec!["misbehave*".into()], None));
}

fn the_limit_of_an_ancestor() {
    let around = Cgroup::new("around").with_memory(48 << 20);
    run("--memory 1G misbehave alloc-slow 100 5").under(&around).run().status(137);
    let explanation = crate::explain("report.json");
    assert_eq!(explanation.causes[0], Cause::AncestorLimit, "{explanation:?}");
    assert_says(&explanation, "48 MiB");
    assert_eq!(explanation.option, None);
}

fn under_a_steward() {
    for options in ["--scratch", "--health-cmd true"] {
        let explanation = dies_of(format!("{options} --memory 32M misbehave alloc-slow 100 40"), Cause::Leak);
        assert_eq!((names(&explanation), explanation.option), (vec!["misbehave*".into()], Some("--memory 64M".into())));
    }
}

fn in_a_group() {
    let member = |name, command| format!("[[member]]\nname = '{name}'\ncommand = {command:?}\n");
    let members = [member("calm", &["sleep", "600"][..]), member("greedy", &["misbehave", "alloc-slow", "100", "40"])];
    write("group.toml", format!("memory = '32M'\n{}", members.concat()));
    assert_says(&dies_of("--file group.toml", Cause::Leak), "the member greedy");
}

fn a_name_stays_text() {
    let name = r#""$(printf 'a\033[2J\n\377\\')""#;
    run(format!("--memory 16M ./{name} alloc-slow 64 10"))
        .after(&format!("ln -s $(which misbehave) {name}"))
        .run()
        .status(137);
    assert_eq!(crate::explain("report.json").processes[0].name.bytes(), b"a\x1b[2J\n\xff\\");
    let shown = ok("explain report.json");
    assert!(shown.contains(r"a\u{1b}[2J\n\xff\ (killed)") && !shown.contains('\x1b'), "{shown}");
}
