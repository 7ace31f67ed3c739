//! The starter: the process that forks a pool's keepers. It is small, so they are, and it is outside its owner's cgroup
//! and session, so they are too. When its owner has gone, it waits for its keepers and removes the pool's cgroups.

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use jobcell_core::{Outcome, Report, Signal, verdict::OWN_FAILURE};
use jobcell_sys::{
    Keep, Reaped,
    signals::{self, Inbox, Set},
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::FlockOperation,
    io::Errno,
    process::{self, Resource},
    stdio,
};

use super::{
    Capacity, Launch, Logs, Piping, Variables,
    files::Files,
    home::Home,
    message::{self, Hello, Message, Ready, Received},
    sentry::Sentry,
};
use crate::{
    Error, Gpus,
    cgroup::{Grounds, Host, Roles},
    keeper::{self, Handles},
    plan::{Order, Owner},
    protocol::Reply,
    steward::{Commission, Lodging, Summons},
};

const START_KEEPER: &str = "start the job's keeper";
const START_STEWARD: &str = "start the job's steward";

/// Whether the host lacks what any job needs. What only this job needs may never come, and must not hold up the others.
fn is_shortage(error: &Error) -> bool {
    let Error::Io { doing, source } = error else { return false };
    let passing = [Errno::AGAIN, Errno::NOMEM, Errno::MFILE, Errno::NFILE, Errno::NOSPC, Errno::DQUOT];
    [START_KEEPER, START_STEWARD].contains(&doing.as_str())
        && Errno::from_io_error(source).is_some_and(|errno| passing.contains(&errno))
}

struct Starter {
    files: Files,
    host: Host,
    home: Home,
    grounds: Grounds,
    has_namespaces: bool,
    /// Whether there are GPUs, which a job that has not asked for any is denied.
    guards_gpus: bool,
    children: Inbox,
}

/// Serves the [`Pool`](super::Pool) whose socket is standard input, and returns the exit status. The process must
/// have just begun: it has no other thread, and uses no descriptor but the standard three.
#[expect(unsafe_code)]
pub fn run_starter() -> u8 {
    // SAFETY: as the caller is told.
    unsafe { Keep::from_iter([stdio::stdin(), stdio::stdout(), stdio::stderr()]).close_the_rest() };
    let _ = rustix::thread::set_name(c"jobcell-starter");
    let _ = process::setsid();
    crate::steward::pin();
    // Jobs get every signal's default, and we end when our owner does, not when it is signalled.
    Set::ALL.block();
    (1..=64).for_each(|signal| _ = signals::set_ignored(signal, false));
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else { return OWN_FAILURE };
    let Ok(Received { message: hello, .. }) = message::receive(&socket) else { return OWN_FAILURE };
    let (starter, ready) = match Starter::new(&hello) {
        Ok((starter, ready)) => (Some(starter), Ok(ready)),
        Err(error) => (None, Err(error.to_string())),
    };
    if message::send(&socket, &ready, None).is_err() {
        // Or each would wait for the other.
        let _ = socket.shutdown(std::net::Shutdown::Both);
    }
    let Some(starter) = starter else { return OWN_FAILURE };
    let mut sentry = Sentry::new(&starter.files, &starter.home.site);
    starter.serve(&socket, &mut sentry);
    let _ = socket.shutdown(std::net::Shutdown::Both);
    starter.outstay(sentry);
    starter.retire();
    0
}

impl Starter {
    fn new(hello: &Hello) -> Result<(Self, Ready), Error> {
        let files = Files::open(&hello.dir)?;
        files.lock(FlockOperation::LockExclusive).map_err(Error::io("lock the keepers' directory"))?;
        let children =
            Inbox::new([Signal::CHLD.number()].into_iter().collect()).map_err(Error::io("watch the keepers"))?;
        let available = Capacity::available()?;
        let has_namespaces = process::geteuid().is_root() && crate::doctor::has_namespaces();
        let _ = process::setrlimit(
            Resource::Nofile,
            process::Rlimit { current: hello.files, ..process::getrlimit(Resource::Nofile) },
        );

        let setting_up = files.lock_cgroups().map_err(Error::io("lock the keepers' cgroups"))?;
        let home = Home::enter(&Host::read(), files.id());
        drop(setting_up);
        let grounds = Grounds::new(&home.site, &Host::default());
        grounds.sweep();
        let lacking =
            (Roles::all() - home.site.roles()).iter().map(|role| (role.bits(), home.site.explain(role))).collect();
        let ready = Ready { notices: home.limit(hello.capacity, available), lacking };
        let can_deny = process::geteuid().is_root() && home.site.roles().contains(Roles::DEVICES);
        let guards_gpus = Gpus::find()?.total() > 0 && can_deny;
        Ok((Self { files, host: Host::read(), home, grounds, has_namespaces, guards_gpus, children }, ready))
    }

    /// Until the owner has gone, and all that it has sent is dealt with.
    fn serve(&self, socket: &UnixStream, sentry: &mut Sentry) {
        loop {
            let mut ready =
                [socket.as_fd(), self.children.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = poll(&mut ready, sentry.patrol().as_ref());
            if !ready[1].revents().is_empty() {
                self.reap(sentry);
            }
            if !ready[0].revents().is_empty() {
                match message::receive(socket) {
                    Ok(Received { message: Message::Start { key, mut launch, prepared }, bytes, fd: Some(client) }) => {
                        launch.to_mut().inherited = Variables(bytes);
                        launch.to_mut().spec.prepared = prepared.into_owned();
                        // A list of devices denies all others.
                        let names_devices = launch.spec.prepared.is_vetted && !launch.spec.device.is_empty();
                        if self.guards_gpus && !names_devices {
                            let spec = &mut launch.to_mut().spec;
                            if spec.member.is_empty() {
                                spec.gpus.get_or_insert(0);
                            }
                            spec.member.iter_mut().for_each(|member| _ = member.job.gpus.get_or_insert(0));
                        }
                        self.start(&key, &launch, &client, sentry);
                    }
                    Ok(Received { message: Message::Sweep, .. }) => self.grounds.sweep(),
                    Ok(_) => {}
                    Err(_) => return,
                }
            }
        }
    }

    /// Says whether any keeper is left.
    fn reap(&self, sentry: &mut Sentry) -> bool {
        self.children.take();
        let mut was_killed = false;
        let end = loop {
            match jobcell_sys::reap(None) {
                Ok(Some((_, Reaped::Stopped(_)))) => {}
                Ok(Some((keeper, news))) => {
                    sentry.forget(keeper);
                    was_killed |= matches!(news, Reaped::Killed(_));
                }
                end => break end,
            }
        };
        if was_killed {
            self.grounds.sweep();
        }
        end != Err(Errno::CHILD)
    }

    /// Makes way for a newer starter, and waits until our keepers have gone.
    fn outstay(&self, mut sentry: Sentry) {
        let _ = self.files.lock(FlockOperation::Unlock);
        while self.reap(&mut sentry) {
            let _ = poll(&mut [PollFd::new(&self.children, PollFlags::IN)], sentry.patrol().as_ref());
        }
    }

    fn retire(self) {
        // A newer starter may have its cgroups elsewhere. Where it shares ours, they stay. There is no lock to take if
        // the directory has been removed.
        let _removing = self.files.lock_cgroups();
        self.grounds.sweep();
        self.home.leave();
    }

    fn start(&self, key: &str, launch: &Launch, client: &OwnedFd, sentry: &mut Sentry) {
        let Err(error) = self.fork_keeper(key, launch, client, sentry) else { return };
        if is_shortage(&error) {
            <Reply>::Refused(error.to_string()).send(client);
        }
        let report = Report::unmeasured(Outcome::FailedToStart, OWN_FAILURE, error.to_string());
        if let (Ok(record), Ok(json)) = (self.files.record(key), serde_json::to_vec(&report)) {
            let _ = record.publish(&json);
        }
        Reply::<_, ()>::Ended(report).send(client);
    }

    #[expect(unsafe_code)]
    fn fork_keeper(&self, key: &str, launch: &Launch, client: &OwnedFd, sentry: &mut Sentry) -> Result<(), Error> {
        let mut order = Order::new(&launch.spec, Owner::Pool { umask: launch.umask }, Set::default())?;
        order.namespaces &= self.has_namespaces || crate::confine::needs_namespaces(&launch.spec).is_some();
        (order.submitter, order.inherited) = (launch.identity.as_ref(), Some(&launch.inherited));
        let mut plan = order.plan(&self.host, &self.home.site)?;
        if launch.spec.needs_steward() {
            return self.fork_steward(key, &order, &launch.logs, client);
        }
        (plan.record, plan.logs) = (Some(self.files.record(key)?), Some(launch.logs.plan(&order)?));
        plan.sentry = sentry.pid();
        let fork = || -> io::Result<_> {
            let piping = Piping::new(&order)?;
            let parents = self.home.site.parents.iter().map(|dir| dir.as_fd().try_clone_to_owned().map(Into::into));
            let handles = Handles {
                clients: [client.try_clone()?].into_iter().collect(),
                parents: parents.collect::<io::Result<_>>()?,
                stdio: piping.stdio(),
                output: Some(piping.output()?),
                listener: Some(self.files.listen(key)?),
            };
            // SAFETY: all signals are blocked, and the keeper's module keeps the rules.
            Ok(unsafe { jobcell_sys::fork(plan.namespaces, || keeper::keep(&plan, handles))? })
        };
        fork().map(|keeper| sentry.watch(keeper, key, &plan.blueprint.name)).map_err(Error::io(START_KEEPER))
    }

    #[expect(unsafe_code)]
    fn fork_steward(&self, key: &str, order: &Order, logs: &Logs, client: &OwnedFd) -> Result<(), Error> {
        let failed = || Error::io(START_STEWARD);
        let mut commission = Commission::new(order, Some(&self.files.record(key)?), &[client.as_fd()], [None; 3]);
        let listener = self.files.listen(key).map_err(failed())?;
        let places = self.home.site.places.clone();
        commission.lodging = Some(Lodging { places, logs: logs.clone(), listener: listener.as_raw_fd() });
        let summons = Summons::new(&commission)?;
        let obey = || {
            // SAFETY: our standard input is the pool's socket, which the steward has no use for.
            let _ = unsafe { jobcell_sys::install(stdio::stdout(), 0) };
            summons.obey()
        };
        // SAFETY: all signals are blocked, and `obey` allocates nothing.
        unsafe { jobcell_sys::fork(false, obey) }.map(drop).map_err(failed())
    }
}
