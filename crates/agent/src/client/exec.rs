//! Runs a command inside a job on the caller's descriptors.

use std::{io::IoSlice, mem::MaybeUninit, os::fd::BorrowedFd};

use hyper::header::{self, HeaderValue};
use hyper_util::rt::TokioIo;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use tokio::{io::AsyncReadExt, net::UnixStream};

use super::{Client, request};
use crate::api::{Code, Exec, JobId, PASS_FDS, Problem};

impl Client {
    /// Runs a command inside a job with `stdio` as its own, and gives its exit status as a shell would.
    pub fn exec(&mut self, id: &JobId, exec: &Exec, stdio: [BorrowedFd; 3]) -> Result<u8, Problem> {
        let mut request = request(id, exec)?;
        request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        request.headers_mut().insert(header::UPGRADE, HeaderValue::from_static(PASS_FDS));
        // Nothing runs before the descriptors are sent, so the request can be repeated.
        let upgraded = self.send(&request, true, async |response| hyper::upgrade::on(response).await)?;
        let ended = self.runtime.block_on(async {
            let parts = upgraded.downcast::<TokioIo<UnixStream>>().ok()?;
            let mut stream = parts.io.into_inner();
            if parts.read_buf.is_empty() {
                stream.read_u8().await.ok()?;
            }
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
            let mut messages = SendAncillaryBuffer::new(&mut space);
            messages.push(SendAncillaryMessage::ScmRights(&stdio));
            rustix::net::sendmsg(&stream, &[IoSlice::new(&[0])], &mut messages, SendFlags::NOSIGNAL).ok()?;
            let mut answer = Vec::new();
            stream.read_to_end(&mut answer).await.ok()?;
            serde_json::from_slice(&answer).ok()
        });
        ended.unwrap_or_else(|| {
            Err(Code::Unavailable.because("the agent ended, and the command with it; the job runs on"))
        })
    }
}
