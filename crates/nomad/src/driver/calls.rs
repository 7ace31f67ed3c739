//! The answer to each of Nomad's calls.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use jobcell::{Signal, Stats};
use prost::Message;
use tokio::time::{sleep, timeout};

use super::{
    Driver, blocking,
    config::{self, Policy},
    exec,
    grpc::{Replies, Requests, Result, Status},
    journal::Entry,
    proto::{self, About, DriverState, TaskHandle},
    share,
    task::{EVERY_JOB, Task},
};
use crate::array::{ALLOWED_PATHS, Cancel, DRIVER};

const HANDLE_VERSION: i32 = 1;
const FINGERPRINT_PERIOD: Duration = Duration::from_secs(30);
const SHORTEST_STATS_PERIOD: Duration = Duration::from_millis(100);
const KILL_ALL: Cancel = Cancel { indexes: EVERY_JOB, signal: Signal::KILL };

impl Driver {
    pub(super) async fn answer(self: &Arc<Self>, path: &str, requests: &mut Requests, replies: &mut Replies) -> Result {
        let method = path.strip_prefix("/hashicorp.nomad.plugins.").unwrap_or(path);
        match method.strip_prefix("drivers.proto.Driver/").unwrap_or(method) {
            "/grpc.health.v1.Health/Check" => replies.send(&proto::Health { status: proto::SERVING }).await,
            "/plugin.GRPCController/Shutdown" => replies.send(&()).await.map(|()| self.done.notify_one()),
            "base.proto.BasePlugin/PluginInfo" => replies.send(&info()).await,
            "base.proto.BasePlugin/ConfigSchema" => replies.send(&config::schema(config::PLUGIN)).await,
            "base.proto.BasePlugin/SetConfig" => {
                self.policy.send_replace(Policy::read(&requests.next::<proto::SetConfig>().await?.msgpack)?);
                replies.send(&()).await
            }
            "TaskConfigSchema" => replies.send(&config::schema(config::TASK)).await,
            "Capabilities" => replies.send(&capabilities()).await,
            "Fingerprint" => self.fingerprints(replies).await,
            "TaskEvents" => {
                let mut events = replies.attend(self.outbox.lock()).await?;
                while let Some(event) = replies.attend(events.recv()).await? {
                    replies.send(&event).await?;
                }
                Ok(())
            }
            "StartTask" => replies.send(&self.start(requests.next().await?).await?).await,
            "RecoverTask" => replies.send(&self.recover(requests.next().await?).await?).await,
            "WaitTask" => {
                let task = self.task(&requests.next::<About>().await?.task_id)?;
                let result = replies.attend(task.result()).await?;
                replies.send(&result).await
            }
            "StopTask" => replies.send(&self.stop(requests.next().await?).await?).await,
            "DestroyTask" => replies.send(&self.destroy(requests.next().await?).await?).await,
            "SignalTask" => replies.send(&self.signal(requests.next().await?).await?).await,
            "InspectTask" => replies.send(&inspect(&*self.task(&requests.next::<About>().await?.task_id)?)).await,
            "TaskStats" => self.stats(requests.next().await?, replies).await,
            "ExecTask" => {
                let request: proto::Exec = requests.next().await?;
                let task = self.task(&request.task_id)?;
                let done = replies.attend(exec::once(&task, request)).await??;
                replies.send(&done).await
            }
            "ExecTaskStreaming" => {
                let setup = requests.next::<proto::ExecInput>().await?.setup.ok_or("there is no command")?;
                exec::stream(&self.task(&setup.task_id)?, setup, requests, replies).await
            }
            method => Err(Status::unimplemented(method)),
        }
    }

    async fn fingerprints(self: &Arc<Self>, replies: &mut Replies) -> Result {
        let mut fingerprint = blocking(self, Self::fingerprint).await;
        loop {
            replies.send(&fingerprint).await?;
            replies.attend(sleep(FINGERPRINT_PERIOD)).await?;
            blocking(self, Self::sweep).await;
            if fingerprint.health != proto::HEALTHY {
                fingerprint = blocking(self, Self::fingerprint).await;
            }
        }
    }

    /// The driver is healthy if it can enforce what every task has.
    fn fingerprint(&self) -> proto::Fingerprint {
        let text = |text: &str| proto::Attribute { text: Some(text.into()), flag: None };
        let flag = |flag| proto::Attribute { text: None, flag: Some(flag) };
        let (health, description, checks) = if rustix::process::geteuid().is_root() {
            let checks = jobcell::doctor::examine().checks;
            match checks.iter().find(|check| !check.ok && ["memory", "cpus", "namespaces"].contains(&check.name)) {
                Some(bad) => {
                    (proto::UNHEALTHY, format!("{}: {}", bad.detail, bad.fix.as_deref().unwrap_or("")), checks)
                }
                None => (proto::HEALTHY, "Healthy".into(), checks),
            }
        } else {
            (proto::UNHEALTHY, "the driver needs root: run the Nomad client as root".into(), Vec::new())
        };
        let checks = checks.iter().map(|check| (format!("driver.jobcell.{}", check.name), flag(check.ok)));
        let others = [
            ("driver.jobcell.version".into(), text(env!("CARGO_PKG_VERSION"))),
            (ALLOWED_PATHS.into(), text(&serde_json::to_string(&self.policy().allowed_paths).unwrap_or_default())),
        ];
        proto::Fingerprint { attributes: checks.chain(others).collect(), health, description }
    }

    async fn start(self: &Arc<Self>, proto::Start { task: config }: proto::Start) -> Result<proto::Started> {
        let task = self.open(config.clone(), None).await?;
        let driver_state = DriverState { config, run: task.run }.encode_to_vec();
        let config = Some(task.config.clone());
        Ok(proto::Started {
            handle: Some(TaskHandle { version: HANDLE_VERSION, config, state: proto::RUNNING, driver_state }),
        })
    }

    /// A task that was destroyed gives its result again. To refuse it would make Nomad run it again.
    async fn recover(self: &Arc<Self>, proto::Recover { handle }: proto::Recover) -> Result {
        if handle.version != HANDLE_VERSION {
            return Err("the task was started by a newer driver: install that again".into());
        }
        let DriverState { config, run } = DriverState::decode(&handle.driver_state[..])?;
        self.open(config, Some(run)).await.map(drop)
    }

    async fn stop(&self, request: proto::Stop) -> Result {
        let (task, patience) = (self.task(&request.task_id)?, request.timeout.span());
        // One that is misspelled must not keep the task from being stopped.
        let signal = request.signal.parse().unwrap_or(Signal::TERM);
        blocking(&task, move |task| task.stop(signal, patience)).await;
        if timeout(patience, task.result()).await.is_err() {
            blocking(&task, |task| task.cancel(KILL_ALL)).await;
        }
        Ok(())
    }

    async fn destroy(&self, request: proto::Destroy) -> Result {
        let Ok(task) = self.task(&request.task_id) else { return Ok(()) };
        if task.ended.borrow().is_none() {
            if !request.force {
                return Err("the task still runs".into());
            }
            blocking(&task, |task| task.stop(Signal::KILL, Duration::ZERO)).await;
            task.result().await;
        }
        blocking(&task, |task| task.journal().write([Entry::Destroyed(task.run)])).await?;
        self.tasks.send_modify(|tasks| _ = tasks.remove(&request.task_id));
        Ok(())
    }

    async fn signal(&self, request: proto::SendSignal) -> Result {
        let task = self.task(&request.task_id)?;
        // Nomad's event about this may push the last progress out of the ten that it keeps.
        if task.array().is_some() {
            share::tell(self, &task);
        }
        if let Ok(cancel) = request.signal.parse() {
            if task.array().is_some() && task.journal().admitted.is_none() {
                return Err("the allocation is just starting: try again".into());
            }
            blocking(&task, move |task| task.cancel(cancel)).await;
            return Ok(());
        }
        let signal: Signal = request.signal.parse()?;
        Ok(blocking(&task, move |task| task.control()?.signal(signal)).await?)
    }

    async fn stats(&self, request: proto::AskStats, replies: &mut Replies) -> Result {
        let (task, period) = (self.task(&request.task_id)?, request.interval.span().max(SHORTEST_STATS_PERIOD));
        let given = task.config.resources.as_ref().and_then(|it| it.linux.clone()).unwrap_or_default();
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
        let core = Some(given.cpu_shares as f64 / given.share_of_node / cores).filter(|core| core.is_finite());
        let mut before = None;
        // Nomad asks again at once if the stream ends, so that is left to it.
        loop {
            if let Ok(stats) = blocking(&task, |task| task.control()?.stats()).await {
                let (id, time, usage) =
                    (task.config.id.clone(), Timestamp::now().into(), usage(&stats, core, &mut before));
                replies.send(&proto::StatsReply { stats: proto::TaskStats { id, time, usage } }).await?;
            }
            replies.attend(sleep(period)).await?;
        }
    }
}

fn info() -> proto::PluginInfo {
    let (version, name) = (env!("CARGO_PKG_VERSION").into(), DRIVER.into());
    proto::PluginInfo { kind: proto::DRIVER_PLUGIN, api_versions: vec!["v0.1.0".into()], version, name }
}

fn capabilities() -> proto::CapabilitiesReply {
    let capabilities = proto::Capabilities {
        send_signals: true,
        exec: true,
        fs_isolation: proto::ISOLATES_AS_IMAGE,
        network_modes: vec![proto::HOST_NETWORK, proto::GROUP_NETWORK],
        // The keeper writes the files, which saves a process for each task.
        disable_log_collection: true,
    };
    proto::CapabilitiesReply { capabilities: Some(capabilities) }
}

fn inspect(task: &Task) -> proto::Inspected {
    let ended = task.ended.borrow().clone();
    let status = proto::TaskStatus {
        id: task.config.id.clone(),
        name: task.config.name.clone(),
        state: if ended.is_some() { proto::EXITED } else { proto::RUNNING },
        started: task.began.into(),
        completed: ended.as_ref().map(|(_, time)| (*time).into()).unwrap_or_default(),
        result: ended.and_then(|(waited, _)| waited.result).unwrap_or_default(),
    };
    proto::Inspected { task: Some(status) }
}

/// `core` is the MHz of one, and `before` the last reading of the CPU time.
fn usage(stats: &Stats, core: Option<f64>, before: &mut Option<(Instant, f64)>) -> proto::ResourceUsage {
    let now = stats.usage.cpu_seconds.map(|seconds| (Instant::now(), seconds));
    // The count begins again with each job of an array.
    let percent = std::mem::replace(before, now).zip(now).map(|(then, now)| {
        100.0 * (if now.1 < then.1 { now.1 } else { now.1 - then.1 }) / (now.0 - then.0).as_secs_f64()
    });
    let megahertz = percent.zip(core).map(|(percent, core)| percent / 100.0 * core);
    let (throttled, peak) = (stats.usage.cpu_throttled_seconds, stats.usage.memory_peak_bytes);
    let measured = |fields: &[(i32, bool)]| fields.iter().filter(|it| it.1).map(|it| it.0).collect();
    proto::ResourceUsage {
        cpu: proto::CpuUsage {
            megahertz: megahertz.unwrap_or(0.0),
            percent: percent.unwrap_or(0.0),
            throttled_nanos: (throttled.unwrap_or(0.0) * 1e9) as u64,
            measured: measured(&[
                (proto::CPU_TICKS, megahertz.is_some()),
                (proto::CPU_PERCENT, percent.is_some()),
                (proto::CPU_THROTTLED_TIME, throttled.is_some()),
            ]),
        },
        memory: proto::MemoryUsage {
            rss: stats.memory_bytes.unwrap_or(0),
            max_usage: peak.unwrap_or(0),
            measured: measured(&[
                (proto::MEMORY_RSS, stats.memory_bytes.is_some()),
                (proto::MEMORY_MAX_USAGE, peak.is_some()),
            ]),
        },
    }
}
