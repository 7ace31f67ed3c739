//! Runs the examples in the README and in docs/. docs/testing.md says how they are marked.

use std::{fs, path::PathBuf};

use jobcell_tests::{Test, in_parallel, read, sh, tests, write};

pub const TESTS: &[Test] = tests![the_examples_work: Native];

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

const PROLOGUE: &str = r#"
export HOME=$PWD JOBCELL_HOME=$PWD/.local/state/jobcell PYTHONDONTWRITEBYTECODE=1
program() { printf '#!/bin/sh\n%s\n' "${2:-}" >"$1" && chmod 755 "$1"; }
files() { seq 100 | tee one.txt >'and two.txt' && printf '%s\n' one.txt 'and two.txt' >files.txt; }
shows() { # COMMAND OUTPUT
  set +e; printed=$(set +x; (exit "$status"); eval "$1" 2>&1); status=$?; set -e
  # On cgroup v1 a job's shell may have time to tell of its child's OOM kill.
  [[ ${printed/$'Killed\n'/} == "$2" ]]
}
status=0
set -ex -o pipefail
"#;
const EPILOGUE: &str = r#"
if [[ -e $JOBCELL_HOME/agent.sock ]]; then
  jobcell wait --all
  kill "$(jobcell status --json | jq .pid)"
fi
"#;

struct Block {
    line: usize,
    language: String,
    text: String,
    /// The comment before it.
    mark: String,
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(format!("{CHECKOUT}/docs")).expect("the manual").flatten().map(|entry| entry.path());
    let docs = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    docs.chain([format!("{CHECKOUT}/README.md").into()]).collect()
}

fn blocks(page: &str) -> Vec<Block> {
    let (mut blocks, mut mark, mut follows_blank) = (Vec::new(), "", true);
    let mut lines = page.lines().zip(1..).peekable();
    while let Some((text, line)) = lines.next() {
        let mut add = |language: &str, body: Vec<&str>| {
            let mark = std::mem::take(&mut mark).into();
            blocks.push(Block { line, language: language.into(), text: body.join("\n"), mark });
        };
        if let Some(language) = text.strip_prefix("```") {
            add(language, lines.by_ref().map(|(text, _)| text).take_while(|text| *text != "```").collect());
        } else if let Some(first) = text.strip_prefix("    ").filter(|_| follows_blank) {
            let rest = std::iter::from_fn(|| lines.next_if(|(text, _)| text.starts_with("    ")));
            add("sh", [first].into_iter().chain(rest.map(|(text, _)| &text[4..])).collect());
        } else if !text.is_empty() {
            assert_eq!(mark, "", "line {line}: this comment is before no block");
            mark = text.strip_prefix("<!-- ").and_then(|text| text.strip_suffix(" -->")).unwrap_or_default();
        }
        follows_blank = text.is_empty();
    }
    blocks
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn file(name: &str, text: &str) -> String {
    format!("printf '%s\\n' {} >{name}", quoted(text))
}

/// Commands after `$ `, each with what it prints.
fn session(text: &str) -> String {
    let step = |step: &str| match step.split_once('\n') {
        None => step.into(),
        Some((command, text)) if let Some(name) = command.strip_prefix("cat ") => file(name, text),
        Some((command, output)) => format!("shows {} {}", quoted(command), quoted(output)),
    };
    text.split("\n$ ").map(step).collect::<Vec<_>>().join("\n")
}

fn script(Block { language, text, mark, line }: &Block) -> Option<String> {
    let given = match mark.split_once(": ") {
        Some(("not run", _)) => return None,
        Some(("file", name)) => return Some(file(name, text)),
        Some(("given", commands)) => commands,
        _ if mark.is_empty() => "",
        _ => panic!("line {line}: a comment before a block is `given: `, `file: ` or `not run: `"),
    };
    let commands = match &**language {
        _ if let Some(text) = text.strip_prefix("$ ") => session(text),
        "sh" | "bash" | "shell" | "console" => text.clone(),
        "python" => format!("PYTHONPATH={}/python python3 -c {}", quoted(CHECKOUT), quoted(text)),
        _ => return None,
    };
    Some(format!("{given}\n{commands}"))
}

pub fn name_those_left_out() {
    for page in pages() {
        for Block { line, mark, .. } in blocks(&read(&page)).iter().filter(|block| block.mark.starts_with("not run")) {
            println!("{}:{line}: {mark}", page.file_name().unwrap_or_default().display());
        }
    }
}

fn the_examples_work() {
    let scripts = |page: &PathBuf| blocks(&read(page)).iter().filter_map(script).collect::<Vec<_>>().join("\n");
    let pages: Vec<_> = pages().into_iter().map(|page| (scripts(&page), page)).filter(|it| !it.0.is_empty()).collect();
    assert!(pages.iter().any(|(script, _)| script.contains("shows 'echo $?' '137'")), "the README's was not found");
    in_parallel(3, pages.len(), |number| {
        let (script, page) = &pages[number];
        let name = page.file_name().unwrap_or_default().display();
        write(format!("{name}.sh"), format!("{PROLOGUE}{script}{EPILOGUE}"));
        sh(format!("mkdir {name} && cd {name} && bash ../{name}.sh")).run().status(0);
    });
}
