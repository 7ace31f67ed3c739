//! Standing in for a job, as `timeout` and `jobcell run` do.

mod destination;
mod terminal;

use std::{os::fd::AsFd, path::Path};

use jobcell_core::{JobSpec, Outcome, Report, Signal};
use jobcell_sys::signals::{self, Arrival, Inbox, Set};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{Mode, OFlags},
    io::FdFlags,
    net::RecvFlags,
    stdio,
};

use self::{destination::Destination, terminal::Terminal};
use crate::{
    Error,
    job::{Fittings, Keeper},
    keeper::STOP_SIGNALS,
    plan::{Order, Owner},
    protocol::{Reply, Request},
};

/// The signals that are passed on to the main process.
const FORWARDED: [Signal; 4] = [Signal::USR1, Signal::USR2, Signal::ALRM, Signal::WINCH];

/// How a wrapped job has ended.
#[derive(Debug)]
pub struct Wrapped {
    /// Its report.
    pub report: Report,
    /// Why the report is not in the file that was named for it.
    pub unsaved: Option<Error>,
    interrupted: bool,
}

impl Wrapped {
    /// Ends this process by SIGINT if Ctrl-C has ended the job, since only that makes a shell give up its script.
    pub fn pass_on_interrupt(&self) {
        let Report { outcome, exit_status, .. } = self.report;
        if self.interrupted
            && exit_status == Signal::INT.exit_status()
            && matches!(outcome, Outcome::Signaled | Outcome::Canceled)
        {
            raise(Signal::INT);
        }
    }
}

/// Runs a job in this process's place, and writes its report to the file `report`, even if this process is killed.
///
/// The job gets the descriptors, signal settings and terminal of this process. SIGTERM, SIGHUP, SIGINT and SIGQUIT
/// from another process cancel it; SIGUSR1, SIGUSR2, SIGALRM and SIGWINCH go on to its main process. For that they are
/// blocked, and stay so: this is for a program with one thread, which prints
/// nothing more to standard output and exits afterwards. `launched` is called unless the job is refused.
pub fn wrap(spec: &JobSpec, report: Option<&Path>, launched: impl FnOnce()) -> Result<Wrapped, Error> {
    let mut destination = report.map(Destination::open).transpose()?;
    stand_in(spec, destination.as_mut(), launched)
        .inspect_err(|error| destination.iter().for_each(|it| it.retract(error)))
}

fn stand_in(spec: &JobSpec, destination: Option<&mut Destination>, launched: impl FnOnce()) -> Result<Wrapped, Error> {
    let mut order = Order::new(spec, Owner::Wrapper { foreground: false }, Set::default())?;
    let mut terminal = Terminal::find();
    let foreground = order.namespaces
        && !spec.is_supervised()
        && terminal.as_ref().is_some_and(|terminal| terminal.can_be_lent(&spec.command));
    let job_control = foreground.then_some([Signal::TSTP, Signal::CONT]).into_iter().flatten();
    let handled: Set = STOP_SIGNALS.into_iter().chain(FORWARDED).chain(job_control).map(Signal::number).collect();
    (order.owner, order.signal_mask) = (Owner::Wrapper { foreground }, handled.block());
    let inbox = Inbox::new(handled.without(order.signal_mask)).map_err(Error::io("watch for signals"))?;

    let record = destination.as_deref().and_then(Destination::record);
    let mut keeper = Keeper::launch(order, &Fittings { record, ..Fittings::default() })?;
    if let Some(terminal) = terminal.as_mut().filter(|_| foreground && keeper.has_namespaces) {
        terminal.lent_to(keeper.pid());
    }
    let_go_of_streams(terminal.is_some());
    // A message that nobody reads must not replace the job's exit status.
    signals::set_ignored(Signal::PIPE.number(), true);
    launched();
    let mut interrupted = terminal.as_ref().is_some_and(Terminal::is_lent);
    // A key that was pressed during the launch may have come before there was a job to get it.
    while let Some(arrival) = inbox.take() {
        let is_key = arrival.from_kernel && [Signal::INT, Signal::QUIT].map(Signal::number).contains(&arrival.signal);
        match Signal::new(arrival.signal).filter(|_| is_key && !spec.sandbox) {
            Some(signal) => _ = Request::EarlyKey(signal).send(&keeper.socket, &[]),
            None => deliver(arrival, &keeper, terminal.as_ref().filter(|terminal| terminal.is_lent()), spec.sandbox),
        }
        interrupted |= is_key;
    }
    while keeper.report.is_none() {
        let mut ready = [keeper.socket.as_fd(), inbox.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = poll(&mut ready, None);
        if let Some(arrival) = (!ready[1].revents().is_empty()).then(|| inbox.take()).flatten() {
            interrupted |= arrival.signal == Signal::INT.number() && arrival.from_kernel;
            // Members and attempts are in sessions of their own, which the terminal's keys do not reach.
            let arrival = Arrival { from_kernel: arrival.from_kernel && !spec.is_supervised(), ..arrival };
            deliver(arrival, &keeper, terminal.as_ref().filter(|terminal| terminal.is_lent()), spec.sandbox);
        }
        match (keeper.listen(RecvFlags::DONTWAIT), &mut terminal) {
            (Some(Reply::Stopped(signal)), Some(terminal)) => terminal.stop_too(signal),
            (Some(Reply::Lent(group)), Some(terminal)) => {
                terminal.lent_to(rustix::process::Pid::from_raw(group));
                interrupted = true;
            }
            _ => {}
        }
    }
    // A Ctrl-C reaches the job and us at once, and the job may have been quicker.
    interrupted |= keeper.report.as_ref().is_some_and(|report| report.signal == Some(Signal::INT))
        && std::iter::from_fn(|| inbox.take()).any(|it| it.signal == Signal::INT.number() && it.from_kernel);
    drop(terminal);
    let report = keeper.wait();
    let unsaved = destination.and_then(|it| it.complete(&report, keeper.unsaved).err());
    Ok(Wrapped { report, unsaved, interrupted })
}

/// Leaves the job as the only holder of our input and output, so that the next program in a pipeline sees it close them.
pub(crate) fn let_go_of_streams(needs_input: bool) {
    let Ok(null) = rustix::fs::open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()) else { return };
    // A stream that was closed may have passed its number to a descriptor of ours.
    let is_inherited = |fd| rustix::io::fcntl_getfd(fd) == Ok(FdFlags::empty());
    if !needs_input && is_inherited(stdio::stdin()) {
        let _ = stdio::dup2_stdin(&null);
    }
    if is_inherited(stdio::stdout()) {
        let _ = stdio::dup2_stdout(&null);
    }
}

/// `lent` is the terminal if the job has a process group of its own, and so has missed what was sent to ours.
/// Without it, a `sandbox` is in a session of its own, and has missed that too.
fn deliver(arrival: Arrival, keeper: &Keeper, lent: Option<&Terminal>, sandbox: bool) {
    let Some(signal) = Signal::new(arrival.signal).filter(|_| !signals::is_ignored(arrival.signal)) else { return };
    let from_terminal = arrival.from_kernel && matches!(signal, Signal::INT | Signal::QUIT | Signal::WINCH);
    let request = match (signal, lent) {
        (Signal::CONT, Some(terminal)) => return terminal.resume(),
        (Signal::TSTP, None) => return raise(signal),
        (Signal::TSTP, Some(terminal)) => return terminal.signal_job(signal),
        (Signal::CONT, None) => return,
        (Signal::INT | Signal::QUIT, None) if sandbox => Request::Cancel(signal),
        (_, None) if from_terminal && !sandbox => return,
        _ if from_terminal || FORWARDED.contains(&signal) => Request::Signal(signal),
        _ => Request::Cancel(signal),
    };
    let _ = request.send(&keeper.socket, &[]);
}

/// Lets a signal have its default effect on this process.
fn raise(signal: Signal) {
    let mask = Set::default().block();
    let _ = signals::kill(rustix::process::getpid().as_raw_pid(), signal.number());
    mask.without([signal.number()].into_iter().collect()).mask();
    mask.mask();
}
