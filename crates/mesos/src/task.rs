//! A `TaskInfo` and its `CommandInfo`.

use std::{
    path::{Component, Path, PathBuf},
    time::Duration,
};

use jobcell_core::{JobSpec, Span, Text, surroundings::Fetch};

use crate::{Result, container, health, message::Message, resources};

/// The variable that names a task's directory.
pub const SANDBOX: &str = "MESOS_SANDBOX";
/// Where a job in an image finds its scratch.
pub const SCRATCH: &str = "/scratch";
/// Between SIGTERM and SIGKILL, without a kill policy.
const GRACE: Duration = Duration::from_secs(3);
/// The endings of the archives that Mesos unpacks and that we do.
const ARCHIVES: [&str; 8] = [".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz", ".zip"];

/// The task's id, and its job.
pub fn translate(task: &mut Message, resources: Option<&str>) -> Result<(String, JobSpec)> {
    let name = task.text("name")?;
    let id = task.inner("task_id", |id| id.required("value"))?.or(name);
    let id = id.ok_or_else(|| task.refuse("task_id", "is missing: is this a TaskInfo or a TaskGroupInfo?"))?;
    task.ignore(&["agent_id", "slave_id", "labels", "discovery"]);
    if task.has("executor") {
        return Err(task.refuse("executor", "cannot be honoured, since it needs a Mesos agent: give a command"));
    }

    let mut spec = JobSpec::default();
    spec.scratch = true;
    resources::apply(task, resources, &mut spec)?;
    let is_docker = task.inner("container", |container| container::apply(container, &mut spec))? == Some(true);
    task.inner("command", |command| apply_command(command, is_docker, &mut spec))?;
    if spec.command.is_empty() && spec.image.is_none() {
        return Err(task.refuse("command.value", "is missing"));
    }
    spec.health = task.inner("health_check", health::translate)?.map(Box::new);
    let grace = task.inner("kill_policy", |policy| policy.inner("grace_period", duration))?.flatten();
    spec.grace = grace.or(Some(GRACE.into()));
    spec.timeout = task.inner("max_completion_time", duration)?.map(|limit| limit.max(Duration::from_nanos(1).into()));

    if spec.image.is_some() {
        spec.env.insert(Text::new(SANDBOX), Text::new(SCRATCH));
    } else {
        // The scratch's path is not known before the job starts.
        let naming = ["/bin/sh", "-c", r#"export MESOS_SANDBOX="$PWD"; exec "$@""#, "sh"];
        spec.command.splice(..0, naming.map(Text::new));
    }
    Ok((id, spec))
}

fn duration(duration: &mut Message) -> Result<Span> {
    let nanoseconds = duration.whole("nanoseconds")?.ok_or_else(|| duration.refuse("nanoseconds", "is missing"))?;
    Ok(Duration::from_nanos(nanoseconds).into())
}

/// The program, if an image is not to choose it, and its arguments.
pub fn words(command: &mut Message, is_docker: bool) -> Result<(Option<Text>, Vec<Text>)> {
    let (value, arguments) = (command.text("value")?, command.texts("arguments")?);
    match (command.flag("shell")?.unwrap_or(true), value) {
        (true, Some(script)) => Ok((Some(Text::new("/bin/sh")), vec![Text::new("-c"), Text::new(script)])),
        (true, None) => {
            Err(command.refuse("value", "is missing: give it, or for an image's own command set shell to false"))
        }
        // `docker run` gets all of it, after the image's name.
        (false, value) if is_docker => Ok((None, value.iter().chain(&arguments).map(Text::new).collect())),
        // The first argument is only the name that the program is to see itself under.
        (false, Some(program)) => Ok((Some(Text::new(program)), arguments.iter().skip(1).map(Text::new).collect())),
        (false, None) => Ok((None, arguments.iter().map(Text::new).collect())),
    }
}

pub fn variables(command: &mut Message) -> Result<Vec<(Text, Text)>> {
    let variable = |variable: &mut Message| {
        variable.only("type", "VALUE")?;
        Ok((Text::new(variable.required("name")?), Text::new(variable.required("value")?)))
    };
    Ok(command.inner("environment", |environment| environment.each("variables", variable))?.unwrap_or_default())
}

fn apply_command(command: &mut Message, is_docker: bool, spec: &mut JobSpec) -> Result<()> {
    match (words(command, is_docker)?, spec.image.is_some()) {
        ((program, arguments), true) => (spec.entrypoint, spec.command) = (program, arguments),
        ((Some(program), arguments), false) => spec.command = [vec![program], arguments].concat(),
        ((None, _), false) => return Err(command.refuse("value", "is missing")),
    }
    spec.env.extend(variables(command)?);
    spec.user = command.text("user")?;
    spec.fetch = command.each("uris", input)?;
    Ok(())
}

fn input(uri: &mut Message) -> Result<Fetch> {
    let source = uri.required("value")?;
    let path = ["file://localhost/", "file:///"].iter().find_map(|scheme| source.strip_prefix(scheme));
    let mut input = Fetch::new(Text::new(path.map_or(source.clone(), |path| format!("/{path}"))));
    input.executable = uri.flag("executable")?.unwrap_or(false);
    input.cache = uri.flag("cache")?.unwrap_or(false);
    let file = uri.text("output_file")?.map_or_else(|| PathBuf::from(file_name(&source)), PathBuf::from);
    if file.file_name().is_none()
        || !file.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return Err(uri.refuse("output_file", "is no file in the sandbox: give a relative path without .."));
    }
    let name = file.to_string_lossy();
    let extracts = uri.flag("extract")?.unwrap_or(true) && !input.executable;
    let is_archive = ARCHIVES.iter().any(|ending| name.ends_with(ending));
    if extracts && !is_archive && name.ends_with(".gz") {
        return Err(
            uri.refuse("extract", "cannot be honoured for a .gz that is no tar: set it to false, and run gunzip")
        );
    }
    input.unpack = Some(extracts && is_archive);
    input.to = (input.unpack == Some(false)).then(|| Text::new(file));
    Ok(input)
}

fn file_name(source: &str) -> &str {
    let path = if source.contains("://") { source.split(['?', '#']).next().unwrap_or_default() } else { source };
    path.rsplit('/').next().unwrap_or_default()
}

/// Where an input goes if the task's sandbox is this directory of the scratch.
pub fn destination(input: &Fetch, directory: &Path) -> PathBuf {
    input.to.iter().fold(directory.into(), |directory, file| directory.join(file))
}
