use std::collections::{BTreeSet, VecDeque};

use proptest::prelude::*;

use super::*;

const CAPACITY: Amount = Amount { millis: 4000, bytes: 8, gpus: 0 };

fn jobs(uid: u32, batch: i64, count: u32, cpus: u64, bytes: u64) -> Waiting {
    let slice = Slice { batch, first: 1, last: count };
    Waiting { uid, priority: 0, slice, demand: Amount { millis: cpus * 1000, bytes, gpus: 0 } }
}

fn start_all(scheduler: &mut Scheduler) -> Vec<(Place, Grant)> {
    std::iter::from_fn(|| scheduler.next()).collect()
}

fn batches(started: &[(Place, Grant)]) -> Vec<i64> {
    started.iter().map(|((batch, _), _)| *batch).collect()
}

#[test]
fn priority_orders_a_users_own_jobs_and_nobody_elses() {
    let mut scheduler = Scheduler::new(CAPACITY);
    scheduler.enqueue(jobs(1, 1, 9, 1, 0));
    scheduler.enqueue(jobs(2, 2, 9, 1, 0));
    scheduler.enqueue(Waiting { priority: 5, ..jobs(2, 3, 9, 1, 0) });
    assert_eq!(batches(&start_all(&mut scheduler)), [1, 3, 1, 3]);
}

#[test]
fn users_take_turns_at_a_single_cpu() {
    let mut scheduler = Scheduler::new(Amount { millis: 1000, ..CAPACITY });
    (1..=3).for_each(|uid| scheduler.enqueue(jobs(uid, uid.into(), 9, 1, 0)));
    let order = [(); 6].map(|()| {
        let ((batch, _), grant) = scheduler.next().unwrap();
        scheduler.release(grant);
        batch
    });
    assert_eq!(order, [1, 2, 3, 1, 2, 3]);
}

#[test]
fn a_share_of_memory_counts_like_a_share_of_cpus() {
    let mut scheduler = Scheduler::new(CAPACITY);
    scheduler.enqueue(jobs(1, 1, 9, 1, 6));
    scheduler.enqueue(jobs(2, 2, 9, 1, 0));
    assert_eq!(batches(&start_all(&mut scheduler)), [1, 2, 2, 2]);
}

#[test]
fn small_jobs_pass_a_big_one_only_in_the_room_that_it_will_not_need() {
    let mut scheduler = Scheduler::new(CAPACITY);
    scheduler.enqueue(jobs(1, 1, 1, 2, 0));
    scheduler.enqueue(jobs(1, 2, 1, 3, 0));
    scheduler.enqueue(jobs(1, 3, 9, 1, 0));
    let mut started = start_all(&mut scheduler);
    assert_eq!(batches(&started), [1, 3]);
    assert_eq!(scheduler.obstacle(jobs(1, 3, 9, 1, 0).demand), Obstacle::Turn);
    scheduler.release(started.remove(0).1);
    assert_eq!(batches(&start_all(&mut scheduler)), [2]);
}

#[test]
fn too_many_cpus_run_alone_and_too_much_memory_holds_up_nobody() {
    let mut scheduler = Scheduler::new(CAPACITY);
    scheduler.enqueue(jobs(1, 1, 1, 1, 9));
    scheduler.enqueue(jobs(1, 2, 1, 64, 0));
    scheduler.enqueue(jobs(1, 3, 1, 1, 0));
    assert_eq!(batches(&start_all(&mut scheduler)), [2]);
}

#[derive(Debug, Clone)]
enum Step {
    Submit { uid: u32, priority: i32, count: u32, cpus: u64, bytes: u64 },
    Withdraw { which: prop::sample::Index, first: u32, more: u32 },
    End(prop::sample::Index),
}

fn step() -> impl Strategy<Value = Step> {
    let submit = (0..3u32, -1..2, 1..6u32, 1..6u64, 0..=8u64);
    prop_oneof![
        2 => submit.prop_map(|(uid, priority, count, cpus, bytes)| Step::Submit { uid, priority, count, cpus, bytes }),
        1 => (any::<prop::sample::Index>(), 1..6u32, 0..3u32).prop_map(|(which, first, more)| Step::Withdraw { which, first, more }),
        4 => any::<prop::sample::Index>().prop_map(Step::End),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn each_waiting_job_starts_once_and_within_capacity(steps in prop::collection::vec(step(), 0..80)) {
        let mut scheduler = Scheduler::new(CAPACITY);
        let (mut submitted, mut waiting, mut running) = (Vec::new(), BTreeSet::new(), Vec::<(Place, Grant)>::new());
        let mut steps = steps.into_iter();
        loop {
            match steps.next() {
                Some(Step::Submit { uid, priority, count, cpus, bytes }) => {
                    let new = Waiting { priority, ..jobs(uid, submitted.len() as i64, count, cpus, bytes) };
                    waiting.extend((1..=count).map(|index| (new.slice.batch, index)));
                    submitted.push(new);
                    scheduler.enqueue(new);
                }
                Some(Step::Withdraw { which, first, more }) if !submitted.is_empty() => {
                    let old = *which.get(&submitted);
                    let slice = Slice { first, last: first + more, ..old.slice };
                    waiting.retain(|place| !slice.contains(*place));
                    scheduler.withdraw(Waiting { slice, ..old });
                }
                Some(Step::End(which)) if !running.is_empty() => {
                    scheduler.release(running.swap_remove(which.index(running.len())).1);
                }
                Some(_) => {}
                None => match running.pop() {
                    Some((_, grant)) => scheduler.release(grant),
                    None => break,
                },
            }
            for (place, grant) in start_all(&mut scheduler) {
                prop_assert!(waiting.remove(&place), "{place:?} was not waiting");
                running.push((place, grant));
            }
            let demands = running.iter().map(|((batch, _), _)| scheduler.bounded(submitted[*batch as usize].demand));
            prop_assert_eq!(demands.fold(Amount::default(), Add::add), scheduler.used());
            prop_assert!(scheduler.used().fits(CAPACITY));
            prop_assert_eq!(scheduler.waiting(), waiting.len() as u64);
        }
        prop_assert!(waiting.is_empty());
    }

    #[test]
    fn endless_small_jobs_of_other_users_starve_no_big_one(
        small in prop::collection::vec((1..3u64, 0..4u64), 1..4),
        (cpus, bytes) in (1..6u64, 0..=8u64),
    ) {
        let mut scheduler = Scheduler::new(CAPACITY);
        for (uid, (cpus, bytes)) in (1..).zip(small) {
            scheduler.enqueue(jobs(uid, uid.into(), 1_000_000, cpus, bytes));
        }
        let mut running = VecDeque::from(start_all(&mut scheduler));
        scheduler.enqueue(jobs(9, 9, 1, cpus, bytes));
        // It may wait out the turn that another user holds, and then its own; at most four jobs run in each.
        for _ in 0..8 {
            scheduler.release(running.pop_front().unwrap().1);
            let started = start_all(&mut scheduler);
            if batches(&started).contains(&9) {
                return Ok(());
            }
            running.extend(started);
        }
        prop_assert!(false, "the big job is still waiting");
    }
}
