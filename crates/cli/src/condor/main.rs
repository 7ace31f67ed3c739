//! HTCondor's commands. They are a program of their own, to which `jobcell` hands over for `jobcell condor NAME`, and
//! when it is called through a link named `condor_NAME`.

mod arguments;
mod change;
mod chirp;
mod query;
mod show;
mod submit;
mod tables;
mod wait;

use std::{
    env, fs,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use jobcell::Text;
use jobcell_agent::{
    Client, Home,
    api::{Problem, condor::Verb},
};
use jobcell_cli::say;

use self::arguments::Arguments;

type Run = fn(&mut Session, Arguments) -> Result;

/// Each command's name, what follows it, and what it does.
#[rustfmt::skip]
const COMMANDS: &[(&str, &str, Run)] = &[
    ("submit", "[-terse] [-append LINE] [-batch-name NAME] [NAME=VALUE] [--dry-run --json] [FILE] [-queue ...]", submit::run),
    ("q", "[JOBS] [-nobatch | -hold | -run | -idle | -totals | -analyze] [FORMAT]", query::queue),
    ("history", "[JOBS] [-limit N] [FORMAT]", query::history),
    ("status", "[-constraint EXPRESSION] [FORMAT]", query::status),
    ("rm", "JOBS [-reason TEXT]", |session, arguments| change::order(session, arguments, Verb::Remove)),
    ("hold", "JOBS [-reason TEXT] [-subcode N]", |session, arguments| change::order(session, arguments, Verb::Hold)),
    ("release", "JOBS [-reason TEXT]", |session, arguments| change::order(session, arguments, Verb::Release)),
    ("vacate_job", "JOBS", |session, arguments| change::order(session, arguments, Verb::Vacate)),
    ("qedit", "JOBS NAME VALUE...", change::edit),
    ("wait", "[-wait SECONDS] [-num N] [-status] [-echo] LOG [ID]", wait::run),
    ("chirp", "get_job_attr | set_job_attr | ulog | fetch | put | remove ...", chirp::run),
    ("version", "", |session, _| Ok(writeln!(session.out, "{}", jobcell_condor::banner())?)),
];

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error(transparent)]
    SubmitFile(#[from] jobcell_condor::submit::Remark),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("{}", Text::new(.0))]
    Other(String),
}

impl From<String> for Error {
    fn from(why: String) -> Self {
        Self::Other(why)
    }
}

impl From<&str> for Error {
    fn from(why: &str) -> Self {
        Self::Other(why.into())
    }
}

type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Says what could not be done to which file.
fn trouble<E: std::fmt::Display>(verb: &str, path: impl AsRef<Path>) -> impl FnOnce(E) -> String {
    move |error| format!("cannot {verb} {}: {error}", path.as_ref().display())
}

/// The `jobcell` program.
fn program() -> Result<PathBuf> {
    Ok(env::current_exe().map_err(trouble("read", "/proc/self/exe"))?.with_file_name("jobcell"))
}

/// What every command works with.
struct Session {
    client: Option<Client>,
    out: BufWriter<io::StdoutLock<'static>>,
}

impl Session {
    fn client(&mut self) -> Result<&mut Client> {
        Ok(match &mut self.client {
            Some(client) => client,
            none => none.insert(Client::new(Home::find()?, program()?, |line| say(line))?),
        })
    }

    fn help(&mut self, only: Option<&str>) -> Result {
        for (name, usage, _) in COMMANDS.iter().filter(|(name, ..)| only.is_none_or(|only| only == *name)) {
            writeln!(self.out, "jobcell condor {name} {usage}")?;
        }
        if only.is_none() {
            writeln!(self.out, "jobcell condor links DIRECTORY    makes condor_submit and the others there")?;
        }
        writeln!(self.out, "\nJOBS:   CLUSTER, CLUSTER.PROCESS, OWNER, -constraint EXPRESSION or -all")?;
        Ok(writeln!(
            self.out,
            "FORMAT: -af[:jlhVr,tng] EXPRESSION..., -format FORMAT EXPRESSION, -long or -json, -attributes LIST"
        )?)
    }

    /// Never replaces a file, which may be HTCondor's own.
    fn links(&mut self, mut arguments: Arguments) -> Result {
        let (directory, program) = (PathBuf::from(arguments.value("links")?), program()?);
        let names = COMMANDS.iter().map(|(name, ..)| *name).chain(["job_wrapper"]);
        let links = names.map(|name| directory.join(format!("condor_{name}")));
        let missing: Vec<_> = links.filter(|link| fs::read_link(link).ok().as_ref() != Some(&program)).collect();
        if let Some(link) = missing.iter().find(|link| link.symlink_metadata().is_ok()) {
            return Err(format!("{} exists and is not jobcell's: choose another directory", link.display()).into());
        }
        fs::create_dir_all(&directory).map_err(trouble("make", &directory))?;
        Ok(missing
            .iter()
            .try_for_each(|link| std::os::unix::fs::symlink(&program, link).map_err(trouble("make", link)))?)
    }

    fn run(&mut self) -> Result {
        let words =
            env::args_os().skip(1).map(|word| word.into_string().map_err(|word| format!("{word:?} is not UTF-8")));
        let mut arguments = Arguments::new(words.collect::<Result<_, _>>()?);
        let name = arguments.next().unwrap_or("help".into());
        match COMMANDS.iter().find(|(known, ..)| *known == name) {
            Some(_) if arguments.asks_for_help() => self.help(Some(&name)),
            Some((_, _, run)) => run(self, arguments),
            None if name == "links" => self.links(arguments),
            None if ["help", "--help", "-help", "-h"].contains(&&*name) => self.help(None),
            None => Err(format!("there is no command `{name}`: `jobcell condor help` lists them").into()),
        }
    }
}

/// Any failure is exit status 1, as with HTCondor.
fn main() -> ExitCode {
    let mut session = Session { client: None, out: BufWriter::with_capacity(1 << 16, io::stdout().lock()) };
    let done = session.run();
    match session.out.flush().map_err(Error::from).and(done) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => say(error),
    }
    ExitCode::FAILURE
}
