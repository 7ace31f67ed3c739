//! Inputs over HTTP and HTTPS.

use std::io;

use indicatif::ProgressBar;
use jobcell_core::surroundings::Url;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use ureq::{Agent, RequestBuilder, typestate::WithoutBody};

use super::{Opened, cache::Kept, credentials};
use crate::{
    Settings,
    download::{Download, Retries},
    http::{self, Response, header},
};

/// What people paste into a URL although it may not stand there.
const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'#');

/// What tells one state of a URL's content from another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Version {
    etag: Option<String>,
    modified: Option<String>,
    length: Option<String>,
    /// A hash of where redirects led, since two files can have the same tag.
    location: String,
}

impl Version {
    fn of(response: &Response) -> Self {
        use ureq::ResponseExt;
        let [etag, modified, length] =
            ["etag", "last-modified", "content-length"].map(|name| header(response, name).map(str::to_owned));
        let uri = response.get_uri();
        let location = format!("{:?}{}", uri.authority(), uri.path());
        let location = crate::stream::sha256(location.as_bytes()).hex().to_owned();
        Self { etag: etag.filter(|etag| !etag.starts_with("W/")), modified, length, location }
    }

    /// The version of an answer, if a change of its content is sure to change it. Servers make tags from times in
    /// whole seconds, so a file that was written in the second of the answer may change again unnoticed.
    fn reliable(response: &Response) -> Option<Self> {
        let version = Self::of(response);
        let is_fresh = version.modified.is_some() && version.modified.as_deref() == header(response, "date");
        (version.validator().is_some() && !is_fresh).then_some(version)
    }

    fn validator(&self) -> Option<&str> {
        self.etag.as_deref().or(self.modified.as_deref())
    }
}

struct Remote {
    agent: Agent,
    url: String,
    authorization: Option<String>,
}

impl Remote {
    fn call(&self, request: RequestBuilder<WithoutBody>) -> io::Result<Response> {
        let request = self.authorization.iter().fold(request, |request, value| request.header("authorization", value));
        request.config().https_only(self.url.starts_with("https:")).build().call().map_err(http::failure)
    }

    /// `If-Modified-Since` would pass a file that was replaced by an older one, so the versions are compared here.
    fn still_has(&self, kept: &Version) -> bool {
        self.call(self.agent.head(&self.url))
            .is_ok_and(|answer| answer.status() == 200 && Version::of(&answer) == *kept)
    }

    /// `None` if the content is still that of `kept`.
    fn get(&self, kept: Option<&Version>) -> io::Result<Option<Response>> {
        match kept.map(|kept| (kept, &kept.etag)) {
            Some((kept, Some(etag))) => match self.call(self.agent.get(&self.url).header("if-none-match", etag))? {
                answer if answer.status() != 304 => return Ok(Some(answer)),
                answer if Version::of(&answer).location == kept.location => return Ok(None),
                _ => {}
            },
            Some((kept, None)) if self.still_has(kept) => return Ok(None),
            _ => {}
        }
        self.call(self.agent.get(&self.url)).map(Some)
    }
}

/// The content of `url`, which is that of `kept` if the server says so.
pub(super) fn open(url: &Url, kept: Option<Kept>, settings: &Settings, progress: &ProgressBar) -> io::Result<Opened> {
    let tail = url.query.map_or_else(|| url.path.to_owned(), |query| format!("{}?{query}", url.path));
    let remote = Remote {
        agent: http::agent(url.host, settings),
        url: format!("{}://{}{}", url.scheme.to_ascii_lowercase(), url.host, utf8_percent_encode(&tail, UNSAFE)),
        authorization: credentials(url).map(|[user, password]| http::basic(&user, &password)),
    };
    let mut retries = Retries::new(settings);
    let first = retries.run(|| {
        let Some(answer) = remote.get(kept.as_ref().map(|kept| &kept.version))? else { return Ok(None) };
        let may_keep = !http::list(&answer, "cache-control").to_ascii_lowercase().contains("no-store");
        Ok(Some((Version::reliable(&answer), may_keep, http::body(answer, 0)?)))
    })?;
    let Some((version, may_keep, first)) = first else {
        let stream = kept.expect("only what is kept can be unchanged").read();
        return Ok(Opened { stream, version: None, is_cached: true });
    };
    let validator = version.as_ref().and_then(Version::validator).map(str::to_owned);
    let reopen = move |offset| {
        let mut request = remote.agent.get(&remote.url);
        if let Some(validator) = validator.as_ref().filter(|_| offset > 0) {
            request = request.header("range", format!("bytes={offset}-")).header("if-range", validator);
        }
        http::body(remote.call(request)?, offset)
    };
    let stream = Box::new(Download::go_on(first, reopen, retries, progress));
    Ok(Opened { stream, version: version.filter(|_| may_keep), is_cached: false })
}
