//! The CNI configuration of a network.

use std::{
    env, fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use jobcell::{Port, Text};
use jobcell_stage::Context;
use serde_json::{Value, json};

use super::Plugin;

const DIRECTORY: &str = "/etc/cni/net.d";
const LARGEST_FILE: u64 = 1 << 20;
const MOST_PLUGINS: usize = 64;
/// The newest version of the specification that we follow.
const NEWEST: [u32; 3] = [1, 1, 0];

pub struct Configuration {
    pub name: String,
    /// With a list of `plugins`, or itself that of the only one.
    json: Value,
    /// Where each `.conf` file is a further plugin.
    others: PathBuf,
}

fn refuse<T>(why: String) -> io::Result<T> {
    Err(io::Error::other(why))
}

fn read(file: &Path) -> io::Result<Value> {
    let mut text = Vec::new();
    fs::File::open(file)?.take(LARGEST_FILE + 1).read_to_end(&mut text)?;
    if text.len() as u64 > LARGEST_FILE {
        return refuse("it is larger than 1 MiB".into());
    }
    Ok(serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text))?)
}

/// In order.
fn files(directory: &Path, ending: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path()).collect();
    files.retain(|file| file.extension().is_some_and(|end| end == ending) && !file.is_dir());
    files.sort();
    files
}

/// The highest of `cniVersion` and `cniVersions` that we follow.
fn version(json: &Value) -> &Value {
    let numbers =
        |version: &Value| version.as_str()?.split('.').map(|it| it.parse().ok()).collect::<Option<Vec<u32>>>();
    let offered = json["cniVersions"].as_array().into_iter().flatten().chain([&json["cniVersion"]]);
    let known = offered.filter(|version| numbers(version).is_some_and(|numbers| numbers[..] <= NEWEST[..]));
    known.max_by_key(|version| numbers(version)).unwrap_or(&json["cniVersion"])
}

impl Configuration {
    /// The first of that name among the files in `NETCONFPATH`. As with libcni, lists come before the others.
    pub fn find(name: &str) -> io::Result<Self> {
        let directory = PathBuf::from(env::var_os("NETCONFPATH").unwrap_or_else(|| DIRECTORY.into()));
        let (mut names, mut damage) = (vec!["host".to_owned(), "none".to_owned()], None);
        for file in ["conflist", "conf", "json"].into_iter().flat_map(|ending| files(&directory, ending)) {
            match read(&file) {
                Ok(json) if json["name"] == name => {
                    return Ok(Self { name: name.into(), json, others: directory.join(name) });
                }
                Ok(json) => names.extend(json["name"].as_str().map(|name| Text::new(name).to_string())),
                Err(error) => _ = damage.get_or_insert(format!("mend {} ({error})", Text::new(file))),
            }
        }
        let fix = damage.unwrap_or_else(|| format!("add its configuration, or choose from {}", names.join(", ")));
        refuse(format!("there is no network {name} in {}: {fix}", Text::new(directory)))
    }

    /// Refuses a user of a shared agent what root has not granted.
    pub fn admit_stranger(&self, ports: &[Port]) -> io::Result<()> {
        if self.json["jobcell"]["shared"] != true {
            let fix = r#"have root add "jobcell": {"shared": true} to its configuration"#;
            return refuse(format!("the network {} is root's: {fix}", self.name));
        }
        // A mapping would take the traffic of whoever listens there later.
        if ports.iter().any(|port| port.host.is_some()) {
            return refuse("only root may choose the host's port: write --port PORT to be given a free one".into());
        }
        Ok(())
    }

    /// Each with its whole input, in the order of `ADD`.
    pub fn plugins(&self, mappings: Vec<Value>) -> io::Result<Vec<Plugin>> {
        let Self { name, json, others } = self;
        let alone = || Vec::from_iter(json.get("type").map(|_| json.clone()));
        let mut inputs = json["plugins"].as_array().cloned().unwrap_or_else(alone);
        let only_inlined = &json["loadOnlyInlinedPlugins"];
        if json.get("type").is_none() && *only_inlined != true && *only_inlined != "true" {
            for file in files(others, "conf").iter().take(MOST_PLUGINS + 1) {
                inputs.push(read(file).context(|| format!("cannot read {}", Text::new(file)))?);
            }
        }
        if inputs.is_empty() || !inputs.iter().all(|input| input["type"].is_string()) {
            return refuse(format!("the network {name} lacks a plugin: give each entry of its \"plugins\" a \"type\""));
        }
        if inputs.len() > MOST_PLUGINS {
            return refuse(format!("the network {name} has more than {MOST_PLUGINS} plugins: remove some"));
        }
        let maps_ports = |input: &Value| input["capabilities"]["portMappings"] == true;
        if !mappings.is_empty() && !inputs.iter().any(maps_ports) {
            let fix = r#"add {"type": "portmap", "capabilities": {"portMappings": true}} to its plugins"#;
            return refuse(format!("the network {name} cannot map ports: {fix}"));
        }
        for input in &mut inputs {
            (input["name"], input["cniVersion"]) = (json["name"].clone(), version(json).clone());
            if maps_ports(input) && !mappings.is_empty() {
                input["runtimeConfig"] = json!({"portMappings": mappings});
            }
            input
                .as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|key, _| key != "capabilities" && key != "prevResult"));
        }
        inputs.into_iter().map(Plugin::find).collect()
    }
}
