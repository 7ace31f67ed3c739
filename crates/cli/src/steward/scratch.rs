//! `--scratch`.

use std::{
    fs, io, mem,
    path::{Path, PathBuf},
};

use jobcell::{NOBODY, Text, Volume};
use jobcell_stage::{Context, tree};

use crate::steward::{Halt, Step, Task, outputs, record::Record};

/// Where a job in a sandbox, or with a root of its own, finds its scratch and its `TMPDIR`.
pub const WORK: &str = "/scratch";
const TMP: &str = "/tmp";

/// Makes the scratch.
pub const MAKE: Step = Step { prepare: make, undo, ..Step::NOTHING };
/// Starts the job in it, once the inputs are there.
pub const ENTER: Step = Step { prepare: enter, ..Step::NOTHING };

/// Where the changes to images go.
pub fn changes(record: &Record) -> PathBuf {
    record.scratch().top().join("changes")
}

fn make(task: &mut Task) -> Result<(), Halt> {
    let (scratch, asked) = (task.record.scratch(), task.post.spec());
    let has_image = asked.jobs().any(|job| job.image.is_some());
    if asked.has_scratch() || has_image {
        scratch.make()?;
        asked.disk.iter().try_for_each(|limit| scratch.set_quota(limit.bytes()))?;
    }
    if has_image {
        tree::make_private(&changes(task.record))?;
        task.spec.prepared.changes = asked.image.as_ref().map(|_| changes(task.record));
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
    let members = spec.member.iter().filter_map(|member| match (&member.job.workdir, &member.job.image) {
        (Some(own), None) => Some(workdir.join(own)),
        (Some(own), Some(_)) => Path::new(own).strip_prefix(WORK).ok().map(PathBuf::from),
        (None, _) => None,
    });
    // A link of an input may lead anywhere.
    let has_link = |path: &Path| path.ancestors().any(|part| work.join(part).components().as_path().is_symlink());
    for directory in
        members.chain([workdir.clone()]).filter(|directory| directory.is_relative() && !has_link(directory))
    {
        let make = || fs::create_dir_all(work.join(&directory));
        task.rights.run(make).context(|| format!("cannot make {} in the scratch", Text::new(&directory)))?;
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
        crate::steward::offer_variable(spec, name, path);
    }
    (spec.scratch, spec.workdir) = (false, Some(Text::new(workdir)));
    Ok(())
}

fn undo(record: &Record) -> io::Result<()> {
    if outputs::are_stranded(record)? { Ok(()) } else { record.scratch().remove() }
}
