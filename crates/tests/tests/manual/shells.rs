//! Man pages and completions, read by the programs that they are for.

use jobcell_tests::{Test, sh, tests};

pub const TESTS: &[Test] = tests![each_command_has_a_man_page: Native, each_shell_completes: Native];

fn ok(arguments: &str) -> String {
    sh(format!("jobcell {arguments}")).run().output()
}

fn each_command_has_a_man_page() {
    ok("man pages");
    let help = ok("--help");
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = commands.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"run") && commands.contains(&"top"), "{help}");
    let page = |command| sh(format!("groff -man -ww -Tascii -rLL=9999n -P-cbou pages/jobcell-{command}.1")).run();
    for command in commands.into_iter().filter(|command| *command != "help") {
        let page = page(command);
        assert!(page.output().contains(&format!("jobcell {command}")) && page.stderr.is_empty(), "{page}");
    }
    assert!(page("run").output().contains("--cpu-weight"));
    assert!(page("condor").output().contains("jobcell condor qedit"));
}

fn each_shell_completes() {
    ok("completions bash >bash; jobcell completions zsh >_jobcell; jobcell completions fish >fish");
    for (line, word) in [("run --cpu-w", "--cpu-weight"), ("righ", "rightsize"), ("condor qe", "qedit")] {
        let bash = r#". ./bash; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _jobcell jobcell "${!#}"; echo "$COMPREPLY""#;
        assert_eq!(sh(format!("bash -c '{bash}' bash jobcell {line}")).run().output(), word);
        let fish = sh(format!("fish --no-config -c 'source fish; complete -C \"jobcell {line}\"'")).run().output();
        assert!(fish.starts_with(word), "{fish}");
        sh(format!("zsh -n _jobcell && grep -qe {word} _jobcell")).run().status(0);
    }
}
