//! The dashboard, as Chromium shows it.

use jobcell_core::Outcome;
use jobcell_tests::{Test, read, server::Web, sh, tests, wait_for_file, wait_until, write};
use serde_json::json;

use crate::{browser::*, common::*, web::Dashboard};

pub const TESTS: &[Test] = tests![
    the_page_works_by_keyboard: Native,
    a_jobs_text_stays_text_and_other_sites_get_nothing: Native,
    the_page_shows_why_a_job_ran_out_of_memory: Native,
];

const IDS: &str = ".jobs tbody a";

/// A browser that has come in as a user does, by the file.
fn enter(web: &Dashboard) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("file://{}", web.file));
    wait_until("the page, with no token in its address", || browser.address() == format!("{}#/", web.url));
    browser.shows(".gauges", "CPUs");
    browser
}

fn the_page_works_by_keyboard() {
    let _agent = Agent::start("--cpus 2");
    ok("submit --id sized --wait --array 1-3 --memory 200M true");
    write("lines", (1..=100_000).map(|line| format!("file-{line}.dat\n")).collect::<String>());
    ok("submit --id many --hold --each lines gzip");
    ok(format_args!("submit --id talker --memory 64M sh -c 'echo one; echo oops >&2; {GATE}; echo two; sleep 600'"));
    let (web, browser) = (Dashboard::start(""), Browser::start());

    browser.open(&web.url).shows(".login", "Paste the token");
    browser.press(&format!("wrong{ENTER}")).shows(".login", "does not work");
    browser.press(&format!("{}{ENTER}", web.token)).reads(IDS, "talker many:1-100000 sized:3 sized:2 sized:1");
    browser.shows(".gauges", "100,000 held").press("3").reads(IDS, "many:1-100000");

    let page = |last: u32| (last - 49..=last).rev().map(|line| format!("many:{line}")).collect::<Vec<_>>().join(" ");
    browser.press(&format!("/gzip dat{ESCAPE}")).shows("footer [href*='gzip+dat']", "Older").reads(IDS, &page(100_000));
    browser.press("n").reads(IDS, &page(99_950)).press("n").reads(IDS, &page(99_900));
    browser.press("p").reads(IDS, &page(99_950)).shows(".list footer", "Page 2");
    browser.press("jjk").press(ENTER).reads("h1", "many:99950").reads(".command", "gzip file-99950.dat");
    browser.press("u").reads("h1", "many").press("u").reads(IDS, &page(99_950));
    browser.click(".brand").shows(IDS, "talker");

    browser.press("j").press(ENTER).reads(".log pre", "one\n");
    open_gate();
    browser.reads(".log pre", "one\ntwo\n").press("e").reads(".log pre", "oops\n");
    browser.press("x").shows("dialog", "Kill talker?").press(ENTER).reads("dialog", "");
    assert_eq!(show("talker")["state"], "running");
    browser.press("x").shows("dialog", "Kill talker?").press(TAB).press(ENTER).reads(".title .badge", "canceled");
    browser.press("r").shows("dialog", "Retry talker").press(&format!("96{ENTER}")).shows("#toast", "needs a unit");
    browser.press("r").shows("dialog", "Retry talker").press(&format!("96M{ENTER}")).shows(".details", "Attempt 1");
    assert_eq!(show("talker")["spec"]["memory"], "96MiB");

    browser.press("u").shows(IDS, "sized").press(&format!("/sized{ENTER}")).reads("h1", "sized");
    browser.reads(".advice code", json("rightsize sized")["fit"]["options"].as_str().unwrap());
    browser.click("[data-key=csv]");
    wait_for_file("jobcell-sized.csv");
    wait_until("the table", || read("jobcell-sized.csv").trim() == ok("export sized --format csv"));

    let background = || browser.evaluate("getComputedStyle(document.documentElement).backgroundColor");
    let [dark, light] = ["dark", "light"].map(|scheme| (browser.prefer(scheme), background()).1);
    browser.press("t");
    assert!(dark != light && background() == dark);
    browser.press("?").shows("dialog", "Switch between light and dark");
    kill_all();
}

fn a_jobs_text_stays_text_and_other_sites_get_nothing() {
    let _agent = Agent::start("");
    let markup = "<img src=x onerror=alert(1)></pre><script>alert(1)</script>";
    write("markup", format!("{markup}\n\x1b[31mred\x1b[0m \x1b]2;x\x07 \u{202e}é\r\n1%\r100%"));
    ok(format_args!("submit --wait sh -c 'cat markup' '{markup}'"));
    ok("submit --hold true");
    ok("submit --wait seq 100000");
    let web = Dashboard::start("");
    let browser = enter(&web);
    browser.shows(".jobs code", markup).click("[data-key='1'] code").shows(".command", markup);
    browser.reads(".log pre", &format!("{markup}\nred \\u{{1b}}]2;x\\u{{7}} \\u{{202e}}é\n100%"));
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main script').length"), 0);
    let end: String = (95_001..=100_000).map(|line| format!("{line}\n")).collect();
    browser.open(&format!("{}#/job/3", web.url)).reads(".log pre", &end).shows(".log header", "see jobcell logs 3");
    browser.open(&format!("{}#/job/9", web.url)).shows("main", "there is no job 9");

    // Another port of this host, as another user could open it.
    let site = Web::new(|request| request.send(200, "Content-Type: text/html\r\n", "<p>another site"));
    browser.open(&site.url("")).shows("p", "another site");
    assert_eq!(browser.evaluate("[localStorage.length, document.cookie]"), json!([0, ""]));
    let options = "{ method: 'POST', body: '{}', mode: 'no-cors', credentials: 'include' }";
    browser.evaluate(&format!("fetch('{}v1/jobs/2/kill', {options}).then(() => 0, () => 0)", web.url));
    assert_eq!(show(2)["state"], "held");
    drop(browser);
    assert!(site.requests().iter().all(|head| !head.contains(&web.token)));
}

fn the_page_shows_why_a_job_ran_out_of_memory() {
    let _agent = Agent::start("--cpus 3");
    write("leak.py", "import time\nkept = []\nwhile True:\n    kept.append(b'x' * 2**20)\n    time.sleep(0.1)\n");
    write("Makefile", "all: $(shell seq 30)\n%:\n\t@sleep $$((1 + $@ / 8)); exec ./cc1 hold 6 600000\n");
    sh("cp \"$(command -v misbehave)\" cc1").run().status(0);
    ok("submit --id leak --memory 64M python3 leak.py");
    ok("submit --id make --memory 128M make -j");
    ok("submit --id shm --memory 64M sh -c 'while head -c 2M /dev/zero >>/dev/shm/file; do sleep 0.1; done'");
    for id in ["leak", "make", "shm"] {
        ends(id, Outcome::OutOfMemory, 137);
    }
    let web = Dashboard::start("");
    let browser = enter(&web);
    browser.press("4").reads(IDS, "shm make leak");
    for (id, cause, holder, limit) in [
        ("shm", "A full /dev/shm", "/dev/shm", 64),
        ("make", "Too many processes", "cc1 cc1 cc1", 128),
        ("leak", "A memory leak", "python3", 64),
    ] {
        browser.open(&format!("{}#/job/{id}", web.url)).reads("h1", id).shows(".verdict h2", cause);
        browser.shows(".holders code", holder).reads(".stack > .chart .alarm", &format!("limit {limit} MiB OOM kill"));
    }
    browser.evaluate("document.querySelector('.canvas').focus()");
    browser.press(LEFT).shows(".split .chart small", "at ");
    let option = json("explain leak")["option"].as_str().unwrap().to_owned();
    browser.reads(".advice code", &option).press("r").shows("dialog", "Retry leak");
    let proposed = browser.evaluate("document.querySelector('[name=memory]').value");
    assert_eq!(format!("--memory {}", proposed.as_str().unwrap()), option);

    browser.press(ESCAPE);
    write("leak.py", "");
    ok("retry leak");
    browser
        .shows(".log select", "attempt 1")
        .click(".log option[value='1']")
        .shows(".verdict.failed h2", "A memory leak");
    browser.shows("main", "Attempt 1 of 2").reads(".stack > .chart .alarm", "limit 64 MiB OOM kill");
}
