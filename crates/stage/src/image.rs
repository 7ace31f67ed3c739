//! Container images: pulling them, and keeping each layer unpacked once for all jobs.

mod account;
mod challenge;
mod local;
mod login;
mod manifest;
mod merged;
mod registry;
mod store;

pub use account::Account;
pub use store::Store;

use std::{
    collections::BTreeMap,
    io,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use indicatif::ProgressBar;
use jobcell_core::surroundings::{Checksum, ImageName, ImageSource, Pull};
use serde::{Deserialize, Serialize};

use crate::{
    Context, Rights, Settings,
    error::refuse,
    stream::{Ahead, Checked, Stream, checked, decompressor, sha256},
    unpack::{self, Content},
};
use manifest::{Blob, Config, MOST_LAYERS};

/// As many downloads at once as keep a fast link and a few cores busy.
const LAYERS_AT_ONCE: usize = 6;

/// An image that is ready to run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Image {
    /// The lower directories of its overlay, the bottom one first. None is there twice.
    pub layers: Vec<PathBuf>,
    /// What comes before the command.
    pub entrypoint: Vec<String>,
    /// The command, if the job has none.
    pub command: Vec<String>,
    /// Its variables.
    pub env: BTreeMap<String, String>,
    /// `USER[:GROUP]`, as its own `/etc/passwd` and `/etc/group` name them.
    pub user: Option<String>,
    /// The directory to start in.
    pub workdir: Option<String>,
}

/// A place that has an image's layers.
trait Origin: Sync {
    fn open(&self, layer: &Blob, progress: &ProgressBar) -> io::Result<Stream>;
}

/// One job's getting of an image.
pub struct Puller<'a> {
    /// The operator's bounds and logins.
    pub settings: &'a Settings,
    /// Where layers are kept.
    pub store: &'a Store,
    /// Whose rights read an image from a path.
    pub rights: &'a Rights,
    /// A name for the job. The layers stay until [`Store::release`] is called with it.
    pub holder: &'a str,
    /// Shows how far the layers are.
    pub progress: &'a ProgressBar,
}

impl Puller<'_> {
    /// The image, with whatever it takes to get it.
    pub fn pull(&self, source: &ImageSource, pull: Pull) -> io::Result<Image> {
        self.progress.set_message(source.to_string());
        let get = || match (self.store.cached(source, pull, self.holder)?, source) {
            (Some(image), _) => Ok(image),
            (None, ImageSource::Registry(_)) if pull == Pull::Never => refuse("it is not here, and --pull is never"),
            (None, ImageSource::Registry(name)) => self.pull_from_registry(name),
            (None, ImageSource::Local { path, name }) => {
                let files = local::Files::open(path, self.rights, self.store, self.settings)?;
                let (config, layers) = files.find(name.as_deref())?;
                self.unpack_all(&files, &config, &layers).map(|()| self.store.image(config))
            }
        };
        get().context(|| format!("cannot get the image {source}"))
    }

    fn pull_from_registry(&self, name: &ImageName) -> io::Result<Image> {
        let registry = registry::Repository::connect(name, self.settings);
        let (config, layers) = registry.find()?;
        self.unpack_all(&registry, &config, &layers)?;
        self.store.remember(name, &config)?;
        Ok(self.store.image(config))
    }

    fn unpack_all(&self, origin: &dyn Origin, config: &Config, blobs: &[Blob]) -> io::Result<()> {
        config.check(blobs.len())?;
        self.store.hold(self.holder, config.layers())?;
        let mut missing: Vec<_> = config.layers().iter().zip(blobs).filter(|(id, _)| !self.store.has(id)).collect();
        // The largest goes first, since it is the one that the others can hide behind.
        missing.sort_by_key(|(_, blob)| blob.size);
        let workers = missing.len().min(LAYERS_AT_ONCE);
        let (waiting, failed) = (Mutex::new(missing), AtomicBool::new(false));
        let next = || waiting.lock().ok()?.pop().filter(|_| !failed.load(Ordering::Relaxed));
        let work = || {
            std::iter::from_fn(next).try_for_each(|(id, blob)| {
                let unpacked = self
                    .store
                    .add(id, self.settings, |writer| unpack::tar::unpack(self.open(origin, id, blob)?, writer));
                unpacked
                    .inspect_err(|_| failed.store(true, Ordering::Relaxed))
                    .context(|| format!("layer {:.12}", id.hex()))
            })
        };
        thread::scope(|scope| {
            let threads = (0..workers).map(|_| thread::Builder::new().spawn_scoped(scope, work));
            let threads = threads.collect::<io::Result<Vec<_>>>()?;
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(|why| std::panic::resume_unwind(why)))
        })?;
        self.mend(config)
    }

    /// See [`merged::mending`].
    fn mend(&self, config: &Config) -> io::Result<()> {
        let (layers, Some(id)) = self.store.stack(config) else { return Ok(()) };
        self.store.hold(self.holder, std::slice::from_ref(&id))?;
        self.store.add(&id, self.settings, |writer| {
            let implied = layers.iter().map(|layer| Ok((layer.as_path(), Store::implied(layer)?)));
            merged::mending(&layers, &implied.collect::<io::Result<_>>()?).iter().try_for_each(|(path, meant)| {
                writer.add(path.as_os_str().as_bytes(), unpack::directory::attributes(meant), Content::Directory)
            })
        })
    }

    /// A layer as a plain tar stream, checked both as it is stored and as it is unpacked.
    fn open(&self, origin: &dyn Origin, id: &Checksum, blob: &Blob) -> io::Result<Ahead> {
        let digest = blob.path.is_none().then(|| blob.digest()).transpose()?;
        let stored = checked(origin.open(blob, self.progress)?, digest.as_ref());
        match decompressor(Ahead::new(stored)?)? {
            Ok(plain) => Ahead::new(Checked::new(plain, id)),
            Err(plain) if digest.as_ref() == Some(id) => Ok(plain),
            Err(plain) => Ahead::new(Checked::new(plain, id)),
        }
    }
}

impl Store {
    /// The image, if `pull` lets the store answer and it has all of it. This is quick. See [`Puller::holder`].
    pub fn cached(&self, source: &ImageSource, pull: Pull, holder: &str) -> io::Result<Option<Image>> {
        let ImageSource::Registry(name) = source else { return Ok(None) };
        let config = self.config_of(name).filter(|_| pull != Pull::Always || name.digest.is_some());
        let Some(config) = config else { return Ok(None) };
        self.hold(holder, config.layers())?;
        if !config.layers().iter().all(|layer| self.has(layer)) {
            return Ok(None);
        }
        let mending = self.stack(&config).1;
        self.hold(holder, mending.as_slice())?;
        Ok(mending.is_none_or(|layer| self.has(&layer)).then(|| self.image(config)))
    }

    /// The directories of an image's layers, and the name of the layer that mends them, if they may need one.
    fn stack(&self, config: &Config) -> (Vec<PathBuf>, Option<Checksum>) {
        let mut layers = Vec::new();
        // An overlay takes no directory twice, and does not look whether a layer's top is opaque.
        for layer in config.layers().iter().rev().map(|id| self.files(id)) {
            let hides_all = unpack::is_opaque(&layer);
            if !layers.contains(&layer) {
                layers.push(layer);
            }
            if hides_all {
                break;
            }
        }
        layers.reverse();
        let may_need = layers.len() < MOST_LAYERS && layers.iter().skip(1).any(|layer| Self::implies(layer));
        let name = || sha256(String::from_iter(config.layers().iter().map(|id| format!("mending {id}\n"))).as_bytes());
        (layers, may_need.then(name))
    }

    fn image(&self, config: Config) -> Image {
        let (mut layers, mending) = self.stack(&config);
        let mends = |layer: &PathBuf| layer.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        layers.extend(mending.map(|id| self.files(&id)).filter(mends));
        let run = config.config.unwrap_or_default();
        let variables = run.env.iter().flatten().filter_map(|variable| variable.split_once('='));
        Image {
            layers,
            env: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            // Builders write this for none.
            entrypoint: run.entrypoint.filter(|words| *words != [""]).unwrap_or_default(),
            command: run.cmd.unwrap_or_default(),
            user: run.user.filter(|user| !user.is_empty()),
            workdir: run.working_dir.filter(|directory| !directory.is_empty()),
        }
    }
}
