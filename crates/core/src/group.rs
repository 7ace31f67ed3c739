//! Jobs that a steward runs in several parts: the members of a group, and the attempts of a job that is checked or
//! restarted. Such a job on its own is run as a group of one.

mod course;
mod health;
mod ledger;
mod name;
mod restart;

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};

pub use self::{
    course::{Course, Move, Reason},
    health::{Endpoint, Health, Vitals},
    ledger::Ledger,
    name::MemberName,
    restart::Restart,
};
use crate::{InvalidSpec, JobSpec, OnOom, Report, Text, spec::require};

/// The most members of one group.
pub const MOST_MEMBERS: usize = 64;

/// One job of a group. It has the group's variables, user and surroundings, and limits of its own within the group's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Member {
    /// Its name in the group, which it finds in `JOBCELL_MEMBER`.
    pub name: MemberName,
    /// What it is to the group.
    #[serde(default)]
    pub role: Role,
    /// Earlier members that it waits for: until a main one has succeeded, a sidecar is up, or a finalizer has ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<MemberName>,
    /// What it runs.
    #[serde(flatten)]
    pub job: JobSpec,
}

/// What a member is to its group.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The group's work is done when all of these have succeeded.
    #[default]
    Main,
    /// It is stopped when the main members have ended.
    Sidecar,
    /// It runs when all others have ended, however they did.
    Finalizer,
}

/// How one member of a group ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct MemberReport {
    /// The member.
    pub name: MemberName,
    /// Of its last attempt.
    pub report: Report,
}

impl Member {
    /// A main member that waits for no other.
    pub fn new(name: MemberName, job: JobSpec) -> Self {
        Self { name, role: Role::Main, after: Vec::new(), job }
    }

    fn validate(&self, earlier: &[Self], group: &JobSpec) -> Result<(), InvalidSpec> {
        let job = &self.job;
        require(earlier.iter().all(|other| other.name != self.name), "another member has this name: rename one")?;
        for name in &self.after {
            let other = earlier.iter().find(|other| other.name == *name);
            require(other.is_some(), "`after` names no member that is listed before it: check the name and the order")?;
            require(
                self.role == Role::Finalizer || other.is_some_and(|other| other.role != Role::Finalizer),
                "only a finalizer can come after a finalizer: take it out of `after`",
            )?;
        }
        let shared = [
            ("member", !job.member.is_empty()),
            ("scratch", job.scratch),
            ("disk", job.disk.is_some()),
            ("fetch", !job.fetch.is_empty()),
            ("output", !job.output.is_empty()),
            ("delivery", job.delivery != Default::default()),
            ("network", job.network.is_some()),
            ("port", !job.port.is_empty()),
            ("sandbox", job.sandbox || job.unix_sockets || job.called_from.is_some()),
            ("rootfs", job.rootfs.is_some()),
            ("device", !job.device.is_empty()),
            ("no_namespaces", job.no_namespaces),
        ];
        if let Some((field, _)) = shared.into_iter().find(|(_, is_given)| *is_given) {
            return Err(InvalidSpec::new(format!("`{field}` is the whole group's: put it before the members")));
        }
        require(
            job.user.is_none() || !group.has_scratch(),
            "the scratch is the group's user's alone: put `user` before the members",
        )?;
        require(
            job.cpuset.as_ref().zip(group.cpuset.as_ref()).is_none_or(|(own, all)| own.is_subset(all)),
            "its cpuset has CPUs that the group's lacks: choose from those",
        )?;
        require(
            self.role == Role::Sidecar || !job.restart.is_endless(),
            "only a sidecar can be restarted always, since the group waits for the others: write on-failure",
        )?;
        require(!job.command.is_empty() || job.image.is_some(), "there is no command: name the program to run")?;
        group.of_member(job).validate()
    }
}

macro_rules! copy {
    ($from:ident => $to:ident: $($field:ident),*) => { $($to.$field.clone_from(&$from.$field);)* };
}

impl JobSpec {
    /// Whether the job is a group, or is checked or restarted.
    pub fn is_supervised(&self) -> bool {
        !self.member.is_empty() || self.health.is_some() || self.restart != Restart::No
    }

    /// The spec itself, and that of each member.
    pub fn jobs(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.member.iter().map(|member| &member.job))
    }

    /// The GPUs of the job, or of all members together.
    pub fn all_gpus(&self) -> u32 {
        self.jobs().flat_map(|job| job.gpus).fold(0, u32::saturating_add)
    }

    /// Gives the job those of its submitter's `variables` that it inherits and does not set.
    pub fn inherit(&mut self, mut variables: BTreeMap<Text, Text>) {
        variables.retain(|name, _| self.inherits(name) && !self.env.contains_key(name));
        // A member with an image or a user of its own inherits fewer than the others.
        if self.member.iter().any(|member| member.job.image.is_some() || member.job.user.is_some()) {
            self.member.iter_mut().for_each(|member| member.job.inherit(variables.clone()));
        } else {
            self.env.append(&mut variables);
        }
    }

    /// What each member runs, with all that it has from this spec. A job that is no group is its own one member.
    pub fn members(&self) -> Vec<Member> {
        if self.member.is_empty() {
            let mut job = self.shared_with(Self::default());
            copy!(self => job: command, health, restart, restart_delay, read_bps, write_bps, gpus);
            return vec![Member::new(MemberName::job(), job)];
        }
        self.member.iter().map(|member| Member { job: self.of_member(&member.job), ..member.clone() }).collect()
    }

    /// `job`, with this spec's value of each field that members have from their group. It keeps any other, as its limits.
    fn shared_with(&self, mut job: Self) -> Self {
        copy!(self => job: rlimit, grace, on_oom, user, env, unset_env, clear_env, workdir, no_namespaces);
        copy!(self => job: sandbox, unix_sockets, called_from, rootfs, volume, network, device, prepared);
        job
    }

    fn of_member(&self, own: &Self) -> Self {
        let mut job = self.shared_with(own.clone());
        let own = own.clone();
        if own.has_own_root() || own.user.is_some() {
            job.prepared.groups.clone_from(&own.prepared.groups);
        }
        if own.has_own_root() || own.image.is_some() {
            (job.rootfs, job.user, job.workdir) = (None, None, None);
            (job.prepared.layers, job.prepared.changes) = (own.prepared.layers, own.prepared.changes);
        }
        job.workdir = match (job.workdir, own.workdir) {
            (Some(shared), Some(own)) => Some(Text::new(Path::new(&shared.0).join(own))),
            (shared, own) => own.or(shared),
        };
        job.prepared.volumes.retain(|shared| own.prepared.volumes.iter().all(|it| it.target != shared.target));
        job.prepared.volumes.extend(own.prepared.volumes);
        job.rlimit.retain(|shared| own.rlimit.iter().all(|it| it.resource != shared.resource));
        job.rlimit.extend(own.rlimit);
        job.env.retain(|name, _| !own.clear_env && !own.unset_env.contains(name));
        job.env.extend(own.env);
        job.unset_env.extend(own.unset_env);
        job.clear_env |= own.clear_env;
        job.volume.extend(own.volume);
        job.gpus = own.gpus.or(self.gpus);
        (job.grace, job.user) = (own.grace.or(job.grace), own.user.or(job.user));
        if own.on_oom == OnOom::Continue {
            job.on_oom = own.on_oom;
        }
        job
    }

    pub(crate) fn validate_supervision(&self) -> Result<(), InvalidSpec> {
        self.health.iter().try_for_each(|health| health.validate())?;
        require(
            self.restart_delay.is_none() || self.restart != Restart::No,
            "--restart-delay is the pause before a restart: give --restart too",
        )?;
        require(
            self.restart_delay.is_none_or(|delay| delay.0 >= Restart::SHORTEST_DELAY),
            "--restart-delay is at least 10ms",
        )?;
        if self.member.is_empty() {
            return Ok(());
        }
        require(
            self.command.is_empty()
                && self.entrypoint.is_none()
                && self.health.is_none()
                && self.restart == Restart::No,
            "a group has no command, entrypoint, health check or restart of its own: give them to a member",
        )?;
        require(self.gpus.unwrap_or(0) == 0, "a GPU is one job's alone: give `gpus` to the members that need them")?;
        require(self.member.len() <= MOST_MEMBERS, "a group has at most 64 members: split it")?;
        require(
            self.member.iter().any(|member| member.role == Role::Main),
            "a group needs a main member: leave the role of one out",
        )?;
        // What is wrong with the group is not blamed on its first member.
        Self { member: Vec::new(), command: vec![Text::new("true")], ..self.clone() }.validate()?;
        self.member.iter().enumerate().try_for_each(|(index, member)| {
            let blame = |why| InvalidSpec::new(format!("member {}: {why}", member.name));
            member.validate(&self.member[..index], self).map_err(blame)
        })
    }
}
