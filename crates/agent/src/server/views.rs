//! What the requests behind `top`, `web` and `metrics` do.

use std::{sync::Arc, time::Duration};

use jobcell::Control;
use tokio::{task::JoinSet, time::Instant};

use super::{Context, routes::Routes};
use crate::{
    api::{BatchId, Code, Filter, JobId, JobPage, Problem, page_size, views::*},
    place::{Scope, Slice},
};

/// How many keepers are asked at once, how long each has to answer, and how long all have together.
const AT_ONCE: usize = 4;
const EACH_PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);
/// After this long a search answers with what it has.
const SEARCH_TIME: Duration = Duration::from_millis(200);
const LONGEST_TEXT: usize = 200;

pub fn add(routes: Routes) -> Routes {
    routes
        .json(|it: Context, (), GetOverview {}| async move { it.call(|queue, caller| queue.overview(caller)).await })
        .json(running)
        .json(search)
}

async fn running(it: Context, (): (), ListRunning {}: ListRunning) -> Result<Vec<Live>, Problem> {
    let (keys, mut all): (Vec<_>, Vec<_>) = it.call(|queue, caller| queue.live(caller)).await?.into_iter().unzip();
    let (until, mut keys, mut asked) = (Instant::now() + PATIENCE, keys.into_iter().enumerate(), JoinSet::new());
    loop {
        for (at, key) in keys.by_ref().take(if Instant::now() < until { AT_ONCE - asked.len() } else { 0 }) {
            let answer = tokio::time::timeout(EACH_PATIENCE, it.control(key, Control::stats));
            asked.spawn(async move { Some((at, answer.await.ok()?.ok()?)) });
        }
        let Some(answer) = asked.join_next().await else { return Ok(all) };
        if let Ok(Some((at, stats))) = answer {
            all[at].job.set_stats(stats);
        }
    }
}

async fn search(it: Context, (): (), search: Search) -> Result<JobPage, Problem> {
    let (until, limit) = (Instant::now() + SEARCH_TIME, page_size(search.limit)? as usize);
    if search.text.chars().count() > LONGEST_TEXT {
        return Err(Code::Invalid.because(format_args!("text has more than {LONGEST_TEXT} characters: shorten it")));
    }
    let id = search.id.clone();
    let mut scope: Scope = it.call(move |queue, caller| queue.resolve(caller, &id)).await?;
    match &search.page {
        None => {}
        Some(JobId { batch: BatchId::Number(batch), indexes: Some(seen) }) => {
            scope = scope.before((*batch, seen.first))
        }
        Some(_) => return Err(Code::Conflict.because("page is not the `next` of a page: pass that as it came")),
    }
    let (search, mut jobs) = (Arc::new(search), Vec::new());
    loop {
        let (search, room) = (search.clone(), limit - jobs.len());
        let step = it.call(move |queue, caller| {
            let (found, seen) = queue.search(caller, &search, scope, room)?;
            Ok((found, queue.store.first(scope.before(seen), Filter::All)?.map(|_| seen)))
        });
        let (found, seen) = step.await?;
        jobs.extend(found);
        match seen {
            Some(seen) if jobs.len() < limit && Instant::now() < until => scope = scope.before(seen),
            _ => {
                let id = |seen: Slice| JobId { batch: BatchId::Number(seen.batch), indexes: Some(seen.indexes()) };
                return Ok(JobPage { jobs, next: seen.map(Slice::one).map(id) });
            }
        }
    }
}
