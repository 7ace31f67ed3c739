//! Measures, resizes, suspends and cancels a job from one thread while another waits for it.
//!
//!     cargo run --example control

use std::{thread, time::Duration};

use jobcell::{Command, Control, Error, Resize, Signal};

fn main() -> Result<(), Error> {
    let mut job = Command::new("sh").args(["-c", "while :; do :; done"]).cpus(0.2).spawn()?;
    let control = job.control();
    let steering = thread::spawn(move || steer(&control).and(control.cancel(Signal::TERM)));
    println!("{}", job.wait().message);
    steering.join().expect("steering does not panic")
}

fn steer(job: &Control) -> Result<(), Error> {
    println!("at 0.2 CPUs: {:.2}", load(job)?);
    job.resize(Resize { cpus: "0.6".parse().ok(), ..Resize::default() })?;
    println!("at 0.6 CPUs: {:.2}", load(job)?);
    job.suspend()?;
    println!("suspended:   {:.2}", load(job)?);
    job.resume()
}

/// The CPU time that the job uses in the next second.
fn load(job: &Control) -> Result<f64, Error> {
    let used = || job.stats().map(|stats| stats.usage.cpu_seconds.unwrap_or_default());
    let before = used()?;
    thread::sleep(Duration::from_secs(1));
    Ok(used()? - before)
}
