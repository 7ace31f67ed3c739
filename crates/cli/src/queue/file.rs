//! `jobcell run --file`, which `jobcell` hands over so that it need not know TOML.

use jobcell::Signal;
use jobcell_agent::api::{Code, Problem, Submission};
use jobcell_cli::run::Run;

use crate::input;

pub fn run(run: Run) -> Result<u8, Problem> {
    let job = run.file.as_deref().map(input::job).transpose()?.unwrap_or_default();
    if job != (Submission { spec: job.spec.clone(), ..Submission::default() }) {
        let why = "the file has fields of the queue, such as id, array or priority: use `jobcell submit --file`";
        return Err(Code::Invalid.because(why));
    }
    // Rust programs ignore it, and the job would inherit that.
    jobcell_sys::signals::set_ignored(Signal::PIPE.number(), false);
    Ok(run.run(job.spec))
}
