//! Writes the outbox to the event logs: with each user's own rights, and each record once, whenever the agent dies.
//!
//! Before each append, the user's mark says which letters go to which offset. An agent that finds a mark on letters
//! that are still in the outbox looks at the log, and adds only what is missing.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    sync::{Arc, Mutex, PoisonError},
};

use jobcell::{Text, pool::Identity};
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags},
    process::{Gid, Uid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};
use tokio::sync::oneshot;

use super::PERIOD;
use crate::{queue::Handle, store::Letter};

/// How much that others have appended since a crash is searched for our records.
const SEARCHED: u64 = 16 << 20;

/// For each user, the turn to write, and the place of the one task that may wait for it.
#[derive(Default)]
pub struct Scribes(Mutex<HashMap<u32, [Arc<tokio::sync::Mutex<()>>; 2]>>);

fn locks(queue: &Handle, uid: u32) -> [Arc<tokio::sync::Mutex<()>>; 2] {
    queue.host.condor.scribes.0.lock().unwrap_or_else(PoisonError::into_inner).entry(uid).or_default().clone()
}

/// Sees to it that a user's letters are written soon.
pub fn wake(queue: &Handle, uid: u32) {
    let ([turn, waiting], queue) = (locks(queue, uid), queue.clone());
    let Ok(waiting) = waiting.try_lock_owned() else { return };
    tokio::spawn(async move {
        let _turn = turn.lock().await;
        drop(waiting);
        write_all(&queue, uid).await;
    });
}

/// Resolves once a user's letters so far have been written, or after a while if their disk does not take them.
pub async fn flush(queue: &Handle, uid: u32) {
    let ([turn, _], queue) = (locks(queue, uid), queue.clone());
    let Ok(turn) = tokio::time::timeout(PERIOD * 5, turn.lock_owned()).await else { return };
    let task = tokio::spawn(async move {
        write_all(&queue, uid).await;
        drop(turn);
    });
    let _ = tokio::time::timeout(PERIOD * 30, task).await;
}

/// Writes the letters that are there now. Later ones ring for themselves.
async fn write_all(queue: &Handle, uid: u32) {
    let mut last = None;
    let finished = async {
        loop {
            let (letters, newest) =
                queue.call(move |queue| Ok((queue.store.letters(uid)?, queue.store.last_letter()?))).await.ok()?;
            let last = *last.get_or_insert(newest);
            if letters.first().is_none_or(|letter| letter.seq > last) {
                return Some(());
            }
            let path = queue.host.home.state().join(format!("condor-mark.{uid}"));
            let mark =
                File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path).ok()?;
            let (done, outcome) = oneshot::channel();
            // Rights belong to a thread, and this one may give up the agent's.
            std::thread::Builder::new().spawn(move || done.send(deliver(&letters, &Mark(mark)))).ok()?;
            let written = outcome.await.ok()?.ok()?;
            queue.call_unsynced(move |queue| queue.store.forget_letters(uid, written)).await.ok()?;
            if written >= last {
                return Some(());
            }
        }
    };
    if finished.await.is_none() {
        tokio::time::sleep(PERIOD).await;
        queue.host.condor.for_logs.notify_one();
    }
}

/// Letters before `first` have been written. Those from there to `last` may be in their log, from `offset` on.
struct Mark(File);

impl Mark {
    fn get(&self) -> [u64; 3] {
        let mut bytes = [[0; 8]; 3];
        self.0.read_exact_at(bytes.as_flattened_mut(), 0).map_or([0; 3], |()| bytes.map(u64::from_le_bytes))
    }

    fn set(&self, first: u64, last: u64, offset: u64) -> io::Result<()> {
        self.0.write_all_at([first, last, offset].map(u64::to_le_bytes).as_flattened(), 0)
    }
}

fn become_user(Identity { uid, gid, groups }: &Identity) -> rustix::io::Result<()> {
    // The real and saved user stay root, so that the user can neither signal nor trace the agent through this thread.
    set_thread_groups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
    set_thread_res_gid(Gid::ROOT, Gid::from_raw(*gid), Gid::ROOT)?;
    set_thread_res_uid(Uid::ROOT, Uid::from_raw(*uid), Uid::ROOT)
}

/// Writes the first letters that have one identity, and gives the last of them. After an error they are tried again.
fn deliver(letters: &[Letter], mark: &Mark) -> io::Result<u64> {
    let letters = letters.chunk_by(|a, b| a.identity == b.identity).next().unwrap_or_default();
    let Some(Letter { seq: end, identity, .. }) = letters.last() else { return Ok(0) };
    let Some(identity) = identity else { return Ok(*end) };
    identity.iter().try_for_each(become_user)?;
    let [first, last, offset] = mark.get();
    let fresh = &letters[letters.partition_point(|letter| letter.seq < first)..];
    for run in fresh.chunk_by(|a, b| a.path == b.path && a.seq != last) {
        let (from, to, path) = (run[0].seq, run[run.len() - 1].seq, &run[0].path);
        let text: String = run.iter().map(|letter| &*letter.text).collect();
        let appended = open(path).and_then(|mut log| {
            let missing = if (from, to) == (first, last) { missing(&log, offset, &text)? } else { text.len() };
            if missing == text.len() {
                mark.set(from, to, log.metadata()?.len())?;
            }
            log.write_all(&text.as_bytes()[text.len() - missing..])
        });
        match appended {
            Err(error) if is_passing(&error) => return Err(error),
            Err(error) => crate::log(format_args!("cannot write the event log {}: {error}", Text::new(path))),
            Ok(()) => {}
        }
        mark.set(to + 1, 0, 0)?;
    }
    Ok(*end)
}

fn is_passing(error: &io::Error) -> bool {
    use rustix::io::Errno;
    let passing = [Errno::NOSPC, Errno::DQUOT, Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::AGAIN, Errno::STALE];
    Errno::from_io_error(error).is_some_and(|errno| passing.contains(&errno))
}

/// A path through `/proc/self/fd` would lead to the agent's own files.
fn open(path: &str) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let log = File::from(rustix::fs::openat2(CWD, path, flags, Mode::from(0o644), ResolveFlags::NO_MAGICLINKS)?);
    let is_plain = log.metadata()?.is_file() && rustix::fs::fstatfs(&log)?.f_type != rustix::fs::PROC_SUPER_MAGIC;
    if is_plain { Ok(log) } else { Err(io::Error::other("it is not a regular file")) }
}

/// How many of the last bytes of `text` are not in the log, to which it may have been appended at `offset`.
fn missing(mut log: &File, offset: u64, text: &str) -> io::Result<usize> {
    let mut found = Vec::new();
    log.seek(SeekFrom::Start(offset))?;
    log.take(text.len() as u64 + SEARCHED).read_to_end(&mut found)?;
    Ok(match text.as_bytes().strip_prefix(&found[..]) {
        Some(rest) => rest.len(),
        None if String::from_utf8_lossy(&found).contains(text) => 0,
        None => text.len(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_at_any_byte_neither_tears_nor_doubles_a_record() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        let letter =
            |seq, text: &str| Letter { seq, identity: Some(None), path: path.display().to_string(), text: text.into() };
        let letters = [letter(5, "done\n"), letter(6, "one\n"), letter(8, "two\n"), letter(9, "later\n")];
        let mark = Mark(tempfile::tempfile().unwrap());
        let after_crash = |found: &str| {
            std::fs::write(&path, format!("done\n{found}")).unwrap();
            mark.set(6, 8, 5).unwrap();
            // The second is an agent that died before it could empty the outbox.
            assert_eq!([deliver(&letters, &mark).unwrap(), deliver(&letters, &mark).unwrap()], [9, 9]);
            std::fs::read_to_string(&path).unwrap()
        };
        for cut in 0..=8 {
            assert_eq!(after_crash(&"one\ntwo\n"[..cut]), "done\none\ntwo\nlater\n");
        }
        assert_eq!(after_crash("other\n"), "done\nother\none\ntwo\nlater\n");
        assert_eq!(after_crash("other\none\ntwo\nother\n"), "done\nother\none\ntwo\nother\nlater\n");
    }
}
