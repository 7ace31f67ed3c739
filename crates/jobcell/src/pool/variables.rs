//! The environment that a pool's job inherits. All jobs of an array share it, so it is parsed once and travels as bytes.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, sync::Arc};

use jobcell_core::Text;
use jobcell_sys::Strings;

/// Variables by name and value. A copy costs nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Variables(pub(super) Arc<[u8]>);

impl Variables {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        let mut strings = Strings(&self.0).map(|string| OsStr::from_bytes(string.to_bytes()));
        std::iter::from_fn(move || strings.next().zip(strings.next()))
    }
}

impl FromIterator<(Text, Text)> for Variables {
    /// One that holds a NUL is left out, since no program could be given it.
    fn from_iter<I: IntoIterator<Item = (Text, Text)>>(variables: I) -> Self {
        let pairs = variables.into_iter().map(<[Text; 2]>::from);
        let texts: Vec<_> =
            pairs.filter(|pair| pair.iter().all(|text| !text.as_bytes().contains(&0))).flatten().collect();
        Self(crate::plan::joined(&texts).into())
    }
}
