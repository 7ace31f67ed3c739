//! What the other tests take for granted.

use jobcell_tests::{Cgroup, MIB, Process, Test, sh, tests};

pub const TESTS: &[Test] = tests![a_test_sees_only_itself, a_made_cgroup_holds_its_limit];

fn a_test_sees_only_itself() {
    assert_eq!(Process::all().len(), 2);
    assert!(Cgroup::top().descendants().iter().all(|dir| dir.ends_with("caller")));
    assert!(Cgroup::own().dirs().all(|dir| dir.ends_with("caller")));
}

fn a_made_cgroup_holds_its_limit() {
    let parent = Cgroup::new("parent").with_memory(16 * MIB);
    sh("misbehave alloc 4").under(&parent).as_user().run().status(0);
    sh("misbehave alloc 64").under(&parent).as_user().run().status(137);
}
