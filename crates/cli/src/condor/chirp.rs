//! `condor_chirp`, with which a running job reaches its ad, its event log and its initial directory.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
};

use jobcell_agent::api::{
    Selector,
    condor::{Command, ListAds, Verb},
};
use jobcell_condor::{classad::Dialect, launch};

use crate::{
    Result, Session,
    arguments::{Arguments, is, unknown},
    change::{assignment, send},
    trouble,
};

pub fn run(session: &mut Session, mut arguments: Arguments) -> Result {
    let is_allowed = std::env::var_os("JOBCELL_HOME").is_some();
    let id = std::env::var("JOBCELL_ID").ok().filter(|_| is_allowed);
    let id: Selector = id.ok_or("this works only inside a job whose submit file says want_io_proxy = true")?.parse()?;
    let mut page = session.client()?.get(&ListAds { id: id.clone(), ..ListAds::default() })?;
    let ad = page.ads.pop().ok_or("this job did not come from a submit file")?;
    let (call, mut command) = (arguments.value("chirp")?, Command::default());
    match &*call {
        "get_job_attr" | "get_job_attr_delayed" => {
            let value = ad.get(&arguments.value(&call)?).map(|expr| expr.show(Dialect::Old).to_string());
            writeln!(session.out, "{}", value.as_deref().unwrap_or("UNDEFINED"))?;
        }
        "set_job_attr" | "set_job_attr_delayed" => {
            assignment(&mut command, &arguments.value(&call)?, &arguments.value(&call)?)?;
            send(session, &id, &command)?;
        }
        "ulog" => drop(send(session, &id, &Command { verb: Verb::Log, reason: arguments.value(&call)?, ..command })?),
        "remove" => {
            let path = launch::path(&ad, &arguments.value(&call)?);
            fs::remove_file(&path).map_err(trouble("remove", &path))?;
        }
        "fetch" => {
            let (from, to) = (launch::path(&ad, &arguments.value(&call)?), arguments.value(&call)?);
            // Read first, since the two may be one file.
            let bytes = fs::read(&from).map_err(trouble("read", &from))?;
            if to == "-" {
                session.out.write_all(&bytes)?
            } else {
                fs::write(&to, bytes).map_err(trouble("write", &to))?
            }
        }
        "put" => {
            let (mut from, mut mode) = (arguments.value(&call)?, String::from("cwt"));
            if is(&from, "mode") {
                (mode, from) = (arguments.value("-mode")?, arguments.value(&call)?);
            } else if from.len() > 1 && from.starts_with('-') {
                return Err(unknown(&from));
            }
            let (to, mut bytes) = (launch::path(&ad, &arguments.value(&call)?), Vec::new());
            let read = if from == "-" {
                io::stdin().read_to_end(&mut bytes)
            } else {
                File::open(&from).and_then(|mut it| it.read_to_end(&mut bytes))
            };
            read.map_err(trouble("read", &from))?;
            let has = |letter| mode.contains(letter);
            let file = File::options()
                .write(true)
                .append(has('a'))
                .truncate(has('t') && !has('a'))
                .create(has('c'))
                .create_new(has('x'))
                .open(&to);
            file.and_then(|mut file| file.write_all(&bytes)).map_err(trouble("write", &to))?;
        }
        _ => return Err(unknown(&call)),
    }
    Ok(())
}
