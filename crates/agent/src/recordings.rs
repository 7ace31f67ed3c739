//! The recordings of ended jobs. Each is a file beside the logs, so that no list, event or row of the store carries one.

use std::fs;

use jobcell::recording::Recording;

use crate::{Home, place::Key};

/// A recording is not worth failing a turn for: on a full disk, the job is explained without it.
pub fn save(home: &Home, key: Key, recording: &Recording) {
    let path = home.recording(key);
    if fs::write(&path, serde_json::to_vec(recording).unwrap_or_default()).is_err() {
        let _ = fs::remove_file(path);
    }
}

pub fn load(home: &Home, key: Key) -> Option<Box<Recording>> {
    serde_json::from_slice(&fs::read(home.recording(key)).ok()?).ok()
}
