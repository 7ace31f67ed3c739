//! Waiting, repeating, and files that must be there.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

/// How long a test waits for what should happen at once. It is less than a `misbehave` job lives, so that a job which
/// was not ended cannot pass by ending itself.
pub const PATIENCE: Duration = Duration::from_secs(40);

pub(crate) fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let (late, result) = (start.elapsed() > PATIENCE, attempt());
        if late || result.is_some() {
            return result;
        }
        thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

/// Waits until `attempt` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(result) = patiently(attempt) else { panic!("waited in vain for {what}") };
    result
}

/// Waits until `holds` is true.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Waits until a file exists.
#[track_caller]
pub fn wait_for_file(path: impl AsRef<Path>) {
    wait_until(&path.as_ref().display().to_string(), || path.as_ref().exists());
}

/// Calls `work` with each number below `count`, on `threads` threads.
pub fn in_parallel(threads: usize, count: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(take).for_each(&work));
        }
    });
}

/// A file's text.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    match fs::read(&path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => panic!("cannot read {}: {error}", path.as_ref().display()),
    }
}

/// Writes a file.
#[track_caller]
pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
    if let Err(error) = fs::write(&path, contents) {
        panic!("cannot write {}: {error}", path.as_ref().display());
    }
}

/// Sleeps for a part of `whole` that is spread evenly, and the same in every run, over the rounds of a test.
pub fn jitter(round: usize, whole: Duration) {
    thread::sleep(whole.mul_f64((round as f64 * 0.618_033_988_75).fract()));
}
