//! Trying again for a while. Nothing here allocates.

use std::time::Duration;

use jobcell_core::lifecycle::back_off;

/// Repeats `attempt`, ever less often, until it says that it has worked or a second has passed.
pub fn persist(attempt: impl FnMut() -> bool) {
    persist_for(Duration::from_secs(1), attempt);
}

/// The same, until the pauses add up to `patience`.
pub fn persist_for(patience: Duration, mut attempt: impl FnMut() -> bool) {
    let mut waited = Duration::ZERO;
    while !attempt() && waited < patience {
        let pause = back_off(Duration::ZERO, waited);
        let _ = pause.try_into().map(|pause| rustix::thread::nanosleep(&pause));
        waited += pause;
    }
}
