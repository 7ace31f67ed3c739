use std::time::Duration;

use jobcell_core::{
    Endpoint, Health, JobSpec, Member, Outcome, Report, Restart, Role, Signal,
    group::{Course, Move, Vitals},
    lifecycle::Cause,
};
use proptest::prelude::*;

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn exited(code: u8) -> Report {
    let mut report = Report::unmeasured(Outcome::Exited, code, "");
    report.exit_code = Some(code);
    report
}

fn member(index: usize, role: Role, restart: Restart) -> Member {
    let mut member = Member::new(format!("m{index}").parse().unwrap(), JobSpec::new(["true"]));
    (member.role, member.job.restart) = (role, restart);
    member
}

/// A valid group, whose first member is a main one.
fn groups() -> impl Strategy<Value = Vec<Member>> {
    let roles = prop::sample::select(&[Role::Main, Role::Sidecar, Role::Finalizer][..]);
    prop::collection::vec((roles, 0..3u32, any::<u8>()), 1..7).prop_map(|choices| {
        let mut members = Vec::<Member>::new();
        for (index, (role, restarts, after)) in choices.into_iter().enumerate() {
            let mut new = member(index, if index == 0 { Role::Main } else { role }, Restart::OnFailure(Some(restarts)));
            let chosen = members.iter().enumerate().filter(|(at, _)| after >> at & 1 == 1).map(|(_, it)| it);
            let allowed = chosen.filter(|other| other.role != Role::Finalizer || new.role == Role::Finalizer);
            new.after = allowed.map(|other| other.name.clone()).collect();
            members.push(new);
        }
        members
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_group_keeps_its_order_and_ends(members in groups(), luck in any::<[u8; 64]>(), cancel in 0..40usize, kills: bool) {
        let mut spec = JobSpec::default();
        spec.member.clone_from(&members);
        prop_assert_eq!(spec.validate(), Ok(()));
        let (mut course, mut now) = (Course::new(&members, seconds(1000)), Duration::ZERO);
        let (mut running, mut started, mut succeeded) = (Vec::<(usize, bool)>::new(), Vec::new(), Vec::new());
        let (mut is_canceled, mut was_cut_short) = (false, false);
        for (round, luck) in luck.into_iter().enumerate() {
            if round == cancel {
                (is_canceled, was_cut_short) = (true, !course.is_over() && (kills || started.is_empty()));
                course.end(Cause::Cancel(if kills { Signal::KILL } else { Signal::TERM }), now);
            }
            while let Some(next) = course.next(now) {
                match next {
                    Move::Start(index) if members[index].role == Role::Finalizer => {
                        prop_assert!(running.iter().all(|(other, _)| members[*other].role == Role::Finalizer));
                        prop_assert!(!(is_canceled && kills));
                    }
                    Move::Start(index) => {
                        prop_assert!(course.reason().is_none());
                        for (at, other) in members.iter().enumerate().filter(|(_, it)| members[index].after.contains(&it.name)) {
                            let needed = if other.role == Role::Main { &succeeded } else { &started };
                            prop_assert!(needed.contains(&at));
                        }
                    }
                    Move::Stop(index, _) => running.iter_mut().filter(|it| it.0 == index).for_each(|it| it.1 = true),
                }
                if let Move::Start(index) = next {
                    prop_assert!(running.iter().all(|(other, _)| *other != index));
                    running.push((index, false));
                    started.push(index);
                }
            }
            // A sidecar may never end by itself.
            let may_end = |(index, stopped): &(usize, bool)| *stopped || members[*index].role != Role::Sidecar || luck & 8 == 0;
            let ending: Vec<_> = (0..running.len()).filter(|at| may_end(&running[*at])).collect();
            if let Some(at) = ending.get(usize::from(luck >> 4) % ending.len().max(1)) {
                let (index, _) = running.remove(*at);
                course.ended(index, &exited(u8::from(luck & 3 == 0)), now);
                succeeded.extend((luck & 3 != 0).then_some(index));
            } else {
                prop_assert!(course.is_over() || course.deadline(now).is_some(), "it waits for nothing");
                now = course.deadline(now).unwrap_or(now);
            }
        }
        prop_assert!(course.is_over() && running.is_empty());
        let with = |role| (0..members.len()).filter(|index| members[*index].role == role).collect::<Vec<_>>();
        prop_assert!(course.reason().is_some() || with(Role::Main).iter().all(|it| succeeded.contains(it)));
        prop_assert!(was_cut_short
            || with(Role::Finalizer).iter().all(|it| started.contains(it)));
    }
}

#[test]
fn the_pause_doubles_up_to_a_cap_and_a_long_attempt_resets_it() {
    let (mut course, mut now) =
        (Course::new(&[member(0, Role::Main, Restart::OnFailure(None))], seconds(10)), seconds(0));
    let pauses = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 599, 600, 0].map(|lasts| {
        assert_eq!(course.next(now), Some(Move::Start(0)));
        let end = now + seconds(lasts);
        course.ended(0, &exited(1), end);
        assert_eq!(course.next(end), None);
        now = course.deadline(end).unwrap();
        (now - end).as_secs()
    });
    assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300, 1, 2]);
}

#[test]
fn failures_count_in_a_row_and_only_once_the_job_has_started() {
    let health = Health::default();
    let unhealthy_at = |checks: &[(u64, bool)]| {
        let mut vitals = Vitals::new(&health, seconds(0));
        checks.iter().find(|(at, passed)| vitals.record(&health, *passed, seconds(*at)).is_some()).map(|it| it.0)
    };
    assert_eq!(unhealthy_at(&[1, 2, 29, 30, 40, 50, 60].map(|at| (at, false))), Some(50));
    assert_eq!(unhealthy_at(&[1, 2, 3, 4, 5, 6, 7].map(|at| (at, at == 1 || at == 4))), Some(7));
}

#[test]
fn every_spelling_of_an_endpoint_or_a_policy_means_the_same() {
    for text in ["80/a?b", ":80/a?b", "localhost:80/a?b", " HTTP://127.0.0.1/a?b", "http://[::1]:80/a?b"] {
        assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), "80/a?b");
    }
    for text in ["", "0", "65536", "https://localhost/", "http://other:80", "other:80", "80/a b", "80/a\r\nB:"] {
        assert!(text.parse::<Endpoint>().is_err(), "{text}");
    }
    for text in ["on-failure:3", "OnFailure:3", "on_failure: 3"] {
        assert_eq!(text.parse(), Ok(Restart::OnFailure(Some(3))));
    }
    for text in ["", "no:1", "always:-1", "on-failure:"] {
        assert!(text.parse::<Restart>().is_err(), "{text}");
    }
}
