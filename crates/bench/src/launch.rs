//! From the launch of a job that does nothing until all of it is gone.

use std::{process::Command, thread, time::Duration};

use crate::{
    contenders::{Bundle, floor, jobcell, launch, library_job},
    measure::{Target, judge, medians, time},
};

/// The median times of jobcell, crun and the floor.
fn race(rounds: usize, runs: usize, rest: Duration) -> [f64; 3] {
    let bundle = Bundle::new();
    let rested = |mut command: Command| {
        move || {
            thread::sleep(rest);
            launch(&mut command)
        }
    };
    let [mut jobcell, mut crun, mut floor] = [jobcell(), bundle.crun(), floor()].map(rested);
    medians(rounds, runs, [("jobcell run", &mut jobcell), ("crun run", &mut crun), ("floor", &mut floor)])
}

pub fn back_to_back() {
    println!("one job after another");
    let [jobcell, crun, floor] = race(12, 50, Duration::ZERO);
    judge("times as fast as crun", crun / jobcell, Target::AtLeast(2.5));
    judge("times the floor's time", jobcell / floor, Target::AtMost(1.3));
}

pub fn after_a_rest() {
    println!("each job after 0.1 s of rest");
    let [jobcell, crun, _] = race(45, 1, Duration::from_millis(100));
    judge("times as fast as crun", crun / jobcell, Target::AtLeast(6.0));
}

pub fn through_the_library() {
    println!("one job after another, from one thread of a Rust program");
    let mut job = library_job();
    let mut library = || time(|| assert!(job.run().expect("cannot run the job").success()));
    let mut floor = floor();
    let [library, floor] = medians(12, 50, [("Command::run", &mut library), ("floor", &mut || launch(&mut floor))]);
    judge("of the floor's rate", floor / library, Target::AtLeast(0.9));
}
