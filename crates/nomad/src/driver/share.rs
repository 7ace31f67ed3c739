//! An allocation's share of an array: which jobs are left to it, and bringing their reports to the servers.
//!
//! Nomad replaces an allocation whose node is lost or drained, whatever the job asks for. So before it starts anything,
//! the driver asks the servers about the earlier allocations of its name.

use std::{io, path::Path, sync::Arc, time::Duration};

use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, StatusCode, body::Bytes};
use hyper_util::rt::TokioIo;
use jobcell::{Signal, Text};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tokio::{
    net::UnixStream,
    time::{Instant, sleep, timeout},
};

use super::{
    Driver, blocking,
    journal::Entry,
    proto::{Exit, Waited},
    task::Task,
    translate, warn,
};
use crate::array::{self, Allocation, Array, Item, LONGEST_ANSWER, MOST_IN_ALLOCATION, PROGRESS};

const RETRY_AFTER: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(20);
/// How long a refusal is taken for that of a server or a client that has just started.
const DOUBT: Duration = Duration::from_secs(10);
/// The pause after telling of progress: a tenth of the allocation's age, within these bounds.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(10)];
/// How long an event may take to the servers before it is sent again.
const DELIVERY: Duration = Duration::from_secs(3);

/// Asks the servers through the task's own socket, which needs no address and no certificate.
async fn ask<T: DeserializeOwned>(driver: &Driver, task: &Task, path: &str) -> io::Result<T> {
    let variable = |name| task.config.env.get(name).cloned().unwrap_or_default();
    let token = driver.policy().token.unwrap_or_else(|| variable("NOMAD_TOKEN"));
    let namespace = utf8_percent_encode(&variable("NOMAD_NAMESPACE"), NON_ALPHANUMERIC).to_string();
    let socket = Path::new(&task.config.alloc_dir).join(&task.config.name).join("secrets/api.sock");
    let exchange = async {
        let stream = UnixStream::connect(socket).await?;
        // A job could have put a socket of its own there, to learn the token.
        if stream.peer_cred()?.pid() != Some(std::os::unix::process::parent_id() as i32) {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the task's api.sock is not Nomad's").into());
        }
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::get(format!("/v1/{path}?namespace={namespace}"))
            .header("host", "nomad")
            .header("x-nomad-token", token);
        let (head, body) = sender.send_request(request.body(Empty::<Bytes>::new())?).await?.into_parts();
        let body = Limited::new(body, LONGEST_ANSWER as usize).collect().await?;
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>((head.status, body.to_bytes()))
    };
    let answer = timeout(PATIENCE, exchange).await?;
    match answer.map_err(|error| error.downcast().map_or_else(io::Error::other, |error| *error))? {
        (StatusCode::OK, body) => Ok(serde_json::from_slice(&body)?),
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => Err(io::ErrorKind::PermissionDenied.into()),
        (_, body) => Err(io::Error::other(Text::brief(Text::show(&body)))),
    }
}

/// Tells a failure that will pass, such as a server that is down, from one that will not.
fn is_lasting(error: &io::Error, since: &mut Option<Instant>) -> bool {
    use io::ErrorKind::{InvalidInput, NotFound, PermissionDenied};
    let is_refusal = matches!(error.kind(), PermissionDenied | NotFound | InvalidInput);
    *since = is_refusal.then(|| since.unwrap_or_else(Instant::now));
    since.is_some_and(|since| since.elapsed() > DOUBT)
}

/// The earlier allocations of this one's name.
async fn predecessors(driver: &Driver, task: &Task) -> io::Result<Vec<Allocation>> {
    let [name, job] = ["NOMAD_ALLOC_NAME", "NOMAD_JOB_ID"].map(|it| task.config.env.get(it).map_or("", String::as_str));
    // A filter on the name would make the servers read every allocation of the namespace.
    let (path, mut refused) = (format!("job/{}/allocations", utf8_percent_encode(job, NON_ALPHANUMERIC)), None);
    loop {
        let error = match ask::<Vec<Allocation>>(driver, task, &path).await {
            Ok(mut all) => match all.iter().find(|it| it.id == task.config.alloc_id).map(|own| own.create_index) {
                Some(own) => {
                    all.retain(|other| other.name == name && other.create_index < own);
                    return Ok(all);
                }
                None => io::Error::other("they do not know it"),
            },
            Err(error) => error,
        };
        if is_lasting(&error, &mut refused) {
            return Err(error);
        }
        warn(format_args!("cannot ask the servers about {name}: {error}; trying again"));
        sleep(RETRY_AFTER).await;
    }
}

/// Which attempt this is, and the jobs that no earlier one has a result of.
async fn admission(driver: &Driver, task: &Task, array: &Array, mut jobs: Vec<u32>) -> Result<(u32, Vec<u32>), String> {
    let earlier = predecessors(driver, task).await.map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::PermissionDenied => "give the plugin a `token` that has read-job in this namespace",
            _ => "Nomad needs a short data_dir to make the task's api.sock",
        };
        format!("the driver cannot ask Nomad whether these jobs have run before ({error}): {fix}")
    })?;
    for allocation in &earlier {
        let progress = allocation.progress().map_err(|error| format!("cannot read an earlier attempt: {error}"))?;
        jobs.retain(|index| !progress.jobs.get(index).is_some_and(Item::is_settled));
    }
    if earlier.len() > array.reschedule as usize {
        jobs.clear();
    }
    Ok((earlier.len() as u32 + 1, jobs))
}

/// Returns when the servers still want the allocation, or it is being stopped. A client recovers its tasks before it asks
/// them, and they may have given the node up, and its jobs to another.
async fn confirm(driver: &Driver, task: &Task) {
    let (path, mut refused) = (format!("allocation/{}", task.config.alloc_id), None);
    let is_wanted = async {
        loop {
            match ask::<Allocation>(driver, task, &path).await {
                Ok(own) if own.desired_status == "run" => return,
                Ok(_) => refused = None,
                Err(error) if is_lasting(&error, &mut refused) => {
                    refused = None;
                    let id = &task.config.alloc_id;
                    warn(format_args!(
                        "the jobs of {id} wait, since the servers cannot be asked ({error}): check `token`"
                    ));
                }
                Err(_) => {}
            }
            sleep(RETRY_AFTER).await;
        }
    };
    let mut stopping = task.stopping.subscribe();
    tokio::select! {
        () = is_wanted => {}
        _ = stopping.wait_for(|stopping| *stopping) => {}
    }
}

async fn work(driver: &Driver, task: &Arc<Task>, jobs: Vec<u32>, is_recovered: bool) {
    let begun: Vec<_> = task.journal().progress.jobs.keys().copied().collect();
    if is_recovered && begun.len() < jobs.len() {
        tokio::join!(blocking(task, move |task| task.carry_out(&begun)), confirm(driver, task));
    }
    blocking(task, move |task| task.carry_out(&jobs)).await;
}

/// Sends the progress as an event, and returns it packed.
pub fn tell(driver: &Driver, task: &Task) -> String {
    let progress = task.journal().progress.clone();
    let (packed, ended) = (array::pack(&progress), progress.jobs.values().filter(|it| it.report.is_some()).count());
    driver.emit(task, format!("jobs that have ended: {ended}"), [(PROGRESS.into(), packed.clone())].into());
    packed
}

/// Sends the progress until the servers have it. An event is lost if the client is killed, or is just starting.
async fn deliver(driver: &Driver, task: &Task) {
    let (path, mut refused, began) = (format!("allocation/{}", task.config.alloc_id), None, Instant::now());
    loop {
        let (packed, sent, mut pause) = (tell(driver, task), Instant::now(), Duration::from_millis(50));
        while sent.elapsed() < DELIVERY {
            sleep(pause).await;
            pause = (pause * 2).min(RETRY_AFTER);
            match ask::<Allocation>(driver, task, &path).await {
                Ok(own) if own.packed_progress() == Some(&packed) => return,
                Ok(_) => refused = None,
                Err(error) if is_lasting(&error, &mut refused) => return,
                // An allocation that has been stopped has a void token, and after a restart of the client no socket.
                Err(_)
                    if *task.stopping.borrow()
                        && began.elapsed() > if refused.is_some() { PAUSES[0] } else { DOUBT } =>
                {
                    tell(driver, task);
                    return sleep(PAUSES[0]).await;
                }
                Err(_) => {}
            }
        }
    }
}

async fn keep_telling(driver: &Driver, task: &Task, is_recovered: bool) {
    let began = Instant::now();
    if is_recovered {
        deliver(driver, task).await;
    }
    loop {
        task.changed.notified().await;
        tell(driver, task);
        sleep((began.elapsed() / 10).clamp(PAUSES[0], PAUSES[1])).await;
    }
}

/// The whole life of such a task. It ends only when the servers have every report.
pub async fn run(driver: &Driver, task: &Arc<Task>, array: &Array) -> Waited {
    let mut admitted = task.journal().admitted.clone();
    let is_recovered = admitted.is_some();
    if !is_recovered {
        let mut stopping = task.stopping.subscribe();
        let index = task.config.env.get("NOMAD_ALLOC_INDEX").and_then(|index| index.parse().ok());
        let share: Vec<_> = array.share(index.unwrap_or(u32::MAX)).take(MOST_IN_ALLOCATION as usize).collect();
        let admission = tokio::select! {
            admission = admission(driver, task, array, share.clone()) => admission.map_err(array::failed),
            _ = stopping.wait_for(|stopping| *stopping) => Err(array::canceled(Signal::TERM)),
        };
        let (attempt, jobs) = match admission {
            Ok(admission) => admission,
            Err(report) => {
                let result = translate::result(&report);
                blocking(task, move |task| task.end(&share, &report)).await;
                // There is no way to see it arrive.
                tell(driver, task);
                sleep(PAUSES[0]).await;
                return result;
            }
        };
        admitted = Some((attempt, jobs.clone()));
        blocking(task, move |task| task.record(|_| vec![Entry::Admitted { attempt, jobs: jobs.clone() }])).await;
    }
    let jobs = admitted.unwrap_or_default().1;
    // A client that restarts also recovers the tasks that it is done with.
    if task.journal().destroyed < Some(task.run) {
        tokio::select! {
            () = work(driver, task, jobs, is_recovered) => {}
            () = keep_telling(driver, task, is_recovered) => {}
        }
        deliver(driver, task).await;
    }
    let journal = task.journal();
    let reports: Vec<_> = journal.progress.jobs.values().flat_map(|item| &item.report).collect();
    let mut failures = reports.iter().filter(|report| !report.success());
    match (failures.next(), failures.count() + 1) {
        (None, _) => Waited { result: Some(Exit::default()), message: String::new() },
        (Some(only), _) if reports.len() == 1 => translate::result(only),
        (Some(first), count) => {
            let message = format!("{count} of {} jobs failed; the first: {}", reports.len(), first.message);
            Waited { message, ..translate::result(first) }
        }
    }
}
