//! Local inputs and archives.

use std::{fs, io::ErrorKind};

use jobcell_core::Size;
use jobcell_tests::{mutated, seeded};
use proptest::prelude::*;
use tar::EntryType;

use crate::{Bench, nobody};

const TREE: &str = r#"
    mkdir -p src/a/b src/empty src/locked "src/$(printf 'd%.0s' {1..120})"; cd src
    echo one >a/one; : >a/zero; seq 200000 >a/b/large; echo x >"sp ace ü"; echo y >"$(printf 'd%.0s' {1..120})/deep"
    printf '#!/bin/sh\n' >run; chmod 755 run; echo z >locked/z; chmod 444 locked/z; chmod 555 locked
    ln -s a/one relative; ln -s /etc/passwd absolute; ln -s nowhere dangling
    touch -d '2001-02-03 04:05:06.789' a/one
"#;

#[test]
fn tar_archives_unpack_as_with_gnu_tar() {
    let bench = Bench::new();
    bench.sh(&format!(
        "{TREE} ln a/one hard; mkfifo pipe; truncate -s 3M holes; echo end >>holes; truncate -s 5M holes"
    ));
    for (name, options) in [
        ("a.tar", "--format=gnu -S"),
        ("b.tar.gz", "--format=posix -S -z"),
        ("c.TBZ2", "--format=ustar --exclude 'dd*' -j"),
        ("d.tar.xz", "--format=oldgnu -J"),
        ("e.tar.zst", "--format=posix --pax-option=comment=global --zstd"),
        ("f.tar", "--format=v7 --exclude 'dd*' --exclude pipe"),
    ] {
        bench.sh(&format!("tar {options} -cf {name} -C src .; mkdir want-{name}; tar -xf {name} -C want-{name}"));
        bench.fetch(&[name], "got").unwrap();
        assert_eq!(bench.listing("got"), bench.listing(&format!("want-{name}")), "{name}");
        let holes = |tree: &str| bench.sh(&format!("du -m {tree}/holes | cut -f1"));
        assert_eq!(holes("got") == "1", options.contains("-S"), "{name}");
    }
}

#[test]
fn a_long_name_may_hold_a_line_break() {
    let bench = Bench::new();
    bench.sh(r#"mkdir src; name=$(printf 'a\n\n%0150d' 1); echo x >"src/$name"; ln -s "$name" src/link"#);
    for format in ["posix", "gnu"] {
        bench.sh(&format!("touch -d 2020-01-01 src/a*; tar --format={format} -cf a.tar -C src ."));
        bench.fetch(&["a.tar"], "got").unwrap();
        assert_eq!(bench.listing("got"), bench.listing("src"), "{format}");
    }
}

#[test]
fn zip_archives_unpack_as_with_unzip() {
    let bench = Bench::new();
    bench.sh(TREE);
    for (name, options) in [("a.zip", ""), ("b.zip", "-X -0"), ("c.zip", "-D -fz"), ("d.zip", "-Z bzip2")] {
        bench.sh(&format!("(cd src; zip -qry {options} ../{name} .); LC_ALL=C.UTF-8 unzip -q {name} -d want-{name}"));
        bench.fetch(&[name], "got").unwrap();
        assert_eq!(bench.listing("got"), bench.listing(&format!("want-{name}")), "{name}");
    }
}

#[test]
fn streams_in_several_parts_or_with_padding_unpack_whole() {
    let bench = Bench::new();
    bench.sh("seq 99999 >n; tar -cf n.tar n; split -n 3 n.tar part; (gzip <n.tar; head -c 999 /dev/zero) >pad.tgz");
    for (tool, name) in [("gzip", "p.tgz"), ("bzip2", "p.tbz2"), ("xz", "p.txz"), ("zstd", "p.tzst")] {
        bench.sh(&format!("for part in parta?; do {tool} <$part; done >{name}"));
        assert_eq!(bench.content(name), bench.sh("cat n"));
    }
    assert_eq!(bench.content("pad.tgz"), bench.sh("cat n"));
}

#[test]
fn damaged_archives_are_refused() {
    let bench = Bench::new();
    bench.sh("seq 99999 >n; tar -cf n.tar n; tar -czf n.tgz n; zip -q n.zip n; : >empty.tar; seq 999 >text.tgz
        for a in tar tgz zip; do head -c 9000 n.$a >cut.$a; done; head -c -4 n.tgz >tail.tgz");
    for name in ["cut.tar", "cut.tgz", "cut.zip", "tail.tgz"] {
        bench.refused(name, name);
    }
    bench.refused("empty.tar", "it is empty");
    bench.refused("text.tgz", "not a tar or zip archive");
}

/// An archive with names that no tool would write.
pub fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let mut header = tar::Header::new_gnu();
        let content = if kind == EntryType::Regular { text } else { "" };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if content.is_empty() {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(kind);
        header.set_mode(0o4755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn no_entry_is_written_outside() {
    use EntryType::*;
    let bench = Bench::new();
    bench.sh("mkdir outside; echo alive >outside/canary");
    let outside = bench.path("outside").display().to_string();
    for (entries, why) in [
        (&[(Regular, "../outside/canary", "dead")][..], "could lead outside"),
        (&[(Symlink, "link", "../outside"), (Regular, "link/canary", "dead")], "leads outside"),
        (&[(Symlink, "link", &*outside), (Regular, "link/new/file", "dead")], "leads outside"),
        (&[(Link, "hard", "../outside/canary")], "could lead outside"),
        (&[(Symlink, "link", &*outside), (Link, "hard", "link/canary")], "leads outside"),
        (&[(Char, "null", "")], "it is a device"),
    ] {
        fs::write(bench.path("bad.tar"), archive(entries)).unwrap();
        bench.refused("bad.tar", why);
    }
    bench.sh("mkdir -p in/side; echo dead >in/canary; cd in/side; zip -q ../../bad.zip ../canary");
    bench.refused("bad.zip", "could lead outside");

    let over = archive(&[(Symlink, "link", "../outside/canary"), (Regular, "/link", "new")]);
    fs::write(bench.path("over.tar"), over).unwrap();
    assert_eq!(bench.content("over.tar"), "new");
    assert_eq!(bench.sh("stat -c %a got/link; ls outside; cat outside/canary"), "755\ncanary\nalive");
}

#[test]
fn no_order_of_links_and_files_reaches_outside() {
    use EntryType::*;
    let bench = Bench::new();
    bench.sh("mkdir outside; echo alive >outside/a; chmod 700 outside");
    let state = || bench.sh("stat -c '%n %a %h %s %Y' outside outside/*; ls");
    fs::write(bench.path("any.tar"), archive(&[])).unwrap();
    bench.fetch(&["any.tar"], "got").unwrap();
    let before = state();
    let entry = (
        prop::sample::select(vec![Regular, Directory, Symlink, Symlink, Link]),
        prop::sample::select(vec!["a", "b", "a/a", "a/b", "b/a", "a/b/a", "a/outside/a", "."]),
        prop::sample::select(vec!["a", "b", "a/a", ".", "..", "../outside", "../../outside", "../outside/a", "b/.."]),
    );
    let config = seeded(150);
    proptest!(config, |(entries in prop::collection::vec(entry, 1..6))| {
        fs::write(bench.path("any.tar"), archive(&entries)).unwrap();
        let _ = bench.fetch(&["any.tar"], "got");
        prop_assert_eq!(state(), before.clone());
    });
}

#[test]
fn unpacking_stops_at_its_limits() {
    let mut bench = Bench::new();
    bench.sh("truncate -s 1G zeros; tar -c zeros | zstd -1 >bomb.tzst; tar -cSf holes.tar zeros; touch f{1..20}; tar -cf 20.tar f*");
    bench.disk = Some(Size::mib(50));
    assert_eq!(bench.fetch(&["bomb.tzst"], "got").unwrap_err().kind(), ErrorKind::QuotaExceeded);
    assert_eq!(bench.path("got/zeros").metadata().unwrap().len(), 50 << 20);
    bench.settings.unpack_size = Size::mib(10);
    bench.refused("holes.tar", "JOBCELL_UNPACK_SIZE");
    bench.settings.unpack_entries = 19;
    bench.refused("20.tar", "more than 19 entries");
}

#[test]
fn options_name_place_and_check_an_input() {
    let bench = Bench::new();
    bench.sh("mkdir d e; echo 1 >d/f; echo 2 >e/f; echo 3 >'a#b'; tar -cf d.tar d; cp d.tar blob");
    let sum = bench.sh("sha512sum d/f | cut -c-128");
    let file = format!("file://{}#to=u/", bench.path("a%23b").display());
    let inputs = [
        "d/",
        "e/.",
        &format!("d/f#to=x/y,executable,SHA512={sum}"),
        "a#b",
        "d.tar#unpack=no",
        "blob#unpack,to=t",
        &file,
    ];
    bench.fetch(&inputs, "got").unwrap();
    let found = bench.sh("cd got; find . -type f -printf '%p %m\\n' | LC_ALL=C sort");
    assert_eq!(found, "./a#b 644\n./d.tar 644\n./d/f 644\n./f 644\n./t/d/f 644\n./u/a#b 644\n./x/y 755");
    bench.refused(&format!("e/f#sha512={sum}"), "its checksum is sha512:");
    bench.refused("absent", "No such file");
    assert!(bench.fetch(&["d/f", "e/f"], "got").unwrap_err().to_string().contains("two inputs"));
    bench.fetch(&["."], "got").unwrap();
    assert_eq!(bench.sh("cat got/d/f; find got -name got | wc -l"), "1\n1");
}

#[test]
fn a_path_is_read_with_the_rights_of_the_job() {
    let mut bench = Bench::new();
    bench.sh("mkdir d; echo secret >d/secret; chmod 640 d/secret; echo open >open");
    bench.rights = nobody();
    bench.refused("d/secret", "Permission denied");
    bench.refused("d", "Permission denied");
    assert_eq!(bench.content("open"), "open");
    assert_eq!(bench.sh("stat -c %u:%g got/open"), "65534:65534");
}

#[test]
fn what_would_fill_the_memory_is_refused() {
    let bench = Bench::new();
    // The dictionary's size is in the block's header, under a checksum.
    bench.sh(r#"echo a >a; tar -cf a.tar a; xz -T1 -9k a.tar; python3 -c "
import zlib
xz = bytearray(open('a.tar.xz', 'rb').read())
end = 12 + 4 * xz[12]
xz[xz.index(b'\x21\x01', 14) + 2] = 38
xz[end:end + 4] = zlib.crc32(xz[12:end]).to_bytes(4, 'little')
open('wide.tar.xz', 'wb').write(xz)""#);
    assert_eq!(bench.content("a.tar.xz"), "a");
    bench.refused("wide.tar.xz", "memory limit");

    let mut builder = tar::Builder::new(Vec::new());
    builder.append_pax_extensions([("SCHILY.xattr.user.a", &vec![0; 15 << 20][..])]).unwrap();
    let end = builder.get_ref().len();
    let directory = [&builder.get_ref()[..end], &archive(&[(EntryType::Directory, "d", "")])[..512]].concat();
    fs::write(bench.path("one"), directory).unwrap();
    bench.sh("zstd -q1 one; for n in {1..9}; do cat one.zst; done >many.tzst");
    bench.refused("many.tzst", "larger than 128 MiB");
}

#[test]
fn a_damaged_archive_is_unpacked_or_refused_in_one_line() {
    let mut bench = Bench::new();
    bench.settings.unpack_size = Size::mib(8);
    bench.sh("mkdir d; truncate -s 1M d/holes; echo a >>d/holes; ln -s holes d/link; echo b >d/b
         tar -b1 --format=posix -Scf pax.tar d; tar -b1 --format=gnu -Scf gnu.tar d; zip -qry a.zip d -x d/holes");
    proptest!(seeded(100), |(edits in prop::collection::vec(any::<(usize, u8, u8)>(), 1..4), in_place: bool)| {
        // A byte that is added or taken out breaks the next header's checksum, and little is read after that.
        let edits: Vec<_> = edits.into_iter().map(|(at, kind, byte)| (at, if in_place { 1 } else { kind }, byte)).collect();
        for name in ["pax.tar", "gnu.tar", "a.zip"] {
            fs::write(bench.path(format!("bad-{name}")), mutated(&fs::read(bench.path(name))?, &edits))?;
            if let Err(why) = bench.fetch(&[&format!("bad-{name}")], "got") {
                prop_assert!(!why.to_string().contains(char::is_control), "{why}");
            }
        }
    });
}
