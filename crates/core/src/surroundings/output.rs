use std::{fmt, os::unix::ffi::OsStrExt, path::Path, str::FromStr};

use super::{anchored, filled, has_blank, stays_inside};
use crate::{
    InvalidValue, Text,
    values::{invalid, stored_as_text},
};

/// Files to bring back from the scratch, written `PATH[:DESTINATION]`. A colon in `PATH` is written `\:`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    path: String,
    to: Option<Text>,
}

impl Output {
    /// `path` is a file, a directory or a shell pattern in the scratch.
    pub fn new(path: impl Into<String>, to: Option<Text>) -> Result<Self, InvalidValue> {
        let path = path.into();
        if path.is_empty() || path.contains('\0') || !stays_inside(path.as_ref()) {
            return Err(invalid("an output is a path inside the scratch, as in out.txt or build/app:bin/"));
        }
        Ok(Self { path, to: to.filter(|to| !to.is_empty()) })
    }

    /// The file, directory or shell pattern in the scratch.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The directory below which the output keeps its whole path, written `DIRECTORY/./`. By default, the caller's.
    pub fn base(&self) -> Option<&Path> {
        match &self.to {
            None => Some(Path::new(".")),
            Some(to) => to.as_bytes().ends_with(b"/./").then(|| Path::new(to)),
        }
    }

    /// The output's new name, or the directory that takes it under its last name, as with `cp`.
    pub fn destination(&self) -> Option<&Path> {
        self.to.as_ref().map(Path::new)
    }

    /// Takes a relative destination from `directory`.
    pub fn anchor(&mut self, directory: &Path) {
        self.to = Some(match &self.to {
            None => Text::new(directory.join("./")),
            // This is `cp`'s way to say "here", and must not turn into `/./`.
            Some(to) if to.as_bytes() == b"./" => Text::new(directory.join("")),
            Some(to) => anchored(directory, to),
        });
    }

    pub(crate) fn has_blank(&self) -> bool {
        self.path.contains("{}") || self.to.as_ref().is_some_and(has_blank)
    }

    /// Puts `item` in place of each `{}`.
    pub(crate) fn fill_in(&mut self, item: &Text) -> Result<(), InvalidValue> {
        let to = self.to.as_ref().map(|to| filled(to, item)).transpose()?;
        *self = Self::new(self.path.replace("{}", &item.to_string_lossy()), to)?;
        Ok(())
    }

    fn stored(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            f.write_str(&self.path.replace(':', "\\:"))?;
            self.to.iter().try_for_each(|to| write!(f, ":{}", to.stored()))
        })
    }
}

impl FromStr for Output {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let (path, to) = super::split_at_colon(text);
        Self::new(path, to.map(str::parse).transpose()?)
    }
}

stored_as_text!(Output, "string", "PATH[:DESTINATION], such as \"out.txt\" or \"build/app:bin/\"", Output::stored);
