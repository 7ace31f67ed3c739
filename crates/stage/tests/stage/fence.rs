//! Jobs that may name only some paths.

use jobcell_stage::{Rights, output};

use crate::Bench;

/// All of `in` and `out` is open to the job's user, and only `in` is allowed.
fn bench() -> Bench {
    let mut bench = Bench::new();
    bench.sh("mkdir in in/real out s; echo 1 >in/real/f; echo 2 >out/f; echo 3 >s/made
        ln -s real in/near; ln -s $PWD/out in/absolute; ln -s ../out in/relative; chown -R 65534 in out s
        mkdir -m 700 closed; mkdir closed/allowed; echo 4 >closed/allowed/f");
    let fence = Some(["in", "in/real", "absent", "closed/allowed"].map(|name| bench.path(name)).into());
    bench.rights = Rights::Of { uid: 65534, gid: 65534, groups: Vec::new(), fence };
    bench
}

#[test]
fn no_link_leads_an_input_outside() {
    let bench = bench();
    assert_eq!(bench.content("in/near/f"), "1");
    for input in ["in/absolute/f", "in/relative/f", "in/relative/", "closed/allowed/f"] {
        bench.refused(input, "No such file");
    }
}

#[test]
fn no_link_leads_an_output_outside() {
    let (bench, deliver) = (bench(), |bench: &Bench, to: &str| {
        let (scratch, outputs) = (bench.path("s"), [format!("made:{}/", bench.path(to).display()).parse().unwrap()]);
        bench.rights.run_fenced(&[&scratch], || output::deliver(&scratch, &outputs, "id"))
    });
    deliver(&bench, "in/near").unwrap();
    assert!(["in/absolute", "in/relative", "in/relative/new"].iter().all(|to| deliver(&bench, to).is_err()));
    assert_eq!(bench.sh("cat in/real/made; ls -A out"), "3\nf");
}
