//! `condor_job_wrapper PROGRAM ARGUMENT...`: the `USER_JOB_WRAPPER` of a real HTCondor pool. It runs the program under
//! the limits of the slot's and the job's ads, tells the starter how it ended, and then ends in the same way.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use clap::Parser;
use jobcell::{JobSpec, OWN_FAILURE, OomLimit, Outcome, Report, Size, Span, Text, guard::Guard};
use jobcell_cli::{options::JobOptions, say};
use jobcell_condor::{
    classad::{Ad, Dialect, Expr, Value},
    words,
};

/// How long the starter may take to answer.
const PATIENCE: Duration = Duration::from_secs(30);
/// It takes no expression of more than 993 bytes, and a byte may be written as four.
const LONGEST_MESSAGE: usize = 240;

/// What `+JobcellOptions` holds.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
struct Options {
    #[command(flatten)]
    job: JobOptions,
}

fn ad(variable: &str) -> Result<Ad, String> {
    let path = env::var_os(variable).ok_or(format!("{variable} is not set: name this program in USER_JOB_WRAPPER"))?;
    let bytes = fs::read(&path).map_err(|error| format!("cannot read {}: {error}", Text::new(&path)))?;
    Ok(Ad::from_lines(&String::from_utf8_lossy(&bytes)))
}

fn number(ad: &Ad, name: &str) -> Option<u64> {
    ad.get(name)?.literal()?.int()?.try_into().ok()
}

fn spec(job: &Ad, slot: &Ad) -> Result<JobSpec, String> {
    let mut spec = JobSpec::new(env::args_os().skip(1));
    let vacate = [number(job, "JobMaxVacateTime"), number(slot, "MachineMaxVacateTime")].into_iter().flatten().min();
    spec.grace = vacate.map(|seconds| Span(Duration::from_secs(seconds)));
    if let Some(options) = job.get("JobcellOptions") {
        let text = options.literal().and_then(Value::str).ok_or("+JobcellOptions is no string: put it in quotes")?;
        let options = Options::try_parse_from(words::split(text)?).map_err(|error| {
            let text = error.to_string();
            format!("+JobcellOptions: {}", text.lines().next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        options.job.apply(&mut spec);
    }
    let mib = number(slot, "Memory").or(number(job, "MemoryProvisioned")).ok_or("the slot's ad has no Memory")?;
    let most = Size::from_bytes(mib.saturating_mul(1 << 20));
    spec.memory = Some(spec.memory.filter(|own| own.bytes() < most.bytes()).unwrap_or(most));
    Ok(spec)
}

fn supervise(spec: &JobSpec) -> Result<Report, String> {
    let guard = Guard::post().map_err(|error| {
        format!("cannot make a cgroup below the slot's: {error}; HTCondor must make one, and give it to the job's user")
    })?;
    let mut report = jobcell::wrap(spec, None, || ()).map_err(|why| why.to_string())?.report;
    drop(guard);
    // On cgroup v1 an ordinary user is not told whose limit it was, and the figures say more than that.
    if let Some((peak, limit)) = report.usage.memory_peak_bytes.map(Size::from_bytes).zip(spec.memory)
        && report.outcome == Outcome::OutOfMemory
        && matches!(report.oom.limit, Some(OomLimit::Job | OomLimit::Unknown))
    {
        report.reword(format_args!(
            "out of memory: the kernel killed a process; the peak was {peak}, and the limit {limit}"
        ));
    }
    Ok(report)
}

/// Sets attributes of the job, with the starter's next update. That is allowed without `want_io_proxy`.
fn chirp(attributes: &Ad) -> io::Result<()> {
    let config = fs::read_to_string(env::var_os("_CONDOR_CHIRP_CONFIG").unwrap_or(".chirp.config".into()))?;
    let [host, port, cookie] = config.split_ascii_whitespace().collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("its configuration is not HOST PORT COOKIE"));
    };
    let address = SocketAddr::new(host.parse().map_err(io::Error::other)?, port.parse().map_err(io::Error::other)?);
    let starter = TcpStream::connect_timeout(&address, PATIENCE)?;
    starter.set_read_timeout(Some(PATIENCE))?;
    let escaped = |expr: &Expr| expr.show(Dialect::New).to_string().replace('\\', "\\\\").replace(' ', "\\ ");
    let calls = attributes.iter().map(|(name, expr)| format!("set_job_attr_delayed {name} {}\n", escaped(expr)));
    let mut answers = BufReader::new(&starter).lines();
    for call in [format!("cookie {cookie}\n")].into_iter().chain(calls) {
        (&starter).write_all(call.as_bytes())?;
        if answers.next().transpose()?.is_none_or(|answer| answer.trim() != "0") {
            return Err(io::Error::other("it refuses: set ENABLE_CHIRP_DELAYED = true"));
        }
    }
    Ok(())
}

fn attributes(report: &Report, job: &Ad, is_held: bool) -> Ad {
    let (mut ad, Report { message, usage, .. }) = (Ad::default(), report);
    ad.set("ChirpJobcellOutcome", serde_json::json!(report.outcome).as_str().unwrap_or_default());
    ad.set("ChirpJobcellMessage", &message[..message.floor_char_boundary(LONGEST_MESSAGE)]);
    let mib = usage.memory_peak_bytes.map(|bytes| Value::Int(bytes.div_ceil(1 << 20) as i64));
    ad.set("ChirpJobcellMemoryPeak", mib.unwrap_or(Value::Undefined));
    // It names the run, so that a job which is released is not held for the one before.
    let run = number(job, "NumShadowStarts").filter(|_| is_held);
    ad.set("ChirpJobcellHold", run.map_or(-1, |run| run as i64));
    ad
}

/// Gives the exit status.
pub fn run() -> u8 {
    let (job, slot) = match ad("_CONDOR_JOB_AD").and_then(|job| Ok((job, ad("_CONDOR_MACHINE_AD")?))) {
        Ok(ads) => ads,
        Err(why) => {
            say(why);
            return OWN_FAILURE;
        }
    };
    let wrapped = spec(&job, &slot).and_then(|spec| supervise(&spec));
    let report = wrapped.unwrap_or_else(|why| Report::unmeasured(Outcome::FailedToStart, OWN_FAILURE, why));
    let is_held = !matches!(report.outcome, Outcome::Exited | Outcome::Signaled | Outcome::Canceled);
    if is_held {
        say(Text::new(&report.message));
    }
    if let Err(error) = chirp(&attributes(&report, &job, is_held)) {
        say(format_args!("cannot tell HTCondor's starter how the job has ended: {error}"));
    }
    if is_held {
        return report.exit_status;
    }
    report.signal.into_iter().for_each(|signal| crate::condor_start::die_of(signal.number()));
    report.exit_code.unwrap_or(report.exit_status)
}
