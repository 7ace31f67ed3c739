//! `condor_submit`.

use std::{
    collections::HashSet,
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use jobcell::surroundings::Url;
use jobcell_agent::api::condor::{NewCluster, SubmitCluster};
use jobcell_cli::say;
use jobcell_condor::{
    classad::Ad,
    launch::{self, Fault, Launch, Site},
    submit::{Cluster, Description, Submitter},
    universe::NODE,
};
use rustix::fs::{Access, Mode, access};

use crate::{
    Result, Session,
    arguments::{Arguments, is, unknown},
    trouble,
};

#[derive(Default)]
struct Options {
    file: Option<String>,
    terse: bool,
    verbose: bool,
    skip_checks: bool,
    /// Where the ads go in place of the queue.
    dry_run: Option<String>,
    json: bool,
}

fn options(mut arguments: Arguments, submitter: &mut Submitter) -> Result<Options> {
    let mut options = Options::default();
    while let Some(word) = arguments.next() {
        match &*word {
            "--dry-run" => options.dry_run = Some("-".into()),
            _ if is(&word, "dry|-run") => options.dry_run = Some(arguments.value(&word)?),
            _ if is(&word, "json") => options.json = true,
            _ if is(&word, "te|rse") => options.terse = true,
            _ if is(&word, "v|erbose") => options.verbose = true,
            _ if is(&word, "di|sable") => options.skip_checks = true,
            _ if is(&word, "sp|ool") || is(&word, "de|bug") || is(&word, "single|-cluster") => {}
            _ if is(&word, "batch-n|ame") => submitter.append(&format!("batch_name = {}", arguments.value(&word)?)),
            _ if is(&word, "q|ueue") => submitter.queue = Some(arguments.by_ref().collect::<Vec<_>>().join(" ")),
            _ if is(&word, "a|ppend") => submitter.append(&arguments.value(&word)?),
            _ if is(&word, "f|ile") => options.file = Some(arguments.value(&word)?),
            _ if word.starts_with('-') && word != "-" => return Err(unknown(&word)),
            _ if word.contains('=') => submitter.before.push(word),
            _ if options.file.is_some() => return Err("give one submit file at a time".into()),
            _ => options.file = Some(word),
        }
    }
    if options.json && options.dry_run.is_none() {
        return Err("--json goes with --dry-run; for the ids of new jobs give -terse".into());
    }
    Ok(options)
}

/// Looks at each of the jobs' files once, so that a wrong name is told now and not in a hold.
#[derive(Default)]
struct Files(HashSet<(PathBuf, Access)>);

impl Files {
    fn check(&mut self, attribute: &str, path: PathBuf, need: Access) -> Result<(), Fault> {
        let is_settled = ["$$(", NODE].iter().all(|mark| !path.to_string_lossy().contains(mark));
        if !is_settled || !self.0.insert((path.clone(), need)) {
            return Ok(());
        }
        let found = match access(&path, need) {
            Err(rustix::io::Errno::NOENT) if need == Access::WRITE_OK => access(path.parent().unwrap_or(&path), need),
            Ok(()) if need == Access::WRITE_OK && path.is_dir() => Err(rustix::io::Errno::ISDIR),
            found => found,
        };
        let verb = if need == Access::WRITE_OK { "write" } else { "use" };
        found.map_err(|errno| Fault { attribute: attribute.into(), why: trouble(verb, &path)(errno) })
    }

    fn check_all(&mut self, ad: &Ad, in_container: bool) -> Result<(), Fault> {
        self.check("Iwd", launch::path(ad, "."), Access::EXEC_OK)?;
        if let Some(program) = ad.given("Cmd").filter(|_| !(in_container && ad.denies("TransferExecutable"))) {
            self.check("Cmd", launch::path(ad, &program), Access::EXISTS)?;
        }
        for input in launch::inputs(ad).iter().filter(|input| launch::transfers(ad) && Url::split(input).is_none()) {
            self.check("TransferInput", launch::path(ad, input), Access::READ_OK)?;
        }
        let written = launch::streams(ad).into_iter().chain([ad.given("UserLog")]);
        for (name, path) in ["In", "Out", "Err", "UserLog"].into_iter().zip(written) {
            let need = if name == "In" { Access::READ_OK } else { Access::WRITE_OK };
            path.into_iter().try_for_each(|path| self.check(name, path.into(), need))?;
        }
        Ok(())
    }
}

fn check(description: &Description, machine: &Ad, options: &Options) -> Result {
    let (anywhere, mut files) = (Path::new("/"), Files::default());
    let site = Site { program: anywhere, directory: anywhere, spool: anywhere, home: anywhere, machine };
    for (proc, ad) in description.cluster.ads().enumerate() {
        let checked = Launch::new(&ad, site).and_then(|(launch, _)| {
            // A container has the files of its output mounted, so they must exist.
            for volume in launch.spec.volume.iter().skip(2).filter(|volume| !volume.read_only) {
                if let jobcell::VolumeSource::Path(path) = &volume.source {
                    let _checked_below = File::options().append(true).create(true).open(path);
                }
            }
            if options.skip_checks || ad.holds("SkipFileChecks") {
                Ok(())
            } else {
                files.check_all(&ad, launch.spec.image.is_some())
            }
        });
        checked.map_err(|Fault { attribute, why }| description.blame(proc, &attribute, why))?;
    }
    Ok(())
}

fn print_ads(cluster: &Cluster, out: &mut impl Write) -> io::Result<()> {
    let mut ads = cluster.ads().take(1).chain(cluster.jobs.iter().zip(0i64..).skip(1).map(|(changes, proc)| {
        let mut changes = changes.clone();
        changes.set("ProcId", proc);
        changes
    }));
    ads.try_for_each(|ad| writeln!(out, "{ad}")).and_then(|()| out.flush())
}

pub fn run(session: &mut Session, arguments: Arguments) -> Result {
    let here = env::current_dir().map_err(trouble("find", "the current directory"))?;
    let environment = env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut submitter = Submitter::new(here, environment.collect());
    submitter.directory.to_str().ok_or("the name of the current directory is not UTF-8: submit from another")?;
    let options = options(arguments, &mut submitter)?;
    let reserved = if options.dry_run.is_none() { Some(session.client()?.get(&NewCluster {})?) } else { None };
    submitter.cluster = reserved.as_ref().map_or(1, |reserved| reserved.cluster);
    let description = submitter.read(options.file.as_deref().unwrap_or("-"))?;
    description.notes.iter().for_each(|note| say(format_args!("note: {note}")));

    let Some(reserved) = reserved else {
        match options.dry_run.as_deref() {
            _ if options.json => serde_json::to_writer(&mut session.out, &description)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(session.out))?,
            Some("-") | None => print_ads(&description.cluster, &mut session.out)?,
            Some(path) => fs::File::create(path)
                .and_then(|file| print_ads(&description.cluster, &mut io::BufWriter::new(file)))
                .map_err(trouble("write", path))?,
        }
        return Ok(());
    };
    check(&description, &reserved.machine.ad, &options)?;
    if options.verbose {
        print_ads(&description.cluster, &mut session.out)?;
    }
    let (Cluster { mut base, jobs }, cluster) = (description.cluster, reserved.cluster);
    let count = jobs.len();
    submitter.environment.get("HOME").into_iter().for_each(|home| base.set("OSHomeDir", &**home));
    if count > 0 {
        let umask = rustix::process::umask(Mode::empty()).as_raw_mode();
        rustix::process::umask(Mode::from_raw_mode(umask));
        session.client()?.get(&SubmitCluster { cluster, base, jobs, umask })?;
    }
    match (options.terse, count) {
        (true, 0) => {}
        (true, _) => writeln!(session.out, "{cluster}.0 - {cluster}.{}", count - 1)?,
        (false, _) => writeln!(
            session.out,
            "Submitting job(s){}\n{count} job(s) submitted to cluster {cluster}.",
            ".".repeat(count.min(100))
        )?,
    }
    Ok(())
}
