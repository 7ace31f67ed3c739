//! Runs a command under limits, and prints how it ended and what it needed.
//!
//!     cargo run --example measure -- sort /etc/passwd

use std::time::Duration;

use jobcell::{Command, Size};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args_os().skip(1);
    let program = args.next().ok_or("name a command")?;
    let output = Command::new(program).args(args).memory(Size::mib(256)).timeout(Duration::from_secs(10)).output()?;

    println!("{}", output.report.message);
    println!("it printed {} bytes", output.stdout.len());
    if let Some(peak) = output.report.usage.memory_peak_bytes {
        println!("it needed {}", Size::from_bytes(peak));
    }
    Ok(())
}
