//! `--scratch`.

use std::{fs, io, mem, path::PathBuf};

use jobcell::{NOBODY, Text, Volume};
use jobcell_stage::{Context, tree};

use crate::{Halt, Step, Task, outputs, record::Record};

/// Where a job in a sandbox, or with a root of its own, finds its scratch and its `TMPDIR`.
const WORK: &str = "/scratch";
const TMP: &str = "/tmp";

/// Makes the scratch.
pub const MAKE: Step = Step { prepare: make, undo, ..Step::NOTHING };
/// Starts the job in it, once the inputs are there.
pub const ENTER: Step = Step { prepare: enter, ..Step::NOTHING };

fn make(task: &mut Task) -> Result<(), Halt> {
    let (scratch, asked) = (task.record.scratch(), task.post.spec());
    if asked.starts_elsewhere() {
        scratch.make()?;
        asked.disk.iter().try_for_each(|limit| scratch.set_quota(limit.bytes()))?;
    }
    if asked.image.is_some() {
        let changes = scratch.top().join("changes");
        tree::make_private(&changes)?;
        task.spec.prepared.changes = Some(changes);
    }
    if asked.has_scratch() {
        scratch.furnish(&task.rights)?;
        let fix = || format!("the job's user cannot reach {}: choose another JOBCELL_HOME", Text::new(scratch.top()));
        task.rights.run(|| scratch.work().metadata()).context(fix)?;
    }
    Ok(())
}

fn enter(task: &mut Task) -> Result<(), Halt> {
    if !task.post.spec().has_scratch() {
        return Ok(());
    }
    let (scratch, spec) = (task.record.scratch(), &mut task.spec);
    let (mut work, mut tmp) = (scratch.work(), scratch.tmp());
    let workdir = spec.workdir.take().map(|workdir| PathBuf::from(workdir.0)).unwrap_or_default();
    if workdir.is_relative() {
        let make = || fs::create_dir_all(work.join(&workdir));
        task.rights.run(make).context(|| format!("cannot make {} in the scratch", Text::new(&workdir)))?;
    }
    let is_demoted = spec.sandbox && spec.user.is_none() && task.rights.uid() == 0;
    if let Some((uid, gid)) = task.runs_as.or(is_demoted.then_some((NOBODY, NOBODY))) {
        [&work, &tmp].into_iter().try_for_each(|directory| tree::give(directory, uid, gid))?;
    }
    if spec.sandbox || spec.has_own_root() {
        let outside = [mem::replace(&mut work, WORK.into()), mem::replace(&mut tmp, TMP.into())];
        spec.prepared.volumes.extend(outside.into_iter().zip([WORK, TMP]).map(|(from, to)| Volume::bind(from, to)));
    }
    let workdir: PathBuf = work.join(workdir).components().collect();
    for (name, path) in [("JOBCELL_SCRATCH", &work), ("TMPDIR", &tmp), ("PWD", &workdir)] {
        crate::offer_variable(spec, name, path);
    }
    (spec.scratch, spec.workdir) = (false, Some(Text::new(workdir)));
    Ok(())
}

fn undo(record: &Record) -> io::Result<()> {
    if outputs::are_stranded(record) { Ok(()) } else { record.scratch().remove() }
}
