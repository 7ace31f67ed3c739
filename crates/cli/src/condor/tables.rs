//! The tables for people, with HTCondor's columns.

use jiff::{Timestamp, tz::TimeZone};
use jobcell::Text;
use jobcell_condor::{classad::Ad, days_and_clock, life::Status, machine::HOST, now, words};

pub const HISTORY: &str = " ID       OWNER          SUBMITTED       RUN_TIME ST   COMPLETED CMD\n";

fn number(ad: &Ad, name: &str) -> i64 {
    ad.int(name).unwrap_or(0)
}

fn text(ad: &Ad, name: &str) -> String {
    Text::new(ad.value(name).to_text()).to_string()
}

pub fn id(ad: &Ad) -> String {
    format!("{}.{}", number(ad, "ClusterId"), number(ad, "ProcId"))
}

fn local(seconds: i64, format: &str) -> String {
    TimeZone::system().to_datetime(Timestamp::from_second(seconds).unwrap_or_default()).strftime(format).to_string()
}

fn date(ad: &Ad, name: &str) -> String {
    format!("{:>11}", local(number(ad, name), "%-m/%-d %H:%M"))
}

fn count(ads: &[Ad], status: Status) -> usize {
    ads.iter().filter(|ad| number(ad, "JobStatus") == status as i64).count()
}

/// The columns that `condor_q -nobatch` and `condor_history` begin with.
fn beginning(ad: &Ad) -> String {
    let status = number(ad, "JobStatus");
    let running =
        if ad.get("RemoteHost").is_some() { now().saturating_sub(number(ad, "JobCurrentStartDate")) } else { 0 };
    let (days, clock) = days_and_clock(number(ad, "RemoteWallClockTime").saturating_add(running));
    let letter = "?IRXCH>S".chars().nth(status as usize).unwrap_or('?');
    let (cluster, proc) = (number(ad, "ClusterId"), number(ad, "ProcId"));
    format!("{cluster:>4}.{proc:<4} {:<12} {} {days:>5}+{clock} {letter} ", text(ad, "Owner"), date(ad, "QDate"))
}

fn command(ad: &Ad) -> Text {
    let program = ad.text("Cmd").unwrap_or_default().rsplit('/').next().map(String::from);
    let words: Vec<_> = program.into_iter().chain(words::arguments(ad).unwrap_or_default()).collect();
    Text::new(ad.given("JobDescription").unwrap_or_else(|| words.join(" ")))
}

pub fn banner() -> String {
    format!("\n\n-- Schedd: {} : <127.0.0.1:0> @ {}\n", *HOST, local(now(), "%m/%d/%y %H:%M:%S"))
}

pub fn totals(ads: &[Ad]) -> String {
    let [idle, running, held, suspended] =
        [Status::Idle, Status::Running, Status::Held, Status::Suspended].map(|it| count(ads, it));
    let counts = format!("0 completed, 0 removed, {idle} idle, {running} running, {held} held, {suspended} suspended");
    format!("\nTotal for query: {} jobs; {counts}\n\n", ads.len())
}

pub fn jobs(ads: &[Ad]) -> String {
    let row = |ad| {
        format!(
            "{} {:<3} {:>6.1} {}\n",
            beginning(ad),
            number(ad, "JobPrio"),
            number(ad, "MemoryUsage") as f64,
            command(ad)
        )
    };
    " ID       OWNER          SUBMITTED       RUN_TIME ST PRI   SIZE CMD\n".to_owned()
        + &ads.iter().map(row).collect::<String>()
}

pub fn holds(ads: &[Ad]) -> String {
    let row = |ad| {
        format!(
            " {:<8} {:<12} {} {}\n",
            id(ad),
            text(ad, "Owner"),
            date(ad, "EnteredCurrentStatus"),
            text(ad, "HoldReason")
        )
    };
    " ID       OWNER         HELD_SINCE HOLD_REASON\n".to_owned() + &ads.iter().map(row).collect::<String>()
}

pub fn batches(ads: &[Ad]) -> String {
    let mut table =
        String::from("OWNER        BATCH_NAME         SUBMITTED   DONE    RUN   IDLE   HOLD  TOTAL JOB_IDS\n");
    for cluster in ads.chunk_by(|a, b| number(a, "ClusterId") == number(b, "ClusterId")) {
        let (first, last) = (&cluster[0], &cluster[cluster.len() - 1]);
        let name =
            Text::new(first.given("JobBatchName").unwrap_or_else(|| format!("ID: {}", number(first, "ClusterId"))));
        let total = number(first, "TotalSubmitProcs") as usize;
        let running = count(cluster, Status::Running) + count(cluster, Status::Suspended);
        let counts = [
            total.saturating_sub(cluster.len()),
            running,
            count(cluster, Status::Idle),
            count(cluster, Status::Held),
            total,
        ];
        let counts =
            counts.map(|count| format!(" {:>6}", if count > 0 { count.to_string() } else { "_".into() })).concat();
        let end = if cluster.len() > 1 { format!("-{}", number(last, "ProcId")) } else { String::new() };
        table += &format!(
            "{:<12} {:<16} {}{counts} {}{end}\n",
            text(first, "Owner"),
            name.to_string(),
            date(first, "QDate"),
            id(first)
        );
    }
    table
}

pub fn ended(ad: &Ad) -> String {
    format!("{} {} {}\n", beginning(ad), date(ad, "EnteredCurrentStatus"), command(ad))
}

pub fn machine(ad: &Ad) -> String {
    let columns = ["Name", "OpSys", "Arch", "State", "Activity", "Cpus", "Memory"].map(|name| (name, text(ad, name)));
    let padded = |shown: &str, (name, value): &(&str, String)| format!("{shown:<0$}", name.len().max(value.len()));
    let (names, values) =
        (columns.each_ref().map(|it| padded(it.0, it)), columns.each_ref().map(|it| padded(&it.1, it)));
    format!("{}\n\n{}\n", names.join(" ").trim_end(), values.join(" ").trim_end())
}
