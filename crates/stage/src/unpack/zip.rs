//! Reading zip archives.

use std::{
    fs::File,
    io::{self, BufReader, Read},
};

use ::zip::{DateTime, ZipArchive, extra_fields::ExtraField};
use jiff::{civil, tz::TimeZone};
use rustix::fs::Timespec;

use super::{Attributes, Content, LONGEST_PATH, Writer};

pub(crate) fn is_zip(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

/// A zip's own times are on the local clock.
fn local_time(time: DateTime, zone: &TimeZone) -> Option<i64> {
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|field| field as i8);
    let time = civil::DateTime::new(time.year() as i16, month, day, hour, minute, second, 0).ok()?;
    Some(zone.to_timestamp(time).ok()?.as_second())
}

pub(crate) fn unpack(file: File, writer: &mut Writer) -> io::Result<()> {
    let mut archive = ZipArchive::new(BufReader::new(file))?;
    let zone = TimeZone::system();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let mut path = entry.name_raw().to_vec();
        // Some Windows tools put their own separator into names, which `unzip` takes for ours.
        if entry.system() == ::zip::System::Dos && !path.contains(&b'/') {
            path.iter_mut().filter(|byte| **byte == b'\\').for_each(|byte| *byte = b'/');
        }
        let exact = entry.extra_data_fields().find_map(|field| match field {
            ExtraField::ExtendedTimestamp(times) => times.mod_time().map(i64::from),
            _ => None,
        });
        let seconds = exact.or_else(|| local_time(entry.last_modified()?, &zone));
        let is_directory = path.ends_with(b"/");
        let mode = entry.unix_mode().filter(|mode| entry.system() == ::zip::System::Unix && mode & 0o777 != 0);
        let attributes = Attributes {
            mode: mode.unwrap_or(if is_directory { 0o777 } else { 0o666 }),
            modified: seconds.map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 }),
            ..Attributes::default()
        };
        if is_directory {
            writer.add(&path, attributes, Content::Directory)?;
        } else if entry.is_symlink() {
            let mut target = Vec::new();
            entry.take(LONGEST_PATH as u64 + 1).read_to_end(&mut target)?;
            writer.add(&path, attributes, Content::Symlink(&target))?;
        } else {
            writer.add(&path, attributes, Content::File(&mut entry))?;
        }
    }
    Ok(())
}
