//! The messages of Nomad's plugin protocol, with only the fields that the driver uses.

use std::collections::BTreeMap;

/// Declares messages, in which each field has its kind and number in front.
macro_rules! messages {
    ($($name:ident { $(($($how:tt)*) $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($how)*)] pub $field: $type,)*
        }
    )*};
}

pub const DRIVER_PLUGIN: i32 = 2;
pub const SERVING: i32 = 1;
pub const UNHEALTHY: i32 = 1;
pub const HEALTHY: i32 = 2;
/// The task has a root of its own, so it gets none of the client's variables, and `/alloc`, `/local` and `/secrets`.
pub const ISOLATES_AS_IMAGE: i32 = 2;
pub const HOST_NETWORK: i32 = 0;
pub const GROUP_NETWORK: i32 = 1;
pub const RUNNING: i32 = 1;
pub const EXITED: i32 = 2;
pub const CPU_TICKS: i32 = 2;
pub const CPU_THROTTLED_TIME: i32 = 4;
pub const CPU_PERCENT: i32 = 5;
/// For `memory_max`.
pub const NO_LIMIT: i64 = -1;
pub const MEMORY_RSS: i32 = 0;
pub const MEMORY_MAX_USAGE: i32 = 2;

messages! {
    // Both a duration and a timestamp.
    Time {
        (int64, tag = "1") seconds: i64,
        (int32, tag = "2") nanos: i32,
    }
    Health {
        (int32, tag = "1") status: i32,
    }
    PluginInfo {
        (int32, tag = "1") kind: i32,
        (string, repeated, tag = "2") api_versions: Vec<String>,
        (string, tag = "3") version: String,
        (string, tag = "4") name: String,
    }
    SetConfig {
        (bytes = "vec", tag = "1") msgpack: Vec<u8>,
    }
    Schema {
        (message, optional, tag = "1") spec: Option<Spec>,
    }
    // Exactly one of its fields is set.
    Spec {
        (message, optional, tag = "1") object: Option<Object>,
        (message, optional, tag = "3") attribute: Option<SpecAttribute>,
    }
    Object {
        (btree_map = "string, message", tag = "1") attributes: BTreeMap<String, Spec>,
    }
    SpecAttribute {
        (string, tag = "1") name: String,
        (string, tag = "2") kind: String,
    }
    CapabilitiesReply {
        (message, optional, tag = "1") capabilities: Option<Capabilities>,
    }
    Capabilities {
        (bool, tag = "1") send_signals: bool,
        (bool, tag = "2") exec: bool,
        (int32, tag = "3") fs_isolation: i32,
        (int32, repeated, tag = "4") network_modes: Vec<i32>,
        (bool, tag = "8") disable_log_collection: bool,
    }
    Fingerprint {
        (btree_map = "string, message", tag = "1") attributes: BTreeMap<String, Attribute>,
        (int32, tag = "2") health: i32,
        (string, tag = "3") description: String,
    }
    // Exactly one of its fields is set.
    Attribute {
        (string, optional, tag = "3") text: Option<String>,
        (bool, optional, tag = "4") flag: Option<bool>,
    }

    TaskConfig {
        (string, tag = "1") id: String,
        (string, tag = "2") name: String,
        (bytes = "vec", tag = "3") msgpack: Vec<u8>,
        (btree_map = "string, string", tag = "4") env: BTreeMap<String, String>,
        (message, optional, tag = "6") resources: Option<Resources>,
        (message, repeated, tag = "7") mounts: Vec<Mount>,
        (message, repeated, tag = "8") devices: Vec<Device>,
        (string, tag = "9") user: String,
        (string, tag = "10") alloc_dir: String,
        (string, tag = "13") group_name: String,
        (string, tag = "14") job_name: String,
        (string, tag = "15") alloc_id: String,
        (message, optional, tag = "16") network: Option<NetworkIsolation>,
        (message, optional, tag = "17") dns: Option<Dns>,
    }
    Resources {
        (message, optional, tag = "1") allocated: Option<AllocatedResources>,
        (message, optional, tag = "2") linux: Option<LinuxResources>,
    }
    AllocatedResources {
        (message, required, tag = "2") memory: AllocatedMemory,
    }
    AllocatedMemory {
        (int64, tag = "3") max_megabytes: i64,
    }
    LinuxResources {
        (int64, tag = "3") cpu_shares: i64,
        (int64, tag = "4") memory_limit_bytes: i64,
        (string, tag = "6") cpuset: String,
        (double, tag = "8") share_of_node: f64,
    }
    Mount {
        (string, tag = "1") task_path: String,
        (string, tag = "2") host_path: String,
        (bool, tag = "3") read_only: bool,
        (string, tag = "4") propagation: String,
    }
    Device {
        (string, tag = "1") task_path: String,
        (string, tag = "2") host_path: String,
        (string, tag = "3") permissions: String,
    }
    NetworkIsolation {
        (string, tag = "2") path: String,
    }
    Dns {
        (string, repeated, tag = "1") servers: Vec<String>,
        (string, repeated, tag = "2") searches: Vec<String>,
        (string, repeated, tag = "3") options: Vec<String>,
    }
    TaskHandle {
        (int32, tag = "1") version: i32,
        (message, optional, tag = "2") config: Option<TaskConfig>,
        (int32, tag = "3") state: i32,
        (bytes = "vec", tag = "4") driver_state: Vec<u8>,
    }
    // Our own, for `driver_state`: a client that restarts has forgotten a part of the task's configuration.
    DriverState {
        (message, required, tag = "1") config: TaskConfig,
        (uint32, tag = "2") run: u32,
    }

    Start {
        (message, required, tag = "1") task: TaskConfig,
    }
    Started {
        (message, optional, tag = "3") handle: Option<TaskHandle>,
    }
    Recover {
        (message, required, tag = "2") handle: TaskHandle,
    }
    // The requests to wait and to inspect.
    About {
        (string, tag = "1") task_id: String,
    }
    Waited {
        (message, optional, tag = "1") result: Option<Exit>,
        (string, tag = "2") message: String,
    }
    Exit {
        (int32, tag = "1") code: i32,
        (int32, tag = "2") signal: i32,
        (bool, tag = "3") oom_killed: bool,
    }
    Stop {
        (string, tag = "1") task_id: String,
        (message, required, tag = "2") timeout: Time,
        (string, tag = "3") signal: String,
    }
    Destroy {
        (string, tag = "1") task_id: String,
        (bool, tag = "2") force: bool,
    }
    SendSignal {
        (string, tag = "1") task_id: String,
        (string, tag = "2") signal: String,
    }
    Inspected {
        (message, optional, tag = "1") task: Option<TaskStatus>,
    }
    TaskStatus {
        (string, tag = "1") id: String,
        (string, tag = "2") name: String,
        (int32, tag = "3") state: i32,
        (message, required, tag = "4") started: Time,
        (message, required, tag = "5") completed: Time,
        (message, required, tag = "6") result: Exit,
    }
    Event {
        (string, tag = "1") task_id: String,
        (string, tag = "2") alloc_id: String,
        (string, tag = "3") task_name: String,
        (message, required, tag = "4") time: Time,
        (string, tag = "5") message: String,
        (btree_map = "string, string", tag = "6") annotations: BTreeMap<String, String>,
    }

    AskStats {
        (string, tag = "1") task_id: String,
        (message, required, tag = "2") interval: Time,
    }
    StatsReply {
        (message, required, tag = "1") stats: TaskStats,
    }
    TaskStats {
        (string, tag = "1") id: String,
        (message, required, tag = "2") time: Time,
        (message, required, tag = "3") usage: ResourceUsage,
    }
    ResourceUsage {
        (message, required, tag = "1") cpu: CpuUsage,
        (message, required, tag = "2") memory: MemoryUsage,
    }
    CpuUsage {
        (double, tag = "3") megahertz: f64,
        (uint64, tag = "5") throttled_nanos: u64,
        (double, tag = "6") percent: f64,
        (int32, repeated, tag = "7") measured: Vec<i32>,
    }
    MemoryUsage {
        (uint64, tag = "1") rss: u64,
        (uint64, tag = "3") max_usage: u64,
        (int32, repeated, tag = "6") measured: Vec<i32>,
    }

    Exec {
        (string, tag = "1") task_id: String,
        (string, repeated, tag = "2") command: Vec<String>,
        (message, required, tag = "3") timeout: Time,
    }
    Executed {
        (bytes = "vec", tag = "1") stdout: Vec<u8>,
        (bytes = "vec", tag = "2") stderr: Vec<u8>,
        (message, required, tag = "3") result: Exit,
    }
    ExecInput {
        (message, optional, tag = "1") setup: Option<ExecSetup>,
        (message, optional, tag = "2") size: Option<TerminalSize>,
        (message, optional, tag = "3") stdin: Option<Chunk>,
    }
    ExecSetup {
        (string, tag = "1") task_id: String,
        (string, repeated, tag = "2") command: Vec<String>,
        (bool, tag = "3") terminal: bool,
    }
    TerminalSize {
        (int32, tag = "1") height: i32,
        (int32, tag = "2") width: i32,
    }
    Chunk {
        (bytes = "vec", tag = "1") data: Vec<u8>,
        (bool, tag = "2") close: bool,
    }
    ExecOutput {
        (message, optional, tag = "1") stdout: Option<Chunk>,
        (message, optional, tag = "2") stderr: Option<Chunk>,
        (bool, tag = "3") exited: bool,
        (message, optional, tag = "4") result: Option<Exit>,
    }
}

impl Time {
    pub fn span(&self) -> std::time::Duration {
        std::time::Duration::new(self.seconds.max(0) as u64, self.nanos.clamp(0, 999_999_999) as u32)
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(time: jiff::Timestamp) -> Self {
        Self { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
    }
}
