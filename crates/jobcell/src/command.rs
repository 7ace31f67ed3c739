use std::{
    ffi::OsStr,
    io::Read,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    time::Duration,
};

use jobcell_core::{
    Bandwidth, CpuSet, Cpus, Device, Health, JobSpec, Network, OnOom, Port, Report, Restart, Rlimit, Rootfs, Size,
    Text, Volume,
    surroundings::{self, Fetch, ImageSource},
};
use jobcell_sys::signals::Set;

use crate::{
    Control, Error, Job, Stdio,
    job::{Fittings, Keeper},
    plan::{Order, Owner},
    protocol,
};

/// Builds and starts a job, as [`std::process::Command`] does a process.
///
/// It can be used from any thread, installs no signal handler, and its processes are hidden from the `wait` calls of
/// the rest of the program. See [`JobSpec`] for what each limit means. A field of it that has no method here is set in a
/// spec, from which `Command::from` makes the command.
///
/// ```
/// let output = jobcell::Command::new("sh").args(["-c", "echo $WORD"]).env("WORD", "hello").output()?;
/// assert!(output.report.success());
/// assert_eq!(output.stdout, b"hello\n");
/// # Ok::<(), jobcell::Error>(())
/// ```
#[derive(Debug)]
pub struct Command {
    spec: JobSpec,
    stdio: [Option<Stdio>; 3],
    /// Why a value that was given cannot be used.
    mistake: Option<String>,
}

/// A job's report, with all that it printed.
#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    /// How it ended.
    pub report: Report,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl From<JobSpec> for Command {
    fn from(spec: JobSpec) -> Self {
        Self { spec, stdio: [None, None, None], mistake: None }
    }
}

/// Each of these sets the field of the spec that has its name.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($type:ty);)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, $name: $type) -> &mut Self {
            self.spec.$name = Some($name.into());
            self
        }
    )*};
}

/// Each of these adds to the list of the spec that has its name.
macro_rules! adders {
    ($($(#[$doc:meta])* $name:ident($value:ident: $type:ty);)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, $value: $type) -> &mut Self {
            self.spec.$name.push($value);
            self
        }
    )*};
}

impl Command {
    /// A job that runs `program`, with no limits of its own.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        JobSpec::new([program]).into()
    }

    /// The spec as it has been built so far.
    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.spec.command.extend(args.into_iter().map(Text::new));
        self
    }

    /// Sets a variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.envs([(name, value)])
    }

    /// Sets variables.
    pub fn envs(&mut self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> &mut Self {
        self.spec.env.extend(variables.into_iter().map(|(name, value)| (Text::new(name), Text::new(value))));
        self
    }

    /// Leaves a variable out.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.spec.env.remove(&Text::new(&name));
        self.spec.unset_env.push(Text::new(name));
        self
    }

    /// Leaves out all variables but those that are set after this.
    pub fn env_clear(&mut self) -> &mut Self {
        self.spec.env.clear();
        self.spec.clear_env = true;
        self
    }

    /// The directory to start in.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.spec.workdir = Some(Text::new(directory.as_ref()));
        self
    }

    /// The job's standard input.
    pub fn stdin(&mut self, stdio: impl Into<Stdio>) -> &mut Self {
        self.stdio[0] = Some(stdio.into());
        self
    }

    /// The job's standard output.
    pub fn stdout(&mut self, stdio: impl Into<Stdio>) -> &mut Self {
        self.stdio[1] = Some(stdio.into());
        self
    }

    /// The job's standard error.
    pub fn stderr(&mut self, stdio: impl Into<Stdio>) -> &mut Self {
        self.stdio[2] = Some(stdio.into());
        self
    }

    setters! {
        /// Limits the memory of all processes together, swap included.
        memory(Size);
        /// Grants swap on top of the memory.
        swap(Size);
        /// The job's share of contended CPUs, from 1 to 10000; 100 is usual.
        cpu_weight(u32);
        /// The CPUs that the job may run on.
        cpuset(CpuSet);
        /// Limits the processes and threads at one time.
        pids(u32);
        /// Limits the wall time.
        timeout(Duration);
        /// Limits the CPU time of all processes together.
        cpu_time(Duration);
        /// The time between SIGTERM and SIGKILL when the job is stopped.
        grace(Duration);
        /// The directory that is the root of the job's files.
        rootfs(Rootfs);
        /// The network that the job is in.
        network(Network);
        /// Gives the job GPUs of its own, and denies it the others.
        gpus(u32);
        /// Runs the job as `USER[:GROUP]`, by name or number.
        user(impl Into<String>);
        /// Limits the space of the scratch and of the changes to an image.
        disk(Size);
        /// Runs the job in a container image.
        image(ImageSource);
        /// Stops the job when it fails this check.
        health(Health);
        /// The pause before the first restart.
        restart_delay(Duration);
    }

    adders! {
        /// Adds an input to the scratch.
        fetch(input: Fetch);
        /// Limits the rate of reading from a disk.
        read_bps(rate: Bandwidth);
        /// Limits the rate of writing to a disk.
        write_bps(rate: Bandwidth);
        /// Adds a limit on each process.
        rlimit(limit: Rlimit);
        /// Makes files appear in the job.
        volume(volume: Volume);
        /// Gives the job a port of the host.
        port(port: Port);
        /// Allows a device, and denies those that are not named.
        device(device: Device);
    }

    /// When the job is started again.
    pub fn restart(&mut self, policy: Restart) -> &mut Self {
        self.spec.restart = policy;
        self
    }

    /// Starts the job in a fresh private directory, which is removed afterwards.
    pub fn scratch(&mut self) -> &mut Self {
        self.spec.scratch = true;
        self
    }

    /// Adds an output to bring back from the scratch.
    pub fn bring_back(&mut self, output: surroundings::Output) -> &mut Self {
        self.spec.output.push(output);
        self
    }

    /// Limits the CPU time per second, in CPUs.
    pub fn cpus(&mut self, cpus: f64) -> &mut Self {
        match Cpus::try_from(cpus) {
            Ok(cpus) => self.spec.cpus = Some(cpus),
            Err(error) => self.mistake = Some(error.to_string()),
        }
        self
    }

    /// Treats the job as hostile: see [`JobSpec::sandbox`].
    pub fn sandbox(&mut self) -> &mut Self {
        self.spec.sandbox = true;
        self
    }

    /// What follows when the kernel kills one process for lack of memory.
    pub fn on_oom(&mut self, policy: OnOom) -> &mut Self {
        self.spec.on_oom = policy;
        self
    }

    /// Starts the job. Streams are inherited unless they have been set.
    pub fn spawn(&mut self) -> Result<Job, Error> {
        let (ours, theirs) = protocol::pair().map_err(Error::io("connect to the job's keeper"))?;
        let (keeper, [stdin, stdout, stderr]) = self.start(INHERITED.map(|it| it()), Some(theirs.as_fd()))?;
        let (stdin, stdout, stderr) = (stdin.map(Into::into), stdout.map(Into::into), stderr.map(Into::into));
        Ok(Job { stdin, stdout, stderr, keeper, control: Control::new(ours) })
    }

    /// Runs the job to its end. Streams are inherited unless they have been set.
    pub fn run(&mut self) -> Result<Report, Error> {
        let (mut keeper, _) = self.start(INHERITED.map(|it| it()), None)?;
        Ok(keeper.wait())
    }

    /// Runs the job to its end, and collects what it prints. It has no input unless that has been set.
    pub fn output(&mut self) -> Result<Output, Error> {
        let (mut keeper, [_, stdout, stderr]) = self.start([Stdio::null(), Stdio::piped(), Stdio::piped()], None)?;
        let [stdout, stderr] =
            collect([stdout, stderr], keeper.socket.as_fd()).map_err(Error::io("read the job's output"))?;
        Ok(Output { report: keeper.wait(), stdout, stderr })
    }

    /// Returns the keeper, and our ends of the pipes.
    fn start(
        &self,
        defaults: [Stdio; 3],
        control: Option<BorrowedFd>,
    ) -> Result<(Keeper, [Option<OwnedFd>; 3]), Error> {
        self.mistake.clone().map_or(Ok(()), |mistake| Err(Error::Invalid(mistake)))?;
        let order = Order::new(&self.spec, Owner::Program { controls: control.is_some() }, Set::default())?;
        let mut ends = [(None, None), (None, None), (None, None)];
        for (index, (end, (given, default))) in ends.iter_mut().zip(self.stdio.iter().zip(&defaults)).enumerate() {
            *end = given.as_ref().unwrap_or(default).open(index == 0).map_err(Error::io("set up the job's streams"))?;
        }
        let stdio = ends.each_ref().map(|(theirs, _)| theirs.as_ref().map(AsFd::as_fd));
        let keeper = Keeper::launch(order, &Fittings { stdio, control, ..Fittings::default() })?;
        Ok((keeper, ends.map(|(_, ours)| ours)))
    }
}

const INHERITED: [fn() -> Stdio; 3] = [Stdio::inherit; 3];

/// Reads both pipes until `ended` is readable, and then what is left in them. Their own end is not waited for, since
/// a process that the kernel will not release would hold it up.
fn collect(pipes: [Option<OwnedFd>; 2], ended: BorrowedFd) -> std::io::Result<[Vec<u8>; 2]> {
    use rustix::event::{PollFd, PollFlags, poll};
    let mut streams = pipes.map(|pipe| (pipe.map(std::fs::File::from), Vec::new()));
    streams.iter().flat_map(|(pipe, _)| pipe).try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
    loop {
        let open = streams.iter().flat_map(|(pipe, _)| pipe).map(AsFd::as_fd);
        let mut fds: Vec<_> =
            [ended].into_iter().chain(open).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        let is_over = !fds[0].revents().is_empty();
        for (pipe, bytes) in &mut streams {
            // No more than a pipe can hold, so that the other has its turn.
            match pipe.as_ref().map(|pipe| pipe.take(if is_over { u64::MAX } else { 1 << 20 }).read_to_end(bytes)) {
                Some(Ok(0)) => *pipe = None,
                Some(Err(error)) if error.kind() != std::io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        if is_over {
            return Ok(streams.map(|(_, bytes)| bytes));
        }
    }
}
