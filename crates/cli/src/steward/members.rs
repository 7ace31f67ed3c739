//! The members of a group that have an image of their own. All images are there before any member starts.

use std::mem;

use jobcell::{JobSpec, Text, Volume};

use crate::steward::{Halt, Step, Task, image, scratch};

pub const STEP: Step = Step { prepare, ..Step::NOTHING };

fn prepare(task: &mut Task) -> Result<(), Halt> {
    for index in 0..task.spec.member.len() {
        if task.spec.member[index].job.image.is_some() {
            let own = mem::take(&mut task.spec.member[index].job);
            task.spec.member[index].job = in_image(task, own).map_err(|halt| match halt {
                Halt::Failed(why) => Halt::Failed(format!("member {}: {why}", task.spec.member[index].name)),
                halt => halt,
            })?;
        }
    }
    Ok(())
}

fn in_image(task: &mut Task, mut job: JobSpec) -> Result<JobSpec, Halt> {
    let asked = task.post.spec();
    job.user = job.user.or(asked.user.clone());
    for (name, value) in asked.env.iter().filter(|_| !job.clear_env) {
        if !job.unset_env.contains(name) {
            job.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
    if asked.has_scratch() {
        job.prepared.volumes.push(Volume::bind(task.record.scratch().work(), scratch::WORK));
        crate::steward::offer_variable(&mut job, "JOBCELL_SCRATCH", scratch::WORK);
    }
    job.prepared.changes = Some(scratch::changes(task.record));

    let group = (mem::replace(&mut task.spec, job), task.rights.clone(), task.runs_as);
    let entered = image::enter(task, false);
    let mut job = mem::replace(&mut task.spec, group.0);
    (task.rights, task.runs_as) = (group.1, group.2);

    // What the earlier steps have set for the group names places that this member does not see.
    let foreign: Vec<Text> = task.spec.env.keys().filter(|name| !job.env.contains_key(*name)).cloned().collect();
    job.unset_env.extend(foreign);
    entered.map(|()| job)
}
