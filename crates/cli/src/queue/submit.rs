//! `jobcell submit`.

use std::{
    io::{self, IsTerminal, Write},
    os::unix::ffi::OsStrExt,
};

use jobcell::Text;
use jobcell_agent::api::{Code, Indexes, JobId, Problem, Selector, Submission};
use jobcell_cli::say;
use jobcell_nomad::Placement;
use rustix::fs::Mode;

use crate::{Result, Session, args::Submit, input};

/// A terminal is shown the ids of a larger array as one range.
const MOST_ON_TERMINAL: u64 = 20;

/// The file's job, changed by the options.
fn submission(args: Submit) -> Result<Submission, Problem> {
    if args.each.as_ref().zip(args.file.as_ref()).is_some_and(|(each, file)| each == "-" && file == "-") {
        return Err(Code::Invalid.because("--each and --file cannot both read standard input: name a file for one"));
    }
    let mut job = args.file.as_deref().map(input::job).transpose()?.unwrap_or_default();
    args.job.apply(&mut job.spec);
    if !args.command.is_empty() {
        job.spec.command = args.command.into_iter().map(Text).collect();
    }
    if args.array.is_some() || args.each.is_some() {
        (job.array, job.each) = (args.array, args.each.map(|path| input::lines(&path, args.null)).transpose()?);
    }
    job.id = args.id.or(job.id);
    job.after.extend(args.after);
    job.hold |= args.hold;
    job.priority = args.priority.unwrap_or(job.priority);
    job.request_cpus = args.request_cpus.or(job.request_cpus);
    job.request_memory = args.request_memory.or(job.request_memory);
    job.grow_memory = args.grow_memory.or(job.grow_memory);
    job.log_cap = args.log_cap.or(job.log_cap);
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    job.umask.get_or_insert(umask.bits());
    Ok(job)
}

/// Puts a job into the caller's directory and environment, which mean nothing on another machine.
fn settle(mut job: Submission) -> Result<Submission, Problem> {
    let here = std::env::current_dir();
    let here =
        here.map_err(|error| Code::Invalid.because(format_args!("no current directory ({error}): go to another")))?;
    job.directory = Some(Text(job.directory.take().map(|named| here.join(named)).unwrap_or(here).into()));
    if job.inherit.is_empty() {
        let inherited = std::env::vars_os().map(|(name, value)| (Text(name), Text(value)));
        job.inherit = inherited.filter(|(name, _)| !name.as_bytes().contains(&b'=')).collect();
    }
    job.settle()?;
    job.validate().map(|()| job)
}

/// Prints the id of each job of an array. A thousand lines at a time differ only in their leading digits.
fn print_ids(out: &mut impl Write, array: &JobId, Indexes { first, last }: Indexes) -> io::Result<()> {
    let (mut index, mut block, mut before) = (first, Vec::new(), String::new());
    while index <= last {
        if index < 1000 || index % 1000 != 0 || last - index < 999 {
            writeln!(out, "{array}:{index}")?;
            index += 1;
            continue;
        }
        let lead = format!("{array}:{}", index / 1000);
        if lead.len() != before.len() {
            block = (0..1000).flat_map(|rest| format!("{lead}{rest:03}\n").into_bytes()).collect();
        }
        for (at, (new, _)) in lead.bytes().zip(before.bytes()).enumerate().filter(|(_, (new, old))| new != old) {
            block.chunks_exact_mut(lead.len() + 4).for_each(|line| line[at] = new);
        }
        out.write_all(&block)?;
        (index, before) = (index + 1000, lead);
    }
    Ok(())
}

impl Session {
    pub fn submit(&mut self, args: Submit) -> Result {
        let (wait, json) = (args.wait, args.json);
        let placement = Placement { allocations: args.allocations, reschedule: args.reschedule };
        let job = if self.nomad.is_some() { submission(args)? } else { settle(submission(args)?)? };
        let submitted = self.engine().submit(job, placement)?;
        submitted.notices.iter().for_each(say);
        match submitted.array {
            _ if json => self.json(&submitted)?,
            None => writeln!(self.out, "{}", submitted.id)?,
            Some(all) if all.count() > MOST_ON_TERMINAL && io::stdout().is_terminal() => {
                writeln!(self.out, "{}:{all}", submitted.id)?;
            }
            Some(all) => print_ids(&mut self.out, &submitted.id, all)?,
        }
        self.out.flush()?;
        if wait { self.wait(&[Selector::Id(submitted.id)], None, false) } else { Ok(0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_printed_in_blocks_are_the_ids_printed_one_by_one() {
        for (first, last) in [(0, 0), (1, 12_345), (1000, 1999), (97_999, 102_000)] {
            let mut printed = Vec::new();
            print_ids(&mut printed, &"7".parse().unwrap(), Indexes { first, last }).unwrap();
            assert!(printed == (first..=last).map(|index| format!("7:{index}\n")).collect::<String>().as_bytes());
        }
    }
}
