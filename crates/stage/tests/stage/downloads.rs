//! Remote inputs and the cache.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use jobcell_core::Size;

use crate::{
    Bench, Rights, nobody,
    server::{Daemon, Web},
};

const OLD: &str = "Last-Modified: Mon, 01 Jan 2001 00:00:00 GMT\r\n";

/// Serves `content`, with itself for its tag, and counts how often it was sent.
fn tagged(content: &str) -> (Web, Arc<Mutex<(String, u32)>>) {
    let state = Arc::new(Mutex::new((content.to_owned(), 0)));
    let shared = state.clone();
    let web = Web::new(move |request| {
        let (content, sent) = &mut *shared.lock().unwrap();
        let tag = format!("\"{content}\"");
        if request.header("if-none-match") == Some(&tag) {
            return request.send(304, "", "");
        }
        *sent += 1;
        request.send(200, &format!("ETag: {tag}\r\n"), content);
    });
    (web, state)
}

#[test]
fn many_jobs_download_once_and_none_gets_a_stale_copy() {
    let (bench, (web, state)) = (Bench::new(), tagged("one"));
    let url = web.url("f");
    thread::scope(|scope| {
        for job in 0..8 {
            let (bench, url) = (&bench, &url);
            scope.spawn(move || bench.fetch(&[url], &format!("job{job}")).unwrap());
        }
    });
    assert_eq!((bench.sh("cat job*/f"), state.lock().unwrap().1), ("one".repeat(8), 1));
    bench.sh("echo changed by a job >job0/f");
    assert_eq!(bench.content(&url), "one");
    state.lock().unwrap().0 = "two".into();
    assert_eq!([bench.content(&url), bench.content(&url)], ["two", "two"]);
    assert_eq!(state.lock().unwrap().1, 2);
    bench.content(&format!("{url}#cache=no"));
    assert_eq!(state.lock().unwrap().1, 3);
}

#[test]
fn a_real_server_without_tags_is_asked_for_time_and_length() {
    let bench = Bench::new();
    bench.sh("mkdir www; echo new >www/f; touch -d 2020-01-01 www/f");
    let server = Daemon::start(&bench.path("www"), "exec python3 -m http.server -b 127.0.0.1 $PORT 2>../log");
    let url = format!("http://{}/f", server.host);
    assert_eq!([bench.content(&url), bench.content(&url)], ["new", "new"]);
    assert_eq!(bench.sh("grep -c GET log"), "1");
    bench.sh("echo old >www/f; touch -d 2010-01-01 www/f");
    assert_eq!([bench.content(&url), bench.sh("grep -c GET log")], ["old", "2"]);
}

#[test]
fn what_could_change_unnoticed_is_not_kept() {
    let bench = Bench::new();
    let same_second = format!("ETag: \"t\"\r\n{OLD}{}", OLD.replace("Last-Modified", "Date"));
    for headers in [
        String::new(),
        same_second,
        format!("{OLD}Cache-Control: a\r\nCache-Control: No-Store\r\n"),
        "ETag: W/\"t\"\r\n".into(),
    ] {
        let web = Web::new(move |request| request.send(200, &headers, request.number.to_string()));
        assert_eq!([bench.content(&web.url("f")), bench.content(&web.url("f"))], ["0", "1"]);
        assert_eq!(bench.sh("find cache -type f"), "");
    }
}

#[test]
fn a_cached_file_that_is_gone_or_damaged_is_fetched_again() {
    let (bench, (web, state)) = (Bench::new(), tagged("content"));
    let sum = bench.sh("printf content | sha256sum | cut -c-64");
    for url in [web.url("f"), web.url(&format!("f#sha256={sum}"))] {
        for damage in ["rm -rf cache", "rm cache/*/*", "truncate -s 9 cache/*/*", "sed -i s/^cont/CONT/ cache/*/*"] {
            bench.content(&url);
            bench.sh(damage);
            let before = state.lock().unwrap().1;
            assert_eq!([bench.content(&url), bench.content(&url)], ["content", "content"]);
            assert_eq!(state.lock().unwrap().1, before + 1, "{damage}");
        }
    }
}

#[test]
fn a_checksum_needs_no_server_but_serves_no_other_user() {
    let (mut bench, (web, _)) = (Bench::new(), tagged("content"));
    let sum = bench.sh("printf content | sha256sum | cut -c-64");
    let url = web.url(&format!("f#sha256={sum}"));
    for (rights, requests) in [(Rights::Own, 1), (Rights::Own, 1), (nobody(), 2), (nobody(), 2)] {
        bench.rights = rights;
        assert_eq!((&*bench.content(&url), web.requests().len()), ("content", requests));
    }
    assert!(nobody().run(|| std::fs::read_dir(bench.path("cache/65534"))).is_err());
    bench.sh("rm -r cache");
    bench.refused(&web.url(&format!("f#sha256={}", "0".repeat(64))), &format!("its checksum is sha256:{sum}"));
    assert_eq!(bench.sh("find cache -type f"), "");
}

#[test]
fn the_cache_keeps_the_most_recently_used_within_its_cap() {
    let mut bench = Bench::new();
    bench.settings.cache_size = Size::from_bytes(25_000);
    let web = Web::new(|request| {
        request.send(200, OLD, vec![b'x'; if request.head.contains("/huge") { 30_000 } else { 10_000 }])
    });
    for name in ["a", "b", "a", "huge", "c"] {
        bench.content(&web.url(name));
        bench.sh("touch cache/0/killed.part; sleep 0.02");
        bench.cache().trim().unwrap();
    }
    assert_eq!(bench.sh("ls cache/0 | wc -l"), "2");
    ["a", "c"].iter().for_each(|name| drop(bench.content(&web.url(name))));
    assert_eq!(web.requests().iter().filter(|head| head.starts_with("GET")).count(), 4);
}

#[test]
fn a_stalled_download_ends_and_leaves_nothing_cached() {
    let mut bench = Bench::new();
    bench.settings.stall = Duration::from_millis(300);
    let web = Web::new(|request| {
        if request.head.contains("/late") {
            request.send_part(200, OLD, 9999, &[b'x'; 1024]);
        }
        request.go_quiet();
    });
    for name in ["late", "early"] {
        bench.refused(&web.url(name), "after 2 tries, nothing came for 0.3s");
    }
    assert_eq!(bench.sh("find cache -type f"), "");
}

#[test]
fn a_broken_download_goes_on_where_it_stopped() {
    let mut bench = Bench::new();
    bench.settings.retries = 2;
    let web = Web::new(|request| match (request.number, request.header("range")) {
        (0, _) => request.send(503, "", "busy"),
        (_, Some("bytes=4-")) => request.send(206, "Content-Range: bytes 4-7/8\r\n", "5678"),
        _ => request.send_part(200, OLD, 8, b"1234"),
    });
    assert_eq!(bench.content(&web.url("f")), "12345678");

    let starts_over = |again: &'static str| {
        Web::new(move |request| {
            request.send_part(200, "", 8, if request.number == 0 { "1234" } else { again }.as_bytes())
        })
    };
    assert_eq!(bench.content(&starts_over("12345678").url("f")), "12345678");
    bench.refused(&starts_over("abcdefgh").url("f"), "it changed");
}

#[test]
fn a_part_of_the_range_is_not_taken_for_all() {
    let mut bench = Bench::new();
    bench.settings.retries = 2;
    let web = Web::new(|request| match request.header("range") {
        Some("bytes=4-") => request.send(206, "Content-Range: bytes 4-5/8\r\n", "56"),
        Some("bytes=6-") => request.send(206, "Content-Range: bytes 6-7/8\r\n", "78"),
        _ => request.send_part(200, OLD, 8, b"1234"),
    });
    assert_eq!(bench.content(&web.url("f")), "12345678");
}

#[test]
fn a_server_is_left_alone_for_as_long_as_it_asks() {
    let (bench, began) = (Bench::new(), std::time::Instant::now());
    let web = Web::new(|request| request.send(if request.number == 0 { 429 } else { 200 }, "Retry-After: 1\r\n", "x"));
    assert_eq!(bench.content(&web.url("f")), "x");
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[test]
fn credentials_go_to_their_server_and_into_no_message() {
    let bench = Bench::new();
    let web = Web::new(|request| match request.header("authorization") {
        _ if request.head.starts_with("GET /moved") => request.send(302, "Location: /a%20b?key=1\r\n", ""),
        Some("Basic bWU6cEBzcy9z") if request.head.starts_with("GET /a%20b?key=1 ") => request.send(200, OLD, "in"),
        _ => request.send(403, "", ""),
    });
    for tail in ["a b?key=1", "moved"] {
        assert_eq!(bench.content(&format!("http://me:p%40ss%2Fs@{}/{tail}", web.host)), "in");
    }
    assert_eq!(bench.sh("grep -rlE 'p.*ss|key' cache || true"), "");
    let before = web.requests().len();
    let error = bench.refused(&format!("http://me:hun/ter2@{}/f?token=hunter2", web.host), "403 Forbidden");
    assert!(!error.contains("ter2") && web.requests().len() == before + 1, "{error}");
}

#[test]
fn an_unknown_certificate_is_refused() {
    let bench = Bench::new();
    bench.sh("openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test; echo hi >f");
    let server =
        Daemon::start(&bench.path(""), "exec openssl s_server -WWW -key key -cert cert -accept 127.0.0.1:$PORT");
    bench.refused(&format!("https://{}/f", server.host), "certificate");
}

#[test]
fn ftp_serves_files_and_archives() {
    let bench = Bench::new();
    bench.sh("mkdir -p pub/d; seq 99999 >'pub/d/n m'; tar -czf pub/n.tgz -C pub/d .");
    let server =
        Daemon::start(&bench.path("pub"), "exec /usr/bin/python3 -m pyftpdlib -i 127.0.0.1 -p $PORT -u me -P p@ss");
    for path in ["d/n%20m", "n.tgz"] {
        assert_eq!(bench.content(&format!("ftp://me:p%40ss@{}/{path}", server.host)), bench.sh("seq 99999"));
    }
    bench.refused(&format!("ftp://me:p%40ss@{}/absent", server.host), "550");
}

#[test]
fn a_configured_command_serves_its_scheme() {
    let mut bench = Bench::new();
    bench.refused("hdfs://name/f", "set JOBCELL_FETCHER_HDFS");
    bench.settings.stall = Duration::from_secs(2);
    (bench.rights, bench.settings.retries) = (nobody(), 0);
    for (scheme, command) in
        [("hdfs", "id -u; echo"), ("bad", "echo half; echo \"no $1\" >&2; exit 3"), ("mute", "exec sleep 99 #")]
    {
        bench.settings.fetchers.insert(scheme.into(), command.into());
    }
    assert_eq!(bench.content("HDFS://name/$(a);b"), "65534\nHDFS://name/$(a);b");
    bench.refused("bad://me:pass@name/f", "exit status: 3: no bad://***@name/f");
    bench.refused("mute://name/f", "nothing came for 2s");
}
