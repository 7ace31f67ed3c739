//! The agent, with its store on a disk.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use jobcell_tests::{Process, Signal, job_cgroups, wait_until, write};
use tempfile::TempDir;

use crate::{
    contenders::{Bundle, TRUE, floor, launch, product},
    measure::{Target, judge, medians, show, time},
    watch::time_on_cpu,
};

pub const LIMITS: &str = "--memory 128M --cpus 1 --pids 256";

/// An agent in a home of its own.
pub struct Agent {
    home: TempDir,
    options: &'static str,
    process: Option<Child>,
}

impl Agent {
    pub fn new(options: &'static str) -> Self {
        let mut agent = Self { home: tempfile::tempdir_in("/var/tmp").expect("a home"), options, process: None };
        agent.start();
        agent
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// `jobcell` with these words, and its output thrown away.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(product("jobcell"));
        command.args(words.split_whitespace()).env("JOBCELL_HOME", self.home.path()).stdout(Stdio::null());
        command
    }

    pub fn curl(&self) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["-sSf", "--unix-socket"]).arg(self.path("agent.sock"));
        curl
    }

    /// Returns once every job has ended.
    pub fn kill_all(&self) {
        self.run("kill --all");
        self.command("wait --all").stderr(Stdio::null()).status().expect("jobcell");
    }

    pub fn run(&self, words: &str) -> Duration {
        launch(&mut self.command(words))
    }

    /// Returns once it has answered a request.
    pub fn start(&mut self) {
        let mut process =
            self.command(&format!("agent {}", self.options)).stderr(Stdio::piped()).spawn().expect("jobcell");
        let mut log = BufReader::new(process.stderr.take().expect("a pipe")).lines().map_while(Result::ok);
        assert!(log.any(|line| line.contains("serving")), "the agent did not start");
        self.process = Some(process);
        self.run("status");
    }

    fn process(&self) -> Process {
        Process::new(self.process.as_ref().expect("it runs").id())
    }

    pub fn end(&mut self, signal: Signal) {
        self.process().signal(signal);
        self.process.take().expect("it runs").wait().expect("the agent's status");
    }

    /// Starts this many jobs that sleep, and gives the time until the last of them runs.
    pub fn fill(&self, count: usize) -> Duration {
        let taken = time(|| {
            let requests = "--request-memory 1M --request-cpus 0.1";
            self.run(&format!("submit --id sleepers --array 1-{count} {LIMITS} {requests} sleep 600"));
            let mut inside = self.command(&format!("exec sleepers:{count} {TRUE}"));
            while !inside.stderr(Stdio::null()).status().expect("jobcell").success() {
                thread::sleep(Duration::from_millis(20));
            }
        });
        wait_until("all jobs", || Process::named("sleep").len() == count);
        taken
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill_all();
        self.end(Signal::TERM);
        let pool = format!(
            "{:x}",
            std::os::unix::fs::MetadataExt::ino(&self.path("state/keepers").metadata().expect("a pool"))
        );
        wait_until("its cgroups to go", || !job_cgroups().iter().any(|dir| dir.to_string_lossy().ends_with(&pool)));
    }
}

pub fn many_short_jobs() {
    const JOBS: usize = 5000;
    println!("{JOBS} jobs, two at a time");
    let agent = Agent::new("--cpus 2");
    let list = agent.path("list");
    let mut jobcell = agent.command(&format!("submit --wait {LIMITS} --each {} {TRUE}", list.display()));
    let mut parallel = Command::new("parallel");
    parallel.args(["--will-cite", "-j2", "--joblog"]).arg(agent.path("joblog")).arg("-a").arg(&list).arg(TRUE);
    let (mut xargs, floor) = (Command::new("xargs"), floor());
    xargs.args(["-P2", "-n1", "-a"]).arg(&list).arg(floor.get_program()).args(floor.get_args());
    let [mut jobcell, mut parallel, mut xargs] = [&mut jobcell, &mut parallel, &mut xargs].map(|command| {
        // The run that only fills the caches is a short one.
        let (list, mut jobs) = (&list, JOBS / 50);
        move || {
            write(list, "x\n".repeat(std::mem::replace(&mut jobs, JOBS)));
            launch(command)
        }
    });
    let [jobcell, parallel, floor] = medians(
        3,
        1,
        [
            ("jobcell submit --wait", &mut jobcell),
            ("parallel --joblog, unconfined", &mut parallel),
            ("floor under xargs", &mut xargs),
        ],
    );
    judge("times the rate of GNU parallel", parallel / jobcell, Target::AtLeast(2.0));
    judge("of the floor's rate", floor / jobcell, Target::AtLeast(0.6));
}

pub fn one_job() {
    println!("one job to its result, after 0.1 s of rest");
    let (agent, bundle) = (Agent::new(""), Bundle::new());
    let [mut jobcell, mut crun] =
        [agent.command(&format!("submit --wait {LIMITS} {TRUE}")), bundle.crun()].map(|mut command| {
            move || {
                thread::sleep(Duration::from_millis(100));
                launch(&mut command)
            }
        });
    let [jobcell, crun] = medians(45, 1, [("jobcell submit --wait", &mut jobcell), ("crun run", &mut crun)]);
    judge("times crun's time", jobcell / crun, Target::AtMost(1.0));
}

/// In KiB.
pub fn pss(process: &Process) -> f64 {
    let rollup = process.file("smaps_rollup");
    let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).expect("a PSS");
    line.trim_end_matches("kB").trim().parse().expect("a number")
}

pub fn memory_for_each_job() {
    const JOBS: usize = 500;
    println!("{JOBS} running jobs");
    let agent = Agent::new("--cpus 500");
    agent.fill(JOBS);
    // By then each keeper has taken its first samples.
    thread::sleep(Duration::from_secs(3));
    let ours: Vec<_> = agent.process().family().into_iter().filter(|it| it.name().starts_with("jobcell")).collect();
    assert_eq!(ours.len(), JOBS + 2, "the keepers, their starter and the agent");
    judge("KiB of PSS each, with the agent's", ours.iter().map(pss).sum::<f64>() / JOBS as f64, Target::AtMost(190.0));
}

pub fn watching_many_jobs() {
    const JOBS: usize = 1000;
    // Each keeper has begun to doze by then, and takes one sample in any stretch as long as a doze.
    const SETTLING: Duration = Duration::from_secs(10);
    const WATCH: Duration = jobcell::recording::pace::DOZE;
    println!("{WATCH:?} of {JOBS} running jobs whose memory is steady");
    let agent = Agent::new("--cpus 1000");
    agent.fill(JOBS);
    thread::sleep(SETTLING);
    let ours = agent.process().family().into_iter().filter(|it| it.name().starts_with("jobcell"));
    let (keepers, others): (Vec<_>, Vec<_>) = ours.partition(|it| it.name() == "jobcell-keeper");
    assert_eq!((keepers.len(), others.len()), (JOBS, 2), "the keepers; their starter and the agent");
    let used = || [&keepers, &others].map(|all| all.iter().copied().map(time_on_cpu).sum::<Duration>());
    let before = used();
    thread::sleep(WATCH);
    let after = used();
    let [keepers, others] = [0, 1].map(|which| 100.0 * (after[which] - before[which]).div_duration_f64(WATCH));
    println!("  {:<44}{keepers:>9.2} %\n  {:<44}{others:>9.2} %", "the keepers", "the starter and the agent");
    judge("percent of a core", keepers + others, Target::AtMost(2.0));
}

pub fn restart() {
    const JOBS: usize = 2000;
    println!("from SIGKILL to the first answer, with {JOBS} running jobs");
    let mut agent = Agent::new("--cpus 2000");
    let launching = agent.fill(JOBS).as_secs_f64();
    println!("  {:<44}{:>9.2} ms", "launching them", launching * 1e3);
    let mut again = || {
        thread::sleep(Duration::from_millis(200));
        time(|| {
            agent.end(Signal::KILL);
            agent.start();
        })
    };
    let [restart] = medians(9, 1, [("restart", &mut again)]);
    judge("of the time to launch them", restart / launching, Target::AtMost(0.1));
}

/// An agent that has this many ended jobs, each a submission of its own, and a held array of as many.
pub fn agent_with(jobs: usize) -> Agent {
    let mut agent = Agent::new("");
    agent.run(&format!("submit --wait {LIMITS} {TRUE}"));
    agent.end(Signal::TERM);
    // Running them would take a quarter of an hour, so the rows of the first are copied.
    let copy = |table, columns, row| {
        format!(
            "INSERT INTO {table} SELECT {columns} FROM generate_series(2, {jobs}), (SELECT * FROM {table} WHERE {row});"
        )
    };
    let copies = [
        copy(
            "batches",
            "value, uid, name, hex(randomblob(16)), is_array, jobs, submitted, identity_json, submission_json",
            "number = 1",
        ),
        copy(
            "jobs",
            "value, first, last, uid, state, priority, attempt, millis, bytes, resize_json, signal, started, ended, report_json, failed, gpus",
            "batch = 1",
        ),
        copy("events", "NULL, time, value, first, last, uid, name, is_array, kind, state, report_json", "seq = 3"),
    ];
    let script = format!("PRAGMA journal_mode = OFF; PRAGMA cache_size = -200000; {}", copies.concat());
    launch(Command::new("sqlite3").arg(agent.path("state/store.db")).arg(script).stdout(Stdio::null()));
    agent.start();
    agent.run(&format!("submit --hold --array 1-{jobs} {TRUE}"));
    agent
}

pub fn a_million_jobs() {
    const SIZES: [usize; 2] = [10, 1_000_000];
    println!("with an array of 1,000,000 and as many ended jobs, and with 10 of each");
    let agents = SIZES.map(agent_with);
    let compare = |what: &str, words: &dyn Fn(usize) -> String| {
        let [mut few, mut many] = [0, 1].map(|which| {
            let mut command = agents[which].command(&words(SIZES[which]));
            move || launch(&mut command)
        });
        let [few, many] =
            medians(10, 5, [(&format!("{what}, 10"), &mut few), (&format!("{what}, 1,000,000"), &mut many)]);
        judge("times as long", many / few, Target::AtMost(2.0));
    };
    compare("ps", &|_| "ps".into());
    compare("submit --wait of one job", &|_| format!("submit --wait {LIMITS} {TRUE}"));
    compare("submit --hold of an array", &|size| format!("submit --hold --array 1-{size} {TRUE}"));
}

pub fn output() {
    println!("a job that does nothing but print");
    let agent = Agent::new("");
    let file = agent.path("redirected");
    for (what, printer) in
        [("1 GiB of zeros", "dd if=/dev/zero bs=128K count=8192 status=none"), ("seq 30000000", "seq 30000000")]
    {
        let mut logged = || {
            let taken = agent.run(&format!("submit --wait {printer}"));
            agent.run("rm --all");
            taken
        };
        let [mut redirected, mut piped] = ["", "| cat"].map(|pipe| {
            let (mut shell, file) = (Command::new("sh"), &file);
            shell.args(["-c", &format!("{printer} {pipe} >$0")]).arg(file);
            move || {
                let taken = launch(&mut shell);
                fs::remove_file(file).expect("the file");
                taken
            }
        });
        let names = ["into the job's log", "redirected to a file", "through cat"].map(|way| format!("{what}, {way}"));
        let [logged, redirected, piped] =
            medians(7, 1, [(&names[0], &mut logged), (&names[1], &mut redirected), (&names[2], &mut piped)]);
        show("times the speed through cat", piped / logged);
        judge("of the speed of a redirect", redirected / logged, Target::AtLeast(0.9));
    }
}
