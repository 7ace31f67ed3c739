//! Unpacked layers, shared by all images and jobs.
//!
//! | Path | Holds |
//! | --- | --- |
//! | `layers/ID/files` | a layer, by the checksum of its plain tar; the time of `layers/ID` is that of its last use |
//! | `layers/ID/implied` | its directories that have no entry in the tar, if there are any |
//! | `layers/ID/size` | the space that it takes |
//! | `layers/ID/boot` | the boot in which it was made, until it is known to be on the disk |
//! | `names/HASH` | the configuration that a name in a registry last stood for |
//! | `holds/HOLDER` | the layers of one job |
//! | `work/ID`, `work/ID.lock` | a layer on its way in or out, and the lock of whoever moves it |

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, fs::PermissionsExt},
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use jobcell_core::{
    Size,
    surroundings::{Checksum, ImageName},
};
use rustix::fs::{CWD, Mode, OFlags, openat, syncfs};

use super::manifest::{self, Config};
use crate::{
    Settings, claim,
    error::if_there,
    stream::sha256,
    tree,
    unpack::{Budget, Style, Writer},
};

/// By then the kernel has written a new layer out by itself, so making sure of it is cheap.
const SETTLED: Duration = Duration::from_secs(60);

/// The store of images. Only its owner may enter it, since layers have set-ID programs.
#[derive(Debug, Clone)]
pub struct Store(PathBuf);

fn boot() -> io::Result<Vec<u8>> {
    fs::read("/proc/sys/kernel/random/boot_id")
}

fn list(directory: PathBuf) -> io::Result<Vec<PathBuf>> {
    if_there(fs::read_dir(directory))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

impl Store {
    /// The store in `directory`, which is made when it is first needed.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self(directory.into())
    }

    fn part(&self, name: &str) -> io::Result<PathBuf> {
        let part = self.0.join(name);
        if !part.exists() {
            tree::make_private(&self.0).and_then(|()| tree::make_private(&part))?;
        }
        Ok(part)
    }

    fn layer(&self, id: &Checksum) -> PathBuf {
        self.0.join("layers").join(id.hex())
    }

    pub(super) fn files(&self, id: &Checksum) -> PathBuf {
        self.layer(id).join("files")
    }

    /// Whether one of a layer's directories has no entry in its tar.
    pub(super) fn implies(files: &Path) -> bool {
        files.with_file_name("implied").exists()
    }

    /// Those directories.
    pub(super) fn implied(files: &Path) -> io::Result<BTreeSet<PathBuf>> {
        let list = if_there(fs::read(files.with_file_name("implied")))?.unwrap_or_default();
        Ok(list.split(|byte| *byte == 0).map(|path| OsStr::from_bytes(path).into()).collect())
    }

    pub(super) fn nameless_file(&self) -> io::Result<File> {
        Ok(openat(CWD, self.part("work")?, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR)?.into())
    }

    /// Whether a layer is here and whole. A pull does not wait for the disk, so one that a power cut may have torn
    /// counts as missing.
    pub(super) fn has(&self, id: &Checksum) -> bool {
        let check = || -> io::Result<bool> {
            let (layer, mark) = (File::open(self.layer(id))?, self.layer(id).join("boot"));
            if let Some(made_in) = if_there(fs::read(&mark))? {
                if made_in != boot()? {
                    return Ok(false);
                }
                if if_there(mark.metadata())?.is_some_and(|it| it.modified().is_ok_and(is_settled)) {
                    syncfs(&layer)?;
                    if_there(fs::remove_file(mark))?;
                }
            }
            layer.set_modified(SystemTime::now())?;
            Ok(self.files(id).is_dir())
        };
        check().unwrap_or(false)
    }

    /// Runs `work` with a clean place for one layer, as the only one to do so.
    fn with_place(&self, id: &str, work: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let place = self.part("work")?.join(id);
        let lock = place.with_extension("lock");
        let _held = claim::wait(CWD, &lock)?;
        let done = tree::remove(&place).and_then(|()| work(&place));
        done.and(tree::remove(&place).and_then(|()| fs::remove_file(lock)))
    }

    /// Lets `fill` write a layer, unless another job has done so meanwhile.
    pub(super) fn add(
        &self,
        id: &Checksum,
        settings: &Settings,
        fill: impl FnOnce(&mut Writer) -> io::Result<()>,
    ) -> io::Result<()> {
        self.with_place(id.hex(), |place| {
            if self.has(id) {
                return Ok(());
            }
            if_there(fs::rename(self.layer(id), place))?;
            tree::remove(place)?;
            let files = place.join("files");
            fs::create_dir_all(&files)?;
            fs::set_permissions(&files, Permissions::from_mode(0o755))?;
            let mut budget = Budget::new(settings, None);
            let mut writer = Writer::new(tree::open_directory(&files)?.as_fd(), Style::Layer, &mut budget)?;
            fill(&mut writer)?;
            let implied = writer.implied();
            writer.finish()?;
            if !implied.is_empty() {
                fs::write(place.join("implied"), implied)?;
            }
            fs::write(place.join("size"), budget.taken().to_string())?;
            fs::write(place.join("boot"), boot()?)?;
            fs::rename(place, self.part("layers")?.join(id.hex()))
        })
    }

    fn name_file(name: &ImageName) -> String {
        sha256(name.to_string().as_bytes()).hex().to_owned()
    }

    pub(super) fn config_of(&self, name: &ImageName) -> Option<Config> {
        manifest::read(File::open(self.0.join("names").join(Self::name_file(name))).ok()?, None).ok()
    }

    pub(super) fn remember(&self, name: &ImageName, config: &Config) -> io::Result<()> {
        let name = Self::name_file(name);
        self.with_place(&name, |place| {
            fs::write(place, serde_json::to_vec(config)?)?;
            fs::rename(place, self.part("names")?.join(&name))
        })
    }

    /// Keeps layers from [`Store::collect`], whether they are here yet or not. A hold outlives a crash.
    pub(super) fn hold(&self, holder: &str, layers: &[Checksum]) -> io::Result<()> {
        let holds = self.part("holds")?;
        let lock = File::open(&holds)?;
        lock.lock_shared()?;
        let mut file = File::options().create(true).append(true).open(holds.join(holder))?;
        io::Write::write_all(
            &mut file,
            layers.iter().map(|id| format!("{}\n", id.hex())).collect::<String>().as_bytes(),
        )
    }

    /// Ends a job's hold on its layers, and removes what killed pulls have left. This can be repeated.
    pub fn release(&self, holder: &str) -> io::Result<()> {
        if_there(fs::remove_file(self.0.join("holds").join(holder)))?;
        for lock in list(self.0.join("work"))?.iter().filter(|path| path.extension().is_some()) {
            if let Some(_held) = claim::abandoned(CWD, lock)? {
                tree::remove(&lock.with_extension(""))?;
                fs::remove_file(lock)?;
            }
        }
        Ok(())
    }

    /// Removes layers that no job holds, the least recently used first, until all fit `cap`. Returns the bytes freed.
    pub fn collect(&self, cap: Size) -> io::Result<u64> {
        let mut layers = Vec::new();
        for layer in list(self.0.join("layers"))? {
            let size = fs::read_to_string(layer.join("size")).ok().and_then(|size| size.parse::<u64>().ok());
            layers.extend(layer.metadata().and_then(|it| it.modified()).map(|used| (used, size.unwrap_or(0), layer)));
        }
        layers.sort();
        let (total, mut freed) = (layers.iter().map(|(_, size, _)| size).sum::<u64>(), 0);
        for (_, size, layer) in layers {
            let id = layer.file_name().unwrap_or_default().to_string_lossy();
            if (total - freed > cap.bytes() || cap.bytes() == 0) && !self.held()?.contains(&*id) {
                self.with_place(&id, |place| {
                    let lock = File::open(self.part("holds")?)?;
                    lock.lock()?;
                    if !self.held()?.contains(&*id) && if_there(fs::rename(&layer, place))?.is_some() {
                        freed += size;
                    }
                    Ok(())
                })?;
            }
        }
        if freed > 0 {
            self.forget_broken_names()?;
        }
        Ok(freed)
    }

    fn held(&self) -> io::Result<HashSet<String>> {
        let mut held = HashSet::new();
        for hold in list(self.0.join("holds"))? {
            held.extend(
                String::from_utf8_lossy(&if_there(fs::read(hold))?.unwrap_or_default()).lines().map(str::to_owned),
            );
        }
        Ok(held)
    }

    fn forget_broken_names(&self) -> io::Result<()> {
        for name in list(self.0.join("names"))? {
            let config = File::open(&name).and_then(|file| manifest::read::<Config>(file, None));
            if !config.is_ok_and(|config| config.layers().iter().all(|id| self.layer(id).exists())) {
                if_there(fs::remove_file(name))?;
            }
        }
        Ok(())
    }
}

fn is_settled(made: SystemTime) -> bool {
    made.elapsed().is_ok_and(|age| age > SETTLED)
}
