//! Turns HTTP requests into the API's types, and replies and problems back.

use axum::{
    Extension, Json, Router,
    extract::{FromRequestParts, RawPathParams, Request},
    http::request::Parts,
    response::{IntoResponse, Response},
    routing::{MethodFilter, get, on},
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body;
use jobcell::Size;
use serde_json::Value;

use super::{Context, bulk, document::Document, share::Share};
use crate::api::{Code, Operation, Problem, Submission, Target};

/// The size above which a body waits for its user's other large ones.
const LARGE: u64 = 256 << 10;
/// A body of this size is read so quickly that other callers can wait for it.
const SMALL: usize = 16 << 10;

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.code.status(), Json(self)).into_response()
    }
}

/// Reads a request. A body is JSON whatever its header says, and an empty one is `{}`.
async fn read<O: Operation>(share: &Share, request: Request) -> Result<(O::Target, O, Parts), Problem> {
    let invalid = |error: &dyn std::fmt::Display| Code::Invalid.because(error);
    let (mut parts, body) = request.into_parts();
    let path = RawPathParams::from_request_parts(&mut parts, &()).await.map_err(|error| invalid(&error))?;
    let target = Target::from_segment(path.iter().next().map_or("", |(_, segment)| segment))?;
    let query = parts.uri.query().unwrap_or_default();
    if !O::has_body() {
        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        return Ok((target, serde_path_to_error::deserialize(pairs).map_err(|error| invalid(&error))?, parts));
    }
    if !query.is_empty() {
        return Err(invalid(&"this request takes no query: put its fields into a JSON body"));
    }
    let most = Size::from_bytes(O::MOST_BYTES as u64);
    let too_large = || Code::TooLarge.because(format_args!("the request is larger than {most}: split it"));
    if body.size_hint().lower() > most.bytes() {
        return Err(too_large());
    }
    let body = Limited::new(body, O::MOST_BYTES).collect().await;
    let body =
        body.map_err(|error| if error.is::<LengthLimitError>() { too_large() } else { invalid(&error) })?.to_bytes();
    let operation = if body.len() as u64 > LARGE {
        let weigh = |body: &[u8]| match O::PATH {
            Submission::PATH => bulk::check(body),
            crate::api::condor::SubmitCluster::PATH => bulk::check_ads(body),
            _ => Ok(()),
        };
        share.thread(move || weigh(&body).and_then(|()| parse(&body))).await?
    } else if body.len() > SMALL {
        share.thread(move || parse(&body)).await?
    } else {
        parse(&body)
    };
    Ok((target, operation?, parts))
}

fn parse<O: Operation>(body: &[u8]) -> Result<O, Problem> {
    let invalid = |error: &dyn std::fmt::Display| Code::Invalid.because(error);
    let body = if body.is_empty() { b"{}" } else { body.trim_ascii_start() };
    // Serde would read an array as the fields in their order.
    if !body.starts_with(b"{") {
        return Err(invalid(&"the body is not a JSON object"));
    }
    let mut json = serde_json::Deserializer::from_slice(body);
    let operation = serde_path_to_error::deserialize(&mut json).map_err(|error| invalid(&error))?;
    json.end().map_err(|error| invalid(&error))?;
    Ok(operation)
}

/// Writes one request into the document.
type Describe = fn(&mut Document);

#[derive(Default)]
pub struct Routes {
    router: Router,
    operations: Vec<Describe>,
}

impl Routes {
    /// Serves a request whose reply is JSON.
    pub fn json<O: Operation, F>(self, handler: fn(Context, O::Target, O) -> F) -> Self
    where
        F: Future<Output = Result<O::Reply, Problem>> + Send + 'static,
    {
        self.raw(Document::json::<O>, move |context, target, operation, _| async move {
            handler(context, target, operation).await.map(|reply| Json(reply).into_response())
        })
    }

    /// Serves a request with a reply of the handler's own making.
    pub fn raw<O: Operation, F>(
        mut self,
        describe: Describe,
        handler: impl Fn(Context, O::Target, O, Parts) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Response, Problem>> + Send + 'static,
    {
        let serve = move |Extension(context): Extension<Result<Context, Problem>>, request: Request| async move {
            let context = context?;
            let is_large = request.body().size_hint().upper().is_none_or(|size| size > LARGE);
            let turn = if is_large { Some(context.share.large.clone().lock_owned().await) } else { None };
            let (target, operation, parts) = read::<O>(&context.share, request).await?;
            let reply = handler(context, target, operation, parts);
            if O::METHOD == hyper::Method::GET || O::ENDS_WITH_CALLER {
                drop(turn);
                return reply.await;
            }
            // A change is seen through even if the caller goes away.
            tokio::spawn(async move { (reply.await, turn).0 })
                .await
                .map_err(|error| Code::Unavailable.because(error))?
        };
        let method = MethodFilter::try_from(O::METHOD).expect("a standard method");
        self.router = self.router.route(O::PATH, on(method, serve));
        self.operations.push(describe);
        self
    }

    pub fn document(&self) -> Value {
        let mut document = Document::new();
        self.operations.iter().for_each(|describe| describe(&mut document));
        document.finish()
    }

    pub fn router(self) -> Router {
        self.router
            .route("/v1/openapi.json", get(async || Json(super::openapi())))
            .fallback(async || Code::NotFound.because("there is no such path: /v1/openapi.json lists them"))
            .method_not_allowed_fallback(async || Code::WrongMethod.because("this path does not take this method"))
    }
}
