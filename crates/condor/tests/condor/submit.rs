use std::fs;

use jobcell_condor::submit::{NOTED, REFUSED, Submitter};
use jobcell_tests::{mutated, seeded};
use proptest::prelude::*;
use serde_json::{Value, json};

/// The jobs of a file, and its notes; or its error.
fn read_bytes(bytes: &[u8]) -> Result<(Vec<Value>, String), String> {
    let dir = tempfile::tempdir().unwrap();
    let beside =
        [("rows", "1,2,3\r\n\r\nx y the, rest\r\nonly\r\n"), ("more", "m = included"), ("a.in", ""), (".b.in", "")];
    beside.iter().for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
    fs::write(dir.path().join("j"), bytes).unwrap();
    let environment = [("HOME", "/h"), ("A_1", "x y"), ("A_2", "z")].map(|(name, value)| (name.into(), value.into()));
    let description =
        Submitter::new(dir.path().into(), environment.into()).read("j").map_err(|error| error.to_string())?;
    let json = serde_json::to_string(&description).unwrap().replace(dir.path().to_str().unwrap(), "DIR");
    let jobs = serde_json::from_str::<Value>(&json).unwrap()["jobs"].as_array().unwrap().clone();
    Ok((jobs, description.notes.iter().map(|note| format!("{note}\n")).collect()))
}

/// ` | ` separates the lines, which begin at 2.
fn read(lines: &str) -> Result<(Vec<Value>, String), String> {
    read_bytes(format!("executable = run\n{}\n", lines.replace(" | ", "\n")).as_bytes())
}

#[track_caller]
fn column(lines: &str, key: &str) -> Value {
    read(lines).unwrap().0.iter().map(|job| job[key].clone()).collect()
}

#[test]
fn arguments_and_environments_are_read_in_both_syntaxes() {
    assert_eq!(column(r#"arguments = "a 'b ''c''' """" ''" | queue"#, "argv"), json!([["a", "b 'c'", "\"\"", ""]]));
    assert_eq!(column(r#"arguments = a  'b \"c | queue"#, "argv"), json!([["a", "'b", "\"c"]]));
    assert_eq!(column("environment = A=1 2; B= | queue", "environment"), json!([{"A": "1 2", "B": ""}]));
    let chosen = column(r#"getenv = A_*, !A_2 | environment = "B='=x y'" | queue"#, "environment");
    assert_eq!(chosen, json!([{"A_1": "x y", "B": "=x y"}]));
}

#[test]
fn macros_are_expanded_for_each_job() {
    for (text, value) in [
        ("$(P)$(none)$(none:$(Process))", "d/f.tar.gz1"),
        ("$INT(n,%03d):$REAL(n,%.1f):$CHOICE(Step,a,b)", "011:11.0:b"),
        ("$Fn(p):$Fx(p):$Fdb(p):$SUBSTR(p,-2):$BASENAME(p,.tar.gz)", "f.tar:.gz:d:gz:f"),
        ("$ENV(HOME):$ENV(NO):$(m):$(twice)", "/h:UNDEFINED:included:ab"),
        ("$$(Memory):$(DOLLAR)(p):$(ls -l):$1", "$$(Memory):$(p):$(ls -l):$1"),
    ] {
        let macros = "p = d/f.tar.gz | n = $(Process) + 10 | include : more | twice = a | twice = $(twice)b";
        assert_eq!(column(&format!("output = {text} | {macros} | queue 2"), "Out")[1], value);
    }
    let branches =
        "if defined no | a = 1 | elif version >= 9.0 | if false | a = 2 | else | a = 3 | endif | else | a = 4 | endif";
    assert_eq!(column(&format!("{branches} | output = $(a) | queue"), "Out"), json!(["3"]));
}

/// Unlike here, HTCondor makes a job of a blank row, and fills a short row from the one before.
#[test]
fn every_form_of_queue_makes_its_jobs() {
    for (queue, outputs) in [
        ("queue 0", ""),
        ("queue 1 + 1 | Queue", "//0 //0 //0"),
        ("queue 2 a in x, y", "x//0 x//0 y//1 y//1"),
        ("queue a in [1::2] (p q r s)", "q//1 s//3"),
        ("queue a, b from rows", "1/2,3/0 x/y the, rest/1 only//2"),
        ("queue a b from ( | 1 2 | # no | 3 | )", "1/2/0 3//1"),
        ("queue a from echo printed |", "printed//0"),
        ("queue a matching files *.in ./*.in", "a.in//0 ./a.in//1"),
    ] {
        let jobs = read(&format!("output = $(a)/$(b)/$(Row) | {queue}")).unwrap().0;
        assert_eq!(
            jobs.iter().map(|job| job["Out"].as_str().unwrap()).collect::<Vec<_>>().join(" "),
            outputs,
            "{queue}"
        );
    }
}

#[test]
fn sizes_have_units() {
    let sizes =
        column("request_memory = $(s) | queue s from ( | 100 | 1.5g | 2 GiB | 1025K | 3 * 4 | )", "RequestMemory");
    assert_eq!(sizes, json!([100, 1536, 2048, 2, 12]));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "executable = run\narguments = é \\\n  b\nqueue x in (\n1\n2\n)\n";
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let others = [
        text.replace('\n', " \r\n"),
        text.replace('\n', "\r"),
        format!("\u{feff}{text}"),
        text.replace("queue", "\tQUEUE"),
    ];
    for bytes in others.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(read_bytes(&bytes).unwrap(), read_bytes(text.as_bytes()).unwrap());
    }
    assert_eq!(read_bytes(b"# \xe9\noutput = \xe9").unwrap_err(), "j: line 2 is not UTF-8: save the file as that");
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    let doubling: String = (0..40).map(|at| format!("m{at} = $(m{0})$(m{0}) | ", at + 1)).collect();
    for (lines, start) in [
        ("output = o", "j: there is no queue line"),
        ("arguments = -c \"a b\" | queue", "j:2: arguments: a \" inside"),
        ("request_memory = 2 gigs | queue", "j:2: request_memory: `2 gigs` is neither"),
        ("+Name = two words | queue", "j:2: MY.Name: `two words` is no expression"),
        ("universe = grid | queue", "j:2: universe: `grid` is not supported"),
        ("Cron_Minute = 5 | queue", "j:2: Cron_Minute is not supported"),
        ("if true | queue", "j:2: this if has no endif"),
        ("queue x in ( | a", "j:2: the list is not closed"),
        ("queue 100001", "j:2: one file makes at most"),
        ("include : j", "j:2: j: includes go 20 deep"),
        ("output = $(a) | a = $(b) | b = $(a) | queue", "j:2: output: macros are nested"),
        (&format!("output = $(m0) | {doubling}queue"), "j:2: output: the macros of this line expand"),
    ] {
        let error = read(lines).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn no_file_takes_the_memory_or_the_time() {
    let big = format!("big = {}", "x".repeat(1 << 20));
    for (lines, words) in [
        (format!("{big} | {}", "big = $(big) | ".repeat(20_000)), "more than 256 MiB"),
        (format!("a = {}", "$(a:".repeat(1 << 18)), "more than 256 MiB"),
        (format!("output = {} | queue", "$INT(1,%999d)".repeat(10_000)), "more than 4 MiB"),
        (format!("{big} | output = $STRING(big,{}) | queue", "%s".repeat(100_000)), "does not suit"),
        (format!("queue {} in ({})", "a ".repeat(100_000), "1 ".repeat(100_000)), "more than 256 MiB"),
        (format!("queue in ({})", "a ".repeat(2_000_001)), "at most 2000000 items"),
    ] {
        assert!(read(&lines).unwrap_err().contains(words), "{}", &lines[..40]);
    }
}

#[test]
fn what_has_no_effect_is_noted() {
    assert!(read("leave_in_queue = time() - QDate < 9 | queue").unwrap().1.contains("leave_in_queue; condor_history"));
    let notes = read("rank = Mips | ouput = o | nice_user = true | notification = never | queue").unwrap().1;
    let unused = "j:3: nothing uses `ouput`: is it misspelt, or after the queue line?";
    assert_eq!(notes, format!("j:2: without a pool there is no use for rank, nice_user\n{unused}\n"));
}

#[test]
fn the_manual_names_each_command_that_is_not_honoured() {
    let manual = include_str!("../../../../docs/htcondor.md");
    for name in REFUSED.iter().map(|(names, _)| *names).chain([NOTED]).flat_map(|names| names.split(' ')) {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_words_come_through_the_new_syntax(words in prop::collection::vec(r#"[a'" \\é#]{0,5}"#, 1..4)) {
        let quoted: Vec<_> = words.iter().map(|word| format!("'{}'", word.replace('\'', "''").replace('"', "\"\""))).collect();
        prop_assert_eq!(column(&format!("arguments = \"{}\" | queue", quoted.join(" ")), "argv"), json!([words]));
    }

    #[test]
    fn any_text_is_read_or_refused(text in r"(?s).{0,40}") {
        for start in ["", "arguments = ", "environment = ", "request_memory = ", "+A = ", "if ", "queue x in "] {
            let read = read(&format!("{start}{text} | queue"));
            prop_assert!(read.is_ok() || read.unwrap_err().starts_with('j'));
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_refused(edits in prop::collection::vec(any::<(usize, u8, u8)>(), 0..4)) {
        let file = r#"executable = run
            n = $(Process) * 2
            arguments = "a 'b c' $INT(n,%03d) $Fnx(b) $SUBSTR(b,1,-1) $CHOICE(Step,x,y) $$(Memory) $(no:d)"
            environment = "A='1 2'"
            if version >= 9.0
              include : more
            elif defined m
              +Tag = strcat("a", $(n))
            endif
            note @=end
              text
            @end
            request_memory = 1.5 GB
            requirements = Memory > 3 && \
              OpSys == "LINUX"
            transfer_input_files = a.in, http://h/b
            transfer_output_remaps = "a = b; c\;d = e"
            retry_until = ExitCode == 3
            queue 2 a, b from [0:2] rows
            queue a in (
              x y
            )"#;
        if let Err(why) = read_bytes(&mutated(file.as_bytes(), &edits)) {
            prop_assert!(!edits.is_empty() && why.contains(": "), "{why}");
        }
    }

    #[test]
    fn any_line_is_read_or_refused(line in r"(queue |output = |if |a)?(\$|\(|\)|\[|\]|:|,| |é|1|-|x|in |INT|F|SUBSTR|@=|\\){0,9}") {
        let read = read(&format!("{line} | queue"));
        prop_assert!(read.is_ok() || read.unwrap_err().starts_with('j'));
    }
}
