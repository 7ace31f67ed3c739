//! Taking times in turns, and printing them beside their targets.

use std::{
    fmt,
    time::{Duration, Instant},
};

/// How long `work` takes.
pub fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Prints and gives the median time, in seconds, of each contender. They take turns of `runs` runs for `rounds` rounds,
/// each round led by the next one, so that a change in the machine's speed reaches all alike. One run of each, to fill
/// the caches, does not count.
pub fn medians<const N: usize>(
    rounds: usize,
    runs: usize,
    mut contenders: [(&str, &mut dyn FnMut() -> Duration); N],
) -> [f64; N] {
    let mut times = [const { Vec::new() }; N];
    for (_, run) in &mut contenders {
        run();
    }
    for round in 0..rounds {
        for turn in (0..N).map(|turn| (round + turn) % N) {
            times[turn].extend((0..runs).map(|_| contenders[turn].1().as_secs_f64()));
        }
    }
    std::array::from_fn(|index| {
        let times = &mut times[index];
        times.sort_by(f64::total_cmp);
        let [low, median, high] = [1, 2, 3].map(|quartile| times[times.len() * quartile / 4] * 1e3);
        println!(
            "  {:<44}{median:>9.2} ms   quartiles {low:.2} and {high:.2}, {} runs",
            contenders[index].0,
            times.len()
        );
        median / 1e3
    })
}

/// What a figure should be.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtLeast(least) => write!(f, "at least {least}"),
            Self::AtMost(most) => write!(f, "at most {most}"),
        }
    }
}

/// Prints a figure that has no target.
pub fn show(what: &str, figure: f64) {
    println!("  {what:<44}{figure:>9.3}");
}

/// Prints a figure beside its target.
pub fn judge(what: &str, figure: f64, target: Target) {
    let met = match target {
        Target::AtLeast(least) => figure >= least,
        Target::AtMost(most) => figure <= most,
    };
    println!("  {what:<44}{figure:>9.3}      {target}: {}", if met { "met" } else { "MISSED" });
}
