//! A `ContainerInfo`, for the Mesos containerizer or for Docker's.

use std::path::PathBuf;

use jobcell_core::{
    JobSpec, Network, Port, Rlimit, Volume,
    surroundings::{ImageSource, Pull},
};

use crate::{Result, health::port, message::Message};

/// Says whether it is for Docker's.
pub fn apply(container: &mut Message, spec: &mut JobSpec) -> Result<bool> {
    let is_docker = container.has("docker");
    container.ignore(&["type"]);
    container.inner("mesos", |mesos| mesos.inner("image", |image| apply_image(image, spec)))?;
    if container.each("network_infos", |network| apply_network(network, spec))?.len() > 1 {
        return Err(container.refuse("network_infos", "has several networks, and a job has one"));
    }
    container.inner("docker", |docker| apply_docker(docker, spec))?;
    spec.volume = container.each("volumes", volume)?;
    spec.rlimit = container.inner("rlimit_info", |info| info.each("rlimits", rlimit))?.unwrap_or_default();
    container.inner("linux_info", |linux| {
        linux.only("share_pid_namespace", false)?;
        linux.only("ipc_mode", "PRIVATE")?;
        // With true, the limits of a group's tasks would add up to one. Each keeps within its own either way.
        linux.flag("share_cgroups")
    })?;
    Ok(is_docker)
}

fn image_name(message: &mut Message, field: &str) -> Result<Option<ImageSource>> {
    message
        .required(field)?
        .parse()
        .map(Some)
        .map_err(|why| message.refuse(field, format_args!("cannot be used: {why}")))
}

fn apply_image(image: &mut Message, spec: &mut JobSpec) -> Result<()> {
    image.only("type", "DOCKER")?;
    spec.image = image.inner("docker", |docker| image_name(docker, "name"))?.flatten();
    if image.flag("cached")? == Some(false) {
        spec.pull = Pull::Always;
    }
    spec.image.as_ref().map(drop).ok_or_else(|| image.refuse("docker", "is missing"))
}

fn apply_docker(docker: &mut Message, spec: &mut JobSpec) -> Result<()> {
    spec.image = image_name(docker, "image")?;
    docker.only("privileged", false)?;
    if docker.flag("force_pull_image")? == Some(true) {
        spec.pull = Pull::Always;
    }
    match (docker.text("network")?.as_deref(), &spec.network) {
        (None | Some("HOST"), None) | (Some("USER"), Some(_)) => {}
        (Some("NONE"), None) => spec.network = Some(Network::None),
        _ => return Err(docker.refuse("network", "can be HOST, NONE, or USER with a CNI network in network_infos")),
    }
    spec.port.extend(docker.each("port_mappings", mapping)?);
    Ok(())
}

fn apply_network(network: &mut Message, spec: &mut JobSpec) -> Result<()> {
    network.ignore(&["labels"]);
    // An entry without an address only asks for any one.
    network.each("ip_addresses", |address| address.only("protocol", "IPv4"))?;
    let name = network.text("name")?.map(|name| name.parse()).transpose();
    spec.network = name.map_err(|why| network.refuse("name", format_args!("cannot be used: {why}")))?;
    spec.port.extend(network.each("port_mappings", mapping)?);
    Ok(())
}

fn mapping(mapping: &mut Message) -> Result<Port> {
    let udp = match mapping.text("protocol")?.map(|it| it.to_ascii_lowercase()).as_deref() {
        None | Some("tcp") => false,
        Some("udp") => true,
        Some(_) => return Err(mapping.refuse("protocol", "is neither tcp nor udp")),
    };
    let (host, inside) = (Some(port(mapping, "host_port")?), Some(port(mapping, "container_port")?));
    Ok(Port { host, inside, udp, ..Port::default() })
}

fn volume(volume: &mut Message) -> Result<Volume> {
    let source = volume.inner("source", |source| {
        source.only("type", "HOST_PATH")?;
        source.inner("host_path", |host| host.required("path"))
    })?;
    let source = volume.text("host_path")?.or(source.flatten());
    let absolute = |volume: &Message, field, path: Option<String>| {
        let refusal = || volume.refuse(field, "can be honoured only as an absolute path");
        path.map(PathBuf::from).filter(|path| path.is_absolute()).ok_or_else(refusal)
    };
    let target = volume.text("container_path")?;
    let mut bind = Volume::bind(absolute(volume, "host_path", source)?, absolute(volume, "container_path", target)?);
    bind.read_only = match &*volume.required("mode")? {
        "RO" => true,
        "RW" => false,
        _ => return Err(volume.refuse("mode", "is neither RO nor RW")),
    };
    Ok(bind)
}

/// One with neither value is unlimited.
fn rlimit(limit: &mut Message) -> Result<Rlimit> {
    let kind = limit.required("type")?;
    let parsed =
        kind.strip_prefix("RLMT_").and_then(|name| format!("{}=unlimited", name.to_ascii_lowercase()).parse().ok());
    let unlimited: Rlimit =
        parsed.ok_or_else(|| limit.refuse("type", format_args!("{} cannot be honoured", kind.escape_debug())))?;
    match (limit.whole("soft")?, limit.whole("hard")?) {
        (None, None) => Ok(unlimited),
        (soft @ Some(_), hard) if soft <= hard => Ok(Rlimit { soft, hard, ..unlimited }),
        _ => Err(limit.refuse("soft", "and hard go together, and soft is not the greater")),
    }
}
