//! Users and groups, as an image's own files name them.

use std::{
    fs::File,
    io::{self, Read},
};

use jobcell_core::Text;

use super::{Image, merged};
use crate::error::refuse;

const LARGEST_TABLE: u64 = 16 << 20;

/// A user of an image.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Account {
    /// The user.
    pub uid: u32,
    /// The group of new files.
    pub gid: u32,
    /// The groups that list the user, unless a group was named.
    pub groups: Vec<u32>,
    /// The home directory, or `/`.
    pub home: String,
}

impl Image {
    /// A file of `/etc` as the overlay will show it; empty if there is none.
    fn table(&self, name: &str) -> io::Result<String> {
        let mut text = Vec::new();
        if let Some(file) = merged::file(&self.layers, format!("etc/{name}").as_ref()) {
            // An ordinary user cannot read a file that its mode denies to its owner.
            let _ = File::open(file).and_then(|file| file.take(LARGEST_TABLE + 1).read_to_end(&mut text));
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
        let mut groups = Vec::new();
        if let Some(name) = row.as_ref().map(|row| row[0]).filter(|_| group.is_empty()) {
            for row in self.table("group")?.lines().map(|line| Vec::from_iter(line.splitn(4, ':'))) {
                if row.get(3).is_some_and(|members| members.split(',').any(|member| member.trim() == name)) {
                    groups.extend(number(&Some(row), 2).filter(|gid| *gid != u32::MAX));
                }
            }
        }
        let home = row.and_then(|row| row.get(5).copied()).filter(|home| !home.is_empty());
        Ok(Account { uid, gid, groups, home: home.unwrap_or("/").to_owned() })
    }
}
