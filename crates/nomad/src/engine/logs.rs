//! A job's output, from the files of its allocation on its node.

use std::{
    io::{self, Write},
    thread,
    time::Duration,
};

use jobcell::{Outcome, Text};
use jobcell_agent::api::{Code, JobId, Problem, ReadLog};
use serde_json::Value;
use ureq::http::Method;

use super::{Nomad, TASK, name_of};
use crate::array::{STATE, log_name};

const CHUNK: usize = 4 << 20;
const LOOK_AGAIN: Duration = Duration::from_millis(500);

impl Nomad {
    /// Copies a file from `offset` to its end, and says whether it is there.
    fn copy(
        &self,
        allocation: &str,
        name: &str,
        offset: &mut usize,
        sink: &mut dyn Write,
    ) -> Result<io::Result<bool>, Problem> {
        let (path, file) = (format!("client/fs/readat/{allocation}"), format!("{TASK}/{STATE}/{name}"));
        loop {
            let query = [("path", &*file), ("offset", &offset.to_string()), ("limit", &CHUNK.to_string())];
            let bytes = match self.http.send(Method::GET, &path, &query, &Value::Null, Duration::ZERO) {
                Err(problem) if problem.code == Code::NotFound || problem.message.contains("no such file") => {
                    return Ok(Ok(false));
                }
                page => page?.body,
            };
            *offset += bytes.len();
            match sink.write_all(&bytes).and_then(|()| sink.flush()) {
                Ok(()) if bytes.len() == CHUNK => {}
                written => return Ok(written.map(|()| true)),
            }
        }
    }

    /// As [`Client::copy_log`](jobcell_agent::Client::copy_log), for one job that has just been listed.
    pub fn copy_log(&mut self, id: &JobId, read: ReadLog, sink: &mut dyn Write) -> Result<io::Result<()>, Problem> {
        let (name, mut offset, mut wanted) = (name_of(id)?, 0, read.attempt);
        loop {
            let batch = self.batches.get(name).ok_or_else(|| super::unknown(id))?;
            let index = batch.select(Some(id))?.first;
            let tries = batch.tries(index);
            let number = *wanted.get_or_insert(tries.len() as u32);
            let attempt = tries.get((number as usize).wrapping_sub(1));
            let attempt =
                attempt.ok_or_else(|| Code::NotFound.because(format_args!("{id} has no attempt {number}")))?;
            let (item, is_capped) = (&attempt.item, batch.array.submission.log_cap.is_some());
            let is_last = item.report.is_some() || read.wait.is_none();
            let has_file = item.logs[usize::from(read.stderr)];
            let may_have =
                has_file || item.started.is_some() && item.report.as_ref().is_none_or(|it| it.outcome == Outcome::Lost);
            // The files of a capped log change places, so it cannot be followed.
            if let Some(allocation) = attempt.allocation.filter(|_| may_have && (is_last || !is_capped)) {
                let file = log_name(index, read.stderr);
                if is_capped && let Err(error) = self.copy(&allocation.id, &format!("{file}.1"), &mut 0, sink)? {
                    return Ok(Err(error));
                }
                match self.copy(&allocation.id, &file, &mut offset, sink)? {
                    Err(error) => return Ok(Err(error)),
                    Ok(false) if has_file => {
                        let node = Text::new(&allocation.node_name);
                        let why = format_args!("the output of {id} is gone: {node} has removed its allocation");
                        return Err(Code::NotFound.because(why));
                    }
                    Ok(_) => {}
                }
            }
            if is_last {
                return Ok(Ok(()));
            }
            thread::sleep(LOOK_AGAIN);
            self.refresh(Some(id), Duration::ZERO)?;
        }
    }
}
