//! Bringing files back.

use std::io;

use jobcell_core::surroundings::Output;
use jobcell_stage::output;

use crate::{Bench, nobody};

fn bench() -> Bench {
    let bench = Bench::new();
    bench.sh(
        "mkdir -p s/d/e here; cd s; echo 1 >a.txt; echo 2 >d/b.txt; echo 3 >d/e/c.txt; echo 4 >'[x]:y'; echo 5 >.h.txt
        ln -s /etc/passwd d/out; ln -s d/b.txt in; chmod 4755 a.txt",
    );
    bench
}

fn outputs(bench: &Bench, outputs: &[&str]) -> Vec<Output> {
    let mut outputs: Vec<Output> = outputs.iter().map(|output| output.parse().unwrap()).collect();
    outputs.iter_mut().for_each(|output| output.anchor(&bench.path("here")));
    outputs
}

fn deliver(bench: &Bench, wanted: &[&str]) -> io::Result<Vec<String>> {
    bench.rights.run(|| output::deliver(&bench.path("s"), &outputs(bench, wanted), "id"))
}

fn here(bench: &Bench) -> String {
    bench.sh("cd here; find . -mindepth 1 \\( ! -type d -o -empty \\) -printf '%P\\n' | LC_ALL=C sort | paste -sd' '")
}

#[test]
fn outputs_land_where_they_are_asked_to() {
    for (wanted, landed) in [
        (&["a.txt", "d/e/c.txt"][..], "a.txt d/e/c.txt"),
        (&["d", "d/e/c.txt", "d/*.txt"], "d/b.txt d/e/c.txt d/out"),
        (&["d/e/c.txt:new/name", "d/b.txt:into/", "d/e:./", "d/e:copy"], "copy/c.txt e/c.txt into/b.txt new/name"),
        (&["**/*.txt"], "a.txt d/b.txt d/e/c.txt"),
        (&["**/*.txt:flat"], "flat/a.txt flat/b.txt flat/c.txt"),
        (&["d/e/*:base/./"], "base/d/e/c.txt"),
        (&["[x]\\:y", "in"], "[x]:y in"),
        (&["."], ".h.txt [x]:y a.txt d/b.txt d/e/c.txt d/out in"),
    ] {
        let bench = bench();
        assert!(deliver(&bench, wanted).unwrap().is_empty());
        assert_eq!(here(&bench), landed, "{wanted:?}");
    }
}

#[test]
fn a_directory_is_merged_and_what_is_missing_is_named() {
    let bench = bench();
    bench.sh("mkdir here/d; echo old | tee here/d/b.txt >here/d/mine");
    assert_eq!(deliver(&bench, &["d", "absent", "*.log", "a.txt", "in"]).unwrap(), ["absent", "*.log"]);
    assert_eq!(
        bench.sh("cd here; cat d/b.txt d/mine; stat -c '%a %F' a.txt in"),
        "2\nold\n755 regular file\n644 regular file"
    );
}

#[test]
fn after_a_failure_nothing_has_changed() {
    let mut bench = bench();
    bench.sh("echo old >here/a.txt; mkdir -p here/z/a.txt here/zz here/zzz; chown -R 65534 here s; chown 0 here/zz*
        chmod 1777 here/zzz; touch here/zzz/theirs");
    bench.rights = nobody();
    let before = [bench.listing("here"), bench.listing("s")];
    for (last, why) in [
        ("a.txt:z/", "is in the way"),
        ("d/b.txt:a.txt", "two outputs"),
        ("d/out", "leads out of the scratch"),
        ("a.txt:zz/", "Permission denied"),
        ("a.txt:zzz/theirs", "not permitted"),
    ] {
        let error = deliver(&bench, &["a.txt", "d:new/place/", last]).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
        assert_eq!([bench.listing("here"), bench.listing("s")], before, "{last}");
    }
}

#[test]
fn only_a_link_that_the_user_has_named_is_followed() {
    let bench = bench();
    bench.sh("mkdir real elsewhere; ln -s ../real here/d; ln -s ../elsewhere real/e");
    for pattern in ["d", "d/*", "d/*/c.txt"] {
        assert!(deliver(&bench, &[pattern]).unwrap_err().to_string().contains("is in the way"));
    }
    assert_eq!(bench.sh("ls elsewhere; rm real/e"), "");
    for pattern in ["d/*/c.txt", "d"] {
        deliver(&bench, &[pattern]).unwrap();
    }
    assert_eq!(bench.sh("cat real/b.txt real/e/c.txt"), "2\n3");
}

#[test]
fn what_a_killed_delivery_left_is_discarded() {
    let bench = bench();
    bench.sh("mkdir -p here/.jobcell-id/new0 here/d/.jobcell-id; touch here/d/mine");
    output::discard(&bench.path("s"), &outputs(&bench, &["d"]), "id").unwrap();
    assert_eq!(here(&bench), "d/mine");
}
