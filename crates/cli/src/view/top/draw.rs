//! The model as rows of the screen. All text goes through [`Line::put`], which lets no control character pass.

use jobcell::{Size, Span, Text};
use jobcell_agent::api::State;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::model::{Column, Log, Model, Prompt, Row, Snapshot, Tab};

const PLAIN: &str = "";
const BOLD: &str = "1";
const DIM: &str = "2";
const INVERSE: &str = "7";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const LONGEST_ID: usize = 24;

/// One row of the screen, which takes no more than fits.
struct Line {
    text: String,
    room: usize,
}

impl Line {
    fn new(room: usize) -> Self {
        Self { text: String::new(), room }
    }

    fn put(mut self, style: &str, text: impl AsRef<str>) -> Self {
        let is_colour = style.starts_with('3') && std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
        self.text += &format!("\x1b[0;{}m", if is_colour { PLAIN } else { style });
        for c in Text::new(text.as_ref()).to_string().chars() {
            let Some(room) = self.room.checked_sub(c.width().unwrap_or(0)) else { return Self { room: 0, ..self } };
            self.room = room;
            self.text.push(c);
        }
        self
    }

    fn fill(self, style: &str) -> Self {
        let spaces = " ".repeat(self.room);
        self.put(style, spaces)
    }

    /// Keys, each with what it does.
    fn keys(self, keys: &[(&str, &str)]) -> Self {
        keys.iter().fold(self, |line, (key, does)| line.put(BOLD, key).put(DIM, format!(" {does}  ")))
    }

    /// A bar of what is used, within what is set aside, within the whole.
    fn gauge(self, name: &str, [used, reserved, whole]: [f64; 3], show: fn(f64) -> String) -> Self {
        let cells = if self.room >= 80 { 20 } else { 10 };
        let [full, kept] =
            [used, used.max(reserved)].map(|part| ((part / whole * cells as f64).round() as usize).min(cells));
        let [used, reserved, whole] = [used, reserved, whole].map(show);
        let bar = self.put(BOLD, format!("{name:7}")).put(GREEN, "█".repeat(full)).put(GREEN, "░".repeat(kept - full));
        bar.put(DIM, "·".repeat(cells - kept)).put(PLAIN, format!(" {used} used, {reserved} reserved of {whole}"))
    }
}

fn cut(text: String, width: usize) -> String {
    if text.len() <= width { text } else { format!("…{}", &text[text.len() + 1 - width..]) }
}

fn cells(row: &Row) -> [String; 8] {
    let or_dash = |value: Option<String>| value.unwrap_or("-".into());
    let whole_seconds = |time: Span| match row.state {
        State::Ended => time,
        _ => std::time::Duration::from_secs(time.0.as_secs()).into(),
    };
    [
        cut(row.id.to_string(), LONGEST_ID),
        row.word.clone(),
        or_dash(row.load.map(|load| format!("{:.0}", load * 100.0))),
        or_dash(row.memory.map(|bytes| Size::from_bytes(bytes).to_string())),
        or_dash(row.limit.map(|limit| limit.to_string())),
        or_dash(row.fullness().map(|part| format!("{:.0}", part * 100.0))),
        or_dash(row.pids.map(|pids| pids.to_string())),
        or_dash(row.time.map(|time| whole_seconds(time).to_string())),
    ]
}

fn summary(model: &Model, width: usize) -> Vec<Line> {
    let line = || Line::new(width);
    let Some(Snapshot { overview, running, partial, others }) = &model.snapshot else { return Vec::new() };
    let (agent, tally) = (&overview.agent, overview.tally);
    let counts = if tally.total() == 0 { "no jobs".into() } else { tally.to_string() };
    let load = running.iter().filter_map(|row| row.load).fold(0.0, |sum, load| sum + load);
    let memory =
        [running.iter().filter_map(|row| row.memory).sum(), agent.used.memory_bytes, agent.capacity.memory_bytes];
    let mut lines = vec![
        line().put(BOLD, "Jobs   ").put(PLAIN, counts).put(YELLOW, if agent.draining { "  drained" } else { "" }),
        line()
            .gauge("CPUs", [load, agent.used.cpus, agent.capacity.cpus], |it| ((it * 10.0).round() / 10.0).to_string()),
        line().gauge("Memory", memory.map(|it| it as f64), |bytes| Size::from_bytes(bytes as u64).to_string()),
    ];
    lines.extend(agent.notices.iter().take(2).map(|notice| line().put(YELLOW, notice)));
    let tabs = [(Tab::Active, " Active "), (Tab::Failed, " Failed "), (Tab::Ended, " Ended ")];
    let mut tabs =
        tabs.iter().fold(line(), |line, (tab, name)| line.put(if *tab == model.tab { INVERSE } else { DIM }, name));
    if *partial && !model.is_loading() {
        let which = if model.tab == Tab::Active { " that wait" } else { "" };
        tabs = tabs.put(DIM, format!("  the newest {}{which}", others.len()));
    }
    if !model.filter.is_empty() {
        tabs = tabs.put(YELLOW, format!("  filter: {}", model.filter));
    }
    lines.extend([line(), tabs]);
    lines
}

fn table(model: &mut Model, width: usize, height: usize) -> Vec<Line> {
    let mut lines = if height >= 12 { summary(model, width) } else { Vec::new() };
    model.room = height.saturating_sub(lines.len() + 2);
    let rows = model.rows();
    let cursor = model.cursor(&rows);
    let first = model.first.min(rows.len().saturating_sub(model.room)).min(cursor);
    let first = first.max((cursor + 1).saturating_sub(model.room));
    let shown: Vec<_> = rows.iter().skip(first).take(model.room).map(|row| (*row, cells(row))).collect();

    let is_active = model.tab == Tab::Active;
    let header = [
        ("ID", Some(Column::Id)),
        (if is_active { "STATE" } else { "RESULT" }, None),
        ("CPU%", Some(Column::Cpu)),
        (if is_active { "MEMORY" } else { "PEAK" }, Some(Column::Memory)),
        ("LIMIT", None),
        ("MEM%", Some(Column::Fullness)),
        ("PIDS", Some(Column::Pids)),
        ("TIME", Some(Column::Time)),
    ];
    let arrow = if model.reversed == (model.sort == Column::Id) { "▼" } else { "▲" };
    let header = header.map(|(name, column)| format!("{name}{}", if column == Some(model.sort) { arrow } else { "" }));
    let all = || shown.iter().map(|(_, cells)| cells).chain([&header]);
    let widths: [usize; 8] =
        std::array::from_fn(|at| all().map(|cells| cells[at].width()).fold([2, 7, 4, 9, 5, 4, 4, 5][at], usize::max));
    let pad = |at: usize, cell: &str| match at {
        0 | 1 => format!("{cell:<0$} ", widths[at] + 1),
        4..=6 if !is_active => String::new(),
        _ => format!("{cell:>0$}  ", widths[at]),
    };
    let titles: String = header.iter().enumerate().map(|(at, cell)| pad(at, cell)).collect();
    lines.push(Line::new(width).put(BOLD, titles).put(BOLD, "COMMAND"));
    for (at, (row, cells)) in shown.iter().enumerate() {
        let style = |column| match (column, row.state) {
            _ if first + at == cursor => INVERSE,
            (1, _) if row.failed => RED,
            (1, State::Running | State::Ended) => GREEN,
            (3 | 5, _) if row.fullness() >= Some(0.9) => RED,
            (_, State::Queued | State::Held) => DIM,
            (1, _) => YELLOW,
            _ => PLAIN,
        };
        let line =
            cells.iter().enumerate().fold(Line::new(width), |line, (at, cell)| line.put(style(at), pad(at, cell)));
        lines.push(line.put(style(8), &row.command).fill(style(8)));
    }
    if rows.is_empty() {
        lines.push(Line::new(width).put(DIM, if model.is_loading() { "asking the agent…" } else { "no such jobs" }));
    }
    lines.resize_with(height.saturating_sub(1), || Line::new(width));
    lines.push(Line::new(width).put(DIM, rows.get(cursor).and_then(|row| row.remark.as_deref()).unwrap_or_default()));
    model.first = first;
    lines
}

/// Output as rows of this width. Of a line that was written over after a carriage return, the last text stays.
fn wrap(bytes: &[u8], width: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for line in bytes.strip_suffix(b"\n").unwrap_or(bytes).split(|byte| *byte == b'\n') {
        let line = line.rsplit(|byte| *byte == b'\r').find(|part| !part.is_empty()).unwrap_or_default();
        let (mut row, mut used) = (String::new(), 0);
        for (at, part) in line.split(|byte| *byte == b'\t').enumerate() {
            let tab = " ".repeat(if at == 0 { 0 } else { 8 - used % 8 });
            for c in format!("{tab}{}", Text::show(part)).chars() {
                if used + c.width().unwrap_or(0) > width {
                    rows.push(std::mem::take(&mut row));
                    used = 0;
                }
                used += c.width().unwrap_or(0);
                row.push(c);
            }
        }
        rows.push(row);
    }
    rows
}

fn output(log: &mut Log, width: usize, room: usize) -> Vec<Line> {
    let rows = wrap(log.bytes.as_deref().unwrap_or_default(), width);
    log.back = log.back.min(rows.len().saturating_sub(room));
    let stream = if log.stderr { "standard error" } else { "standard output" };
    let motion = if log.back == 0 { "following" } else { "paused; End follows" };
    let mut lines = vec![Line::new(width).put(INVERSE, format!(" {}: {stream} ({motion})", log.id)).fill(INVERSE)];
    let end = rows.len() - log.back;
    match log.bytes.as_deref() {
        Some([]) => lines.push(Line::new(width).put(DIM, "no output")),
        _ => lines.extend(rows[end.saturating_sub(room)..end].iter().map(|row| Line::new(width).put(PLAIN, row))),
    }
    lines
}

fn footer(model: &Model, line: Line) -> Line {
    match (&model.prompt, model.said.as_ref().or(model.trouble.as_ref())) {
        (Some(Prompt::Filter), _) => line.put(BOLD, "filter: ").put(PLAIN, &model.filter).put(INVERSE, " "),
        (Some(Prompt::Kill(id, 1)), _) => line.put(BOLD, format!("Kill {id}? [y/N]")),
        (Some(Prompt::Kill(id, count)), _) => line.put(BOLD, format!("Kill the {count} jobs {id}? [y/N]")),
        (None, Some(said)) => line.put(YELLOW, said),
        (None, None) if model.log.is_some() => {
            line.keys(&[("↑↓", "scroll"), ("Tab", "other stream"), ("k", "kill"), ("q", "back")])
        }
        (None, None) => line.keys(&[
            ("↑↓", "select"),
            ("Enter", "log"),
            ("k", "kill"),
            ("i c m % p t", "sort"),
            ("/", "filter"),
            ("Tab", "list"),
            ("q", "quit"),
        ]),
    }
}

pub fn screen(model: &mut Model, (width, height): (usize, usize)) -> Vec<String> {
    let mut lines = match &mut model.log {
        Some(log) => {
            model.room = height.saturating_sub(2);
            output(log, width, model.room)
        }
        None => table(model, width, height - 1),
    };
    lines.resize_with(height - 1, || Line::new(width));
    lines.push(footer(model, Line::new(width)));
    lines.into_iter().map(|line| line.text).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_output_fits_and_holds_no_control_character(bytes: Vec<u8>, text in "[a\t\r\n\x1b\u{9b}漢]*", width in 2..30usize) {
            for row in wrap(&[&bytes, text.as_bytes()].concat(), width) {
                let used: usize = row.chars().filter_map(UnicodeWidthChar::width).sum();
                prop_assert!(used <= width && !row.contains(char::is_control), "{row:?}");
            }
        }
    }
}
