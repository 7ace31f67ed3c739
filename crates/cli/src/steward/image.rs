//! `--image`.

use std::{io, mem, path::Path};

use jobcell::{JobSpec, Text};
use jobcell_stage::{Rights, image::Image};
use rustix::process::geteuid;

use crate::steward::{Halt, Step, Task, errand::Errand};

/// For an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub const STEP: Step = Step {
    prepare,
    undo: |record| record.home.all_images().try_for_each(|store| store.release(&record.id)),
    ..Step::NOTHING
};

fn prepare(task: &mut Task) -> Result<(), Halt> {
    enter(task, task.post.spec().has_scratch())
}

/// Puts the task's job into its image, and into the image's directory unless it `starts_in_scratch`.
pub fn enter(task: &mut Task, starts_in_scratch: bool) -> Result<(), Halt> {
    let Some(source) = task.spec.image.take() else { return Ok(()) };
    let pull = mem::take(&mut task.spec.pull);
    let image = match task.record.home.images(&task.rights).cached(&source, pull, &task.record.id)? {
        Some(image) => image,
        None => Errand::Pull(source, pull).run(task)?,
    };
    let home = choose_user(task, &image)?;
    let spec = &mut task.spec;
    let variables = image.env.iter().map(|(name, value)| (&**name, &**value));
    for (name, value) in variables.chain([("PATH", DEFAULT_PATH), ("HOME", if spec.sandbox { "/tmp" } else { &*home })])
    {
        crate::steward::offer_variable(spec, name, value);
    }
    // The host's names for the user mean nothing inside.
    spec.unset_env.extend(["USER", "LOGNAME"].map(Text::new));
    if !starts_in_scratch {
        let start = Path::new("/").join(image.workdir.as_deref().unwrap_or_default());
        spec.workdir = Some(Text::new(spec.workdir.as_ref().map_or(start.clone(), |workdir| start.join(workdir))));
    }
    if spec.member.is_empty() {
        choose_command(spec, &image)?;
    }
    spec.prepared.layers = image.layers;
    Ok(())
}

fn choose_command(spec: &mut JobSpec, image: &Image) -> Result<(), Halt> {
    let texts = |words: &[String]| words.iter().map(Text::new).collect::<Vec<_>>();
    let (entrypoint, usual) = match spec.entrypoint.take() {
        Some(program) => (Vec::from_iter(Some(program).filter(|program| !program.is_empty())), Vec::new()),
        None => (texts(&image.entrypoint), texts(&image.command)),
    };
    spec.command = [entrypoint, if spec.command.is_empty() { usual } else { mem::take(&mut spec.command) }].concat();
    if spec.command.is_empty() {
        return Err(Halt::Failed("the image has no command of its own: name the program to run".into()));
    }
    Ok(())
}

/// Returns the user's home directory.
fn choose_user(task: &mut Task, image: &Image) -> io::Result<String> {
    if task.post.submitter().is_some() {
        return image.account(&task.rights.uid().to_string()).map(|account| account.home);
    }
    let asked = task.spec.user.take();
    let is_root = geteuid().is_root();
    // An ordinary user is root in the image, and can be nobody else there. An image that is not trusted does not choose.
    let user = asked.as_deref().or(image.user.as_deref().filter(|_| is_root && !task.spec.sandbox)).unwrap_or("0");
    let account = image.account(user)?;
    let (uid, gid) = (account.uid, account.gid);
    if (uid, gid) != (0, 0) || (asked.is_some() && is_root) {
        task.spec.user = Some(format!("{uid}:{gid}"));
        if is_root && !task.spec.sandbox {
            task.spec.prepared.groups = account.groups;
        }
        match asked {
            _ if !is_root => {}
            Some(_) => task.rights = Rights::Of { uid, gid, groups: Vec::new(), fence: None },
            None => task.runs_as = Some((uid, gid)),
        }
    }
    Ok(account.home)
}
