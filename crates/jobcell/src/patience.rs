//! Trying again for a moment. Nothing here allocates.

use std::time::Duration;

use jobcell_core::lifecycle::back_off;

/// Repeats `attempt`, ever less often, until it says that it has worked or a second has passed.
pub fn persist(mut attempt: impl FnMut() -> bool) {
    let mut waited = Duration::ZERO;
    while !attempt() && waited < Duration::from_secs(1) {
        let pause = back_off(Duration::ZERO, waited);
        let _ = pause.try_into().map(|pause| rustix::thread::nanosleep(&pause));
        waited += pause;
    }
}
