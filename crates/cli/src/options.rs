//! The options that describe a job, which `run` and `submit` share.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

use jobcell::{
    Bandwidth, CpuSet, Cpus, Device, Endpoint, Health, JobSpec, Network, OnOom, Port, Restart, Rlimit, Rootfs, Size,
    Span, Text, Volume,
    surroundings::{Fetch, ImageSource, Output, Pull},
};

/// Each has the name of a field of [`JobSpec`].
#[derive(Debug, Clone, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Job options")]
pub struct JobOptions {
    #[command(flatten)]
    usual: UsualOptions,
    /// Swap that is granted on top of --memory
    #[arg(long, value_name = "SIZE")]
    swap: Option<Size>,
    /// Share of contended CPUs, from 1 to 10000 [default: 100]
    #[arg(long, value_name = "N")]
    cpu_weight: Option<u32>,
    /// CPUs to run on, such as 0-3,8
    #[arg(long, value_name = "LIST")]
    cpuset: Option<CpuSet>,
    /// Bytes per second read from the disk of PATH, or of the job's directory
    #[arg(long, value_name = "[PATH:]SIZE")]
    read_bps: Vec<Bandwidth>,
    /// Bytes per second written to it
    #[arg(long, value_name = "[PATH:]SIZE")]
    write_bps: Vec<Bandwidth>,
    /// A limit on each process, such as nofile=1024 or stack=8M:unlimited
    #[arg(long, value_name = "NAME=SOFT[:HARD]")]
    rlimit: Vec<Rlimit>,
    /// CPU time of all processes together
    #[arg(long, value_name = "TIME")]
    cpu_time: Option<Span>,
    /// Time between SIGTERM and SIGKILL when the job is stopped [default: 10s]
    #[arg(long, value_name = "TIME")]
    grace: Option<Span>,
    /// Whether the whole job ends when the kernel kills one process [default: kill]
    #[arg(long, value_name = "kill|continue")]
    on_oom: Option<OnOom>,
    /// Run as this user, by name or number
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Set a variable; without a value, pass on the caller's
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Leave a variable out
    #[arg(long, value_name = "NAME")]
    unset_env: Vec<OsString>,
    /// Leave out all variables but those of --env
    #[arg(long)]
    clear_env: bool,
    /// Directory to start in
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<OsString>,
    /// For code that is not trusted: a read-only host without homes, no network, no privileges
    #[arg(long)]
    sandbox: bool,
    /// Let the sandbox make Unix sockets, and so reach those of the host that it sees
    #[arg(long)]
    unix_sockets: bool,
    /// Directory that is the job's root; its changes are kept only with :rw
    #[arg(long, value_name = "DIR[:rw]")]
    rootfs: Option<Rootfs>,
    /// Show a path or a named volume in the job; tmpfs:TARGET[:SIZE] is an empty directory in memory
    #[arg(short, long, value_name = "SOURCE[:TARGET][:ro]")]
    volume: Vec<Volume>,
    /// The host's network, none, or that of a CNI configuration [default: host, and none in a sandbox]
    #[arg(long, value_name = "host|none|NAME")]
    network: Option<Network>,
    /// Give the job a free port in $PORT_NAME, or map one into its CNI network
    #[arg(long, value_name = "NAME|[HOST:]PORT[/udp]")]
    port: Vec<Port>,
    /// Allow this device, and deny those that are not named
    #[arg(long, value_name = "PATH[:TARGET][:r]")]
    device: Vec<Device>,
    /// GPUs that the job has to itself; it is denied the others
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Share the caller's PID, mount and IPC namespaces, even as root
    #[arg(long)]
    no_namespaces: bool,
    /// Start in a fresh private directory, which is removed afterwards
    #[arg(long)]
    scratch: bool,
    /// Space for the scratch and the changes to an image together
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// Put a path or URL into the scratch, and unpack it if it is an archive. Options: sha256=HEX, to=PATH,
    /// unpack[=no], executable, cache=no
    #[arg(long, value_name = "SOURCE[#OPTION,...]", value_parser = Discreet)]
    fetch: Vec<Fetch>,
    /// Bring a file, directory or pattern back from the scratch
    #[arg(long, value_name = "PATH[:DESTINATION]")]
    output: Vec<Output>,
    /// Run in an image: from a registry, an OCI layout, or a file of `docker save`
    #[arg(long, value_name = "NAME|PATH")]
    image: Option<ImageSource>,
    /// When to ask the image's registry [default: missing]
    #[arg(long, value_name = "missing|always|never")]
    pull: Option<Pull>,
    /// Run this in place of the image's entrypoint; '' for none
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<OsString>,
    /// Stop the job as unhealthy when this shell script, run inside it, keeps failing
    #[arg(long, value_name = "SCRIPT")]
    health_cmd: Option<OsString>,
    /// Likewise when a GET on the job's loopback gets no status from 200 to 399
    #[arg(long, value_name = "PORT[/PATH]")]
    health_http: Option<Endpoint>,
    /// Likewise when this port of the job takes no connection
    #[arg(long, value_name = "PORT")]
    health_tcp: Option<Endpoint>,
    /// Pause between two checks [default: 10s]
    #[arg(long, value_name = "TIME")]
    health_interval: Option<Span>,
    /// Time that one check may take [default: 10s]
    #[arg(long, value_name = "TIME")]
    health_timeout: Option<Span>,
    /// Checks that must fail in a row [default: 3]
    #[arg(long, value_name = "N")]
    health_retries: Option<u32>,
    /// Time in which failures do not count, until the first check has passed [default: 30s]
    #[arg(long, value_name = "TIME")]
    health_start_period: Option<Span>,
    /// Time before the first check
    #[arg(long, value_name = "TIME")]
    health_delay: Option<Span>,
    /// Start the job again, at most N times
    #[arg(long, value_name = "on-failure|always[:N]")]
    restart: Option<Restart>,
    /// Pause before the first restart; it doubles with each, up to 5m [default: 1s]
    #[arg(long, value_name = "TIME")]
    restart_delay: Option<Span>,
}

/// The options that most jobs make do with.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct UsualOptions {
    /// Memory for all processes together, swap included, such as 512M or 2G
    #[arg(short, long, value_name = "SIZE")]
    memory: Option<Size>,
    /// CPU time per second, in CPUs, such as 2 or 0.5
    #[arg(long, value_name = "N")]
    cpus: Option<Cpus>,
    /// Processes and threads at one time [default: a quarter of the host's, at most 32768]
    #[arg(long, value_name = "N")]
    pids: Option<u32>,
    /// Wall time, such as 90, 1h30m or 01:30:00
    #[arg(short, long, value_name = "TIME")]
    timeout: Option<Span>,
}

impl From<UsualOptions> for JobOptions {
    fn from(usual: UsualOptions) -> Self {
        Self { usual, ..Self::default() }
    }
}

impl JobOptions {
    /// Puts into `spec` what was given, and leaves the rest of it as it is.
    pub fn apply(self, spec: &mut JobSpec) {
        macro_rules! replace {
            ($($field:ident),*) => { replace!(self => $($field),*) };
            ($given:expr => $($field:ident),*) => { $(spec.$field = $given.$field.or(spec.$field.take());)* };
        }
        replace!(self.usual => memory, cpus, pids, timeout);
        replace!(swap, cpu_weight, cpuset, cpu_time, grace, user, disk, image);
        spec.read_bps.extend(self.read_bps);
        spec.write_bps.extend(self.write_bps);
        spec.rlimit.extend(self.rlimit);
        spec.on_oom = self.on_oom.unwrap_or(spec.on_oom);
        spec.env.extend(self.env.iter().filter_map(|setting| variable(setting)));
        spec.unset_env.extend(self.unset_env.into_iter().map(Text));
        spec.clear_env |= self.clear_env;
        spec.workdir = self.workdir.map(Text).or(spec.workdir.take());
        replace!(rootfs, network, gpus);
        spec.sandbox |= self.sandbox;
        spec.unix_sockets |= self.unix_sockets;
        spec.volume.extend(self.volume);
        spec.port.extend(self.port);
        spec.device.extend(self.device);
        spec.no_namespaces |= self.no_namespaces;
        spec.scratch |= self.scratch;
        spec.fetch.extend(self.fetch);
        spec.output.extend(self.output);
        spec.pull = self.pull.unwrap_or(spec.pull);
        spec.entrypoint = self.entrypoint.map(Text).or(spec.entrypoint.take());
        replace!(restart_delay);
        spec.restart = self.restart.unwrap_or(spec.restart);
        let mut health = spec.health.take().map(|health| *health).unwrap_or_default();
        if self.health_cmd.is_some() || self.health_http.is_some() || self.health_tcp.is_some() {
            (health.cmd, health.command) = (self.health_cmd.map(Text), Vec::new());
            (health.http, health.tcp) = (self.health_http, self.health_tcp);
        }
        health.interval = self.health_interval.or(health.interval);
        health.timeout = self.health_timeout.or(health.timeout);
        health.retries = self.health_retries.or(health.retries);
        health.start_period = self.health_start_period.or(health.start_period);
        health.delay = self.health_delay.or(health.delay);
        spec.health = (health != Health::default()).then(|| health.into());
    }
}

/// Reads an input without quoting a wrong one, which may hold a password.
#[derive(Clone)]
struct Discreet;

impl clap::builder::TypedValueParser for Discreet {
    type Value = Fetch;

    fn parse_ref(&self, _: &clap::Command, _: Option<&clap::Arg>, value: &OsStr) -> Result<Fetch, clap::Error> {
        let parsed = value.to_str().map_or_else(|| Ok(Fetch::new(Text::new(value))), str::parse);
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
