//! What each turn of a job's life does to its ad, and what it adds to its event log.

use jobcell_core::{OomLimit, Outcome, Report, Signal, Size, Stats, Usage};

use crate::{
    classad::{Ad, Dialect, Value},
    launch,
    log::{Event, Reason},
    machine::HOST,
    now, universe,
};

/// A job that keeps being run again is held after this many runs.
const MOST_RUNS: i64 = 1000;
/// The attributes that [`Job::policy`] evaluates.
pub const PERIODIC: [&str; 4] = ["PeriodicRemove", "PeriodicHold", "PeriodicRelease", "PeriodicVacate"];
/// What only the queue may say of a job.
pub const FIXED: [&str; 7] = ["ClusterId", "ProcId", "Owner", "User", "JobStatus", "MyType", "QDate"];

/// The values of `JobStatus`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Status {
    Idle = 1,
    Running = 2,
    Removed = 3,
    Completed = 4,
    Held = 5,
    Suspended = 7,
}

/// What a user or a policy can do to a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// End it.
    Remove,
    /// Stop it, and keep it from starting.
    Hold,
    /// Let it start.
    Release,
    /// Stop it, and start it again.
    Vacate,
}

/// Says in an ad how its program has ended.
pub fn note_exit(ad: &mut Ad, report: &Report) {
    ad.set("ExitBySignal", report.signal.is_some());
    ["ExitCode", "ExitSignal"].iter().for_each(|name| drop(ad.remove(name)));
    match report.signal {
        Some(signal) => ad.set("ExitSignal", signal.number()),
        None => ad.set("ExitCode", i64::from(report.exit_code.unwrap_or(0))),
    }
}

/// One job.
#[derive(Debug, Clone)]
pub struct Job {
    /// All that is known of it.
    pub ad: Ad,
    /// The records that are to be added to its logs.
    pub log: String,
}

impl Job {
    /// The paths of its event logs.
    pub fn logs(&self) -> impl Iterator<Item = String> {
        launch::logs(&self.ad)
    }

    fn write(&mut self, event: Event) {
        if self.logs().next().is_some() {
            event.write(&self.ad, &mut self.log);
        }
    }

    fn count(&mut self, name: &str) {
        self.ad.set(name, self.ad.int(name).unwrap_or(0).wrapping_add(1));
    }

    fn add(&mut self, name: &str, seconds: f64) {
        self.ad.set(name, self.ad.value(name).real().unwrap_or(0.0) + seconds);
    }

    fn enter(&mut self, status: Status) {
        self.ad.set("LastJobStatus", self.ad.value("JobStatus"));
        self.ad.set("JobStatus", status as i64);
        self.ad.set("EnteredCurrentStatus", now());
    }

    /// Adds what every new job of a user has.
    pub fn enrol(ad: &mut Ad, cluster: i64, jobs: usize, owner: &str) {
        ["NumJobStarts", "NumJobCompletions", "NumHolds", "NumShadowStarts"].iter().for_each(|name| ad.set(name, 0));
        ["RemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu"].iter().for_each(|name| ad.set(name, 0.0));
        ["QDate", "EnteredCurrentStatus"].iter().for_each(|name| ad.set(name, now()));
        ad.set("MyType", "Job");
        ad.set("JobStatus", Status::Idle as i64);
        ad.set("ClusterId", cluster);
        ad.set("TotalSubmitProcs", jobs as i64);
        ad.set("Owner", owner);
        ad.set("User", format!("{owner}@{}", *HOST));
    }

    /// It is in the queue. Gives whether it is held there.
    pub fn submitted(&mut self) -> bool {
        self.write(Event::Submitted);
        let is_held = self.ad.holds("SubmitOnHold");
        if is_held {
            self.mark_held(&Reason::new("submitted on hold at user's request", 15, 0));
        }
        is_held
    }

    /// It has been started, with this much memory.
    pub fn started(&mut self, memory: Option<Size>) {
        self.enter(Status::Running);
        ["NumJobStarts", "NumShadowStarts", "JobRunCount"].iter().for_each(|name| self.count(name));
        self.ad.set("JobCurrentStartDate", now());
        self.ad.set("JobStartDate", self.ad.int("JobStartDate").unwrap_or_else(now));
        self.ad.set("RemoteHost", format!("slot1@{}", *HOST));
        self.ad.remove("ResidentSetSize");
        self.ad.set("RemoteUserCpu", 0.0);
        memory.iter().for_each(|memory| self.ad.set("MemoryProvisioned", (memory.bytes() >> 20) as i64));
        if launch::transfers(&self.ad) {
            self.ad.set("TransferringInput", true);
            self.write(Event::Transfer("Started transferring input files"));
        } else {
            self.executing();
        }
    }

    fn nodes(&self) -> i64 {
        self.ad
            .int("MaxHosts")
            .filter(|_| self.ad.int("JobUniverse") == Some(universe::PARALLEL))
            .unwrap_or(0)
            .min(1024)
    }

    fn executing(&mut self) {
        self.ad.set("JobCurrentStartExecutingDate", now());
        (0..self.nodes()).for_each(|node| self.write(Event::NodeExecuting(node)));
        self.write(Event::Executing);
    }

    /// The command has started. Gives whether its memory has grown enough for a record.
    fn measure(&mut self, usage: &Usage) -> bool {
        if self.ad.remove("TransferringInput").is_some() {
            self.write(Event::Transfer("Finished transferring input files"));
            self.executing();
        }
        usage.cpu_seconds.iter().for_each(|seconds| self.ad.set("RemoteUserCpu", *seconds));
        let share = usage.cpu_seconds.zip(usage.wall_seconds.filter(|wall| *wall > 0.0)).map(|(cpu, wall)| cpu / wall);
        share.iter().for_each(|share| self.ad.set("CpusUsage", *share));
        let Some(kib) = usage.memory_peak_bytes.map(|bytes| bytes.div_ceil(1024) as i64) else { return false };
        self.ad.set("MemoryUsage", (kib + 1023) / 1024);
        let has_grown = self.ad.int("ResidentSetSize").is_none_or(|before| kib > before.saturating_add(before / 8));
        if has_grown {
            ["ResidentSetSize", "ImageSize"].iter().for_each(|name| self.ad.set(name, kib));
            self.write(Event::Size);
        }
        has_grown
    }

    /// It runs, and has used this much. Gives whether that is news worth storing.
    pub fn observed(&mut self, stats: &Stats) -> bool {
        let was_preparing = self.ad.get("TransferringInput").is_some();
        !stats.preparing && (self.measure(&stats.usage) || was_preparing)
    }

    /// It has been frozen, or thawed.
    pub fn suspended(&mut self, frozen: bool) {
        self.enter(if frozen { Status::Suspended } else { Status::Running });
        self.write(if frozen { Event::Suspended } else { Event::Resumed });
    }

    /// It was marked as started, and the host could not start it.
    pub fn put_back(&mut self) {
        ["RemoteHost", "TransferringInput"].iter().for_each(|name| drop(self.ad.remove(name)));
        self.write(Event::Evicted(&Reason::new("the machine could not start it, and will try again", 1000, 0)));
        self.enter(Status::Idle);
    }

    /// It has been given another limit, for all its nodes together.
    pub fn resized(&mut self, memory: Size) {
        let mib = memory.bytes().div_ceil(1 << 20) as i64;
        self.ad.remove("MemoryIsUnlimited");
        self.ad.set("MemoryProvisioned", mib);
        self.ad.set("RequestMemory", mib / self.nodes().max(1));
    }

    /// Adds a line of its own to its log.
    pub fn remark(&mut self, text: &str) {
        self.write(Event::Generic(text));
    }

    /// Notes why it is about to be stopped, held or released. Gives the signal for that.
    pub fn ordered(&mut self, order: Order, reason: &Reason) -> Signal {
        if self.pending() != Some(Order::Remove) {
            self.ad.set("PendingOrder", order as i64);
            self.ad.set("PendingReason", vec![Value::from(&*reason.text), reason.code.into(), reason.subcode.into()]);
        }
        let own = if order == Order::Hold {
            "HoldKillSig"
        } else if order == Order::Remove {
            "RemoveKillSig"
        } else {
            "KillSig"
        };
        [own, "KillSig"].iter().find_map(|name| self.ad.value(name).to_text().parse().ok()).unwrap_or(Signal::TERM)
    }

    /// The order that is being carried out.
    pub fn pending(&self) -> Option<Order> {
        [Order::Remove, Order::Hold, Order::Release, Order::Vacate].get(self.ad.int("PendingOrder")? as usize).copied()
    }

    fn take_order(&mut self) -> Option<(Order, Reason)> {
        let (order, _, reason) = (self.pending()?, self.ad.remove("PendingOrder"), self.ad.remove("PendingReason")?);
        let Value::List(parts) = self.ad.eval(&reason) else { return None };
        Some((order, Reason::new(parts.first()?.to_text(), parts.get(1)?.int()?, parts.get(2)?.int()?)))
    }

    fn mark_held(&mut self, reason: &Reason) {
        self.enter(Status::Held);
        self.count("NumHolds");
        self.ad.set("HoldReason", &*reason.text);
        self.ad.set("HoldReasonCode", reason.code);
        self.ad.set("HoldReasonSubCode", reason.subcode);
    }

    fn hold(&mut self, reason: &Reason) -> Status {
        self.mark_held(reason);
        self.write(Event::Held(reason));
        Status::Held
    }

    /// It is kept from starting, for this reason or the one that it was ordered with.
    pub fn held(&mut self, reason: Option<Reason>) {
        let ordered = self.take_order().map(|(_, reason)| reason);
        self.hold(&reason.or(ordered).unwrap_or_else(|| Reason::new("via jobcell hold", 1, 0)));
    }

    /// It may start again, after a hold or after its end.
    pub fn released(&mut self) {
        if self.ad.int("JobStatus") != Some(Status::Held as i64) {
            self.write(Event::Submitted);
        } else {
            let why = self.take_order().map_or("via jobcell release".into(), |(_, reason)| reason.text);
            self.write(Event::Released(&why));
            self.ad.set("ReleaseReason", why);
        }
        for name in ["HoldReason", "HoldReasonCode", "HoldReasonSubCode"] {
            self.ad.remove(name).into_iter().for_each(|value| self.ad.set(&format!("Last{name}"), value));
        }
        self.enter(Status::Idle);
    }

    /// The reason of a policy that is true.
    fn because(&self, policy: &str) -> Option<Reason> {
        let expr = self.ad.get(policy).filter(|_| self.ad.holds(policy))?.show(Dialect::Old);
        let usual = || format!("The job attribute {policy} expression '{expr}' evaluated to TRUE");
        let text = self.ad.given(&format!("{policy}Reason")).unwrap_or_else(usual);
        Some(Reason::new(text, 3, self.ad.int(&format!("{policy}SubCode")).unwrap_or(0)))
    }

    /// What its periodic expressions call for now.
    pub fn policy(&self) -> Option<(Order, Reason)> {
        let is = |status| self.ad.int("JobStatus") == Some(status as i64);
        // A policy does not undo what the user has done.
        let is_releasable = is(Status::Held) && self.ad.int("HoldReasonCode") != Some(1);
        let orders = [
            (Order::Remove, true),
            (Order::Hold, !is(Status::Held)),
            (Order::Release, is_releasable),
            (Order::Vacate, is(Status::Running)),
        ];
        let mut possible = orders.into_iter().zip(PERIODIC).filter(|((_, is_possible), _)| *is_possible);
        possible.find_map(|((order, _), policy)| Some((order, self.because(policy)?)))
    }

    /// The agent has its report, and `failure` is what was left if its program could not start. Gives what follows.
    pub fn ended(&mut self, report: &Report, failure: Option<Reason>) -> Status {
        let (order, has_run) = (self.take_order(), self.ad.remove("RemoteHost").is_some());
        if report.usage.wall_seconds.is_some() {
            self.measure(&report.usage);
            self.add("RemoteWallClockTime", report.usage.wall_seconds.unwrap_or(0.0));
            self.add("CumulativeRemoteUserCpu", report.usage.cpu_seconds.unwrap_or(0.0));
            if launch::transfers(&self.ad) && report.outcome != Outcome::Canceled {
                self.write(Event::Transfer("Started transferring output files"));
                self.write(Event::Transfer("Finished transferring output files"));
            }
        }
        let was_preparing = self.ad.remove("TransferringInput").is_some();
        let removal = order.clone().filter(|(order, _)| *order == Order::Remove).map(|(_, reason)| reason);
        let (order, reason) = match (report.outcome, failure.or_else(|| self.trouble(report, was_preparing))) {
            (Outcome::Canceled, _) => order.unwrap_or((Order::Remove, Reason::new("via jobcell kill", 1023, 0))),
            (_, Some(reason)) => {
                self.write(Event::Error(&reason));
                (
                    if (reason.code, reason.subcode) == (34, 102) && self.grow_memory() {
                        Order::Vacate
                    } else {
                        Order::Hold
                    },
                    reason,
                )
            }
            (_, None) => match (self.exited(report), &removal) {
                (Status::Held | Status::Idle, Some(reason)) => return self.abort(reason),
                (status, _) => return status,
            },
        };
        if has_run {
            self.write(Event::Evicted(&reason));
        }
        match (order, removal) {
            (_, Some(reason)) => self.abort(&reason),
            (Order::Remove, _) => self.abort(&reason),
            (Order::Hold, _) => self.hold(&reason),
            (Order::Vacate | Order::Release, _) => self.again(),
        }
    }

    fn abort(&mut self, reason: &Reason) -> Status {
        self.enter(Status::Removed);
        self.ad.set("RemoveReason", &*reason.text);
        self.write(Event::Aborted(&reason.text));
        Status::Removed
    }

    fn again(&mut self) -> Status {
        if self.ad.int("NumJobStarts").is_some_and(|runs| runs % MOST_RUNS == 0) {
            return self.hold(&Reason::new(format!("The job has run {MOST_RUNS} times: release it to go on"), 26, 0));
        }
        self.enter(Status::Idle);
        Status::Idle
    }

    /// Why a run that has not ended by itself, or whose files have not come back, is held.
    fn trouble(&self, report: &Report, was_preparing: bool) -> Option<Reason> {
        let said = |code, subcode| Some(Reason::new(&report.message, code, subcode));
        match report.outcome {
            Outcome::Exited | Outcome::Signaled => report.scratch_kept.as_ref().and(said(12, 2)),
            // More memory would not help a job that another's limit has killed.
            Outcome::OutOfMemory if matches!(report.oom.limit, Some(OomLimit::Ancestor | OomLimit::Host)) => {
                said(34, 0)
            }
            Outcome::OutOfMemory => {
                let [limit, usage] = ["MemoryProvisioned", "MemoryUsage"].map(|name| self.ad.value(name).to_text());
                let text = format!(
                    "Job has gone over cgroup memory limit of {limit} megabytes. Last measured usage: {usage} megabytes.  \
                     Consider resubmitting with a higher request_memory."
                );
                Some(Reason::new(text, 34, 102))
            }
            Outcome::TimedOut if matches!(launch::time_limit(&self.ad), Some(("AllowedJobDuration", _))) => said(46, 0),
            Outcome::TimedOut => said(47, 0),
            Outcome::FailedToStart => said(if was_preparing { 13 } else { 6 }, 2),
            _ => said(21, 0),
        }
    }

    /// Raises the request as `retry_request_memory` says. Gives whether there was a higher one.
    fn grow_memory(&mut self) -> bool {
        let had = self.ad.int("RequestMemory").unwrap_or(0);
        let given = self.ad.int("MemoryProvisioned").unwrap_or(had) / self.nodes().max(1);
        let next = match (self.ad.value("RetryRequestMemory"), self.ad.int("RetryRequestMemoryMax")) {
            (Value::List(sizes), _) => sizes.iter().filter_map(Value::int).find(|size| *size > had.max(given)),
            (_, most) => most.map(|most| {
                self.ad.int("RetryRequestMemoryIncrease").map_or(most, |more| had.saturating_add(more).min(most))
            }),
        };
        next.filter(|next| *next > had).map(|next| self.ad.set("RequestMemory", next)).is_some()
    }

    fn exited(&mut self, report: &Report) -> Status {
        self.count("NumJobCompletions");
        note_exit(&mut self.ad, report);
        if let Some(reason) = self.because("OnExitHold") {
            self.write(Event::Evicted(&reason));
            return self.hold(&reason);
        }
        if self.ad.denies("OnExitRemove") {
            self.write(Event::Requeued);
            return self.again();
        }
        if self.nodes() > 0 {
            self.write(Event::NodeTerminated);
        }
        self.ad.set("CompletionDate", now());
        self.enter(Status::Completed);
        self.write(Event::Terminated);
        Status::Completed
    }
}
