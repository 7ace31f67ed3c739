//! What `top` shows, and what each key does to that.

use std::cmp::Reverse;

use jobcell::{Size, Span};
use jobcell_agent::api::{Job, JobId, State, result, views::Overview};

use super::terminal::Key;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tab {
    #[default]
    Active,
    Failed,
    Ended,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Column {
    Id,
    Cpu,
    #[default]
    Memory,
    Fullness,
    Pids,
    Time,
}

/// What the screen is about: a list, or a job's output and whether that is its standard error.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    Jobs(Tab),
    Log(JobId, bool),
}

pub struct Row {
    pub id: JobId,
    pub count: u64,
    pub state: State,
    /// Its state, or how it ended.
    pub word: String,
    pub failed: bool,
    /// In CPUs: lately while it runs, and on average once it has ended.
    pub load: Option<f64>,
    /// Now while it runs, and at the peak once it has ended.
    pub memory: Option<u64>,
    pub limit: Option<Size>,
    pub pids: Option<u64>,
    pub time: Option<Span>,
    pub command: String,
    /// Why it waits, or how it ended.
    pub remark: Option<String>,
}

impl Row {
    pub fn new(job: &Job, limit: Option<Size>, load: Option<f64>) -> Self {
        let usage = job.report.as_ref().map(|report| report.usage).unwrap_or_default();
        Self {
            id: job.id.clone(),
            count: job.count,
            state: job.state,
            word: job.report.as_ref().map_or(job.state.to_string(), result),
            failed: job.report.as_ref().is_some_and(|report| !report.success()),
            load: load.or(usage.cpu_seconds.zip(usage.wall_seconds).map(|(cpu, wall)| cpu / wall.max(0.001))),
            memory: job.stats.and_then(|stats| stats.memory_bytes).or(usage.memory_peak_bytes),
            limit,
            pids: job.stats.and_then(|stats| stats.pids),
            time: job.run_time(),
            command: job.work(),
            remark: job.waiting.clone().or(job.report.as_ref().map(|report| report.message.clone())),
        }
    }

    /// The part of its limit on memory that it needs.
    pub fn fullness(&self) -> Option<f64> {
        Some(self.memory? as f64 / self.limit?.bytes() as f64)
    }

    fn figure(&self, column: Column) -> Option<u64> {
        match column {
            Column::Id => None,
            Column::Cpu => self.load.map(|load| (load * 100.0).round() as u64),
            Column::Memory => self.memory,
            Column::Fullness => self.fullness().map(|part| (part * 1e6) as u64),
            Column::Pids => self.pids,
            Column::Time => self.time.map(|time| time.0.as_millis() as u64),
        }
    }
}

pub struct Snapshot {
    pub overview: Overview,
    pub running: Vec<Row>,
    /// The tab's jobs that do not run, in the order of submission.
    pub others: Vec<Row>,
    /// Whether there are older ones.
    pub partial: bool,
}

pub struct Log {
    pub id: JobId,
    pub stderr: bool,
    pub bytes: Option<Vec<u8>>,
    /// How many lines the view is from the end. It stands still unless this is 0.
    pub back: usize,
}

/// What the last line asks.
pub enum Prompt {
    Filter,
    Kill(JobId, u64),
}

pub enum Step {
    Stay,
    Kill(JobId),
    Quit,
}

#[derive(Default)]
pub struct Model {
    pub tab: Tab,
    pub snapshot: Option<Snapshot>,
    /// The tab that the snapshot is of.
    fetched: Tab,
    pub sort: Column,
    pub reversed: bool,
    pub filter: String,
    /// The job that the cursor was moved to, which it follows as the order changes.
    chosen: Option<JobId>,
    cursor: usize,
    /// The first row on the screen, and how many there is room for.
    pub first: usize,
    pub room: usize,
    pub log: Option<Log>,
    pub prompt: Option<Prompt>,
    pub said: Option<String>,
    pub trouble: Option<String>,
}

impl Model {
    pub fn subject(&self) -> Subject {
        self.log.as_ref().map_or(Subject::Jobs(self.tab), |log| Subject::Log(log.id.clone(), log.stderr))
    }

    pub fn take_jobs(&mut self, tab: Tab, snapshot: Snapshot) {
        self.cursor = self.cursor(&self.rows());
        (self.fetched, self.snapshot, self.trouble) = (tab, Some(snapshot), None);
    }

    pub fn take_log(&mut self, subject: &Subject, bytes: Vec<u8>) {
        let is_shown = *subject == self.subject();
        if let Some(log) = self.log.as_mut().filter(|log| is_shown && log.back == 0) {
            (log.bytes, self.trouble) = (Some(bytes), None);
        }
    }

    pub fn is_loading(&self) -> bool {
        self.snapshot.is_none() || self.fetched != self.tab
    }

    /// The rows that the filter lets through, in order. Those that lack the figure come last.
    pub fn rows(&self) -> Vec<&Row> {
        let Some(Snapshot { running, others, .. }) = self.snapshot.as_ref().filter(|_| !self.is_loading()) else {
            return Vec::new();
        };
        let mut rows: Vec<_> = running.iter().filter(|_| self.tab == Tab::Active).chain(others).collect();
        for word in self.filter.to_lowercase().split_whitespace() {
            rows.retain(|row| format!("{} {} {}", row.id, row.word, row.command).to_lowercase().contains(word));
        }
        match (self.sort, self.reversed) {
            (Column::Id, true) => rows.reverse(),
            (column, true) => rows.sort_by_key(|row| row.figure(column).unwrap_or(u64::MAX)),
            (column, false) => rows.sort_by_key(|row| Reverse(row.figure(column))),
        }
        rows
    }

    pub fn cursor(&self, rows: &[&Row]) -> usize {
        let followed = rows.iter().position(|row| Some(&row.id) == self.chosen.as_ref());
        followed.unwrap_or(self.cursor.min(rows.len().saturating_sub(1)))
    }

    fn selected(&self) -> Option<(JobId, u64)> {
        let rows = self.rows();
        rows.get(self.cursor(&rows)).map(|row| (row.id.clone(), row.count))
    }

    fn scroll(&mut self, down: isize) {
        if let Some(log) = &mut self.log {
            return log.back = log.back.saturating_add_signed(-down);
        }
        let rows = self.rows();
        let cursor = self.cursor(&rows).saturating_add_signed(down).min(rows.len().saturating_sub(1));
        (self.chosen, self.cursor) = (rows.get(cursor).map(|row| row.id.clone()), cursor);
    }

    fn answer(&mut self, prompt: Prompt, key: Key) -> Step {
        match (prompt, key) {
            (Prompt::Kill(id, _), Key::Char('y' | 'Y')) => return Step::Kill(id),
            (Prompt::Kill(..), _) | (Prompt::Filter, Key::Enter) => return Step::Stay,
            (Prompt::Filter, Key::Escape) => {
                self.filter.clear();
                return Step::Stay;
            }
            (Prompt::Filter, Key::Backspace) => drop(self.filter.pop()),
            (Prompt::Filter, Key::Char(c)) => self.filter.push(c),
            (Prompt::Filter, _) => {}
        }
        self.prompt = Some(Prompt::Filter);
        Step::Stay
    }

    pub fn press(&mut self, key: Key) -> Step {
        self.said = None;
        if let Some(prompt) = self.prompt.take() {
            return self.answer(prompt, key);
        }
        let page = self.room.max(1) as isize;
        match (key, &mut self.log) {
            (Key::Up, _) => self.scroll(-1),
            (Key::Down, _) => self.scroll(1),
            (Key::PageUp, _) => self.scroll(-page),
            (Key::PageDown | Key::Char(' '), _) => self.scroll(page),
            (Key::Home, _) => self.scroll(-isize::MAX),
            (Key::End, _) => self.scroll(isize::MAX),
            (Key::Char('k'), Some(log)) => self.prompt = Some(Prompt::Kill(log.id.clone(), 1)),
            (Key::Tab | Key::Char('e'), Some(log)) => (log.stderr, log.bytes, log.back) = (!log.stderr, None, 0),
            (Key::Escape | Key::Enter | Key::Char('q'), Some(_)) => (self.log, self.trouble) = (None, None),
            (_, Some(_)) => {}
            (Key::Char('q'), None) => return Step::Quit,
            (key, None) => self.press_in_list(key),
        }
        Step::Stay
    }

    fn press_in_list(&mut self, key: Key) {
        let sort = match key {
            Key::Char('i') => Column::Id,
            Key::Char('c') => Column::Cpu,
            Key::Char('m') => Column::Memory,
            Key::Char('%') => Column::Fullness,
            Key::Char('p') => Column::Pids,
            Key::Char('t') => Column::Time,
            Key::Char('k') => return self.prompt = self.selected().map(|(id, count)| Prompt::Kill(id, count)),
            Key::Char('/') => return self.prompt = Some(Prompt::Filter),
            Key::Escape => return self.filter.clear(),
            Key::Enter | Key::Char('l' | 'e') => {
                let stderr = key == Key::Char('e');
                return self.log = self.selected().map(|(id, _)| Log { id, stderr, bytes: None, back: 0 });
            }
            Key::Tab => {
                self.tab = match self.tab {
                    Tab::Active => Tab::Failed,
                    Tab::Failed => Tab::Ended,
                    Tab::Ended => Tab::Active,
                };
                return (self.chosen, self.cursor) = (None, 0);
            }
            _ => return,
        };
        (self.reversed, self.sort) = (self.sort == sort && !self.reversed, sort);
    }
}
