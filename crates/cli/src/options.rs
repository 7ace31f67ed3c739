//! The options that describe a job, which `run` and `submit` share. Each is one row of a table, and is named after its
//! field of [`JobSpec`].

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

use clap::{
    Arg, ArgAction, ArgMatches, Command,
    builder::{TypedValueParser, ValueParser, ValueParserFactory},
};
use jobcell::{
    Bandwidth, CpuSet, Cpus, Device, Endpoint, Health, JobSpec, Network, OnOom, Port, Restart, Rlimit, Rootfs, Size,
    Span, Text, Volume,
    surroundings::{Fetch, ImageSource, Output, Pull},
};

type Change = Box<dyn FnOnce(&mut JobSpec)>;

struct Row {
    long: &'static str,
    short: Option<char>,
    /// A flag has none.
    value_name: Option<&'static str>,
    help: &'static str,
    parser: fn() -> ValueParser,
    take: fn(&mut ArgMatches) -> Change,
}

/// A row is the help, the names, the type of the value, and what each value that is given does to the spec.
macro_rules! table {
    (|$spec:ident, $it:ident| $(
        $help:literal [$long:literal $(or $short:literal)? $(, $value_name:literal)?] $type:ty => $change:expr;
    )*) => {
        const TABLE: &[Row] = &[$(Row {
            long: $long,
            short: table!($($short)?),
            value_name: table!($($value_name)?),
            help: $help,
            parser: || clap::value_parser!($type).into(),
            take: |matches| take::<$type>(matches, $long, |$spec, $it| $change),
        }),*];
    };
    () => { None };
    ($given:literal) => { Some($given) };
}

table! { |spec, it|
    "Memory for all processes together, swap included, such as 512M or 2G"
        ["memory" or 'm', "SIZE"] Size => spec.memory = Some(it);
    "CPU time per second, in CPUs, such as 2 or 0.5"
        ["cpus", "N"] Cpus => spec.cpus = Some(it);
    "Processes and threads at one time [default: a quarter of the host's, at most 32768]"
        ["pids", "N"] u32 => spec.pids = Some(it);
    "Wall time, such as 90, 1h30m or 01:30:00"
        ["timeout" or 't', "TIME"] Span => spec.timeout = Some(it);
    "Swap that is granted on top of --memory"
        ["swap", "SIZE"] Size => spec.swap = Some(it);
    "Share of contended CPUs, from 1 to 10000 [default: 100]"
        ["cpu-weight", "N"] u32 => spec.cpu_weight = Some(it);
    "CPUs to run on, such as 0-3,8"
        ["cpuset", "LIST"] CpuSet => spec.cpuset = Some(it);
    "Bytes per second read from the disk of PATH, or of the job's directory"
        ["read-bps", "[PATH:]SIZE"] Bandwidth => spec.read_bps.push(it);
    "Bytes per second written to it"
        ["write-bps", "[PATH:]SIZE"] Bandwidth => spec.write_bps.push(it);
    "A limit on each process, such as nofile=1024 or stack=8M:unlimited"
        ["rlimit", "NAME=SOFT[:HARD]"] Rlimit => spec.rlimit.push(it);
    "CPU time of all processes together"
        ["cpu-time", "TIME"] Span => spec.cpu_time = Some(it);
    "Time between SIGTERM and SIGKILL when the job is stopped [default: 10s]"
        ["grace", "TIME"] Span => spec.grace = Some(it);
    "Whether the whole job ends when the kernel kills one process [default: kill]"
        ["on-oom", "kill|continue"] OnOom => spec.on_oom = it;
    "Run as this user, by name or number"
        ["user" or 'u', "USER[:GROUP]"] String => spec.user = Some(it);
    "Set a variable; without a value, pass on the caller's"
        ["env" or 'e', "NAME[=VALUE]"] OsString => spec.env.extend(variable(&it));
    "Leave a variable out"
        ["unset-env", "NAME"] OsString => spec.unset_env.push(Text(it));
    "Leave out all variables but those of --env"
        ["clear-env"] bool => spec.clear_env |= it;
    "Directory to start in"
        ["workdir" or 'w', "DIR"] OsString => spec.workdir = Some(Text(it));
    "For code that is not trusted: a read-only host without homes, no network, no privileges"
        ["sandbox"] bool => spec.sandbox |= it;
    "Let the sandbox make Unix sockets, and so reach those of the host that it sees"
        ["unix-sockets"] bool => spec.unix_sockets |= it;
    "Directory that is the job's root; its changes are kept only with :rw"
        ["rootfs", "DIR[:rw]"] Rootfs => spec.rootfs = Some(it);
    "Show a path or a named volume in the job; tmpfs:TARGET[:SIZE] is an empty directory in memory"
        ["volume" or 'v', "SOURCE[:TARGET][:ro]"] Volume => spec.volume.push(it);
    "The host's network, none, or that of a CNI configuration [default: host, and none in a sandbox]"
        ["network", "host|none|NAME"] Network => spec.network = Some(it);
    "Give the job a free port in $PORT_NAME, or map one into its CNI network"
        ["port", "NAME|[HOST:]PORT[/udp]"] Port => spec.port.push(it);
    "Allow this device, and deny those that are not named"
        ["device", "PATH[:TARGET][:r]"] Device => spec.device.push(it);
    "GPUs that the job has to itself; it is denied the others"
        ["gpus", "N"] u32 => spec.gpus = Some(it);
    "Share the caller's PID, mount and IPC namespaces, even as root"
        ["no-namespaces"] bool => spec.no_namespaces |= it;
    "Start in a fresh private directory, which is removed afterwards"
        ["scratch"] bool => spec.scratch |= it;
    "Space for the scratch and the changes to an image together"
        ["disk", "SIZE"] Size => spec.disk = Some(it);
    "Put a path or URL into the scratch, and unpack it if it is an archive. Options: sha256=HEX, to=PATH, \
     unpack[=no], executable, cache=no"
        ["fetch", "SOURCE[#OPTION,...]"] Input => spec.fetch.push(it.0);
    "Bring a file, directory or pattern back from the scratch"
        ["output", "PATH[:DESTINATION]"] Output => spec.output.push(it);
    "Run in an image: from a registry, an OCI layout, or a file of `docker save`"
        ["image", "NAME|PATH"] ImageSource => spec.image = Some(it);
    "When to ask the image's registry [default: missing]"
        ["pull", "missing|always|never"] Pull => spec.pull = it;
    "Run this in place of the image's entrypoint; '' for none"
        ["entrypoint", "PROGRAM"] OsString => spec.entrypoint = Some(Text(it));
    "Stop the job as unhealthy when this shell script, run inside it, keeps failing"
        ["health-cmd", "SCRIPT"] OsString => health(spec).cmd = Some(Text(it));
    "Likewise when a GET on the job's loopback gets no status from 200 to 399"
        ["health-http", "PORT[/PATH]"] Endpoint => health(spec).http = Some(it);
    "Likewise when this port of the job takes no connection"
        ["health-tcp", "PORT"] Endpoint => health(spec).tcp = Some(it);
    "Pause between two checks [default: 10s]"
        ["health-interval", "TIME"] Span => health(spec).interval = Some(it);
    "Time that one check may take [default: 10s]"
        ["health-timeout", "TIME"] Span => health(spec).timeout = Some(it);
    "Checks that must fail in a row [default: 3]"
        ["health-retries", "N"] u32 => health(spec).retries = Some(it);
    "Time in which failures do not count, until the first check has passed [default: 30s]"
        ["health-start-period", "TIME"] Span => health(spec).start_period = Some(it);
    "Time before the first check"
        ["health-delay", "TIME"] Span => health(spec).delay = Some(it);
    "Start the job again, at most N times"
        ["restart", "on-failure|always[:N]"] Restart => spec.restart = it;
    "Pause before the first restart; it doubles with each, up to 5m [default: 1s]"
        ["restart-delay", "TIME"] Span => spec.restart_delay = Some(it);
}

fn take<T: Clone + Send + Sync + 'static>(matches: &mut ArgMatches, name: &str, change: fn(&mut JobSpec, T)) -> Change {
    let values = matches.remove_many(name).into_iter().flatten();
    Box::new(move |spec| values.for_each(|value| change(spec, value)))
}

fn health(spec: &mut JobSpec) -> &mut Health {
    spec.health.get_or_insert_default()
}

impl Row {
    fn arg(&self) -> Arg {
        let arg = Arg::new(self.long).long(self.long).short(self.short).help(self.help).help_heading("Job options");
        match self.value_name {
            Some(name) => arg.value_name(name).value_parser((self.parser)()).action(ArgAction::Append),
            None => arg.action(ArgAction::SetTrue),
        }
    }

    /// Whether this option may be in a word that begins with a dash.
    fn may_be_in(&self, word: &[u8]) -> bool {
        match word.strip_prefix(b"--") {
            Some(rest) => matches!(rest.strip_prefix(self.long.as_bytes()), Some([] | [b'=', ..])),
            None => self.short.is_some_and(|short| word.contains(&(short as u8))),
        }
    }
}

/// The job options of one command line.
pub struct JobOptions {
    changes: Vec<Change>,
    names_health_check: bool,
}

impl JobOptions {
    /// Adds to `command` only the options that `words` may name. Describing all to the parser takes a tenth of the time
    /// of a whole job.
    pub fn describe_for(words: &[OsString], command: Command) -> Command {
        let dashed: Vec<_> = words.iter().map(|word| word.as_bytes()).filter(|word| word.starts_with(b"-")).collect();
        command.args(TABLE.iter().filter(|row| dashed.iter().any(|word| row.may_be_in(word))).map(Row::arg))
    }

    /// Puts into `spec` what was given, and leaves the rest of it as it is.
    pub fn apply(self, spec: &mut JobSpec) {
        if let Some(health) = spec.health.as_mut().filter(|_| self.names_health_check) {
            (health.cmd, health.command, health.http, health.tcp) = Default::default();
        }
        self.changes.into_iter().for_each(|change| change(spec));
    }
}

impl clap::Args for JobOptions {
    fn augment_args(command: Command) -> Command {
        command.args(TABLE.iter().map(Row::arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for JobOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Self::from_arg_matches_mut(&mut matches.clone())
    }

    fn from_arg_matches_mut(matches: &mut ArgMatches) -> Result<Self, clap::Error> {
        let given: Vec<_> = matches.ids().filter_map(|id| TABLE.iter().find(|row| id == row.long)).collect();
        Ok(Self {
            names_health_check: given.iter().any(|row| ["health-cmd", "health-http", "health-tcp"].contains(&row.long)),
            changes: given.iter().map(|row| (row.take)(matches)).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

/// An input that is read without quoting a wrong one, which may hold a password.
#[derive(Clone)]
struct Input(Fetch);

#[derive(Clone)]
struct Discreet;

impl ValueParserFactory for Input {
    type Parser = Discreet;

    fn value_parser() -> Discreet {
        Discreet
    }
}

impl TypedValueParser for Discreet {
    type Value = Input;

    fn parse_ref(&self, _: &Command, _: Option<&Arg>, value: &OsStr) -> Result<Input, clap::Error> {
        let parsed = value.to_str().map_or_else(|| Ok(Fetch::new(Text::new(value))), str::parse).map(Input);
        parsed.map_err(|why| clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("--fetch: {why}")))
    }
}

/// `NAME=VALUE`, or `NAME` with the caller's value if it has one.
fn variable(setting: &OsStr) -> Option<(Text, Text)> {
    let mut parts = setting.as_bytes().splitn(2, |byte| *byte == b'=').map(|part| Text::new(OsStr::from_bytes(part)));
    let name = parts.next()?;
    // An empty name goes on, to be refused with the rest of the spec.
    let value =
        parts.next().or_else(|| std::env::var_os(&name).map(Text)).or_else(|| name.is_empty().then(Text::default));
    Some((name, value?))
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};
    use serde_json::{Value, json};

    use super::*;

    /// What `line` makes of `spec`, which is the same with all options described and with those that it names.
    fn applied(line: &str, spec: Value) -> Value {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let bare = || Command::new("run").no_binary_name(true);
        let [all, named] = [JobOptions::augment_args(bare()), JobOptions::describe_for(&words, bare())].map(|parser| {
            let mut spec = serde_json::from_value(spec.clone()).unwrap();
            JobOptions::from_arg_matches(&parser.try_get_matches_from(&words).unwrap()).unwrap().apply(&mut spec);
            json!(spec)
        });
        assert_eq!(all, named);
        all
    }

    #[test]
    fn each_field_has_an_option_that_sets_it_alone() {
        let mut unset = schemars::schema_for!(JobSpec).to_value()["properties"].as_object().unwrap().clone();
        for row in TABLE {
            let tried =
                ["1M", "2", "/a", "a", "nofile=1", "continue", "always"].map(|it| format!("--{}={it}", row.long));
            let is_taken = |line: &String| {
                let parser = Command::new("run").arg(row.arg());
                parser.try_get_matches_from(["run", line]).is_ok()
            };
            let line = match row.long {
                "env" => "--env=A=b".into(),
                _ => tried.into_iter().find(is_taken).unwrap_or(format!("--{}", row.long)),
            };
            let field = if row.long.starts_with("health-") { "health".into() } else { row.long.replace('-', "_") };
            let spec = applied(&line, json!({}));
            assert_eq!(spec.as_object().unwrap().keys().filter(|it| *it != "command").collect::<Vec<_>>(), [&field]);
            unset.remove(&field);
        }
        unset.retain(|field, _| !["command", "called_from", "delivery", "member"].contains(&&**field));
        assert!(unset.is_empty(), "add rows for {:?}", unset.keys().collect::<Vec<_>>());
    }

    #[test]
    fn options_change_a_files_job_and_leave_the_rest() {
        let file = json!({"pids": 1, "scratch": true, "volume": ["./a"], "health": {"tcp": "80", "retries": 2}});
        let spec = applied("--pids 2 -m1G --pids=3 -v ./b --health-cmd true", file);
        let health = json!({"cmd": "true", "retries": 2});
        let expected = json!({
            "command": [], "memory": "1GiB", "pids": 3, "scratch": true, "volume": ["./a", "./b"], "health": health,
        });
        assert_eq!(spec, expected);
    }
}
