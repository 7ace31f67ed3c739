//! What the server answers. Of the agent's API it passes on only what the page uses, which starts no new command.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Path, RawQuery},
    http::header::CONTENT_TYPE,
    middleware,
    response::{IntoResponse, Response},
    routing::{MethodFilter, get, on},
};
use jobcell_agent::{
    Client,
    api::{self, Code, JobId, Operation, Selector, Target, views},
};

use super::guard::{self, Tokens};
use crate::{Error, Result, args::Format, export, metrics, rightsize};

/// The most bytes of a log in one answer.
const LOG_TAIL: u64 = 1 << 20;
/// An export is held in memory, so that one that fails is not taken for a whole one.
const MOST_EXPORTED: u64 = 250_000;

macro_rules! files {
    ($($type:literal: $($name:literal)*,)*) => {
        &[$($((concat!("/", $name), $type, include_str!(concat!("page/", $name))),)*)*]
    };
}

/// The path, the type and the text of each file of the page.
const FILES: &[(&str, &str, &str)] = files! {
    "text/html; charset=utf-8": "index.html",
    "text/css; charset=utf-8": "style.css",
    "image/svg+xml": "icon.svg",
    "text/javascript; charset=utf-8": "actions.js" "api.js" "app.js" "array.js" "chart.js" "diagnosis.js" "dom.js"
        "format.js" "home.js" "job.js" "list.js" "log.js" "parts.js",
};

pub fn is_file(path: &str) -> bool {
    path == "/" || FILES.iter().any(|(name, ..)| *name == path)
}

/// Runs `work` with a client, on a thread that may block.
async fn ask<T: IntoResponse>(work: impl FnOnce(&mut Client) -> Result<T> + Send + 'static) -> Response {
    let answer =
        tokio::task::spawn_blocking(|| Ok(work(&mut crate::client(|line| jobcell_cli::say(line))?)?.into_response()));
    match answer.await.unwrap_or_else(|error| Err(Error::Output(error.into()))) {
        Ok(response) => response,
        Err(Error::Refused(problem)) => problem.into_response(),
        Err(error) => Code::Unavailable.because(error).into_response(),
    }
}

fn from_query<O: Operation>(query: Option<String>) -> Result<O> {
    Ok(serde_urlencoded::from_str(&query.unwrap_or_default()).map_err(|error| Code::Invalid.because(error))?)
}

/// Passes a request on to the agent, after `amend` has had its say.
fn pass_with<O: Operation>(router: Router, amend: fn(O) -> O) -> Router {
    let serve = move |id: Option<Path<String>>, RawQuery(query): RawQuery, body: Bytes| {
        ask(move |client| {
            let target = O::Target::from_segment(id.as_ref().map_or("", |id| id))?;
            let invalid = |error: &dyn std::fmt::Display| Code::Invalid.because(error);
            let operation = match O::has_body() {
                true => {
                    serde_json::from_slice(&body).and_then(serde_json::from_value).map_err(|error| invalid(&error))?
                }
                false => from_query(query)?,
            };
            Ok(client.relay(&target, &amend(operation))?.map(Body::from))
        })
    };
    router.route(O::PATH, on(MethodFilter::try_from(O::METHOD).expect("a standard method"), serve))
}

fn pass<O: Operation>(router: Router) -> Router {
    pass_with::<O>(router, |operation| operation)
}

fn download(client: &mut Client, id: JobId, format: Format) -> Result<Vec<u8>> {
    if client.call(&id, &api::Show {})?.count > MOST_EXPORTED {
        let why = format_args!("{id} has more than {MOST_EXPORTED} jobs: use `jobcell export {id}`");
        return Err(Code::TooLarge.because(why).into());
    }
    let mut file = Vec::new();
    export::write(client, Selector::Id(id), format, &mut file).map(|()| file)
}

/// A job's explanation, with the `titles` of its causes.
fn explain(client: &mut Client, id: JobId, query: Option<String>) -> Result<Json<serde_json::Value>> {
    let explanation = client.call(&id, &from_query::<api::Explain>(query)?)?;
    let mut json = serde_json::json!(explanation);
    json["titles"] = explanation.causes.iter().map(|cause| cause.title()).collect();
    Ok(Json(json))
}

pub fn router(tokens: Tokens) -> Router {
    let passed: &[fn(Router) -> Router] = &[
        pass::<views::GetOverview>,
        pass::<views::ListRunning>,
        pass::<views::Search>,
        pass::<api::Show>,
        pass::<api::Kill>,
        pass::<api::Retry>,
        pass::<api::Hold>,
        pass::<api::Release>,
        |router| {
            pass_with(router, |read: api::ReadLog| api::ReadLog {
                last: Some(read.last.unwrap_or(LOG_TAIL).min(LOG_TAIL)),
                wait: None,
                ..read
            })
        },
    ];
    let mut router = passed.iter().fold(Router::new(), |router, add| add(router));
    for &(path, kind, text) in FILES {
        let path = if path == "/index.html" { "/" } else { path };
        router = router.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], text) }));
    }
    let exported = |format| get(move |Path(id): Path<String>| ask(move |client| download(client, id.parse()?, format)));
    let sized = |Path(id): Path<String>| ask(move |client| Ok(Json(rightsize::measure(client, &id.parse()?)?)));
    let explained = |Path(id): Path<String>, RawQuery(query)| ask(move |client| explain(client, id.parse()?, query));
    let scraped = || ask(|client| Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics::gather(client)?)));
    router
        .route("/v1/jobs/{id}/export.csv", exported(Format::Csv))
        .route("/v1/jobs/{id}/export.jsonl", exported(Format::Jsonl))
        .route("/v1/jobs/{id}/rightsize", get(sized))
        .route(api::Explain::PATH, get(explained))
        .route("/metrics", get(scraped))
        .fallback(async || Code::NotFound.because("there is no such page"))
        .layer(middleware::from_fn_with_state(Arc::new(tokens), guard::check))
}
