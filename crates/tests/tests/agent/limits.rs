//! Input that is past its limit is refused in one short line, and in little memory.

use jobcell_tests::{Test, sh, tests};

use crate::common::*;

pub const TESTS: &[Test] = tests![a_file_past_a_limit_is_refused_in_little_memory: Native];

fn a_file_past_a_limit_is_refused_in_little_memory() {
    let _agent = Agent::start("");
    let make = r#"
        many() { yes "$1" | head -n $2 | tr -d '\n'; }
        truncate -s 1T huge; yes a | head -n 10000001 >lines
        (printf 'env = '; many '[' 1000000) >deep.toml
        (printf '{"env": '; many '[' 1000000) >deep.json
        (many a. 500000; echo 'a = 1') >dotted.toml
        (many a 1000000; echo ' = 1') >long.toml
        (printf '{"command": ["true"], "fetch": ['; many '"/a",' 10000; echo '"/a"]}') >inputs.json
        (printf '{"each": ['; many '"",' 10000000; echo '""]}') >each.json"#;
    sh(make).run().status(0);
    for (command, words) in [
        ("submit --each huge true", "larger than 128 MiB"),
        ("submit --each lines true", "more than 10000000 lines"),
        ("submit --file huge", "larger than 4 MiB"),
        ("run --file /dev/zero", "larger than 4 MiB"),
        ("mesos execute huge", "larger than 4 MiB"),
        ("submit --file deep.toml", "recurs"),
        ("submit --file dotted.toml", "recurs"),
        ("submit --file deep.json", "recursion"),
        ("mesos execute deep.json", "recursion"),
        ("submit --file long.toml", "expected one of"),
        ("submit --file inputs.json", "10000 inputs"),
        ("run --memory $(seq -s '' 20000) true", "--memory"),
        ("run --user $(seq -s a 20000) true", "user"),
    ] {
        let ended = jobcell(format_args!("run --memory 256M jobcell {command}"));
        ended.refused(words);
        assert!(ended.stderr.len() < 1100, "{command}");
    }
    let answer = sh("curl -sS --unix-socket home/agent.sock http://localhost/v1/jobs -d @each.json").run().output();
    assert!(answer.contains("more than 10000000 lines"), "{answer}");
}
