//! Jobs in images. Formats, logins and digests have their own tests in the stage crate.

use jobcell_core::Outcome;
use jobcell_tests::{AS_USER, LAYOUT, Signal, Terminal, Test, read, tests};

use crate::{
    agent::{Agent, cli, ends, ok},
    job, nothing_remains, run,
    server::Daemon,
};

pub const TESTS: &[Test] = tests![
    the_image_gives_the_command_variables_user_and_directory,
    options_overrule_the_image,
    changes_are_the_jobs_own_and_count_against_its_disk,
    an_image_from_a_registry_builds_a_fetched_source_in_the_sandbox,
    an_ordinary_user_runs_an_image,
    a_shell_in_an_image_has_job_control,
    layers_stay_while_a_job_uses_them,
    a_submitter_is_themselves_in_an_image,
];

/// Writes the layout `./image`: BusyBox, and a layer that removes and replaces some files.
fn make_image() {
    run(&format!(
        r#"mkdir -p 1/bin 1/etc 1/app 1/old 2/old; cp /bin/busybox 1/bin; touch 1/gone 1/old/file
        for name in sh id cat ls head sleep pwd env touch tr; do ln -s busybox 1/bin/$name; done
        echo app:x:7:8::/app:/bin/sh >1/etc/passwd; echo video:x:44:app >1/etc/group; chown 7:8 1/app; touch 2/.wh.gone 2/old/.wh..wh..opq 2/old/new
        tar -cf 1.tar -C 1 .; tar -cf 2.tar -C 2 .
        {LAYOUT} image '{{"Entrypoint":["sh","-c"],"Cmd":["echo $A $HOME $USER $OUTSIDE; id -u; pwd"],
            "Env":["A=image","PATH=/bin"],"User":"app","WorkingDir":"/app"}}' 1.tar 2.tar"#
    ));
}

fn in_image(arguments: &str) -> String {
    job(format!("--image ./image {arguments}")).after("export OUTSIDE=1 USER=root").run().output()
}

fn the_image_gives_the_command_variables_user_and_directory() {
    make_image();
    assert_eq!(in_image(""), "image /app\n7\n/app");
    assert_eq!([in_image("'id -G'"), in_image("--user app:8 'id -G'")], ["8 44", "8"]);
    assert_eq!(in_image("'test ! -e /gone && ls /old'"), "new");
    nothing_remains();
}

fn options_overrule_the_image() {
    make_image();
    assert_eq!(in_image("--env A=mine --user 9:9 --workdir ../etc"), "mine /\n9\n/etc");
    assert_eq!(in_image("--unset-env A --user root"), "/\n0\n/app");
    assert_eq!([in_image("--entrypoint pwd"), in_image("--entrypoint '' id -g")], ["/app", "8"]);
    job("--image ./image --entrypoint ''").run().refused("no command");
    assert_eq!(in_image("--sandbox 'id -u'"), "65534");
    job("--image ./image --user nobody").run().refused("the image has no user nobody");
    job("--image ./image --entrypoint absent").run().outcome(Outcome::FailedToStart, 127);
    job("--image 127.0.0.1:1/absent --pull never").run().refused("--pull is never");
    nothing_remains();
}

fn changes_are_the_jobs_own_and_count_against_its_disk() {
    make_image();
    assert_eq!([in_image("'touch new; ls'"), in_image("ls")], ["new", ""]);
    for script in ["head -c 20000000 /dev/zero >a", "exec 3>a; busybox rm a; head -c 20000000 /dev/zero >&3"] {
        job(format!("--image ./image --disk 10M '{script}; sleep 99'")).run().outcome(Outcome::DiskExceeded, 124);
    }
    nothing_remains();
}

fn an_image_from_a_registry_builds_a_fetched_source_in_the_sandbox() {
    make_image();
    let registry = Daemon::registry(".".as_ref(), "");
    let name = format!("{}/tools:1", registry.host);
    run(&format!(
        "skopeo --insecure-policy copy -q --dest-tls-verify=false oci:image:v1 docker://{name}
         mkdir -m700 src; echo source >src/main; tar -czf src.tgz src"
    ));
    let build = "--fetch src.tgz --workdir src --output src/app:built 'touch $TMPDIR/t && tr a-z A-Z <main >app; pwd'";
    for options in ["", "--sandbox", "--sandbox --user 9:9", "--pull never --disk 5M"] {
        run("rm -f built");
        assert_eq!(job(format!("--image {name} {options} {build}")).run().output(), "/scratch/src");
        assert_eq!(read("built"), "SOURCE\n");
    }
    nothing_remains();
}

fn an_ordinary_user_runs_an_image() {
    make_image();
    let ended =
        job("--image ./image --output out 'test ! -e /gone && touch /etc/new && ls /old >out; id -u'").as_user().run();
    assert_eq!((&*ended.output(), &*read("out")), ("0", "new\n"));
    nothing_remains();
    assert_eq!(cli("jobcell-steward --gc-all; ls home/images/layers").as_user().run().output(), "");
}

fn a_shell_in_an_image_has_job_control() {
    make_image();
    let mut terminal = Terminal::open();
    for (user, home) in [("", "roots"), (AS_USER, "users")] {
        terminal.press(&format!(
            "JOBCELL_HOME=$PWD/{home} {user} jobcell run --image ./image -e PS1=in'ner$ ' --entrypoint sh\n"
        ));
        terminal.expect("inner$ ").press("sh -c 'echo st\"\"arted; exec sleep 99'\n").expect("started");
        terminal.press("\x1a").expect("Stopped").press("kill -9 %1; exec sh -c 'exit 3'\n").expect_status(3);
    }
}

fn layers_stay_while_a_job_uses_them() {
    make_image();
    let _agent = Agent::start("");
    let mut running = job("--image ./image 'echo ready; read a; ls /old; sleep 99'").start().ready();
    ok("gc --cache");
    running.send("\n");
    assert_eq!(running.line(), "new");
    running.process().descendant("jobcell-steward").signal(Signal::KILL);
    running.finish().status(125);
    ok("submit --image ./image");
    ends(1, Outcome::Exited, 0);
    assert_eq!(ok("logs 1"), "image /app\n7\n/app");
    ok("gc --cache");
    assert_eq!(run("ls home/images/layers"), "");
    nothing_remains();
}

fn a_submitter_is_themselves_in_an_image() {
    make_image();
    let _agent = Agent::start("--group 4000");
    let member =
        |arguments: &str| cli(format!("setpriv --reuid 4001 --regid 4001 --groups 4000 jobcell {arguments}")).run();
    member("submit --wait --image ./image").status(0);
    assert_eq!(member("logs 1").output(), "image /\n4001\n/app");
    assert!(std::path::Path::new("home/images@4001/layers").exists());
    // Whoever makes an image chooses its set-ID programs.
    member("submit --wait --image ./image 'cat /proc/self/status /proc/self/mountinfo'").status(0);
    let seen = member("logs 2").output();
    assert!(
        seen.contains("NoNewPrivs:\t1")
            || seen.lines().any(|it| it.contains(" / / ") && it.contains("nosuid") && it.contains("overlay"))
    );
    run("chmod 700 image");
    member("submit --wait --image ./image").status(125).says("Permission denied");
}
