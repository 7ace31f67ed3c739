//! A report for a person.

use std::fmt::{self, Display};

use jobcell::{CleanupState, Report, Size};

/// The report as a table, each line ended. What was not measured has no line.
pub fn stats(report: &Report) -> impl Display {
    let Report { usage, oom, cleanup, .. } = report;
    let seconds = |seconds: f64| format!("{seconds:.3} s");
    let size = |bytes| Size::from_bytes(bytes).to_string();
    let count = |count: u64| (count > 0).then(|| count.to_string());
    let ending = match (report.exit_code, report.signal) {
        (Some(code), _) => format!(" (exit code {code})"),
        (_, Some(signal)) => format!(" ({signal})"),
        _ => String::new(),
    };
    let load = usage.cpu_seconds.zip(usage.wall_seconds.filter(|wall| *wall > 0.0));
    let load = load.map(|(cpu, wall)| format!(" ({:.2} CPUs)", cpu / wall)).unwrap_or_default();
    let with_cache = usage.memory_peak_with_cache_bytes.map(|peak| format!(" ({} with cache)", size(peak)));
    let disk = usage.io_read_bytes.zip(usage.io_write_bytes);
    let left = match cleanup.state {
        CleanupState::Complete => "complete".into(),
        CleanupState::Stuck => format!("stuck on {}", cleanup.left.join(", ")),
    };
    let rows = [
        ("outcome", Some(format!("{}{ending}", report.outcome.to_string().replace('_', " ")))),
        ("wall time", usage.wall_seconds.map(seconds)),
        ("CPU time", usage.cpu_seconds.map(|cpu| seconds(cpu) + &load)),
        ("throttled", usage.cpu_throttled_seconds.map(seconds)),
        ("memory peak", usage.memory_peak_bytes.map(|peak| size(peak) + with_cache.as_deref().unwrap_or_default())),
        ("disk I/O", disk.map(|(read, written)| format!("{} read, {} written", size(read), size(written)))),
        ("disk peak", usage.disk_peak_bytes.map(size)),
        ("OOM kills", count(oom.kills)),
        ("refused forks", usage.refused_forks.and_then(count)),
        ("output lost", usage.output_lost_bytes.filter(|bytes| *bytes > 0).map(size)),
        ("restarts", count(report.restarts.into())),
        ("stragglers", count(cleanup.stragglers.into())),
        ("clean-up", Some(left)),
    ];
    fmt::from_fn(move |f| {
        rows.iter()
            .try_for_each(|(name, value)| value.iter().try_for_each(|value| writeln!(f, "{name:<14}{value}")))?;
        report.members.iter().try_for_each(|it| writeln!(f, "{:<14}{}: {}", "member", it.name, it.report.message))
    })
}
