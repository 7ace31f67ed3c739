//! Bringing files back from the scratch, whole or not at all.
//!
//! All of them are first put into a hidden directory beside their destination, and then renamed. A directory that
//! exists already is merged with, as by `cp -r`. The scratch is only read, so after a failure it still has everything.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs::{self, DirBuilder, File, Metadata, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};
use jobcell_core::surroundings::Output;
use rustix::{
    fs::{SeekFrom, seek},
    process::geteuid,
};

use crate::{
    Context,
    error::{if_reachable, if_there, refuse, show},
    tree,
};

/// What goes where.
#[derive(Default)]
struct Plan {
    /// By destination, the file or the new directory in the scratch.
    moves: BTreeMap<PathBuf, PathBuf>,
    /// Every directory that gets something, now or in an earlier try.
    places: BTreeSet<PathBuf>,
    missing: Vec<String>,
}

fn is_dir(path: &Path) -> io::Result<bool> {
    Ok(if_reachable(path.metadata()).context(|| show(path))?.is_some_and(|it| it.is_dir()))
}

fn is_link(path: &Path) -> io::Result<bool> {
    Ok(if_reachable(path.symlink_metadata()).context(|| show(path))?.is_some_and(|it| it.is_symlink()))
}

/// The paths in `scratch` that `pattern` stands for. A file of that very name comes first.
fn matches(scratch: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
    if if_reachable(scratch.join(pattern).symlink_metadata())?.is_some() {
        return Ok(vec![pattern.into()]);
    }
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    // The library's own walk would follow the job's links anywhere, for ever.
    let parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let (mut found, mut waiting) = (BTreeSet::new(), vec![(PathBuf::new(), &parts[..])]);
    while let Some((path, parts)) = waiting.pop() {
        let Some((&part, rest)) = parts.split_first() else {
            found.insert(path);
            continue;
        };
        let any_depth = part == "**" && !rest.is_empty();
        if any_depth {
            waiting.push((path.clone(), rest));
        }
        let Ok(pattern) = Pattern::new(if part == "**" { "*" } else { part }) else { continue };
        for entry in if_reachable(fs::read_dir(scratch.join(&path)))?.into_iter().flatten() {
            let entry = entry?;
            let may_go_on = rest.is_empty() || if_reachable(entry.file_type())?.is_some_and(|kind| kind.is_dir());
            if may_go_on && pattern.matches_with(&entry.file_name().to_string_lossy(), options) {
                waiting.push((path.join(entry.file_name()), if any_depth { parts } else { rest }));
            }
        }
    }
    Ok(found.into_iter().collect())
}

impl Plan {
    fn new(scratch: &Path, outputs: &[Output]) -> io::Result<Self> {
        let scratch = scratch.canonicalize().context(|| show(scratch))?;
        let mut plan = Self::default();
        for output in outputs {
            let found = matches(&scratch, output.path()).context(|| show(output.path().as_ref()))?;
            if found.is_empty() {
                plan.missing.push(output.path().to_owned());
            }
            for path in &found {
                let to = match (output.base(), output.destination()) {
                    (Some(base), _) => base.join(path),
                    (None, to) => {
                        let to = to.expect("an output without a base has a destination");
                        let into = to.as_os_str().as_bytes().ends_with(b"/") || path != Path::new(output.path());
                        let into = into || (is_dir(to)? && !is_dir(&scratch.join(path))?);
                        if into { to.join(path.file_name().unwrap_or_default()) } else { to.into() }
                    }
                };
                let from = scratch.join(path).canonicalize().context(|| show(path))?;
                if !from.starts_with(&scratch) {
                    return refuse(format!("{} is a link that leads out of the scratch", show(path)));
                }
                let to: PathBuf = std::path::absolute(to)?.components().collect();
                // An earlier job may have left links among its outputs, so only those that the user has named lead on.
                let named = path.iter().zip(Path::new(output.path()).iter()).take_while(|(a, b)| a == b).count();
                let chosen = path.iter().count() - named;
                for above in to.ancestors().take(if output.base().is_some() { chosen } else { 0 }).skip(1) {
                    if is_link(above)? {
                        return refuse(format!("{} is in the way, being a link", show(above)));
                    }
                }
                plan.add(from, to, chosen == 0)?;
            }
        }
        // What is inside a new directory comes with it.
        let all = plan.moves.clone();
        let comes_along = |to: &Path, from: &Path| {
            let mut above = to.ancestors().skip(1).filter_map(|above| all.get_key_value(above));
            above.any(|(top, source)| to.strip_prefix(top).is_ok_and(|rest| source.join(rest) == from))
        };
        plan.moves.retain(|to, from| !comes_along(to, from));
        Ok(plan)
    }

    fn add(&mut self, from: PathBuf, to: PathBuf, is_named: bool) -> io::Result<()> {
        self.places.extend(to.parent().map(Path::to_owned));
        let kind = from.symlink_metadata().context(|| show(&from))?.file_type();
        let there = if_there(to.symlink_metadata()).context(|| show(&to))?.map(|there| there.file_type());
        if kind.is_dir() && is_dir(&to)? && (is_named || !is_link(&to)?) {
            let names = names(&from).context(|| show(&from))?;
            return names.iter().try_for_each(|name| self.add(from.join(name), to.join(name), false));
        }
        if !(kind.is_dir() || kind.is_file() || kind.is_symlink()) {
            return Ok(());
        }
        if there.is_some_and(|there| kind.is_dir() || !(there.is_file() || there.is_symlink())) {
            return refuse(format!("{} is in the way, being another kind of file", show(&to)));
        }
        match self.moves.insert(to.clone(), from.clone()) {
            Some(other) if other != from => refuse(format!("two outputs would both be {}", show(&to))),
            _ => Ok(()),
        }
    }

    fn discard(&self, id: &str) -> io::Result<()> {
        self.places.iter().try_for_each(|place| if is_dir(place)? { tree::remove(&hidden(place, id)) } else { Ok(()) })
    }
}

fn names(directory: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
}

fn hidden(place: &Path, id: &str) -> PathBuf {
    place.join(format!(".jobcell-{id}"))
}

fn copy_file(from: &Path, to: &Path, metadata: &Metadata) -> io::Result<()> {
    let is_plain = metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o6000 == 0 && metadata.nlink() == 1;
    if is_plain && fs::hard_link(from, to).is_ok() {
        return Ok(());
    }
    let file = File::create_new(to)?;
    file.set_permissions(Permissions::from_mode(metadata.mode() & 0o777))?;
    copy_data(&File::open(from)?, &file)?;
    file.set_len(metadata.len())?;
    file.set_modified(metadata.modified()?)?;
    // A network filesystem tells only now that it is full.
    file.sync_data()
}

/// Holes stay holes: they count for nothing in the scratch, and may be of any size.
fn copy_data(from: &File, mut to: &File) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match seek(from, SeekFrom::Data(end)) {
            Err(rustix::io::Errno::NXIO) => return Ok(()),
            start => start?,
        };
        end = seek(from, SeekFrom::Hole(start))?;
        [from, to].into_iter().try_for_each(|file| seek(file, SeekFrom::Start(start)).map(drop))?;
        io::copy(&mut io::Read::take(from, end - start), &mut to)?;
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = from.symlink_metadata()?;
    if metadata.is_file() {
        copy_file(from, to, &metadata)?;
    } else if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if metadata.is_dir() {
        fs::create_dir(to)?;
        names(from)?.iter().try_for_each(|name| copy(&from.join(name), &to.join(name)))?;
        File::open(to)?.set_modified(metadata.modified()?)?;
        fs::set_permissions(to, Permissions::from_mode(metadata.mode() & 0o777 | 0o700))?;
    }
    Ok(())
}

/// One output on its way.
struct Staged<'a> {
    to: &'a Path,
    new: PathBuf,
    /// A second name for the file that it replaces.
    old: PathBuf,
}

fn stage<'a>(index: usize, from: &Path, to: &'a Path, id: &str, made: &mut Vec<PathBuf>) -> io::Result<Staged<'a>> {
    let Some(place) = to.parent() else { return refuse("it has no directory") };
    let absent: Vec<_> = place.ancestors().take_while(|above| !above.exists()).map(Path::to_owned).collect();
    made.extend(absent.into_iter().rev());
    let hidden = hidden(place, id);
    fs::create_dir_all(place).and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&hidden))?;
    let staged = Staged { to, new: hidden.join(format!("new{index}")), old: hidden.join(format!("old{index}")) };
    copy(from, &staged.new)?;
    let _ = fs::hard_link(to, &staged.old);
    Ok(staged)
}

fn commit(staged: &[Staged]) -> io::Result<()> {
    for (count, output) in staged.iter().enumerate() {
        let renamed = fs::rename(&output.new, output.to).context(|| show(output.to));
        if renamed.is_err() {
            for earlier in &staged[..count] {
                let _ = fs::rename(earlier.to, &earlier.new).and_then(|()| fs::rename(&earlier.old, earlier.to));
            }
            return renamed;
        }
    }
    Ok(())
}

/// Brings back the outputs that are in `scratch`, and names those that are not. `id` is unique to the job, whose
/// processes must have ended.
pub fn deliver(scratch: &Path, outputs: &[Output], id: &str) -> io::Result<Vec<String>> {
    let plan = Plan::new(scratch, outputs)?;
    let mut made = Vec::new();
    let moves = plan.moves.iter().enumerate();
    let staged = moves.map(|(index, (to, from))| stage(index, from, to, id, &mut made).context(|| show(to)));
    let delivered = staged.collect::<io::Result<Vec<_>>>().and_then(|staged| commit(&staged));
    let discarded = plan.discard(id);
    if delivered.is_err() {
        made.iter().rev().for_each(|directory| drop(fs::remove_dir(directory)));
    }
    delivered.and(discarded).map(|()| plan.missing)
}

/// Removes what a [`deliver`] that was killed has left beside the destinations.
pub fn discard(scratch: &Path, outputs: &[Output], id: &str) -> io::Result<()> {
    // Without a plan, or a way to the destination, nothing was begun.
    if_reachable(Plan::new(scratch, outputs).and_then(|plan| plan.discard(id))).map(drop)
}
