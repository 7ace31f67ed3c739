//! `--device` and `--gpus`, with device files that no driver serves.

use jobcell_tests::{Signal, Test, job, tests, write};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    only_the_named_devices_can_be_opened,
    a_sandbox_gets_the_named_devices: Confinement,
    a_gpu_goes_to_one_job_at_a_time: Confinement,
    a_gpu_is_free_once_its_holder_has_died,
    racing_jobs_never_share_a_gpu,
];

/// Prints those of its arguments that it may open: opening them then fails for lack of a driver.
pub const OPEN: &str = r#"for it; do if (: <$it) 2>&1 | grep -q "such device"; then printf "%s " ${it##*/}; fi; done"#;

/// A `/dev` with two GPUs and some other devices, of a major number that is kept for experiments.
pub fn make_devices() -> Cover {
    let dev = Cover::new("/dev");
    ok("cd /dev; umask 0; mkdir shm bus; mknod null c 1 3; mknod zero c 1 5; mknod full c 1 7; mknod random c 1 8
        mknod urandom c 1 9; mknod tty c 5 0; mknod nvidia0 c 60 0; mknod nvidia1 c 60 1; mknod nvidiactl c 60 255
        mknod one c 60 10; mknod two c 60 11; mknod disk b 60 10; mknod bus/three c 60 12");
    write("open", OPEN);
    dev
}

fn only_the_named_devices_can_be_opened() {
    let _dev = make_devices();
    let opened =
        |options| job(format_args!("{options} sh open /dev/one /dev/two /dev/disk /dev/bus/three")).run().output();
    assert_eq!(opened(""), "one two disk three");
    assert_eq!(opened("--device /dev/one"), "one");
    assert_eq!(opened("--device /dev/disk --device /dev/bus"), "disk three");
    assert_eq!(opened("--device /dev/one jobcell run"), "one");

    let ended = job("--device /dev/one:r sh -c 'head -c1 /dev/zero >/dev/null; cat /dev/one; : >/dev/one'").run();
    assert!(ended.stderr.contains("such device") && ended.stderr.contains("not permitted"), "{ended}");
    job("--device /dev/one mknod /dev/copy c 60 11").run().exited(1);
    let frugal = job("--device /dev/one sh -c 'ulimit -l'").through("prlimit --memlock=0:").run();
    assert_eq!(frugal.output(), "0");
    job("--device open true").run().refused("is no device");
    job("--device /dev/one true").as_user().run().refused("only root");
}

fn a_sandbox_gets_the_named_devices() {
    let _dev = make_devices();
    for caller in CALLERS {
        let options = "--sandbox -v open:ro --device /dev/one:/dev/first --gpus 1";
        let ended = job_of(caller, format_args!("{options} sh -c 'sh open /dev/*'")).run();
        assert_eq!(ended.output(), "first nvidia0 nvidiactl tty");
    }
}

fn a_gpu_goes_to_one_job_at_a_time() {
    let _dev = make_devices();
    let script = "sh -c 'sh open /dev/nvidia* /dev/one; echo [$CUDA_VISIBLE_DEVICES]; exec cat'";
    for caller in CALLERS {
        let with =
            |count| job_of(caller, format_args!("--gpus {count} {script}")).after("export CUDA_VISIBLE_DEVICES=7");
        let mut first = with(1).start();
        assert_eq!(first.line(), "nvidia0 nvidiactl one [0]");
        with(2).run().refused("only 1 of the host's 2 GPUs are free");
        assert_eq!(with(1).run().output(), "nvidia1 nvidiactl one [0]");
        assert_eq!(with(0).run().output(), "nvidiactl one []");
        first.finish().exited(0);
        assert_eq!(with(2).run().output(), "nvidia0 nvidia1 nvidiactl one [0,1]");
        with(3).run().refused("give at most 2");
    }
    let listed = job("--gpus 1 printenv JOBCELL_GIVEN_GPUS").after("export JOBCELL_GPUS=/dev/two").run();
    assert_eq!(listed.output(), "/dev/two");
}

fn a_gpu_is_free_once_its_holder_has_died() {
    let _dev = make_devices();
    let holder = job("--gpus 2 sh -c 'echo ready; sleep 600'").start().ready();
    holder.keeper().signal(Signal::KILL);
    holder.finish();
    job("--gpus 2 true").run().exited(0);
}

fn racing_jobs_never_share_a_gpu() {
    let _dev = make_devices();
    jobcell_tests::in_parallel(2, jobcell_tests::repeats(100), |_| {
        job("--gpus 1 sh -ec 'it=${JOBCELL_GIVEN_GPUS##*/}; mkdir $it; rmdir $it'").run().exited(0);
    });
}
