//! The real lifecycle, driven by a model of a keeper and its job on a virtual clock.

use std::time::Duration;

use jobcell_core::{
    JobSpec, OnOom, Signal,
    lifecycle::{Action, Cause, Event, LINGER, Lifecycle, Policy, TEARDOWN},
};
use proptest::{collection, option, prelude::*};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Later than any test looks.
const NEVER: Duration = Duration::from_secs(1 << 30);

/// How a job and the kernel behave.
#[derive(Debug, Clone)]
struct World {
    /// When the main process would end by itself, and when the others would.
    main_ends: Duration,
    all_end: Duration,
    ignores_signals: bool,
    /// Until then SIGKILL has no effect, and until then `rmdir` fails.
    unkillable_until: Duration,
    busy_until: Duration,
    busy_cpus: u32,
    oom_at: Duration,
    /// What comes from outside, in any order.
    events: Vec<(Duration, Event)>,
}

const ENDLESS: World = World {
    main_ends: NEVER,
    all_end: NEVER,
    ignores_signals: false,
    unkillable_until: Duration::ZERO,
    busy_until: Duration::ZERO,
    busy_cpus: 0,
    oom_at: NEVER,
    events: Vec::new(),
};

struct History {
    cause: Option<Cause>,
    samples: usize,
    /// Every action but `Sample`, with its time.
    actions: Vec<(Duration, Action)>,
}

impl History {
    fn first(&self, wanted: impl Fn(Action) -> bool) -> Option<Duration> {
        self.actions.iter().find(|(_, action)| wanted(*action)).map(|(at, _)| *at)
    }
}

fn policy() -> Policy {
    Policy::new(&JobSpec::default(), 4)
}

fn live(policy: Policy, mut world: World) -> History {
    let mut lifecycle = Lifecycle::new(policy);
    let mut history = History { cause: None, samples: 0, actions: Vec::new() };
    let mut now = Duration::ZERO;
    let mut due = vec![(now, Event::Started), (world.main_ends, Event::MainEnded)];
    due.push((world.all_end.max(world.main_ends), Event::Empty));
    due.append(&mut world.events);
    for _ in 0..100_000 {
        let Some(deadline) = lifecycle.deadline() else {
            return History { cause: lifecycle.cause(), ..history };
        };
        assert!(deadline >= now, "a deadline is in the past");
        due.sort_by_key(|(at, _)| *at);
        let (at, event) =
            if due.first().is_some_and(|(at, _)| *at <= deadline) { due.remove(0) } else { (deadline, Event::Tick) };
        now = now.max(at);
        let cause = lifecycle.cause();
        let mut next = Some(event);
        while let Some(action) = next.take().and_then(|event| lifecycle.handle(event, now)) {
            match action {
                Action::Sample => next = Some(Event::Sampled { cpu: now * world.busy_cpus, oom: now >= world.oom_at }),
                Action::Stop(_) if world.ignores_signals => {}
                Action::Stop(_) | Action::Kill => {
                    let death = now.max(world.unkillable_until);
                    due.extend([(death, Event::MainEnded), (death, Event::Empty)]);
                }
                Action::Release => next = (now >= world.busy_until).then_some(Event::Released),
                Action::Publish { .. } => {}
            }
            match action {
                Action::Sample => history.samples += 1,
                _ => history.actions.push((now, action)),
            }
        }
        assert!(cause.is_none() || lifecycle.cause() == cause, "the first cause stands");
    }
    panic!("the lifecycle spins at {now:?}");
}

const DONE: Action = Action::Publish { stuck: false };
const TERM: Action = Action::Stop(Signal::TERM);

#[test]
fn a_job_that_ends_by_itself_is_only_released() {
    let history = live(policy(), World { main_ends: ms(5), all_end: ms(5), ..ENDLESS });
    assert_eq!((history.cause, history.samples), (None, 0));
    assert_eq!(history.actions, [(ms(5), Action::Release), (ms(5), DONE)]);
}

#[test]
fn a_timeout_is_sigterm_then_the_grace_then_sigkill() {
    let history = live(Policy { timeout: Some(ms(2500)), ..policy() }, World { ignores_signals: true, ..ENDLESS });
    assert_eq!(history.cause, Some(Cause::Timeout));
    assert_eq!(history.actions[..2], [(ms(2500), TERM), (ms(12_500), Action::Kill)]);
}

#[test]
fn stragglers_get_a_second_and_cause_no_timeout() {
    let history = live(Policy { timeout: Some(ms(600)), ..policy() }, World { main_ends: ms(500), ..ENDLESS });
    assert_eq!((history.cause, history.actions[0]), (None, (ms(500) + LINGER, TERM)));
}

#[test]
fn stragglers_cannot_outrun_the_cpu_time() {
    let world = World { main_ends: ms(5), ignores_signals: true, busy_cpus: 1, ..ENDLESS };
    let history = live(Policy { cpu_time: Some(ms(2000)), ..policy() }, world);
    assert_eq!(history.cause, Some(Cause::CpuTime));
    assert!(history.first(|action| action == Action::Kill) <= Some(ms(2010)));
}

#[test]
fn a_cancel_with_sigkill_cuts_the_grace_short() {
    let events = vec![(ms(100), Event::Cancel(Signal::INT)), (ms(200), Event::Cancel(Signal::KILL))];
    let history = live(policy(), World { ignores_signals: true, events, ..ENDLESS });
    assert_eq!(history.cause, Some(Cause::Cancel(Signal::INT)));
    assert_eq!(history.actions[..2], [(ms(100), Action::Stop(Signal::INT)), (ms(200), Action::Kill)]);
}

#[test]
fn a_cancel_before_the_start_kills() {
    let mut lifecycle = Lifecycle::new(policy());
    assert_eq!(lifecycle.handle(Event::Cancel(Signal::TERM), ms(1)), Some(Action::Sample));
    assert_eq!(lifecycle.handle(Event::Sampled { cpu: ms(0), oom: false }, ms(1)), Some(Action::Kill));
}

#[test]
fn a_cancel_does_not_hide_an_earlier_oom() {
    let events = vec![(ms(60_001), Event::Cancel(Signal::TERM))];
    assert_eq!(live(policy(), World { oom_at: ms(60_000), events, ..ENDLESS }).cause, Some(Cause::Oom));
}

#[test]
fn a_kill_that_follows_its_hint_is_seen_promptly() {
    let events = vec![(ms(60_000), Event::OomHint)];
    let history = live(policy(), World { oom_at: ms(60_004), events, ..ENDLESS });
    assert!(history.first(|action| action == Action::Kill) <= Some(ms(60_010)));
}

#[test]
fn a_long_job_is_sampled_about_once_a_second() {
    let events = vec![(ms(1000), Event::OomHint)];
    let history = live(policy(), World { main_ends: ms(3_600_000), all_end: ms(0), events, ..ENDLESS });
    assert!(history.cause.is_none() && (3000..3700).contains(&history.samples), "{}", history.samples);
}

fn running(policy: Policy) -> Lifecycle {
    let mut lifecycle = Lifecycle::new(policy);
    lifecycle.handle(Event::Started, ms(0));
    lifecycle
}

/// Takes a sample of an idle job, and gives the time until the lifecycle next has to act.
fn pause_after_a_sample(lifecycle: &mut Lifecycle, now: Duration) -> Duration {
    lifecycle.handle(Event::Sampled { cpu: ms(0), oom: false }, now);
    lifecycle.deadline().unwrap() - now
}

#[test]
fn sigkill_and_a_grace_of_nothing_skip_the_gentle_signal() {
    for (signal, grace) in [(Signal::KILL, ms(5000)), (Signal::TERM, ms(0))] {
        let history =
            live(Policy { grace, ..policy() }, World { events: vec![(ms(9), Event::Cancel(signal))], ..ENDLESS });
        assert_eq!(history.actions[0], (ms(9), Action::Kill));
    }
}

#[test]
fn a_job_is_ending_once_its_main_process_has_ended() {
    let mut lifecycle = Lifecycle::new(policy());
    for (event, is_ending) in [(Event::Tick, false), (Event::Started, false), (Event::MainEnded, true)] {
        lifecycle.handle(event, ms(1));
        assert_eq!(lifecycle.is_ending(), is_ending, "{event:?}");
    }
}

#[test]
fn samples_thin_out_as_the_job_ages() {
    let pauses = [4, 100, 1000, 60_000].map(|age| pause_after_a_sample(&mut running(policy()), ms(age)));
    assert_eq!(pauses, [10, 50, 500, 1000].map(ms));
}

#[test]
fn a_pace_of_up_to_a_second_only_hastens_a_sample() {
    let pauses = [20, 500, 1000, 5000].map(|pace| {
        let mut lifecycle = running(policy());
        lifecycle.set_pace(Some(ms(pace)));
        pause_after_a_sample(&mut lifecycle, ms(100))
    });
    assert_eq!(pauses, [20, 50, 50, 5000].map(ms));
}

#[test]
fn a_slow_pace_holds_only_while_the_job_goes_on() {
    for (event, now, pause) in [
        (Event::Tick, 400, 600),
        (Event::MainEnded, 400, 200),
        (Event::Cancel(Signal::TERM), 400, 200),
        (Event::Tick, 1000, 500),
        (Event::Tick, 1200, 600),
    ] {
        let mut lifecycle = running(Policy { timeout: Some(ms(1000)), ..policy() });
        lifecycle.set_pace(Some(ms(5000)));
        lifecycle.handle(event, ms(now));
        assert_eq!(pause_after_a_sample(&mut lifecycle, ms(now)), ms(pause), "{event:?} at {now} ms");
    }
}

#[test]
fn only_a_job_that_runs_is_hurried() {
    for (event, due) in [(Event::Tick, 2), (Event::MainEnded, 10)] {
        let mut lifecycle = running(policy());
        lifecycle.handle(event, ms(1));
        lifecycle.hurry(ms(2));
        assert_eq!(lifecycle.deadline(), Some(ms(due)), "{event:?}");
    }
}

#[test]
fn tries_at_a_busy_cgroup_thin_out() {
    let history = live(policy(), World { main_ends: ms(0), all_end: ms(0), busy_until: ms(4), ..ENDLESS });
    let tries = history.actions.iter().filter(|(_, action)| *action == Action::Release).map(|(at, _)| at.as_micros());
    assert_eq!(tries.collect::<Vec<_>>(), [0, 1000, 2000, 3000, 4500]);
}

fn policies() -> impl Strategy<Value = Policy> {
    let limit = || option::of((1..20_000u64).prop_map(ms));
    let grace = prop_oneof![Just(0), 0..15_000u64].prop_map(ms);
    let on_oom = prop_oneof![Just(OnOom::Kill), Just(OnOom::Continue)];
    (limit(), limit(), grace, on_oom).prop_map(|(timeout, cpu_time, grace, on_oom)| Policy {
        timeout,
        cpu_time,
        grace,
        on_oom,
        ..policy()
    })
}

fn worlds() -> impl Strategy<Value = World> {
    let time = || prop_oneof![Just(0), 0..50u64, 0..60_000u64].prop_map(ms);
    let signals = prop::sample::select(&[Signal::TERM, Signal::INT, Signal::KILL]);
    let event = prop_oneof![signals.prop_map(Event::Cancel), Just(Event::OomHint), Just(Event::Tick)];
    let times = (time(), time(), time(), time(), option::of(time()));
    (times, any::<bool>(), 0..=4u32, collection::vec((time(), event), 0..4)).prop_map(
        |((main_ends, all_end, unkillable_until, busy_until, oom_at), ignores_signals, busy_cpus, events)| {
            let oom_at = oom_at.unwrap_or(NEVER);
            World { main_ends, all_end, ignores_signals, unkillable_until, busy_until, busy_cpus, oom_at, events }
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_job_is_published_once_and_released_in_the_end(policy in policies(), world in worlds()) {
        let history = live(policy, world.clone());
        let published: Vec<_> = history.actions.iter().filter(|(_, it)| matches!(it, Action::Publish { .. })).collect();
        let teardown = history.first(|action| matches!(action, Action::Kill | Action::Release)).unwrap();
        let released = history.actions.iter().rfind(|(_, action)| *action == Action::Release).unwrap().0;
        prop_assert!(released >= world.busy_until);
        match published[..] {
            [&(at, DONE)] => prop_assert!(at == released && at <= teardown + TEARDOWN),
            [&(at, _)] => prop_assert!(at == teardown + TEARDOWN && at <= released),
            _ => prop_assert!(false, "published {published:?}"),
        }
    }

    #[test]
    fn a_job_only_moves_towards_its_end(policy in policies(), world in worlds()) {
        let history = live(policy, world);
        let order = [|it| matches!(it, Action::Stop(_)), |it| it == Action::Kill, |it| it == Action::Release];
        let steps: Vec<_> = history.actions.iter().filter_map(|(_, it)| order.iter().position(|is| is(*it))).collect();
        prop_assert!(steps.is_sorted() && steps[1..].iter().all(|step| *step > 0), "{:?}", history.actions);
        if let Some(stopped) = history.first(order[0]) {
            prop_assert!(history.first(|it| order[1](it) || order[2](it)) <= Some(stopped + policy.grace));
        }
    }

    #[test]
    fn a_cause_is_true_and_no_limit_is_overrun(policy in policies(), world in worlds()) {
        let history = live(policy, world.clone());
        let ended = history.actions[0].0.min(world.main_ends);
        let cancels = || world.events.iter().filter(|(_, event)| matches!(event, Event::Cancel(_)));
        match history.cause {
            Some(Cause::Timeout) => prop_assert_eq!(Some(ended), policy.timeout),
            Some(Cause::CpuTime) => {
                // Stragglers can use it up too, and are then killed.
                let killed = history.first(|it| it == Action::Kill).filter(|_| ended == world.main_ends);
                prop_assert!(policy.cpu_time.is_some_and(|limit| killed.unwrap_or(ended) * world.busy_cpus >= limit));
            }
            Some(Cause::Cancel(signal)) => prop_assert!(cancels().any(|it| *it == (ended, Event::Cancel(signal)))),
            Some(Cause::Oom) => prop_assert!(policy.on_oom == OnOom::Kill && world.oom_at < NEVER),
            None => prop_assert_eq!(ended, world.main_ends),
        }
        prop_assert!(policy.timeout.is_none_or(|limit| ended <= limit));
        prop_assert!(policy.cpu_time.is_none_or(|limit| ended * world.busy_cpus <= limit + ms(50)));
        prop_assert!(cancels().all(|(at, _)| ended <= *at));
        prop_assert!(policy.on_oom == OnOom::Continue || ended <= world.oom_at + ms(1000));
    }
}
