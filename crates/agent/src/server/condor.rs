//! What each request about submit files' jobs does. None answers before the event logs have what it has done or seen.

use std::sync::Arc;

use jobcell_condor::submit::MOST_JOBS;

use super::{Context, routes::Routes};
use crate::{
    api::{BatchId, Changed, Code, Indexes, JobId, Problem, Selector, condor::*},
    condor::{flush, tell},
    place::Scope,
    queue::{Applied, Intake},
};

type Reply<T> = Result<T, Problem>;

pub fn add(routes: Routes) -> Routes {
    routes
        .json(|it: Context, (), GetMachine {}| async move { Ok(Machine { ad: it.queue.host.machine().clone() }) })
        .json(reserve)
        .json(submit)
        .json(list)
        .json(command)
}

async fn reserve(it: Context, (): (), NewCluster {}: NewCluster) -> Reply<Reserved> {
    let cluster = it.call(|queue, caller| queue.new_cluster(caller)).await?;
    Ok(Reserved { cluster, machine: Machine { ad: it.queue.host.machine().clone() } })
}

async fn submit(it: Context, (): (), cluster: SubmitCluster) -> Reply<Changed> {
    let (host, uid, count) = (it.queue.host.clone(), it.caller.uid, cluster.jobs.len());
    let (intake, mut parts) = it.share.thread(move || Intake::new(&host, uid, cluster)).await??;
    let (number, last) = (intake.number, parts.pop().unwrap_or_default());
    for part in parts {
        it.call(move |queue, caller| queue.stage_ads(caller, number, &part)).await?;
    }
    it.call(move |queue, caller| queue.submit_cluster(caller, intake, &last)).await?;
    flush(&it.queue, uid).await;
    Ok(Changed { count: count as u64 })
}

async fn list(it: Context, (): (), ListAds { id, ended, page }: ListAds) -> Reply<AdPage> {
    let listed = it.call(move |queue, caller| {
        let scope = queue.resolve(caller, &id)?;
        let scope = match page {
            None => scope,
            Some(JobId { batch: BatchId::Number(batch), indexes: Some(Indexes { first, .. }) }) if ended => {
                Scope { to: scope.to.min((batch, first)), ..scope }
            }
            Some(JobId { batch: BatchId::Number(batch), indexes: Some(Indexes { first, .. }) }) => {
                Scope { from: scope.from.max((batch, first)), ..scope }
            }
            Some(_) => {
                return Err(Code::Conflict.because("page is not the `next` of a page: pass that as it came").into());
            }
        };
        queue.ads(scope, ended)
    });
    let (ads, rest) = listed.await?;
    let next = rest.map(|rest| if ended { rest.to } else { rest.from }).map(|(batch, index)| {
        let index = index.min(MOST_JOBS as u32);
        JobId { batch: BatchId::Number(batch), indexes: Some(Indexes { first: index, last: index }) }
    });
    if next.is_none() {
        flush(&it.queue, it.caller.uid).await;
    }
    Ok(AdPage { ads, next })
}

async fn command(it: Context, id: Selector, command: Command) -> Reply<Changed> {
    let mut applied = Applied::to(it.call(move |queue, caller| queue.resolve(caller, &id)).await?);
    let command = Arc::new(Command { reason: command.reason.chars().take(1000).collect(), ..command });
    while applied.rest.is_some() {
        let command = command.clone();
        applied = it.call(move |queue, _| queue.command(&command, applied)).await?;
    }
    // Keepers are told last, so that a job that is killed does not make room for one that is about to be.
    tell(&it.queue, applied.tell);
    flush(&it.queue, it.caller.uid).await;
    applied.refusal.map_or(Ok(Changed { count: applied.changed }), Err)
}
