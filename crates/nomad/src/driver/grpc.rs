//! One gRPC call: messages after their lengths on a stream of HTTP/2, and a status in its trailers.

use std::future::poll_fn;

use bytes::{Buf, Bytes, BytesMut};
use h2::{RecvStream, SendStream, server::SendResponse};
use hyper::{HeaderMap, Response, header::HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::Message;

const HEADER: usize = 5;
const LONGEST: usize = 16 << 20;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Why a call has failed.
#[derive(Debug)]
pub struct Status {
    code: u16,
    message: String,
}

impl Status {
    pub fn unimplemented(method: &str) -> Self {
        Self { code: 12, message: format!("{method} is not implemented") }
    }
}

/// With the code `Unknown`, as Go's plugins have it. Nomad takes `Unavailable` and `Canceled` for a plugin's death.
impl<E: std::fmt::Display> From<E> for Status {
    fn from(error: E) -> Self {
        Self { code: 2, message: error.to_string() }
    }
}

pub type Result<T = ()> = std::result::Result<T, Status>;

pub struct Requests {
    stream: RecvStream,
    buffer: BytesMut,
}

pub struct Replies(SendStream<Bytes>);

pub fn accept(stream: RecvStream, mut respond: SendResponse<Bytes>) -> Result<(Requests, Replies)> {
    let head = Response::builder().header("content-type", "application/grpc").body(())?;
    Ok((Requests { stream, buffer: BytesMut::new() }, Replies(respond.send_response(head, false)?)))
}

impl Requests {
    pub async fn next<T: Message + Default>(&mut self) -> Result<T> {
        loop {
            if let Some(length) = self.buffer.get(1..HEADER).map(|mut length| length.get_u32() as usize) {
                if length > LONGEST {
                    return Err("the request is larger than 16M".into());
                }
                if self.buffer.len() >= HEADER + length {
                    return Ok(T::decode(&self.buffer.split_to(HEADER + length)[HEADER..])?);
                }
            }
            let data = self.stream.data().await.ok_or("the request has ended early")??;
            self.stream.flow_control().release_capacity(data.len())?;
            self.buffer.extend_from_slice(&data);
        }
    }
}

impl Replies {
    /// Waits until the peer has room for it.
    pub async fn send(&mut self, message: &impl Message) -> Result {
        let body = message.encode_to_vec();
        let mut rest = Bytes::from([&[0][..], &u32::try_from(body.len())?.to_be_bytes(), &body].concat());
        while !rest.is_empty() {
            self.0.reserve_capacity(rest.len());
            let room = poll_fn(|context| self.0.poll_capacity(context)).await.ok_or("the caller has gone")??;
            self.0.send_data(rest.split_to(room.min(rest.len())), false)?;
        }
        Ok(())
    }

    /// Does `work`, unless the caller gives up first.
    pub async fn attend<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            done = work => Ok(done),
            _ = poll_fn(|context| self.0.poll_reset(context)) => Err("the caller has gone".into()),
        }
    }

    pub fn finish(mut self, result: Result) {
        let Status { code, message } = result.err().unwrap_or(Status { code: 0, message: String::new() });
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", code.into());
        if let Ok(message) = HeaderValue::try_from(utf8_percent_encode(&message, ESCAPED).to_string()) {
            trailers.insert("grpc-message", message);
        }
        let _ = self.0.send_trailers(trailers);
    }
}
