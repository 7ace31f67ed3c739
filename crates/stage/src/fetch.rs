//! Bringing a job's inputs into its scratch.

mod cache;
mod command;
mod ftp;
mod web;

pub use cache::Cache;

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::File,
    io::{self, BufRead},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use indicatif::ProgressBar;
use jobcell_core::{
    Size,
    surroundings::{Fetch, Url},
};
use percent_encoding::percent_decode_str;

use crate::{
    Context, Rights, Settings,
    download::Download,
    error::{refuse, show},
    stream::{Ahead, Stream, checked, decompress},
    tree,
    unpack::{self, Attributes, Budget, Content, Style, Writer},
};

const ARCHIVES: [&str; 11] =
    [".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz", ".tar.zst", ".tzst", ".zip"];

/// One job's fetching.
pub struct Fetcher<'a> {
    /// The operator's bounds.
    pub settings: &'a Settings,
    /// Where downloads are kept.
    pub cache: &'a Cache,
    /// Whose rights read the sources and write the files.
    pub rights: &'a Rights,
    /// The job's disk limit. Inputs that pass it fail with [`io::ErrorKind::QuotaExceeded`].
    pub disk: Option<Size>,
    /// Shows how far a download is.
    pub progress: &'a ProgressBar,
}

fn decode(text: &str) -> PathBuf {
    OsStr::from_bytes(&Vec::from_iter(percent_decode_str(text))).into()
}

/// The user and the password of a URL.
fn credentials(url: &Url) -> Option<[String; 2]> {
    let both = url.credentials?;
    let (user, password) = both.split_once(':').unwrap_or((both, ""));
    Some([user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()))
}

enum Source<'a> {
    Local(PathBuf),
    Remote(Url<'a>),
}

/// An input, with what follows from its name.
struct Input<'a> {
    fetch: &'a Fetch,
    source: Source<'a>,
    /// The last part of its path; none for `DIRECTORY/.`, which stands for what is in the directory.
    name: Option<PathBuf>,
}

impl<'a> Input<'a> {
    fn new(fetch: &'a Fetch) -> Self {
        let path = fetch.url().map_or_else(|| PathBuf::from(&fetch.source), |url| decode(url.path));
        let name = path.file_name().filter(|_| !path.as_os_str().as_bytes().ends_with(b"/.")).map(PathBuf::from);
        let is_here = |url: &Url| url.scheme.eq_ignore_ascii_case("file") && matches!(url.host, "" | "localhost");
        Self {
            fetch,
            name,
            source: fetch.url().filter(|url| !is_here(url)).map_or(Source::Local(path), Source::Remote),
        }
    }

    fn is_local(&self) -> bool {
        matches!(self.source, Source::Local(_))
    }

    fn is_archive(&self) -> bool {
        let name = self.name.as_ref().map(|name| name.to_string_lossy().to_ascii_lowercase()).unwrap_or_default();
        self.fetch.unpack.unwrap_or(!self.fetch.executable && ARCHIVES.iter().any(|end| name.ends_with(end)))
    }

    /// Where it goes if it is not unpacked.
    fn place(&self) -> Option<PathBuf> {
        match &self.fetch.to {
            Some(to) if to.as_bytes().ends_with(b"/") || to.as_bytes() == b"." => {
                Some(Path::new(to).join(self.name.as_ref()?))
            }
            Some(to) => Some(to.into()),
            None => self.name.clone(),
        }
    }
}

impl Fetcher<'_> {
    /// Puts the inputs into `directory`, in order. After a failure the directory holds a part of them.
    pub fn fetch(&self, inputs: &[Fetch], directory: &Path) -> io::Result<()> {
        let inputs: Vec<_> = inputs.iter().map(Input::new).collect();
        let mut places = HashSet::new();
        for place in inputs.iter().filter(|input| !input.is_archive()).filter_map(Input::place) {
            if let Some(place) = places.replace(Path::new(".").join(place)) {
                return refuse(format!("two inputs would both be {}: name one with #to=NAME", show(&place)));
            }
        }
        let root = tree::open_directory(directory)?;
        let cached = inputs.iter().any(|input| input.fetch.cache && !input.is_local());
        let shelf = cached.then(|| self.cache.shelf(self.rights.uid())).transpose()?;
        let mut budget = Budget::new(self.settings, self.disk);
        inputs.chunk_by(|a, b| a.is_local() == b.is_local()).try_for_each(|alike| {
            let work = || {
                alike.iter().try_for_each(|input| {
                    let name = input.name.as_deref().map(|name| show(name).to_string());
                    self.progress.set_message(name.unwrap_or_default());
                    let shelf = shelf.as_ref().filter(|_| input.fetch.cache);
                    self.one(input, root.as_fd(), shelf, &mut budget)
                        .context(|| format!("cannot fetch {}", input.fetch))
                })
            };
            // A download needs the host's certificates and programs, and a zip its time zone.
            if alike[0].is_local() {
                self.rights.run_fenced(&["/etc/localtime".as_ref()], work)
            } else {
                self.rights.run(work)
            }
        })
    }

    fn one(
        &self,
        input: &Input,
        root: BorrowedFd,
        shelf: Option<&Arc<OwnedFd>>,
        budget: &mut Budget,
    ) -> io::Result<()> {
        let mut writer = Writer::new(root, Style::Input, budget)?;
        let checksum = input.fetch.checksum.as_ref();
        let mut attributes = Attributes { mode: 0o666, ..Attributes::default() };
        let mut regular = None;
        let stream = match &input.source {
            Source::Remote(url) => self.download(input.fetch, url, shelf)?,
            Source::Local(path) => {
                let file = File::open(path)?;
                let metadata = file.metadata()?;
                if metadata.is_dir() {
                    if checksum.is_some() {
                        return refuse("a directory has no checksum: leave it out, or pack the directory");
                    }
                    let place = input.place().or_else(|| Some(input.fetch.to.as_ref()?.into())).unwrap_or_default();
                    unpack::directory::copy(path, &place, &mut writer)?;
                    return writer.finish();
                }
                // The files of `/proc` have content but no length.
                if metadata.is_file() && metadata.len() > 0 {
                    regular = Some(file.try_clone()?);
                }
                attributes = unpack::directory::attributes(&metadata);
                checked(file, checksum)
            }
        };
        let regular = regular.filter(|_| checksum.is_none());
        if input.is_archive() {
            writer.enter(input.fetch.to.as_ref().map_or(b"", |to| to.as_bytes()))?;
            let mut stream = Ahead::new(stream)?;
            match stream.fill_buf()? {
                [] => return refuse("it is empty, and so no archive"),
                start if unpack::zip::is_zip(start) => unpack::zip::unpack(writer.spool(&mut stream)?, &mut writer)?,
                _ => unpack::tar::unpack(decompress(stream)?, &mut writer)?,
            }
        } else {
            let Some(place) = input.place() else { return refuse("it has no name: give one with #to=NAME") };
            attributes.mode |= if input.fetch.executable { 0o111 } else { 0 };
            match &regular {
                Some(file) => writer.add(place.as_os_str().as_bytes(), attributes, Content::Local(file))?,
                None => {
                    writer.add(place.as_os_str().as_bytes(), attributes, Content::File(&mut Ahead::new(stream)?))?
                }
            }
        }
        writer.finish()
    }

    /// The content of a URL, from the cache if it is sure to be the same.
    fn download(&self, fetch: &Fetch, url: &Url, shelf: Option<&Arc<OwnedFd>>) -> io::Result<Stream> {
        let checksum = fetch.checksum.as_ref();
        let is_web = matches!(&*scheme(url), "http" | "https") && !self.settings.fetchers.contains_key(&scheme(url));
        let open = || if is_web { web::open(url, None, self.settings, self.progress) } else { self.open(fetch, url) };
        // Without a checksum, only a web server can say that a copy is still good.
        let Some(entry) = shelf.filter(|_| is_web || checksum.is_some()).map(|shelf| cache::Entry::new(shelf, fetch))
        else {
            return Ok(checked(open()?.stream, checksum));
        };
        loop {
            let seen = entry.identity();
            let changed = match entry.kept(checksum) {
                Some(kept) if checksum.is_some() => return Ok(kept.read()),
                Some(kept) => Some(web::open(url, Some(kept), self.settings, self.progress)?),
                None => None,
            };
            if let Some(Opened { stream, is_cached: true, .. }) = changed {
                return Ok(stream);
            }
            let slot = entry.claim(self.cache.cap)?;
            // Otherwise another job has downloaded it while we waited.
            if entry.identity() == seen {
                let Opened { stream, version, .. } = changed.map_or_else(open, Ok)?;
                let stream = checked(stream, checksum);
                return Ok(match version.or_else(|| checksum.map(|_| web::Version::default())) {
                    Some(version) => slot.keep(stream, version),
                    None => stream,
                });
            }
        }
    }

    /// Any URL that is not for our own HTTP client.
    fn open(&self, fetch: &Fetch, url: &Url) -> io::Result<Opened> {
        let (settings, scheme) = (self.settings, scheme(url));
        let stream: Stream = match settings.fetchers.get(&scheme) {
            Some(fetcher) => {
                let fetcher = command::Fetcher::new(fetcher, fetch, settings);
                Box::new(Download::start(move |_| fetcher.open(), settings, self.progress)?)
            }
            None if scheme == "ftp" => {
                let file = ftp::Remote::new(url, settings);
                Box::new(Download::start(move |_| file.open(), settings, self.progress)?)
            }
            None => {
                let name = scheme.to_ascii_uppercase();
                return refuse(format!("set JOBCELL_FETCHER_{name} to a command that prints what such a URL holds"));
            }
        };
        Ok(Opened { stream, version: None, is_cached: false })
    }
}

/// What a URL holds.
struct Opened {
    stream: Stream,
    /// By which a copy can later be told to be good, if it may be kept.
    version: Option<web::Version>,
    is_cached: bool,
}

/// A URL's scheme as it is in the name of a variable, but in lower case.
fn scheme(url: &Url) -> String {
    url.scheme.to_ascii_lowercase().replace(['+', '-', '.'], "_")
}
