use std::{collections::BTreeSet, ffi::OsStr, fmt::Debug, os::unix::ffi::OsStrExt, str::FromStr, time::Duration};

use jobcell_core::{
    Bandwidth, CpuSet, Cpus, Device, Endpoint, InvalidValue, MemberName, Network, Port, Resource, Restart, Rlimit,
    Rootfs, Signal, Size, Span, Text, Volume,
    surroundings::{Checksum, Fetch, ImageName, ImageSource, Output},
};
use jobcell_tests::mutated;
use proptest::{collection, prelude::*};
use serde::{Serialize, de::DeserializeOwned};

#[track_caller]
fn assert_spellings<T: FromStr<Err = InvalidValue> + PartialEq + Debug>(expected: T, spellings: &[&str]) {
    for text in spellings {
        assert_eq!(text.parse::<T>().as_ref(), Ok(&expected), "{text:?}");
    }
}

#[track_caller]
fn assert_refused<T: FromStr<Err = InvalidValue> + Debug>(hint: &str, texts: &[&str]) {
    for text in texts {
        let message = text.parse::<T>().expect_err(text).to_string();
        assert!(message.contains(hint), "{text:?} gave {message:?}");
    }
}

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

/// Whatever the text, it is a value that can be stored, or a message of one line.
fn check_any<T>(text: &str)
where
    T: FromStr<Err = InvalidValue> + Serialize + DeserializeOwned + PartialEq + Debug,
{
    match text.parse::<T>() {
        Ok(value) => assert_eq!(through_json(&value), value, "{text:?}"),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{text:?}"),
    }
}

#[test]
fn sizes_are_binary_however_typed() {
    let spellings = ["512M", "512m", "512MB", "512mb", "512MiB", "512Mi", "0.5G", ".5g", " 512 M\r\n", "524288K"];
    assert_spellings(Size::mib(512), &spellings);
    assert_spellings(Size::from_bytes(0), &["0", "0.0", "0B", "0G"]);
    assert_spellings(Size::from_bytes(1126), &["1.1K", "1126b"]);
    assert_spellings(Size::from_bytes(u64::MAX), &["18446744073709551615B"]);
}

#[test]
fn a_bad_size_gets_a_hint() {
    assert_refused::<Size>("512M for mebibytes", &["512"]);
    assert_refused::<Size>("too large", &["16384P", "18446744073709551616B"]);
    assert_refused::<Size>("such as 512M", &["", "M", ".M", "-1G", "1.2.3G", "1,5G", "1e3M", "1X", "1BB", "1GG", "1é"]);
}

#[test]
fn sizes_are_shown_rounded() {
    for (bytes, shown) in
        [(0, "0 B"), (1023, "1023 B"), (1536, "1.5 KiB"), (64 << 20, "64 MiB"), (u64::MAX, "16384 PiB")]
    {
        assert_eq!(Size::from_bytes(bytes).to_string(), shown);
    }
}

#[test]
fn durations_have_many_spellings() {
    let span = |millis| Span(Duration::from_millis(millis));
    assert_spellings(span(90_000), &["90", "90s", "1.5m", "1m30s", "90 Seconds", "00:01:30", "90000ms"]);
    assert_spellings(span(5_400_000), &["1.5h", "1h30m", "1h 30min", "1H30M", "01:30:00", " 1:30:00\r"]);
    assert_spellings(span(216_000_000), &["2.5d", "2-12:00:00", "60:00:00"]);
    assert_spellings(span(100), &["0.1", ".1s", "100ms"]);
}

#[test]
fn an_ambiguous_or_bad_duration_gets_a_hint() {
    assert_refused::<Span>("hours or minutes", &["10:00", "1-10:00"]);
    let bad = ["", "s", "-1", "1h30", "30m1h", "1h1h", "1y", "00:60:00", "00:00:60", "1:2:3:4", "inf", "999999999d"];
    assert_refused::<Span>("1h30m", &bad);
}

#[test]
fn cpus_lie_in_a_range() {
    assert_spellings(Cpus::ONE, &["1", "1.0", " 1 ", "1.0004"]);
    assert_eq!(["0.01", ".5", "8192"].map(|text| text.parse::<Cpus>().unwrap().millis()), [10, 500, 8_192_000]);
    assert_refused::<Cpus>("between", &["", "0", "0.009", "-1", "8193", "nan", "inf", "two", "0,5"]);
}

#[test]
fn cpu_sets_are_normalized() {
    assert_eq!("8, 2-3,0-2,3\n".parse::<CpuSet>().unwrap().to_string(), "0-3,8");
    assert_eq!(("0-8191,".repeat(100_000) + "5").parse::<CpuSet>().unwrap().to_string(), "0-8191");
    assert_refused::<CpuSet>("0-3,8", &["", ",", "3-1", "1-", "-1", "0-8192", "1-2-3", "all"]);
}

#[test]
fn signals_go_by_name_or_number() {
    assert_spellings(Signal::TERM, &["TERM", "term", "SIGTERM", "SigTerm", "15", " 15\n"]);
    assert_refused::<Signal>("TERM", &["", "0", "65", "-9", "SIG", "TERMINATE"]);
    assert_eq!((Signal::KILL.to_string(), Signal::KILL.exit_status()), ("SIGKILL".into(), 137));
    for signal in (1..=31).filter_map(Signal::new) {
        assert_eq!(signal.to_string().parse(), Ok(signal));
    }
}

#[test]
fn rlimits_are_in_their_resources_unit() {
    let rlimit = |resource, soft, hard| Rlimit { resource, soft, hard };
    assert_spellings(rlimit(Resource::Nofile, Some(9), Some(9)), &["nofile=9", "RLIMIT_NOFILE = 9", "nofile=9:9"]);
    assert_spellings(rlimit(Resource::Stack, Some(8 << 20), None), &["stack=8M:unlimited", "stack=8192K:-1"]);
    assert_spellings(rlimit(Resource::Cpu, Some(60), Some(60)), &["cpu=60", "cpu=1m", "cpu=59.5"]);
    assert_refused::<Rlimit>("NAME=SOFT", &["nofile", "nofile=9:8", "core=unlimited:0"]);
    assert_refused::<Rlimit>("nofile, nproc", &["files=9", "=9"]);
    assert_refused::<Rlimit>("needs a unit", &["stack=8192"]);
    assert_refused::<Rlimit>("whole number", &["nofile=", "nofile=1K", "nofile=1:2:3"]);
}

#[test]
fn a_bandwidths_path_may_hold_colons() {
    let per_second = Size::mib(10);
    assert_spellings(Bandwidth { path: None, per_second }, &["10M", "10MB/s"]);
    assert_spellings(Bandwidth { path: Some("/dev/by-path/0:1".into()), per_second }, &["/dev/by-path/0:1:10M"]);
    assert_refused::<Bandwidth>("unit", &["/dev/sda", "/dev/sda:10"]);
}

#[test]
fn json_numbers_mean_what_they_would_if_typed() {
    assert_eq!(serde_json::from_str::<Span>("1.5").unwrap(), Span(Duration::from_millis(1500)));
    assert_eq!(["1", "1.0", r#""1""#].map(|it| serde_json::from_str::<Cpus>(it).unwrap()), [Cpus::ONE; 3]);
    assert_eq!(serde_json::from_str::<CpuSet>("3").unwrap().to_string(), "3");
    assert!(serde_json::from_str::<Size>("512").unwrap_err().to_string().contains("needs a unit"));
    assert!(serde_json::from_str::<Span>("-1").is_err() && serde_json::from_str::<Text>(r#""a\u0000b""#).is_err());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_stored_size_loses_nothing(bytes: u64, shift in 0..64) {
        let size = Size::from_bytes(bytes << shift);
        prop_assert_eq!(through_json(&size), size);
    }

    #[test]
    fn a_shown_size_can_be_typed_back_within_its_rounding(bytes: u64, shift in 1..64) {
        let size = Size::from_bytes(bytes >> shift);
        let typed: Size = size.to_string().parse()?;
        prop_assert!(typed.bytes().abs_diff(size.bytes()) <= size.bytes() / 19);
    }

    #[test]
    fn a_shown_duration_loses_nothing(nanos: u64, shift in 0..64, unit in 0..3usize) {
        let unit = [1u64, 1_000_000_000, 60_000_000_000][unit];
        let span = Span(Duration::from_nanos((nanos >> shift) / unit * unit));
        prop_assert_eq!(span.to_string().parse(), Ok(span));
    }

    #[test]
    fn a_clock_agrees_with_units(days in 0..999, hours in 0..24, minutes in 0..60, seconds in 0..60) {
        let clock: Span = format!("{days}-{hours:02}:{minutes:02}:{seconds:02}").parse()?;
        prop_assert_eq!(format!("{days}d{hours}h{minutes}m{seconds}s").parse(), Ok(clock));
    }

    #[test]
    fn cpus_keep_their_thousandths(millis in 10..=8_192_000u32) {
        let cpus: Cpus = format!("{}.{:03}", millis / 1000, millis % 1000).parse()?;
        prop_assert_eq!((cpus.millis(), through_json(&cpus), cpus.to_string().parse()), (millis, cpus, Ok(cpus)));
    }

    #[test]
    fn cpu_sets_are_sets(one in collection::btree_set(0..12u8, 1..12), other in collection::btree_set(0..12u8, 1..4)) {
        let parse = |cpus: &BTreeSet<u8>| cpus.iter().map(u8::to_string).collect::<Vec<_>>().join(",").parse::<CpuSet>();
        prop_assert_eq!(parse(&one)?.to_string().parse(), parse(&one));
        prop_assert_eq!(parse(&other)?.is_subset(&parse(&one)?), other.is_subset(&one));
    }

    #[test]
    fn any_bytes_are_stored_whole_and_shown_harmlessly(bytes in collection::vec(1..=255u8, 0..24)) {
        let text = Text::new(OsStr::from_bytes(&bytes));
        prop_assert!(!text.to_string().contains(char::is_control));
        prop_assert_eq!(through_json(&text), text);
    }

    #[test]
    fn no_text_upsets_a_parser(text in "((nofile|cpu|as)=)?([0-9]{1,3}|9{19,41}|[-.:, ]|[dhmsBKP]|ms|iB|/s|\\PC|\n){0,6}") {
        check_any::<Size>(&text);
        check_any::<Span>(&text);
        check_any::<Cpus>(&text);
        check_any::<CpuSet>(&text);
        check_any::<Signal>(&text);
        check_any::<Rlimit>(&text);
        check_any::<Bandwidth>(&text);
    }

    #[test]
    fn no_damage_to_a_good_value_upsets_its_parser(edits in collection::vec(any::<(usize, u8, u8)>(), 0..4)) {
        let digest = format!("sha256:{}", "0a".repeat(32));
        let each = |check: fn(&str), samples: &[&str]| {
            samples.iter().for_each(|it| check(&String::from_utf8_lossy(&mutated(it.as_bytes(), &edits))));
        };
        each(check_any::<Size>, &["1.5GiB"]);
        each(check_any::<Span>, &["1h30m", "2-12:00:00"]);
        each(check_any::<Cpus>, &["0.25"]);
        each(check_any::<CpuSet>, &["0-3,2-9,8"]);
        each(check_any::<Signal>, &["SIGTERM"]);
        each(check_any::<Rlimit>, &["stack=8M:unlimited", "cpu=1m"]);
        each(check_any::<Bandwidth>, &["/dev/sda:10MB/s"]);
        each(check_any::<Volume>, &["./a\\:b:/data:ro", "tmpfs:/tmp:64M"]);
        each(check_any::<Rootfs>, &["./root:rw"]);
        each(check_any::<Device>, &["/dev/a:/dev/b:r"]);
        each(check_any::<Network>, &["bridge"]);
        each(check_any::<Port>, &["web=127.0.0.1:80:8080/udp", "[::1]:80:80"]);
        each(check_any::<Text>, &["a\0ffb"]);
        each(check_any::<Endpoint>, &["8080/health?a=b", "http://localhost:80/"]);
        each(check_any::<MemberName>, &["db-1"]);
        each(check_any::<Restart>, &["on-failure:3"]);
        each(check_any::<Checksum>, &[&digest]);
        each(check_any::<Fetch>, &["https://a:b@[::1]:80/c.tgz?d#to=e%2C/,unpack=no,cache=no", "a#b#executable"]);
        each(check_any::<Output>, &["a\\:b/*.txt:results/./", "a:b"]);
        each(check_any::<ImageSource>, &["host:5000/a/b:1", &format!("a@{digest}"), "oci:./a\\:b:v1", "./a.tar"]);
        each(|text| text.parse().into_iter().for_each(|it: ImageName| assert_eq!(it.to_string().parse(), Ok(it))), &["a:1"]);
    }

    #[test]
    fn a_brief_message_keeps_both_ends(text in "\\PC{0,3}", count in 0..2000usize) {
        let brief = Text::brief(format_args!("cause {} fix", text.repeat(count)));
        prop_assert!(brief.len() <= 1000 && brief.starts_with("cause ") && brief.ends_with(" fix"));
    }

    #[test]
    fn no_text_upsets_a_parser_of_mounts_or_ports(text in r"(tmpfs|ro|rw|r|/udp|80|1M|::1|1\.2\.3\.4|[a/:/:=\\. \[\]]|\PC){0,7}") {
        check_any::<Volume>(&text);
        check_any::<Rootfs>(&text);
        check_any::<Device>(&text);
        check_any::<Network>(&text);
        check_any::<Port>(&text);
    }
}
