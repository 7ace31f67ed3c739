//! Applying a [`Confinement`]: the namespaces in the launcher, and the loss of privileges in each new process.

use std::os::fd::{AsFd, BorrowedFd};

use jobcell_sys::Keep;
use rustix::{
    fs::{self, Mode, OFlags},
    io::{Errno, Result},
    mount::{MountPropagationFlags as Propagation, mount_change},
    process, stdio,
    thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType, ThreadNameSpaceType, UnshareFlags},
};

use super::{mounts, namespaces, rights::use_capabilities};
use crate::{
    cgroup::Dir,
    confine::{Confinement, NetworkNamespace, Part},
    failure::{Failure, Step, at},
    plan::Plan,
};

pub type Applied = std::result::Result<(), Failure>;

pub fn at_part(part: Part) -> impl Fn(Errno) -> Failure {
    at(Step::Confine(part))
}

/// Gives the launcher of the main process all that the job is to see.
pub fn enter(plan: &Plan, confinement: &Confinement) -> Applied {
    create_namespaces(confinement).map_err(at_part(Part::Namespaces))?;
    enter_network(&confinement.network).map_err(at_part(Part::Network))?;
    if !plan.spec.sandbox {
        namespaces::protect(&plan.cgroup_mounts).map_err(at_part(Part::Mount("cgroups")))?;
    }
    mounts::build(plan, confinement)
}

fn create_namespaces(confinement: &Confinement) -> Result<()> {
    if let Some([users, groups]) = &confinement.id_maps {
        let own = Dir::open(c"/proc/self")?;
        let files = [("setgroups", "deny"), ("uid_map", users), ("gid_map", groups)];
        files.into_iter().try_for_each(|(file, text)| own.write_bytes(file, text.as_bytes()))?;
    }
    jobcell_sys::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC)?;
    mount_change(c"/", Propagation::DOWNSTREAM | Propagation::REC)
}

fn enter_network(network: &NetworkNamespace) -> Result<()> {
    match network {
        NetworkNamespace::Callers => return Ok(()),
        NetworkNamespace::New => jobcell_sys::unshare(UnshareFlags::NEWNET)?,
        NetworkNamespace::At(file) => {
            let namespace = fs::open(&**file, OFlags::CLOEXEC, Mode::empty())?;
            thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        }
    }
    jobcell_sys::raise_loopback()
}

/// Takes a guest's launcher into the network of the process of the pidfd `main`.
pub fn join(confinement: &Confinement, main: BorrowedFd) -> Applied {
    if confinement.network != NetworkNamespace::Callers {
        thread::move_into_thread_name_spaces(main, ThreadNameSpaceType::NETWORK).map_err(at_part(Part::Network))?;
    }
    Ok(())
}

/// What a new process does while it still is root.
#[expect(unsafe_code)]
pub fn before_user(plan: &Plan, confinement: &Confinement) -> Result<()> {
    // A set-ID program must not meet the files that a user has put in place of the system's.
    if plan.spec.sandbox || plan.credentials.as_ref().is_some_and(|user| user.own_job) {
        thread::set_no_new_privs(true)?;
    }
    if !plan.spec.sandbox {
        return Ok(());
    }
    let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()];
    // SAFETY: the process has its streams, and opens no other descriptor but by its own code.
    unsafe { Keep::from_iter(streams).close_the_rest() };
    if confinement.maps_owners {
        streams.into_iter().zip([Mode::ROTH, Mode::WOTH, Mode::WOTH]).for_each(|(fd, mode)| _ = open_up(fd, mode));
    }
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        match thread::remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    // Those that are permitted stay until `exec`, which finds none to pass on. Till then they keep the job from tracing
    // a guest, which is still in the keeper's memory.
    thread::set_capabilities(
        None,
        CapabilitySets { inheritable: CapabilitySet::empty(), ..thread::capabilities(None)? },
    )
}

/// Lets any holder of a pipe open it again, as `/dev/stdout` does.
fn open_up(stream: BorrowedFd, mode: Mode) -> Result<()> {
    const PIPEFS: fs::FsWord = 0x5049_5045;
    if fs::fstatfs(stream)?.f_type == PIPEFS {
        fs::fchmod(stream, Mode::from_raw_mode(fs::fstat(stream)?.st_mode) | mode)?;
    }
    Ok(())
}

/// What it does once it is the job's user, before it follows any path.
pub fn after_user(plan: &Plan, confinement: &Confinement, is_guest: bool) -> Result<()> {
    let stays_root = plan.spec.has_own_root() && !plan.spec.sandbox;
    if plan.spec.sandbox || confinement.id_maps.is_some() && !stays_root {
        use_capabilities(CapabilitySet::empty())?;
    }
    if is_guest {
        // Only now, since the job may have put a link there. If that fails, the guest begins in the job's root.
        let _ = mounts::go_to_start(plan, &confinement.layout);
    }
    if let Some(program) = &confinement.filter {
        // Of the caller's process group, and of a terminal that is not the job's alone, it is no part.
        if !plan.owner.lends_terminal() {
            let _leads_one_already = process::setsid();
        }
        jobcell_sys::filter_calls(program)?;
    }
    Ok(())
}
