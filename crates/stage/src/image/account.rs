//! Users and groups, as an image's own files name them.

use std::{
    fs::File,
    io::{self, Read},
};

use jobcell_core::Text;
use rustix::{
    fs::{Mode, OFlags, ResolveFlags, openat2},
    io::Errno,
};

use super::Image;
use crate::{error::refuse, tree, unpack::is_opaque};

const LARGEST_TABLE: u64 = 16 << 20;

/// A user of an image.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Account {
    /// The user.
    pub uid: u32,
    /// The group of new files.
    pub gid: u32,
    /// The home directory, or `/`.
    pub home: String,
}

impl Image {
    /// A file of `/etc` as the overlay will show it; empty if there is none.
    fn table(&self, name: &str) -> io::Result<String> {
        let mut text = Vec::new();
        for layer in self.layers.iter().rev() {
            let (path, flags) = (format!("etc/{name}"), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC);
            match openat2(tree::open_directory(layer)?, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
                Err(Errno::NOENT) if !is_opaque(&layer.join("etc")) => continue,
                Ok(file) => drop(File::from(file).take(LARGEST_TABLE + 1).read_to_end(&mut text)),
                // A whiteout, of the file or of `/etc`.
                Err(_) => {}
            }
            break;
        }
        if text.len() as u64 > LARGEST_TABLE {
            return refuse(format!("the image's /etc/{name} is larger than 16 MiB: build it with a shorter one"));
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// Looks up `USER[:GROUP]`. A number needs no entry, and its group is then 0, as with Docker.
    pub fn account(&self, user: &str) -> io::Result<Account> {
        fn entry<'a>(table: &'a str, key: &str) -> Option<Vec<&'a str>> {
            let column = if key.parse::<u32>().is_ok() { 2 } else { 0 };
            table.lines().map(|line| line.splitn(7, ':').collect::<Vec<_>>()).find(|row| row.get(column) == Some(&key))
        }
        let number = |row: &Option<Vec<&str>>, column: usize| row.as_ref()?.get(column)?.parse::<u32>().ok();
        let unknown = |kind: &str, name: &str| {
            refuse(format!("the image has no {kind} {}: give --user as UID:GID", Text::show(name.as_bytes())))
        };
        let (user, group) = user.split_once(':').unwrap_or((user, ""));
        let users = self.table("passwd")?;
        let row = entry(&users, user);
        let Some(uid) = user.parse().ok().or(number(&row, 2)).or((user == "root").then_some(0)) else {
            return unknown("user", user);
        };
        let gid = match group {
            "" => number(&row, 3).unwrap_or(0),
            _ => match group.parse().ok().or(number(&entry(&self.table("group")?, group), 2)) {
                Some(gid) => gid,
                None => return unknown("group", group),
            },
        };
        let home = row.and_then(|row| row.get(5).copied()).filter(|home| !home.is_empty());
        Ok(Account { uid, gid, home: home.unwrap_or("/").to_owned() })
    }
}
