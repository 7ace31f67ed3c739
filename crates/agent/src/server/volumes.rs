//! Listing and removing named volumes.

use jobcell::{Shelf, Text};
use jobcell_stage::tree;

use super::{Context, routes::Routes};
use crate::api::{
    Code, Problem, Removed, VolumeName,
    volumes::{ListVolumes, NamedVolume, RemoveVolume},
};

pub fn add(routes: Routes) -> Routes {
    routes.json(list).json(remove)
}

fn shelf(it: &Context) -> Shelf {
    Shelf::new(it.queue.host.home.path(), it.caller.scope().uid)
}

async fn list(it: Context, (): (), ListVolumes {}: ListVolumes) -> Result<Vec<NamedVolume>, Problem> {
    let shelf = shelf(&it);
    let path = shelf.path().to_owned();
    let all = it.share.thread(move || shelf.list()).await?.map_err(|error| Code::Unavailable.because(error))?;
    let describe =
        |(name, in_use): (String, _)| NamedVolume { path: Text::new(path.join(&name)), name: VolumeName(name), in_use };
    Ok(all.into_iter().map(describe).collect())
}

async fn remove(it: Context, name: VolumeName, RemoveVolume {}: RemoveVolume) -> Result<Removed, Problem> {
    let absent = Code::NotFound.because(format_args!("there is no volume {name}: `jobcell volume ls` lists yours"));
    let (shelf, _turn) = (shelf(&it), it.share.removal().await);
    let found =
        it.share.thread(move || shelf.discard(&name.0)).await?.map_err(|error| Code::Conflict.because(error))?;
    // Also without one, since the agent may have died after discarding it.
    let left = sweep(&it).await?;
    found.then_some(Removed { count: 1, left }).ok_or(absent)
}

/// Deletes the files of the caller's removed volumes, and tells what is left.
pub async fn sweep(it: &Context) -> Result<Vec<String>, Problem> {
    let shelf = shelf(it);
    // The shelf itself may be a mount, or a link to one.
    let delete = move || {
        let entries = shelf.path().read_dir().into_iter().flatten().flatten();
        let discarded = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(Shelf::DISCARDED));
        discarded.filter_map(|entry| Some(tree::remove(&entry.path()).err()?.to_string())).collect()
    };
    it.share.thread(delete).await
}
