//! `--sandbox`, for root and for an ordinary user.

use std::{os::unix::net::UnixListener, path::Path};

use jobcell_core::Outcome;
use jobcell_tests::{Signal, Terminal, Test, job, sh, tests, write};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    compilers_and_interpreters_run: Native + Confinement,
    cargo_builds_with_its_toolchain_as_a_volume: Native + Confinement,
    the_host_is_read_only: Confinement,
    homes_and_other_jobs_are_hidden: Confinement,
    it_has_no_privileges_and_a_clean_environment: Confinement,
    ways_out_are_closed: Confinement,
    unix_sockets_can_be_allowed: Confinement,
    a_volume_is_writable_and_keeps_its_owner: Disk + Confinement,
    it_starts_in_the_callers_directory_if_it_sees_that: Confinement,
    it_cannot_signal_its_caller_or_fake_its_end: Confinement,
    limits_hold: Confinement,
    the_scratch_is_writable_and_no_other_is_seen: Confinement,
    the_keys_of_a_terminal_work: Confinement,
    a_guest_is_in_the_sandbox_too: Confinement,
];

const PRIVILEGES: &str = r#"grep -E "^(Cap|NoNewPrivs|Seccomp:)" /proc/self/status | cut -f2 | tr -s 0 | xargs"#;
const NONE: &str = "0 0 0 0 0 1 2";

fn compilers_and_interpreters_run() {
    let python = "import multiprocessing as m, os, socket, subprocess, asyncio; asyncio.run(asyncio.sleep(0)); \
        os.openpty(); server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(server.getsockname()); \
        print(m.get_context('fork').Pool(2).map(abs, [-1]), subprocess.check_output('./a.out'))";
    write(
        "build",
        format!("cd; echo 'int main() {{ puts(\"c\"); }}' | gcc -xc -include stdio.h -; python3 -c \"{python}\""),
    );
    for caller in CALLERS {
        assert_eq!(job_of(caller, "--sandbox -v build:ro sh -e build").run().output(), r"[1] b'c\n'");
    }
}

fn cargo_builds_with_its_toolchain_as_a_volume() {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap().display();
    let script = "PATH=/rust/bin:$PATH; cd; cargo new -q --vcs none hello; cd hello; cargo run -q";
    ok(format_args!("mkdir rust; mount --bind {toolchain} rust"));
    for caller in CALLERS {
        let ended = job_of(caller, format_args!("--sandbox -v ./rust:/rust:ro sh -ec '{script}'")).run();
        assert_eq!(ended.output(), "Hello, world!");
    }
    ok("umount rust");
}

fn the_host_is_read_only() {
    let _open = Cover::new("/srv");
    ok("echo seen >/srv/file; chmod 666 /srv/file; mknod -m 666 /srv/null c 1 3");
    for caller in CALLERS {
        let script = "cat /srv/file; for it in /srv/file /srv/new /new /dev/new /run/new /srv/null /tmp/a /var/tmp/a \
            /dev/shm/a /dev/null; do (echo >$it) 2>/dev/null && echo $it; done";
        let ended = job_of(caller, format_args!("--sandbox sh -c '{script}'")).run();
        assert_eq!(ended.output(), "seen\n/tmp/a\n/var/tmp/a\n/dev/shm/a\n/dev/null");
    }
    // Nor is what the host mounts later writable.
    let running = job("--sandbox sh -c 'echo ready; read go; touch /srv/later/new'").after("mkdir /srv/later");
    let (running, _later) = (running.start().ready(), Cover::new("/srv/later"));
    running.finish().exited(1);
}

fn homes_and_other_jobs_are_hidden() {
    let _covers = ["/srv", "/home"].map(Cover::new);
    ok("cd /srv; mkdir me state; touch me/a state/a /home/a /run/a /dev/shm/a; echo secret >closed; chmod 600 closed");
    let other = job("misbehave hold 1 600000").start().ready();
    for caller in CALLERS {
        let script = "find /home /root /run /tmp /var/tmp /dev/shm /sys/fs/cgroup /srv/me /srv/state -mindepth 1; \
            cat /srv/closed; cat /proc/[0-9]*/comm";
        let sandbox = job_of(caller, format_args!("--sandbox sh -c '{script}'"));
        assert_eq!(sandbox.after("export HOME=/srv/me JOBCELL_HOME=/srv/state").run().stdout, "sh\n");
    }
    other.end_with(Signal::TERM);
}

fn it_has_no_privileges_and_a_clean_environment() {
    for (caller, options, user) in [("", "", 65534), (CALLERS[1], "", 65534), ("", "--user 0", 0)] {
        let ended = job_of(caller, format_args!("--sandbox {options} sh -c 'id -u; {PRIVILEGES}'")).run();
        assert_eq!(ended.output(), format!("{user}\n{NONE}"));
    }
    let ended = job("--sandbox --env GIVEN=1 env").after("export SECRET=1 LANG=C PATH=$PATH").run();
    let mut names: Vec<_> = ended.stdout.lines().filter_map(|line| line.split('=').next()).collect();
    names.sort_unstable();
    assert_eq!(names, ["GIVEN", "HOME", "LANG", "PATH"]);
    assert_eq!(job("--sandbox sh -c 'echo out >/dev/stdout'").run().output(), "out");
}

fn ways_out_are_closed() {
    let _open = Cover::new("/srv");
    write("attempts.c", include_str!("attempts.c"));
    let _listener = UnixListener::bind("/srv/socket").unwrap();
    ok("gcc -o /srv/attempts attempts.c; chmod 777 /srv/socket");
    for (caller, options) in [("", ""), (CALLERS[1], ""), ("", "--user 0")] {
        let ended = job_of(caller, format_args!("--sandbox {options} /srv/attempts /srv/socket 7</")).run();
        assert_eq!(ended.output(), "tried");
    }
}

fn unix_sockets_can_be_allowed() {
    let _open = Cover::new("/srv");
    let _listeners = ["/srv/socket", "/run/socket"].map(|path| UnixListener::bind(path).unwrap());
    ok("chmod 777 /srv/socket /run/socket");
    let send = |options, path| job(format_args!("--sandbox {options} logger -T --socket-errors=on -u {path} x")).run();
    send("", "/srv/socket").exited(1);
    send("--unix-sockets", "/srv/socket").exited(0);
    send("--unix-sockets", "/run/socket").exited(1);
}

fn a_volume_is_writable_and_keeps_its_owner() {
    for (caller, owner) in [("", 0), ("", 4001), (CALLERS[1], 65534)] {
        ok(format_args!("rm -rf out; mkdir -m 700 out; chown {owner}:{owner} out"));
        let volumes = "-v ./out:/usr/out -v tmpfs:/usr/out/nested";
        job_of(caller, format_args!("--sandbox {volumes} sh -c 'echo made >/usr/out/file'")).run().exited(0);
        assert_eq!(ok("stat -c %u:%g out/file; cat out/file"), format!("{owner}:{owner}\nmade"));
    }
    assert!(!Path::new("/usr/out").exists());
}

fn it_starts_in_the_callers_directory_if_it_sees_that() {
    write("script", "#!/bin/sh\npwd");
    ok("chmod +x script");
    assert_eq!(job("--sandbox pwd").after("cd /usr/share").run().output(), "/usr/share");
    assert_eq!(job("--sandbox pwd").run().output(), "/tmp");
    assert_eq!(job("--sandbox -v . ./script").run().output(), ok("pwd -P"));
    job("--sandbox ./script").run().status(127).says("only through --volume");
}

fn it_cannot_signal_its_caller_or_fake_its_end() {
    for caller in CALLERS {
        let script = "jobcell run --sandbox sh -c 'kill -KILL 0' 2>/dev/null; echo $?";
        assert_eq!(sh(format!("setsid {caller} sh -c \"{}\"", script.replace('$', "\\$"))).run().output(), "137");
        job_of(caller, "--sandbox sh -c 'kill -TERM 1; sleep 0.2; exit 3'").run().exited(3);
    }
}

fn the_scratch_is_writable_and_no_other_is_seen() {
    let _open = Cover::new("/srv");
    write("in", "text");
    for (caller, home) in CALLERS.into_iter().zip(["/srv/a", "/srv/b"]) {
        let script = format!("cat in >out; touch $TMPDIR/a; ls {home} >>out; pwd");
        let sandbox = job_of(caller, format_args!("--sandbox --fetch in --output out sh -ec '{script}'"));
        assert_eq!(sandbox.after(&format!("export JOBCELL_HOME={home}")).run().output(), "/scratch");
        assert_eq!(ok("cat out; stat -c %u out; rm out"), if caller.is_empty() { "text0" } else { "text65534" });
    }
}

fn limits_hold() {
    job("--sandbox --memory 16M dd if=/dev/zero of=/tmp/file bs=1M count=64").run().outcome(Outcome::OutOfMemory, 137);
    for caller in CALLERS {
        let stubborn = "--sandbox --timeout 0.5 --grace 0.1 sh -c 'trap \"\" TERM; setsid sleep 600 & sleep 600'";
        job_of(caller, stubborn).run().outcome(Outcome::TimedOut, 124);
        job_of(caller, "--sandbox sh -c 'echo ready; sleep 600'").start().ready().end_with(Signal::KILL);
        jobcell_tests::wait_until_clean();
    }
}

fn the_keys_of_a_terminal_work() {
    let mut terminal = Terminal::open();
    for after in ["", "| cat"] {
        terminal
            .press(&format!("jobcell run --sandbox sh -c '(echo $((6*7)); exec sleep 600); true' {after}\n"))
            .expect("42");
        terminal.press("\x03").expect_status(130);
    }
    terminal.press("jobcell run --sandbox --env PS1='in'side sh -i\n").expect("inside");
    terminal.press("sleep 0 & wait; echo $-$((6*7))\n").expect("mi42").press("exit\n").expect_status(0);
}

fn a_guest_is_in_the_sandbox_too() {
    let script =
        format!("id -u; pwd; {PRIVILEGES}; ls /var/tmp; readlink /proc/self/ns/net /proc/[0-9]/ns/net | uniq | wc -l");
    for user in [0, jobcell_tests::USER] {
        let uid = rustix::process::Uid::from_raw(user);
        rustix::thread::set_thread_res_uid(uid, uid, None).unwrap();
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable).unwrap();
        let job = start_idle(|spec| spec.sandbox = true);
        assert_eq!(guest(&job, &script), format!("65534\n/tmp\n{NONE}\n1"));
    }
    rustix::thread::set_thread_res_uid(rustix::process::Uid::ROOT, rustix::process::Uid::ROOT, None).unwrap();
}
