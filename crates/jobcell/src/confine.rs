//! Confinement beyond the defaults: a root, volumes, a sandbox, a network, ports and devices.
//!
//! The caller works all of it out here, as data. The launcher applies it, in `keeper::confinement`.

mod devices;
mod filter;
mod hidden;
pub mod layout;
mod lease;
mod part;
mod ports;
mod stranger;
mod volumes;

use std::{ffi::CString, path::PathBuf};

use jobcell_core::{JobSpec, Network, Text, VolumeSource};
use jobcell_sys::Instruction;
use rustix::process::{getegid, geteuid};

pub use self::{
    devices::Gpus,
    lease::Lease,
    part::Part,
    ports::GivenPort,
    volumes::{SYSTEM_HOME, Shelf, state_home},
};
use self::{
    devices::Node,
    layout::{Layout, Needs},
};
use crate::{
    Error,
    cgroup::{Blueprint, Site},
    plan::{Credentials, c_path},
};

/// The user and group of root's sandboxes. Even without capabilities, root could read most secrets of the host.
pub const NOBODY: u32 = 65_534;
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// All that a launcher needs to confine a job.
#[derive(Debug)]
pub struct Confinement {
    /// For an ordinary user, the `uid_map` and `gid_map` of the keeper's user namespace.
    pub id_maps: Option<[String; 2]>,
    pub network: NetworkNamespace,
    pub layout: Layout,
    /// Whether the files of each volume's owner appear as [`NOBODY`]'s.
    pub maps_owners: bool,
    /// The seccomp program of a sandbox.
    pub filter: Option<Vec<Instruction>>,
}

#[derive(Debug, PartialEq)]
pub enum NetworkNamespace {
    Callers,
    New,
    At(CString),
}

/// What the confining options of a spec add to its plan.
#[derive(Debug, Default)]
pub struct Additions {
    pub confinement: Option<Box<Confinement>>,
    pub lease: Option<Lease>,
    /// They replace those of the same names.
    pub variables: Vec<(Text, Text)>,
}

/// The option that cannot do without namespaces, if the spec has one. Only root can deny GPUs by a cgroup.
pub fn needs_namespaces(spec: &JobSpec) -> Option<&'static str> {
    spec.needs_namespaces().or_else(|| (spec.gpus.is_some() && !geteuid().is_root()).then_some("--gpus"))
}

/// Refuses what this caller could not enforce, as far as that can be told without launching.
pub fn check(spec: &JobSpec) -> Result<(), Error> {
    if !spec.device.is_empty() && !spec.sandbox && !geteuid().is_root() {
        let reason = "only root can limit devices by a cgroup: run as root, or add --sandbox".into();
        return Err(Error::Unenforceable { option: "--device", reason });
    }
    if matches!(spec.network(), Network::Cni(_)) && !geteuid().is_root() {
        let reason = "only root can run CNI plugins: run as root, or give host or none".into();
        return Err(Error::Unenforceable { option: "--network", reason });
    }
    spec.gpus.map_or(Ok(()), |wanted| Gpus::find()?.check(wanted))
}

impl Additions {
    /// Also gives a sandbox its `user` if it would be root's, and puts the rules for devices into the blueprint.
    pub fn new(
        spec: &JobSpec,
        has_namespaces: bool,
        user: &mut Option<Credentials>,
        blueprint: &mut Blueprint,
        site: &Site,
    ) -> Result<Self, Error> {
        let (mut additions, option) = (Self::default(), needs_namespaces(spec));
        if option.is_none() && spec.gpus.is_none() && spec.port.is_empty() {
            return Ok(additions);
        }
        check(spec)?;
        if spec.needs_steward() {
            // This plan only tries the limits. The steward makes the real one.
            return Ok(additions);
        }
        let is_root = geteuid().is_root();
        if let Some(option) = option.filter(|_| !has_namespaces) {
            let reason = if spec.no_namespaces { "leave out --no-namespaces" } else { part::no_namespaces(is_root) };
            return Err(Error::Unenforceable { option, reason: reason.into() });
        }
        let maps_owners = spec.sandbox && is_root && user.is_none();
        if maps_owners {
            *user = Some(Credentials { uid: NOBODY, gid: NOBODY, groups: Vec::new(), own_job: false });
        }

        let (mut allowed, others) = additions.hand_out(spec)?;
        for device in &spec.device {
            allowed.extend(match user.as_ref().filter(|user| user.own_job) {
                Some(user) => stranger::as_user(user, || Node::all_of(device, true))??,
                None => Node::all_of(device, false)?,
            });
        }
        if let Some(gpu) = allowed.iter().find(|node| others.iter().any(|other| other.is_same(node))) {
            return Err(Error::Invalid(format!("--device {} is a GPU: ask for one with --gpus", Text::new(&gpu.path))));
        }
        if is_root && (spec.gpus.is_some() || !spec.device.is_empty()) {
            let rules = |nodes: &[Node]| nodes.iter().map(|node| node.rule).collect::<Vec<_>>();
            blueprint.limit_devices(site, &rules(&allowed), spec.device.is_empty().then(|| rules(&others)).as_deref());
        }
        if option.is_some() {
            let directory = spec.called_from.as_ref().map(PathBuf::from).or_else(|| std::env::current_dir().ok());
            let masked = if is_root { &[][..] } else { &others };
            if additions.lease.is_none() && part::volumes(spec).any(|it| matches!(it.source, VolumeSource::Named(_))) {
                additions.lease = Some(Lease::new()?);
            }
            let lease = additions.lease.as_ref();
            let layout =
                Layout::new(&Needs { spec, user: user.as_ref(), directory, allowed: &allowed, masked, lease })?;
            additions.confinement = Some(Box::new(Confinement::new(spec, layout, maps_owners)?));
            additions.add_defaults(spec, user.as_ref());
        }
        Ok(additions)
    }

    /// Takes the job's GPUs and ports. Returns the files of its GPUs and their driver, and those of the other GPUs.
    fn hand_out(&mut self, spec: &JobSpec) -> Result<(Vec<Node>, Vec<Node>), Error> {
        // Whoever has set up a network has mapped the ports.
        let has_ports = !spec.port.is_empty() && spec.prepared.network.is_none();
        let mut nodes = Default::default();
        if spec.gpus.is_none() && !has_ports {
            return Ok(nodes);
        }
        let lease = self.lease.insert(Lease::new()?);
        if let Some(wanted) = spec.gpus {
            nodes = Gpus::find()?.take(wanted, lease)?;
            self.variables.extend(devices::variables(&nodes.0));
            nodes.0.extend(devices::driver().filter(|_| wanted > 0));
        }
        if has_ports {
            self.variables.extend(GivenPort::variables(&lease.take_ports(spec)?));
        }
        Ok(nodes)
    }

    /// Stand-ins for the variables that would name places which the job does not see.
    fn add_defaults(&mut self, spec: &JobSpec, user: Option<&Credentials>) {
        let is_root_inside = spec.has_own_root() && user.is_none_or(|user| user.uid == 0);
        let home = if spec.sandbox { Some("/tmp") } else { is_root_inside.then_some("/root") };
        for (name, value) in [("HOME", home), ("PATH", spec.has_own_root().then_some(PATH))] {
            let name = Text::new(name);
            let is_wanted = !spec.clear_env && !spec.env.contains_key(&name) && !spec.unset_env.contains(&name);
            self.variables.extend(value.filter(|_| is_wanted).map(|value| (name, Text::new(value))));
        }
    }
}

impl Confinement {
    fn new(spec: &JobSpec, layout: Layout, maps_owners: bool) -> Result<Self, Error> {
        let network = match (spec.network(), &spec.prepared.network) {
            (Network::Host, _) => NetworkNamespace::Callers,
            (Network::Cni(_), Some(file)) => NetworkNamespace::At(c_path(file)?),
            _ => NetworkNamespace::New,
        };
        // A root of one's own is meant to be root's, and its files are the caller's.
        let map = |id: u32| format!("{} {id} 1", if spec.has_own_root() && !spec.sandbox { 0 } else { id });
        let id_maps = (!geteuid().is_root()).then(|| [geteuid().as_raw(), getegid().as_raw()].map(map));
        // Abstract sockets belong to the network, and the others to the files.
        let sees_no_socket = spec.has_own_root() && network != NetworkNamespace::Callers;
        let filter = spec.sandbox.then(|| filter::compile(spec.unix_sockets || sees_no_socket));
        Ok(Self { id_maps, network, layout, maps_owners, filter })
    }
}
