//! Chromium, driven through WebDriver.

use jobcell_tests::{server::Daemon, sh, wait_for};
use serde_json::{Value, json};

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const TAB: &str = "\u{e004}";
pub const LEFT: &str = "\u{e012}";

pub struct Browser {
    session: String,
    driver: Daemon,
}

impl Browser {
    pub fn start() -> Self {
        let mut args = vec![
            "--headless",
            "--window-size=1280,1000",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "WARNING" } });
        let driver = Daemon::start(".".as_ref(), "exec chromedriver --port=$PORT");
        let mut browser = Self { session: String::new(), driver };
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        let params = json!({ "behavior": "allow", "downloadPath": jobcell_tests::scratch() });
        browser.post("/goog/cdp/execute", json!({ "cmd": "Browser.setDownloadBehavior", "params": params }));
        browser
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/session{}{path}", self.driver.host, self.session)
    }

    #[track_caller]
    fn send(&self, method: &str, path: &str, body: Value) -> Value {
        let url = self.url(path);
        let mut curl = sh(format!("curl -sS --fail-with-body --noproxy '*' -X {method} --json @- {url}")).start();
        curl.send(body.to_string());
        serde_json::from_str::<Value>(&curl.finish().output()).unwrap()["value"].take()
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.send("POST", path, body)
    }

    #[track_caller]
    pub fn open(&self, url: &str) -> &Self {
        self.post("/url", json!({ "url": url }));
        self
    }

    /// What the address bar shows. A page that is on its way has none.
    pub fn address(&self) -> Value {
        let answer = sh(format!("curl -sS --noproxy '*' {}", self.url("/url"))).run().output();
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    /// The value of a JavaScript expression, once it has settled.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Presses the key for each character.
    #[track_caller]
    pub fn press(&self, keys: &str) -> &Self {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        let actions: Vec<_> = strokes.collect();
        self.post("/actions", json!({ "actions": [{ "type": "key", "id": "keys", "actions": actions }] }));
        self
    }

    #[track_caller]
    pub fn click(&self, selector: &str) -> &Self {
        let found = self.post("/element", json!({ "using": "css selector", "value": selector }));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{element}/click"), json!({}));
        self
    }

    /// Sets the colour scheme that the system seems to prefer.
    pub fn prefer(&self, scheme: &str) {
        let params = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.post("/goog/cdp/execute", json!({ "cmd": "Emulation.setEmulatedMedia", "params": params }));
    }

    /// The text of the visible elements that match, with spaces between.
    pub fn text(&self, selector: &str) -> String {
        let visible = format!("[...document.querySelectorAll({selector:?})].filter(it => it.checkVisibility())");
        self.evaluate(&format!("{visible}.map(it => it.textContent).join(' ')")).as_str().unwrap().into()
    }

    #[track_caller]
    fn until(&self, selector: &str, wanted: &str, holds: impl Fn(&str) -> bool) -> &Self {
        let mut last = None;
        wait_for(&format!("{wanted:?} in {selector}"), || {
            let text = self.text(selector);
            if last.replace(text.clone()).as_ref() != Some(&text) {
                eprintln!("{selector}: {text:.1000}");
            }
            holds(&text).then_some(self)
        })
    }

    /// Waits until the text of what matches holds `words`.
    #[track_caller]
    pub fn shows(&self, selector: &str, words: &str) -> &Self {
        self.until(selector, words, |text| text.contains(words))
    }

    /// Waits until it is just `words`.
    #[track_caller]
    pub fn reads(&self, selector: &str, words: &str) -> &Self {
        self.until(selector, words, |text| text == words)
    }
}

impl Drop for Browser {
    /// Fails on what the console has of errors in scripts and of breaches of the page's policy.
    fn drop(&mut self) {
        let log = self.post("/se/log", json!({ "type": "browser" }));
        self.send("DELETE", "", json!({}));
        let errors: Vec<_> = log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").collect();
        assert!(errors.is_empty(), "{errors:?}");
    }
}
