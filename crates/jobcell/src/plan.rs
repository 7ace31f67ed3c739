//! All that a keeper needs, worked out before it exists, since it cannot allocate.

use std::{
    ffi::{CString, OsStr},
    os::unix::ffi::OsStrExt,
    path::Path,
    time::Duration,
};

use jobcell_core::{JobSpec, Resize, Size, Text, lifecycle::Policy};
use jobcell_sys::signals::Set;
use rustix::process::Gid;

use crate::{
    Error,
    cgroup::{Blueprint, Host, Roles, Site, Version, needs, reread},
    confine::{self, Additions, Confinement, Lease},
    pool::Variables,
    record::Record,
    user::{Account, Identity},
};

/// What `execvp` searches when there is no `PATH`, and a little more.
const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

/// Whose job it is.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Owner {
    /// A program that uses the library, and may change the job while it runs if `controls`.
    Program { controls: bool },
    /// A command that stands in for the job. With `foreground`, the job gets the terminal.
    Wrapper { foreground: bool },
    /// Nobody's: the job goes on when those who watch it die.
    Pool { umask: u32 },
    /// A steward's, which runs it as a member of a group or as one attempt, in a session of its own.
    Steward,
}

impl Owner {
    /// Whether the keeper's memory goes when the job has ended, so that freeing parts of it would only cost time.
    pub fn exits_soon(self) -> bool {
        !matches!(self, Self::Program { .. } | Self::Steward)
    }
}

impl Owner {
    pub fn lends_terminal(self) -> bool {
        self == Self::Wrapper { foreground: true }
    }
}

/// One of the job's logs.
#[derive(Debug)]
pub struct Log {
    pub path: CString,
    pub cap: Option<Size>,
    pub numbered_from: Option<u32>,
    /// Whether the job is another user's than the pool's.
    pub is_guests: bool,
}

/// The credentials to take on.
#[derive(Debug)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<Gid>,
    /// Whether the job was asked for by this user, and so may have no rlimit that they could not set themselves.
    pub own_job: bool,
}

#[derive(Debug)]
pub struct Plan {
    /// Without its variables.
    pub spec: JobSpec,
    pub owner: Owner,
    pub policy: Policy,
    pub launched: Duration,
    pub blueprint: Blueprint,
    /// Whether the last parent of the cgroups is yet to come.
    pub awaits_scope: bool,
    /// The caller's counter of OOM kills, for a job that has none of its own.
    pub shared_counter: Option<CString>,
    pub namespaces: bool,
    pub cgroup_mounts: Vec<CString>,
    pub confinement: Option<Box<Confinement>>,
    /// The job's GPUs, ports and named volumes. The keeper has a copy of its descriptor.
    pub lease: Option<Lease>,
    pub credentials: Option<Credentials>,
    /// The job's `oom_score_adj`, if it is not to be the caller's.
    pub oom_score: Option<u16>,
    pub signal_mask: Set,
    /// Strings that each end in NUL.
    pub args: Vec<u8>,
    /// Likewise.
    pub env: Vec<u8>,
    pub search_path: Vec<u8>,
    pub workdir: Option<CString>,
    /// The number of the owner's own end of its connection.
    pub owners_end: Option<std::os::fd::RawFd>,
    pub record: Option<Record>,
    pub logs: Option<[Log; 2]>,
    /// The limits of the cgroups around a member or an attempt.
    pub frame_size: Resize,
    /// The keeper's parent, if that wakes it when the job's memory changes.
    pub sentry: Option<u64>,
    pub page_size: u64,
}

/// What a job is to be, as far as that does not depend on the host.
#[derive(Debug)]
pub struct Order<'a> {
    pub spec: &'a JobSpec,
    pub owner: Owner,
    pub namespaces: bool,
    pub signal_mask: Set,
    /// Who asked for the job, if not the caller.
    pub submitter: Option<&'a Identity>,
    /// The submitter's variables.
    pub inherited: Option<&'a Variables>,
    account: Option<Account>,
    launched: Duration,
}

impl<'a> Order<'a> {
    pub fn new(spec: &'a JobSpec, owner: Owner, signal_mask: Set) -> Result<Self, Error> {
        spec.validate()?;
        let account = Account::of(spec)?;
        let namespaces =
            !spec.no_namespaces && (rustix::process::geteuid().is_root() || confine::needs_namespaces(spec).is_some());
        Ok(Self {
            spec,
            owner,
            namespaces,
            signal_mask,
            submitter: None,
            inherited: None,
            account,
            launched: jobcell_sys::now(),
        })
    }

    fn stranger(&self) -> Option<&Identity> {
        self.submitter.filter(|it| it.uid != rustix::process::geteuid().as_raw())
    }

    /// Who the job runs as, if not as the caller.
    pub fn identity(&self) -> Option<&Identity> {
        self.stranger().or(self.account.as_ref().and_then(|account| account.identity.as_ref()))
    }

    pub fn required(&self) -> Roles {
        needs(self.spec).map(|(_, role)| role).collect()
    }

    /// Each hierarchy costs time, so a job gets only those that it may come to need. Without namespaces it can freeze
    /// parts of itself, which we must be able to thaw.
    pub fn wanted(&self) -> Roles {
        let optional = match self.owner {
            Owner::Program { controls: true } | Owner::Pool { .. } => Roles::CPU | Roles::FREEZER,
            // It must be under each of the cgroups that its steward has made.
            Owner::Steward => Roles::all(),
            _ if !self.namespaces => Roles::FREEZER,
            _ => Roles::empty(),
        };
        // On v1, Slurm's SIGKILL finds only those in the step's own freezer, and would leave a job without its keeper.
        let is_in_slurm = !self.namespaces && std::env::var_os("SLURM_JOB_ID").is_some();
        let optional = if is_in_slurm { optional - Roles::FREEZER } else { optional };
        Roles::MEMORY | Roles::PIDS | Roles::CPU_TIME | self.required() | optional
    }

    pub fn plan(&self, host: &Host, site: &Site) -> Result<Plan, Error> {
        let Self { spec, owner, namespaces, signal_mask, launched, .. } = *self;
        let mut blueprint = Blueprint::new(spec, site, self.wanted())?;
        let mut credentials = self.identity().map(|Identity { uid, gid, groups }| Credentials {
            uid: *uid,
            gid: *gid,
            groups: groups.iter().map(|gid| Gid::from_raw(*gid)).collect(),
            own_job: self.stranger().is_some(),
        });
        let Additions { confinement, lease, variables } =
            Additions::new(spec, namespaces, &mut credentials, &mut blueprint, site)?;
        let (env, search_path) = self.environment(&variables);
        let cpus = spec.cpu_time.map_or(1, |_| online_cpus());
        let score = rustix::fs::open(c"/proc/self/oom_score_adj", rustix::fs::OFlags::CLOEXEC, 0.into());
        let shielded = score.and_then(|file| reread(file, |score| score.starts_with(b"-")));
        let mut bare = spec.clone();
        bare.env.clear();
        Ok(Plan {
            owner,
            policy: Policy::new(spec, cpus),
            launched,
            blueprint,
            awaits_scope: site.scope.is_some(),
            shared_counter: if site.roles().contains(Roles::MEMORY) { None } else { shared_counter(host) },
            namespaces,
            cgroup_mounts: if namespaces { host.mounts.clone() } else { Vec::new() },
            confinement,
            lease,
            credentials,
            // At a pool's parent limit, a job that has reserved no memory goes before one that keeps to its own limit.
            oom_score: match owner {
                Owner::Pool { .. } if spec.memory.is_none() => Some(1000),
                _ => (shielded == Ok(true)).then_some(0),
            },
            signal_mask,
            args: joined(&spec.command),
            env,
            search_path,
            workdir: spec.workdir.as_ref().map(c_path).transpose()?,
            owners_end: None,
            record: None,
            logs: None,
            frame_size: Resize::default(),
            sentry: None,
            // Asking takes a system call.
            page_size: if cfg!(target_arch = "x86_64") { 4096 } else { rustix::param::page_size() as u64 },
            spec: bare,
        })
    }

    /// The job's variables, in the caller's order, and its `PATH`. Those that are `imposed` replace any others.
    fn environment(&self, imposed: &[(Text, Text)]) -> (Vec<u8>, Vec<u8>) {
        fn borrowed<'a>((name, value): (&'a Text, &'a Text)) -> (&'a OsStr, &'a OsStr) {
            (name, value)
        }
        let spec = self.spec;
        let is_callers = !spec.clear_env && !matches!(self.owner, Owner::Pool { .. });
        let callers: Vec<_> = is_callers.then(std::env::vars_os).into_iter().flatten().collect();
        let inherited = (callers.iter().map(|(name, value)| (&**name, &**value)))
            .chain(self.inherited.into_iter().flat_map(Variables::iter))
            .filter(|(name, _)| spec.inherits(name) && !spec.env.contains_key(*name));
        let users = (self.account.iter().flat_map(|account| &account.variables).map(|(name, value)| (name, value)))
            .filter(|(name, _)| !spec.env.contains_key(*name) && !spec.unset_env.contains(name));
        let variables = (inherited.chain(users.chain(&spec.env).map(borrowed)))
            .filter(|(name, _)| imposed.iter().all(|(taken, _)| taken.0 != *name))
            .chain(imposed.iter().map(|(name, value)| borrowed((name, value))));
        let (mut env, mut search_path) = (Vec::with_capacity(4096), None);
        for (name, value) in variables {
            [name.as_bytes(), b"=", value.as_bytes(), b"\0"].into_iter().for_each(|part| env.extend(part));
            if name == "PATH" {
                search_path.get_or_insert(value.as_bytes());
            }
        }
        (env, search_path.unwrap_or(DEFAULT_PATH).into())
    }
}

/// Each text followed by NUL.
pub fn joined(texts: &[Text]) -> Vec<u8> {
    texts.iter().flat_map(|text| [text.as_bytes(), b"\0"]).collect::<Vec<_>>().concat()
}

pub fn c_path(path: impl AsRef<OsStr>) -> Result<CString, Error> {
    CString::new(path.as_ref().as_bytes()).map_err(|_| Error::Invalid("a path holds a NUL character: remove it".into()))
}

/// A job may widen its affinity, so it is the machine's CPUs that bound how fast it uses up its CPU time.
pub fn online_cpus() -> u32 {
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    online.trim().rsplit(['-', ',']).next().and_then(|last| last.parse::<u32>().ok()).map_or(64, |last| last + 1)
}

fn shared_counter(host: &Host) -> Option<CString> {
    let hierarchy = host.hierarchies.iter().find(|hierarchy| hierarchy.roles.contains(Roles::MEMORY))?;
    let file = if hierarchy.version == Version::V1 { "memory.oom_control" } else { "memory.events" };
    let mut files = hierarchy.own.ancestors().map(|cgroup| cgroup.join(file));
    c_path(files.find(|file| Path::exists(file))?).ok()
}
