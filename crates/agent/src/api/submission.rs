//! What a caller asks the queue to run.

use std::{collections::BTreeMap, ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use jobcell::{Cpus, JobSpec, Size, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Code, Indexes, JobId, Name, Problem};

/// The kernel's limit on one argument, with its NUL.
const LONGEST_ARGUMENT: usize = 128 << 10;
/// More than the kernel passes to a program under the usual stack limit.
const MOST_TEXT: usize = 2 << 20;
/// A spec as JSON. The queue reads it again for each job that it starts or lists.
const LARGEST_SPEC: usize = 4 << 20;
/// `PATH_MAX`.
const LONGEST_DIRECTORY: usize = 4096;
/// The `{}` in inputs and outputs, and the length of those that have one. They are filled in for each line.
const MOST_BLANKS: usize = 100;
const LONGEST_PATTERNS: usize = 64 << 10;
const LEAST_LOG_CAP: Size = Size::from_bytes(1024);
/// The words after each are searched for its script.
const MOST_SHELLS: usize = 100;
const MOST_AWAITED: usize = 10_000;
const PLACEHOLDER: &[u8] = b"{}";

/// Queues a job, or an array of jobs. A field has the name of its command-line option.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["command"]))]
pub struct Submission {
    /// What to run, and under which limits.
    #[serde(flatten, deserialize_with = "rest")]
    pub spec: JobSpec,
    /// A name for it. Submitting the same again changes nothing; submitting something else under it is an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Name>,
    /// One job for each of these indexes, which it finds in `JOBCELL_INDEX`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<Indexes>,
    /// One job for each of these, which takes the place of `{}` in the command, the inputs and the outputs. If none has
    /// a `{}`, it is the last argument.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<Vec<Text>>,
    /// Its place among its user's jobs: higher goes first.
    pub priority: i32,
    /// The CPUs to set aside for each job; by default `cpus`, or else 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_cpus: Option<Cpus>,
    /// The memory to set aside for each job; by default `memory`, or else none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_memory: Option<Size>,
    /// After an OOM kill at its own limit, run a job again with twice the memory, up to this much.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grow_memory: Option<Size>,
    /// Keep at most this much of each output stream, and at least the last half of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_cap: Option<Size>,
    /// Jobs that must succeed before it starts. If one fails, it ends as `failed_to_start`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<JobId>,
    /// Do not start it until it is released.
    pub hold: bool,
    /// The submitter's environment, which `env`, `unset_env` and `clear_env` then change.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub inherit: BTreeMap<Text, Text>,
    /// The submitter's directory. Relative paths are taken from it, and the job starts there unless told otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory: Option<Text>,
    /// The submitter's file mode mask; 18 (octal 022) by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 0o777))]
    pub umask: Option<u32>,
    /// Makes a submission without an `id` safe to repeat: any name that the caller has not used before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Name>,
}

/// Reads the fields that are not the queue's, and names the one that is wrong, which plain flattening does not.
fn rest<'de, D: Deserializer<'de>>(deserializer: D) -> Result<JobSpec, D::Error> {
    serde_path_to_error::deserialize(serde_json::Value::Object(Deserialize::deserialize(deserializer)?))
        .map_err(serde::de::Error::custom)
}

/// What a submission queued.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    /// Names the job, or the whole array.
    pub id: JobId,
    /// The indexes of an array, whose jobs are named `ID:INDEX`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<Indexes>,
    /// False if it had been submitted before.
    pub created: bool,
    /// What the submitter should know.
    pub notices: Vec<String>,
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn require(holds: bool, otherwise: &str) -> Result<(), Problem> {
    holds.then_some(()).ok_or_else(|| Code::Invalid.because(otherwise))
}

impl Submission {
    /// The most lines of `each`.
    pub const MOST_LINES: usize = 10_000_000;

    /// The indexes of its jobs, if it is an array.
    pub fn indexes(&self) -> Option<Indexes> {
        self.array.or_else(|| Some(Indexes { first: 1, last: self.each.as_ref()?.len().try_into().ok()? }))
    }

    /// Whether the job starts among the host's files, so that its `workdir` is a place there.
    pub fn sees_host(&self) -> bool {
        !self.spec.sandbox && !self.spec.has_own_root() && !self.spec.starts_elsewhere()
    }

    /// Takes the relative paths from its `directory`, which it then no longer needs, and drops the variables that the job
    /// will not inherit, so that they are not stored.
    pub fn settle(&mut self) -> Result<(), Problem> {
        // Its limits bound the work below.
        self.spec.validate().map_err(|invalid| Code::Invalid.because(invalid))?;
        self.inherit.retain(|name, _| self.spec.inherits(name));
        let Some(Text(directory)) = self.directory.take() else { return Ok(()) };
        let here = Path::new(&directory);
        require(here.is_absolute(), "directory is relative, and the agent does not know to what: begin it with /")?;
        require(directory.len() < LONGEST_DIRECTORY, "directory is longer than a path can be: go to a higher one")?;
        let blanks = |spec: &JobSpec| json(&(&spec.fetch, &spec.output)).matches("{}").count();
        let meant = self.indexes().map(|_| blanks(&self.spec));
        self.spec.anchor(here);
        require(
            meant.is_none_or(|meant| meant == blanks(&self.spec)),
            "the directory has {} in its name, which each job would fill in for its inputs and outputs: go to another",
        )?;
        if self.sees_host() {
            let moved = self.spec.workdir.take().map(|workdir| Text(here.join(workdir).into()));
            if let Some((pwd, moved)) = self.inherit.get_mut(&Text::new("PWD")).zip(moved.clone()) {
                *pwd = moved;
            }
            self.spec.workdir = moved.or(Some(Text(directory)));
        }
        Ok(())
    }

    /// Checks what can be checked without an agent.
    pub fn validate(&self) -> Result<(), Problem> {
        let spec = &self.spec;
        spec.validate().map_err(|invalid| Code::Invalid.because(invalid))?;
        require(self.array.is_none() || self.each.is_none(), "--array and --each both make an array: give one")?;
        require(
            self.each.is_none() || spec.member.is_empty(),
            "--each needs a command, which a group lacks: use --array",
        )?;
        require(self.each.as_ref().is_none_or(|items| !items.is_empty()), "--each has no lines, so nothing would run")?;
        require(
            self.request_cpus.zip(spec.cpus).is_none_or(|(request, limit)| request <= limit)
                && self.request_memory.zip(spec.memory).is_none_or(|(request, limit)| request <= limit),
            "a request is above its limit: lower the request, or raise --cpus or --memory",
        )?;
        self.check_growth()?;
        require(self.after.len() <= MOST_AWAITED, "--after names more than 10000 jobs: wait for an array instead")?;
        require(self.log_cap.is_none_or(|cap| cap >= LEAST_LOG_CAP), "--log-cap is too small: give at least 1K")?;
        require(self.umask.is_none_or(|umask| umask <= 0o777), "umask is at most 511, which is octal 777")?;
        require(
            !self.sees_host() || spec.workdir.as_ref().is_none_or(|workdir| Path::new(&workdir.0).is_absolute()),
            "workdir is relative, and the agent does not know to what: begin it with /",
        )?;
        let mut anchored = spec.clone();
        anchored.anchor(Path::new("/"));
        require(
            (&anchored.fetch, &anchored.output, &anchored.image) == (&spec.fetch, &spec.output, &spec.image),
            "the path of an input, an image or an output's destination is relative or missing: begin it with /",
        )?;
        require(
            self.inherit.keys().all(|name| !name.is_empty() && !name.as_bytes().contains(&b'=')),
            "the name of an inherited variable is empty or holds '='",
        )?;
        let variables = self.inherit.iter().chain(&spec.env).map(|(name, value)| name.len() + 1 + value.len());
        let sizes = variables.chain(spec.command.iter().map(|argument| argument.len()));
        let placeholders = spec.command.iter().map(|argument| split(argument).count() - 1).sum::<usize>().max(1);
        let longest_item = self.each.iter().flatten().map(|item| item.len()).max().unwrap_or(0);
        if sizes.clone().chain([longest_item]).any(|size| size >= LONGEST_ARGUMENT)
            || sizes.map(|size| size + 1).sum::<usize>() + placeholders * longest_item > MOST_TEXT
        {
            let why = "Linux passes a program at most 128K in one argument or variable, and 2M in all: use a file";
            return Err(Code::TooLarge.because(why));
        }
        if json(spec).len() > LARGEST_SPEC {
            return Err(Code::TooLarge.because("the job's command and options are larger than 4 MiB: use a file"));
        }
        self.check_files_of_items()?;
        self.check_for_shell()
    }

    fn check_growth(&self) -> Result<(), Problem> {
        let Some(most) = self.grow_memory else { return Ok(()) };
        require(self.spec.memory.is_some(), "--grow-memory needs a limit to start from: give --memory too")?;
        require(
            self.spec.memory <= Some(most),
            "--grow-memory is below --memory: give the most that the job may have",
        )?;
        require(
            self.spec.member.iter().all(|member| member.job.memory.is_none()),
            "--grow-memory raises the group's limit, and a member has its own: leave out one of them",
        )
    }

    /// Refuses a line that would take an input or an output out of the scratch.
    fn check_files_of_items(&self) -> Result<(), Problem> {
        fn patterns<T: Clone + Serialize>(all: &[T]) -> Vec<T> {
            all.iter().filter(|one| json(one).contains("{}")).cloned().collect()
        }
        if self.indexes().is_none() {
            return Ok(());
        }
        let (fetch, output) = (patterns(&self.spec.fetch), patterns(&self.spec.output));
        let text = json(&(&fetch, &output));
        require(
            text.len() <= LONGEST_PATTERNS && text.matches("{}").count() <= MOST_BLANKS,
            "inputs and outputs have more than 100 of {}, or more than 64 KiB around them: name their directory",
        )?;
        let mut files = JobSpec::default();
        self.each.iter().flatten().try_for_each(|item| {
            files.fetch.clone_from(&fetch);
            files.output.clone_from(&output);
            files.fill_in(item).map_err(|why| Code::Invalid.because(format_args!("with '{item}' for {{}}: {why}")))
        })
    }

    /// Refuses to paste a line into the text of a shell script where the shell would obey it.
    fn check_for_shell(&self) -> Result<(), Problem> {
        let is_shell = |word: &Text| {
            let name = Path::new(&word.0).file_name().and_then(OsStr::to_str);
            matches!(name, Some("sh" | "ash" | "bash" | "dash" | "ksh" | "zsh" | "fish" | "csh" | "tcsh"))
        };
        let command = &self.spec.command;
        let shells = || (0..command.len()).filter(|at| self.each.is_some() && is_shell(&command[*at]));
        require(shells().count() <= MOST_SHELLS, "the command of --each names more than 100 shells: use a script")?;
        let mut scripts = shells().flat_map(|at| script(&command[at..]));
        // A script that is only `{}` runs each line as a command, on purpose.
        if !scripts.any(|script| script.as_bytes() != PLACEHOLDER && split(script).count() > 1) {
            return Ok(());
        }
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_./:=,+@%-".contains(byte);
        let is_special = |item: &&Text| !item.as_bytes().iter().all(is_plain);
        self.each.iter().flatten().find(is_special).map_or(Ok(()), |item| {
            let fix = r#"pass it as an argument, as in sh -c 'xz "$1"' sh {}"#;
            Err(Code::Invalid.because(format_args!("{{}} is inside a shell script, which would obey '{item}': {fix}")))
        })
    }

    /// The command of the job that has this line of `each`.
    pub fn command_for(&self, item: Option<&Text>) -> Vec<Text> {
        let command = &self.spec.command;
        let Some(item) = item else { return command.clone() };
        if command.iter().all(|argument| split(argument).count() == 1) && !self.spec.has_blanks() {
            return command.iter().chain([item]).cloned().collect();
        }
        let fill = |argument| Text::new(OsStr::from_bytes(&split(argument).collect::<Vec<_>>().join(item.as_bytes())));
        command.iter().map(fill).collect()
    }
}

/// The words of a shell's command line from its `-c` to its script. Those after it are arguments, which are not obeyed.
fn script(words: &[Text]) -> &[Text] {
    let has_flag = |word: &Text, letters: &[u8]| match word.as_bytes() {
        [b'-', b'-', ..] => false,
        [b'-' | b'+', flags @ ..] => flags.iter().any(|flag| letters.contains(flag)),
        _ => false,
    };
    let takes_script = |word: &Text| has_flag(word, b"c") || word.as_bytes().starts_with(b"--command");
    let words = &words[words.iter().position(takes_script).unwrap_or(words.len())..];
    // The word after `-o` or `-O` names an option.
    let is_script = |pair: &[Text]| !matches!(pair[1].as_bytes(), [b'-' | b'+', ..]) && !has_flag(&pair[0], b"oO");
    words.windows(2).position(is_script).map_or(words, |at| &words[..at + 2])
}

/// The pieces of an argument around each `{}`.
fn split(argument: &Text) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(argument.as_bytes());
    std::iter::from_fn(move || {
        let text = rest?;
        let found = text.windows(PLACEHOLDER.len()).position(|pair| pair == PLACEHOLDER);
        rest = found.map(|at| &text[at + PLACEHOLDER.len()..]);
        Some(&text[..found.unwrap_or(text.len())])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn each(command: &[&str], item: &str) -> Submission {
        Submission { spec: JobSpec::new(command), each: Some(vec![Text::new(item)]), ..Default::default() }
    }

    #[test]
    fn a_line_stays_one_argument_and_is_not_expanded_again() {
        let item = Text::new("a {} b");
        let command = each(&["cp", "{}", "{}.{}"], "").command_for(Some(&item));
        assert_eq!(command, JobSpec::new(["cp", "a {} b", "a {} b.a {} b"]).command);
        assert_eq!(each(&["xz"], "").command_for(Some(&item)), JobSpec::new(["xz", "a {} b"]).command);
    }

    #[test]
    fn a_line_that_names_an_input_or_an_output_is_no_argument() {
        for (fetch, output, words) in
            [("{}", "b", 1), ("a#to={}", "b", 1), ("a", "{}", 1), ("a", "b:{}", 1), ("a", "b", 2)]
        {
            let mut job = each(&["make"], "");
            (job.spec.fetch, job.spec.output) = (vec![fetch.parse().unwrap()], vec![output.parse().unwrap()]);
            assert_eq!(job.command_for(Some(&Text::new("line"))).len(), words, "{fetch} {output}");
        }
    }

    #[test]
    fn the_name_of_the_directory_is_never_filled_in() {
        let settled = |directory, outputs: &[&str]| {
            let mut job = Submission { directory: Some(Text::new(directory)), ..each(&["make"], "a") };
            job.spec.output = outputs.iter().map(|output| output.parse().unwrap()).collect();
            job.settle().is_ok()
        };
        assert_eq!([settled("/a", &["b:{}"]), settled("/{}", &[]), settled("/{}", &["b"])], [true, true, false]);
    }

    #[test]
    fn a_line_is_never_pasted_where_a_shell_would_obey_it() {
        assert!(each(&["nice", "/bin/bash", "-ec", "xz {}"], "a; rm b").validate().is_err());
        assert_eq!(each(&["sh", "-c", "xz {}"], "a.txt").validate(), Ok(()));
        assert_eq!(each(&["sh", "-c", "xz \"$1\"", "sh", "{}"], "a; rm b").validate(), Ok(()));
        assert_eq!(each(&["sh", "-c", "{}"], "a; b").validate(), Ok(()));
    }

    #[test]
    fn no_two_lists_multiply_without_bound() {
        let refusal = |change: &dyn Fn(&mut Submission)| {
            let mut submission = each(&["true"], "a");
            change(&mut submission);
            submission.settle().and_then(|()| submission.validate()).unwrap_err().message
        };
        let outputs = |text: &str, count| vec![text.parse().unwrap(); count];
        assert!(refusal(&|it| it.spec.output = outputs("a:/b", 10_001)).contains("10000 outputs"));
        assert!(refusal(&|it| it.spec.output = outputs("a:/{}", 101)).contains("more than 100 of {}"));
        assert!(refusal(&|it| it.spec.unset_env = vec![Text::new("A"); 1001]).contains("at most 1000"));
        assert!(refusal(&|it| it.spec.command = vec![Text::new("sh"); 101]).contains("100 shells"));
        assert!(refusal(&|it| it.directory = Some(Text::new("/".repeat(4096)))).contains("longer than a path"));
        assert!(refusal(&|it| it.spec.user = Some("a".repeat(LARGEST_SPEC))).contains("4 MiB"));
    }

    #[test]
    fn a_wrong_field_is_named() {
        let error = |json| serde_json::from_str::<Submission>(json).unwrap_err().to_string();
        assert!(error(r#"{"command": ["true"], "memroy": "1G"}"#).contains("unknown field `memroy`"));
        assert!(error(r#"{"command": ["true"], "pids": "many"}"#).starts_with("pids: "));
        let good: Submission = serde_json::from_str(r#"{"command": ["true"], "priority": 2}"#).unwrap();
        assert_eq!((good.priority, good.spec), (2, JobSpec::new(["true"])));
    }
}
