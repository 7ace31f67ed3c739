//! A caller that has its v2 cgroup to itself moves into a child of it while it has jobs, and back afterwards.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::Result;

use super::{Dir, Roles, Version, enable, id_of};

/// The child that the caller moves into.
pub const NAME: &str = "jobcell-caller";

static LODGERS: Mutex<Lodgers> = Mutex::new(Lodgers(0));

/// The number of this process's jobs that need it to stay where it is.
#[derive(Debug)]
pub struct Lodgers(usize);

/// Keeps this process from moving in or out, while another thread finds out where it is.
pub fn lock() -> MutexGuard<'static, Lodgers> {
    LODGERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Lodgers {
    pub fn admit(&mut self, home: &Dir) -> Option<Lodger> {
        let home = home.child(c".").ok()?;
        self.0 += 1;
        Some(Lodger(home))
    }
}

/// One job's claim on the lodge. When the last is dropped, the process moves back.
#[derive(Debug)]
pub struct Lodger(Dir);

impl Drop for Lodger {
    fn drop(&mut self) {
        let mut lodgers = lock();
        lodgers.0 -= 1;
        if lodgers.0 == 0 {
            move_out(&self.0);
        }
    }
}

/// Moves `ours`, which are all the processes of `home`, into the lodge, and enables what there is of `wanted`.
pub fn move_in(home: &Dir, ours: &[i32], wanted: Roles) -> Result<Roles> {
    let lodge = home.ensure(NAME)?;
    let moved = ours.iter().try_for_each(|pid| lodge.write("cgroup.procs", pid));
    moved.and_then(|()| enable(home, wanted)).inspect_err(|_| {
        ours.iter().for_each(|pid| _ = home.write("cgroup.procs", pid));
        let _ = home.remove(NAME);
    })
}

/// Undoes [`move_in`], if this process is the last in the lodge and no job is beside it. It allocates nothing.
pub fn move_out(home: &Dir) {
    let mut in_use = false;
    home.each_child(|name| in_use |= id_of(name.to_bytes()).is_some() || name.to_bytes().starts_with(b"jobcell-pool"));
    if !in_use && home.child(NAME).is_ok_and(|lodge| lodge.holds_only(&[rustix::process::getpid().as_raw_pid()])) {
        let enabled = home.controllers("cgroup.subtree_control");
        let _ = home.write("cgroup.subtree_control", enabled.controllers(Version::V2, "-"));
        let _ = home.write("cgroup.procs", 0).and_then(|()| home.remove(NAME));
    }
}
