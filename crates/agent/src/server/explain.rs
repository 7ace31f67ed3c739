//! A job's explanation, from its keeper while it runs and from its file afterwards.

use jobcell::{
    Control, Cpus, Size,
    explain::{Explanation, Room},
};

use super::Context;
use crate::{
    api::{Code, Explain, JobId, Problem, State},
    place::Key,
};

/// How often the queue is asked whether it has the report of a job that its keeper says has ended.
const MOST_TRIES: u32 = 3;

pub async fn explain(it: Context, id: JobId, Explain { attempt }: Explain) -> Result<Explanation, Problem> {
    let capacity = it.queue.host.capacity;
    let cpus = Cpus::try_from(capacity.millis as f64 / 1000.0).ok();
    let (room, mut tries) = (Room { cpus, memory: Some(Size::from_bytes(capacity.bytes)) }, 0);
    loop {
        let (id, changed) = (id.clone(), it.queue.next_change());
        let looked = it.call(move |queue, caller| {
            let entry = queue.resolve_one(caller, &id)?;
            let key = Key { attempt: attempt.unwrap_or(entry.attempt), ..entry.key() };
            if key.attempt == entry.attempt {
                return Ok((key, entry.state, entry.report));
            }
            let earlier = queue.store.earlier_attempts(entry.key())?.into_iter().find(|it| it.attempt == key.attempt);
            let (asked, last) = (key.attempt, entry.attempt);
            let absent = || Code::NotFound.because(format_args!("{id} has no attempt {asked}: its last is {last}"));
            Ok((key, State::Ended, Some(earlier.ok_or_else(absent)?.report)))
        });
        let (key, state, report) = looked.await?;
        if let Some(mut report) = report {
            let home = it.queue.host.home.clone();
            report.recording = it.share.thread(move || crate::recordings::load(&home, key)).await?;
            return Ok(Explanation::of_ended(report, room));
        }
        let recording = if state.is_active() { it.control(key, Control::recording).await? } else { Some(None) };
        tries += 1;
        if recording.is_some() || tries == MOST_TRIES {
            return Ok(Explanation::of_running(state.to_string(), recording.flatten(), room));
        }
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), changed).await;
    }
}
