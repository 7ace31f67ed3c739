//! What comes before a tar entry's own header: pax records, and GNU's long names.
//!
//! The `tar` crate splits records at line breaks, which a path, a file's capabilities or an ACL may hold. So they are
//! read here, by their lengths, from the bytes that it has gone through.

use std::io;

use ::tar::{EntryType, Header};

use crate::error::refuse;

const BLOCK: usize = 512;

/// A key and its value.
type Record<'a> = (&'a [u8], &'a [u8]);

/// `LENGTH KEY=VALUE\n`, and what follows it.
fn record(data: &[u8]) -> Option<(Record<'_>, &[u8])> {
    let space = data.iter().position(|byte| *byte == b' ')?;
    let (record, rest) = data.split_at_checked(str::from_utf8(&data[..space]).ok()?.parse().ok()?)?;
    let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
    let equals = pair.iter().position(|byte| *byte == b'=')?;
    Some(((&pair[..equals], &pair[equals + 1..]), rest))
}

/// All that `headers` says of its entry, with long names as `path` and `linkpath`. Of two with one key, the later counts.
pub(super) fn records(headers: &[u8]) -> io::Result<Vec<Record<'_>>> {
    let (mut names, mut records) = (Vec::<Record>::new(), Vec::new());
    // It begins with the padding of the entry before.
    let mut rest = &headers[headers.len() % BLOCK..];
    while let Some((header, after)) = rest.split_at_checked(BLOCK) {
        let header = Header::from_byte_slice(header);
        let size = header.entry_size().ok().and_then(|size| usize::try_from(size).ok());
        let Some(mut data) = size.and_then(|size| after.get(..size)) else { break };
        rest = &after[data.len().next_multiple_of(BLOCK)..];
        let name = || data.split(|byte| *byte == 0).next().unwrap_or_default();
        match header.entry_type() {
            EntryType::GNULongName => names.push((b"path", name())),
            EntryType::GNULongLink => names.push((b"linkpath", name())),
            EntryType::XHeader => {
                while data.first().is_some_and(|byte| *byte != 0) {
                    let Some((pair, after)) = record(data) else { return refuse("an entry's pax header is damaged") };
                    records.push(pair);
                    data = after;
                }
            }
            _ => break,
        }
    }
    Ok([names, records].concat())
}

#[cfg(test)]
mod tests {
    use jobcell_tests::{mutated, seeded};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_bytes_come_through(
            written in prop::collection::vec(("[a-z.]{1,9}", "[\n =0-9\0é]{0,99}"), 0..9),
            padding in 0..BLOCK,
            edits in prop::collection::vec(any::<(usize, u8, u8)>(), 1..4),
        ) {
            let mut builder = ::tar::Builder::new(vec![0; padding]);
            builder.append_pax_extensions(written.iter().map(|(key, value)| (&**key, value.as_bytes())))?;
            let headers = [builder.get_ref(), &Header::new_ustar().as_bytes()[..]].concat();
            let written = Vec::from_iter(written.iter().map(|(key, value)| (key.as_bytes(), value.as_bytes())));
            prop_assert_eq!(records(&headers)?, written);
            let in_place = Vec::from_iter(edits.iter().map(|&(at, _, byte)| (at, 1, byte)));
            [edits, in_place].iter().for_each(|edits| drop(records(&mutated(&headers, edits))));
        }
    }
}
