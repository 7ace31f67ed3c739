//! Moves a job's URLs, through version 2 of the protocol of HTCondor's file transfer plugins.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use jobcell::{Text, surroundings::Url};
use jobcell_condor::{
    classad::{Dialect, Value},
    launch::{Remote, Remotes, UNSENT},
    log::Reason,
};

use super::{failed, files};

/// HTCondor's codes for a hold.
const CANNOT_SEND: i64 = 12;
const CANNOT_FETCH: i64 = 13;

/// What follows each `name =` in a plugin's answer, whose ads may be in the old or the new format.
fn values<'a>(answer: &'a str, name: &str) -> Vec<&'a str> {
    let folded = answer.to_ascii_lowercase();
    let rests = folded.match_indices(name).map(|(at, _)| answer[at + name.len()..].trim_start());
    rests.filter_map(|rest| rest.strip_prefix('=').map(str::trim_start)).collect()
}

/// Gives how it has ended, and the last line of its errors.
fn call(command: &mut Command, errors: &Path) -> io::Result<(ExitStatus, String)> {
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs::File::create(errors)?).status()?;
    Ok((status, read(errors).trim_end().lines().last().unwrap_or_default().into()))
}

fn read(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = fs::File::open(path).and_then(|file| file.take(64 << 20).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into()
}

/// Runs one plugin for all its files. `directory` takes what the two tell each other.
fn ask(plugin: &str, remotes: &[&Remote], directory: &Path, code: i64) -> io::Result<Result<(), (ExitStatus, String)>> {
    let (here, [question, answer]) = (std::env::current_dir()?, [".in", ".out"].map(|name| directory.join(name)));
    let quoted = |text: &str| Value::from(text).show(Dialect::New).to_string();
    let ads = remotes.iter().map(|Remote { url, name, .. }| {
        format!("[ LocalFileName = {}; Url = {} ]\n", quoted(&here.join(name).to_string_lossy()), quoted(url))
    });
    fs::write(&question, ads.collect::<String>()).and_then(|()| fs::write(&answer, ""))?;
    let mut command = Command::new(here.join(plugin));
    command.arg("-infile").arg(question).arg("-outfile").arg(&answer).args((code == CANNOT_SEND).then_some("-upload"));
    command.env("_CONDOR_JOB_AD", directory.join(".job.ad")).env("_CONDOR_MACHINE_AD", directory.join(".machine.ad"));
    let (status, last_line) = call(&mut command, &directory.join(".err"))?;
    let answer = read(&answer);
    let is_true = |value: &&str| value.get(..4).is_some_and(|word| word.eq_ignore_ascii_case("true"));
    let moved = values(&answer, "transfersuccess").into_iter().filter(is_true).count();
    if status.success() && moved >= remotes.len() {
        return Ok(Ok(()));
    }
    let said = values(&answer, "transfererror").into_iter().find_map(|value| value.split('"').nth(1));
    let why = [said.unwrap_or_default(), &last_line].into_iter().find(|why| !why.is_empty());
    Ok(Err((status, why.map_or(format!("it reports {moved} of {} files as moved", remotes.len()), Into::into))))
}

fn curl(remotes: &[&Remote], directory: &Path) -> io::Result<Result<(), (ExitStatus, String)>> {
    for Remote { url, name, .. } in remotes {
        // A command line is open to all users, and the URL may hold a secret.
        let (options, url) = (directory.join(".in"), url.replace(' ', "%20"));
        fs::write(&options, format!("url = {}\n", Value::from(url).show(Dialect::New)))?;
        let mut command = Command::new("curl");
        command.args(["-sSfg", "--retry", "3", "--speed-time", "60", "--ftp-create-dirs", "-K"]).arg(options);
        let (status, why) = call(command.arg("-T").arg(Path::new(".").join(name)), &directory.join(".err"))?;
        if !status.success() {
            return Ok(Err((status, why)));
        }
    }
    Ok(Ok(()))
}

fn transfer(remotes: &[Remote], directory: &Path, code: i64) -> Result<(), Reason> {
    let mut by_plugin = BTreeMap::<_, Vec<_>>::new();
    remotes.iter().for_each(|remote| by_plugin.entry(remote.plugin.as_deref()).or_default().push(remote));
    for (plugin, remotes) in by_plugin {
        let name = plugin.unwrap_or("curl");
        let done = plugin.map_or_else(|| curl(&remotes, directory), |plugin| ask(plugin, &remotes, directory, code));
        if let Err((status, why)) = done.map_err(failed(code, format_args!("Failed to run {name}")))? {
            let urls = remotes.iter().filter_map(|remote| Url::split(&remote.url));
            let secrets = urls.flat_map(|url| [url.credentials, url.query]).flatten().filter(|it| !it.is_empty());
            let why: String = secrets.fold(why, |why, secret| why.replace(secret, "***")).chars().take(500).collect();
            let what = if code == CANNOT_SEND { "output" } else { "input" };
            let text = format!("Transfer {what} files failure, from {name}: {why}");
            return Err(Reason::new(text, code, status.code().unwrap_or(0).into()));
        }
    }
    Ok(())
}

pub fn fetch(remotes: &Remotes, directory: &Path) -> Result<(), Reason> {
    let mut parents = remotes.inputs.iter().filter_map(|input| Path::new(&input.name).parent());
    parents.try_for_each(fs::create_dir_all).map_err(failed(CANNOT_FETCH, "Failed to make an input's directory"))?;
    transfer(&remotes.inputs, directory, CANNOT_FETCH)
}

/// A file as it is, and a directory as the files in it.
fn add(remote: Remote, all: &mut Vec<Remote>) -> io::Result<()> {
    if !Path::new(&remote.name).is_dir() {
        all.push(remote);
        return Ok(());
    }
    fs::read_dir(&remote.name)?.try_for_each(|entry| add(remote.below(&entry?.file_name().to_string_lossy()), all))
}

/// Sends the outputs, of which `new` are those at the top. It gives the files that have gone. If it fails, they are
/// copied to the spool.
pub fn send(
    remotes: &Remotes,
    status: ExitStatus,
    new: &[PathBuf],
    directory: &Path,
    [spool, on_host]: &[Text; 2],
) -> Result<Vec<PathBuf>, Reason> {
    if remotes.only_with_code.is_some_and(|code| status.code() != Some(code.into())) {
        return Ok(Vec::new());
    }
    let (made, missing): (Vec<_>, Vec<_>) =
        remotes.outputs.iter().cloned().partition(|it| Path::new(&it.name).exists());
    let others = new.iter().filter(|name| !remotes.outputs.iter().any(|output| Path::new(&output.name) == *name));
    let outputs =
        made.into_iter().chain(others.filter_map(|name| Some(remotes.rest.as_ref()?.below(&name.to_string_lossy()))));
    let mut all = Vec::new();
    outputs
        .into_iter()
        .try_for_each(|it| add(it, &mut all))
        .map_err(failed(CANNOT_SEND, "Failed to list an output"))?;
    let names = all.iter().map(|output| PathBuf::from(&output.name));
    if let Err(mut reason) = transfer(&all, directory, CANNOT_SEND) {
        reason.text += &match names
            .into_iter()
            .try_for_each(|name| files::copy(&name, &Path::new(spool).join(UNSENT).join(&name)))
        {
            Ok(()) => format!("; the files are kept in {on_host}/{UNSENT} until the job leaves the queue"),
            Err(error) => format!("; the files could not be kept: {error}"),
        };
        return Err(reason);
    }
    match missing.first().filter(|_| remotes.are_required && status.success()) {
        Some(output) => Err(Reason::new(format!("The job has not made {}", output.name), CANNOT_SEND, 2)),
        None => Ok(names.collect()),
    }
}
