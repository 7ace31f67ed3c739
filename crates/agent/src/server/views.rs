//! What the requests behind `top`, `web` and `metrics` do.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jobcell::{Control, Stats};
use tokio::{task::JoinSet, time::Instant};

use super::{Context, routes::Routes};
use crate::{
    api::{BatchId, Code, Filter, JobId, JobPage, Problem, page_size, views::*},
    place::{Key, Scope, Slice},
};

/// How many keepers are asked at once, how long each has to answer, and how long all have together.
const AT_ONCE: usize = 4;
const EACH_PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);
/// An answer serves all callers for this long for each running job, so some 50 keepers are asked a second at most.
const LIFE_FOR_EACH: Duration = Duration::from_millis(20);
/// After this long a search answers with what it has.
const SEARCH_TIME: Duration = Duration::from_millis(200);
const LONGEST_TEXT: usize = 200;

/// The keepers' last answers, and until when each serves.
#[derive(Clone, Default)]
pub struct Readings(Arc<Mutex<HashMap<Key, Reading>>>);

type Reading = (Option<Stats>, Instant);

impl Readings {
    fn lock(&self) -> MutexGuard<'_, HashMap<Key, Reading>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn add(routes: Routes) -> Routes {
    routes
        .json(|it: Context, (), GetOverview {}| async move { it.call(|queue, caller| queue.overview(caller)).await })
        .json(running)
        .json(search)
}

async fn running(it: Context, (): (), ListRunning {}: ListRunning) -> Result<Vec<Live>, Problem> {
    let (keys, mut all): (Vec<_>, Vec<_>) = it.call(|queue, caller| queue.live(caller)).await?.into_iter().unzip();
    let (began, life) = (Instant::now(), LIFE_FOR_EACH * keys.len() as u32);
    let mut due = Vec::new();
    {
        let mut known = it.readings.lock();
        known.retain(|_, (_, until)| began < *until);
        for (at, key) in keys.iter().enumerate() {
            match known.get(key) {
                Some((stats, _)) => all[at].job.set_stats(*stats),
                None => due.push((at, *key)),
            }
        }
    }
    let (mut due, mut asked) = (due.into_iter(), JoinSet::new());
    loop {
        for (at, key) in due.by_ref().take(if began.elapsed() < PATIENCE { AT_ONCE - asked.len() } else { 0 }) {
            let answer = tokio::time::timeout(EACH_PATIENCE, it.control(key, Control::stats));
            asked.spawn(async move { (at, answer.await.ok().and_then(Result::ok).flatten()) });
        }
        let Some(answer) = asked.join_next().await else { return Ok(all) };
        let Ok((at, stats)) = answer else { continue };
        // A young job changes quickly.
        let age = stats.and_then(|stats| Duration::try_from_secs_f64(stats.usage.wall_seconds?).ok());
        it.readings.lock().insert(keys[at], (stats, Instant::now() + life.min(age.unwrap_or(life))));
        all[at].job.set_stats(stats);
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
