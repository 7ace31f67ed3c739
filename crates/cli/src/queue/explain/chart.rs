//! A recording as lines of text: memory by kind against the limit, and the CPUs in use.

use jobcell::{
    Size,
    explain::time,
    recording::{Recording, Sample},
};

const WIDTH: usize = 60;
const HEIGHT: usize = 8;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// `None` if there is too little to draw.
pub fn draw(recording: &Recording) -> Option<String> {
    let samples = &recording.samples;
    let end = samples.last().filter(|_| samples.len() > 1)?.seconds;
    let span = |column: usize| [column, column + 1].map(|edge| end * edge as f64 / WIDTH as f64);
    let columns: Vec<_> = (0..WIDTH).map(|column| fullest(samples, span(column))).collect();
    let limit = recording.limits.memory_bytes.or(recording.limits.ancestor_memory_bytes);
    let peak = samples.iter().map(Sample::needed_bytes).max()?;
    // Against a far limit, the job would be a flat line.
    let limit = limit.filter(|limit| limit / 8 <= peak);
    let top = limit.unwrap_or(0).max(peak).max(1);

    let mut lines = Vec::new();
    for row in (0..HEIGHT).rev() {
        let is_limit = row == HEIGHT - 1 && limit == Some(top);
        let cells = columns.iter().map(|sample| match cell(sample, row, top) {
            ' ' if is_limit => '╌',
            cell => cell,
        });
        let label = [(HEIGHT - 1, top), (HEIGHT / 2 - 1, top / 2)].into_iter().find(|(at, _)| *at == row);
        let label = label.map(|(_, bytes)| Size::from_bytes(bytes).to_string()).unwrap_or_default();
        lines.push(format!("{label:>10} │{}{}", String::from_iter(cells), if is_limit { " limit" } else { "" }));
    }
    lines.push(format!("{:>10} └{}", "", "─".repeat(WIDTH)));
    if let Some(cpus) = (0..WIDTH).map(|column| cpus(samples, span(column))).collect::<Option<Vec<_>>>() {
        let most = cpus.iter().copied().fold(recording.limits.cpus.map_or(1.0, f64::from), f64::max);
        let cells = cpus.iter().map(|cpus| EIGHTHS[((cpus / most * 8.0).round() as usize).min(8)]);
        lines.push(format!("{:>10}  {}", format!("{most:.1} CPUs"), String::from_iter(cells)));
    }
    let legend = "█ processes  ▒ shared  ░ cache";
    lines.push(format!("{:>10}  0{legend:^room$}{:>8}", "", time(end), room = WIDTH - 9));
    Some(lines.iter().map(|line| format!("{}\n", line.trim_end())).collect())
}

/// The fullest sample within a span of time, or else the last before it.
fn fullest(samples: &[Sample], [from, to]: [f64; 2]) -> Sample {
    let within = samples.iter().filter(|sample| (from..=to).contains(&sample.seconds));
    let before = || samples.iter().rfind(|sample| sample.seconds < from);
    within.max_by_key(|sample| sample.needed_bytes()).or_else(before).copied().unwrap_or_default()
}

fn cell(sample: &Sample, row: usize, top: u64) -> char {
    let eighths = |bytes: u64| ((bytes as f64 / top as f64 * HEIGHT as f64 - row as f64) * 8.0).round() as usize;
    let own = eighths(sample.needed_bytes() - sample.shared_bytes);
    match (own, eighths(sample.needed_bytes()), eighths(sample.needed_bytes().saturating_add(sample.cache_bytes))) {
        (..4, 4.., _) => '▒',
        (..4, _, 4..) => '░',
        _ => EIGHTHS[own.min(8)],
    }
}

/// The CPUs in use between the samples around a span of time.
fn cpus(samples: &[Sample], [from, to]: [f64; 2]) -> Option<f64> {
    let launch = Sample { cpu_seconds: Some(0.0), ..Sample::default() };
    let before = samples.iter().rfind(|sample| sample.seconds <= from).unwrap_or(&launch);
    let after = samples.iter().find(|sample| sample.seconds >= to).or(samples.last())?;
    Some((after.cpu_seconds? - before.cpu_seconds?) / (after.seconds - before.seconds).max(1e-3))
}
