//! The `resolv.conf` of a job with a network of its own.

use std::{
    fs::{self, Permissions},
    io,
    net::IpAddr,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use serde_json::Value;

/// The host's, and the one in which systemd-resolved lists the servers behind its own on loopback.
const HOSTS_FILES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];

/// Names the servers in the `dns` of a CNI result, or else those of the host that the job can reach.
pub fn write(file: &Path, dns: &Value) -> io::Result<()> {
    let words = |field: &str| -> Vec<_> {
        let list = dns[field].as_array().map_or(std::slice::from_ref(&dns[field]), Vec::as_slice);
        list.iter().filter_map(Value::as_str).flat_map(str::split_whitespace).collect()
    };
    let mut text: String = words("nameservers").iter().map(|server| format!("nameserver {server}\n")).collect();
    if text.is_empty() {
        let [own, behind] =
            HOSTS_FILES.map(|file| reachable(&String::from_utf8_lossy(&fs::read(file).unwrap_or_default())));
        text = if own.lines().any(|line| server(line).is_some()) || behind.is_empty() { own } else { behind };
    }
    // Of each of these the last line counts.
    for (field, words) in ["domain", "search", "options"].map(|field| (field, words(field))) {
        if !words.is_empty() {
            text += &format!("{field} {}\n", words.join(" "));
        }
    }
    fs::write(file, text).and_then(|()| fs::set_permissions(file, Permissions::from_mode(0o644)))
}

fn server(line: &str) -> Option<IpAddr> {
    line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok()
}

/// The job's loopback is not the host's.
fn reachable(text: &str) -> String {
    let lines = text.lines().filter(|line| !server(line).is_some_and(|address| address.is_loopback()));
    lines.flat_map(|line| [line, "\n"]).collect()
}
