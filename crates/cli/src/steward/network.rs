//! `--network NAME`: a network namespace that CNI plugins connect, with the job's ports mapped into it.
//!
//! The namespace is mounted on a file, so that it outlasts a crash: without it, plugins could not undo all their work.

mod configuration;
mod plugin;
mod result;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use jobcell::{GivenPort, Lease, Network, Text};
use jobcell_stage::{Context, on_own_thread, resolver, tree};
use rustix::{
    io::Errno,
    mount::{UnmountFlags, mount_bind, unmount},
    thread::UnshareFlags,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::{
    configuration::Configuration,
    plugin::{Fault, Plugin},
};
use crate::steward::{Halt, Step, Task, record::Record};

pub const STEP: Step = Step { prepare, undo, ..Step::NOTHING };

const NOTE: &str = "network";

/// What the record holds. It has all that `DEL` needs, since the configuration may have changed by then.
#[derive(Default, Serialize, Deserialize)]
struct Attachment {
    /// Those that have been, or are about to be, told to `ADD`.
    plugins: Vec<Plugin>,
    /// That of the last one to succeed.
    result: Option<Value>,
    /// Whether the last of them has refused, and so may well refuse `DEL` too, for ever.
    refused: bool,
    /// Whether one has hung in `DEL`.
    hung: bool,
}

/// The namespace's file, and the job's `resolv.conf`.
fn files(record: &Record) -> [PathBuf; 2] {
    ["", ".resolv.conf"].map(|end| record.home.join("networks").join(format!("{}{end}", record.id)))
}

fn prepare(task: &mut Task) -> Result<(), Halt> {
    let (Network::Cni(name), None) = (task.spec.network(), &task.spec.prepared.network) else { return Ok(()) };
    let (configuration, record) = (Configuration::find(name)?, task.record);
    if task.post.submitter().is_some() {
        configuration.admit_stranger(&task.spec.port)?;
    }
    let lease = Lease::new()?;
    let ports = record.lease.get_or_init(|| lease).take_ports(&task.spec)?;
    let plugins = configuration.plugins(ports.iter().map(mapping).collect())?;
    task.spec.env.extend(GivenPort::variables(&ports));

    let (mut attachment, [namespace, resolver]) = (Attachment::default(), files(record));
    record.note(NOTE, &attachment)?;
    make_namespace(&namespace).context(|| "cannot make the job's network namespace")?;
    for plugin in plugins {
        let call = plugin.call("ADD", &record.id, Some(&namespace), attachment.result.as_ref());
        attachment.plugins.push(plugin);
        record.note(NOTE, &attachment)?;
        let mut call = call?;
        let report = task.post.errand(&mut call.command)??;
        let answer = call.answer(&report);
        attachment.refused = matches!(answer, Err(Fault::Refused(_)));
        attachment.result = answer.clone().ok().flatten().or(attachment.result);
        record.note(NOTE, &attachment)?;
        answer.map_err(|fault| Halt::Failed(format!("cannot join the network {}: {fault}", configuration.name)))?;
    }

    let result = attachment.result.unwrap_or_default();
    resolver::write(&resolver, &result::dns(&result), true)
        .context(|| format!("cannot write {}", Text::new(&resolver)))?;
    let address = result::address(&result);
    address.into_iter().for_each(|address| crate::steward::offer_variable(&mut task.spec, "JOBCELL_ADDRESS", address));
    (task.spec.prepared.network, task.spec.prepared.resolver) = (Some(namespace), Some(resolver));
    Ok(())
}

fn mapping(port: &GivenPort) -> Value {
    let protocol = if port.asked.udp { "udp" } else { "tcp" };
    let mut mapping = json!({"hostPort": port.host, "containerPort": port.inside, "protocol": protocol});
    port.asked.address.iter().for_each(|address| mapping["hostIP"] = json!(address));
    mapping
}

fn make_namespace(file: &Path) -> io::Result<()> {
    file.parent().into_iter().try_for_each(tree::make_private)?;
    File::create_new(file)?;
    on_own_thread(|| {
        Ok(jobcell_sys::unshare(UnshareFlags::NEWNET).and_then(|()| mount_bind("/proc/thread-self/ns/net", file))?)
    })
}

fn undo(record: &Record) -> io::Result<()> {
    const NSFS: rustix::fs::FsWord = 0x6e73_6673;
    let [namespace, resolver] = files(record);
    let Some(mut attachment) = record.recall::<Attachment>(NOTE)? else { return Ok(()) };
    if attachment.hung && record.is_hurried {
        return Err(io::Error::other("a CNI plugin has hung, and only `jobcell gc` waits for it again"));
    }
    // After a reboot it is an empty file.
    let is_mounted = rustix::fs::statfs(&namespace).is_ok_and(|it| it.f_type == NSFS);
    let (mut left, mut first_fault) = (Vec::new(), None);
    for plugin in std::mem::take(&mut attachment.plugins).into_iter().rev() {
        let mut call = plugin.call("DEL", &record.id, is_mounted.then_some(&namespace), attachment.result.as_ref())?;
        let report = call.command.run().map_err(io::Error::other)?;
        match (call.answer(&report), std::mem::take(&mut attachment.refused)) {
            (Ok(_), _) | (Err(Fault::Refused(_)), true) => {}
            (Err(fault), _) => {
                attachment.hung |= matches!(fault, Fault::Hung(_));
                first_fault.get_or_insert(fault);
                left.insert(0, plugin);
            }
        }
    }
    attachment.plugins = left;
    record.note(NOTE, &attachment)?;
    if let Some(fault) = first_fault {
        return Err(io::Error::other(format!("cannot leave the job's network: {fault}")));
    }
    record.lease.get().into_iter().for_each(Lease::end);
    match unmount(&namespace, UnmountFlags::DETACH) {
        Ok(()) | Err(Errno::INVAL | Errno::NOENT) => {}
        failed => failed.context(|| format!("cannot unmount {}", Text::new(&namespace)))?,
    }
    [namespace, resolver].iter().try_for_each(|file| match fs::remove_file(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.context(|| format!("cannot remove {}", Text::new(file))),
    })
}
