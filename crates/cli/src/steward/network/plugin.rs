//! Calling one CNI plugin. It runs as a job, which bounds its time and ends all that it has started.

use std::{
    env,
    fs::File,
    io::{self, Read, Seek},
    path::Path,
    time::Duration,
};

use jobcell::{Command, JobSpec, Outcome, Report, Span, Text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::steward::errand::{memory_file, memory_file_with};

const DIRECTORIES: &str = "/opt/cni/bin:/usr/libexec/cni:/usr/lib/cni";
/// Plugins run `iptables`.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const PATIENCE: Span = Span(Duration::from_secs(30));
const LONGEST_ANSWER: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Plugin {
    program: Text,
    /// Where it finds others.
    directories: Text,
    patience: Span,
    input: Value,
}

pub struct Call {
    pub command: Command,
    kind: Text,
    owes_result: bool,
    patience: Span,
    output: [File; 2],
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Hung(String),
    /// It has died, or has said something else than a result.
    #[error("{0}")]
    Broken(String),
}

impl Plugin {
    /// The one in `CNI_PATH` whose `type` the input has.
    pub fn find(input: Value) -> io::Result<Self> {
        let directories = Text(env::var_os("CNI_PATH").unwrap_or_else(|| DIRECTORIES.into()));
        let kind = input["type"].as_str().unwrap_or_default();
        let program =
            env::split_paths(&directories).flat_map(std::path::absolute).map(|directory| directory.join(kind));
        let program = program.filter(|_| !kind.contains('/')).find(|program| program.is_file()).ok_or_else(|| {
            let kind = Text::new(kind);
            io::Error::other(format!("there is no CNI plugin {kind} in {directories}: install it, or set CNI_PATH"))
        })?;
        let patience = env::var("JOBCELL_CNI_TIMEOUT").map_or(Some(PATIENCE), |text| text.parse().ok());
        let patience = patience.filter(|patience| !patience.0.is_zero());
        let patience =
            patience.ok_or_else(|| io::Error::other("JOBCELL_CNI_TIMEOUT is wrong: give a time such as 30s"))?;
        Ok(Self { program: Text::new(program), directories, patience, input })
    }

    pub fn call(&self, verb: &str, id: &str, namespace: Option<&Path>, result: Option<&Value>) -> io::Result<Call> {
        let mut input = self.input.clone();
        result.into_iter().for_each(|result| input["prevResult"] = result.clone());
        let output = [memory_file()?, memory_file()?];
        let mut spec = JobSpec::new([&self.program]);
        spec.no_namespaces = true;
        let mut command = Command::from(spec);
        command.stdin(memory_file_with(&input)?).stdout(output[0].try_clone()?).stderr(output[1].try_clone()?);
        command.timeout(self.patience.0).grace(Duration::ZERO).env_remove("CNI_ARGS");
        command.envs([("CNI_COMMAND", verb), ("CNI_CONTAINERID", id), ("CNI_IFNAME", "eth0")]);
        command.env("CNI_NETNS", namespace.unwrap_or(Path::new(""))).env("CNI_PATH", &self.directories);
        command.env("PATH", env::var("PATH").map_or(PATH.into(), |own| format!("{own}:{PATH}")));
        let kind = Text::new(input["type"].as_str().unwrap_or_default());
        Ok(Call { command, kind, owes_result: verb == "ADD", patience: self.patience, output })
    }
}

impl Call {
    /// The result, if the plugin has printed one.
    pub fn answer(self, report: &Report) -> Result<Option<Value>, Fault> {
        let Self { kind, owes_result, patience, output, .. } = self;
        let [answer, messages] = output.map(|mut file| {
            let mut bytes = Vec::new();
            let _ = file.rewind().and_then(|()| file.take(LONGEST_ANSWER).read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).trim().to_owned()
        });
        let object = |text| serde_json::from_str::<Value>(text).ok().filter(Value::is_object);
        let json = object(&answer);
        let say = |what: &str| format!("the plugin {kind} {}", Text::new(format!("{what:.400}")));
        match report.outcome {
            _ if report.success() && (json.is_some() || answer.is_empty() && !owes_result) => Ok(json),
            _ if answer.len() as u64 >= LONGEST_ANSWER => Err(Fault::Broken(say("has printed more than 1 MiB"))),
            _ if report.success() => Err(Fault::Broken(say("has printed no result"))),
            Outcome::TimedOut => {
                Err(Fault::Hung(say(&format!("has not answered in {patience}: see JOBCELL_CNI_TIMEOUT"))))
            }
            Outcome::Exited | Outcome::FailedToStart => {
                // The specification names both streams for it.
                let json = json.or_else(|| object(&messages)).unwrap_or_default();
                let told: Vec<_> = ["msg", "details"].iter().filter_map(|field| json[field].as_str()).collect();
                let last_word = messages.lines().next_back().unwrap_or(&report.message);
                Err(Fault::Refused(say(&format!(
                    "says: {}",
                    if told.is_empty() { last_word.into() } else { told.join("; ") }
                ))))
            }
            _ => Err(Fault::Broken(say(&format!("has failed: {}", report.message)))),
        }
    }
}
