//! `--disk`.

use std::{fs, time::Duration};

use jobcell::{ENDED_AT_LIMIT, Outcome, Report, Size, steward::Warden};
use jobcell_stage::disk::Watch;

use crate::steward::{Halt, Step, Task};

pub const STEP: Step = Step { prepare, conclude, ..Step::NOTHING };

pub struct Limit {
    size: Size,
    watch: Watch,
    peak: u64,
}

/// The keeper's descendants, as far as they hold still.
fn processes(keeper: u32) -> Vec<u32> {
    let (mut family, mut next) = (vec![keeper], 0);
    while let Some(parent) = family.get(next) {
        let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        let children: String = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
        family.extend(children.split_whitespace().flat_map(str::parse::<u32>));
        next += 1;
    }
    family.split_off(1)
}

impl Warden for Limit {
    fn period(&self) -> Duration {
        self.watch.period()
    }

    fn objects(&mut self, keeper: u32) -> bool {
        self.peak = self.peak.max(self.watch.look(|| processes(keeper)).unwrap_or(0));
        self.peak > self.size.bytes()
    }
}

fn prepare(task: &mut Task) -> Result<(), Halt> {
    let volumes = task.spec.prepared.volumes.iter().filter_map(|volume| volume.target.clone());
    let seen_as = volumes.chain(task.spec.prepared.changes.iter().map(|_| "/".into())).collect();
    let watch = |size: Size| Watch::new(task.record.scratch().top(), seen_as, size.bytes());
    task.disk = task.spec.disk.take().map(|size| Limit { size, watch: watch(size), peak: 0 });
    Ok(())
}

fn conclude(task: &mut Task, report: &mut Report) {
    let Some(Limit { size, watch, peak }) = &mut task.disk else { return };
    let peak = watch.count(&[]).max(*peak);
    report.usage.disk_peak_bytes = Some(peak);
    if peak > size.bytes() && task.post.was_ended_by_warden(report) {
        let peak = Size::from_bytes(peak);
        report.reword(format_args!("disk exceeded: the job took {peak}, more than its {size} limit"));
        (report.outcome, report.exit_status) = (Outcome::DiskExceeded, ENDED_AT_LIMIT);
    }
}
