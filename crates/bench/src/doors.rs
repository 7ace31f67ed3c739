//! The same jobs through each way into the queue.

use std::process::{Command, Stdio};

use jobcell_tests::write;

use crate::{
    contenders::{TRUE, launch},
    measure::{medians, show},
    queue::{Agent, LIMITS},
};

const JOBS: usize = 500;
const PYTHON: &str = r#"
import sys, jobcell
way, count, program = sys.argv[1:]
with jobcell.Executor(memory="128M", cpus=1, pids=256) as executor:
    if way == "map":
        results = executor.map(program, map(str, range(int(count))))
    else:
        results = (future.result() for future in [executor.submit(program) for _ in range(int(count))])
    assert len(list(results)) == int(count)
"#;

pub fn into_the_queue() {
    println!("{JOBS} jobs to their results, two at a time");
    let agent = Agent::new("--cpus 2");
    let job = format!(r#""command": ["{TRUE}"], "memory": "128M", "cpus": 1, "pids": 256"#);
    write(agent.path("list"), "x\n".repeat(JOBS));

    let array = agent.command(&format!("submit --wait --array 1-{JOBS} {LIMITS} {TRUE}"));
    let (mut singly, submit) = (Command::new("xargs"), agent.command(&format!("submit {LIMITS} {TRUE}")));
    singly.args(["-n1", "-a"]).arg(agent.path("list")).arg(submit.get_program()).args(submit.get_args());
    let [mut http_array, mut http_singly] = [agent.curl(), agent.curl()];
    http_array.args(["-d", &format!(r#"{{{job}, "array": "1-{JOBS}"}}"#), "http://localhost/v1/jobs"]);
    http_singly.args(["-d", &format!("{{{job}}}")]).args(["http://localhost/v1/jobs"; JOBS]);
    let [python_array, python_singly] = ["map", "submit"].map(|way| {
        let mut python = Command::new("python3");
        python.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/../../python"));
        python.args(["-Bc", PYTHON, way, &JOBS.to_string(), TRUE]);
        python
    });

    let ways = [array, http_array, python_array, singly, http_singly, python_singly];
    let mut ways = ways.map(|mut command| {
        command.env("JOBCELL_HOME", agent.path("")).stdout(Stdio::null());
        let agent = &agent;
        move || {
            let taken = launch(&mut command) + agent.run("wait --all");
            agent.run("rm --all");
            taken
        }
    });
    let names = ["an array", "one by one"].map(|how| ["command", "HTTP", "Python"].map(|way| format!("{way}, {how}")));
    let (names, mut each) = (names.as_flattened(), ways.iter_mut());
    let times: [_; 6] = medians(3, 1, std::array::from_fn(|at| (&*names[at], each.next().expect("six") as _)));
    for (name, seconds) in names.iter().zip(times).skip(1) {
        show(&format!("of the first one's rate: {name}"), times[0] / seconds);
    }
}
