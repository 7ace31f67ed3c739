//! What a steward has begun, for whoever must undo it: a file of notes, one to a line, whose lock the steward holds.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Seek, Write},
    path::PathBuf,
    sync::{Mutex, OnceLock, PoisonError},
};

use jobcell::{Lease, Text};
use jobcell_stage::{Context, Scratch, claim};
use rustix::{
    fs::CWD,
    rand::{GetRandomFlags, getrandom},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::steward::home::Home;

#[derive(Debug)]
pub struct Record {
    pub home: Home,
    /// The job's name in the home, which no other job ever has.
    pub id: String,
    /// The job's ports, which go with the steward.
    pub lease: OnceLock<Lease>,
    /// Whether another job waits for the undoing.
    pub is_hurried: bool,
    file: File,
    /// This steward's own notes, which count even if they could not be written.
    own: Mutex<String>,
}

impl Record {
    /// A new one.
    pub fn open(home: Home) -> io::Result<Self> {
        let mut id = [0; 8];
        getrandom(&mut id, GetRandomFlags::empty())?;
        let id = format!("{:016x}", u64::from_ne_bytes(id));
        let path = home.records().join(&id);
        let file = claim::wait(CWD, &path).context(|| format!("cannot make {}", Text::new(&path)))?;
        Ok(Self::new(home, id, file))
    }

    fn new(home: Home, id: String, file: File) -> Self {
        Self { home, id, lease: OnceLock::new(), is_hurried: false, file, own: Mutex::default() }
    }

    pub fn hurried(self) -> Self {
        Self { is_hurried: true, ..self }
    }

    /// Takes over those whose steward has gone.
    pub fn abandoned(home: &Home) -> Vec<Self> {
        let take = |entry: fs::DirEntry| {
            let (id, file) = (entry.file_name().into_string().ok()?, claim::abandoned(CWD, entry.path()).ok()??);
            Some(Self::new(home.clone(), id, file))
        };
        fs::read_dir(home.records()).into_iter().flatten().flatten().filter_map(take).take(256).collect()
    }

    fn path(&self) -> PathBuf {
        self.home.records().join(&self.id)
    }

    pub fn scratch(&self) -> Scratch {
        self.home.scratch(&self.id)
    }

    /// Notes something, in place of an earlier note of that name.
    pub fn note(&self, name: &str, note: &impl Serialize) -> io::Result<()> {
        // The line break comes first too, to end a line that a crash has cut short.
        let line = format!("\n{}\n", serde_json::to_string(&BTreeMap::from([(name, note)]))?);
        self.own.lock().unwrap_or_else(PoisonError::into_inner).push_str(&line);
        let mut file = &self.file;
        let written = file.seek(io::SeekFrom::End(0)).and_then(|_| file.write_all(line.as_bytes()));
        written.context(|| format!("cannot write {}", Text::new(self.path())))
    }

    /// The last note of that name, unless it is null or damaged.
    pub fn recall<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        let mut notes = fs::read(self.path()).context(|| format!("cannot read {}", Text::new(self.path())))?;
        notes.extend(self.own.lock().unwrap_or_else(PoisonError::into_inner).bytes());
        let mut lines = notes.rsplit(|byte| *byte == b'\n').flat_map(serde_json::from_slice::<Value>);
        let note = lines.find_map(|mut line| line.get_mut(name).map(Value::take));
        Ok(note.and_then(|note| serde_json::from_value(note).ok()))
    }

    pub fn remove(&self) -> io::Result<()> {
        fs::remove_file(self.path()).context(|| format!("cannot remove {}", Text::new(self.path())))
    }
}
