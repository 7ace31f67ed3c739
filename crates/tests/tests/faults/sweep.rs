//! Going through the faults, the processes and their calls.

use std::{
    fmt, fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use jobcell_tests::{is_picked, is_thorough, repeats};

const FAULTS: [&str; 11] =
    ["KILL", "CRASH", "ENOMEM", "EIO", "EMFILE", "ENOSPC", "EAGAIN", "EINTR", "ENOSYS", "ENOMEM*9", "EMFILE*9"];
pub const ALL: &[&str] = &FAULTS;
pub const ERRORS: &[&str] = FAULTS.split_at(2).1;
const LOG: &str = "sabotage.log";

/// What is wrong, if anything is.
pub type Finding = Result<(), String>;

pub fn check(holds: bool, otherwise: impl fmt::Display) -> Finding {
    holds.then_some(()).ok_or_else(|| otherwise.to_string())
}

/// One fault at one call.
#[derive(Hash)]
pub struct Sabotage {
    pub fault: &'static str,
    /// The command that it is put before is process 0.
    pub process: i32,
    call: usize,
}

impl fmt::Display for Sabotage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} {}", self.fault, self.process, self.call)
    }
}

impl Sabotage {
    /// The words to put before a command. One that hangs is given up after a minute.
    pub fn words(&self) -> String {
        format!("timeout --foreground 60 sabotage {LOG} '{}' {} {}", self.fault, self.process, self.call)
    }

    /// Whether a process may have died of it. A program that is refused memory aborts.
    pub fn kills(&self) -> bool {
        matches!(self.fault, "KILL" | "CRASH") || self.spoilt().is_some_and(|call| call.contains("mmap"))
    }

    pub fn has_ended(&self) -> bool {
        log().lines().any(|line| line == "ended")
    }

    /// The process and its call.
    pub fn spoilt(&self) -> Option<String> {
        log().lines().find_map(|line| line.strip_prefix("spoilt ").map(String::from))
    }
}

fn log() -> String {
    fs::read_to_string(LOG).unwrap_or_default()
}

/// Tries the faults at one call in `stride`, the same in each run: at all calls if thorough, and at fewer under emulation.
pub fn sweep(faults: &[&'static str], stride: u64, trial: impl Fn(&Sabotage) -> Finding) {
    let stride = if is_thorough() { 1 } else { stride * 100 / repeats(100) as u64 };
    let attempt = |sabotage: &Sabotage| {
        let _ = fs::remove_file(LOG);
        trial(sabotage)
    };
    attempt(&Sabotage { fault: "EIO", process: -1, call: 0 }).expect("no harm without a fault");
    let (counts, mut all) = (log(), Vec::new());
    for &fault in faults {
        let start = format!("calls {} ", fault.split('*').next().expect("a name"));
        for (process, count) in counts.lines().filter_map(|line| line.strip_prefix(&start)?.split_once(' ')) {
            let (process, count) = (process.parse().expect("a number"), count.parse().expect("a number"));
            all.extend((0..count).map(|call| Sabotage { fault, process, call }));
        }
    }
    let is_sampled = |it: &Sabotage| BuildHasherDefault::<DefaultHasher>::new().hash_one(it).is_multiple_of(stride);
    all.retain(|it| is_sampled(it) && is_picked(&it.to_string()));
    let (mut tried, mut spoilt, mut harmful) = (0, 0, 0);
    for alike in all.chunk_by(|one, next| one.fault == next.fault) {
        for sabotage in alike {
            let (finding, call) = (attempt(sabotage), sabotage.spoilt());
            // A process makes fewer calls in some runs than in others.
            spoilt += usize::from(call.is_some());
            if let Err(finding) = finding {
                println!("{sabotage} {}: {}", call.unwrap_or_default(), finding.replace('\n', " "));
                harmful += 1;
            }
        }
        tried += alike.len();
        println!("after {}: {tried} of {} trials, {spoilt} faults, {harmful} harmful", alike[0].fault, all.len());
    }
    assert!(spoilt > 0 && harmful == 0, "{harmful} of {spoilt} faults did harm");
}
