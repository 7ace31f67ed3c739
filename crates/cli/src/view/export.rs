//! Jobs as JSON Lines, which lose nothing, or as CSV, in which a spreadsheet runs and converts no text.

use std::io::{self, Write};

use jobcell::Text;
use jobcell_agent::{
    Client,
    api::{BatchId, Job, ListJobs, Selector},
};

use crate::{Result, args::Format, each_job};

/// What begins a formula, in its ASCII and its full-width form.
const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A user's text, with an apostrophe wherever a spreadsheet would begin to read a formula, number, date or truth value.
fn cell(text: &str) -> String {
    let lower = text.to_lowercase();
    let (word, rest) = lower.split_at(lower.find(|c: char| !c.is_alphabetic()).unwrap_or(lower.len()));
    let is_date = word.len() >= 3
        && MONTHS.iter().any(|month| month.starts_with(word))
        && rest.trim_start_matches([' ', '-', '/', '.', ',']).starts_with(|c: char| c.is_ascii_digit());
    let is_text = match word {
        "" => ["/", "./", "../", "(group of "].iter().any(|start| text.starts_with(start)) || text.is_empty(),
        "true" | "false" => !rest.trim().is_empty(),
        _ => !is_date,
    };
    // Where the semicolon separates columns, each one begins a cell, whatever the quotes.
    let parts = text.split(';').enumerate().map(|(at, part)| {
        let guarded = if at == 0 { !is_text } else { part.trim_start_matches([' ', '"']).starts_with(FORMULA) };
        format!("{}{part}", if guarded { "'" } else { "" })
    });
    parts.collect::<Vec<_>>().join(";")
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

type Column = (&'static str, fn(&Job) -> String);

macro_rules! reported {
    ($name:literal, |$report:ident| $value:expr) => {
        ($name, |job| or_empty(job.report.as_ref().and_then(|$report| $value)))
    };
}

/// The id has two columns, since a spreadsheet would take `7:3` for a time.
const COLUMNS: &[Column] = &[
    ("id", |job| match &job.id.batch {
        BatchId::Number(number) => number.to_string(),
        BatchId::Name(name) => cell(name.as_str()),
    }),
    ("index", |job| or_empty(job.id.indexes)),
    ("attempt", |job| job.attempt.to_string()),
    ("uid", |job| job.uid.to_string()),
    ("state", |job| job.state.to_string()),
    reported!("outcome", |report| Some(report.outcome)),
    reported!("exit_status", |report| Some(report.exit_status)),
    reported!("exit_code", |report| report.exit_code),
    reported!("signal", |report| report.signal.map(jobcell::Signal::number)),
    ("request_cpus", |job| job.request.cpus.to_string()),
    ("request_memory_bytes", |job| or_empty(Some(job.request.memory_bytes).filter(|bytes| *bytes > 0))),
    reported!("wall_seconds", |report| report.usage.wall_seconds),
    reported!("cpu_seconds", |report| report.usage.cpu_seconds),
    reported!("cpu_throttled_seconds", |report| report.usage.cpu_throttled_seconds),
    reported!("memory_peak_bytes", |report| report.usage.memory_peak_bytes),
    reported!("memory_peak_with_cache_bytes", |report| report.usage.memory_peak_with_cache_bytes),
    reported!("io_read_bytes", |report| report.usage.io_read_bytes),
    reported!("io_write_bytes", |report| report.usage.io_write_bytes),
    reported!("disk_peak_bytes", |report| report.usage.disk_peak_bytes),
    reported!("oom_kills", |report| Some(report.oom.kills)),
    ("submitted_at", |job| job.submitted_at.to_string()),
    ("started_at", |job| or_empty(job.started_at)),
    ("ended_at", |job| or_empty(job.ended_at)),
    ("command", |job| cell(&job.work())),
    reported!("message", |report| Some(cell(&Text::new(&report.message).to_string()))),
];

/// Writes a record for each job.
pub fn write(client: &mut Client, id: Selector, format: Format, mut out: impl Write) -> Result<()> {
    let list = ListJobs { id, ..Default::default() };
    if matches!(format, Format::Jsonl) {
        return each_job(client, list, |job| {
            serde_json::to_writer(&mut out, &job).map_err(io::Error::from)?;
            Ok(writeln!(out)?)
        });
    }
    // A wrong id is refused before the header is written.
    client.get(&ListJobs { limit: Some(1), ..list.clone() })?;
    let unwrapped = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut table = csv::Writer::from_writer(out);
    table.write_record(COLUMNS.iter().map(|(name, _)| name)).map_err(unwrapped)?;
    each_job(client, list, |job| {
        Ok(table.write_record(COLUMNS.iter().map(|(_, value)| value(&job))).map_err(unwrapped)?)
    })?;
    Ok(table.flush()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_what_a_spreadsheet_would_change_is_guarded() {
        for text in
            ["=1+1", " =1", "+1", "-1", "@A1", "＝1", "1e5", "3-4", ".5", "(1)", "TRUE", "sept2", "Mar-1", "'a b'"]
        {
            assert_eq!(cell(text), format!("'{text}"));
        }
        for text in ["", "make -j8", "./run 1", "/bin/true", "true story", "marker1", "sh -c 'a; b'", "größe"] {
            assert_eq!(cell(text), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_cell_begins_a_formula_and_only_apostrophes_are_added(text in "[a=;\" @/-]{0,8}") {
            let cell = cell(&text);
            prop_assert!(cell.split(';').all(|part| !part.trim_start_matches([' ', '"']).starts_with(FORMULA)));
            prop_assert_eq!(cell.replace('\'', ""), text);
        }
    }
}
