//! A real Nomad cluster, from `tools/nomad-cluster`, in network and mount namespaces of its own.

use std::{fmt::Display, path::PathBuf};

use serde_json::{Value, json};

use crate::{Cgroup, Ended, Process, Running, Script, Signal, read, sh, wait_until};

const TOOL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/nomad-cluster");
/// Where `tools/setup` has put Nomad. A test has a `HOME` of its own.
const CACHE: &str = match option_env!("XDG_CACHE_HOME") {
    Some(cache) => cache,
    None => concat!(env!("HOME"), "/.cache"),
};

/// A server and its clients.
pub struct Cluster {
    tool: Running,
    /// The tool's `NOMAD_CLUSTER_DIR`.
    pub dir: PathBuf,
}

impl Cluster {
    /// `options` are the tool's, as the shell reads them.
    pub fn start(options: impl Display) -> Self {
        Self::start_with("", options)
    }

    /// `variables` are assignments for the agents.
    pub fn start_with(variables: &str, options: impl Display) -> Self {
        let inside = r#"sh -c 'export -p >"$NOMAD_CLUSTER_DIR/variables"; echo "$NOMAD_CLUSTER_DIR"; exec cat'"#;
        let mut tool = sh(format!("{variables} XDG_CACHE_HOME='{CACHE}' exec {TOOL} {options} {inside}")).start();
        Self { dir: tool.line().into(), tool }
    }

    /// A line for the shell that runs a script in the cluster's namespaces, with its variables.
    pub fn command(&self, script: impl Display) -> String {
        let script = format!(". {}/variables\n{script}", self.dir.display()).replace('\'', r"'\''");
        format!("exec nsenter -t {} -n -m -w sh -c '{script}'", self.tool.process().pid)
    }

    /// A script there.
    pub fn sh(&self, script: impl Display) -> Script {
        sh(self.command(script))
    }

    /// Runs a script.
    pub fn run(&self, script: impl Display) -> Ended {
        self.sh(script).run()
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: impl Display) -> String {
        self.run(script).output()
    }

    /// The same, as JSON.
    #[track_caller]
    pub fn json(&self, script: impl Display) -> Value {
        serde_json::from_str(&self.ok(script)).expect("JSON")
    }

    /// Asks a cluster that is not `--secure`.
    #[track_caller]
    pub fn get(&self, path: impl Display) -> Value {
        self.json(format_args!("curl -fsS \"$NOMAD_ADDR/v1/{path}\""))
    }

    /// Registers a batch job with one group of one task, `t`, that is never tried again. Their fields are Nomad's.
    #[track_caller]
    pub fn register(&self, name: &str, group: Value, task: Value) {
        let with = |mut usual: Value, own: Value| {
            own.as_object().into_iter().flatten().for_each(|(name, value)| usual[name] = value.clone());
            usual
        };
        let task = with(json!({"Name": "t", "Driver": "jobcell", "Resources": {"CPU": 100, "MemoryMB": 32}}), task);
        let once = json!({"Name": "g", "Tasks": [task], "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            "ReschedulePolicy": {"Attempts": 0, "Unlimited": false}, "EphemeralDisk": {"SizeMB": 101}});
        let job =
            json!({"Job": {"ID": name, "Type": "batch", "Datacenters": ["*"], "TaskGroups": [with(once, group)]}});
        let mut curl = self.sh("curl -sS --fail-with-body -d @- \"$NOMAD_ADDR/v1/jobs\"").start();
        curl.send(job.to_string());
        curl.finish().status(0);
    }

    /// `server`, or `client1` and so on.
    pub fn agent(&self, name: &str) -> Process {
        Process::new(read(self.dir.join(format!("{name}.pid"))).trim().parse().expect("a pid"))
    }

    /// Kills an agent with SIGKILL.
    pub fn kill(&self, name: &str) {
        let agent = self.agent(name);
        agent.signal(Signal::KILL);
        wait_until("the agent's end", || {
            self.run(format_args!("ps -o stat= -L {} | grep -qv Z", agent.pid)).code() != 0
        });
    }

    /// Kills a client's plugin with SIGKILL.
    pub fn kill_plugin(&self, client: &str) {
        self.agent(client).descendant("nomad-driver-jo").signal(Signal::KILL);
    }

    /// Starts an agent that was killed.
    pub fn revive(&self, name: &str) {
        self.ok(format_args!(
            "cd {}; nomad agent -config {name}.hcl >>{name}.log 2>&1 & echo $! >{name}.pid",
            self.dir.display()
        ));
    }

    /// Stops the jobs and the agents, and removes the cgroups that Nomad leaves, but none of jobcell's.
    pub fn stop(self) {
        self.tool.finish().status(0);
        let is_nomads = |dir: &PathBuf| dir.iter().any(|name| name == "nomad" || name == "nomad.slice");
        wait_until("Nomad's cgroups to be empty", || {
            Cgroup::top().descendants().into_iter().filter(is_nomads).all(|dir| std::fs::remove_dir(dir).is_ok())
        });
    }
}
