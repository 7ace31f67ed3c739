//! Jobs in few words, for a table.

use std::time::Duration;

use jiff::Timestamp;
use jobcell::{Outcome, Report, Span, Text};

use super::Job;

/// A command on one line, quoted where a shell would need it.
pub fn command_line(command: &[Text]) -> String {
    let quote = |argument: &Text| {
        let text = argument.to_string();
        let plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%{}".contains(c));
        if plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
    };
    command.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// How a job ended, in a word or two.
pub fn result(report: &Report) -> String {
    match (report.outcome, report.exit_code, report.signal) {
        (Outcome::Exited, Some(code), _) => format!("exit {code}"),
        (Outcome::Signaled, _, Some(signal)) => signal.to_string(),
        (outcome, ..) => outcome.to_string(),
    }
}

impl Job {
    /// What it runs: its command, or the names of its members.
    pub fn work(&self) -> String {
        let names: Vec<_> = self.members.iter().map(|name| name.as_str()).collect();
        if names.is_empty() { command_line(&self.command) } else { format!("(group of {})", names.join(", ")) }
    }

    /// How long it ran, or has run.
    pub fn run_time(&self) -> Option<Span> {
        let seconds = match &self.report {
            Some(report) => report.usage.wall_seconds?,
            None => Timestamp::now().duration_since(self.started_at?).as_secs_f64(),
        };
        let step = if seconds < 10.0 { 10 } else { 1000 };
        Some(Duration::from_millis((seconds * 1000.0) as u64 / step * step).into())
    }
}
