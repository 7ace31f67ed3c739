//! What each request does.

use std::time::Duration;

use jobcell::{Control, Resize, Signal, Span};
use tokio::{task::JoinSet, time::Instant};

use super::{Context, document::Document, exec, logs, routes::Routes};
use crate::{
    api::*,
    place::Key,
    queue::{Action, Applied, Caller, Queue},
    store,
};

/// How many keepers are told something at once.
const AT_ONCE: usize = 32;
/// The consumers of each user.
const MOST_CONSUMERS: usize = 100;
/// Events that follow each other within this time are given together.
const GATHER: Duration = Duration::from_millis(10);

type Reply<T> = Result<T, Problem>;

pub fn routes() -> Routes {
    fn or_term(signal: Option<Signal>) -> Signal {
        signal.unwrap_or(Signal::TERM)
    }
    let routes =
        Routes::default()
            .json(|it: Context, (), GetStatus {}| async move { it.call(|queue, _| Ok(queue.status())).await })
            .json(drain)
            .json(collect)
            .json(submit)
            .json(|it: Context, (), list: ListJobs| async move {
                it.call(move |queue, caller| queue.list(caller, &list)).await
            })
            .json(show)
            .json(super::explain::explain)
            .json(remove)
            .json(wait)
            .raw(Document::log, logs::read)
            .json(|it, id, Kill { signal }| act(it, id, Action::Kill(or_term(signal))))
            .json(|it, id, SendSignal { signal }| act(it, id, Action::Signal(or_term(signal))))
            .json(|it, id, Hold {}| act(it, id, Action::Hold))
            .json(|it, id, Release {}| act(it, id, Action::Release))
            .json(|it, id, Suspend {}| act(it, id, Action::Suspend))
            .json(|it, id, Resume {}| act(it, id, Action::Resume))
            .json(|it, id, resize: Resize| act(it, id, Action::Resize(resize)))
            .json(|it, id, Retry { resize }| act(it, id, Action::Retry(resize)))
            .raw(Document::json::<Exec>, exec::run)
            .json(events)
            .json(|it: Context, (), ListConsumers {}| async move {
                it.call(|queue, caller| queue.store.consumers(caller.uid)).await
            })
            .json(acknowledge)
            .json(remove_consumer);
    super::volumes::add(super::views::add(super::condor::add(routes)))
}

impl Context {
    pub(super) async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue, &Caller) -> store::Result<T> + Send + 'static,
    ) -> Reply<T> {
        let (caller, place) = (self.caller.clone(), self.share.call().await);
        self.queue.call_holding(place, move |queue| work(queue, &caller)).await
    }

    /// Speaks to a job's keeper, on a thread that may block. `None` if the job has ended.
    pub(super) fn control<T: Send + 'static, W>(
        &self,
        key: Key,
        work: W,
    ) -> impl Future<Output = Reply<Option<T>>> + use<T, W>
    where
        W: FnOnce(&Control) -> Result<T, jobcell::Error> + Send + 'static,
    {
        let (host, share) = (self.queue.host.clone(), self.share.clone());
        async move {
            match share.thread(move || work(&host.pool.control(&key.to_string())?)).await? {
                Ok(value) => Ok(Some(value)),
                Err(jobcell::Error::Ended) => Ok(None),
                Err(error) => Err(Code::Conflict.because(error)),
            }
        }
    }
}

/// When a wait of this length ends.
pub fn deadline(wait: Span) -> Instant {
    Instant::now() + wait.0.min(Duration::from_hours(24 * 365 * 20))
}

async fn drain(it: Context, (): (), Drain { off }: Drain) -> Reply<Status> {
    it.call(move |queue, caller| queue.drain(caller, !off).map(|()| queue.status())).await
}

async fn collect(it: Context, (): (), Collect { older_than, cache }: Collect) -> Reply<Removed> {
    if cache {
        it.caller.require_owner()?;
    }
    let (scope, _turn) = (it.caller.scope(), it.share.removal().await);
    let count = match older_than {
        Some(age) => it.collector.remove(scope, Some(age.0)).await?,
        None => 0,
    };
    let mut left = it.collector.tidy(scope.uid).await?;
    left.extend(super::volumes::sweep(&it).await?);
    if scope.uid.is_none() {
        left.extend(it.collector.call_steward(cache).await?);
    }
    Ok(Removed { count, left })
}

async fn submit(it: Context, (): (), mut submission: Submission) -> Reply<Submitted> {
    let is_long = submission.each.is_some() || !submission.spec.member.is_empty() || submission.spec.has_scratch();
    let check = move || submission.settle().and_then(|()| submission.validate()).map(|()| submission);
    let submission = if is_long { it.share.thread(check).await? } else { check() }?;
    it.caller.check_weight(&submission)?;
    it.call(move |queue, caller| queue.submit(caller, submission)).await
}

async fn show(it: Context, id: JobId, Show {}: Show) -> Reply<Job> {
    let (mut job, live) = it.call(move |queue, caller| queue.show(caller, &id)).await?;
    if let Some(key) = live {
        let stats = tokio::time::timeout(Duration::from_secs(1), it.control(key, Control::stats)).await;
        job.set_stats(stats.ok().and_then(Result::ok).flatten());
    }
    Ok(job)
}

async fn remove(it: Context, id: Selector, Remove {}: Remove) -> Reply<Removed> {
    let checked = it.call(move |queue, caller| {
        let scope = queue.resolve(caller, &id)?;
        if id != Selector::All && queue.store.first(scope, Filter::Unfinished)?.is_some() {
            return Err(Code::Conflict
                .because(format_args!("{id} has not ended: wait for it, or kill it first"))
                .into());
        }
        Ok(scope)
    });
    let (scope, _turn) = (checked.await?, it.share.removal().await);
    let count = it.collector.remove(scope, None).await?;
    Ok(Removed { count, left: it.collector.sweep(scope.uid).await? })
}

async fn wait(it: Context, id: Selector, Wait { timeout }: Wait) -> Reply<Tally> {
    let until = deadline(timeout.unwrap_or(Span(Duration::MAX)));
    loop {
        let id = id.clone();
        let looked = it.call(move |queue, caller| {
            let scope = queue.resolve(caller, &id)?;
            let tally = queue.store.tally(scope)?;
            Ok((tally, (tally.unfinished() > 0 && Instant::now() < until).then(|| queue.when_ended(scope))))
        });
        match looked.await? {
            (tally, None) => return Ok(tally),
            (_, Some(ended)) => drop(tokio::time::timeout_at(until, ended).await),
        }
    }
}

async fn act(it: Context, id: Selector, action: Action) -> Reply<Changed> {
    if let Action::Resize(resize) | Action::Retry(resize) = action {
        resize.validate().map_err(|invalid| Code::Invalid.because(invalid))?;
    }
    if matches!(action, Action::Resize(resize) if resize == Resize::default()) {
        return Err(Code::Conflict.because("there is nothing to change: give --memory, --cpus or --pids"));
    }
    let selector = id.clone();
    let scope = it.call(move |queue, caller| queue.resolve(caller, &selector)).await?;
    // Keepers are told last, so that a job that is killed does not make room for one that is about to be.
    let mut applied = Applied::to(scope);
    while applied.rest.is_some() {
        applied = it.call(move |queue, _| queue.apply(action, applied)).await?;
    }
    let Applied { mut changed, suited, tell, mut refusal, .. } = applied;
    for group in tell.chunks(AT_ONCE) {
        let mut asked = JoinSet::new();
        for &(key, action) in group {
            let answer = it.control(key, move |control| action.send(control));
            asked.spawn(async move { (key, action, answer.await) });
        }
        let mut results = Vec::new();
        for (key, action, answer) in asked.join_all().await {
            let done = answer == Ok(Some(()));
            changed += u64::from(done);
            refusal = refusal.or(answer.err());
            results.push((key, action, done));
        }
        it.call(move |queue, _| {
            results.into_iter().try_for_each(|(key, action, done)| queue.settle(key, action, done))
        })
        .await?;
    }
    let in_vain = !suited || (changed == 0 && !tell.is_empty());
    let needs = action.needs().filter(|_| in_vain && id != Selector::All);
    let refusal = refusal.or(needs.map(|needs| Code::Conflict.because(format_args!("{id}: {needs}"))));
    refusal.map_or(Ok(Changed { count: changed }), Err)
}

async fn events(it: Context, (): (), ListEvents { mut after, id, limit, wait }: ListEvents) -> Reply<EventPage> {
    let (until, limit) = (deadline(wait.unwrap_or_default()), page_size(limit)?);
    let scope = it.call(move |queue, caller| queue.resolve(caller, &id)).await?;
    loop {
        let changed = it.queue.next_change();
        let page = it.call(move |queue, caller| queue.store.events(caller.uid, scope, after, limit)).await?;
        after = page.next;
        if !page.events.is_empty() || (!page.more && Instant::now() >= until) {
            return Ok(page);
        }
        if !page.more && tokio::time::timeout_at(until, changed).await.is_ok() {
            tokio::time::sleep(GATHER).await;
        }
    }
}

async fn acknowledge(it: Context, name: Name, Acknowledge { seq }: Acknowledge) -> Reply<Consumer> {
    it.call(move |queue, caller| {
        let (all, last) = (queue.store.consumers(caller.uid)?, queue.store.last_event()?);
        let before = all.iter().find(|consumer| consumer.name == name).map(|consumer| consumer.seq);
        if seq > last {
            return Err(Code::Conflict.because(format_args!("there is no event {seq} yet: the last is {last}")).into());
        }
        if before.is_none() && all.len() >= MOST_CONSUMERS {
            return Err(Code::Conflict.because(format_args!("you have {MOST_CONSUMERS} consumers: remove one")).into());
        }
        let consumer = Consumer { name, seq: seq.max(before.unwrap_or(0)) };
        if before != Some(consumer.seq) {
            queue.store.set_consumer(caller.uid, &consumer)?;
        }
        Ok(consumer)
    })
    .await
}

async fn remove_consumer(it: Context, name: Name, RemoveConsumer {}: RemoveConsumer) -> Reply<Consumer> {
    let absent = Code::NotFound.because(format_args!("there is no consumer {name}"));
    it.call(move |queue, caller| queue.store.remove_consumer(caller.uid, &name)).await?.ok_or(absent)
}
