//! The operator's configuration of the plugin, and a task's `config` block.

use std::path::PathBuf;

use jobcell::{JobSpec, Size, Text};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::proto::{Object, Schema, Spec, SpecAttribute};
use crate::array::{self, Array};

/// The names of attributes, by their type in HCL.
type Attributes = &'static [(&'static str, &'static str)];

pub const PLUGIN: Attributes = &[
    ("bool", "allow_root allow_named_volumes allow_gpus"),
    ("list(string)", "system_paths allowed_paths"),
    ("string", "token"),
];

/// All but those of [`Own`] are fields of the spec.
pub const TASK: Attributes = &[
    ("bool", "sandbox unix_sockets scratch"),
    ("number", "cpus cpu_weight pids gpus"),
    ("list(string)", "args read_bps write_bps rlimit unset_env volume port device fetch output"),
    ("string", "command spec array log_cap memory swap cpuset timeout cpu_time grace on_oom workdir rootfs network"),
    ("string", "disk image pull entrypoint restart restart_delay"),
];

pub fn schema(attributes: Attributes) -> Schema {
    let each = attributes.iter().flat_map(|(kind, names)| names.split(' ').map(move |name| (name, kind)));
    let each = each.map(|(name, kind)| {
        let attribute = Some(SpecAttribute { name: name.into(), kind: (*kind).into() });
        (name.into(), Spec { attribute, object: None })
    });
    Schema { spec: Some(Spec { object: Some(Object { attributes: each.collect() }), attribute: None }) }
}

/// The attributes that are set.
fn attributes(msgpack: &[u8]) -> Result<Map<String, Value>, String> {
    let all = if msgpack.is_empty() { Ok(None) } else { rmp_serde::from_slice::<Option<Map<_, _>>>(msgpack) };
    let all = all.map_err(|error| format!("cannot read the configuration: {error}"))?;
    Ok(all.into_iter().flatten().filter(|(_, value)| !value.is_null()).collect())
}

fn read<T: DeserializeOwned>(attributes: Map<String, Value>) -> Result<T, String> {
    serde_path_to_error::deserialize(Value::Object(attributes)).map_err(|error| error.to_string())
}

/// What the operator allows.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub allow_root: bool,
    pub allow_named_volumes: bool,
    pub allow_gpus: bool,
    /// What a task without an image sees of the host, read-only.
    pub system_paths: Vec<PathBuf>,
    /// What its options may name.
    pub allowed_paths: Vec<PathBuf>,
    /// With which the driver reads allocations, where ACLs are on.
    pub token: Option<String>,
}

impl Default for Policy {
    fn default() -> Self {
        let system = "/bin /etc /lib /lib32 /lib64 /run/resolvconf /run/systemd/resolve /sbin /usr";
        Self {
            allow_root: false,
            allow_named_volumes: false,
            allow_gpus: false,
            system_paths: system.split(' ').map(PathBuf::from).collect(),
            allowed_paths: Vec::new(),
            token: None,
        }
    }
}

impl Policy {
    pub fn read(msgpack: &[u8]) -> Result<Self, String> {
        let policy: Self = read(attributes(msgpack)?)?;
        match policy.system_paths.iter().chain(&policy.allowed_paths).find(|path| !path.is_absolute()) {
            Some(path) => Err(format!("the path {} is relative: begin it with /", Text::new(path))),
            None => Ok(policy),
        }
    }
}

/// The attributes of a task that are not the spec's.
#[derive(Deserialize)]
struct Own {
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    /// A whole spec in JSON, which the other attributes change.
    spec: Option<String>,
    array: Option<String>,
    log_cap: Option<Size>,
}

/// What a task asks for.
pub enum Work {
    One { spec: Box<JobSpec>, log_cap: Size },
    Share(Box<Array>),
}

impl Work {
    /// As much as Nomad keeps by default.
    const LOG_CAP: Size = Size::mib(100);

    pub fn read(msgpack: &[u8]) -> Result<Self, String> {
        let mut fields = attributes(msgpack)?;
        let Own { command, args, spec, array, log_cap } = read(fields.clone())?;
        if let Some(array) = array {
            let unreadable = |error| format!("`array` is for `jobcell submit` of this driver's version: {error}");
            return array::unpack(&array).map(Self::Share).map_err(unreadable);
        }
        fields.retain(|name, _| !["command", "args", "spec", "log_cap"].contains(&name.as_str()));
        let whole = serde_json::from_str::<Map<_, _>>(spec.as_deref().unwrap_or("{}"));
        let mut whole = whole.map_err(|error| format!("`spec` is not a JSON object ({error}): use jsonencode"))?;
        whole.append(&mut fields);
        let mut spec: Box<JobSpec> = read(whole)?;
        if command.is_some() || !args.is_empty() {
            spec.command = command.iter().chain(&args).map(Text::new).collect();
        }
        Ok(Self::One { spec, log_cap: log_cap.unwrap_or(Self::LOG_CAP) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_option_of_a_job_is_an_attribute_or_is_known_not_to_be() {
        // Nomad has its own words for the first three. The others are nested or of no use here, and go into `spec`.
        let others = "env user clear_env health member delivery called_from no_namespaces";
        let names: Vec<_> = TASK.iter().flat_map(|(_, names)| names.split(' ')).chain(others.split(' ')).collect();
        let schema = schemars::schema_for!(JobSpec).to_value();
        for field in schema["properties"].as_object().unwrap().keys() {
            assert!(names.contains(&field.as_str()), "add {field} to TASK, and see that the policy covers it");
        }
    }
}
